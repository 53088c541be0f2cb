"""Split, weigh and merge, by the rules of Java Iceberg's `TableScanUtil`. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyiceberg_planutil.core.files import MAX_BYTES, Files, Ints, divided_up, firsts_of
from pyiceberg_planutil.errors import LimitExceededError

# These bound the splits made by tiling, whose number is not bounded by the size of the metadata.
MAX_TILES_IN_A_FILE = 1_000_000
MAX_TILES_IN_A_PLAN = 20_000_000


@dataclass(frozen=True, eq=False)
class Splits:
    """Byte ranges of data files, as columns."""

    files: Ints
    """The number of each split's file among its `Files`."""
    starts: Ints
    lengths: Ints
    weights: Ints

    @classmethod
    def concatenate(cls, parts: Sequence["Splits"]) -> "Splits":
        if len(parts) == 1:
            return parts[0]
        columns = ([getattr(part, name) for part in parts] for name in cls.__dataclass_fields__)
        return cls(*(np.concatenate([np.empty(0, np.int64), *arrays]) for arrays in columns))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, which: Ints | slice) -> "Splits":
        return Splits(self.files[which], self.starts[which], self.lengths[which], self.weights[which])


def split(files: Files, split_size: int, tiles_so_far: int = 0) -> Splits:
    """Cut each file at its split offsets, or into tiles of `split_size` if it has none. A split weighs its length."""
    sizes = np.maximum(files.sizes, 0)
    tiles = count_tiles(files, split_size, tiles_so_far)
    counts = files.offset_counts + tiles
    numbers = np.arange(len(files)).repeat(counts)
    firsts = firsts_of(counts)

    is_tile = tiles[numbers] > 0
    place_in_file = np.arange(len(numbers)) - firsts[numbers]
    starts = np.empty_like(numbers)
    starts[is_tile] = place_in_file[is_tile] * min(split_size, MAX_BYTES)
    starts[~is_tile] = files.offsets

    # A split ends where the next begins, and a file's last at the end of the file.
    ends = np.empty_like(starts)
    ends[:-1] = starts[1:]
    ends[firsts + counts - 1] = sizes
    lengths = ends - starts
    return Splits(numbers, starts, lengths, weights=lengths)


def weigh(files: Files, splits: Splits, open_file_cost: int) -> Splits:
    """Weigh each split: its bytes and those of its delete files, or the cost of opening them all if that is more."""
    cost = min(open_file_cost, MAX_BYTES)
    files_opened = np.minimum(files.delete_counts + 1, MAX_BYTES // max(cost, 1))  # so that the product cannot overflow
    opening = files_opened * cost
    read = splits.lengths if files.shares is None else (splits.lengths * files.shares[splits.files]).astype(np.int64)
    return replace(splits, weights=np.maximum(read + files.delete_bytes[splits.files], opening[splits.files]))


def merge(splits: Splits, bin_sizes: Sequence[int] | Ints) -> tuple[Splits, Ints]:
    """Join the neighbours in a bin that are contiguous in one file. The splits lie bin after bin.

    Return the joined splits, and the bounds of the bins among them: bin `n` is `bounds[n]:bounds[n + 1]`.
    """
    bounds = np.zeros(len(bin_sizes) + 1, np.int64)
    bounds[1:] = np.asarray(bin_sizes).cumsum()
    ends = splits.starts + splits.lengths
    continues_previous = (splits.files[1:] == splits.files[:-1]) & (splits.starts[1:] == ends[:-1])
    is_first = np.ones(len(splits) + 1, np.bool_)  # of a run to join; the last stands for the end
    is_first[1:-1] = ~continues_previous
    is_first[bounds] = True
    if is_first.all():
        return splits, bounds
    firsts = np.flatnonzero(is_first)[:-1]
    lengths, weights = (np.add.reduceat(column, firsts) for column in (splits.lengths, splits.weights))
    return Splits(splits.files[firsts], splits.starts[firsts], lengths, weights), np.searchsorted(firsts, bounds)


def merge_up_to(files: Files, splits: Splits, target: int, open_file_cost: int) -> Splits:
    """Join each file's splits into runs that weigh up to `target`, and so pay once for opening and for deletes."""
    empty = replace(splits, lengths=np.zeros_like(splits.lengths))
    least_weights = weigh(files, empty, open_file_cost).weights
    room = np.maximum(least_weights, min(target, MAX_BYTES)) - files.delete_bytes[splits.files]
    shares = np.ones(len(splits)) if files.shares is None else files.shares[splits.files]
    ends = splits.starts + splits.lengths

    is_first = np.ones(len(splits) + 1, np.bool_)  # of a run; the last stands for the end
    later = np.flatnonzero(splits.files[1:] == splits.files[:-1]) + 1  # the splits that are not their file's first
    columns = later, splits.starts[later - 1], ends[later], shares[later], room[later]
    run_start = 0
    for at, previous_start, end, share, most in zip(*(column.tolist() for column in columns), strict=True):
        if is_first[at - 1]:
            run_start = previous_start
        is_first[at] = int((end - run_start) * share) > most
    runs, _ = merge(splits, bin_sizes=np.diff(np.flatnonzero(is_first)))
    return weigh(files, runs, open_file_cost)


def count_tiles(files: Files, split_size: int, tiles_so_far: int = 0) -> Ints:
    """Return how many tiles each file without split offsets is cut into, or refuse if they are too many."""
    by_size = np.where(files.splittable, divided_up(files.sizes, min(split_size, MAX_BYTES)), 1)
    # Java gives a file of size 0 no split, which loses its rows if the recorded size is wrong.
    tiles = np.where(files.offset_counts == 0, np.maximum(by_size, 1), 0)
    most = int(tiles.max(initial=0))
    if most > MAX_TILES_IN_A_FILE:
        raise _too_many(split_size, files.source[int(tiles.argmax())].file.file_path, most, MAX_TILES_IN_A_FILE)
    if most > 1 and (total := tiles_so_far + int(tiles.sum())) > MAX_TILES_IN_A_PLAN:
        raise _too_many(split_size, "the scan", total, MAX_TILES_IN_A_PLAN)
    return tiles


def _too_many(split_size: int, what: str, count: int, limit: int) -> LimitExceededError:
    return LimitExceededError(
        f"A split size of {split_size:,} bytes would cut {what} into {count:,} splits; the limit is {limit:,}"
    )
