"""From batches as a file holds them to the live, matching rows in the table's schema."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import consume
from pyiceberg.types import NestedField
from pyroaring import BitMap64

from pyiceberg_planutil.errors import UnreadableFileError
from pyiceberg_planutil.expressions.rows import matches
from pyiceberg_planutil.io.casts import contains
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.reader.batches import concatenated, fullness, small_runs, without_columns
from pyiceberg_planutil.reader.dictionaries import with_dictionaries
from pyiceberg_planutil.reader.lineage import NO_LINEAGE, Lineage
from pyiceberg_planutil.reader.opening import FileSchema
from pyiceberg_planutil.reader.positions import live_rows
from pyiceberg_planutil.reader.projection import Constants
from pyiceberg_planutil.reader.selection import FILE_COLUMN, LINEAGE_COLUMNS, POSITION_COLUMN, Selection

_LEAST_BYTES_A_VALUE = 8


class Conversion:
    """How the batches of one file become the selected rows."""

    def __init__(self, selection: Selection, schema: FileSchema, constants: Constants, must_filter: bool) -> None:
        self._selection = selection
        self._schema = schema
        self._constants = constants
        self._must_filter = must_filter
        project = partial(schema.projection, dictionaries=selection.dictionaries)
        self._selected = project("selected", selection.stored_fields)
        self.needed = project("filtered", selection.filtered_fields) if must_filter else self._selected
        """The columns to decode."""
        used_constants = {key: value for key, value in constants.items() if key in self.needed.filled}
        self.key = self.needed, repr(used_constants)  # `repr` tells -0.0 from 0.0
        """Equal for files whose batches convert alike."""

    def matches(self, raw: pa.RecordBatch) -> pa.Array:
        """Return a mask that is true where a row passes the filter."""
        keys = self._selection.filter_keys
        projection = self._schema.projection(keys.signature, keys.fields, self._selection.dictionaries)
        arrays = projection.apply(raw, self._constants)
        columns = dict(zip(keys.field_ids, keys.values(arrays), strict=True))
        return matches(self._selection.row_filter, columns.__getitem__, len(raw))

    def rows(self, parts: Sequence["Decoded"]) -> pa.RecordBatch | None:
        """Return the live, matching rows of some batches, or None if there are none."""
        raw = concatenated([part.batch for part in parts])
        keep = self._rows_to_keep(raw, parts)
        if keep is not None and not keep.true_count:
            return None
        if not self._selection.arrow_schema:
            return without_columns(len(raw) if keep is None else keep.true_count)
        columns = self._stored_columns(raw, keep)
        if self._selection.metadata_fields:
            columns = self._with_metadata(columns, parts, keep)
        schema = self._selection.arrow_schema
        if self._selection.dictionaries:
            named = zip(schema.names, columns, strict=True)
            schema = with_dictionaries(schema, [name for name, array in named if isinstance(array, pa.DictionaryArray)])
        return pa.record_batch(columns, schema=schema)

    def _rows_to_keep(self, raw: pa.RecordBatch, parts: Sequence["Decoded"]) -> pa.Array | None:
        """Return a mask of the live, matching rows, or None if all are."""
        keep = live_rows([(part.deleted, part.positions) for part in parts])
        if self._must_filter:
            keep = self.matches(raw) if keep is None else pc.and_(keep, self.matches(raw))
        return keep if keep is not None and keep.false_count else None

    def _stored_columns(self, raw: pa.RecordBatch, keep: pa.Array | None) -> list[pa.Array]:
        if keep is None:
            return self._selected.apply(raw, self._constants)
        if has_views(raw.schema):
            return [column.filter(keep) for column in self._selected.apply(raw, self._constants)]
        kept = raw.filter(keep) if raw.num_columns else without_columns(keep.true_count)
        return self._selected.apply(kept, self._constants)

    def _with_metadata(
        self, stored: list[pa.Array], parts: Sequence["Decoded"], keep: pa.Array | None
    ) -> list[pa.Array]:
        """Return the table's own columns, and then the metadata columns. A stored lineage value comes first."""
        own_count = len(self._selection.fields)
        columns, stored_lineage = stored[:own_count], iter(stored[own_count:])
        kept = list(_kept_positions(parts, keep))
        for field in self._selection.metadata_fields:
            pieces = [part.metadata(field, positions) for part, positions in kept]
            values = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
            columns.append(pc.coalesce(next(stored_lineage), values) if field in LINEAGE_COLUMNS else values)
        return columns


class Decoded(NamedTuple):
    """A batch as its file holds it."""

    batch: pa.RecordBatch
    positions: range
    deleted: BitMap64 | None
    conversion: Conversion
    path: str
    naming_errors: naming_file
    lineage: Lineage = NO_LINEAGE

    def metadata(self, field: NestedField, positions: pa.Array) -> pa.Array:
        """Return a metadata column for the rows at some positions. Of a lineage column, it is what they inherit."""
        if field == POSITION_COLUMN:
            return positions
        if field == FILE_COLUMN:
            return pa.repeat(pa.scalar(self.path, pa.large_string()), len(positions))
        return self.lineage.inherited(field, positions)


def alike_runs(decoded: Iterable[Decoded], columns: int) -> Iterator[Sequence[Decoded]]:
    """Gather small batches that convert alike, because filtering and converting have a fixed cost for each call.

    A batch with a dictionary stays alone: its size does not tell how far it expands.
    """

    def size_of(part: Decoded) -> int:
        least_once_converted = _LEAST_BYTES_A_VALUE * columns * len(part.positions)  # the file may lack columns
        return max(fullness(part.batch), least_once_converted)

    for (_, schema), alike in groupby(decoded, key=lambda part: (part.conversion.key, part.batch.schema)):
        if any(contains(kind, pa.types.is_dictionary) for kind in schema.types):
            yield from ([part] for part in alike)
        else:
            yield from small_runs(alike, size_of)


def converted(runs: Iterable[Sequence[Decoded]]) -> Iterator[pa.RecordBatch]:
    """Yield the live, matching rows of each run of alike batches that has some."""
    for parts in runs:
        try:
            with parts[0].naming_errors:
                rows = parts[0].conversion.rows(parts)
        except UnreadableFileError:
            # The error names the first file. If the fault is in a later one, converting that alone raises its own.
            consume(converted([part] for part in parts[1:]))
            raise
        if rows is not None:
            yield rows


def _kept_positions(parts: Iterable[Decoded], keep: pa.Array | None) -> Iterator[tuple[Decoded, pa.Array]]:
    """Yield each part with the positions of its kept rows. `keep` is one mask for the rows of all the parts."""
    offset = 0
    for part in parts:
        positions = pa.arange(part.positions.start, part.positions.stop)
        yield part, positions if keep is None else positions.filter(keep.slice(offset, len(positions)))
        offset += len(positions)


def has_views(schema: pa.Schema) -> bool:
    """Tell whether there are string or binary views, of which Arrow can neither filter nor take rows."""
    return any(contains(kind, _is_view) for kind in schema.types)


def _is_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))
