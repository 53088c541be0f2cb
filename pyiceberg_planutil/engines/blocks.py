"""Batches of a size that suits an engine."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from more_itertools import constrained_batches

from pyiceberg_planutil.core.arguments import MIB

_JOINED_BYTES = 4 * MIB


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join the small batches of small files, because an engine pays for each batch. Large ones are not copied."""
    for run in constrained_batches(batches, _JOINED_BYTES, get_len=pa.RecordBatch.get_total_buffer_size, strict=False):
        yield run[0] if len(run) == 1 else pa.concat_batches(run)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)
