"""Dividing the rows of files from older partition specs among the partitions of the current one."""

from collections.abc import Hashable, Iterable, Iterator
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import constrained_batches
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import TruncateTransform, VoidTransform

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.compaction.groups import Partition
from pyiceberg_planutil.io.casts import storage
from pyiceberg_planutil.manifests.records import partition_key
from pyiceberg_planutil.reader.batches import concatenated, fullness
from pyiceberg_planutil.reader.equality import as_key

_RUN_BYTES = 64 * MIB
_TIME_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}


def by_partition(
    batches: Iterable[pa.RecordBatch], spec: PartitionSpec, schema: Schema
) -> Iterator[tuple[Partition, Iterator[pa.RecordBatch]]]:
    """Yield each partition with all its rows, which must be taken before the next.

    The rows wait in a temporary file, so that any number of partitions take one open writer and get full files.
    """
    numbers: dict[Hashable, tuple[Partition, list[int]]] = {}
    with TemporaryFile(prefix="planutil-") as spill:
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_file(spill, schema.as_arrow(), options=options) as writer:
            runs = constrained_batches(batches, _RUN_BYTES, get_len=fullness, strict=False)
            parts = (part for run in runs for part in _divided(concatenated(run), spec, schema))
            for number, (partition, rows) in enumerate(parts):
                writer.write_batch(rows)
                numbers.setdefault(partition_key(partition), (partition, []))[1].append(number)
        spill.flush()
        reader = pa.ipc.open_file(spill)
        for partition, own in numbers.values():
            yield partition, map(reader.get_batch, own)


def _divided(batch: pa.RecordBatch, spec: PartitionSpec, schema: Schema) -> Iterator[tuple[Partition, pa.RecordBatch]]:
    fields = [partition_values(field, _source(batch, field.source_id, schema), schema) for field in spec.fields]
    codes = np.stack([as_key(values).dictionary_encode(null_encoding="encode").indices.to_numpy() for values in fields])
    order = np.lexsort(codes)
    starts = [0, *(np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1).tolist()]
    ordered = batch.take(order) if len(starts) > 1 else batch
    for start, end in zip(starts, [*starts[1:], len(batch)], strict=True):
        yield tuple(values[order[start]].as_py() for values in fields), ordered[start:end]


def _source(batch: pa.RecordBatch, field_id: int, schema: Schema) -> pa.Array:
    if field_id not in schema.field_ids:  # in format v1 a void field outlives its column
        return pa.nulls(len(batch), pa.int32())
    accessor, places = schema.accessor_for_field(field_id), []
    while accessor.inner:
        places.append(accessor.position)
        accessor = accessor.inner
    return storage(pc.struct_field(batch.to_struct_array(), [*places, accessor.position]))


def partition_values(field: PartitionField, source: pa.Array, schema: Schema) -> pa.Array:
    """Return each row's value of a partition field, as manifests store it."""
    transform = field.transform
    if isinstance(transform, VoidTransform):
        return pa.nulls(len(source), pa.int32())
    if unit := _TIME_UNITS.get(str(transform)):  # NumPy's calendar reaches every date
        times = source.to_numpy(zero_copy_only=False).astype(f"datetime64[{unit}]")
        return pa.array(times.view(np.int64), mask=np.isnat(times))
    if pa.types.is_large_binary(source.type):  # which pyiceberg cannot truncate
        source = source.cast(pa.binary())
    values = transform.pyarrow_transform(schema.find_type(field.source_id))(source)
    if isinstance(transform, TruncateTransform) and pc.greater(values, source).true_count:
        # The value has wrapped around, so filters would miss its partition.
        raise ValueError(f"{transform} gives the partition field {field.name!r} a value below the range of its type")
    return as_key(values) if pa.types.is_temporal(values.type) else values
