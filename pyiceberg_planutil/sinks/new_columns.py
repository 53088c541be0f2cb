"""The Iceberg types of the columns that some rows have and a table lacks."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import pyarrow as pa
from pyarrow import types
from pyiceberg import types as iceberg
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

from pyiceberg_planutil.io.casts import is_bytes

Path: TypeAlias = tuple[str, ...]

_NO_ID = -1  # The table assigns them.
_WIDEST_UNSIGNED = iceberg.DecimalType(20, 0)
_MOST_DIGITS = 38


def new_columns(given: Iterable[pa.Field], struct: StructType, path: Path = ()) -> Iterator[tuple[Path, IcebergType]]:
    """Yield the path and the type of each, also inside structs. One that has only Arrow's null type is left out."""
    for field in given:
        own_path, kind = (*path, field.name), field.type
        if (known := struct.field_by_name(field.name)) is None:
            if kind != pa.null():
                yield own_path, _iceberg_type(kind, ".".join(own_path))
            continue
        inner = known.field_type
        while isinstance(inner, ListType) and _is_list(kind):
            own_path, inner, kind = (*own_path, "element"), inner.element_type, kind.value_type
        if isinstance(inner, StructType) and types.is_struct(kind):
            yield from new_columns(kind, inner, own_path)


def _iceberg_type(kind: pa.DataType, name: str) -> IcebergType:
    if isinstance(kind, pa.UuidType):
        return iceberg.UUIDType()
    kind = _plain(kind)
    if types.is_struct(kind):
        return StructType(*(NestedField(_NO_ID, f.name, _iceberg_type(f.type, f"{name}.{f.name}")) for f in kind))
    if types.is_map(kind):
        return MapType(_NO_ID, _iceberg_type(kind.key_type, name), _NO_ID, _iceberg_type(kind.item_type, name), False)
    if _is_list(kind):
        return ListType(_NO_ID, _iceberg_type(kind.value_type, name), False)
    if (primitive := _number_type(kind) or _other_type(kind)) is None:
        raise ValueError(f"Cannot add the column {name}: Iceberg has no type for {kind}. Cast it, or add it yourself")
    return primitive


def _number_type(kind: pa.DataType) -> IcebergType | None:
    if types.is_integer(kind):
        bits = kind.bit_width + types.is_unsigned_integer(kind)
        return iceberg.IntegerType() if bits <= 32 else iceberg.LongType() if bits <= 64 else _WIDEST_UNSIGNED
    if types.is_floating(kind):
        return iceberg.DoubleType() if kind.bit_width == 64 else iceberg.FloatType()
    if types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= _MOST_DIGITS:
        return iceberg.DecimalType(kind.precision, kind.scale)
    return None


def _other_type(kind: pa.DataType) -> IcebergType | None:
    if types.is_timestamp(kind):
        return iceberg.TimestamptzType() if kind.tz else iceberg.TimestampType()
    if types.is_fixed_size_binary(kind):
        return iceberg.FixedType(kind.byte_width)
    if is_bytes(kind):
        return iceberg.StringType() if "string" in str(kind) else iceberg.BinaryType()
    tests = {
        types.is_boolean: iceberg.BooleanType(),
        types.is_date: iceberg.DateType(),
        types.is_time: iceberg.TimeType(),
    }
    return next((found for is_of, found in tests.items() if is_of(kind)), None)


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if types.is_dictionary(kind) else getattr(kind, "storage_type", kind)


def _is_list(kind: pa.DataType) -> bool:
    return bool(types.is_nested(kind) and hasattr(kind, "value_type"))
