"""Data files as columns: the few facts that decide how they are split and packed."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, repeat
from operator import attrgetter
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from pyiceberg.manifest import DATA_FILE_TYPE, DataFile, FileFormat
from pyiceberg.table import FileScanTask

from pyiceberg_planutil._compat.pyiceberg import record_values
from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.layout import Layout

Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
_Whole = TypeVar("_Whole", int, Ints)

MAX_BYTES = 2**62
"""A setting above this counts as this, so that sums fit in 64 bits."""
SPLITTABLE_FORMATS = (FileFormat.PARQUET, FileFormat.ORC, FileFormat.AVRO)
UNSPLITTABLE = -1
FIELD_POSITIONS = {field.name: position for position, field in enumerate(DATA_FILE_TYPE[3].fields)}
EVERY_POSITION = range(2**62)

_FORMAT_NUMBERS = {file_format: number for number, file_format in enumerate(SPLITTABLE_FORMATS)}
_BEFORE_THE_FILE = -1  # what a file's first split offset must exceed


@dataclass(init=False)
class RowRangeTask(FileScanTask):
    """A task for the rows at some positions of its file, as an equal shard or a resumed plan has at its ends."""

    positions: range

    def __init__(self, task: FileScanTask, positions: range) -> None:
        super().__init__(task.file, task.delete_files, task.residual)
        self.positions = positions


def positions_of(task: FileScanTask) -> range:
    return task.positions if isinstance(task, RowRangeTask) else EVERY_POSITION


class FileSource(Protocol):
    """Makes the objects for files, by their numbers. Planning needs none, so they are made only on request."""

    def __getitem__(self, number: int, /) -> FileScanTask: ...

    def paths(self, numbers: Ints) -> list[str]: ...

    def delete_files(self, numbers: Ints) -> Iterator[DataFile]:
        """Yield the delete files that apply to any of the files. Some may repeat."""


@dataclass(frozen=True, eq=False)
class Files:
    """Columns with a row for each data file. A file is known by its row number.

    Make them with `Files.of`, or call `checked` on new ones.
    """

    source: FileSource
    sizes: Ints
    rows: Ints
    formats: NDArray[np.int8]
    """The place of each file's format among `SPLITTABLE_FORMATS`, or `UNSPLITTABLE`."""
    offsets: Ints
    """The split offsets of all files, file after file."""
    offset_counts: Ints
    delete_counts: Ints
    delete_bytes: Ints
    shares: NDArray[np.float64] | None = None
    """The share of each file's bytes that is in the columns read, if splits are weighed by those."""
    keys: NDArray[np.object_] | None = None
    """The grouping key of each file, if tasks must not mix them."""
    has_row_ranges: bool = False
    layouts: Mapping[int, Layout] = field(default_factory=dict)
    """By number, for the files whose footers planning has read."""

    def __len__(self) -> int:
        return len(self.sizes)

    @classmethod
    def of(cls, tasks: Sequence[FileScanTask]) -> "Files":
        kinds = set(map(type, tasks))
        for kind in kinds:
            if not issubclass(kind, FileScanTask):
                raise TypeError(f"Expected a pyiceberg FileScanTask, got {kind.__name__}")
        names = "file_path", "file_size_in_bytes", "record_count", "file_format", "split_offsets"
        positions = [FIELD_POSITIONS[name] for name in names]
        paths, sizes, rows, formats, offsets = record_values(map(attrgetter("file"), tasks), positions)
        offsets = [of_file or () for of_file in offsets]
        deletes = list(map(attrgetter("delete_files"), tasks))
        delete_counts = np.fromiter(map(len, deletes), np.int64, len(tasks))
        delete_bytes = np.zeros_like(delete_counts)
        delete_bytes[delete_counts > 0] = [sum(map(content_size, of_file)) for of_file in deletes if of_file]
        return cls(
            _ListedTasks(tasks, paths),
            sizes=np.array(sizes, np.int64),
            rows=np.array(rows, np.int64),
            formats=np.fromiter(map(_FORMAT_NUMBERS.get, formats, repeat(UNSPLITTABLE)), np.int8, len(tasks)),
            offsets=np.fromiter(chain.from_iterable(offsets), np.int64),
            offset_counts=np.fromiter(map(len, offsets), np.int64, len(tasks)),
            delete_counts=delete_counts,
            delete_bytes=delete_bytes,
            has_row_ranges=RowRangeTask in kinds,
        ).checked()

    @classmethod
    def concatenate(cls, parts: Sequence["Files"]) -> "Files":
        if len(parts) <= 1:
            return parts[0] if parts else cls.of([])
        names = [name for name in cls.__dataclass_fields__ if isinstance(getattr(parts[0], name), np.ndarray)]
        columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(_ChainedSources(parts), **columns)

    def checked(self) -> "Files":
        """Drop the split offsets of the files for which `usable_offsets` has none."""
        owners = np.arange(len(self)).repeat(self.offset_counts)
        previous = np.full(len(owners), _BEFORE_THE_FILE, np.int64)
        np.copyto(previous[1:], self.offsets[:-1], where=owners[1:] == owners[:-1])
        is_usable = _is_in_place(self.offsets, previous, self.sizes[owners]) & self.splittable[owners]
        if is_usable.all():
            return self
        counts = self.offset_counts.copy()
        counts[owners[~is_usable]] = 0
        return replace(self, offsets=self.offsets[counts[owners] > 0], offset_counts=counts)

    def by_source(self, numbers: Ints) -> Iterator[tuple[FileSource, Ints, Ints]]:
        """Yield the source of each part that has some of the files, their places in `numbers`, and their rows in it."""
        if isinstance(self.source, _ChainedSources):
            yield from self.source.divide(numbers)
        else:
            yield self.source, np.arange(len(numbers)), numbers

    def have_format(self, file_format: FileFormat) -> Flags:
        flags: Flags = self.formats == _FORMAT_NUMBERS[file_format]
        return flags

    @property
    def splittable(self) -> Flags:
        flags: Flags = self.formats != UNSPLITTABLE
        return flags

    @cached_property
    def first_bytes(self) -> Ints:
        """Where each file's first split starts."""
        has_offsets = self.offset_counts > 0
        starts = np.zeros(len(self), np.int64)
        starts[has_offsets] = self.offsets[firsts_of(self.offset_counts)[has_offsets]]
        return starts


