"""The units of work that planning gives. They are kept as columns, and become objects on request."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Any, TypeAlias, overload

import numpy as np
from pyiceberg.manifest import FileFormat
from pyiceberg.table import FileScanTask

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import MIB, whole_number
from pyiceberg_planutil.core.files import (
    FIELD_POSITIONS,
    Files,
    FileSource,
    Flags,
    Ints,
    content_size,
    positions_of,
    runs_from,
    usable_offsets,
)
from pyiceberg_planutil.core.splits import Splits

GroupingKey: TypeAlias = tuple[Any, ...]

PIECE_BYTES = 16 * MIB
"""A reader shares a large split among its threads in pieces of about this size."""

_SPLITS_AT_A_TIME = 2048


def _read_only(slot: str) -> Any:
    """Return an attribute that reads a slot. A frozen dataclass would take twice as long to make."""
    return property(attrgetter(slot))


@dataclass(init=False, repr=False, eq=False)
class FileSplit:
    """An immutable byte range of one data file. Splits are equal when their path and range are.

    It deliberately does not look like a `FileScanTask`: pyiceberg's readers know no byte ranges, and would read the
    whole file once for each split.
    """

    __slots__ = ("_length", "_number", "_path", "_source", "_start", "_weight")
    path: str = _read_only("_path")
    start: int = _read_only("_start")
    length: int = _read_only("_length")
    weight: int = _read_only("_weight")

    def __init__(self, task: FileScanTask, start: int, length: int, weight: int = 0) -> None:
        if not isinstance(task, FileScanTask):
            raise TypeError(f"Expected a pyiceberg FileScanTask, got {type(task).__name__}")
        self._path = task.file.file_path
        self._start = whole_number("start", start, minimum=0)
        self._length = whole_number("length", length, minimum=0)
        self._weight = weight
        self._source: FileSource | tuple[FileScanTask] = (task,)
        self._number = 0

    @property
    def task(self) -> FileScanTask:
        """The task for the whole file, with its residual filter and delete files."""
        return self._source[self._number]

    @property
    def estimated_rows(self) -> int:
        """The file's rows in proportion to the bytes, before filters and deletes."""
        file = self.task.file
        positions = positions_of(self.task)
        rows = min(file.record_count, positions.stop) - positions.start
        offsets = usable_offsets(file)
        data_bytes = file.file_size_in_bytes - (offsets[0] if offsets else 0)
        return int(min(self.length / data_bytes, 1) * rows) if data_bytes > 0 else rows

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FileSplit) or self._identity() != other._identity():
            return False
        return positions_of(self.task) == positions_of(other.task)

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        return FileSplit, (self._task_to_ship(), self.start, self.length, self.weight)

    def __repr__(self) -> str:
        return f"FileSplit({self.path.rpartition('/')[2]!r}, start={self.start}, length={self.length})"

    def _identity(self) -> tuple[str, int, int]:
        return self.path, self.start, self.length

    def _task_to_ship(self) -> FileScanTask:
        """Return the task with only the split offsets that a reader of this split uses.

        An ORC file keeps them all, because they alone tell where its stripes lie.
        """
        task = self.task
        if len(task.file.split_offsets or ()) <= 1 or task.file.file_format == FileFormat.ORC:
            return task
        offsets = usable_offsets(task.file)
        file = type(task.file)(*(task.file[position] for position in range(len(task.file))))
        vars(file).update(vars(task.file))
        kept = {*offsets[:1], *piece_starts(offsets, self.start, self.start + self.length)}
        file[FIELD_POSITIONS["split_offsets"]] = sorted(kept)
        shipped = copy(task)
        shipped.file = file
        return shipped


def piece_starts(offsets: Iterable[int], start: int, end: int) -> Iterator[int]:
    """Yield those of a file's offsets that cut the bytes from `start` to `end` into pieces of about `PIECE_BYTES`."""
    if end - start >= 2 * PIECE_BYTES:
        for offset in offsets:
            if start + PIECE_BYTES <= offset < end:
                yield offset
                start = offset


def checked_splits(splits: Iterable[FileSplit]) -> list[FileSplit]:
    splits = list(splits)
    for split in splits:
        if not isinstance(split, FileSplit):
            raise TypeError(f"Expected a FileSplit or a CombinedFileScanTask of them, got {type(split).__name__}")
    return splits


@dataclass(init=False, repr=False, unsafe_hash=True)
class CombinedFileScanTask:
    """The splits that one worker reads in one go."""

    __slots__ = ("_grouping_key", "_splits", "_weight")
    splits: tuple[FileSplit, ...] = _read_only("_splits")
    grouping_key: GroupingKey | None = _read_only("_grouping_key")  # noqa: RUF009
    """The partition values that all the splits share, one for each `group_by` field."""
    weight: int = _read_only("_weight")
    """The cost in bytes that packing gave the task. It includes the cost of opening files."""

    def __init__(self, splits: Iterable[FileSplit], grouping_key: GroupingKey | None = None, weight: int = 0) -> None:
        self._splits = tuple(splits)
        self._grouping_key = grouping_key
        self._weight = weight

    @property
    def size_bytes(self) -> int:
        """The bytes of the splits and of their delete files."""
        return sum(split.length + sum(map(content_size, split.task.delete_files)) for split in self.splits)

    @property
    def estimated_rows(self) -> int:
        return sum(split.estimated_rows for split in self.splits)

    def __reduce__(self) -> tuple[Any, ...]:
        return CombinedFileScanTask, (self.splits, self.grouping_key, self.weight)

    def __repr__(self) -> str:
        key = "" if self.grouping_key is None else f", grouping_key={self.grouping_key!r}"
        return f"CombinedFileScanTask(splits={len(self.splits)}, size_bytes={self.size_bytes}{key})"


