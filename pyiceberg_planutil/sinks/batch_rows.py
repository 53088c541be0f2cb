"""The rows that one call of a sink was given."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
from more_itertools import consume
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField

from pyiceberg_planutil.changes.tasks import CHANGE_COLUMNS, CHANGE_TYPE
from pyiceberg_planutil.progress.batches import SourceBatch
from pyiceberg_planutil.sinks.fingerprints import Fingerprint, Tally
from pyiceberg_planutil.writing.columns import GivenColumns, changed_fields
from pyiceberg_planutil.writing.rows import ArrowStream, GivenRows, was_read

CHANGE_NAMES = tuple(column.name for column in CHANGE_COLUMNS)


class BatchRows(ExitStack):
    """Opens the rows when they are first needed, and closes them with its block. They can be read once."""

    def __init__(self, batch: SourceBatch, rows: ArrowStream | list[DataFile]) -> None:
        super().__init__()
        self.files = rows if isinstance(rows, list) else None
        self._batch = batch
        self._rows = rows
        self._given: GivenRows | None = None
        self._fingerprint: Fingerprint | None = None

    def given(self, schema: Schema) -> GivenRows:
        assert not isinstance(self._rows, list)
        self._given = self._given or self.enter_context(GivenRows(self._rows, schema))
        return self._given

    def as_changes(self, schema: Schema) -> GivenColumns:
        """Return a converter that lets the change columns pass, and takes a null in any column."""
        return GivenColumns(self.given(schema), schema, as_optional(schema.fields), CHANGE_NAMES)

    def read(self, schema: Schema, convert: GivenColumns) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Yield each batch as it was given, and as it is converted."""
        tally = Tally(self._batch, schema)
        for given in self.given(schema):
            converted = convert(given)
            tally.add(_with_change_type(converted, given))
            yield given, converted
        self._fingerprint = tally.of_values()

    def fingerprint(self, schema: Schema) -> Fingerprint | None:
        """Read the rows if need be. A reader that an earlier call has used up has no fingerprint."""
        if self.files is not None:
            return Tally(self._batch, schema).of_files(self.files)
        if self._fingerprint is None and not was_read(self._rows):
            consume(self.read(schema, self.as_changes(schema)))
        return self._fingerprint


def as_optional(fields: Sequence[NestedField]) -> list[NestedField]:
    return changed_fields(fields, lambda field: field.model_copy(update={"required": False}))


def _with_change_type(converted: pa.RecordBatch, given: pa.RecordBatch) -> pa.RecordBatch:
    if CHANGE_TYPE.name not in given.schema.names or CHANGE_TYPE.name in converted.schema.names:
        return converted
    return converted.append_column(CHANGE_TYPE.name, change_types(given))


def change_types(given: pa.RecordBatch) -> pa.Array:
    column = given[CHANGE_TYPE.name]
    if pa.types.is_dictionary(column.type):  # Arrow cannot decode a dictionary of string views.
        return column.dictionary.cast(pa.string()).take(column.indices)
    return column.cast(pa.string())
