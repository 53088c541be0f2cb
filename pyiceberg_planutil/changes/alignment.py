"""Reading a commit's deleted and inserted rows in step. Nothing here decides which rows are changes.

A writer that copies a file mostly keeps its rows in order, but it may join several files, in any order. So the
inserted rows are read as they lie, and each removed file is read when its rows turn up among them. Both sides are cut
into chunks that should hold the same rows. A bad cut costs time and nothing else.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import chain
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import KIB
from pyiceberg_planutil.changes.comparison import Equality
from pyiceberg_planutil.core.files import Ints
from pyiceberg_planutil.reader.batches import BATCH_ROWS, fullness, joined

F = TypeVar("F")
Batches: TypeAlias = Generator[pa.RecordBatch, None, None]

_SAMPLES_OF_A_FILE = 32
_TINY = 256 * KIB
"""First batches so small are mostly all that there is, and counting them takes less time than aligning them."""
_PROBES = 256
_NEAR_ROWS = 4096
_MOST_FAR_SEARCHES = 4
"""After so many in a row have failed, the writer has probably shuffled the rows."""


class Chunk(NamedTuple):
    """Deleted rows, and the inserted rows that may be their copies. Either may be None."""

    old: pa.RecordBatch | None
    new: pa.RecordBatch | None


class _Samples(NamedTuple):
    """Some rows of each removed file's first batch: their file, their place in it, and two hashes."""

    files: Ints
    places: Ints
    quick_hashes: Ints
    full_hashes: Ints


class RemovedFiles(Generic[F]):
    """Files that wait to be read until their rows are seen.

    Args:
        files: Anything that stands for them.
        read: Gives the rows of some of them, in order.
        first_batches: Gives each one's first batch, or None if it has no rows.
        equality: What compares rows.
    """

    def __init__(
        self,
        files: Sequence[F],
        read: Callable[[Sequence[F]], Batches],
        first_batches: Callable[[Sequence[F]], Iterable[pa.RecordBatch | None]],
        equality: Equality,
    ) -> None:
        self._files = files
        self._read = read
        self._first_batches = first_batches
        self._equality = equality
        self._is_unread = np.ones(len(files), np.bool_)

    def read_those_in(self, rows: pa.RecordBatch) -> tuple[int, Batches] | None:
        """Read the unread files that begin in `rows`, if any do. Return with them the row at which the first begins."""
        if not self._is_unread.any():
            return None
        sampled_files = self._samples.files
        samples = _Samples(*(column[self._is_unread[sampled_files]] for column in self._samples))
        candidates, _ = _find(self._equality.hashes(rows).view(np.int64), samples.quick_hashes)
        full_hashes = self._equality.hashes(rows.take(candidates), seed=1).view(np.int64)
        found, sample_numbers = _find(full_hashes, samples.full_hashes)
        if not len(found):
            return None
        numbers = list(dict.fromkeys(samples.files[sample_numbers].tolist()))
        start = candidates[found[0]] - samples.places[sample_numbers[0]]
        return max(int(start), 0), self._take(numbers)

    def read_the_rest(self) -> Batches:
        return self._take(np.flatnonzero(self._is_unread).tolist())

    def _take(self, numbers: list[int]) -> Batches:
        self._is_unread[numbers] = False
        return self._read([self._files[number] for number in numbers])

    @cached_property
    def _samples(self) -> _Samples:
        of_files = [self._sample(*numbered) for numbered in enumerate(self._first_batches(self._files))]
        return _Samples(*map(np.concatenate, zip(*of_files, strict=True)))

    def _sample(self, number: int, first: pa.RecordBatch | None) -> _Samples:
        if first is None:
            self._is_unread[number] = False  # All of it has been read.
            return _Samples(*np.empty((4, 0), np.int64))
        places = _spread(0, len(first), _SAMPLES_OF_A_FILE)
        quick, full = (self._equality.hashes(first.take(places), seed).view(np.int64) for seed in (0, 1))
        return _Samples(np.full_like(places, number), places, quick, full)


