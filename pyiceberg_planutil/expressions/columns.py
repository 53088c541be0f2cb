"""Finding columns by name and by field id."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, NamedTuple

from more_itertools import map_reduce
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

from pyiceberg_planutil._compat.python import cached_property

_NAMES_SHOWN = 10


class ColumnFacts(NamedTuple):
    """A column that filters, partition fields and equality deletes can refer to: one outside lists and maps."""

    field_type: IcebergType
    parent_id: int | None
    can_be_null: bool  # it is optional, or a struct around it is
    initial_default: Any


class FieldFinder:
    """Finds a schema's columns by name, or raises an error that names the nearest."""

    def __init__(self, schema: Schema, case_sensitive: bool) -> None:
        self._schema = schema
        self._case_sensitive = case_sensitive

    def __call__(self, name: str) -> NestedField:
        with suppress(ValueError):
            return self._schema.find_field(name)
        alike = self._by_folded_name.get(name.lower(), [])
        if not self._case_sensitive and len(alike) <= 1:
            with suppress(ValueError):
                return self._schema.find_field(name, case_sensitive=False)
        raise ValueError(f"Could not find the column {name!r}. {self._hint(name)}")

    def _hint(self, name: str) -> str:
        by_folded_name = self._by_folded_name
        if nearest := get_close_matches(name.lower(), by_folded_name, n=1):
            return f"Did you mean {' or '.join(map(repr, by_folded_name[nearest[0]]))}?"
        return f"The first are {self._schema.column_names[:_NAMES_SHOWN]}"

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        return map_reduce(self._schema.column_names, str.lower)


def columns_of(
    fields: Iterable[NestedField], parent_id: int | None = None, parent_can_be_null: bool = False
) -> dict[int, ColumnFacts]:
    """Describe some fields, and the fields of the structs among them at any depth, by field id."""
    columns = {}
    for field in fields:
        can_be_null = parent_can_be_null or field.optional
        columns[field.field_id] = ColumnFacts(field.field_type, parent_id, can_be_null, field.initial_default)
        if isinstance(field.field_type, StructType):
            columns |= columns_of(field.field_type.fields, field.field_id, can_be_null)
    return columns


def known_columns(schema: Schema, metadata: TableMetadata) -> dict[int, ColumnFacts]:
    """Return the columns of `schema`, and every other column that the table has had in its latest form."""
    columns = columns_of(schema.fields)
    for other in reversed(metadata.schemas):
        if other is not schema:
            may_add = (field for field in other.fields if field.field_id not in columns or field.field_type.is_struct)
            columns = columns_of(may_add) | columns
    return columns


def promoted(schema: Schema, current: Schema) -> Schema:
    """Give a schema's columns, outside lists and maps, the types and the nullability that they have in a later one."""
    later = index_by_id(current)

    def promote(field: NestedField) -> NestedField:
        now, kind = later.get(field.field_id), field.field_type
        if isinstance(kind, StructType):
            kind = StructType(*map(promote, kind.fields))
        elif now is not None and not isinstance(kind, ListType | MapType) and now.field_type != kind:
            return now.model_copy(update={"name": field.name})
        is_still_required = field.required and now is not None and now.required
        return field.model_copy(update={"field_type": kind, "required": is_still_required})

    return Schema(*map(promote, schema.fields))


def lone_field(field_id: int, columns: Mapping[int, ColumnFacts]) -> tuple[NestedField, int]:
    """Return a top-level field that holds just one column, and the number of structs around that column."""
    column, depth = columns[field_id], 0
    field = NestedField(field_id, str(field_id), column.field_type, initial_default=column.initial_default)
    while column.parent_id is not None:
        field = NestedField(column.parent_id, str(column.parent_id), StructType(field))
        column, depth = columns[column.parent_id], depth + 1
    return field, depth
