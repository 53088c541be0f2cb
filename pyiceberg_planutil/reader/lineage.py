"""Row lineage: the values that a row inherits where its data file stores none."""

from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile
from pyiceberg.types import NestedField

from pyiceberg_planutil.core.files import data_sequence_number, v3_field
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.reader.selection import LAST_UPDATED_COLUMN, ROW_ID_COLUMN


class Lineage(NamedTuple):
    """What the rows of one data file inherit. In a snapshot from before format v3 they inherit nothing, as in Java."""

    first_row_id: int | None = None
    sequence_number: int | None = None

    @classmethod
    def of(cls, file: DataFile, wanted: Collection[NestedField]) -> "Lineage":
        """Return a file's lineage, or raise if whoever planned it left out what the `wanted` columns need."""
        if not wanted:
            return NO_LINEAGE
        first_row_id, sequence_number = v3_field(file, "first_row_id"), data_sequence_number(file)
        # Only our own planner gives a sequence number, so only with one does a null first_row_id mean "no row ids".
        if sequence_number is None and (first_row_id is None or LAST_UPDATED_COLUMN in wanted):
            raise UnsupportedError(
                f"Cannot read {' and '.join(field.name for field in wanted)}: the task for {file.file_path} does not"
                " say what its rows inherit. pyiceberg's plan_files() and a catalog's scan planning leave that out."
                " Use plan_scan(scan), or plan_scan(scan.update(catalog=None)) to keep a catalog from planning."
            )
        return NO_LINEAGE if first_row_id is None else cls(first_row_id, sequence_number)

    def inherited(self, field: NestedField, positions: pa.Array) -> pa.Array:
        """Return a lineage column for the rows at some positions."""
        if field == ROW_ID_COLUMN:
            return pc.add(positions, pa.scalar(self.first_row_id, pa.int64()))
        if field == LAST_UPDATED_COLUMN:
            return pa.repeat(pa.scalar(self.sequence_number, pa.int64()), len(positions))
        raise ValueError(f"{field.name} is not a metadata column that rows inherit")


NO_LINEAGE = Lineage()
