"""Whether a sink may skip or write a batch. Each rule refuses one way to lose or repeat rows."""

from collections.abc import Sequence
from dataclasses import replace

from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.batches import KnownSink, SourceBatch, StreamBatch
from pyiceberg_planutil.progress.ids import MOST_RANGES
from pyiceberg_planutil.progress.order import fits_offsets, gives_all_rows, may_be_of_source, repeats_rows, skips_rows
from pyiceberg_planutil.progress.record import Record, Source, key_of, keys_in, property_names
from pyiceberg_planutil.progress.rollbacks import START_AFRESH, Rollback, rollback_of


def record_before(table: TableView, identifier: tuple[str, ...], batch: SourceBatch) -> Record | None:
    """Return the record to which a batch may be added, or None if the table has the batch."""
    record = Record.stored(table.metadata, key_of(batch.stream_id))
    if rollback := rollback_of(table, record):
        record = _after_rollback(record, rollback, batch)
    if not isinstance(batch, StreamBatch):
        _check_state(record, batch)
    elif batch.kept_in == "table":
        _check_table_checkpoint(table, record, batch)
    else:
        check_known_sinks(table, identifier, record, batch.sinks.committed)
        _check_offsets(record, batch)
    if batch.batch_id in record.ids:
        return None
    if record.ids.has_forgotten(batch.batch_id):
        raise CheckpointError(
            f"The table can no longer tell whether it has batch {batch.batch_id} of this stream: it knows the latest"
            f" {MOST_RANGES} runs of consecutive ids, and none up to {record.ids.forgotten}. Look in the table, and"
            " write any rows that it lacks under another stream_id"
        )
    return record


def records_after(table: TableView, is_empty: bool, record: Record, batch: SourceBatch) -> list[Record]:
    """Return the record with a batch that it lacks, and then those of the streams that this one replaces."""
    if not isinstance(batch, StreamBatch):
        return [record.with_batch(batch.batch_id, batch.state, None)]
    others = others_of(table, batch.source, record.key) if batch.kept_in else []
    others = [other for other in others if other.ids.ranges]
    is_first = not record.ids.ranges
    if batch.kept_in and not is_empty:
        _check_other_streams(record, others or (_of_unknown_source(table, batch) if is_first else []), batch)
    if is_first:
        record = _begun(table, record, others, batch)
    record = replace(record, source=batch.source, kept_in=batch.kept_in)
    if is_first and is_empty:  # No stream has rows here, so none may keep a new checkpoint from writing its own.
        others = [Record.stored(table.metadata, key) for key in keys_in(table.metadata) if key != record.key]
    replaced = (replace(other, replaced_by=record.key) for other in others)
    return [record.with_batch(batch.batch_id, None, batch.span), *replaced]


def others_of(table: TableView, source: Source, key: str) -> list[Record]:
    """Return the records of the other streams that have given the rows of a source, and were not replaced."""
    metadata = table.metadata
    keys = (other for other in keys_in(metadata) if other != key)
    candidates = (other for other in keys if source.table_uuid in metadata.properties.get(property_names(other)[2], ""))
    records = (Record.stored(metadata, other) for other in candidates)
    same = [record for record in records if record.source and record.source.has_the_rows_of(source)]
    successors = {record.replaced_by for record in same if record.replaced_by}
    # A rollback that takes all of a successor's batches makes the stream before it count again.
    written = {other for other in successors if _what_is_left(table, Record.stored(metadata, other)).ids.ranges}
    return [_what_is_left(table, record) for record in same if record.replaced_by not in written]


def check_known_sinks(
    table: TableView, identifier: tuple[str, ...], record: Record, sinks: Sequence[KnownSink]
) -> None:
    """Refuse a table that lacks what a checkpoint has written to it."""
    name = ".".join(identifier)
    known = next((sink for sink in sinks if sink.table_uuid == str(table.metadata.table_uuid)), None)
    if known is None and any(sink.identifier == identifier for sink in sinks):
        raise CheckpointError(
            f"The table {name} was dropped and created again, and lacks the batches that this stream wrote to it. To"
            " fill it, use a new checkpoint with the default start"
        )
    if known and (record.ids.highest is None or record.ids.highest < known.batch_id):
        raise CheckpointError(
            f"The table {name} was restored to an earlier version, and has lost batch {known.batch_id} of this stream."
            f" {_way_on(record)}"
        )


def check_merge_order(record: Record, batch: SourceBatch) -> None:
    if record.ids.highest is not None and batch.batch_id < record.ids.highest:
        afresh = f", or {START_AFRESH}" if isinstance(batch, StreamBatch) else ""
        raise CheckpointError(
            f"The table has batch {record.ids.highest} of this stream, so merging batch {batch.batch_id} could put"
            f" older rows over newer ones. Merge a stream's batches in order. To go on, pass version= with a column"
            f" that tells which row is newer{afresh}"
        )


def out_of_step(name: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint {name!r} is not where this stream left it: an earlier batch was neither written nor"
        " committed, another consumer has moved it, or its table was rolled back. Call batches() again to go on from"
        " where it is"
    )


