"""Matching the columns of some rows with a table's, by name, and converting them to the table's types."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

import pyarrow as pa
from more_itertools import duplicates_everseen
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

from pyiceberg_planutil.reader.formats.base import arrow_layout
from pyiceberg_planutil.reader.layout import FileColumn
from pyiceberg_planutil.reader.projection import Projection
from pyiceberg_planutil.writing.rows import GivenRows
from pyiceberg_planutil.writing.values import fitted

is_pandas_index = re.compile(r"__index_level_\d+__").fullmatch


class Converter:
    """Turns batches that have a table's types into some of its fields. `GivenColumns` takes those of a caller."""

    def __init__(
        self, given: pa.Schema, schema: Schema, fields: Sequence[NestedField], dictionaries: Container[int] = ()
    ) -> None:
        """The given columns have the names of `schema`. `fields` have its ids, under any names."""
        self.unknown_columns: list[tuple[str, ...]] = []
        """The path of each given column that the table lacks."""
        self.given_ids: set[int] = set()
        layout = self._with_ids(arrow_layout(given), NestedField(0, "", schema.as_struct()), ())
        self._projection = Projection(layout, changed_fields(fields, self._with_write_default), dictionaries)
        self.schema = pa.schema(schema_to_pyarrow(StructType(*fields), include_field_ids=False))

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(self.columns(batch), schema=self.schema)

    def columns(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """Those whose ids are among the `dictionaries` may stay encoded."""
        try:
            return self._projection.apply(batch, {})
        except ValueError as error:
            raise ValueError(f"Cannot write a batch of the rows: {error}") from None

    def _with_ids(self, column: FileColumn, field: NestedField, path: tuple[str, ...]) -> FileColumn:
        """Give a column, and those inside it, the ids of the table's fields."""
        self.given_ids.add(field.field_id)
        column, kind = replace(column, field_id=field.field_id), field.field_type
        if column.arrow_type == pa.null():
            return column
        if isinstance(kind, StructType):
            return replace(column, children=tuple(self._members_with_ids(column, kind, path)))
        pairs = zip(column.children, inner_fields(kind), strict=True)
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
        """Columns with the `ignored` names need not be in the table, nor does an index that pandas has named."""
        self._kinds = {field.name: field.field_type for field in schema.fields}
        no_rows = pa.record_batch([pa.nulls(0, kind) for kind in rows.schema.types], names=rows.schema.names)
        self._declared = self._fitted(no_rows).schema
        self._convert = Converter(self._declared, schema, fields)
        ignored = [*ignored, *filter(is_pandas_index, set(rows.schema.names) - self._kinds.keys())]
        if unknown := [path for path in self._convert.unknown_columns if path[0] not in ignored]:
            raise _unknown_columns_error(rows, schema, unknown)
        self.given_ids = self._convert.given_ids
        self.schema = self._convert.schema

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """No value changes: one that does not fit is a `ValueError`."""
        batch = self._fitted(batch)
        # A reader does not check its batches, and a column that its schema lacks would be lost.
        if differing := self._columns(batch.schema) ^ self._columns(self._declared):
            name, _ = differing.pop()
            raise ValueError(f"A batch of the rows differs from their schema in the column {name}")
        return self._convert(batch)

    def _columns(self, fitted_schema: pa.Schema) -> set[tuple[str, pa.DataType | None]]:
        return {(field.name, field.type if field.name in self._kinds else None) for field in fitted_schema}

    def _fitted(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        names, kinds = batch.schema.names, self._kinds
        columns = zip(names, batch.columns, strict=True)
        return pa.record_batch([fitted(c, kinds[name], name) if name in kinds else c for name, c in columns], names)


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


def inner_fields(kind: IcebergType) -> Sequence[NestedField]:
    """Return the fields of a struct, a list or a map. A primitive has none."""
    if isinstance(kind, StructType):
        return kind.fields
    if isinstance(kind, MapType):
        return kind.key_field, kind.value_field
    return (kind.element_field,) if isinstance(kind, ListType) else ()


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
