"""Matching the columns of some rows with a table's, by name, and converting them to the table's types."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import duplicates_everseen
from pyarrow import types
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import DOWNCAST_NS_TIMESTAMP_TO_US_ON_WRITE
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StringType, StructType
from pyiceberg.utils.config import Config

from pyiceberg_planutil.io.casts import contains, is_bytes, offsets_and_elements, storage
from pyiceberg_planutil.reader.formats.base import arrow_layout
from pyiceberg_planutil.reader.layout import FileColumn
from pyiceberg_planutil.reader.projection import Projection
from pyiceberg_planutil.writing.rows import GivenRows

_NESTED_KINDS = {StructType: "struct", ListType: "list", MapType: "map"}
_CONVERSIONS = {("integer", "float"), ("integer", "decimal"), ("float", "integer")}  # pandas has no null integer


class Converter:
    """Turns batches into some fields of a table. No value changes: one that does not fit is a `ValueError`."""

    def __init__(self, given: pa.Schema, schema: Schema, fields: Sequence[NestedField]) -> None:
        """The given columns have the names of `schema`. `fields` have its ids, under any names."""
        self.unknown_columns: list[tuple[str, ...]] = []
        """The path of each given column that the table lacks."""
        self.given_ids: set[int] = set()
        layout = self._with_ids(arrow_layout(given), NestedField(0, "", schema.as_struct()), ())
        self._projection = Projection(layout, changed_fields(fields, self._with_write_default))
        self.schema = pa.schema(schema_to_pyarrow(StructType(*fields), include_field_ids=False))

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        try:
            return pa.record_batch(self._projection.apply(batch, {}), schema=self.schema)
        except ValueError as error:
            raise ValueError(f"Cannot write a batch of the rows: {error}") from None

    def _with_ids(self, column: FileColumn, field: NestedField, path: tuple[str, ...]) -> FileColumn:
        """Give a column, and those inside it, the ids of the table's fields."""
        self.given_ids.add(field.field_id)
        column, kind = replace(column, field_id=field.field_id), field.field_type
        if column.arrow_type == pa.null():
            return column
        if not _fits(column, kind):
            raise ValueError(
                f"The column {'.'.join(path)} is {column.arrow_type or column.kind}, but the table's is {kind}"
            )
        if isinstance(kind, StructType):
            return replace(column, children=tuple(self._members_with_ids(column, kind, path)))
        pairs = zip(column.children, _inner_fields(kind), strict=True)
        return replace(column, children=tuple(self._with_ids(c, inner, (*path, inner.name)) for c, inner in pairs))

    def _members_with_ids(self, column: FileColumn, kind: StructType, path: tuple[str, ...]) -> Iterator[FileColumn]:
        for name in duplicates_everseen(child.name for child in column.children):
            raise ValueError(f"The rows have two columns named {'.'.join([*path, name])}")
        by_name = {field.name: field for field in kind.fields}
        for child in column.children:
            if child.name in by_name:
                yield self._with_ids(child, by_name[child.name], (*path, child.name))
            else:
                self.unknown_columns.append((*path, child.name))
                yield replace(child, field_id=None)

    def _with_write_default(self, field: NestedField) -> NestedField:
        """A projection fills a column that is absent with its initial default."""
        default = None if field.field_id in self.given_ids else field.write_default
        return field.model_copy(update={"initial_default": default})


class GivenColumns:
    """Checks a caller's columns against a table's, and converts their batches."""

    def __init__(
        self, rows: GivenRows, schema: Schema, fields: Sequence[NestedField], ignored: Sequence[str] = ()
    ) -> None:
        """Columns with the `ignored` names need not be in the table."""
        self._convert = Converter(rows.schema, schema, fields)
        if unknown := [path for path in self._convert.unknown_columns if path[0] not in ignored]:
            raise _unknown_columns_error(rows, schema, unknown)
        self.given_ids = self._convert.given_ids
        self.schema = self._convert.schema
        self._own_types = {field.name: field.type for field in schema.as_arrow()}
        self._has_nanoseconds = any(contains(kind, _is_in_nanoseconds) for kind in rows.schema.types)
        self._may_floor = self._has_nanoseconds and bool(Config().get_bool(DOWNCAST_NS_TIMESTAMP_TO_US_ON_WRITE))

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        # A slice of a list column still holds the elements of the whole, and all of them would be converted.
        columns = [pa.concat_arrays([c]) if contains(c.type, _is_list) else c for c in batch.columns]
        batch = pa.record_batch(list(map(_without_list_views, columns)), names=batch.schema.names)
        if self._has_nanoseconds and not self._may_floor:
            for name in self._own_types.keys() & batch.schema.names:
                _refuse_lost_nanoseconds(batch[name], self._own_types[name], name)
        converted = self._convert(batch)
        return pa.record_batch(list(map(_with_empty_null_lists, converted.columns)), schema=converted.schema)


