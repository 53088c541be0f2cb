"""How heavy a plan's tasks are, and how they load workers."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pyiceberg_planutil.core.balance import hand_out
from pyiceberg_planutil.core.costs import FileCosts, matching_lengths
from pyiceberg_planutil.core.files import Files, Ints
from pyiceberg_planutil.core.splits import Splits, weigh
from pyiceberg_planutil.core.tasks import Tasks

_BINS = 8


class Bin(NamedTuple):
    """The tasks that weigh more than `low` and at most `high`."""

    low: int
    high: int
    tasks: int


def histogram(tasks: Tasks, split_size: int) -> list[Bin]:
    """Return equal bins up to the split size, or less if all tasks are light, and one more for tasks above it.

    Empty bins are joined, and left out at either end.
    """
    heaviest = int(tasks.weights.max(initial=1))
    next_power_of_two = 1 << (heaviest - 1).bit_length()
    top = min(split_size, next_power_of_two)

    def bin_number(weight: int) -> int:
        return min(max(weight * _BINS - 1, 0) // top, _BINS)

    counts = Counter(map(bin_number, tasks.weights.tolist()))
    edges = [*(top * number // _BINS for number in range(_BINS + 1)), heaviest]
    edges_of_full_bins = sorted({*counts, *(number + 1 for number in counts)})
    return [Bin(edges[first], edges[end], counts[first]) for first, end in pairwise(edges_of_full_bins)]


class Balance(NamedTuple):
    """How tasks load workers that each take the next one when free."""

    tasks: int
    busiest: int
    """The cost of the worker that finishes last."""
    use: float
    """The share of the workers' time, until then, that goes to work."""
    bytes_read: int
    """By the worker that finishes last."""
    files_opened: int
    """By the same worker."""

    @classmethod
    def of(cls, tasks: Tasks, costs: FileCosts, workers: int) -> "Balance":
        """Tasks are weighed again, because their own weights may be Java's."""
        loads = task_costs(tasks, costs)
        takers = np.array(hand_out(loads.tolist(), workers), np.int64)
        is_of_busiest = takers == np.bincount(takers, loads, minlength=1).argmax()
        busiest = int(loads[is_of_busiest].sum())
        return cls(
            len(tasks),
            busiest,
            use=int(loads.sum()) / (busiest * workers) if busiest else 1,
            bytes_read=int(tasks.totals(bytes_read(tasks.files, tasks.splits))[is_of_busiest].sum()),
            files_opened=int(np.diff(tasks.bounds)[is_of_busiest].sum()),
        )


def task_costs(tasks: Tasks, costs: FileCosts) -> Ints:
    return costs.task + tasks.totals(costs.weigh(tasks.splits).weights)


def bytes_read(files: Files, splits: Splits) -> Ints:
    """Return the bytes that each split reads of its file and of its delete files."""
    return weigh(files, replace(splits, lengths=matching_lengths(files, splits)), open_file_cost=0).weights


def as_whole_files(tasks: Tasks) -> Tasks:
    """Return the same bytes, as one task for each file."""
    numbers = tasks.file_numbers()
    lengths = np.bincount(tasks.splits.files, tasks.splits.lengths)[numbers].astype(np.int64)
    splits = Splits(numbers, tasks.files.first_bytes[numbers], lengths, weights=lengths)
    return Tasks(tasks.files, splits, np.arange(len(splits) + 1))
