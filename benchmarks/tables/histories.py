"""Tables with a long history of small changes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.tables import rows
from testbed.tables import Layout, TableWriter, sqlite_catalog

_LAYOUT = Layout("parquet", 1 << 20, options={"compression": "zstd"})
_FEW_METADATA_FILES = {
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "1",
}


@dataclass(frozen=True)
class Upserts:
    """As Flink writes upserts, which Spark cannot: each commit has a data file, and equality deletes of all its ids.

    The first commits load the table, a file each. Each later one replaces `keys_each` rows, at random.
    """

    files: int
    rows_each: int
    commits: int
    keys_each: int

    def __call__(self, folder: Path, location: str) -> str:
        writer, rng, total = _new_table(folder, location), np.random.default_rng(0), self.files * self.rows_each
        loads = np.split(np.arange(total), self.files)
        updates = [rng.choice(total, self.keys_each, replace=False) for _ in range(self.commits)]
        for ids in [*loads, *updates]:
            data, deletes = writer.data_file(rows.events(ids), _LAYOUT), writer.equality_deletes({"id": ids}, _LAYOUT)
            writer.commit("overwrite", [data, deletes])
        return writer.table.metadata_location


@dataclass(frozen=True)
class Rewrites:
    """Files of 100 rows. Each commit rewrites one, at random, with one row changed. One manifest lists them all."""

    files: int
    commits: int

    def __call__(self, folder: Path, location: str) -> str:
        writer, rng = _new_table(folder, location), np.random.default_rng(0)
        contents = [rows.events(ids).to_pydict() for ids in np.split(np.arange(self.files * 100), self.files)]
        files = [writer.data_file(content, _LAYOUT) for content in contents]
        writer.append(*files)
        for number in rng.integers(self.files, size=self.commits):
            contents[number]["price"][rng.integers(100)] += 1
            old, new = files[number], writer.data_file(contents[number], _LAYOUT)
            files[number] = new
            writer.commit("overwrite", [new], [old], manifests=[[*files, old]])
        return writer.table.metadata_location


def _new_table(folder: Path, location: str) -> TableWriter:
    catalog, schema = sqlite_catalog(folder, warehouse=location), rows.events(np.arange(10)).schema
    return TableWriter.create(catalog, schema, properties=_FEW_METADATA_FILES, name="table")
