"""From batches as a file holds them to the live, matching rows in the table's schema."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.types import NestedField
from pyroaring import BitMap64

from pyiceberg_planutil.errors import UnreadableFileError
from pyiceberg_planutil.files.faults import Blame
from pyiceberg_planutil.filters.rows import matches
from pyiceberg_planutil.reading.batches import concatenated, fullness, small_runs, without_columns
from pyiceberg_planutil.reading.opening import FileSchema
from pyiceberg_planutil.reading.positions import live_rows
from pyiceberg_planutil.reading.projection import Constants
from pyiceberg_planutil.reading.selection import POSITION_COLUMN, Selection


class Conversion:
    """How the batches of one file become the selected rows."""

    def __init__(self, selection: Selection, schema: FileSchema, constants: Constants, must_filter: bool) -> None:
        self._selection = selection
        self._schema = schema
        self._constants = constants
        self._must_filter = must_filter
        self._selected = schema.projection("selected", selection.fields)
        self.needed = schema.projection("filtered", selection.filtered_fields) if must_filter else self._selected
        """The columns to decode."""
        filling = {field_id: value for field_id, value in constants.items() if field_id in self.needed.filled}
        self.key = self.needed, repr(filling)  # in which -0.0 is not 0.0
        """Equal for files whose batches convert alike."""

    def matches(self, raw: pa.RecordBatch) -> pa.Array:
        keys = self._selection.filter_keys
        arrays = self._schema.projection(keys.field_ids, keys.fields).apply(raw, self._constants)
        columns = dict(zip(keys.field_ids, keys.values(arrays), strict=True))
        return matches(self._selection.row_filter, columns.__getitem__, len(raw))

    def rows(self, parts: Sequence["Decoded"]) -> pa.RecordBatch | None:
        """Return what is left of some batches, if anything is."""
        schema, raw = self._selection.arrow_schema, concatenated([part.batch for part in parts])
        keep = live_rows([(part.deleted, part.positions) for part in parts])
        if self._must_filter:
            keep = self.matches(raw) if keep is None else pc.and_(keep, self.matches(raw))
        extra = [pa.concat_arrays([p.metadata(field) for p in parts]) for field in self._selection.metadata_fields]
        if keep is not None and keep.false_count:  # before converting, which may expand dictionaries
            if not keep.true_count:
                return None
            raw = raw.filter(keep) if raw.num_columns else without_columns(keep.true_count)
            extra = [column.filter(keep) for column in extra]
        if not schema:
            return without_columns(len(raw))
        is_ready = self._selected.is_in_place and raw.schema.equals(schema)
        return pa.record_batch(
            raw.columns if is_ready else self._selected.apply(raw, self._constants) + extra, schema=schema
        )


class Decoded(NamedTuple):
    """A batch as its file holds it."""

    batch: pa.RecordBatch
    positions: range
    deleted: BitMap64 | None
    conversion: Conversion
    blame: Blame

    def metadata(self, field: NestedField) -> pa.Array:
        if field == POSITION_COLUMN:
            return pa.arange(self.positions.start, self.positions.stop)
        return pa.repeat(pa.scalar(self.blame.path, pa.large_string()), len(self.batch))


def alike_runs(decoded: Iterable[Decoded], columns: int) -> Iterator[Sequence[Decoded]]:
    """Gather small batches that convert alike, because filtering and converting have a fixed cost for each call.

    A batch with a dictionary stays alone: its size does not tell how far it expands.
    """

    def size_of(part: Decoded) -> int:
        return max(fullness(part.batch), 8 * columns * len(part.positions))  # converting adds what the file lacks

    for (_, schema), alike in groupby(decoded, key=lambda part: (part.conversion.key, part.batch.schema)):
        gather = zip if any(map(_has_dictionary, schema.types)) else partial(small_runs, size_of=size_of)
        yield from gather(alike)


def converted(parts: Sequence[Decoded]) -> pa.RecordBatch | None:
    """Return the live, matching rows of one of the `alike_runs`, if it has any."""
    try:
        with parts[0].blame:
            return parts[0].conversion.rows(parts)
    except UnreadableFileError as error:
        failure = error
    for part in parts[1:]:  # to name the file that is at fault
        converted([part])
    raise failure


def _has_dictionary(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or any(_has_dictionary(kind.field(at).type) for at in range(kind.num_fields))
