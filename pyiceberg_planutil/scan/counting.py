"""How many live, matching rows a plan's splits hold. Only those for which the metadata cannot tell are read."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.manifest import FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask

from pyiceberg_planutil.core.files import EVERY_POSITION, Ints, positions_of
from pyiceberg_planutil.core.tasks import FileSplit, Tasks, split_objects
from pyiceberg_planutil.expressions.predicates import EVERYTHING
from pyiceberg_planutil.io.storage import threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.selection import POSITION_COLUMN

UNKNOWN = -1


class PlanRows:
    """Counts the rows of one plan. It keeps the counts that it has read, so that a later shard need not read them."""

    def __init__(self, tasks: Tasks, request: ScanRequest, trusts_metadata: bool) -> None:
        self.tasks = tasks
        self.request = request
        self.trusts_metadata = trusts_metadata
        self._counts_read: dict[bytes, int] = {}

    def count(self, reader_type: type[TaskReader]) -> int:
        counter, limit = self.counter(self.tasks), self.request.limit
        known = counter.known_total()
        still_wanted = None if limit is None else max(limit - known, 0)
        total = known + counter.count_unknown(reader_type, still_wanted)
        return total if limit is None else min(total, limit)

    def known_count(self, tasks: Tasks) -> int | None:
        """Return the rows of some of the plan's tasks if the metadata tells them."""
        counter, limit = self.counter(tasks), self.request.limit
        known = counter.known_total()
        if limit is not None and known >= limit:
            return limit
        return None if (counter.rows == UNKNOWN).any() else known

    def counter(self, tasks: Tasks, by_split: bool = False) -> "RowCounter":
        """Return a counter for some of the plan's splits, with a group for each file or else for each split."""
        has_same_file_numbers = tasks.files is self.tasks.files
        return RowCounter(self, tasks, by_split, self._counts_read if has_same_file_numbers else {})

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the counts: they are kept by file numbers, which pickling the tasks changes.
        return PlanRows, (self.tasks, self.request, self.trusts_metadata)


class RowCounter:
    """Counts the rows of groups of splits. All the splits of a group are of one file.

    Attributes:
        groups: The group of each split.
        rows: The rows of each group, or `UNKNOWN`.
    """

    def __init__(self, plan: PlanRows, tasks: Tasks, by_split: bool, counts_read: dict[bytes, int]) -> None:
        self._tasks = tasks
        self._request = plan.request
        self._counts_read = counts_read
        splits, files = tasks.splits, tasks.files
        keys = np.arange(len(splits)) if by_split else splits.files
        _, first_splits, self.groups = np.unique(keys, return_index=True, return_inverse=True)
        numbers = splits.files[first_splits]
        rows, delete_counts = files.rows[numbers], files.delete_counts[numbers]

        is_whole_file = np.bincount(self.groups, splits.lengths) == files.sizes[numbers] - files.first_bytes[numbers]
        may_be_known = is_whole_file & (delete_counts <= 1) & (rows > 0) & plan.trusts_metadata
        self.rows = np.where(may_be_known, rows, UNKNOWN)
        may_leave_rows_out = self._request.row_filter != EVERYTHING or files.has_row_ranges
        for group in np.flatnonzero(may_be_known & ((delete_counts > 0) | may_leave_rows_out)).tolist():
            self.rows[group] = _known_rows(files.source[int(numbers[group])])
        self._has_no_gaps = (self.rows != UNKNOWN) & (delete_counts == 0)

    def known_total(self) -> int:
        return int(self.rows[self.rows != UNKNOWN].sum())

    def count_unknown(self, reader_type: type[TaskReader], limit: int | None) -> int:
        """Read the groups whose rows are not known, and return their total, up to a limit."""
        reader = reader_type(replace(self._request, selected=Schema(), limit=limit))
        unknown = np.flatnonzero(self.rows[self.groups] == UNKNOWN)
        return sum(map(len, reader.batches(self._splits(unknown))))

    def read_counts(self, groups: Iterable[int]) -> None:
        """Find out the rows of some groups."""
        unknown = [group for group in groups if self.rows[group] == UNKNOWN]
        if not unknown:
            return
        members = self._members(unknown)
        splits = self._tasks.splits
        ranges = np.stack([splits.files, splits.starts, splits.lengths], axis=1)
        keys = [ranges[numbers].tobytes() for numbers in members]
        unread = {key: numbers for key, numbers in zip(keys, members, strict=True) if key not in self._counts_read}
        if unread:
            self._counts_read.update(zip(unread, self._read(unread.values()), strict=True))
        self.rows[unknown] = [self._counts_read[key] for key in keys]

    def position(self, group: int, row: int) -> int:
        """Return where in its file one of a group's rows lies."""
        splits = sorted(self._splits(np.flatnonzero(self.groups == group)), key=lambda split: split.start)
        if self._has_no_gaps[group]:
            return positions_of(splits[0].task).start + row
        for batch in self._reader(Schema(POSITION_COLUMN)).batches(splits):
            if row < len(batch):
                return int(batch[0][row].as_py())
            row -= len(batch)
        return EVERY_POSITION.stop

    def _members(self, groups: Iterable[int]) -> list[Ints]:
        """Return the numbers of each group's splits."""
        order = np.argsort(self.groups, kind="stable")
        bounds = np.searchsorted(self.groups[order], np.arange(len(self.rows) + 1))
        return [order[bounds[group] : bounds[group + 1]] for group in groups]

    def _read(self, members: Iterable[Ints]) -> list[int]:
        reader = self._reader(Schema())
        groups = [list(self._splits(numbers)) for numbers in members]
        threads = max(threads_for(groups[0][0].path), pa.cpu_count())
        return list(map_in_order(lambda splits: sum(map(len, reader.batches(splits))), groups, threads))

    def _splits(self, numbers: Ints) -> Iterable[FileSplit]:
        return split_objects(self._tasks.files, self._tasks.splits[numbers])

    def _reader(self, selected: Schema) -> TaskReader:
        return TaskReader(replace(self._request, selected=selected, limit=None))


def _known_rows(task: FileScanTask) -> int:
    """Return the live, matching rows of a file that has at most one delete file, unless only reading can tell."""
    if task.residual != AlwaysTrue():
        return UNKNOWN
    positions = positions_of(task)
    if not task.delete_files:
        return len(range(task.file.record_count)[positions.start : positions.stop])
    [delete] = task.delete_files
    is_exact = delete.file_format is FileFormat.PUFFIN and positions == EVERY_POSITION
    return task.file.record_count - delete.record_count if is_exact else UNKNOWN
