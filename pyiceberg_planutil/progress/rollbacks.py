"""The record of the batches that a table has now, though a rollback may have taken some."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.manifests.snapshots import has_expired_past
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.expired import with_ancestors_since
from pyiceberg_planutil.progress.ids import BatchIds
from pyiceberg_planutil.progress.record import (
    BATCH_ID,
    START_OFFSET,
    STREAM_ID,
    Boundary,
    Progress,
    Record,
    noted,
    order_of,
    progress_at,
)

START_AFRESH = (
    "use a new table, or empty the table if all its rows can be written again, and give every stream that writes to it"
    " a new checkpoint with the default start"
)


class Rollback(NamedTuple):
    record: Record | None
    """What is left of the record, if the snapshots that are kept tell."""
    lost: dict[int, str | None]
    """The start of each lost batch whose snapshot has not expired, by its id."""

    def error(self, stored: Record) -> CheckpointError:
        """Return the error for a stream that cannot go back by itself."""
        first = min(self.lost, default=None)
        what = "batches" if first is None else f"batch {first}"
        cause = f"The table was rolled back, and has lost {what} of this stream."
        if stored.position is None:
            return CheckpointError(f"{cause} Write what the table lacks under a new stream_id")
        if start := self._start(first):
            return CheckpointError(f"{cause} To write that again, use a new checkpoint and start='{start}'")
        return CheckpointError(f"{cause} To go on, {START_AFRESH}")

    def _start(self, first_lost: int | None) -> str | None:
        """Return the offset after which the table has nothing, and before which it has lost nothing."""
        left = self.record
        if left is None or left.ids.highest is None or left.position is None:
            return None if first_lost is None else self.lost[first_lost]
        has_lost_only_the_last = first_lost is None or first_lost > left.ids.highest
        return left.position.offset.to_json() if has_lost_only_the_last else None


def current_record(table: TableView, key: str) -> Record:
    """Return the record of the batches that the table has now, or raise if it cannot tell."""
    stored = Record.stored(table.metadata, key)
    if (rollback := rollback_of(table, stored)) is None:
        return stored
    if rollback.record is None:
        raise rollback.error(stored)
    return rollback.record


def rollback_of(table: TableView, stored: Record) -> Rollback | None:
    """Return what a rollback has done to a stream, or None if the table still builds on the stream's last snapshot."""

    def is_own(snapshot: Snapshot) -> bool:
        return noted(snapshot, STREAM_ID) == stored.key

    written_at = stored.written_at
    if written_at is None and stored.ids.ranges:
        written_at = max(map(order_of, filter(is_own, table.metadata.snapshots)), default=None)
    if written_at is None:
        return None
    line = table.ancestry(table.metadata.current_snapshot_id)
    if not any(map(is_own, reversed(line))):
        table = with_ancestors_since(table, written_at)
        line = table.ancestry(table.metadata.current_snapshot_id)
    last_kept = next(filter(is_own, reversed(line)), None)
    if not _has_lost(table, line, last_kept, written_at):
        return None

    live = {snapshot.snapshot_id for snapshot in line}
    since = order_of(last_kept or line[0]) if last_kept or _has_past(table, line) else (0, 0)
    gone = [s for s in table.metadata.snapshots if s.snapshot_id not in live and order_of(s) > since and is_own(s)]
    lost = {int(number): noted(s, START_OFFSET) for s in gone if (number := noted(s, BATCH_ID))}
    if last_kept is not None:
        progress = progress_at(last_kept)
    else:
        progress = None if _has_past(table, line) else Progress(None, 0, None, None)
    if progress is None and not any(s.parent_snapshot_id in live for s in gone):
        return Rollback(None, {})  # An earlier batch may be lost too.
    return Rollback(progress and _as_of(stored, progress, set(lost)), lost)


def _has_lost(
    table: TableView, line: Sequence[Snapshot], last_kept: Snapshot | None, written_at: tuple[int, int]
) -> bool:
    if not line or order_of(last_kept or line[0]) < written_at:
        return True
    # CREATE OR REPLACE begins a new line of snapshots. In format v1 an expiry can look the same.
    return last_kept is None and bool(line[0].sequence_number) and not _has_past(table, line)


def _has_past(table: TableView, line: Sequence[Snapshot]) -> bool:
    return bool(line) and has_expired_past(line[0], table.snapshots)


def _as_of(stored: Record, progress: Progress, lost: set[int]) -> Record:
    record = replace(stored, state=progress.state, position=progress.position)
    highest = progress.highest
    if highest is None:
        return replace(record, ids=BatchIds(), boundaries=(), loaded_after=None)
    ids = stored.ids.keeping(highest, lost)
    if ids.count != progress.batches or highest not in ids:  # A lower id came later, and its snapshot has expired.
        ids = BatchIds(((highest, highest),), forgotten=highest - 1)
    ends = [Boundary.of(highest, True, progress.position)] if progress.position else []
    return replace(record, ids=ids).with_boundaries(*ends)
