"""What planning needs to know of a table, looked up once."""

import re
from typing import Protocol

from pyiceberg.io import FileIO
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import TableProperties
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.sorting import SortField
from pyiceberg.transforms import UnknownTransform, VoidTransform
from pyiceberg.types import IcebergType, UnknownType

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.expressions.columns import ColumnFacts, columns_of, known_columns

# Writers cut bounds at 16 characters or bytes by default, and some go back to the start of a character.
_USUAL_TRUNCATION = 16
_LONGEST_CHARACTER = 4


class _Request(Protocol):
    @property
    def metadata(self) -> TableMetadata: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def io(self) -> FileIO: ...


class TableView:
    """One version of a table's metadata, with the schema of the scan and the `FileIO` that reaches its files."""

    def __init__(self, metadata: TableMetadata, schema: Schema, io: FileIO) -> None:
        self.metadata = metadata
        self.schema = schema
        self.io = io
        self.specs: dict[int, PartitionSpec] = metadata.specs()
        self._partition_types: dict[int, tuple[IcebergType | None, ...]] = {}

    @classmethod
    def of(cls, request: _Request) -> "TableView":
        """Return the table as a `ScanRequest` sees it."""
        return cls(request.metadata, request.schema, request.io)

    @cached_property
    def columns(self) -> dict[int, ColumnFacts]:
        return known_columns(self.schema, self.metadata)

    @cached_property
    def snapshots(self) -> dict[int, Snapshot]:
        return {snapshot.snapshot_id: snapshot for snapshot in self.metadata.snapshots}

    @cached_property
    def shortest_truncation(self) -> int:
        """The fewest bytes that a bound of text or bytes has if its writer cut it."""
        modes = " ".join(mode for name, mode in self.metadata.properties.items() if name.startswith("write.metadata."))
        lengths = map(int, re.findall(r"truncate\s*\(\s*(\d+)", modes, re.IGNORECASE))
        return min([_USUAL_TRUNCATION, *lengths]) - _LONGEST_CHARACTER + 1

    @property
    def has_imported_files(self) -> bool:
        """pyiceberg's `add_files` takes a file's partition from its bounds, so any partition may hold nulls too."""
        return TableProperties.DEFAULT_NAME_MAPPING in self.metadata.properties

    def parent_of(self, snapshot: Snapshot) -> Snapshot | None:
        """Return a snapshot's parent, unless it has none or that has expired."""
        return None if snapshot.parent_snapshot_id is None else self.snapshots.get(snapshot.parent_snapshot_id)

    def ancestry(self, last: int | None, after: int | None = None) -> list[Snapshot]:
        """Return a snapshot and its unexpired ancestors, oldest first, leaving out `after` and all before it."""
        line: list[Snapshot] = []
        while last != after and last in self.snapshots and len(line) < len(self.snapshots):
            line.append(self.snapshots[last])
            last = line[-1].parent_snapshot_id
        return line[::-1]

    def partition_types(self, spec_id: int) -> tuple[IcebergType | None, ...]:
        """Return the types of a spec's partition values. Where the scan's schema does not tell one, it is None."""
        if spec_id not in self._partition_types:
            self._partition_types[spec_id] = tuple(map(self._partition_type, self.specs[spec_id].fields))
        return self._partition_types[spec_id]

    def _partition_type(self, field: PartitionField) -> IcebergType | None:
        if isinstance(field.transform, VoidTransform):
            return UnknownType()
        source = self._own_columns.get(field.source_id)
        if source is None or isinstance(field.transform, UnknownTransform):
            return None
        if not field.transform.can_transform(source.field_type):
            return None
        return field.transform.result_type(source.field_type)

    @cached_property
    def _own_columns(self) -> dict[int, ColumnFacts]:
        return columns_of(self.schema.fields)


def partition_field_identity(field: PartitionField | SortField) -> tuple[int, str]:
    """Return what is equal for one partition field in all specs: its source column and transform. Names can change."""
    return field.source_id, str(field.transform)
