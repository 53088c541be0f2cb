"""How the Iceberg spec stores each type and value in Avro and in ORC."""

from typing import Any
from uuid import UUID

import pyarrow as pa
from pyiceberg import types as t
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import make_compatible_name
from pyiceberg.utils.schema_conversion import ConvertSchemaToAvro

_TEMPORAL = (t.DateType, t.TimeType, t.TimestampType, t.TimestamptzType, t.TimestampNanoType, t.TimestamptzNanoType)


def stored(value: Any, kind: t.IcebergType) -> Any:
    """Turn a Python value into what files hold: a number for a date or time, bytes for a UUID, at any depth."""
    match kind:
        case _ if value is None:
            return None
        case t.StructType():
            return {make_compatible_name(f.name): stored(value.get(f.name), f.field_type) for f in kind.fields}
        case t.ListType():
            return [stored(element, kind.element_type) for element in value]
        case t.MapType(key_type=t.StringType()):
            return {key: stored(item, kind.value_type) for key, item in dict(value).items()}
        case t.MapType():
            return [{"key": stored(key, kind.key_type), "value": stored(item, kind.value_type)} for key, item in value]
        case _ if isinstance(kind, _TEMPORAL) and not isinstance(value, int):
            return pa.scalar(value, schema_to_pyarrow(kind)).value
    return value.bytes if isinstance(value, UUID) else value


def avro_record(name: str, fields: tuple[t.NestedField, ...], field_ids: bool = True) -> dict[str, Any]:
    """Give the Avro schema of a record. pyiceberg's own converter allows no null in a list or a map."""

    def ids(**named: int) -> dict[str, int]:
        return {f"{role}-id": number for role, number in named.items()} if field_ids else {}

    def member(field: t.NestedField) -> dict[str, Any]:
        default = {} if field.required else {"default": None}
        return {
            "name": make_compatible_name(field.name),
            "type": nullable(field),
            **default,
            **ids(field=field.field_id),
        }

    def nullable(field: t.NestedField) -> Any:
        inner = convert(field.field_type, f"r{field.field_id}")
        return inner if field.required or inner == "null" else ["null", inner]

    def convert(kind: t.IcebergType, name: str) -> Any:
        match kind:
            case t.StructType():
                return {"type": "record", "name": name, "fields": [member(field) for field in kind.fields]}
            case t.ListType():
                return {"type": "array", "items": nullable(kind.element_field), **ids(element=kind.element_id)}
            case t.MapType(key_type=t.StringType()):
                return {
                    "type": "map",
                    "values": nullable(kind.value_field),
                    **ids(key=kind.key_id, value=kind.value_id),
                }
            case t.MapType():
                pair = convert(t.StructType(kind.key_field, kind.value_field), f"k{kind.key_id}_v{kind.value_id}")
                return {"type": "array", "logicalType": "map", "items": pair}
        primitive = ConvertSchemaToAvro(None).primitive(kind)
        return {**primitive, "name": name} if isinstance(primitive, dict) and "name" in primitive else primitive

    return convert(t.StructType(*fields), name)


def orc_field(field: t.NestedField, field_ids: bool = True) -> pa.Field:
    """Give the Arrow field that PyArrow writes as this column in ORC, which has no time, UUID or fixed type."""
    attributes = {"iceberg.id": str(field.field_id), "iceberg.required": str(field.required).lower()}
    match kind := field.field_type:
        case t.StructType():
            arrow = pa.struct([orc_field(child, field_ids) for child in kind.fields])
        case t.ListType():
            arrow = pa.list_(orc_field(kind.element_field, field_ids))
        case t.MapType():
            arrow = pa.map_(orc_field(kind.key_field, field_ids), orc_field(kind.value_field, field_ids))
        case t.TimeType():
            arrow, attributes["iceberg.long-type"] = pa.int64(), "TIME"
        case t.UUIDType():
            arrow, attributes["iceberg.binary-type"] = pa.binary(), "UUID"
        case t.FixedType():
            arrow, attributes["iceberg.binary-type"] = pa.binary(), "FIXED"
            attributes["iceberg.length"] = str(len(kind))
        case _:
            arrow = schema_to_pyarrow(kind)
            if isinstance(kind, t.TimestampNanoType | t.TimestamptzNanoType):
                attributes["iceberg.timestamp-unit"] = "NANOS"
    return pa.field(field.name, arrow, nullable=field.optional, metadata=attributes if field_ids else None)
