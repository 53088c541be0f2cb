"""Tables that pyiceberg itself wrote, with files of very different sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks.tables import rows
from benchmarks.tables.stored import BucketOnDisk
from testbed.tables import sqlite_catalog


class Append(NamedTuple):
    files: int
    rows_each: int
    shape: Callable[[np.ndarray], pa.Table] = rows.events


@dataclass(frozen=True)
class Appended:
    """Each file is a partition, because that is how one append of pyiceberg's writes many."""

    appends: Sequence[Append]
    group_rows: int = 1 << 20

    def __call__(self, folder: Path, location: str) -> str:
        io = f"{BucketOnDisk.__module__}.{BucketOnDisk.__name__}"
        catalog = sqlite_catalog(folder, warehouse=location, **{"py-io-impl": io})
        catalog.create_namespace_if_not_exists("db")
        schema = rows.events(np.arange(10)).schema.append(pa.field("part", pa.int64()))
        table = catalog.create_table("db.table", schema, properties={"write.parquet.row-group-limit": self.group_rows})
        with table.update_spec() as update:
            update.add_identity("part")
        first_id = 0
        for files, rows_each, shape in self.appends:
            ids = first_id + np.arange(files * rows_each)
            table.append(shape(ids).append_column("part", [first_id + (ids - first_id) // rows_each]))
            first_id += len(ids)
        return table.metadata_location


def unordered_accounts(folder: Path, location: str) -> str:
    """10 million rows in 10 files, each with keys from the whole range."""
    catalog, count = sqlite_catalog(folder, warehouse=location), 10**7
    catalog.create_namespace_if_not_exists("db")
    table = catalog.create_table("db.table", rows.accounts(np.arange(10)).schema)
    for numbers in np.split(np.arange(count), 10):
        table.append(rows.accounts(rows.scattered(numbers, count)))
    return table.metadata_location
