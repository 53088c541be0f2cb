"""The few Arrow types in which statistics and literals are compared.

Whole numbers, dates and times are int64; floats are float64; decimals are their unscaled value; text, UUIDs and
binary are bytes. Each keeps the order of the Iceberg type, and covers all the types that it can be promoted from.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import types
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.types import IcebergType
from pyiceberg.utils.decimal import decimal_to_unscaled

FLOAT_TYPES = (types.FloatType, types.DoubleType)
NANOSECOND_TYPES = (types.TimestampNanoType, types.TimestamptzNanoType)
TIMESTAMP_TYPES = (types.TimestampType, types.TimestamptzType, *NANOSECOND_TYPES)
_WHOLE_TYPES = (types.BooleanType, types.IntegerType, types.LongType, types.DateType, types.TimeType, *TIMESTAMP_TYPES)
_BYTES_TYPES = (types.StringType, types.BinaryType, types.FixedType, types.UUIDType)
MOST_DIGITS = 38
_UNSCALED = pa.decimal128(MOST_DIGITS, 0)


def ordered_type(iceberg_type: IcebergType) -> pa.DataType | None:
    """Return the Arrow type in which values are compared, or None if they have no order."""
    if isinstance(iceberg_type, _WHOLE_TYPES):
        return pa.int64()
    if isinstance(iceberg_type, FLOAT_TYPES):
        return pa.float64()
    if isinstance(iceberg_type, _BYTES_TYPES):
        return pa.binary()
    return _UNSCALED if isinstance(iceberg_type, types.DecimalType) else None


def ordered_value(value: Any) -> Any:
    """Convert a literal or partition value, in pyiceberg's form, to a Python value of the ordered type."""
    if type(value) is int:  # the usual case in a long list
        return value
    match value:
        case str():
            return value.encode()
        case UUID():
            return value.bytes
        case Decimal():
            return decimal_to_unscaled(value)
        case bool():
            return int(value)
    return value


def arrow_values(values: Iterable[Any], iceberg_type: IcebergType) -> pa.Array:
    """Convert values in pyiceberg's form to an array of the column's Arrow type, or of its storage type."""
    arrow_type = schema_to_pyarrow(iceberg_type)
    plain = [value.bytes if isinstance(value, UUID) else value for value in values]
    return pa.array(plain, getattr(arrow_type, "storage_type", arrow_type))


def ordered_array(values: pa.Array, iceberg_type: IcebergType) -> pa.Array:
    """Convert an array of a column's values, or of partition values, to the ordered type."""
    if values.type == pa.date32():
        values = values.view(pa.int32())
    if pa.types.is_decimal(values.type):
        return values.cast(pa.decimal128(MOST_DIGITS, values.type.scale)).view(_UNSCALED)
    return values.cast(ordered_type(iceberg_type))


def decode_bounds(serialized: pa.Array, iceberg_type: IcebergType) -> pa.Array:
    """Decode bounds from Iceberg's single-value serialization. Those of a wrong length become null."""
    if isinstance(iceberg_type, types.DecimalType):
        return pa.array([unscaled(bound) for bound in serialized.to_pylist()], _UNSCALED)
    if isinstance(iceberg_type, _BYTES_TYPES):
        return serialized
    if isinstance(iceberg_type, FLOAT_TYPES):
        doubles, floats = _little_endian(serialized, pa.float64()), _little_endian(serialized, pa.float32())
        return pc.coalesce(doubles, floats.cast(pa.float64()))
    if isinstance(iceberg_type, types.BooleanType):  # any byte but 0 is true
        return pc.min_element_wise(_little_endian(serialized, pa.uint8()), 1, skip_nulls=False).cast(pa.int64())
    if isinstance(iceberg_type, types.DateType):  # eight bytes are a timestamp from after a promotion
        return _little_endian(serialized, pa.int32()).cast(pa.int64())
    bounds = _little_endian(serialized, pa.int64())
    if isinstance(iceberg_type, TIMESTAMP_TYPES) or bounds.null_count == serialized.null_count:
        return bounds  # four bytes in a timestamp column are a date from before a promotion
    return pc.coalesce(bounds, _little_endian(serialized, pa.int32()).cast(pa.int64()))


def unscaled(big_endian: bytes | None) -> int | None:
    """Decode a decimal's unscaled value. Return None if it has no bytes or too many digits."""
    if not big_endian:
        return None
    value = int.from_bytes(big_endian, "big", signed=True)
    return value if abs(value) < 10**MOST_DIGITS else None


def _little_endian(serialized: pa.Array, number_type: pa.DataType) -> pa.Array:
    """Decode the values that have the width of a number type. The others become null."""
    fitting = pc.if_else(pc.equal(pc.binary_length(serialized), number_type.byte_width), serialized, None)
    return fitting.cast(pa.binary(number_type.byte_width)).view(number_type)
