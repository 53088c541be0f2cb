"""Where a file is cut, and which range owns what lies at a byte."""

from collections.abc import Iterable, Sequence
from operator import lt, sub

from pyiceberg_planutil.core.files import PlannedFile
from pyiceberg_planutil.errors import LimitExceededError

# These bound the splits made by tiling, whose number is not bounded by the size of the metadata.
MAX_TILES_IN_A_FILE = 1_000_000
MAX_TILES_IN_A_PLAN = 20_000_000

EVERY_BYTE = range(2**62)


def usable_offsets(file: PlannedFile) -> Sequence[int] | None:
    """Return the file's split offsets if they ascend strictly and lie inside the file."""
    offsets = file.offsets
    if offsets and file.splittable and offsets[0] >= 0 and offsets[-1] < file.size:
        return offsets if len(offsets) == 1 or all(map(lt, offsets, offsets[1:])) else None
    return None


def first_byte(file: PlannedFile) -> int:
    """Return where the file's first split starts."""
    offsets = usable_offsets(file)
    return offsets[0] if offsets else 0


def byte_ranges(file: PlannedFile, split_size: int) -> Iterable[tuple[int, int]]:
    """Cut a file into (start, length) pairs: at its offsets, or else into tiles of `split_size`."""
    size = file.size
    starts = usable_offsets(file)
    if not starts:
        if size <= split_size or not file.splittable:
            # Java gives a file of size 0 no split, which loses its rows if the recorded size is wrong.
            return ((0, max(size, 0)),)
        _check_tile_count(size // split_size, MAX_TILES_IN_A_FILE, split_size, file.path)
        starts = range(0, size, split_size)
    if len(starts) == 1:
        return ((starts[0], size - starts[0]),)
    return zip(starts, map(sub, [*starts[1:], size], starts), strict=True)


def check_plan_size(files: Iterable[PlannedFile], split_size: int) -> None:
    """Refuse files that would be cut into more tiles than a plan may hold."""
    large = [file for file in files if file.size > split_size and file.splittable and not usable_offsets(file)]
    if large:
        largest = max(large, key=lambda file: file.size)
        _check_tile_count(largest.size // split_size, MAX_TILES_IN_A_FILE, split_size, largest.path)
        _check_tile_count(sum(file.size // split_size for file in large), MAX_TILES_IN_A_PLAN, split_size, "the scan")


def owned_range(file: PlannedFile, start: int, length: int) -> range:
    """Return the byte positions that a split answers for.

    The first split also owns all before it and the last all after it, so that a row group has exactly one owner
    whatever the recorded offsets and size say.
    """
    first, end = first_byte(file), start + length
    if file.size <= 0:
        return EVERY_BYTE
    if length == 0 or end <= first or start >= file.size:
        return range(0)
    return range(0 if start <= first else start, EVERY_BYTE.stop if end >= file.size else end)


def _check_tile_count(count: int, limit: int, split_size: int, what: str) -> None:
    if count > limit:
        raise LimitExceededError(
            f"A split size of {split_size:,} bytes would cut {what} into {count:,} splits; the limit is {limit:,}"
        )