class Tasks(Sequence[CombinedFileScanTask]):
    """Tasks as columns. Task `n` is the splits `bounds[n]:bounds[n + 1]`."""

    def __init__(self, files: Files, splits: Splits, bounds: Ints, keys: Sequence[GroupingKey | None] = ()) -> None:
        self.files = files
        self.splits = splits
        self.bounds = bounds
        self.keys = keys
        """Each task's grouping key. Empty without `group_by`."""

    @classmethod
    def of(cls, tasks: Iterable[CombinedFileScanTask]) -> "Tasks":
        """Turn objects into columns. Splits are of one file if they agree on its path and its delete files."""
        if isinstance(tasks, Tasks):
            return tasks
        tasks = list(tasks)
        splits = checked_splits(chain.from_iterable(task.splits for task in tasks))
        files: list[FileScanTask] = []
        numbers: dict[str, int] = {}
        rows = []
        for split in splits:
            whole, number = split.task, numbers.get(split.path)
            if number is None or not (files[number] is whole or files[number] == whole):
                number = numbers[split.path] = len(files)
                files.append(whole)
            rows.append((number, split.start, split.length, split.weight))
        bounds = np.cumsum([0, *(len(task.splits) for task in tasks)])
        columns = np.array(rows, np.int64).reshape(-1, 4).T
        return cls(Files.of(files), Splits(*columns), bounds, [task.grouping_key for task in tasks])

    @cached_property
    def weights(self) -> Ints:
        return self.totals(self.splits.weights)

    def totals(self, of_splits: Ints) -> Ints:
        """Add up a column of the splits, task by task."""
        running = np.concatenate([[0], of_splits]).cumsum()[self.bounds]
        totals: Ints = running[1:] - running[:-1]
        return totals

    def file_numbers(self) -> Ints:
        """Return the files that the tasks read, each once."""
        return np.flatnonzero(np.bincount(self.splits.files))

    def take(self, numbers: Ints) -> "Tasks":
        counts = self.bounds[numbers + 1] - self.bounds[numbers]
        bounds = np.concatenate([[0], counts.cumsum()])
        keys = [self.keys[number] for number in numbers.tolist()] if self.keys else ()
        return Tasks(self.files, self.splits[runs_from(self.bounds[numbers], counts)], bounds, keys)

    def keeping(self, is_kept: Flags) -> "Tasks":
        """Keep some of the splits, and the tasks that have any."""
        bounds = np.append(0, is_kept.cumsum())[self.bounds]
        thinned = Tasks(self.files, self.splits[np.flatnonzero(is_kept)], bounds, self.keys)
        return thinned.take(np.flatnonzero(np.diff(bounds)))

    def iter_splits(self) -> Iterator[FileSplit]:
        starts = range(0, len(self.splits), _SPLITS_AT_A_TIME)
        return chain.from_iterable(split_objects(self.files, self.splits[at : at + _SPLITS_AT_A_TIME]) for at in starts)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[CombinedFileScanTask]:
        splits, counts = self.iter_splits(), (self.bounds[1:] - self.bounds[:-1]).tolist()
        members = map(islice, repeat(splits), counts)
        return map(CombinedFileScanTask, members, self.keys or repeat(None), self.weights.tolist())

    @overload
    def __getitem__(self, index: int) -> CombinedFileScanTask: ...

    @overload
    def __getitem__(self, index: slice) -> "Tasks": ...

    def __getitem__(self, index: int | slice) -> "CombinedFileScanTask | Tasks":
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return self.take(np.arange(chosen.start, chosen.stop, chosen.step))
        splits = tuple(split_objects(self.files, self.splits[self.bounds[chosen] : self.bounds[chosen + 1]]))
        return CombinedFileScanTask(splits, self.keys[chosen] if self.keys else None, int(self.weights[chosen]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tasks | tuple | list) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        # Ship these tasks' files, not the source that holds every other file too.
        return Tasks.of, (list(self),)

    def __repr__(self) -> str:
        return f"Tasks({len(self)})"


def split_objects(files: Files, splits: Splits) -> Iterator[FileSplit]:
    """Make a `FileSplit` of each row."""
    source, new = files.source, FileSplit.__new__
    columns = [column.tolist() for column in (splits.files, splits.starts, splits.lengths, splits.weights)]
    for path, number, start, length, weight in zip(source.paths(splits.files), *columns, strict=True):
        split = new(FileSplit)  # `__init__` would need the file's task, which is made only on request
        split._path, split._start, split._length = path, start, length
        split._weight, split._source, split._number = weight, source, number
        yield split
