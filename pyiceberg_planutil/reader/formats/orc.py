"""ORC files, in stripes."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
from pyarrow import orc
from pyroaring import BitMap64

from pyiceberg_planutil.core.files import usable_offsets
from pyiceberg_planutil.io.storage import OpenFile
from pyiceberg_planutil.reader.batches import bounded, without_columns
from pyiceberg_planutil.reader.formats.base import FOOTERS, FileRange, FormatReader, arrow_layout
from pyiceberg_planutil.reader.formats.orc_trino import with_trinos_times_mended
from pyiceberg_planutil.reader.layout import FileColumn
from pyiceberg_planutil.reader.projection import Projection

_INDEX_BYTES_A_STRIPE = 40


class _StripeIndex(NamedTuple):
    first_rows: list[int]
    memory: int


class OrcFileReader(FormatReader):
    """PyArrow tells neither where a stripe lies nor how many rows it has.

    So a stripe counts as lying at its recorded offset if there is one offset for each, and stripes count as evenly
    spread otherwise. Either way all readers agree on the owner.
    """

    def __init__(self, file: OpenFile, request: FileRange) -> None:
        super().__init__(file, request)
        self._orc = orc.ORCFile(file.for_arrow())
        stripes, offsets = self._orc.nstripes, usable_offsets(request.file)
        self._offsets = [*offsets, file.size] if offsets and len(offsets) == stripes else None
        places = self._offsets or _even_midpoints(max(request.file.file_size_in_bytes, 0), stripes)
        self.sections = [stripe for stripe in range(stripes) if places[stripe] in request.owned]
        self._owns_end = stripes - 1 in self.sections
        self._is_from_trino = self._orc.writer == "TRINO" or b"trino.writer.version" in self._orc.metadata
        if self._orc.nrows and not stripes:
            raise EOFError(f"it has no stripe for its {self._orc.nrows:,} rows")

    @property
    def schema_key(self) -> Hashable:
        return bytes(self._orc.schema.remove_metadata().serialize())  # unlike the schema, this compares field ids

    def layout(self) -> FileColumn:
        return arrow_layout(self._orc.schema)

    def batches(
        self, sections: Sequence[int], projection: Projection, rows: BitMap64 | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        if not sections:
            return
        wanted, names = {column.name for column in projection.top_level}, self._orc.schema.names
        columns = [index for index, name in enumerate(names) if name in wanted]
        reads_most_columns = 2 * len(columns) > len(names)
        if self._offsets and reads_most_columns and not self.file.is_direct:
            self.file.prefetch((self._offsets[stripe], self._offsets[stripe + 1]) for stripe in sections)
        # A footer that has lost a stripe shows only in the total of rows, so the split with the last stripe checks it.
        checks_total = self._owns_end and (not self._offsets or self.request.is_whole_file)
        position = 0
        if (self.request.numbered or checks_total) and sections[0] > 0:
            index: _StripeIndex = FOOTERS.get((self.request.identity, self.file.size), self._stripe_index)
            position = index.first_rows[sections[0]]
        for stripe in sections:
            batch = self._orc.read_stripe(stripe, columns) if columns else without_columns(self._rows(stripe))
            batch.validate(full=True)  # ORC has no checksums, and Arrow takes its text on trust
            if self._is_from_trino:
                batch = with_trinos_times_mended(batch)
            yield from bounded(position, batch)
            position += len(batch)
        if checks_total and position != self._orc.nrows:
            raise EOFError(f"its stripes hold {position:,} of its {self._orc.nrows:,} rows")

    def _stripe_index(self) -> _StripeIndex:
        stripes = self._orc.nstripes
        first_rows = [0, *accumulate(map(self._rows, range(stripes - 1)))]
        return _StripeIndex(first_rows, memory=_INDEX_BYTES_A_STRIPE * stripes)

    def _rows(self, stripe: int) -> int:
        """Count a stripe's rows by reading its cheapest column."""
        types = self._orc.schema.types
        cheapest = types.index(min(types, key=_cost_to_read))
        return len(self._orc.read_stripe(stripe, [cheapest]))


def _cost_to_read(kind: pa.DataType) -> int:
    if pa.types.is_timestamp(kind):
        return 2  # which can even fail, outside the years that nanoseconds reach
    return 0 if pa.types.is_primitive(kind) else 1


def _even_midpoints(size: int, parts: int) -> list[int]:
    """Return the midpoints of equal parts of a file.

    >>> _even_midpoints(100, parts=2)
    [25, 75]
    """
    return [(2 * part + 1) * size // (2 * parts) for part in range(parts)]
