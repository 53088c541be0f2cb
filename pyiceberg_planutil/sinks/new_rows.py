"""The rows that a merge writes: the given ones, with what they lack carried over from their old rows."""

from collections.abc import Container, Iterator

import numpy as np
import pyarrow as pa
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import SortField, SortOrder
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField, StructType
from pyroaring import BitMap64

from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.expressions.columns import columns_of
from pyiceberg_planutil.reader.selection import LINEAGE_COLUMNS
from pyiceberg_planutil.sinks.decision import Decision
from pyiceberg_planutil.sinks.matching import Matching
from pyiceberg_planutil.writing.columns import Converter
from pyiceberg_planutil.writing.sorting import sorted_rows

_NUMBERED = Schema(NestedField(1, "0", LongType()))
_BY_NUMBER = SortOrder(SortField(1, IdentityTransform()))


class NewRows:
    """They come in the order in which they were given. A null in a lineage column takes its value from the commit."""

    def __init__(self, matching: Matching, decision: Decision) -> None:
        self._matching, self._decision = matching, decision
        self.keeps_lineage = matching.has_lineage and bool(decision.carried.sizes)
        fields = matching.schema.fields
        self._schema = Schema(*fields, *LINEAGE_COLUMNS) if self.keeps_lineage else matching.schema

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        to_table = None
        for batch in self._completed():
            _check_required(batch, self._schema)
            to_table = to_table or Converter(batch.schema, self._schema, self._schema.fields)
            yield to_table(batch)

    def _completed(self) -> Iterator[pa.RecordBatch]:
        """Walk through the written rows and the carried values side by side."""
        carried = sorted_rows(self._decision.carried, _BY_NUMBER, _NUMBERED, memory=0)
        old = next(carried, None)
        for numbers, batch in self._written():
            while old is not None and len(batch):
                heirs = old[0].to_numpy()
                count = numbers.searchsorted(heirs[-1], side="right")
                used = heirs.searchsorted(numbers[-1], side="right")
                yield self._with_old_values(batch[:count], old[:used], numbers.searchsorted(heirs[:used]))
                numbers, batch = numbers[count:], batch[count:]
                old = old[used:] if used < len(old) else next(carried, None)
            yield batch

    def _written(self) -> Iterator[tuple[Ints, pa.RecordBatch]]:
        """Yield the given rows that are written, with their numbers."""
        start = 0
        for batch in self._matching.given.rows(self._schema.fields):
            stop = start + len(batch)
            unwritten = self._decision.unwritten & BitMap64(range(start, stop))
            is_written = np.ones(len(batch), np.bool_)
            is_written[np.array(unwritten.to_array(), np.int64) - start] = False
            yield start + np.flatnonzero(is_written), batch.filter(is_written) if unwritten else batch
            start = stop

    def _with_old_values(self, batch: pa.RecordBatch, old: pa.RecordBatch, heirs: Ints) -> pa.RecordBatch:
        """`heirs` are the rows of the batch that take the old ones."""
        if not len(old):
            return batch
        has_old = np.zeros(len(batch), np.bool_)
        has_old[heirs] = True
        beside = old.take(pa.array(has_old.cumsum() - 1, mask=~has_old))
        for field, values in zip(self._matching.carried, beside.columns[1:], strict=True):
            at = batch.schema.get_field_index(field.name)
            column = _joined(field, batch[at], values, has_old, self._matching.given.given_ids)
            batch = batch.set_column(at, batch.field(at), column)
        return batch


def _check_required(batch: pa.RecordBatch, schema: Schema) -> None:
    for field, column in zip(schema.fields, batch.columns, strict=True):
        if field.required and column.null_count:
            raise ValueError(f"The table requires the column {field.name}, but a new row has no value for it")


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
