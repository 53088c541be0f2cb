"""Whether new files may still take the place of old ones.

They may if a scan would give the same rows from either, now. So this compares the branch's head with what the groups
were read under, and does not depend on the snapshots between, which may have expired or been rolled back.

New files take the starting snapshot's sequence number. An equality delete up to that number has been applied to them,
and a later one still applies.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NoReturn

import numpy as np
from more_itertools import partition
from pyiceberg.manifest import DataFile
from pyiceberg.table import FileScanTask
from pyroaring import BitMap64

from pyiceberg_planutil.compaction.rewriter import RewriteResult
from pyiceberg_planutil.errors import CommitConflictError
from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.manifests.records import scope_of
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.equality import is_by_equality
from pyiceberg_planutil.reader.opening import TableFiles
from pyiceberg_planutil.reader.positions import deleted_positions
from pyiceberg_planutil.writing.head import SnapshotFiles, paths_of


def conflict(reason: str) -> NoReturn:
    raise CommitConflictError(
        f"Cannot commit the compaction, because {redact(reason, {})}. Plan it again on the current table."
    )


def check_conflicts(
    start: TableView, sequence_number: int, head: SnapshotFiles, results: Sequence[RewriteResult]
) -> None:
    """Raise unless the results, read from the table `start` at `sequence_number`, can be committed on `head`."""
    spec = start.metadata.spec()
    if head.table.specs.get(spec.spec_id) != spec:
        conflict(f"the table no longer has partition spec {spec.spec_id}")
    later = head.equality_deletes_after(sequence_number)
    _check_columns(start, head.table, later)
    _check_moved_rows(start, head.table, results, later)

    inputs = {task.file.file_path: task for result in results for task in result.group.tasks}
    listings = Counter(head.data_paths)
    for path in inputs:
        if listings[path] != 1:
            conflict(f"{path} is {'listed twice' if listings[path] else 'no longer'} in the table")
    for _, entries in head.data_entries:
        paths = paths_of(entries)
        for row in np.flatnonzero(entries.numbers("sequence_number") > sequence_number).tolist():
            if paths[row] in inputs:
                conflict(f"{paths[row]} has been removed and added again")
    files = TableFiles(start.metadata, start.schema, head.table.io)
    for number, path in enumerate(head.data_paths):
        if path in inputs:
            _check_deletes(files, inputs[path], head.data.source[number].delete_files - later)


def unused_deletes(sequence_number: int, head: SnapshotFiles, inputs: set[str]) -> list[DataFile]:
    """Return the delete files that apply to nothing once the data files with these paths are replaced."""
    staying = np.flatnonzero([path not in inputs for path in head.data_paths])
    needed = set(head.data.source.delete_files(staying)) if len(staying) else set()
    needed |= head.equality_deletes_after(sequence_number)
    return [file for file in head.delete_files() if file not in needed]


def _check_columns(start: TableView, head: TableView, later: Iterable[DataFile]) -> None:
    """The old files may hold dropped columns, which the new ones lack."""
    needed = {*head.schema.field_ids, *(field_id for delete in later for field_id in delete.equality_ids or ())}
    for field_id in sorted(needed - start.schema.field_ids):
        if field_id <= start.metadata.last_column_id:
            conflict(f"the table's schema or a new equality delete uses the dropped field {field_id}")


def _check_moved_rows(
    start: TableView, head: TableView, results: Iterable[RewriteResult], later: Iterable[DataFile]
) -> None:
    """An equality delete applies in one partition of one spec. Rows that change spec would leave or enter its reach."""
    partitions: set[Hashable] = set()
    for result in results:
        old = [task.file for task in result.group.tasks]
        if any(file.spec_id != start.metadata.default_spec_id for file in old):
            partitions.update(map(scope_of, [*old, *result.files]))
    for delete in later:
        if not head.specs[delete.spec_id].is_unpartitioned() and scope_of(delete) in partitions:
            conflict(f"the new equality delete file {delete.file_path} is for a partition that rows move from or to")


def _check_deletes(files: TableFiles, task: FileScanTask, now: set[DataFile]) -> None:
    """Position delete files may have been rewritten, or be about other files, so their positions decide."""
    if now == task.delete_files:
        return
    (old, old_keys), (new, new_keys) = (map(set, partition(is_by_equality, d)) for d in (task.delete_files, now))
    if old_keys != new_keys:
        conflict(f"the equality deletes that were applied to {task.file.file_path} have changed")
    before, after = (BitMap64().union(BitMap64(), *deleted_positions(files, d, task.file)) for d in (old, new))
    if before != after:
        conflict(f"{task.file.file_path} has {'gained' if after - before else 'lost'} a position delete")