class _Cursor:
    """A stream of batches, of which any number of rows can be taken from the current one."""

    def __init__(self, batches: Batches) -> None:
        self._source = batches
        self._batches = filter(len, joined(batches))
        self.rows = next(self._batches, None)

    def take(self, count: int) -> pa.RecordBatch:
        assert self.rows is not None
        taken, rest = self.rows[:count], self.rows[count:]
        self.rows = rest if len(rest) else next(self._batches, None)
        return taken

    def take_all(self) -> Iterator[pa.RecordBatch]:
        while self.rows is not None:
            yield self.take(len(self.rows))

    def close(self) -> None:
        self._source.close()


def aligned(
    deleted: Batches, removed: RemovedFiles[F], inserted: Batches, equality: Equality
) -> Generator[Chunk, None, None]:
    """Yield every row once. The old rows are those of `deleted`, which is read first, and of `removed`."""
    old, new, misses = _Cursor(deleted), _Cursor(inserted), 0
    try:
        if old.rows and new.rows and fullness(old.rows) + fullness(new.rows) <= _TINY:
            yield from _alone([old.take(len(old.rows))], [new.take(len(new.rows))])
        while new.rows is not None:
            reach = BATCH_ROWS if misses < _MOST_FAR_SEARCHES else _NEAR_ROWS
            if old.rows is not None and (cut := _cut(old.rows, new.rows, reach, equality)):
                yield Chunk(old.take(cut.old_rows), new.take(cut.new_rows))
                misses = 0
            elif found := removed.read_those_in(new.rows):
                start, rows_of_files = found
                yield from _alone(old.take_all(), [new.take(start)])
                old = _Cursor(rows_of_files)
            elif old.rows is not None:
                count = min(len(old.rows), len(new.rows))  # which keeps the step through rows that were all updated
                yield from _alone([old.take(count)], [new.take(count)])
                misses += 1
            else:
                yield Chunk(None, new.take(len(new.rows)))
        yield from _alone(old.take_all())
        old = _Cursor(removed.read_the_rest())
        yield from _alone(old.take_all())
    finally:
        old.close()
        new.close()


def _alone(old: Iterable[pa.RecordBatch], new: Iterable[pa.RecordBatch] = ()) -> Iterator[Chunk]:
    return chain((Chunk(rows, None) for rows in old), (Chunk(None, rows) for rows in new if len(rows)))


class _Cut(NamedTuple):
    old_rows: int
    new_rows: int


def _cut(old: pa.RecordBatch, new: pa.RecordBatch, reach: int, equality: Equality) -> _Cut | None:
    """Find where the batch that ends first ends in the other, or return None if they share few rows within `reach`."""
    count = min(len(old), len(new))
    tail = slice(max(count - _PROBES, 0), count)
    if equality.by_row(old[tail], new[tail]).mean() > 1 / 2:
        return _Cut(count, count)
    for distance in sorted({min(_NEAR_ROWS, count), min(reach, count)}):
        first = count - distance
        probes = _spread(first, count, _PROBES)
        in_old, in_probes = equality.pairs(old[first : count + distance], new.take(probes))
        if len(in_probes) >= len(probes) / 4:
            lead = int(first + in_old[-1] - probes[in_probes[-1]])  # how many more old rows come before the last pair
            new_rows = min(len(new), len(old) - lead)
            return _Cut(new_rows + lead, new_rows)
    return None


def _spread(start: int, stop: int, most: int) -> Ints:
    """Return up to `most` evenly spaced numbers of a range, with both its ends.

    >>> _spread(0, 10, 4).tolist(), _spread(5, 7, 4).tolist()
    ([0, 3, 6, 9], [5, 6])
    """
    return np.linspace(start, stop - 1, min(most, stop - start), dtype=np.int64)


def _find(values: Ints, among: Ints) -> tuple[Ints, Ints]:
    """Return the places of the values that are among some others, and their places there."""
    places = pc.index_in(values, pa.array(among)).fill_null(-1).to_numpy()
    found = np.flatnonzero(places >= 0)
    return found, places[found]