def firsts_of(counts: Ints) -> Ints:
    """Return where each of some consecutive runs starts, given their lengths.

    >>> firsts_of(np.array([2, 0, 3])).tolist()
    [0, 2, 2]
    """
    firsts: Ints = counts.cumsum() - counts
    return firsts


def runs_from(starts: Ints, counts: Ints) -> Ints:
    """Return the numbers in some runs, one run after another.

    >>> runs_from(np.array([10, 5]), np.array([2, 3])).tolist()
    [10, 11, 5, 6, 7]
    """
    numbers: Ints = np.repeat(starts - firsts_of(counts), counts) + np.arange(counts.sum())
    return numbers


def divided_up(amount: _Whole, divisor: int) -> _Whole:
    """Divide, and round up.

    >>> divided_up(7, 2)
    4
    """
    return -(-amount // divisor)


def usable_offsets(file: DataFile) -> Sequence[int]:
    """Return a file's split offsets if they ascend strictly and lie inside the file, and otherwise none."""
    offsets = file.split_offsets
    if not offsets or file.file_format not in SPLITTABLE_FORMATS:
        return ()
    if len(offsets) == 1:  # as in every small file, where making an array would be felt
        is_usable = _is_in_place(offsets[0], _BEFORE_THE_FILE, file.file_size_in_bytes)
    else:
        starts = np.fromiter(chain([_BEFORE_THE_FILE], offsets), np.int64)
        is_usable = _is_in_place(starts[1:], starts[:-1], file.file_size_in_bytes).all()
    return offsets if is_usable else ()


def _is_in_place(offset: Ints | int, previous: Ints | int, file_size: Ints | int) -> Any:
    """The rule for a split offset, or for an array of them."""
    return (previous < offset) & (offset < file_size)


def v3_field(file: DataFile, name: str) -> Any:
    """Return a field that format v3 added. pyiceberg's records have no attribute for it, and may lack it."""
    position = FIELD_POSITIONS[name]
    return file[position] if position < len(file) else None


class ListedFile(DataFile):
    """A file as this library has read it from a manifest, with what it inherits from its entry."""

    data_sequence_number: int | None
    __setattr__ = object.__setattr__  # type: ignore[assignment]  # `DataFile`'s is several times slower


def data_sequence_number(file: DataFile) -> int | None:
    """Return a planned file's data sequence number. Files from pyiceberg or from a REST catalog's plan have none."""
    return file.data_sequence_number if isinstance(file, ListedFile) else None


def partition_tuple(file: DataFile) -> tuple[Any, ...]:
    """Return a file's partition values, in the order of its spec's fields."""
    partition = file.partition
    return tuple([partition[position] for position in range(len(partition))])


def content_size(delete_file: DataFile) -> int:
    """Return the bytes to fetch for a delete file: its blob if it is a deletion vector, else all of it."""
    return v3_field(delete_file, "content_size_in_bytes") or delete_file.file_size_in_bytes


class _ListedTasks:
    def __init__(self, tasks: Sequence[FileScanTask], paths: Sequence[str]) -> None:
        self._tasks = tasks
        self._paths = paths

    def __getitem__(self, number: int) -> FileScanTask:
        return self._tasks[number]

    def paths(self, numbers: Ints) -> list[str]:
        return list(map(self._paths.__getitem__, numbers.tolist()))

    def delete_files(self, numbers: Ints) -> Iterator[DataFile]:
        return (delete for number in numbers.tolist() for delete in self._tasks[number].delete_files)


class _ChainedSources:
    def __init__(self, parts: Sequence[Files]) -> None:
        self._sources = [part.source for part in parts]
        self._firsts = [0, *accumulate(map(len, parts))]
        self._ends = np.array(self._firsts[1:])

    def __getitem__(self, number: int) -> FileScanTask:
        part = bisect_right(self._firsts, number) - 1
        return self._sources[part][number - self._firsts[part]]

    def paths(self, numbers: Ints) -> list[str]:
        paths = np.empty(len(numbers), object)
        for source, places, own_numbers in self.divide(numbers):
            paths[places] = source.paths(own_numbers)
        return list(paths.tolist())

    def delete_files(self, numbers: Ints) -> Iterator[DataFile]:
        return chain.from_iterable(source.delete_files(own) for source, _, own in self.divide(numbers))

    def divide(self, numbers: Ints) -> Iterator[tuple[FileSource, Ints, Ints]]:
        """Yield each source that has some of the files, their places in `numbers`, and their numbers in it."""
        parts = np.searchsorted(self._ends, numbers, side="right")
        order, counts = np.argsort(parts, kind="stable"), np.bincount(parts)
        firsts = firsts_of(counts)
        for part in np.flatnonzero(counts).tolist():
            places = order[firsts[part] : firsts[part] + counts[part]]
            yield self._sources[part], places, numbers[places] - self._firsts[part]
