"""Leaving out the rows that a commit both deletes and inserts, in memory that does not grow with its files.

A rewrite mostly keeps rows in order, so the two sides are first read side by side, and equal rows that lie near each
other are dropped. What is left is counted exactly: in memory if it is little, else by way of a temporary file.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.changes.comparison import equal_rows, equal_runs, hash_runs, hashes
from pyiceberg_planutil.changes.tasks import DELETE, INSERT
from pyiceberg_planutil.core.files import Flags, Ints, firsts_of
from pyiceberg_planutil.reader.batches import BATCH_BYTES, BATCH_ROWS, concatenated, joined

MEMORY_BYTES = 48 * MIB
"""How much is counted at a time."""

_BUCKET_BITS = 7
_DEEPEST = 4  # By then a bucket is a few huge rows.
_ROW_OVERHEAD = 32
_SLACK_ROWS = 1024


class _Counted(NamedTuple):
    """Rows, and how many times each is inserted. A deleted one counts below 0."""

    rows: pa.RecordBatch
    counts: Ints

    @classmethod
    def of(cls, rows: pa.RecordBatch, count: int) -> "_Counted":
        return cls(rows, np.full(len(rows), count, np.int64))

    @classmethod
    def concatenate(cls, parts: Iterable["_Counted"]) -> "_Counted":
        batches, counts = zip(*parts, strict=True)
        return cls(concatenated(batches), np.concatenate(counts))

    @property
    def size(self) -> int:
        return int(self.rows.get_total_buffer_size()) + _ROW_OVERHEAD * len(self.counts)

    def summed(self) -> "_Counted":
        """Keep one of each row whose counts do not add up to 0."""
        order, lengths = hash_runs(self.rows)
        counts, seconds = self.counts.copy(), lengths.cumsum()[lengths == 2] - 1
        one, other = order[seconds - 1], order[seconds]
        same = equal_rows(self.rows.take(one), self.rows.take(other))
        counts[one[same]] += counts[other[same]]
        counts[other[same]] = 0

        crowded = order[(lengths > 2).repeat(lengths)]
        order, lengths = equal_runs(pa.table(self.rows.take(crowded)))
        order, firsts = crowded[order], firsts_of(lengths)
        counts[crowded] = 0
        counts[order[firsts]] = np.add.reduceat(self.counts[order], firsts)
        return _Counted(_taken(self.rows, kept := np.flatnonzero(counts)), counts[kept])


def without_carry_overs(
    deleted: Iterable[pa.RecordBatch], inserted: Iterable[pa.RecordBatch]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield the rows that one side has more often than the other, in batches that each have one change type.

    >>> sides = ([pa.record_batch({"x": values})] for values in ([1, 2, 2, 3], [3, 2, 4]))
    >>> [(change_type, rows["x"].to_pylist()) for change_type, rows in without_carry_overs(*sides)]
    [('DELETE', [1, 2]), ('INSERT', [4])]
    """
    for counted in _summed(_unpaired(joined(deleted), joined(inserted)), depth=0):
        step = min(max(BATCH_BYTES * len(counted.counts) // max(counted.size, 1), 1), BATCH_ROWS)
        for change_type, sign in (DELETE, -1), (INSERT, 1):
            times = np.maximum(sign * counted.counts, 0)
            ends, total = times.cumsum(), int(times.sum())
            for start in range(0, total, step):
                numbers = np.searchsorted(ends, np.arange(start, min(start + step, total)), "right")
                yield change_type, counted.rows.take(numbers)


def _unpaired(deleted: Iterator[pa.RecordBatch], inserted: Iterator[pa.RecordBatch]) -> Iterator[_Counted]:
    """Yield the rows for which the other side has no equal one nearby."""
    old, new = next(deleted, None), next(inserted, None)
    while old and new:
        old_is_left, new_is_left = _pair(old, new)
        for rows, is_left, count in (old, old_is_left, -1), (new, new_is_left, 1):
            if is_left.any():
                yield _Counted.of(_taken(rows, np.flatnonzero(is_left)), count)
        old, new = old[len(old_is_left) :] or next(deleted, None), new[len(new_is_left) :] or next(inserted, None)
    for rest, count in (chain([old], deleted), -1), (chain([new], inserted), 1):
        yield from (_Counted.of(rows, count) for rows in rest if rows)


def _pair(old: pa.RecordBatch, new: pa.RecordBatch) -> tuple[Flags, Flags]:
    """Pair equal rows at the start of two batches. Tell for the rows that are dealt with which have no partner."""
    count = min(len(old), len(new))
    if (same := equal_rows(old[:count], new[:count], at_least=count // 2)).any():
        return ~same, ~same
    old, new = old[: count + _SLACK_ROWS], new[: count + _SLACK_ROWS]
    order, lengths = hash_runs(old, new)
    firsts = firsts_of(lengths)
    in_old, in_new = order[firsts], order[firsts + lengths - 1] - len(old)
    is_pair = (in_old < len(old)) & (in_new >= 0)
    partners = np.full(len(new), -1)
    partners[in_new[is_pair]] = in_old[is_pair]
    in_new = np.flatnonzero(partners >= 0)
    in_old = partners[in_new]
    same = equal_rows(old.take(in_old), _taken(new, in_new))
    if not same.any():
        return np.ones(count, np.bool_), np.ones(count, np.bool_)
    return np.bincount(in_old[same]) == 0, np.bincount(in_new[same]) == 0  # Later rows may yet find a partner.


def _taken(rows: pa.RecordBatch, ascending: Ints) -> pa.RecordBatch:
    return rows if len(ascending) == len(rows) else rows.take(ascending)


def _summed(parts: Iterable[_Counted], depth: int) -> Iterator[_Counted]:
    """Sum the counts of equal rows. Too many for memory are first divided into buckets by their hashes."""
    runs = constrained_batches(parts, MEMORY_BYTES, get_len=lambda part: part.size, strict=False)
    runs = chain(iter(head := list(islice(runs, 2))), runs)  # `spy` would hold on to dozens of runs
    if len(head) < 2 or depth == _DEEPEST:
        yield from [_Counted.concatenate(chain.from_iterable(runs)).summed()] if head else ()
        return
    del head
    with _Buckets() as buckets:
        for counted in map(_Counted.concatenate, runs):
            buckets.write(counted.summed() if depth else counted, seed=depth)  # No hash divides copies of one row.
        for number in range(2**_BUCKET_BITS):
            yield from _summed(buckets.read(number), depth + 1)


class _Buckets:
    """Rows in a temporary file, by hash. The file has no name, so that nothing is left if the process is killed."""

    def __init__(self) -> None:
        self._places: list[list[tuple[int, int]]] = [[] for _ in range(2**_BUCKET_BITS)]

    def __enter__(self) -> "_Buckets":
        self._file = TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, counted: _Counted, seed: int) -> None:
        numbers = (hashes(counted.rows, seed) >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint8)
        rows = counted.rows.append_column("count", pa.array(counted.counts)).take(np.argsort(numbers, kind="stable"))
        self._schema = rows.schema
        for places, (start, end) in zip(self._places, pairwise([0, *np.bincount(numbers).cumsum()]), strict=False):
            if start < end:
                places.append((self._file.tell(), self._file.write(rows[start:end].serialize())))

    def read(self, number: int) -> Iterator[_Counted]:
        for start, size in self._places[number]:
            self._file.seek(start)
            rows = pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), self._schema)
            yield _Counted(rows.remove_column(rows.num_columns - 1), rows.columns[-1].to_numpy())
