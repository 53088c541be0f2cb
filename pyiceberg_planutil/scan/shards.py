"""Parts of a plan: shards of even weight, shards of equal rows, and the rows between two counts."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

import numpy as np

from pyiceberg_planutil.core.balance import hand_out
from pyiceberg_planutil.core.files import EVERY_POSITION, RowRangeTask, positions_of
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit, Tasks
from pyiceberg_planutil.scan.counting import UNKNOWN, PlanRows, RowCounter

_ROWS_OF_AN_UNCOUNTED_GROUP = 2**40  # more than any file has
_LARGEST_EXACT_FLOAT = 2**53


def weighted_shard(tasks: Tasks, index: int, shards: int, seed: int | None) -> Tasks:
    """Return one shard's tasks. Each goes to the lightest shard so far: the heaviest first, or in a seed's order."""
    if seed is None:
        order = np.argsort(-tasks.weights, kind="stable")
    else:
        tasks, order = _shuffled(tasks, seed), np.arange(len(tasks))
    takers = np.array(hand_out(np.maximum(tasks.weights[order], 1).tolist(), shards))
    return tasks.take(np.sort(order[takers == index]))


def equal_shard(plan: PlanRows, index: int, shards: int, seed: int | None) -> Tasks:
    """Return one of some shards that have the same number of rows. Fewer rows than shards are left out.

    The rows are laid end to end, and each shard takes a range of them. A seed shuffles the splits, and chooses the
    row at which the first range starts. One range may then wrap around the end.
    """
    tasks = plan.tasks if plan.request.limit is None else rows_from(plan, 0)
    if seed is not None:
        tasks = _shuffled(tasks, seed)
    counter = plan.counter(tasks, by_split=seed is not None)
    counter.read_counts(range(len(counter.rows)))
    total = counter.known_total()
    size = total // shards
    first_row = 0 if seed is None else int(Random(seed).random() * total)
    start = (first_row + index * size) % max(total, 1)
    stop = start + size

    kept: list[CombinedFileScanTask] = []
    if size:
        kept += _between(tasks, counter, start, min(stop, total))
    if stop > total:
        kept += _between(tasks, counter, 0, stop - total)
    return Tasks.of(kept)


def rows_from(plan: PlanRows, start: int) -> Tasks:
    """Return the rows from `start` up to the plan's limit, in plan order. No split after them is read."""
    tasks, skipped = _without_known_files(plan, start)
    start -= skipped
    stop = None if plan.request.limit is None else plan.request.limit - skipped

    counter = plan.counter(tasks, by_split=True)
    needed = start if stop is None else stop
    counted = total = 0
    while counted < len(counter.rows) and total < needed:
        end = min(counted + 1 + counted // 8, len(counter.rows))  # more at once, on threads, the further it goes
        counter.read_counts(range(counted, end))
        total += int(counter.rows[counted:end].sum())
        counted = end
    return Tasks.of(_between(tasks, counter, start, stop))


def _without_known_files(plan: PlanRows, most_rows: int) -> tuple[Tasks, int]:
    """Drop the first splits while they make up whole files whose rows are known. Return the rest, and those rows."""
    tasks = plan.tasks
    by_file = plan.counter(tasks)
    numbers = np.arange(len(tasks.splits))
    last_split_of_group = np.zeros(len(by_file.rows), np.int64)
    last_split_of_group[by_file.groups] = numbers

    # Each of these has a value for each split.
    last_of_its_file = last_split_of_group[by_file.groups]
    rows_of_its_file = by_file.rows[by_file.groups]
    rows_so_far = np.where(last_of_its_file == numbers, rows_of_its_file, 0).cumsum()
    all_whole_so_far = np.maximum.accumulate(last_of_its_file) == numbers
    all_known_so_far = np.logical_and.accumulate(rows_of_its_file != UNKNOWN)

    may_be_last_dropped = np.flatnonzero(all_whole_so_far & all_known_so_far & (rows_so_far <= most_rows))
    if not len(may_be_last_dropped):
        return tasks, 0
    last = may_be_last_dropped[-1]
    return tasks.keeping(numbers > last), int(rows_so_far[last])


def _shuffled(tasks: Tasks, seed: int) -> Tasks:
    """Put the tasks, and the splits of each, in an order that depends on the seed alone."""
    draw = Random(seed).random  # whose numbers no release of Python changes
    tasks = tasks.take(np.argsort([draw() for _ in range(len(tasks))], kind="stable"))
    owners = np.arange(len(tasks)).repeat(np.diff(tasks.bounds))
    order = np.lexsort((np.array([draw() for _ in range(len(owners))]), owners))
    return Tasks(tasks.files, tasks.splits[order], tasks.bounds, tasks.keys)


def _between(tasks: Tasks, counter: RowCounter, start: int, stop: int | None) -> Iterator[CombinedFileScanTask]:
    """Keep the rows from `start` to `stop` of the groups laid end to end. Uncounted groups lie after both."""
    sizes = np.where(counter.rows == UNKNOWN, _ROWS_OF_AN_UNCOUNTED_GROUP, counter.rows)
    ends = np.minimum(sizes.cumsum(dtype=np.float64), _LARGEST_EXACT_FLOAT).astype(np.int64)  # floats cannot overflow
    firsts = np.append(0, ends[:-1])
    if stop is None:
        stop = EVERY_POSITION.stop
    is_kept = (ends > start) & (firsts < stop) & (sizes > 0)
    is_cut = is_kept & ((firsts < start) | (ends > stop))

    positions: dict[int, range] = {}
    for group in np.flatnonzero(is_cut).tolist():
        first = int(firsts[group])
        low = counter.position(group, start - first) if first < start else 0
        high = counter.position(group, stop - first) if ends[group] > stop else EVERY_POSITION.stop
        positions[group] = range(low, high)

    is_split_kept = is_kept[counter.groups]
    groups = iter(counter.groups[is_split_kept].tolist())
    for task in tasks.keeping(is_split_kept):
        yield replace(task, splits=tuple(_cut(split, positions.get(next(groups))) for split in task.splits))


def _cut(split: FileSplit, positions: range | None) -> FileSplit:
    if positions is None:
        return split
    before = positions_of(split.task)
    both = range(max(positions.start, before.start), min(positions.stop, before.stop))
    return FileSplit(RowRangeTask(split.task, both), split.start, split.length, split.weight)
