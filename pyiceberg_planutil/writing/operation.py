"""What an operation asks of a commit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from pyiceberg.manifest import DataFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.writing.head import Head


@dataclass(frozen=True)
class FileChanges:
    """The data files and delete files that one snapshot adds and removes."""

    operation: Operation
    added: Sequence[DataFile] = ()
    removed: Sequence[DataFile] = ()
    data_sequence_number: int | None = None
    """That of the added data files, if it is not to be the snapshot's own. Added delete files have the snapshot's."""
    summary: Mapping[str, str] = field(default_factory=dict)
    """More for the snapshot's summary."""
    properties: Mapping[str, str] = field(default_factory=dict)
    """Table properties to set in the same commit."""


@dataclass(frozen=True)
class SchemaChange:
    """A schema that the table must get first, in a commit of its own. The operation is then asked again."""

    metadata: TableMetadata
    """The table's metadata with that schema."""


ChangesOn: TypeAlias = Callable[[Head], FileChanges | SchemaChange | None]
"""An operation. For a branch's head it gives its changes, or None if none are needed, or raises a conflict.

It is asked again for each attempt, so it should keep what it has worked out.
"""
