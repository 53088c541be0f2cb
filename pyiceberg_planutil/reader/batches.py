"""Joining small batches and cutting large ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from math import ceil
from operator import attrgetter
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil.arguments import KIB, MIB

BATCH_BYTES = 16 * MIB
BATCH_ROWS = 128 * 1024
JOINED_BYTES = 8 * MIB
WORST_FIRST_BATCH = 256 * MIB
_BYTES_OF_A_COLUMN = 32 * KIB
_SHORT_TEXT = 64
_OFFSET_BYTES = 4
_TEXT_TYPES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())

T = TypeVar("T")


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join the small batches of small files, because consumers pay for each batch. Large ones are not copied."""
    for schema, alike in groupby(batches, attrgetter("schema")):
        has_dictionaries = any(map(pa.types.is_dictionary, schema.types))
        yield from map(concatenated, small_runs(alike, _expanded_fullness if has_dictionaries else fullness))


def fullness(batch: pa.RecordBatch) -> int:
    """Return a batch's size for joining: its bytes, but so that `BATCH_ROWS` rows count as at least `JOINED_BYTES`."""
    size: int = batch.get_total_buffer_size()
    return max(size, len(batch) * JOINED_BYTES // BATCH_ROWS)


def _expanded_fullness(batch: pa.RecordBatch) -> int:
    return max(fullness(batch), expanded_size(batch))


def small_runs(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Gather items into runs of up to `JOINED_BYTES`. A larger one is a run of its own, and is not held back.

    >>> [len(run) for run in small_runs([1, 2, JOINED_BYTES, *[2 * MIB] * 5], size_of=int)]
    [2, 1, 4, 1]
    """
    run: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if run and total + size > JOINED_BYTES:
            yield run
            run, total = [], 0
        run.append(item)
        total += size
        if total >= JOINED_BYTES:
            yield run
            run, total = [], 0
    if run:
        yield run


def concatenated(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def batch_bytes(columns: int) -> int:
    """Return the size to aim at. Each column of each batch has a fixed cost, so wide batches are larger."""
    return max(BATCH_BYTES, _BYTES_OF_A_COLUMN * columns)


def bounded(position: int, batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut a batch that has at least twice the bytes or rows to aim at. Yield each slice with its first position."""
    by_bytes = batch.get_total_buffer_size() // batch_bytes(batch.num_columns)
    slices = max(by_bytes, len(batch) // BATCH_ROWS)
    if not len(batch):
        return
    if slices <= 1:
        yield position, batch
        return
    step = ceil(len(batch) / slices)
    for start in range(0, len(batch), step):
        yield position + start, batch.slice(start, step)


def expanded_size(batch: pa.RecordBatch) -> int:
    """Return the bytes of a batch once its dictionaries are decoded."""
    size: int = batch.get_total_buffer_size()
    for position, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind) and kind.value_type in _TEXT_TYPES:
            column = batch.column(position)
            lengths = pc.binary_length(column.dictionary)
            if (longest := pc.max(lengths).as_py() or 0) <= _SHORT_TEXT:
                size += (longest + _OFFSET_BYTES) * len(batch)
            else:
                size += pc.sum(lengths.take(column.indices), min_count=0).as_py()
    return size


def without_columns(rows: int) -> pa.RecordBatch:
    """Return a batch that has a length and no columns."""
    return pa.record_batch([pa.nulls(rows)], names=["_"]).select([])


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)
