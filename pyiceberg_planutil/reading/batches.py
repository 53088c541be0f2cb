"""Batches of a useful size."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from more_itertools import constrained_batches

from pyiceberg_planutil.core.arguments import KIB, MIB

BATCH_BYTES = 4 * MIB
BATCH_ROWS = 128 * 1024


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join the small batches of small files, because consumers pay for each batch. Large ones are not copied."""
    for run in constrained_batches(batches, BATCH_BYTES, get_len=pa.RecordBatch.get_total_buffer_size, strict=False):
        yield run[0] if len(run) == 1 else pa.concat_batches(run)


def batch_bytes(columns: int) -> int:
    """Return the size to aim at. Each column of each batch has a fixed cost, so wide batches are larger."""
    return max(BATCH_BYTES, 32 * KIB * columns)


def bounded(position: int, batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut a batch that is much too large."""
    slices = max(batch.get_total_buffer_size() // batch_bytes(batch.num_columns), len(batch) // BATCH_ROWS)
    step = -(-len(batch) // slices) if slices > 1 else len(batch)
    for start in range(0, len(batch), max(step, 1)):
        yield position + start, batch if slices <= 1 else batch.slice(start, step)


def without_columns(rows: int) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(rows)], names=["_"]).select([])


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)
