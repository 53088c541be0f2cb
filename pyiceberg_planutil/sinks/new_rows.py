"""The rows that a merge writes: the given ones, with what they lack carried over from their old rows."""

from collections.abc import Container, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, StructType

from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.expressions.columns import columns_of
from pyiceberg_planutil.io.casts import contains
from pyiceberg_planutil.reader.selection import LINEAGE_COLUMNS, ROW_ID_COLUMN
from pyiceberg_planutil.sinks.matching import Matching
from pyiceberg_planutil.sinks.old_rows import OldRows
from pyiceberg_planutil.writing.columns import Converter


class NewRows:
    """Two are equal if they would write the same rows."""

    def __init__(self, matching: Matching, is_written: Flags, old: OldRows | None) -> None:
        self._matching, self._is_written = matching, is_written
        self._old_numbers = np.zeros(0, np.int64)
        """For each row, its place in `_carried`, or -1."""
        self._carried: pa.Table | None = None
        if matching.carried and old:
            old_of_key = np.full(len(matching.changes.lasts), -1)
            last_counts = _by_falling_row_id(old) if matching.has_lineage else np.arange(len(old))
            old_of_key[old.keys[last_counts]] = last_counts
            chosen = old_of_key[matching.changes.key_numbers()[is_written]]
            self._carried = old.values.select([field.name for field in matching.carried]).take(chosen[chosen >= 0])
            self._old_numbers = np.where(chosen >= 0, np.cumsum(chosen >= 0) - 1, -1)
        self.keeps_lineage = matching.has_lineage and self._carried is not None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NewRows) or self._matching is not other._matching:
            return False
        has_same_rows = np.array_equal(self._is_written, other._is_written)
        return has_same_rows and np.array_equal(self._old_numbers, other._old_numbers) and self._carries_as(other)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """A null in a lineage column takes its value from the commit."""
        matching, start = self._matching, 0
        schema = Schema(*matching.schema.fields, *LINEAGE_COLUMNS) if self.keeps_lineage else matching.schema
        to_table = None
        for batch in matching.rows(self._is_written, schema.fields):
            if self._carried is not None:
                batch = self._with_old_values(batch, self._carried, self._old_numbers[start : start + len(batch)])
            start += len(batch)
            _check_required(batch, schema)
            to_table = to_table or Converter(batch.schema, schema, schema.fields)
            yield to_table(batch)

    def _carries_as(self, other: "NewRows") -> bool:
        """Arrow takes -0.0 for 0.0, so floats are never taken for equal."""
        if self._carried is None or other._carried is None:
            return self._carried is other._carried
        has_floats = any(contains(kind, pa.types.is_floating) for kind in self._carried.schema.types)
        return not has_floats and bool(self._carried.equals(other._carried))

    def _with_old_values(self, batch: pa.RecordBatch, carried: pa.Table, numbers: Ints) -> pa.RecordBatch:
        has_old = numbers >= 0
        if not has_old.any():
            return batch
        first = numbers[has_old][0]
        old = carried.slice(first, int(has_old.sum())).take(pa.array(numbers - first, mask=~has_old))
        for field in self._matching.carried:
            at = batch.schema.get_field_index(field.name)
            column = _joined(
                field, batch[at], old[field.name].combine_chunks(), has_old, self._matching.changes.given_ids
            )
            batch = batch.set_column(at, batch.field(at), column)
        return batch


def _check_required(batch: pa.RecordBatch, schema: Schema) -> None:
    for field, column in zip(schema.fields, batch.columns, strict=True):
        if field.required and column.null_count:
            raise ValueError(f"The table requires the column {field.name}, but a new row has no value for it")


def _by_falling_row_id(old: OldRows) -> Ints:
    """Of several old rows of a key, the one with the least id counts."""
    order: Ints = pc.sort_indices(old.values[ROW_ID_COLUMN.name]).to_numpy()[::-1].astype(np.int64)
    return order


def _joined(field: NestedField, new: pa.Array, old: pa.Array, has_old: Flags, given_ids: Container[int]) -> pa.Array:
    """Take from the old values a column that was not given, or those members of a struct."""
    if field.field_id not in given_ids:
        return pa.concat_arrays([new, old]).take(np.arange(len(new)) + len(new) * has_old)
    if not isinstance(field.field_type, StructType) or all(at in given_ids for at in columns_of([field])):
        return new
    has_old = has_old & old.is_valid().to_numpy(zero_copy_only=False)
    parts = zip(field.field_type.fields, new.flatten(), old.flatten(), strict=True)
    members = [_joined(member, ours, theirs, has_old, given_ids) for member, ours, theirs in parts]
    return pa.StructArray.from_arrays(members, fields=list(new.type), mask=new.is_null())