def changed_fields(
    fields: Sequence[NestedField], change: Callable[[NestedField], NestedField | None]
) -> list[NestedField]:
    """Apply `change` to the fields of structs at any depth. It may return None to drop one, but not a struct's last."""

    def changed_type(kind: IcebergType) -> IcebergType:
        match kind:
            case StructType():
                return StructType(*changed_fields(kind.fields, change))
            case ListType():
                return ListType(kind.element_id, changed_type(kind.element_type), kind.element_required)
            case MapType():
                key, value = changed_type(kind.key_type), changed_type(kind.value_type)
                return MapType(kind.key_id, key, kind.value_id, value, kind.value_required)
        return kind

    fields = [field.model_copy(update={"field_type": changed_type(field.field_type)}) for field in fields]
    return [changed for changed in map(change, fields) if changed is not None] or fields


def _inner_fields(kind: IcebergType) -> Sequence[NestedField]:
    if isinstance(kind, MapType):
        return kind.key_field, kind.value_field
    return (kind.element_field,) if isinstance(kind, ListType) else ()


def _fits(column: FileColumn, kind: IcebergType) -> bool:
    """Tell whether a column's values mean in the table's type what they mean in their own."""
    if column.kind != "primitive" or not kind.is_primitive:
        return column.kind == _NESTED_KINDS.get(type(kind))
    if types.is_fixed_size_binary(column.arrow_type) and isinstance(kind, StringType):
        return False  # It may be a UUID, whose bytes are not its text.
    given, wanted = _family(column.arrow_type), _family(schema_to_pyarrow(kind))
    return given == wanted or (given, wanted) in _CONVERSIONS


def _family(kind: pa.DataType) -> str:
    kind = kind.value_type if types.is_dictionary(kind) else getattr(kind, "storage_type", kind)
    if types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    tests = {
        "integer": types.is_integer,
        "float": types.is_floating,
        "decimal": types.is_decimal,
        "date": types.is_date,
        "time": types.is_time,
        "bytes": is_bytes,
    }
    return next((family for family, is_of in tests.items() if is_of(kind)), str(kind))


def _unknown_columns_error(rows: GivenRows, schema: Schema, paths: Sequence[tuple[str, ...]]) -> ValueError:
    names = [".".join(path) for path in paths]
    absent = {name.lower(): name for name in schema.column_names if name not in rows.schema.names}
    similar = get_close_matches(names[0].lower(), absent, n=1, cutoff=0.9)
    hint = f" If {names[0]} is its {absent[similar[0]]}, rename that in the rows." if similar else ""
    top_level = list(dict.fromkeys(path[0] for path in paths))
    return ValueError(
        f"The rows have more columns than the table: {', '.join(names)}.{hint} To add them to the table:\n"
        "with table.update_schema() as update:\n"
        f"    update.union_by_name({rows.schema_code(top_level)})"
    )


def _is_list(kind: pa.DataType) -> bool:
    return bool(types.is_nested(kind) and not types.is_struct(kind))


def _is_list_view(kind: pa.DataType) -> bool:
    return bool(types.is_list_view(kind) or types.is_large_list_view(kind))


def _without_list_views(array: pa.Array) -> pa.Array:
    """Turn list views at any depth into lists. Arrow's own cast gives broken offsets, which crash its writer."""
    if not contains(array.type, _is_list_view):
        return array
    is_null = array.is_null()
    if types.is_struct(array.type):
        members = [_without_list_views(array.field(at)) for at in range(array.type.num_fields)]
        return pa.StructArray.from_arrays(members, [field.name for field in array.type], mask=is_null)
    if types.is_map(array.type):
        offsets, entries = offsets_and_elements(array)
        keys, values = map(_without_list_views, entries.flatten())
        return pa.MapArray.from_arrays(offsets, keys, values, mask=is_null)
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, _without_list_views(array.flatten()), mask=is_null)


def _is_in_nanoseconds(kind: pa.DataType) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return getattr(kind, "unit", None) == "ns"


def _refuse_lost_nanoseconds(array: pa.Array, wanted: pa.DataType, name: str) -> None:
    if not contains(array.type, _is_in_nanoseconds):
        return
    if types.is_struct(array.type):
        for field, member in zip(array.type, array.flatten(), strict=True):
            _refuse_lost_nanoseconds(member, wanted.field(field.name).type, name)
    elif types.is_map(array.type):
        _, entries = offsets_and_elements(array)
        _refuse_lost_nanoseconds(entries.field(0), wanted.key_type, name)
        _refuse_lost_nanoseconds(entries.field(1), wanted.item_type, name)
    elif _is_list(array.type):
        _refuse_lost_nanoseconds(array.flatten(), wanted.value_type, name)
    elif not _is_in_nanoseconds(wanted):
        times = array.dictionary_decode() if types.is_dictionary(array.type) else storage(array)
        nanoseconds = times.view(pa.int64())
        if pc.not_equal(pc.multiply(pc.divide(nanoseconds, 1000), 1000), nanoseconds).true_count:
            raise ValueError(
                f"The column {name} has nanoseconds, and the table keeps microseconds. Round it, or set pyiceberg's"
                f" {DOWNCAST_NS_TIMESTAMP_TO_US_ON_WRITE}"
            )


def _with_empty_null_lists(column: pa.Array) -> pa.Array:
    """Arrow lets a null list cover elements, which its Parquet writer refuses. Taking the rows drops them."""
    return column.take(pa.arange(0, len(column))) if contains(column.type, _is_list) else column
