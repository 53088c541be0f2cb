"""A merge's rows beside the table's, part by part, under one version of its schema."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, UnknownType

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.changes.comparison import equal_runs
from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.expressions.columns import columns_of
from pyiceberg_planutil.reader.batches import concatenated, joined
from pyiceberg_planutil.reader.selection import ROW_ID_COLUMN
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.key_filters import KeyFilters
from pyiceberg_planutil.sinks.key_runs import KeyRuns
from pyiceberg_planutil.sinks.keys import Picker
from pyiceberg_planutil.sinks.lookups import KeyLookup, KeySieve
from pyiceberg_planutil.sinks.old_rows import Listing, OldRowFinder, OldRows, SoughtKeys
from pyiceberg_planutil.sinks.parts import Parts
from pyiceberg_planutil.writing.columns import changed_fields
from pyiceberg_planutil.writing.head import Head


class Matching:
    """What all the attempts of a merge share. However many parts there are, the table is read once.

    Attributes:
        carried: The columns of which a new row takes all or part from its old row, `_row_id` among them.
    """

    def __init__(self, given: GivenChanges, schema: Schema, has_lineage: bool, parts: Parts) -> None:
        self.given, self.schema, self.has_lineage = given, schema, has_lineage
        for field_id in set(given.compared_ids) - columns_of(schema.fields).keys():
            raise ValueError(f"The table has dropped the column {given.schema.find_column_name(field_id)}")
        self.carried = [field for field in schema.fields if self._lacks_part_of(field)]
        self.carried += [ROW_ID_COLUMN] if has_lineage else []
        self.with_version = [field for field in schema.fields if given.version_id in columns_of([field])]
        self.parts = parts
        self._value_finders: dict[Hashable, OldRowFinder] = {}

    def listing(self, head: Head) -> Listing:
        return self._finder.listing(head)

    def part(self, head: Head, number: int) -> "Part":
        changes = self._only_part if self.parts.count == 1 else self._changes(number)
        return Part(self, head, number, changes, self._finder.find(head, number, changes.lookup))

    def old_rows(self, head: Head, part: int, keys: Sequence[pa.Array], fields: Sequence[NestedField]) -> OldRows:
        """Find some keys of a part again, with other columns. If it is the only part, no other rows are read."""
        lookup, names = KeyLookup(keys), tuple(field.name for field in fields)
        if self.parts.count == 1 or names not in self._value_finders:
            sought = self._seek([keys], lookup) if self.parts.count == 1 else self._sought
            self._value_finders[names] = OldRowFinder(self.schema, sought, fields, self.parts)
        return self._value_finders[names].find(head, part, lookup, holds_values=True)

    @cached_property
    def _only_part(self) -> KeyRuns:
        return self._changes(0)

    @cached_property
    def _finder(self) -> OldRowFinder:
        fields = [*(field for field in self.with_version if field not in self.carried), *self.carried]
        return OldRowFinder(self.schema, self._sought, fields, self.parts)

    @cached_property
    def _sought(self) -> SoughtKeys:
        if self.parts.count == 1:
            return self._seek([self._only_part.keys], self._only_part.lookup)
        keys = (batch.columns for batch in joined(self.given.keyed_rows(self.schema, [])))
        return self._seek(keys, KeySieve(len(self.given)))

    def _seek(self, keys: Iterable[Sequence[pa.Array]], test: KeyLookup | KeySieve) -> SoughtKeys:
        filters = KeyFilters(self.schema, self.given.key_ids)
        for columns in keys:
            filters.add(columns)
            if isinstance(test, KeySieve):
                test.add(columns)
        return SoughtKeys(self.given.key_ids, filters, test)

    def _changes(self, part: int) -> KeyRuns:
        outlines = partial(self.given.outlines, self.schema)
        no_rows = next(outlines())
        return KeyRuns(self.given, concatenated([no_rows, *self.parts.rows("outlines", outlines, part)]))

    def _lacks_part_of(self, field: NestedField) -> bool:
        columns = columns_of([field]).items()
        return any(at not in self.given.given_ids and facts.field_type != UnknownType() for at, facts in columns)


class ValueNumbers(NamedTuple):
    """The same number for rows that are equal. It means nothing for the rows of a key that was not chosen."""

    given: Ints
    old: Ints
    is_bare: Flags
    """Whether a given row has only nulls beside its key and its version."""


class Part(NamedTuple):
    """The given rows and the old rows of some of the keys, in one head."""

    matching: Matching
    head: Head
    number: int
    changes: KeyRuns
    old: OldRows

    @property
    def given(self) -> GivenChanges:
        return self.matching.given

    def share_of(self, name: Hashable, read: Callable[[], Iterable[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
        """Yield this part's share of some rows that begin with the columns of the key."""
        return self.matching.parts.rows(name, read, self.number)

    def old_versions(self) -> pa.Array:
        batches = list(self.old.values([field.name for field in self.matching.with_version]))
        pick = Picker(batches[0].schema, self.matching.schema, self.given.compared_ids[-1:])
        return pa.concat_arrays([pick(batch)[0] for batch in batches])

    def value_numbers(self, is_chosen: Flags, names: Collection[str]) -> ValueNumbers:
        """Number the given rows and the old rows of some keys, so that those equal in some given columns are alike."""
        given_ids, changes, old = self.given.given_ids, self.changes, self.old
        ids = {field.field_id for field in self.given.schema.fields if field.name in names} & given_ids
        chosen = [field for field in self.matching.schema.fields if field.field_id in ids]
        fields = changed_fields(chosen, lambda field: field if field.field_id in given_ids else None)

        held = self.matching.old_rows(self.head, self.number, [key.filter(is_chosen) for key in changes.keys], fields)
        held_values = pa.Table.from_batches(held.values([field.name for field in fields]))
        is_given = is_chosen[changes.key_numbers()]
        given_values = pa.Table.from_batches(
            self._given_values(is_given, fields, held_values.schema), held_values.schema
        )
        order, lengths = equal_runs(pa.concat_tables([given_values, held_values]))

        places = np.concatenate([np.flatnonzero(is_given), len(changes) + held.places_in(old, is_chosen[old.keys])])
        numbers = np.full(len(changes) + len(old), -1)
        numbers[places[order]] = np.arange(len(lengths)).repeat(lengths)
        is_bare = is_given.copy()
        for field in fields:
            if columns_of([field]).keys().isdisjoint(self.given.compared_ids):
                is_bare[is_given] &= given_values[field.name].is_null().to_numpy()
        return ValueNumbers(numbers[: len(changes)], numbers[len(changes) :], is_bare)

    def _given_values(
        self, is_wanted: Flags, fields: Sequence[NestedField], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        start, read = 0, partial(self.given.keyed_rows, self.matching.schema, fields)
        for batch in self.share_of(tuple(schema.names), read):
            values = pa.record_batch(batch.columns[len(self.given.key_ids) :], schema=schema)
            yield values.filter(is_wanted[start : start + len(batch)])
            start += len(batch)
