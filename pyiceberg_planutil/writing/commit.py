"""The commit of one snapshot. An operation says what it adds and removes; this retries, commits and cleans up.

- The table changes in one call to the catalog, which requires the branch to be where the operation saw it.
- All attempts have one snapshot id, so at most one lands, however they are delayed or repeated.
- What was sent is never removed. No reload proves that a commit did not land: it may be stale, or come after an expiry.
  The one exception is those of `Commit.files` that only earlier attempts named, once a later one has succeeded.
"""

import logging
import time
from contextlib import suppress
from typing import Any, NoReturn

from pyiceberg.table import Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.errors import CommitConflictError, CommitStateUnknownError
from pyiceberg_planutil.io.catalogs import confirmed, file_io, name_of, send_commit
from pyiceberg_planutil.io.faults import describe, masked
from pyiceberg_planutil.io.waits import pause
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.writing.answers import Answer, meaning_of, refusal
from pyiceberg_planutil.writing.checks import require_catalog, require_writable
from pyiceberg_planutil.writing.data_files import Locations
from pyiceberg_planutil.writing.delete_files import VectorMover
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.manifest_lists import ListRow, manifest_list, with_row_ids
from pyiceberg_planutil.writing.manifests import SnapshotManifests
from pyiceberg_planutil.writing.operation import ChangesOn, FileChanges, SchemaChange
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.retention import branch_is, move_branch, restore_retention
from pyiceberg_planutil.writing.retrying import Retries
from pyiceberg_planutil.writing.summary import summary_of

logger = logging.getLogger(__name__)

_SLOW_PREPARATION = 0.25  # seconds, after which a busy branch has probably moved
_USE_ADDED_SCHEMA = update.SetCurrentSchemaUpdate.model_validate({"schema-id": -1})


class _FailedAttemptError(Exception):
    def __init__(self, answer: Answer, cause: Exception) -> None:
        self.answer = answer
        self.cause = cause


