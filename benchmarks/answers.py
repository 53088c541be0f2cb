"""The answers that the sides of a case must agree on. Working one out touches all that was planned or read."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table import FileScanTask

from benchmarks.job import Answer

if TYPE_CHECKING:
    from pyiceberg_planutil import CombinedFileScanTask

_FIRST_ROW_GROUP = 4  # It follows Parquet's magic bytes.


def of_tasks(tasks: Iterable["CombinedFileScanTask"]) -> Answer:
    """Equal to `of_files` if the splits cover each file once."""
    files = size = 0
    for task in tasks:
        for split in task.splits:
            path, start = split.path, split.start
            size += split.length
            if start <= _FIRST_ROW_GROUP:
                files += path.endswith(".parquet")
                size += start
    return {"files": files, "bytes": size}


def of_files(tasks: Iterable[FileScanTask]) -> Answer:
    files = size = 0
    for task in tasks:
        files += task.file.file_path.endswith(".parquet")
        size += task.file.file_size_in_bytes
    return {"files": files, "bytes": size}


def of_bins(bins: Iterable[list[int]]) -> Answer:
    """The same for the same bins in any order."""
    weights = [sum(items) for items in bins]
    return {"bins": len(weights), "squared_weights": sum(weight**2 for weight in weights)}


def sum_ids(batch: pa.RecordBatch | pa.Table) -> int:
    return pc.sum(batch["id"], min_count=0).as_py()
