"""A question put to a table, and Java's answer to it."""

from dataclasses import dataclass

import pyarrow as pa
from pyiceberg.expressions import BooleanExpression
from pyiceberg.table import DataScan, StaticTable


@dataclass(frozen=True)
class Read:
    """A filter and a choice of columns, at a snapshot id, a tag, a branch or (None) the head."""

    where: str | BooleanExpression = "true"
    columns: tuple[str, ...] = ("*",)
    at: int | str | None = None

    def __str__(self) -> str:
        return f"{', '.join(self.columns)} where {self.where}" + (f" at {self.at}" if self.at else "")

    @property
    def has_metadata_columns(self) -> bool:
        return not {"_file", "_pos", "_row_id", "_last_updated_sequence_number"}.isdisjoint(self.columns)


@dataclass(frozen=True)
class Case:
    """A read of the table as one metadata file describes it, with the rows that Java gave.

    `refusal` marks a documented limit of this library: a pattern for the error that it must raise instead.
    """

    metadata: str
    read: Read
    expected: pa.Table
    java_can_plan: bool = True
    refusal: str | None = None

    def table(self) -> StaticTable:
        return StaticTable.from_metadata(self.metadata)

    def scan(self) -> DataScan:
        scan = self.table().scan(self.read.where, self.read.columns)
        return scan.use_ref(self.read.at) if isinstance(self.read.at, str) else scan.update(snapshot_id=self.read.at)
