"""Pieces: weighed byte ranges on their way through the packer."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from pyiceberg_planutil.core.files import PlannedFile
from pyiceberg_planutil.core.ranges import byte_ranges
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit

Piece: TypeAlias = tuple[int, PlannedFile, int, int]
"""(weight, file, start, length). A plan makes millions, so they are bare tuples."""


def weigh_by_file(files: Iterable[PlannedFile], split_size: int, open_file_cost: int) -> Iterator[Piece]:
    """Cut files into pieces with Java's weights: every piece pays for all columns, delete files and opening."""
    for file in files:
        delete_bytes = file.delete_bytes
        floor = (1 + file.delete_count) * open_file_cost
        for start, length in byte_ranges(file, split_size):
            weight = length + delete_bytes
            yield weight if weight > floor else floor, file, start, length


def weigh_projected(files: Iterable[PlannedFile], split_size: int, open_file_cost: int, target: int) -> Iterator[Piece]:
    """Cut files into runs of up to `target` weight that pay for the selected columns, and once for the rest."""
    for file in files:
        floor = (1 + file.delete_count) * open_file_cost
        run: Piece | None = None
        for start, length in byte_ranges(file, split_size):
            if run:
                longer = _projected_piece(file, run[2], run[3] + length, floor)
                if longer[0] <= max(target, run[0]):
                    run = longer
                    continue
                yield run
            run = _projected_piece(file, start, length, floor)
        if run:
            yield run


def _projected_piece(file: PlannedFile, start: int, length: int, floor: int) -> Piece:
    return max(int(length * file.selected_share) + file.delete_bytes, floor), file, start, length


def combine(pieces: Iterable[Piece]) -> CombinedFileScanTask:
    """Make a task of a bin, joining list neighbours that are contiguous in one file."""
    splits: list[FileSplit] = []
    total, last, last_end = 0, None, -1
    for weight, file, start, length in pieces:
        total += weight
        if start == last_end and last and (file is last or (file.path == last.path and file.task == last.task)):
            joined_start = splits[-1].start
            splits[-1] = FileSplit(file, joined_start, start + length - joined_start)
        else:
            splits.append(FileSplit(file, start, length))
        last, last_end = file, start + length
    return CombinedFileScanTask(tuple(splits), last.grouping_key if last else None, total)
