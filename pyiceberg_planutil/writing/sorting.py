"""Sorting any number of rows by a table's sort order, in bounded memory.

The rows are cut into ranges of the whole key, which wait in a spill. A small range is sorted in memory, and a large one
is cut again. The rows that equal a bound make a range of their own, which needs no sort. So each cut leaves less to do,
however the keys are skewed. Equal rows keep their order.
"""

from array import array
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, islice, pairwise
from math import ceil
from random import Random
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import constrained_batches
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import NullOrder, SortDirection, SortField, SortOrder
from pyiceberg.types import UUIDType

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.io.spill import Spill, spilling
from pyiceberg_planutil.io.threads import Job, Pace, Prefetch, in_order
from pyiceberg_planutil.io.waits import pause
from pyiceberg_planutil.reader.batches import concatenated
from pyiceberg_planutil.writing.ordering import Key, concatenated_keys, order_of, ranges_of
from pyiceberg_planutil.writing.transforms import transformed

T = TypeVar("T")

MEMORY_BYTES = 96 * MIB
"""By default this much of the rows waits in memory, and as much again of a range that is cut once more."""

_RUN_BYTES = 8 * MIB  # Rows are cut or sorted this many at a time. Moving more about would miss the processor's caches.
_RUNS_SORTED_WHOLE = 2
_MOST_RANGES = 64
_SAMPLES_A_RANGE = 64
_MOST_SAMPLED_BATCHES = 128
_MOST_THREADS = 3
_READ_AHEAD = 32 * MIB


@dataclass
class _Range:
    """The rows between two bounds, or equal to one, as the numbers of batches in a spill."""

    is_of_one_key: bool
    batches: "array[int]" = field(default_factory=lambda: array("q"))
    size_bytes: int = 0

    @property
    def is_large(self) -> bool:
        return self.size_bytes > _RUNS_SORTED_WHOLE * _RUN_BYTES


