"""A stream's progress in its sink: the record of batches that the sink keeps anyway.

Nothing is stored when a batch is handed out. The sink takes a batch only if the record stands where the batch begins,
so a batch that was not written may come again with another range, and consumers need not take the checkpoint over.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Lock

from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.errors import CheckpointError, HistoryError
from pyiceberg_planutil.io.catalogs import confirmed, name_of
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.batches import KnownSink, KnownSinks, StreamBatch, check_stream_id, view_of
from pyiceberg_planutil.progress.positions import StreamingOffset, StreamPosition
from pyiceberg_planutil.progress.record import Record, Source, key_of
from pyiceberg_planutil.progress.rollbacks import START_AFRESH, current_record
from pyiceberg_planutil.progress.rules import others_of, out_of_step
from pyiceberg_planutil.sinks.append import append_once
from pyiceberg_planutil.streaming.checkpoint import MAX_PENDING, Batch, State, log_commit, require_same_stream
from pyiceberg_planutil.streaming.offsets import Start
from pyiceberg_planutil.streaming.planner import OffsetPlanner
from pyiceberg_planutil.writing.checks import require_catalog
from pyiceberg_planutil.writing.commit import Commit
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.operation import FileChanges


@dataclass(frozen=True, repr=False)
class TableCheckpoint:
    """A `checkpoint=` that keeps a stream's progress in its sink, in the same commit as each batch's rows.

    Args:
        table: The table that `append_once` or `merge_once` writes the batches to. It serves no other.
        name: Any text. It tells this stream from the table's others, and is the batches' `stream_id`.
    """

    table: Table
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.table, Table):
            raise TypeError(f"Expected the sink, a pyiceberg Table, got {type(self.table).__name__}")
        require_catalog(self.table)
        check_stream_id("name", self.name)

    def __repr__(self) -> str:
        return f"TableCheckpoint({name_of(self.table)}, {self.name!r})"


class OpenTableCheckpoint:
    def __init__(
        self, checkpoint: TableCheckpoint, offsets: OffsetPlanner, start: Start, initial: Callable[[], State]
    ) -> None:
        """Read a checkpoint. A new one goes on after a folder's stream into the table, or else is `initial()`."""
        self._checkpoint = checkpoint
        self._source = source = offsets.source
        self._lock = Lock()
        table = view_of(confirmed(checkpoint.table))
        state = stored_state(table, checkpoint.name)
        self._reached = state.committed.offset if state else None
        """Where the record stands once the batches that were handed out are written."""
        self._handed_out = state.next_batch_id if state else 0
        self._sinks = KnownSinks((KnownSink(checkpoint.table.name(), str(table.metadata.table_uuid), -1),))
        if state:
            require_same_stream(state, source, repr(checkpoint.name))
            self.state = state
            return
        adopted = _end_of_folder_stream(table, source, key_of(checkpoint.name), start)
        if adopted:
            _require_history(offsets, adopted)
        self.state = replace(initial(), stream_id=checkpoint.name)
        if adopted or start == "latest":  # Another run would start elsewhere.
            self.skip_to(adopted or self.state.committed)

    def begin(self, batch: Batch) -> Batch:
        with self._lock:
            follows, self._reached = self._reached, batch.span.end.offset
            self._handed_out = batch.batch_id + 1
            self._sinks.written.pop(batch.batch_id - MAX_PENDING, None)  # for a consumer that never commits
        return replace(batch, kept_in="table", sinks=self._sinks, follows=follows)

    def commit(self, batch: StreamBatch) -> None:
        """Record a batch for which no sink was called here. One that a sink has written is recorded already."""
        with self._lock:
            if batch.batch_id < self.state.next_batch_id:
                return
            if batch.batch_id not in self._sinks.written:
                append_once(self._checkpoint.table, batch, [])
            self._sinks.written.pop(batch.batch_id, None)
            self.state = replace(self.state, committed=batch.span.end, next_batch_id=batch.batch_id + 1)
            log_commit(self.state, repr(self._checkpoint))

    def skip_to(self, position: StreamPosition) -> None:
        with self._lock:
            last = self._handed_out - 1
            is_pending = last >= self.state.next_batch_id and last not in self._sinks.written
            if is_pending or position.offset == self._reached:
                return
            Commit(self._checkpoint.table, MAIN_BRANCH).run(lambda head: self._moving(head, position))
            self._reached = position.offset
            self.state = replace(self.state, committed=position)

    def _moving(self, head: Head, position: StreamPosition) -> FileChanges | None:
        """The operation. It adds a snapshot with no files, so that it races and rolls back as a batch does."""
        record = current_record(head.table, key_of(self._checkpoint.name))
        if record.position == position:
            return None
        if (record.ids.count, record.position and record.position.offset) != (self._handed_out, self._reached):
            raise out_of_step(self._checkpoint.name)
        moved = replace(record, position=position, source=self._source, kept_in="table")
        moved = moved.written_to(head.table.metadata)
        return FileChanges(Operation.APPEND, summary=moved.summary(), properties=moved.properties(head.table.metadata))


def stored_state(table: TableView, name: str) -> State | None:
    """Return the state that a version of the sink holds, or None if the checkpoint is new."""
    record = current_record(table, key_of(name))
    if record.kept_in != "table" and record.ids.ranges:
        raise CheckpointError(
            f"{name!r} is the id of a stream of the table that is no TableCheckpoint: use another name"
        )
    if record.source is None or record.position is None:
        return None
    table_uuid, branch, changes, _ = record.source
    return State(table_uuid, branch, record.position, record.ids.count, changes=changes, stream_id=name)


def _end_of_folder_stream(table: TableView, source: Source, key: str, start: Start) -> StreamPosition | None:
    """Return where the same stream stands in the table, if a folder kept it and the table has all its batches."""
    others = others_of(table, source, key)
    if isinstance(start, StreamingOffset) or len(others) != 1 or not _is_whole_folder_stream(others[0], source):
        return None
    was_emptied = start == "snapshot" and not Head(table, MAIN_BRANCH).data_manifests
    return None if was_emptied else others[0].position


def _require_history(offsets: OffsetPlanner, position: StreamPosition) -> None:
    """A folder also moves past commits with no rows, so it may go on where the table's last batch cannot."""
    try:
        offsets.ask(lambda timeline: timeline.history.locate(position), refresh=True)
    except HistoryError as error:
        raise CheckpointError(
            "The source no longer has the commits after the last batch that a folder's stream wrote to this table. Let"
            " that stream commit all its batches, and pass the offset that planutil status then shows as start. If the"
            f" folder is lost, {START_AFRESH}"
        ) from error


def _is_whole_folder_stream(record: Record, source: Source) -> bool:
    return record.kept_in == "folder" and record.source == source and record.ids.highest == record.ids.count - 1