class Commit:
    """One snapshot, and the attempts to add it to a branch. After an error, `run` may be called again."""

    def __init__(self, table: Table, branch: str) -> None:
        """`table` is brought up to date at each load and commit."""
        require_catalog(table)
        self.io = file_io(table)
        self.sent: set[str] = set()
        """The files of the attempts that the catalog has taken, or may yet take."""
        self._table = table
        self._branch = branch
        self._snapshot_id = table.metadata.new_snapshot_id()
        self._attempts: list[Snapshot] = []
        self._is_in_doubt = False
        self._head: Head | None = None
        self._start_afresh()

    def run(self, changes_on: ChangesOn) -> Snapshot | None:
        """Try until the catalog takes the commit, as the table's `commit.retry.*` properties allow.

        Return the snapshot, or None if the operation has found that there is nothing to commit.
        """
        started = time.monotonic()
        try:
            snapshot = self._settle(changes_on)
        finally:
            self.files.abandon(keep=self.sent)
            self._start_afresh()
            if self._table.io is not self.io:
                self._table.io = self.io.newest
        if snapshot is not None:
            self._log(snapshot, time.monotonic() - started)
        return snapshot

    def _start_afresh(self) -> None:
        self.files = NewFiles(self.io)
        """Those of the next `run`, which removes the ones that the table cannot need. An operation may add its own."""
        self._manifests = SnapshotManifests(self._snapshot_id, self.files)
        self._vectors = VectorMover(self.files)

    def _settle(self, changes_on: ChangesOn) -> Snapshot | None:
        retries = Retries(self._table.properties)
        while True:
            started = time.monotonic()
            try:
                return self._attempt(changes_on)
            except _FailedAttemptError as error:
                failed = error
            except Exception as error:
                if not self._is_in_doubt or isinstance(error, CommitConflictError):
                    raise
                self._raise_unknown(error)
            seconds, version = time.monotonic() - started, self._table.metadata_location
            answer = Answer.LOST_RACE if failed.answer is Answer.INVALID and self._has_changed() else failed.answer
            if (wait := retries.wait_after(answer, version, seconds)) is None:
                return self._give_up(answer, failed.cause, retries.is_stuck)
            self._note_retry(retries.failures, wait, failed.cause)
            if not pause(wait):
                return self._give_up(answer, failed.cause)

    def _has_changed(self) -> bool:
        """Tell whether the table has changed since the last load. Some catalogs answer a lost race as a bad request."""
        before = self._table.metadata_location
        with suppress(Exception):
            self._load()
        return self._table.metadata_location != before

    def _give_up(self, answer: Answer, cause: Exception, is_stuck: bool = False) -> Snapshot:
        """Return the snapshot if it has landed after all, or else raise."""
        with suppress(Exception):
            if landed := self._landed(self._load()):
                return landed
        if self._is_in_doubt:
            self._raise_unknown(cause)
        if answer is not Answer.LOST_RACE:
            raise refusal(cause) from cause
        if is_stuck:
            raise CommitConflictError(
                "Cannot commit, because the catalog reported a conflict each time, though the table did not change"
                f" ({describe(cause)}). It is safe to try again."
            ) from cause
        raise CommitConflictError(
            "Cannot commit, because other writers committed first each time (see commit.retry.num-retries and"
            " commit.retry.total-timeout-ms). It is safe to try again."
        ) from cause

    def _attempt(self, changes_on: ChangesOn) -> Snapshot | None:
        is_second_look = False
        while True:
            loaded_at = time.monotonic()
            head = self._load()
            if landed := self._landed(head):
                return landed
            require_writable(self._table)
            if (changes := changes_on(head)) is None:
                return None
            if isinstance(changes, SchemaChange):
                self._change_schema(head, changes)
                continue
            changes = self._vectors.completed(head, changes)
            rows = self._manifests.rows(head, changes)
            # Most of that work is kept, so a second look at the branch is quick, and spares a doomed request.
            if is_second_look or time.monotonic() - loaded_at < _SLOW_PREPARATION:
                return self._send(head, changes, rows)
            is_second_look = True

    def _load(self) -> Head:
        table, loaded = self._table, confirmed(self._table, self.io)
        table.config = loaded.config
        table.metadata, table.metadata_location = loaded.metadata, loaded.metadata_location
        metadata = table.metadata
        self._head = Head(TableView(metadata, metadata.schema(), self.io), self._branch, self._head)
        return self._head

    def _landed(self, head: Head) -> Snapshot | None:
        """Find an earlier attempt in the table. If its snapshot has expired since, its manifests may still show it."""
        if not self._attempts:
            return None
        if self._snapshot_id in head.table.snapshots:
            return head.table.snapshots[self._snapshot_id]
        has_left_manifests = any(manifest.snapshot_id == self._snapshot_id for manifest in head.manifests)
        return self._attempts[-1] if has_left_manifests else None

    def _send(self, head: Head, changes: FileChanges, rows: list[ListRow]) -> Snapshot:
        table, snapshot = self._table, self._write_snapshot(head, changes, rows)
        named = {snapshot.manifest_list, *(row["manifest_path"] for row in rows)}
        named.update(file.file_path for file in changes.added)
        self.sent |= named
        self._attempts.append(snapshot)
        loaded_from = table.metadata_location
        try:
            send_commit(table, _updates(head, self._branch, snapshot, changes), _requirements(head, self._branch))
        except Exception as error:
            answer = meaning_of(error)
            self._is_in_doubt |= answer is Answer.UNKNOWN
            raise _FailedAttemptError(answer, masked(error, self.io.secrets)) from None
        if _has_landed_as(table.metadata, snapshot):
            self.sent -= set(self.files.paths) - named
        restore_retention(table, self.io, self._branch, head.ref, loaded_from)
        return snapshot

    def _change_schema(self, head: Head, change: SchemaChange) -> None:
        """The next load shows whether this has landed, so an unknown outcome leaves the snapshot in no doubt."""
        try:
            send_commit(self._table, _schema_updates(head, change), _requirements(head, self._branch))
        except Exception as error:
            raise _FailedAttemptError(meaning_of(error), masked(error, self.io.secrets)) from None

    def _write_snapshot(self, head: Head, changes: FileChanges, rows: list[ListRow]) -> Snapshot:
        metadata = head.table.metadata
        fields = {
            "snapshot-id": self._snapshot_id,
            "parent-snapshot-id": head.snapshot.snapshot_id if head.snapshot else None,
            "sequence-number": metadata.next_sequence_number(),
            "timestamp-ms": max(time.time_ns() // 10**6, _latest_time(metadata) + 1),
            "manifest-list": Locations(metadata).metadata_file(f"snap-{self._snapshot_id}-", ".avro"),
            "summary": summary_of(head.table, head.snapshot, changes),
            "schema-id": metadata.current_schema_id,
        }
        if metadata.format_version == 3:
            first_row_id = metadata.next_row_id or 0
            rows, taken = with_row_ids(rows, first_row_id)
            fields |= {"first-row-id": first_row_id, "added-rows": taken}
        snapshot = Snapshot.model_validate(fields)
        self.files.write(snapshot.manifest_list, manifest_list(metadata.format_version, snapshot, rows))
        return snapshot

    def _raise_unknown(self, cause: Exception) -> NoReturn:
        raise CommitStateUnknownError(
            f"Cannot tell whether the catalog took snapshot {self._snapshot_id} ({describe(cause)}). It is safe to"
            " try again. Do not remove the new files."
        ) from cause

    def _note_retry(self, attempt: int, wait: float, cause: Exception) -> None:
        table, reason = name_of(self._table), describe(cause)
        figures = {"event": "retry", "subject": table, "attempt": attempt, "wait_seconds": wait, "reason": reason}
        logger.info("Attempt %d to commit to %s failed: %s", attempt, table, reason, extra=figures)

    def _log(self, snapshot: Snapshot, seconds: float) -> None:
        assert snapshot.summary is not None
        figures = {
            "event": "commit",
            "table": name_of(self._table),
            "snapshot_id": snapshot.snapshot_id,
            "operation": snapshot.summary.operation.value,
            "attempts": len(self._attempts),
            "seconds": seconds,
            "summary": dict(snapshot.summary.additional_properties),
        }
        logger.info("Committed snapshot %(snapshot_id)d (%(operation)s) to %(table)s", figures, extra=figures)


def _updates(head: Head, branch: str, snapshot: Snapshot, changes: FileChanges) -> tuple[Any, ...]:
    updates = update.AddSnapshotUpdate(snapshot=snapshot), move_branch(branch, head.ref, snapshot.snapshot_id)
    return (*updates, update.SetPropertiesUpdate(updates=dict(changes.properties))) if changes.properties else updates


def _schema_updates(head: Head, change: SchemaChange) -> tuple[Any, ...]:
    """The properties that change with a schema are those of the name mapping."""
    properties = dict(change.metadata.properties.items() - head.table.metadata.properties.items())
    updates = update.AddSchemaUpdate(schema=change.metadata.schema()), _USE_ADDED_SCHEMA
    return (*updates, update.SetPropertiesUpdate(updates=properties)) if properties else updates


def _requirements(head: Head, branch: str) -> tuple[Any, ...]:
    metadata = head.table.metadata
    return (
        update.AssertTableUUID(uuid=metadata.table_uuid),
        branch_is(branch, head.ref),
        update.AssertCurrentSchemaId.model_validate({"current-schema-id": metadata.current_schema_id}),
    )


def _has_landed_as(metadata: TableMetadata, snapshot: Snapshot) -> bool:
    """A catalog may answer that it has the snapshot's id, when it has an earlier attempt."""
    stored = metadata.snapshot_by_id(snapshot.snapshot_id)
    return stored is not None and stored.manifest_list == snapshot.manifest_list


def _latest_time(metadata: TableMetadata) -> int:
    """Java refuses a table whose times run backwards, as they would after a writer whose clock is ahead."""
    snapshot_times = (entry.timestamp_ms for entry in metadata.snapshot_log[-1:])
    metadata_times = (entry.timestamp_ms for entry in metadata.metadata_log[-1:])
    return max([metadata.last_updated_ms, *snapshot_times, *metadata_times])
