"""From files to tasks, in four steps: split, weigh, pack and merge. Nothing here does I/O."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Literal, TypeVar

import numpy as np
from pyiceberg.table import FileScanTask

from pyiceberg_planutil.arguments import MIB, byte_count, whole_number
from pyiceberg_planutil.core.files import MAX_BYTES, Files, Ints, divided_up
from pyiceberg_planutil.core.packing import pack
from pyiceberg_planutil.core.splits import Splits, merge, merge_up_to, split, weigh
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit, Tasks, split_objects

T = TypeVar("T")
Weigh = Literal["file", "projected"]

DEFAULT_SPLIT_SIZE = 128 * MIB
DEFAULT_LOOKBACK = 10
DEFAULT_OPEN_FILE_COST = 4 * MIB
MIN_ADJUSTED_SPLIT_SIZE = 16 * MIB

_LARGEST_CHUNK = 1024


@dataclass(frozen=True)
class Rules:
    """How files become tasks."""

    split_size: int
    lookback: int
    open_file_cost: int
    parallelism: int | None = None
    group_by: tuple[str, ...] | None = None
    weigh: Weigh = "file"


def plan_tasks(chunks: Iterable[Files], rules: Rules) -> Tasks:
    """Split, weigh, pack and merge files. Each chunk is packed as it arrives, while later ones are being found."""
    files: list[Files] = []
    splits: list[Splits] = []

    def weights() -> Iterator[list[int]]:
        file_count = split_count = 0
        for chunk in chunks:
            own = weighed_splits(chunk, rules, split_count)
            files.append(chunk)
            splits.append(replace(own, files=own.files + file_count) if file_count else own)
            file_count += len(chunk)
            split_count += len(own)
            yield own.weights.tolist()

    bins = pack(enumerate(chain.from_iterable(weights())), min(rules.split_size, MAX_BYTES), rules.lookback)
    members, sizes = flatten(bins)

    # Each step frees the columns before it, which keeps the peak low for millions of files.
    in_file_order = Splits.concatenate(splits)
    splits.clear()
    in_bin_order = in_file_order[members]
    del in_file_order, members
    merged, bounds = merge(in_bin_order, sizes)
    del in_bin_order, sizes
    return Tasks(Files.concatenate(files), merged, bounds)


def weighed_splits(files: Files, rules: Rules, tiles_so_far: int = 0) -> Splits:
    """Return the splits to pack into tasks of up to the split size."""
    splits = split(files, rules.split_size, tiles_so_far)
    if rules.weigh == "projected":
        return merge_up_to(files, splits, rules.split_size, rules.open_file_cost)
    return weigh(files, splits, rules.open_file_cost)


def flatten(bins: Iterable[list[int]]) -> tuple[Ints, list[int]]:
    """Return the members of all bins, bin after bin, and how many each has."""
    members, sizes = array("q"), []
    for members_of_bin in bins:
        members.fromlist(members_of_bin)
        sizes.append(len(members_of_bin))
    return np.frombuffer(members, np.int64), sizes


def plan_scan_tasks(
    files: Iterable[FileScanTask],
    split_size: int | str = DEFAULT_SPLIT_SIZE,
    lookback: int = DEFAULT_LOOKBACK,
    open_file_cost: int | str = DEFAULT_OPEN_FILE_COST,
) -> list[CombinedFileScanTask]:
    """Split, pack and merge files into a list of tasks."""
    rules = _checked(split_size, lookback, open_file_cost)
    return list(plan_tasks([Files.of(list(files))], rules))


def iter_scan_tasks(
    files: Iterable[FileScanTask],
    split_size: int | str = DEFAULT_SPLIT_SIZE,
    lookback: int = DEFAULT_LOOKBACK,
    open_file_cost: int | str = DEFAULT_OPEN_FILE_COST,
) -> Iterator[CombinedFileScanTask]:
    """Lazily split, pack and merge files, holding only the open bins and a chunk of the input."""
    rules = _checked(split_size, lookback, open_file_cost)
    chunks = map(Files.of, _growing_chunks(iter(files)))
    splits = (one for chunk in chunks for one in split_objects(chunk, weighed_splits(chunk, rules)))
    bins = pack(((one, one.weight) for one in splits), min(rules.split_size, MAX_BYTES), rules.lookback)
    return chain.from_iterable(map(_merged, _growing_chunks(bins)))


def split_task(task: FileScanTask, split_size: int | str) -> list[FileSplit]:
    """Cut one file at its split offsets, or into tiles of `split_size` if it has none that are usable."""
    files = Files.of([task])
    return list(split_objects(files, weigh(files, split(files, byte_count("split_size", split_size)), 0)))


def merge_splits(splits: Iterable[FileSplit]) -> list[FileSplit]:
    """Join list neighbours that are contiguous in one file."""
    return list(_merged([splits]).iter_splits())


def adjust_split_size(scan_size: int, parallelism: int, split_size: int | str) -> int:
    """Shrink `split_size`, though not below 16 MiB, if it would leave some of `parallelism` workers idle.

    >>> adjust_split_size(scan_size=256 * MIB, parallelism=8, split_size=128 * MIB) // MIB
    32
    """
    scan_size, parallelism = whole_number("scan_size", scan_size, 0), whole_number("parallelism", parallelism)
    size = byte_count("split_size", split_size)
    if divided_up(scan_size, size) >= parallelism:
        return size
    return max(scan_size // parallelism, min(MIN_ADJUSTED_SPLIT_SIZE, size))


def _merged(bins: Iterable[Iterable[FileSplit]]) -> Tasks:
    tasks = Tasks.of(CombinedFileScanTask(tuple(members)) for members in bins)
    return Tasks(tasks.files, *merge(tasks.splits, np.diff(tasks.bounds)))


def _growing_chunks(items: Iterator[T]) -> Iterator[list[T]]:
    """Chunk items, reading ahead by no more than an eighth of those so far."""
    taken = 0
    while chunk := list(islice(items, min(taken // 8 + 1, _LARGEST_CHUNK))):
        taken += len(chunk)
        yield chunk


def _checked(split_size: int | str, lookback: int, open_file_cost: int | str) -> Rules:
    return Rules(
        byte_count("split_size", split_size),
        whole_number("lookback", lookback),
        byte_count("open_file_cost", open_file_cost, minimum=0),
    )
