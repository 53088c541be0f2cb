"""Tables whose last commit changes some of their rows, in ways that Spark's own statements do not."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.tables import rows
from benchmarks.tables.phantom import MIB, Phantom
from testbed.tables import ContentFile, Layout, TableWriter, sqlite_catalog

_LAYOUT = Layout("parquet", 1 << 20, options={"compression": "zstd"})


@dataclass(frozen=True)
class OneRowUpdated:
    """One file, which is rewritten with another price in one row."""

    rows: int

    def __call__(self, folder: Path, location: str) -> str:
        ids = np.arange(self.rows)
        old = pa.concat_tables(map(rows.events, np.array_split(ids, 1 + len(ids) // 2_000_000)))
        new = old.set_column(2, "price", pc.if_else(ids == self.rows // 2, -1.0, old["price"]))
        writer = TableWriter.create(sqlite_catalog(folder, warehouse=location), old.schema, name="table")
        writer.append(old_file := writer.data_file(old, _LAYOUT))
        writer.commit("overwrite", [writer.data_file(new, _LAYOUT)], [old_file])
        return writer.table.metadata_location


@dataclass(frozen=True)
class WithSmallAppend:
    """A table for planning, whose last commit appends 10 files."""

    base: Phantom

    def __call__(self, folder: Path, location: str) -> str:
        table = sqlite_catalog(folder).register_table("db.table", self.base(folder, location))
        files = (ContentFile(f"{location}/data/{number}.parquet", 1000, MIB, partition=(0,)) for number in range(10))
        TableWriter(table).append(*files)
        return table.metadata_location
