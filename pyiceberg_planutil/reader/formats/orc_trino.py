"""Times before 1970 in the ORC files that Trino writes.

ORC stores a time as seconds and a positive fraction, and before 1970 a time with a fraction gets the next second.
Arrow, like Java, undoes that for fractions of a millisecond or more. Trino does it from a microsecond on, in
timestamps that have no zone. So Arrow gives those between a microsecond and a millisecond one second late.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil.io.casts import contains

_NAIVE_TIME = pa.timestamp("ns")
_MICROSECOND, _MILLISECOND, _SECOND = 10**3, 10**6, 10**9


def with_trinos_times_mended(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not batch.num_columns:
        return batch
    return pa.record_batch([_mended(column) for column in batch.columns], schema=batch.schema)


def _mended(array: pa.Array) -> pa.Array:
    kind = array.type
    if not contains(kind, _NAIVE_TIME.equals):
        return array
    if pa.types.is_struct(kind):
        children = [_mended(array.field(index)) for index in range(kind.num_fields)]
        nulls = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=nulls)
    if pa.types.is_nested(kind):
        nulls_and_offsets, values = array.buffers()[:2], _mended(array.values)
        return pa.Array.from_buffers(kind, len(array), nulls_and_offsets, offset=array.offset, children=[values])
    nanoseconds = array.view(pa.int64()).fill_null(0).to_numpy()
    fractions = nanoseconds % _SECOND
    is_late = (nanoseconds < 0) & (fractions >= _MICROSECOND) & (fractions < _MILLISECOND)
    return pc.subtract(array, pa.array(np.where(is_late, _SECOND, 0), pa.duration("ns")))