def sorted_rows(
    batches: Iterable[pa.RecordBatch], order: SortOrder, schema: Schema, memory: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows in order. The batches begin with the columns of `schema`."""
    ordered = _Sort(order, schema, MEMORY_BYTES if memory is None else memory).whole(_runs(batches))
    yield from islice(ordered, 1)  # which takes all the batches, on this thread
    # Sorting goes on while a row group is being written.
    with closing(Prefetch(ordered, pa.RecordBatch.get_total_buffer_size, _READ_AHEAD)) as ahead:
        yield from ahead


class _Sort:
    def __init__(self, order: SortOrder, schema: Schema, memory: int) -> None:
        self._memory = memory
        self._fields = order.fields
        self._schema = schema

    def whole(self, runs: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        first = list(islice(runs, _RUNS_SORTED_WHOLE + 1))
        if len(first) > _RUNS_SORTED_WHOLE:
            # If the first rows are unlike the rest, a range comes out large. Its own bounds come from all its rows.
            bounds = self.bounds(first, len(first), _MOST_RANGES)
            runs = chain(iter(first), runs)
            del first
            yield from self.by_ranges(runs, bounds, self._memory)
        elif first:
            yield self.in_memory(first)

    def in_memory(self, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
        rows = concatenated(list(batches))
        return pc.take(rows, order_of(self._keys(rows)), boundscheck=False)

    def by_ranges(self, runs: Iterator[pa.RecordBatch], bounds: Sequence[Key], memory: int) -> Iterator[pa.RecordBatch]:
        with spilling(memory) as spill:
            for is_large, ranges in groupby(self._cut(runs, bounds, spill), key=lambda rows: rows.is_large):
                if is_large:
                    for rows in ranges:
                        yield from self._large(rows, spill)
                else:
                    yield from self._small(ranges, spill)

    def bounds(self, batches: Iterable[pa.RecordBatch], batch_count: int, ranges: int) -> list[Key]:
        """Choose the keys that cut some rows into even ranges. Very long keys make for fewer."""
        rng, samples, size = np.random.default_rng(0), [], 0
        for batch in batches:
            count = min(ceil(ranges * _SAMPLES_A_RANGE / batch_count), len(batch))
            samples.append(self._keys(batch.take(rng.choice(len(batch), count, replace=False))))
            size += sum(key.values.nbytes for key in samples[-1])
            if size > _RUN_BYTES:
                break
        sample = concatenated_keys(samples)
        order = order_of(sample)
        chosen = np.unique(np.arange(1, ranges) * len(order) // ranges)
        return [key.take(order[chosen]) for key in sample]

    def _cut(self, runs: Iterator[pa.RecordBatch], bounds: Sequence[Key], spill: Spill) -> list[_Range]:
        of_bounds = set(ranges_of(bounds, bounds).tolist())
        ranges = [_Range(number in of_bounds) for number in range(2 * len(bounds[0].values) + 1)]
        with closing(_on_threads(self._pieces(run, bounds, spill) for run in runs)) as pieces:
            for number, batch in pieces:
                if not pause(0):  # A cut yields nothing for long, so it must look whether it is still wanted.
                    raise CancelledError
                ranges[number].batches.append(batch)
                ranges[number].size_bytes += spill.sizes[batch]
        return [rows for rows in ranges if rows.batches]

    def _pieces(self, run: pa.RecordBatch, bounds: Sequence[Key], spill: Spill) -> Iterator[tuple[int, int]]:
        """Put a run's rows in the spill, by range. Yield the number of each range, and that of its batch."""
        numbers = ranges_of(self._keys(run), bounds)
        counts = np.bincount(numbers)
        if counts.max() < len(run):
            run = pc.take(run, np.argsort(numbers, kind="stable"), boundscheck=False)
        for number, (start, end) in enumerate(pairwise([0, *counts.cumsum().tolist()])):
            if start < end:
                yield number, spill.add(run[start:end])

    def _small(self, ranges: Iterable[_Range], spill: Spill) -> Iterator[pa.RecordBatch]:
        def in_order_of_key(neighbours: Sequence[_Range]) -> pa.RecordBatch:
            return self.in_memory(spill.pop(batch) for rows in neighbours for batch in rows.batches)

        together = constrained_batches(ranges, _RUN_BYTES, get_len=lambda rows: rows.size_bytes, strict=False)
        return _on_threads(map(in_order_of_key, [neighbours]) for neighbours in together)

    def _large(self, rows: _Range, spill: Spill) -> Iterator[pa.RecordBatch]:
        runs = _runs(map(spill.pop, rows.batches))
        if rows.is_of_one_key:
            return runs
        sampled = rows.batches[:: ceil(len(rows.batches) / _MOST_SAMPLED_BATCHES)]
        Random(0).shuffle(sampled)  # because long keys end the sample early
        ranges = min(ceil(rows.size_bytes / _RUN_BYTES), _MOST_RANGES)
        bounds = self.bounds(map(spill.get, sampled), len(sampled), ranges)
        return self.by_ranges(runs, bounds, self._memory if rows.size_bytes <= self._memory else 0)

    def _keys(self, rows: pa.RecordBatch) -> list[Key]:
        return list(map(partial(_key, rows, self._schema), self._fields))


def _key(rows: pa.RecordBatch, schema: Schema, field: SortField) -> Key:
    values = transformed(rows, schema, field.source_id, field.transform)
    is_uuid = values.type == pa.binary(16) and isinstance(schema.find_type(field.source_id), UUIDType)
    return Key(values, field.direction == SortDirection.ASC, field.null_order == NullOrder.NULLS_FIRST, is_uuid)


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cut large batches and join small ones."""

    def slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        step = ceil(len(batch) / max(batch.nbytes // _RUN_BYTES, 1))
        return (batch.slice(start, step) for start in range(0, len(batch), step))

    pieces = chain.from_iterable(map(slices, filter(len, batches)))
    return map(concatenated, constrained_batches(pieces, _RUN_BYTES, get_len=lambda batch: batch.nbytes, strict=False))


def _on_threads(work: Iterable[Iterator[T]]) -> Generator[T, None, None]:
    threads = min(pa.cpu_count(), _MOST_THREADS)
    return in_order(map(Job, work), Pace(threads, cheap_jobs=threads + 1))
