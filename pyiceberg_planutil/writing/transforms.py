"""Iceberg's transforms, applied to the rows of a batch."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.partitioning import PartitionField
from pyiceberg.schema import Schema
from pyiceberg.transforms import HourTransform, IdentityTransform, Transform, TruncateTransform, VoidTransform
from pyiceberg.types import IcebergType, TimestampType

from pyiceberg_planutil.core.files import Ints
from pyiceberg_planutil.errors import RewriteError
from pyiceberg_planutil.expressions.values import NANOSECOND_TYPES
from pyiceberg_planutil.io.casts import storage
from pyiceberg_planutil.reader.equality import as_key

_HOUR = 3600 * 10**6
_CALENDAR_UNITS = {"year": "datetime64[Y]", "month": "datetime64[M]"}
_TIME_TRANSFORMS = {"hour", "day", *_CALENDAR_UNITS}


def partition_values(batch: pa.RecordBatch, schema: Schema, field: PartitionField) -> pa.Array:
    """Return a partition field's value for each row, or refuse one that a manifest cannot hold."""
    values = transformed(batch, schema, field.source_id, field.transform)
    try:
        if isinstance(field.transform, HourTransform):
            return values.cast(pa.int32())
        if isinstance(field.transform, TruncateTransform) and pa.types.is_decimal(values.type):
            values.validate(full=True)  # Rounding down may take another digit.
    except pa.ArrowInvalid:
        name = schema.find_column_name(field.source_id)
        raise RewriteError(
            f"{field.transform} of the column {name} gives a value beyond the range of its type"
        ) from None
    return values


def transformed(batch: pa.RecordBatch, schema: Schema, source_id: int, transform: Transform[Any, Any]) -> pa.Array:
    """Return a transform's value for each row, as manifests store it. The batch has the columns of `schema`."""
    # In format v1 a void field outlives its column. A column of the unknown type is in no file.
    if isinstance(transform, VoidTransform) or source_id not in schema.field_ids:
        return pa.nulls(len(batch), pa.int32())
    source = _column(batch, schema, source_id)
    if isinstance(transform, IdentityTransform):
        return as_key(source) if pa.types.is_temporal(source.type) else source
    kind: IcebergType = schema.find_type(source_id)
    if isinstance(kind, NANOSECOND_TYPES):  # Every transform is of the microsecond, also before 1970.
        source, kind = _like(source, _numbers(source) // 1000, pa.timestamp("us")), TimestampType()
    if str(transform) in _TIME_TRANSFORMS:
        return _like(source, _time_units(source, str(transform)), pa.int64())
    if pa.types.is_large_binary(source.type):  # which pyiceberg cannot truncate
        source = source.cast(pa.binary())
    if pa.types.is_decimal(source.type):  # Rust panics unless they are aligned to 16 bytes. Arrow's IPC aligns to 8.
        source = pa.concat_arrays([source])
    values = transform.pyarrow_transform(kind)(source)
    if isinstance(transform, TruncateTransform) and pc.greater(values, source).true_count:
        # The value has wrapped around, so Java's filters would miss its partition.
        name = schema.find_column_name(source_id)
        raise RewriteError(f"{transform} of the column {name} gives a value below the range of its type")
    return values


def _column(batch: pa.RecordBatch, schema: Schema, field_id: int) -> pa.Array:
    accessor = schema.accessor_for_field(field_id)
    column = batch.column(accessor.position)
    while accessor.inner:
        accessor = accessor.inner
        column = pc.struct_field(column, [accessor.position])
    return storage(column)


def _time_units(source: pa.Array, unit: str) -> Ints:
    """Count the years, months, days or hours since 1970. NumPy's calendar reaches every date."""
    numbers = _numbers(source)
    if unit == "hour":
        return numbers // _HOUR
    days = numbers if pa.types.is_date(source.type) else numbers // (24 * _HOUR)
    return days if unit == "day" else days.view("datetime64[D]").astype(_CALENDAR_UNITS[unit]).view(np.int64)


def _numbers(times: pa.Array) -> Ints:
    numbers: Ints = as_key(times).fill_null(0).to_numpy().astype(np.int64)
    return numbers


def _like(source: pa.Array, numbers: Ints, kind: pa.DataType) -> pa.Array:
    """Make an array that is null where `source` is."""
    return pa.array(numbers, mask=source.is_null().to_numpy(zero_copy_only=False)).view(kind)
