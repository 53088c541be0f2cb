"""Tables for reading: real data files and delete files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from more_itertools import batched
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from benchmarks.tables import ROOT, rows
from testbed.s3 import WAREHOUSE
from testbed.tables import ContentFile, Layout, TableWriter, sqlite_catalog

_OPTIONS = {"parquet": {"compression": "zstd"}, "orc": {"compression": "zstd"}, "avro": {}}


@dataclass(frozen=True)
class Stored:
    """`files` files in `appends` manifests. With `deletes`, a tenth of each file's rows, at random, are deleted."""

    files: int
    rows_each: int
    shape: Callable[[np.ndarray], pa.Table] = rows.events
    group_rows: int = 1 << 20
    format: str = "parquet"
    appends: int = 1
    deletes: Literal["position", "vector", None] = None
    bloom_filter: str | None = None
    """A column that gets bloom filters, with Iceberg's default rate of false positives."""
    version: int = 2
    page_index: bool = False

    def __call__(self, folder: Path, location: str) -> str:
        """Write the table into `folder`, to be read at `location`, and give the location of its metadata."""
        catalog = sqlite_catalog(folder, warehouse=location, **{"py-io-impl": f"{__name__}.{BucketOnDisk.__name__}"})
        schema = self.shape(np.arange(10)).schema
        version = 3 if self.deletes == "vector" else self.version
        writer = TableWriter.create(catalog, schema, version=version, name="table")
        files = [self._data_file(writer, index) for index in range(self.files)]
        for group in batched(files, self.files // self.appends):
            writer.append(*group)
        if self.deletes:
            writer.delete(*self._delete_files(writer, files))
        return writer.table.metadata_location

    def _data_file(self, writer: TableWriter, index: int) -> ContentFile:
        ids = np.arange(self.rows_each) + index * self.rows_each
        data = pa.concat_tables(map(self.shape, np.array_split(ids, 1 + len(ids) // 2_000_000)))
        # Java cuts the bounds of strings at 16 characters. Here they would be a megabyte long.
        unbounded = {"lower_bounds": None, "upper_bounds": None} if self.shape is rows.megabyte_strings else {}
        options = dict(_OPTIONS[self.format])
        if self.page_index:
            options["write_page_index"] = True
        if self.bloom_filter:
            options["bloom_filter_options"] = {self.bloom_filter: {"ndv": self.group_rows, "fpp": 0.01}}
        return writer.data_file(data, Layout(self.format, self.group_rows, options=options), **unbounded)

    def _delete_files(self, writer: TableWriter, files: list[ContentFile]) -> list[ContentFile]:
        rng, layout = np.random.default_rng(0), Layout(options=_OPTIONS["parquet"])
        positions = {file: np.sort(rng.choice(self.rows_each, self.rows_each // 10, replace=False)) for file in files}
        if self.deletes == "vector":
            return writer.deletion_vectors({file: gone.tolist() for file, gone in positions.items()})
        return [writer.position_deletes({file: gone}, layout) for file, gone in positions.items()]


class BucketOnDisk(PyArrowFileIO):
    """Keeps the bucket's objects in .bench/, from where each run uploads them to its own server."""

    def new_input(self, location: str) -> PyArrowFile:
        return super().new_input(location.replace(WAREHOUSE, ROOT.as_uri()))

    new_output = new_input
