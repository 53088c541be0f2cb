"""What makes a sink's write happen once: the record of the batch is in the same commit as the rows."""

from dataclasses import replace
from typing import Protocol

from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH

from pyiceberg_planutil.arguments import flag
from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.batches import SourceBatch, StreamBatch
from pyiceberg_planutil.progress.record import BATCH_ID, START_OFFSET, STREAM_ID, Record, key_of, noted
from pyiceberg_planutil.progress.rules import record_before, records_after
from pyiceberg_planutil.sinks.batch_rows import BatchRows
from pyiceberg_planutil.sinks.fingerprints import Fingerprint, subject_of
from pyiceberg_planutil.sinks.schemas import column_ids, schema_change
from pyiceberg_planutil.writing.commit import Commit
from pyiceberg_planutil.writing.data_files import check_required_columns
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.operation import FileChanges, SchemaChange
from pyiceberg_planutil.writing.output import NewFiles

_FINGERPRINT = "planutil.rows"


class Write(Protocol):
    def __call__(self, head: Head, record: Record, files: NewFiles) -> FileChanges:
        """Return what a batch changes in a head. The `record` has the batch already."""


def write_once(table: Table, batch: SourceBatch, rows: BatchRows, write: Write, follow_schema: bool) -> bool:
    """Commit the changes that `write` gives for the newest head, unless the table has the batch.

    Return whether this call committed. Of the files that `write` creates, those that were never sent are removed.
    """
    if not isinstance(table, Table) or not isinstance(batch, SourceBatch):
        given = f"{type(table).__name__} and {type(batch).__name__}"
        raise TypeError(f"Expected a Table, and a MicroBatch or a SourceBatch, got {given}")
    if flag("follow_schema", follow_schema) and rows.files is not None:
        raise ValueError("follow_schema needs rows: files that a FileWriter wrote have the table's columns already")
    commit = Commit(table, MAIN_BRANCH)

    def changes_on(head: Head) -> FileChanges | SchemaChange | None:
        view, schema = head.table, head.table.schema
        if (before := record_before(view, table.name(), batch)) is None:
            _refuse_other_rows(view, batch, rows)
            return None
        record, *replaced = records_after(view, not head.data_manifests, before, batch)
        if rows.files is None:
            given = rows.given(schema).schema
            if follow_schema and (change := schema_change(table, record, batch, given)):
                return change
            record = replace(record, columns=column_ids(schema, record, batch, given))
        changes = write(head, record, commit.files)
        check_required_columns(changes.added, schema)

        record = record.written_to(view.metadata)
        properties = {
            name: value for one in (record, *replaced) for name, value in one.properties(view.metadata).items()
        }
        summary = record.summary() | _summary_of(batch) | {_FINGERPRINT: str(rows.fingerprint(schema))}
        return replace(changes, summary=summary, properties=properties)

    with rows:
        wrote = commit.run(changes_on) is not None
    if isinstance(batch, StreamBatch):
        batch.sinks.note(table, batch.batch_id)
    return wrote


def _summary_of(batch: SourceBatch) -> dict[str, str]:
    start = {START_OFFSET: batch.span.start.offset.to_json()} if isinstance(batch, StreamBatch) else {}
    return {BATCH_ID: str(batch.batch_id), **start}


def _refuse_other_rows(table: TableView, batch: SourceBatch, rows: BatchRows) -> None:
    """Raise if skipping a batch would drop rows that its first call did not have."""
    written = _fingerprint_in(table, batch)
    if written is None or written.subject != subject_of(batch, table.schema):
        return
    given = rows.fingerprint(table.schema)
    is_second_call = isinstance(batch, StreamBatch) and batch.sinks.has_noted(table.metadata, batch.batch_id)
    if given and given.rows and given.differs_from(written, in_any_column=is_second_call):
        raise CheckpointError(
            f"The table has batch {batch.batch_id} of this stream with other rows: {written.rows:,} were given then,"
            f" and {given.rows:,} now. Make one call for each batch, with all its rows. The table still lacks any that"
            " were not in the first call: write those under a SourceBatch with a stream_id of its own. If this call"
            " only repeats the batch, with values that differ from run to run, go on with the next."
        )


def _fingerprint_in(table: TableView, batch: SourceBatch) -> Fingerprint | None:
    """Return that of a batch's snapshot, unless it has expired."""
    own = key_of(batch.stream_id), str(batch.batch_id)
    for snapshot in reversed(table.ancestry(table.metadata.current_snapshot_id)):
        if (noted(snapshot, STREAM_ID), noted(snapshot, BATCH_ID)) == own:
            text = noted(snapshot, _FINGERPRINT)
            return None if text is None else Fingerprint.parse(text)
    return None
