"""Applying each micro-batch to an Iceberg table by key, exactly once."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.spill import Spill, spilling
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.selection import LINEAGE_COLUMNS
from pyiceberg_planutil.sinks.last_changes import LastChanges, key_of
from pyiceberg_planutil.sinks.old_rows import OldRowFinder, row_ids_for
from pyiceberg_planutil.sinks.once import write_once
from pyiceberg_planutil.streaming.runner import MicroBatch
from pyiceberg_planutil.writing.data_files import DataFileWriter
from pyiceberg_planutil.writing.delete_files import DeletedRows, DeleteWriter, own_deletes
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.rows import ArrowStream, GivenRows, check_is_stream


def merge_once(table: Table, batch: MicroBatch, rows: ArrowStream, key: str | Sequence[str] | None = None) -> bool:
    """Apply rows by key, unless that batch of that stream is already there. Return whether this call wrote.

    For each key the last commit decides, and within a commit an INSERT outranks a DELETE. Old rows are removed by
    position deletes, or in format v3 by deletion vectors. All else is as for `append_once`.

    Args:
        table: A table of format v2 or v3. It is refreshed.
        batch: The batch that the rows were made from.
        rows: Any Arrow stream of changes, with `_change_type` and `_change_ordinal`. Rows without those are upserts.
        key: The name of a column, or of several. By default, the table's identifier fields.
    """
    check_is_stream(rows)
    with spilling() as spill:
        merge: _Merge | None = None

        def changes_on(head: Head, files: NewFiles) -> FileChanges:
            nonlocal merge
            merge = merge or _Merge(head.table, rows, key, spill)
            return merge.changes_on(head, files)

        return write_once(table, batch, changes_on)


class _Merge:
    """The operation. Each attempt finds the old rows in its own head, and writes only what that changes."""

    def __init__(self, table: TableView, rows: ArrowStream, key: str | Sequence[str] | None, spill: Spill) -> None:
        if table.metadata.format_version < 2:
            raise UnsupportedError(
                "Merging needs delete files, which format version 1 lacks. To upgrade the table:"
                " table.transaction().upgrade_table_version(2).commit_transaction()"
            )
        self._start = table
        keys = key_of(table, key)
        with GivenRows(rows) as given:
            self._changes = LastChanges(given, table.schema, keys, spill)
        self._finder = OldRowFinder(table.schema, keys, self._changes.keys)
        self._deletes: DeleteWriter | None = None
        self._data_files: list[DataFile] | None = None
        self._row_ids: pa.Array | None = None

    def changes_on(self, head: Head, files: NewFiles) -> FileChanges:
        old_rows = self._finder.find(head)
        self._deletes = self._deletes or DeleteWriter(files)
        deleted = [DeletedRows(old.file, old.positions, old.delete_files) for old in old_rows]
        deletes = self._deletes.write(head, deleted)
        replaced = own_deletes(head, (delete for old in old_rows for delete in old.delete_files))
        has_lineage = head.table.metadata.format_version >= 3
        row_ids = row_ids_for(self._changes.inserted_keys, old_rows) if has_lineage else None
        data_files = self._write_rows(row_ids, files)
        if not deletes:
            return FileChanges(Operation.APPEND, data_files)
        return FileChanges(Operation.OVERWRITE if data_files else Operation.DELETE, [*data_files, *deletes], replaced)

    def _write_rows(self, row_ids: pa.Array | None, files: NewFiles) -> list[DataFile]:
        """An updated row keeps its id. So the rows are written again if another writer has changed those."""
        if row_ids is not None and row_ids.null_count == len(row_ids):
            row_ids = None
        if self._data_files is None or row_ids != self._row_ids:
            writer = DataFileWriter(self._start.metadata, keeps_lineage=row_ids is not None)
            rows = self._changes.inserted_rows()
            self._data_files = writer.write(rows if row_ids is None else _with_lineage(rows, row_ids), files)
            self._row_ids = row_ids
        return self._data_files


def _with_lineage(batches: Iterator[pa.RecordBatch], row_ids: pa.Array) -> Iterator[pa.RecordBatch]:
    """A null takes its value from the commit: a new row id, and the commit's sequence number."""
    row_id, last_updated = (column.name for column in LINEAGE_COLUMNS)
    start = 0
    for batch in batches:
        batch = batch.append_column(row_id, row_ids.slice(start, len(batch)))
        yield batch.append_column(last_updated, pa.nulls(len(batch), pa.int64()))
        start += len(batch)
