"""Data files and delete files, as planning sees them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from pyiceberg.manifest import DATA_FILE_TYPE, DataFile, FileFormat
from pyiceberg.table import FileScanTask

SPLITTABLE_FORMATS = frozenset({FileFormat.PARQUET, FileFormat.ORC, FileFormat.AVRO})

_V3_POSITIONS = {field.name: position for position, field in enumerate(DATA_FILE_TYPE[3].fields)}


class TaskSource(Protocol):
    """Gives `FileScanTask`s by number, so that they need not exist until someone asks."""

    def __getitem__(self, number: int, /) -> FileScanTask: ...


class PlannedFile(NamedTuple):
    """The few facts about a data file that decide how it is split and packed."""

    path: str
    size: int
    rows: int
    offsets: Sequence[int] | None
    splittable: bool
    delete_bytes: int
    delete_count: int
    source: TaskSource
    number: int
    selected_share: float = 1.0  # of the file's bytes, in the columns that the scan reads
    grouping_key: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, task: FileScanTask) -> "PlannedFile":
        if not isinstance(task, FileScanTask):
            raise TypeError(f"Expected a pyiceberg FileScanTask, got {type(task).__name__}")
        file = task.file
        return cls(
            path=file.file_path,
            size=file.file_size_in_bytes,
            rows=file.record_count,
            offsets=file.split_offsets,
            splittable=file.file_format in SPLITTABLE_FORMATS,
            delete_bytes=sum(map(content_size, task.delete_files)),
            delete_count=len(task.delete_files),
            source=(task,),
            number=0,
        )

    @property
    def task(self) -> FileScanTask:
        return self.source[self.number]


def v3_field(file: DataFile, name: str) -> Any:
    """Return a field that format v3 added. pyiceberg's records have no attribute for it, and may lack it."""
    position = _V3_POSITIONS[name]
    return file[position] if position < len(file) else None


def content_size(delete_file: DataFile) -> int:
    """Return the bytes to fetch for a delete file: its blob if it is a deletion vector, else all of it."""
    return v3_field(delete_file, "content_size_in_bytes") or delete_file.file_size_in_bytes
