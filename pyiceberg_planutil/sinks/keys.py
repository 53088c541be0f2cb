"""The columns that a merge compares: the key, and the version."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema
from pyiceberg.types import UnknownType

from pyiceberg_planutil.expressions.columns import FieldFinder, columns_of
from pyiceberg_planutil.reader.equality import as_key
from pyiceberg_planutil.reader.selection import Keys
from pyiceberg_planutil.writing.columns import Converter


class Picker:
    """Takes some primitive columns, which may be in structs, from batches that have a table's names and types."""

    def __init__(self, given: pa.Schema, schema: Schema, field_ids: Sequence[int]) -> None:
        self._keys = Keys(field_ids, columns_of(schema.fields))
        self._convert = Converter(given, schema, self._keys.fields)

    def __call__(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return self._keys.values(self._convert(batch).columns)


def key_ids(schema: Schema, key: str | Sequence[str] | None) -> list[int]:
    """Resolve the names of a key's columns. Without any, the key is the table's identifier fields."""
    if key is None and not schema.identifier_field_ids:
        raise ValueError("The table has no identifier fields, so key must name the columns that tell its rows apart")
    names = schema.identifier_field_names() if key is None else [key] if isinstance(key, str) else key
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"key must be the name of a column, or a list of names: {key!r}")
    if not names:
        raise ValueError("key must name at least one column")
    return sorted({_primitive_id(schema, name, "A key's column") for name in names})


def version_id(schema: Schema, version: str) -> int:
    if not isinstance(version, str):
        raise TypeError(f"version must be the name of a column: {version!r}")
    return _primitive_id(schema, version, "The version")


def comparable(columns: Sequence[pa.Array]) -> pa.Table:
    """Put keys in a form in which equal ones have equal bytes. NaN equals NaN, and -0.0 equals 0.0."""
    return pa.table({str(number): _comparable(column) for number, column in enumerate(columns)})


def _comparable(column: pa.Array) -> pa.Array:
    if not pa.types.is_floating(column.type):
        return as_key(column)
    bits = as_key(pc.add(column.cast(pa.float64()), 0.0)).view(pa.uint64())
    return pc.bit_wise_xor(bits, pc.shift_right(bits, pa.scalar(32, pa.uint64())))  # Arrow hashes the low bits best.


def _primitive_id(schema: Schema, name: str, role: str) -> int:
    field = FieldFinder(schema, case_sensitive=True)(name)
    is_primitive = field.field_type.is_primitive and field.field_type != UnknownType()
    if not is_primitive or field.field_id not in columns_of(schema.fields):
        raise ValueError(f"{role} must be of a primitive type, and in no list or map: {name}")
    return field.field_id
