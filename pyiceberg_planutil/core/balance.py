"""Planning beyond Java's rules: tasks that keep a set number of workers evenly busy, and that mix no grouping keys."""

import heapq
from bisect import insort
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice
from math import inf

import numpy as np

from pyiceberg_planutil.core.files import MAX_BYTES, Files, Ints
from pyiceberg_planutil.core.packing import pack
from pyiceberg_planutil.core.planning import Rules, adjust_split_size, flatten, weighed_splits
from pyiceberg_planutil.core.splits import Splits, merge
from pyiceberg_planutil.core.tasks import GroupingKey, Tasks

# How long after the ideal time the last worker may finish.
_TOLERANCE = 0.04
# With this many tasks each, workers finish within the tolerance whatever the tasks are.
_AMPLE_TASKS_A_WORKER = round(1 / _TOLERANCE)
# A search for even shares gives up after looking at this many trades, and a few more for each weight.
_TRADES = 20_000
_TRADES_A_WEIGHT = 10


def arrange(files: Files, rules: Rules) -> Tasks:
    """Plan tasks that never mix the files' grouping keys. With `parallelism` they come heaviest first."""
    numbers: dict[GroupingKey, int] = {}
    keys = [] if files.keys is None else files.keys.tolist()
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys] or [0] * len(files), np.int64)
    if rules.parallelism is None or not files:
        tasks = _packed(files, weighed_splits(files, rules, rules.split_size), groups, rules.split_size, rules.lookback)
    else:
        tasks = _balanced(files, groups, rules, rules.parallelism)
    task_keys = [keys[number] for number in tasks.splits.files[tasks.bounds[:-1]].tolist()] if keys else ()
    return Tasks(files, tasks.splits, tasks.bounds, task_keys)


def _packed(files: Files, splits: Splits, groups: Ints, target: int, lookback: int) -> Tasks:
    """Pack the splits of each group of files apart."""
    order = np.argsort(groups[splits.files], kind="stable")
    weighed, counts = (
        zip(order.tolist(), splits.weights[order].tolist(), strict=True),
        np.bincount(groups[splits.files]),
    )
    bins = (pack(islice(weighed, count), min(target, MAX_BYTES), lookback) for count in counts.tolist())
    members, sizes = flatten(chain.from_iterable(bins))
    return Tasks(files, *merge(splits[members], sizes))


def _balanced(files: Files, groups: Ints, rules: Rules, workers: int) -> Tasks:
    """Return the first packing that keeps all workers evenly busy, or else the most even one."""
    largest_task = rules.split_size
    scan_size = sum(np.maximum(files.sizes, 0).tolist())
    tile_size = adjust_split_size(scan_size, workers * _AMPLE_TASKS_A_WORKER, largest_task)
    rules = replace(rules, split_size=min(tile_size, largest_task))
    smallest = weighed_splits(files, rules, target=0)
    heaviest, enough_tasks = int(smallest.weights.max()), min(workers, len(smallest))

    best, least_lateness = None, (True, inf)
    for packing in _packings(files, groups, rules, largest_task, workers, smallest):
        tasks = packing.take(np.argsort(-packing.weights, kind="stable"))
        loads = worker_loads(tasks.weights.tolist(), workers)
        lateness = len(tasks) < enough_tasks, max(loads) / max(sum(loads) / workers, heaviest, 1) - 1
        if lateness < least_lateness:
            best, least_lateness = tasks, lateness
        if lateness <= (False, _TOLERANCE):
            break
    assert best is not None
    return best


def _packings(
    files: Files, groups: Ints, rules: Rules, largest_task: int, workers: int, smallest: Splits
) -> Iterator[Tasks]:
    """Yield ways to pack files whose `smallest` splits are given, those with the fewest and tidiest tasks first."""
    share, lightest = max(sum(smallest.weights.tolist()) // workers, 1), int(smallest.weights.min())
    target = min(share, largest_task)
    while True:
        yield _packed(files, weighed_splits(files, rules, target), groups, target, rules.lookback)
        if target < 2 * max(lightest, 1):
            break
        target //= 2

    # Splits too coarse for small tasks to even out may still add up to equal large ones, if the heaviest go in first.
    by_weight = smallest[np.argsort(-smallest.weights, kind="stable")]
    rounds = -(-share // largest_task)
    for slack in (1.0, 1.01, 1.02, 1.03, 1.04, 1.05):
        yield _packed(files, by_weight, groups, min(int(share * slack / rounds) + 1, largest_task), len(by_weight))

    if not groups.any() and rounds == 1:  # a task for each worker, so that any sharing can be handed out
        weights = by_weight.weights.tolist()
        shares = (((at, weights[at]) for at in sorted(mine)) for mine in even_shares(weights, workers))
        members, sizes = flatten(chain.from_iterable(pack(mine, largest_task, 1) for mine in shares))
        yield Tasks(files, *merge(by_weight[members], sizes))


def hand_out(weights: Iterable[int], workers: int) -> list[int]:
    """Give each weight, in order, to the worker that is free first, and return who got which.

    >>> hand_out([5, 3, 2, 1], workers=2)
    [0, 1, 1, 0]
    """
    busy: list[tuple[int, int]] = []
    takers = []
    for weight in weights:
        load, worker = (0, len(busy)) if len(busy) < workers else heapq.heappop(busy)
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


def even_shares(weights: Sequence[int], workers: int) -> list[set[int]]:
    """Hand out weights, then have the busiest worker trade some for lighter ones while that helps. Return positions.

    >>> even_shares([3, 3, 2, 2, 2], workers=2)
    [{2, 3, 4}, {0, 1}]
    """
    shares: list[set[int]] = [set() for _ in range(min(workers, len(weights)))]
    for position, worker in enumerate(hand_out(weights, workers)):
        shares[worker].add(position)
    by_load = sorted((sum(weights[at] for at in share), worker) for worker, share in enumerate(shares))
    tries = iter(range(_TRADES + _TRADES_A_WEIGHT * len(weights)))
    while True:
        most, busiest = by_load.pop()
        trades = (
            (rank, given, taken)
            for rank, (_, other) in enumerate(by_load)
            for given in _handfuls(shares[busiest], fewest=1)
            for taken in _handfuls(shares[other], fewest=0)
        )
        for _, (rank, given, taken) in zip(tries, trades, strict=False):
            relief = sum(weights[at] for at in given) - sum(weights[at] for at in taken)
            if 0 < relief < most - by_load[rank][0]:
                break
        else:
            return shares
        load, other = by_load.pop(rank)
        for worker, new_load in (busiest, most - relief), (other, load + relief):
            shares[worker] ^= {*given, *taken}
            insort(by_load, (new_load, worker))


def _handfuls(share: set[int], fewest: int) -> Iterator[tuple[int, ...]]:
    return (handful for size in range(fewest, 3) for handful in combinations(sorted(share), size))
