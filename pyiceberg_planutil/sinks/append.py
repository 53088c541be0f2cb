"""Appending each batch to an Iceberg table exactly once."""

from collections.abc import Collection, Sequence

from more_itertools import duplicates_everseen
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.batches import SourceBatch
from pyiceberg_planutil.progress.record import Record
from pyiceberg_planutil.sinks.batch_rows import BatchRows
from pyiceberg_planutil.sinks.once import write_once
from pyiceberg_planutil.writing.columns import GivenColumns
from pyiceberg_planutil.writing.data_files import DataFileWriter, is_of_another_table
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.rows import ArrowStream, check_is_stream
from pyiceberg_planutil.writing.verification import check_files

_ROWS_MUST_BE = "rows must be an Arrow table, a data frame, another Arrow stream or a list of DataFiles"


def append_once(
    table: Table, batch: SourceBatch, rows: ArrowStream | Collection[DataFile], *, follow_schema: bool = False
) -> bool:
    """Append rows to a table, unless that batch of that stream is already there. Return whether this call wrote.

    Call a `MicroBatch`'s `commit()` afterwards. After any error it is safe to call this again, with all the rows.

    Args:
        table: The table to append to. It is refreshed.
        batch: The `MicroBatch` that the rows were made from, or a `SourceBatch` that names them.
        rows: Any Arrow stream whose columns have the table's names, or a list of the files that `FileWriter`s wrote.
            Files that are given are never removed.
        follow_schema: First add to the table the columns that only the rows have. Also rename, drop and promote those
            that a `MicroBatch`'s source has.

    Raises:
        CheckpointError: If skipping or writing the batch would lose or repeat rows.
    """
    given = BatchRows(batch, rows if isinstance(rows, ArrowStream) else _checked_list(rows))
    return write_once(table, batch, given, _Append(given), follow_schema)


class _Append:
    """The operation. Appends do not conflict, so every attempt adds the files of the first."""

    def __init__(self, rows: BatchRows) -> None:
        self._rows = rows
        self._added: Sequence[DataFile] | None = None

    def __call__(self, head: Head, record: Record, files: NewFiles) -> FileChanges:
        if self._added is None:
            self._added = self._data_files(head.table, files)
        for file in self._added:
            _check_fit(file, head.table)
        return FileChanges(Operation.APPEND, self._added)

    def _data_files(self, table: TableView, files: NewFiles) -> Sequence[DataFile]:
        rows, schema = self._rows, table.schema
        if rows.files is not None:
            check_files(table.io, rows.files)
            return rows.files
        convert = GivenColumns(rows.given(schema), schema, schema.fields)
        return DataFileWriter(table.metadata).write((batch for _, batch in rows.read(schema, convert)), files)


def _checked_list(files: Collection[DataFile]) -> list[DataFile]:
    """An iterator is refused, because a second call would find it empty and record a batch with no rows."""
    if not isinstance(files, list | tuple | set | frozenset):
        check_is_stream(files)
    for file in files:
        if not isinstance(file, DataFile):
            raise TypeError(f"{_ROWS_MUST_BE}: a list that holds a {type(file).__name__}")
    for path in duplicates_everseen(file.file_path for file in files):
        raise ValueError(f"The file {redact(path, {})} is given twice")
    return list(files)


def _check_fit(file: DataFile, table: TableView) -> None:
    spec = table.specs.get(getattr(file, "spec_id", -1))
    if file.content != DataFileContent.DATA:
        fault = "is a delete file"
    elif is_of_another_table(file, table.metadata):
        fault = "was written for another table"
    elif spec is None or len(spec.fields) != len(file.partition):
        fault = "does not have the spec_id and the partition of one of the table's partition specs"
    else:
        return
    raise ValueError(f"Cannot append {redact(file.file_path, {})}: it {fault}")
