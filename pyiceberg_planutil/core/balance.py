"""Planning beyond Java's rules: tasks that keep a set number of workers evenly busy, and that mix no grouping keys."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from operator import itemgetter

import numpy as np

from pyiceberg_planutil.core.costs import Costs, FileCosts
from pyiceberg_planutil.core.files import MAX_BYTES, Files, Ints
from pyiceberg_planutil.core.packing import pack
from pyiceberg_planutil.core.planning import Rules, flatten, weighed_splits
from pyiceberg_planutil.core.portions import deal
from pyiceberg_planutil.core.sections import cut, in_real_bytes, line_of, sections_of
from pyiceberg_planutil.core.splits import Splits, merge
from pyiceberg_planutil.core.tasks import GroupingKey, Tasks

LARGE = 1 / 16
"""A file is large if it costs this much of a worker's share."""
# Finer portions are tried while workers who take the heaviest task first would be less busy than this.
_GOOD_USE = 0.96
_WORTH_A_ROUND = (12, 6, 3)
_NEGLIGIBLE = 0.05  # the cost of opening a file, as a share of that of a section


def grouped(files: Files, rules: Rules) -> Tasks:
    """Plan tasks by Java's rules, but separately for each grouping key."""
    splits = weighed_splits(files, rules)
    return _with_keys(_packed(files, splits, _group_numbers(files)[splits.files], rules))


def balanced(files: Files, rules: Rules, workers: int, costs: Costs) -> Tasks:
    """Plan tasks with which some workers finish together, heaviest first. A task weighs what it costs."""
    if not files:
        return grouped(files, rules)
    file_costs, groups = FileCosts(files, costs), _group_numbers(files)
    sections = sections_of(file_costs, rules.split_size, workers)
    tried: list[tuple[int, Tasks]] = []
    for worth_a_round in _WORTH_A_ROUND:
        pieces, portions = _dealt(file_costs, sections, groups, workers, worth_a_round)
        _, packed_together = np.unique(portions * len(files) + groups[pieces.files], return_inverse=True)
        packed = _packed(files, pieces, packed_together, rules)
        tasks = Tasks(files, file_costs.weigh(in_real_bytes(files, packed.splits)), packed.bounds)
        tasks = tasks.take(np.argsort(-tasks.weights, kind="stable"))
        loads = worker_loads((tasks.weights + file_costs.task).tolist(), workers)
        tried.append((max(loads), tasks))
        if sum(loads) >= _GOOD_USE * workers * max(loads):
            break
    return _with_keys(min(tried, key=itemgetter(0))[1])


def _dealt(costs: FileCosts, sections: Splits, groups: Ints, workers: int, worth_a_round: int) -> tuple[Splits, Ints]:
    """Deal sections out, cutting some. Return the pieces, and a number that is equal for those to read together."""
    line = line_of(costs, sections)
    workers = min(workers, line.most_pieces)
    share = line.length / workers
    file_weights = np.bincount(sections.files, sections.weights)[sections.files]
    is_of_large_file = file_weights > LARGE * share

    # What is large and must stay whole goes first, because the rest can be fitted around it.
    # Other sections stay beside their neighbours, which spares opening their files again.
    is_cheap_alone = (sections.weights == file_weights) | (line.openings < _NEGLIGIBLE * sections.weights)
    goes_first = ~line.can_be_cut & (sections.weights > share * np.where(is_cheap_alone, LARGE, 1 / 2))
    first = np.flatnonzero(goes_first)
    first = first[np.argsort(-sections.weights[first], kind="stable")]
    first_takers = np.array(hand_out(sections.weights[first].tolist(), workers), np.int64)
    loads = np.bincount(first_takers, sections.weights[first], minlength=workers).astype(np.int64)

    # Files of about one size stay in the order of their manifests, where neighbours tend to share delete files.
    _, magnitudes = np.frexp(file_weights)
    rest = np.lexsort((-magnitudes, groups[sections.files], ~is_of_large_file))
    rest = rest[~goes_first[rest]]
    large_files_end = int(sections.weights[is_of_large_file & ~goes_first].sum())
    line = line.take(rest)
    portions = deal(line, loads.tolist(), large_files_end, costs.task, worth_a_round)
    ends, takers, turns = np.array(portions, np.int64).reshape(-1, 3).T
    pieces, places = cut(sections[rest], line, ends[:-1])
    numbers = (turns * workers + takers)[ends[:-1].searchsorted(places, "right")]
    return Splits.concatenate([sections[first], pieces]), np.append(first_takers, numbers)


def _with_keys(tasks: Tasks) -> Tasks:
    if tasks.files.keys is None or not tasks:
        return tasks
    first_files = tasks.splits.files[tasks.bounds[:-1]]
    return Tasks(tasks.files, tasks.splits, tasks.bounds, tasks.files.keys[first_files].tolist())


def _group_numbers(files: Files) -> Ints:
    """Number the grouping keys in the order in which they appear, and return each file's number."""
    if files.keys is None:
        return np.zeros(len(files), np.int64)
    numbers: dict[GroupingKey, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in files.keys.tolist()], np.int64)


def _packed(files: Files, splits: Splits, groups: Ints, rules: Rules) -> Tasks:
    """Pack each group of splits separately."""
    order = np.argsort(groups, kind="stable")
    weighed = zip(order.tolist(), splits.weights[order].tolist(), strict=True)
    target = min(rules.split_size, MAX_BYTES)
    bins = (pack(islice(weighed, size), target, rules.lookback) for size in np.bincount(groups).tolist())
    members, bin_sizes = flatten(chain.from_iterable(bins))
    return Tasks(files, *merge(splits[members], bin_sizes))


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
