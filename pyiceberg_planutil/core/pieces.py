"""Cutting files into weighed splits, and joining a bin of splits into a task."""

from collections.abc import Iterable, Iterator

from pyiceberg_planutil.core.files import PlannedFile
from pyiceberg_planutil.core.ranges import byte_ranges
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit, new_split


def weigh_by_file(files: Iterable[PlannedFile], split_size: int, open_file_cost: int) -> Iterator[FileSplit]:
    """Cut files into splits with Java's weights: every split pays for all columns, delete files and opening."""
    for file in files:
        delete_bytes = file.delete_bytes
        floor = (1 + file.delete_count) * open_file_cost
        for start, length in byte_ranges(file, split_size):
            weight = length + delete_bytes
            yield new_split((file, start, length, weight if weight > floor else floor))


def weigh_projected(
    files: Iterable[PlannedFile], split_size: int, open_file_cost: int, target: int
) -> Iterator[FileSplit]:
    """Cut files into runs of up to `target` weight that pay for the selected columns, and once for the rest."""
    for file in files:
        floor = (1 + file.delete_count) * open_file_cost
        run: FileSplit | None = None
        for start, length in byte_ranges(file, split_size):
            if run is not None:
                longer = _projected(file, run.start, run.length + length, floor)
                if longer.weight <= max(target, run.weight):
                    run = longer
                    continue
                yield run
            run = _projected(file, start, length, floor)
        if run is not None:
            yield run


def _projected(file: PlannedFile, start: int, length: int, floor: int) -> FileSplit:
    return new_split((file, start, length, max(int(length * file.selected_share) + file.delete_bytes, floor)))


def combine(splits: Iterable[FileSplit]) -> CombinedFileScanTask:
    """Make a task of a bin, joining list neighbours that are contiguous in one file."""
    joined: list[FileSplit] = []
    total, end = 0, -1
    for split in splits:
        start, weight = split.start, split.weight
        if start == end and _same_file((last := joined[-1]).planned, split.planned):
            joined[-1] = new_split((last.planned, last.start, last.length + split.length, last.weight + weight))
        else:
            joined.append(split)
        total += weight
        end = start + split.length
    return CombinedFileScanTask(tuple(joined), joined[0].planned.grouping_key if joined else None, total)


def _same_file(left: PlannedFile, right: PlannedFile) -> bool:
    return left is right or (left.path == right.path and left.task == right.task)
