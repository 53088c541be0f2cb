"""How many live, matching rows some splits hold, and the parts of a plan that hold exactly so many."""

from collections.abc import Iterable
from dataclasses import replace
from random import Random

import numpy as np
import pyarrow as pa
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.manifest import FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask

from pyiceberg_planutil.core.files import EVERY_POSITION, Ints, RowRangeTask, positions_of
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit, Tasks, split_objects
from pyiceberg_planutil.expressions.predicates import EVERYTHING
from pyiceberg_planutil.io.storage import threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.selection import POSITION_COLUMN


class RowCounter:
    """Counts the rows of groups of splits, each of one file. It reads only those for which metadata cannot tell."""

    def __init__(self, tasks: Tasks, request: ScanRequest, trusts_metadata: bool, by_split: bool = False) -> None:
        self._tasks = tasks
        self._request = request
        splits, files = tasks.splits, tasks.files
        keys = np.arange(len(splits)) if by_split else splits.files
        _, firsts, self.groups = np.unique(keys, return_index=True, return_inverse=True)
        """The group of each split."""
        numbers = splits.files[firsts]
        is_whole = np.bincount(self.groups, splits.lengths) == files.sizes[numbers] - files.first_bytes[numbers]
        is_simple = is_whole & (files.delete_counts[numbers] <= 1) & (files.rows[numbers] > 0) & trusts_metadata
        self.rows = np.where(is_simple, files.rows[numbers], -1)
        """The rows of each group, or -1 if they are not known yet."""
        is_plain = (files.delete_counts[numbers] == 0) & (request.row_filter == EVERYTHING and not files.has_row_ranges)
        for group in np.flatnonzero(is_simple & ~is_plain).tolist():
            self.rows[group] = _known_rows(files.source[int(numbers[group])])
        self._has_no_gaps = (self.rows >= 0) & (files.delete_counts[numbers] == 0)

    def count_unknown(self, reader_type: type[TaskReader], limit: int | None) -> int:
        """Read the groups whose rows are not known, and return their total, up to a limit."""
        reader = reader_type(replace(self._request, selected=Schema(), limit=limit))
        unknown = np.flatnonzero(self.rows[self.groups] < 0)
        return sum(map(len, reader.batches(self._splits(unknown))))

    def read_counts(self, groups: Iterable[int]) -> None:
        """Find out the rows of some groups."""
        if unknown := [group for group in groups if self.rows[group] < 0]:
            reader, order = self._reader(Schema()), np.argsort(self.groups, kind="stable")
            bounds = np.searchsorted(self.groups[order], np.arange(len(self.rows) + 1))
            members = [list(self._splits(order[bounds[group] : bounds[group + 1]])) for group in unknown]
            threads = max(threads_for(members[0][0].path), pa.cpu_count())
            self.rows[unknown] = list(map_in_order(lambda some: sum(map(len, reader.batches(some))), members, threads))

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

    def _splits(self, numbers: Ints) -> Iterable[FileSplit]:
        return split_objects(self._tasks.files, self._tasks.splits[numbers])

    def _reader(self, selected: Schema) -> TaskReader:
        return TaskReader(replace(self._request, selected=selected, limit=None))


def equal_shard(
    tasks: Tasks, request: ScanRequest, trusts_metadata: bool, index: int, shards: int, seed: int | None
) -> Tasks:
    """Return one of some shards that have the same number of rows. Fewer rows than shards are left out.

    The rows are laid end to end, and each shard takes a stretch of them. A seed shuffles the splits, and chooses the
    row at which the first stretch starts.
    """
    if request.limit is not None:
        tasks = rows_between(tasks, request, trusts_metadata, 0, request.limit)
    if seed is not None:
        tasks = shuffled(tasks, seed)
    counter = RowCounter(tasks, request, trusts_metadata, by_split=seed is not None)
    counter.read_counts(range(len(counter.rows)))
    total = int(counter.rows.sum())
    size = total // shards
    start = (index * size + (0 if seed is None else int(Random(seed).random() * total))) % max(total, 1)
    stretches = [(start, min(start + size, total)), (0, start + size - total)]
    return Tasks.of(task for low, high in stretches if low < high for task in _stretch(tasks, counter, low, high))


