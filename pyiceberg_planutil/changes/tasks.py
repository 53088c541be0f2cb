"""What a plan of changes is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyiceberg.manifest import DataFile
from pyiceberg.table import ALWAYS_TRUE, FileScanTask
from pyiceberg.types import IntegerType, LongType, NestedField, StringType
from pyroaring import BitMap64

INSERT, DELETE = "INSERT", "DELETE"

CHANGE_TYPE = NestedField(2147483543, "_change_type", StringType(), required=True)
CHANGE_ORDINAL = NestedField(2147483542, "_change_ordinal", IntegerType(), required=True)
COMMIT_SNAPSHOT_ID = NestedField(2147483541, "_commit_snapshot_id", LongType(), required=True)
CHANGE_COLUMNS = CHANGE_TYPE, CHANGE_ORDINAL, COMMIT_SNAPSHOT_ID
CHANGE_IDS = tuple(column.field_id for column in CHANGE_COLUMNS)


class Change(NamedTuple):
    """The values of the `CHANGE_COLUMNS`."""

    change_type: str
    ordinal: int
    snapshot_id: int

    def by_field_id(self) -> dict[int, Any]:
        return dict(zip(CHANGE_IDS, self, strict=True))


class Comparison(NamedTuple):
    """Files of one commit among which carry-overs are looked for."""

    number: int
    files: int


@dataclass(eq=False)
class DeleteHistory:
    """The delete files that several commits of a plan add to one data file, while none is removed.

    The tasks of all those commits share it. So the file's keys are matched once, and not once for each commit.
    """

    added_at: Mapping[DataFile, int]
    """The ordinal of each delete file's commit, which is below 0 for those from before the plan."""
    deleted_rows: dict[range, dict[int, BitMap64]] = field(default_factory=dict, repr=False)
    """What readers have found, by the bytes that a split owns: the positions that each commit deleted."""

    def __reduce__(self) -> tuple[Any, ...]:
        return DeleteHistory, (self.added_at,)


@dataclass
class ChangeScanTask(FileScanTask):
    """The rows of one data file that one commit inserted, or deleted.

    They are the file's live rows, unless the task has a `cause` or a `history`.
    """

    file: DataFile
    delete_files: set[DataFile]
    residual: Any = field(default=ALWAYS_TRUE, init=False)
    """The reader has the whole filter."""
    change: Change
    cause: frozenset[DataFile] = frozenset()
    """Some of the delete files: the rows are those that these hit and the others do not."""
    history: DeleteHistory | None = None
    """The commit of each delete file: the rows are those that this task's commit is the first to hit."""
    comparison: Comparison | None = None

    @property
    def is_whole_file(self) -> bool:
        return not self.cause and self.history is None