def _after_rollback(stored: Record, rollback: Rollback, batch: SourceBatch) -> Record:
    """A checkpoint in the table goes back with it, and so can a source that seeks. One in a folder cannot."""
    record = rollback.record
    if record is None:
        raise rollback.error(stored)
    if isinstance(batch, StreamBatch):
        if batch.kept_in != "table" and not (batch.batch_id in record.ids and fits_offsets(record, batch)):
            raise rollback.error(stored)
    elif stored.ids.highest is not None and batch.batch_id > stored.ids.highest:
        raise CheckpointError(
            f"The table was rolled back, and has lost batches of this stream that came before {batch.batch_id}. Go on"
            f" from SourceBatch.last(), and give the next batch an id of at most {stored.ids.highest}"
        )
    return record


def _check_state(record: Record, batch: SourceBatch) -> None:
    if record.kept_in == "table":
        raise CheckpointError(f"{batch.stream_id!r} is the name of a TableCheckpoint of this table: use another id")
    if batch.batch_id == record.ids.highest and batch.state != record.state:
        raise CheckpointError(
            f"The table has batch {batch.batch_id} of this stream with another state, so another consumer has written"
            " it. Go on from SourceBatch.last()"
        )


def _check_table_checkpoint(table: TableView, record: Record, batch: StreamBatch) -> None:
    [own] = batch.sinks.committed
    if own.table_uuid != str(table.metadata.table_uuid):
        raise CheckpointError(
            f"The checkpoint {batch.stream_id!r} is kept in {'.'.join(own.identifier)}, as it was when batches() was"
            " called, and serves no other table. Give each sink a stream and a TableCheckpoint of its own"
        )
    if batch.batch_id in record.ids:
        is_in_step = fits_offsets(record, batch)
    else:
        is_next = batch.batch_id == record.ids.count
        is_in_step = is_next and (record.position and record.position.offset) == batch.follows
    if not is_in_step:
        raise out_of_step(batch.stream_id)


def _check_offsets(record: Record, batch: StreamBatch) -> None:
    if not fits_offsets(record, batch):
        raise CheckpointError(
            f"The offsets of batch {batch.batch_id} do not fit those of the batches {record.ids} that the table has of"
            " this stream: the checkpoint was restored from a backup, or copied. Stop all its consumers."
            f" {_way_on(record)}"
        )


def _check_other_streams(record: Record, others: Sequence[Record], batch: StreamBatch) -> None:
    """Refuse a stream that would give again what the table has from its source, or would leave a gap after that."""
    reached = [(other, other.position) for other in others if other.position]
    for other, position in sorted(reached, key=lambda pair: _place(pair[0], batch), reverse=True):
        if repeats_rows(batch, position):
            raise CheckpointError(
                f"The table already has rows from the stream {other.key}, up to an offset after the start of batch"
                f" {batch.batch_id}. {_if_unrelated(other)}Its checkpoint was lost or replaced, or both streams are"
                f" running. To write all rows again, {START_AFRESH}. {_way_on(other)}"
            )
    if reached and not record.ids.ranges:
        other, position = max(reached, key=lambda pair: _place(pair[0], batch))
        if skips_rows(batch, position):
            raise CheckpointError(
                f"This new checkpoint starts after commits that the table has not had from the stream {other.key}."
                f" {_if_unrelated(other)}Its checkpoint was lost, or the table restored. To leave those commits out,"
                f" remove the table property {property_names(other.key)[0]}. {_way_on(other)}"
            )


def _if_unrelated(other: Record) -> str:
    if other.source is not None:
        return ""
    return (
        "An earlier release recorded that stream without its source and filter. If it has others than this one, let it"
        f" write one more batch, or if it has ended, remove the table property {property_names(other.key)[0]}. If it"
        " has the same, the following holds. "
    )


def _begun(table: TableView, record: Record, others: Sequence[Record], batch: StreamBatch) -> Record:
    """A stream that goes on after another knows the table's rows and columns as that one did."""
    before = max(others, key=lambda other: _place(other, batch), default=record)
    goes_on = before is not record and before.position is not None and not repeats_rows(batch, before.position)
    if goes_on or not gives_all_rows(batch):
        return replace(record, columns=before.columns, loaded_after=before.loaded_after)
    return replace(record, columns=before.columns, loaded_after=table.metadata.next_sequence_number() - 1)


def _of_unknown_source(table: TableView, batch: StreamBatch) -> list[Record]:
    """Return the records in format version 1 that may be of the batch's source. They name no source and no filter."""
    old = (key for key in keys_in(table.metadata) if property_names(key)[2] not in table.metadata.properties)
    records = (_what_is_left(table, Record.stored(table.metadata, key)) for key in old)
    return [record for record in records if record.position and may_be_of_source(batch, record.position)]


def _what_is_left(table: TableView, stored: Record) -> Record:
    rollback = rollback_of(table, stored)
    return stored if rollback is None else rollback.record or replace(stored, position=None)


def _place(record: Record, batch: StreamBatch) -> tuple[int, int, int]:
    """Order records by how far they have got."""
    if (at := record.position) is None:
        return -1, -1, -1
    return at.sequence_number, batch.ancestry.get(at.offset.snapshot_id, -1), at.offset.position


def _way_on(record: Record) -> str:
    if record.position is None:
        return f"To go on, {START_AFRESH}"
    has_gaps = record.ids.highest is not None and record.ids.count <= record.ids.highest
    condition = (
        f"It has only the batches {record.ids}. If those between had no rows for it, then to" if has_gaps else "To"
    )
    start = record.position.offset.to_json()
    return f"{condition} go on after the last batch that it has, use a new checkpoint and start='{start}'"
