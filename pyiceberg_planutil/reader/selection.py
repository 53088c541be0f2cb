"""Which columns and rows a reader gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import LongType, NestedField, StringType, StructType

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.expressions.columns import ColumnFacts, known_columns, lone_field
from pyiceberg_planutil.expressions.predicates import Filter, filtered_fields
from pyiceberg_planutil.io.casts import storage

FILE_COLUMN = NestedField(2147483646, "_file", StringType(), required=True)
POSITION_COLUMN = NestedField(2147483645, "_pos", LongType(), required=True)
ROW_ID_COLUMN = NestedField(2147483540, "_row_id", LongType())
LAST_UPDATED_COLUMN = NestedField(2147483539, "_last_updated_sequence_number", LongType())
LINEAGE_COLUMNS = (ROW_ID_COLUMN, LAST_UPDATED_COLUMN)
METADATA_COLUMNS = (FILE_COLUMN, POSITION_COLUMN, *LINEAGE_COLUMNS)
"""The columns that can be selected by name, in the order in which they follow a table's own."""

_FIRST_RESERVED_ID = 2147483448
_METADATA_IDS = {field.field_id for field in METADATA_COLUMNS}


class Keys:
    """The columns of a filter or of an equality delete. They are read by field id, whether selected or not.

    A column inside structs is read as a top-level field of those structs, with nothing else in them.
    """

    def __init__(self, field_ids: Iterable[int], columns: Mapping[int, ColumnFacts]) -> None:
        self.field_ids = tuple(field_ids)
        lone = [lone_field(field_id, columns) for field_id in self.field_ids]
        self.fields = [field for field, _ in lone]
        self.signature = repr(self.fields)
        """Names the columns with their types, for caches."""
        self._depths = [depth for _, depth in lone]

    def values(self, arrays: Sequence[pa.Array]) -> list[pa.Array]:
        """Take the columns out of the projected `fields`. A column is null where a struct around it is."""
        return [
            storage(pc.struct_field(array, [0] * depth) if depth else array)
            for array, depth in zip(arrays, self._depths, strict=True)
        ]


@dataclass(frozen=True)
class Selection:
    """The columns and the filter of a read, with what a worker must know of the table's schema to apply them."""

    fields: tuple[NestedField, ...]
    metadata_fields: tuple[NestedField, ...]
    row_filter: Filter
    columns: Mapping[int, ColumnFacts]
    """Every column that the table has had, by field id: equality deletes may use dropped ones."""
    all_columns: bool
    """Whether all of the table's own columns are selected."""
    dictionaries: frozenset[int] = frozenset()
    """The ids of the top-level fields of text or bytes that stay dictionary-encoded where a file has them so."""

    @classmethod
    def of(cls, metadata: TableMetadata, schema: Schema, selected: Schema, row_filter: Filter) -> "Selection":
        own = tuple(field for field in schema.fields if field.field_id < _FIRST_RESERVED_ID)
        return cls(
            fields=tuple(field for field in selected.fields if field.field_id not in _METADATA_IDS),
            metadata_fields=tuple(field for field in selected.fields if field.field_id in _METADATA_IDS),
            row_filter=row_filter,
            columns=known_columns(schema, metadata),
            all_columns=selected.fields[: len(own)] == own,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle."""
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}

    @cached_property
    def arrow_schema(self) -> pa.Schema:
        return pa.schema(schema_to_pyarrow(StructType(*self.fields, *self.metadata_fields), include_field_ids=False))

    @cached_property
    def lineage_fields(self) -> Sequence[NestedField]:
        return [field for field in self.metadata_fields if field in LINEAGE_COLUMNS]

    @cached_property
    def stored_fields(self) -> Sequence[NestedField]:
        """The selected fields that a data file may hold."""
        return [*self.fields, *self.lineage_fields]

    @cached_property
    def needs_positions(self) -> bool:
        return POSITION_COLUMN in self.metadata_fields or ROW_ID_COLUMN in self.metadata_fields

    @cached_property
    def filter_keys(self) -> Keys:
        return self.keys(filtered_fields(self.row_filter))

    @cached_property
    def filtered_fields(self) -> Sequence[NestedField]:
        """The fields to decode where rows must be filtered: the selected ones, and those of the filter."""
        return [*self.stored_fields, *self.filter_keys.fields]

    def keys(self, field_ids: Iterable[int]) -> Keys:
        field_ids = tuple(field_ids)
        if field_ids not in self._keys:
            self._keys[field_ids] = Keys(field_ids, self.columns)
        return self._keys[field_ids]

    @cached_property
    def _keys(self) -> dict[tuple[int, ...], Keys]:
        return {}