def rows_between(tasks: Tasks, request: ScanRequest, trusts_metadata: bool, start: int, stop: int | None) -> Tasks:
    """Return the rows from `start` to `stop`, in plan order. No split after them is read."""
    by_file = RowCounter(tasks, request, trusts_metadata)
    # First drop the splits up to the last point before `start` at which every file so far is complete and known.
    lasts = np.zeros(len(by_file.rows), np.int64)
    lasts[by_file.groups] = numbers = np.arange(len(tasks.splits))
    ends, rows = lasts[by_file.groups], by_file.rows[by_file.groups]
    totals = np.where(ends == numbers, rows, 0).cumsum()
    is_complete = (np.maximum.accumulate(ends) == numbers) & (np.minimum.accumulate(rows) >= 0)
    for last in np.flatnonzero(is_complete & (totals <= start))[-1:].tolist():
        tasks, start, stop = tasks.keeping(numbers > last), start - int(totals[last]), stop and stop - int(totals[last])

    counter, counted, total = RowCounter(tasks, request, trusts_metadata, by_split=True), 0, 0
    while counted < len(counter.rows) and total < (start if stop is None else stop):
        step = 1 + counted // 8  # more at once, on threads, the further it goes
        counter.read_counts(range(counted, min(counted + step, len(counter.rows))))
        total, counted = total + int(counter.rows[counted : counted + step].sum()), counted + step
    return Tasks.of(_stretch(tasks, counter, start, stop))


def shuffled(tasks: Tasks, seed: int) -> Tasks:
    """Put the tasks, and the splits of each, in an order that depends on the seed alone."""
    draw = Random(seed).random  # whose numbers no release of Python changes
    tasks = tasks.take(np.argsort([draw() for _ in range(len(tasks))], kind="stable"))
    owners = np.arange(len(tasks)).repeat(np.diff(tasks.bounds))
    order = np.lexsort((np.array([draw() for _ in range(len(owners))]), owners))
    return Tasks(tasks.files, tasks.splits[order], tasks.bounds, tasks.keys)


def _stretch(tasks: Tasks, counter: RowCounter, start: int, stop: int | None) -> Iterable[CombinedFileScanTask]:
    """Keep the rows from `start` to `stop` of the groups laid end to end. Those that are not counted lie beyond."""
    sizes = np.where(counter.rows < 0, 2**40, counter.rows)
    ends = np.minimum(sizes.cumsum(dtype=np.float64), 2**53).astype(np.int64)
    firsts, stop = np.append(0, ends[:-1]), 2**54 if stop is None else stop
    is_kept = (ends > start) & (firsts < stop) & (sizes > 0)
    cuts: dict[int, range] = {}
    for group in np.flatnonzero(is_kept & ((firsts < start) | (ends > stop))).tolist():
        low = counter.position(group, start - int(firsts[group])) if firsts[group] < start else 0
        high = counter.position(group, stop - int(firsts[group])) if ends[group] > stop else EVERY_POSITION.stop
        cuts[group] = range(low, high)
    groups = iter(counter.groups[is_kept[counter.groups]].tolist())
    for task in tasks.keeping(is_kept[counter.groups]):
        yield replace(task, splits=tuple(_cut(split, cuts.get(next(groups))) for split in task.splits))


def _cut(split: FileSplit, positions: range | None) -> FileSplit:
    if positions is None:
        return split
    task, before = split.task, positions_of(split.task)
    both = range(max(positions.start, before.start), min(positions.stop, before.stop))
    return FileSplit(RowRangeTask(task, both), split.start, split.length, split.weight)


def _known_rows(task: FileScanTask) -> int:
    """Return the live, matching rows of a file that has at most one delete file, or -1 if only reading can tell."""
    positions = positions_of(task)
    if task.residual != AlwaysTrue():
        return -1
    for delete in task.delete_files:
        is_exact = delete.file_format is FileFormat.PUFFIN and positions == EVERY_POSITION
        return task.file.record_count - delete.record_count if is_exact else -1
    return len(range(task.file.record_count)[positions.start : positions.stop])
