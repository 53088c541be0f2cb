"""Planning beyond Java's rules: tasks that keep a set number of workers evenly busy, and that mix no grouping keys."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from math import inf
from typing import NamedTuple

import numpy as np

from pyiceberg_planutil.core.files import MAX_BYTES, Files, Ints, divided_up
from pyiceberg_planutil.core.packing import pack
from pyiceberg_planutil.core.planning import Rules, adjust_split_size, flatten, weighed_splits
from pyiceberg_planutil.core.splits import Splits, merge
from pyiceberg_planutil.core.tasks import GroupingKey, Tasks

# How long after the ideal time the last worker may finish.
_TOLERANCE = 0.04
# With this many tasks each, workers finish within the tolerance whatever the tasks are.
_AMPLE_TASKS_A_WORKER = round(1 / _TOLERANCE)
# How far above an exact share of the weight a task's target is set, in successive tries.
_SLACKS = (1.0, 1.01, 1.02, 1.03, 1.04, 1.05)


class _Score(NamedTuple):
    """How badly some tasks use the workers. Lower is better."""

    too_few_tasks: bool
    overshoot: float
    """How long after the ideal time the last worker finishes, as a share of that time."""


def arrange(files: Files, rules: Rules) -> Tasks:
    """Plan tasks that never mix the files' grouping keys. With `parallelism` they come heaviest first."""
    groups = _group_numbers(files)
    if rules.parallelism is None or not files:
        tasks = _packed(files, weighed_splits(files, rules, rules.split_size), groups, rules.split_size, rules.lookback)
    else:
        tasks = _balanced(files, groups, rules, rules.parallelism)
    if files.keys is None or not files:
        return tasks
    first_files = tasks.splits.files[tasks.bounds[:-1]]
    return Tasks(files, tasks.splits, tasks.bounds, files.keys[first_files].tolist())


def _group_numbers(files: Files) -> Ints:
    """Number the grouping keys in the order in which they appear, and return each file's number."""
    if files.keys is None:
        return np.zeros(len(files), np.int64)
    numbers: dict[GroupingKey, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in files.keys.tolist()], np.int64)


def _packed(files: Files, splits: Splits, groups: Ints, target: int, lookback: int) -> Tasks:
    """Pack the splits of each group of files separately."""
    group_of_split = groups[splits.files]
    order = np.argsort(group_of_split, kind="stable")
    weighed = zip(order.tolist(), splits.weights[order].tolist(), strict=True)
    group_sizes = np.bincount(group_of_split).tolist()
    bins = (pack(islice(weighed, size), min(target, MAX_BYTES), lookback) for size in group_sizes)
    members, bin_sizes = flatten(chain.from_iterable(bins))
    return Tasks(files, *merge(splits[members], bin_sizes))


def _balanced(files: Files, groups: Ints, rules: Rules, workers: int) -> Tasks:
    """Return the first packing that keeps all workers evenly busy, or else the most even one."""
    largest_task = rules.split_size
    scan_size = sum(np.maximum(files.sizes, 0).tolist())
    tile_size = adjust_split_size(scan_size, workers * _AMPLE_TASKS_A_WORKER, largest_task)
    rules = replace(rules, split_size=min(tile_size, largest_task))
    finest = weighed_splits(files, rules, target=0)

    best, best_score = None, _Score(too_few_tasks=True, overshoot=inf)
    for packing in _packings(files, groups, rules, largest_task, workers, finest):
        tasks = packing.take(np.argsort(-packing.weights, kind="stable"))
        score = _score(tasks, workers, finest)
        if score < best_score:
            best, best_score = tasks, score
        if not score.too_few_tasks and score.overshoot <= _TOLERANCE:
            break
    assert best is not None
    return best


def _score(tasks: Tasks, workers: int, finest: Splits) -> _Score:
    loads = worker_loads(tasks.weights.tolist(), workers)
    ideal = max(sum(loads) / workers, int(finest.weights.max()), 1)
    return _Score(too_few_tasks=len(tasks) < min(workers, len(finest)), overshoot=max(loads) / ideal - 1)


def _packings(
    files: Files, groups: Ints, rules: Rules, largest_task: int, workers: int, finest: Splits
) -> Iterator[Tasks]:
    """Yield ways to pack files whose `finest` splits are given, those with the fewest and tidiest tasks first."""
    share = max(sum(finest.weights.tolist()) // workers, 1)
    lightest = max(int(finest.weights.min()), 1)
    target = min(share, largest_task)
    while True:
        yield _packed(files, weighed_splits(files, rules, target), groups, target, rules.lookback)
        if target < 2 * lightest:
            break
        target //= 2

    # Splits too coarse for small tasks to even out may still add up to equal large ones, if the heaviest go in first.
    heaviest_first = finest[np.argsort(-finest.weights, kind="stable")]
    tasks_a_worker = divided_up(share, largest_task)
    for slack in _SLACKS:
        target = min(int(share * slack / tasks_a_worker) + 1, largest_task)
        yield _packed(files, heaviest_first, groups, target, lookback=len(finest))


def hand_out(weights: Iterable[int], workers: int) -> list[int]:
    """Give each weight, in order, to the worker that is free first, and return who got which.

    >>> hand_out([5, 3, 2, 1], workers=2)
    [0, 1, 1, 0]
    """
    busy: list[tuple[int, int]] = []
    takers = []
    for weight in weights:
        if len(busy) < workers:
            load, worker = 0, len(busy)
        else:
            load, worker = heapq.heappop(busy)
        heapq.heappush(busy, (load + weight, worker))
        takers.append(worker)
    return takers


def worker_loads(weights: Sequence[int], workers: int) -> list[int]:
    """Return the total that each worker gets from `hand_out`, leaving out workers that get nothing.

    >>> worker_loads([5, 3, 2, 1], workers=2)
    [6, 5]
    """
    loads = [0] * min(workers, len(weights))
    for weight, worker in zip(weights, hand_out(weights, workers), strict=True):
        loads[worker] += weight
    return loads
