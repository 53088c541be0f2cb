"""A merge's rows beside the table's, under one version of its schema."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, UnknownType

from pyiceberg_planutil.changes.comparison import equal_runs
from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.expressions.columns import columns_of
from pyiceberg_planutil.reader.batches import empty_batch
from pyiceberg_planutil.reader.selection import ROW_ID_COLUMN
from pyiceberg_planutil.sinks.batch_rows import as_optional
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.keys import Picker
from pyiceberg_planutil.sinks.old_rows import OldRowFinder, OldRows
from pyiceberg_planutil.writing.columns import Converter, changed_fields
from pyiceberg_planutil.writing.head import Head


class ValueNumbers(NamedTuple):
    """The same number for rows that are equal. It means nothing for the rows of a key that was not chosen."""

    given: Ints
    old: Ints
    is_bare: Flags
    """Whether a given row has only nulls beside its key and its version."""


class Matching:
    """Another writer may have renamed, added or promoted columns since the rows were read, so they go by field id.

    Attributes:
        carried: The columns of which a new row takes all or part from its old row, `_row_id` among them.
    """

    def __init__(self, changes: GivenChanges, schema: Schema, has_lineage: bool) -> None:
        self.changes, self.schema, self.has_lineage = changes, schema, has_lineage
        self._versioned = [] if changes.version_id is None else [changes.version_id]
        for field_id in {*changes.key_ids, *self._versioned} - columns_of(schema.fields).keys():
            raise ValueError(f"The table has dropped the column {changes.schema.find_column_name(field_id)}")
        self.carried = [field for field in schema.fields if self._lacks_part_of(field)]
        self.carried += [ROW_ID_COLUMN] if has_lineage else []
        with_version = [field for field in schema.fields if changes.version_id in columns_of([field])]
        fields = [*(field for field in with_version if field not in self.carried), *self.carried]
        self._keys = self._promoted(changes.key_ids, changes.keys)
        self._finder = OldRowFinder(schema, changes.key_ids, self._keys, fields)

    def old_rows(self, head: Head) -> OldRows:
        return self._finder.find(head)

    def versions(self, old: OldRows) -> tuple[pa.Array, pa.Array]:
        """Return the version of each given row, and of each old row."""
        assert self.changes.versions is not None
        [given] = self._promoted(self._versioned, [self.changes.versions])
        pick = Picker(old.values.schema, self.schema, self._versioned)
        return given, pa.concat_arrays([given[:0], *(pick(batch)[0] for batch in old.values.to_batches())])

    def rows(self, is_wanted: Flags, fields: Sequence[NestedField]) -> Iterator[pa.RecordBatch]:
        """Yield some columns of some given rows. All the columns are optional."""
        convert = Converter(self.changes.arrow_schema, self.changes.schema, as_optional(fields))
        return map(convert, self.changes.rows(is_wanted))

    def value_numbers(self, head: Head, old: OldRows, is_chosen: Flags, names: Collection[str]) -> ValueNumbers:
        """Number the given rows and the old rows of some keys, so that those equal in some given columns are alike."""
        changes = self.changes
        ids = {field.field_id for field in changes.schema.fields if field.name in names} & changes.given_ids
        chosen = [field for field in self.schema.fields if field.field_id in ids]
        fields = changed_fields(chosen, lambda field: field if field.field_id in changes.given_ids else None)
        keys = [column.filter(is_chosen) for column in self._keys]
        held = OldRowFinder(self.schema, changes.key_ids, keys, fields).find(head).values
        is_given = is_chosen[changes.key_numbers()]
        given = pa.Table.from_batches(self.rows(is_given, fields), held.schema)
        order, lengths = equal_runs(pa.concat_tables([given, held]))

        places = np.flatnonzero(np.concatenate([is_given, is_chosen[old.keys]]))
        numbers = np.full(len(changes) + len(old), -1)
        numbers[places[order]] = np.arange(len(lengths)).repeat(lengths)
        is_bare = is_given.copy()
        for field in fields:
            if columns_of([field]).keys().isdisjoint([*changes.key_ids, *self._versioned]):
                is_bare[is_given] &= given[field.name].is_null().to_numpy()
        return ValueNumbers(numbers[: len(changes)], numbers[len(changes) :], is_bare)

    def _lacks_part_of(self, field: NestedField) -> bool:
        columns = columns_of([field]).items()
        return any(at not in self.changes.given_ids and facts.field_type != UnknownType() for at, facts in columns)

    def _promoted(self, field_ids: Sequence[int], columns: Sequence[pa.Array]) -> list[pa.Array]:
        schema = Converter(pa.schema([]), self.schema, as_optional(self.schema.fields)).schema
        empty = Picker(schema, self.schema, field_ids)(empty_batch(schema))
        return [column.cast(like.type) for column, like in zip(columns, empty, strict=True)]
