"""What the sides of a compaction share: the timing, and the answer."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.table import Table

from benchmarks import answers
from benchmarks.copies import copy_in_catalog
from benchmarks.job import Answer, Job


def time_in_catalog(job: Job, compact: Callable[[Table], object]) -> Answer:
    """Time the compaction of a copy of the table."""
    with copy_in_catalog(job) as table:
        with job.timed():
            compact(table)
        return answer_of(job, table.refresh())


def answer_of(job: Job, table: Table) -> Answer:
    """Read the live data files with PyArrow alone. All must be new, so no delete applies to them."""
    answer, sort_by = {"rows": 0, "id_sum": 0}, job.options.get("sort_by")
    for manifest in table.current_snapshot().manifests(table.io):
        for entry in manifest.fetch_manifest_entry(table.io) if manifest.content == 0 else ():
            path = _local(entry.data_file.file_path)
            assert path.is_relative_to(_local(table.location())), f"{path} was not rewritten"
            ids = pq.read_table(path, columns=["id"], partitioning=None)
            answer = {"rows": answer["rows"] + len(ids), "id_sum": answer["id_sum"] + answers.sum_ids(ids)}
            if sort_by:
                assert _is_sorted(pq.read_table(path, columns=sort_by, partitioning=None)), f"{path} is not sorted"
    return answer


def _is_sorted(keys: pa.Table) -> bool:
    in_order = pa.scalar(True)
    for column in reversed(keys.columns):
        before, after = column[:-1], column[1:]
        in_order = pc.or_(pc.less(before, after), pc.and_(pc.equal(before, after), in_order))
    return bool(pc.all(in_order, min_count=0).as_py())


def _local(location: str) -> Path:
    return Path(location.removeprefix("file:").removeprefix("//"))
