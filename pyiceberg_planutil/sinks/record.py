"""A sink's record of the batches that it has. Nothing here does I/O.

The ids of a stream's batches are kept in a table property, which no expiry removes, and which changes in the same
commit as the rows. That commit requires the branch to be where it was when the property was read. So of two commits
of one batch, however they are delayed or repeated, only one can succeed.

A checkpoint that was restored from a backup can give the same id to other rows. So a second property keeps the offsets
at which each range of ids starts and ends. A batch is skipped only if its offsets lie within those of its range, and
written only if they lie outside those of every range.
"""

import json
from typing import NamedTuple

from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.streaming.checkpoint import MAX_PENDING
from pyiceberg_planutil.streaming.offsets import NOTHING_YET, StreamingOffset, StreamPosition
from pyiceberg_planutil.streaming.runner import MicroBatch

_STREAM_ID, _BATCH_ID, _START_OFFSET = "planutil.stream-id", "planutil.batch-id", "planutil.start-offset"


class _Boundary(NamedTuple):
    """The start or the end of a batch. It is stored as a JSON array."""

    batch_id: int
    is_end: bool
    sequence_number: int
    snapshot_id: int
    position: int
    scan_all_files: bool

    @classmethod
    def of(cls, batch_id: int, is_end: bool, at: StreamPosition) -> "_Boundary":
        offset = at.offset
        return cls(batch_id, is_end, at.sequence_number, offset.snapshot_id, offset.position, offset.scan_all_files)

    @property
    def offset(self) -> StreamingOffset:
        return StreamingOffset(self.snapshot_id, self.position, self.scan_all_files)


def summary_of(batch: MicroBatch) -> dict[str, str]:
    """Return what the snapshot of a batch says of it."""
    return {_STREAM_ID: batch.stream_id, _BATCH_ID: str(batch.batch_id), _START_OFFSET: batch.start.to_json()}


def properties_with(table: TableView, batch: MicroBatch) -> dict[str, str] | None:
    """Return the table properties that record one more batch, or None if the table has it."""
    ids_name, offsets_name = (f"planutil.stream.{batch.stream_id}.{name}" for name in ("batch-ids", "offsets"))
    ids = table.metadata.properties.get(ids_name, "")
    recorded = [_Boundary(*fields) for fields in json.loads(table.metadata.properties.get(offsets_name, "[]"))]
    own = [
        _Boundary.of(batch.batch_id, False, batch.span.start),
        _Boundary.of(batch.batch_id, True, batch.span.end),
    ]
    if not all(_are_in_order(min(one, other), max(one, other), batch) for one in recorded for other in own):
        _refuse_rolled_back(table, batch)
        raise CheckpointError(
            f"The offsets of batch {batch.batch_id} do not fit those of the batches {ids} that the table has of this"
            " stream: the checkpoint was restored from a backup, or copied. Stop all its consumers. To go on after the"
            f" table's last batch, use a new checkpoint and start='{recorded[-1].offset.to_json()}'"
        )
    if (new_ids := _with_id(ids, batch.batch_id)) is None:
        _refuse_rolled_back(table, batch)
        return None
    outer = {edge for first, last in _ranges(new_ids) for edge in ((first, False), (last, True))}
    kept = sorted(boundary for boundary in recorded + own if (boundary.batch_id, boundary.is_end) in outer)
    return {ids_name: new_ids, offsets_name: json.dumps(kept, separators=(",", ":"))}


def _are_in_order(earlier: _Boundary, later: _Boundary, batch: MicroBatch) -> bool:
    """Tell whether two boundaries, in the order of their batch ids, can belong to one run of a checkpoint."""
    if (earlier.batch_id, earlier.is_end) == (later.batch_id, later.is_end):
        return earlier.offset == later.offset
    if earlier.snapshot_id == later.snapshot_id:
        return earlier.position <= later.position or earlier.scan_all_files != later.scan_all_files
    if later.offset == NOTHING_YET:
        return False
    if earlier.snapshot_id in batch.ancestry and later.snapshot_id in batch.ancestry:
        return batch.ancestry[earlier.snapshot_id] < batch.ancestry[later.snapshot_id]
    # One has expired, was rolled back, or is newer than the batch.
    if earlier.sequence_number or later.sequence_number:
        return earlier.sequence_number <= later.sequence_number
    source = TableView.of(batch.plan.request)  # Format v1 has no numbers.
    line = {kept.snapshot_id for kept in source.ancestry(later.snapshot_id)}
    return not line or earlier.snapshot_id in line or earlier.snapshot_id not in batch.ancestry


def _refuse_rolled_back(table: TableView, batch: MicroBatch) -> None:
    """Raise if a rollback took this batch or a later one from the table. It leaves the properties as they were."""
    line = table.ancestry(table.metadata.current_snapshot_id)
    live = {snapshot.snapshot_id for snapshot in line}
    oldest_time = line[0].timestamp_ms if line else 0
    lost = []
    for snapshot in table.metadata.snapshots:
        # An older snapshot can be an ancestor to which expiry has cut the link.
        is_rolled_back = snapshot.snapshot_id not in live and snapshot.timestamp_ms > oldest_time
        if is_rolled_back and snapshot.summary is not None and snapshot.summary[_STREAM_ID] == batch.stream_id:
            batch_id = int(snapshot.summary[_BATCH_ID] or 0)
            if batch_id >= batch.batch_id:
                lost.append((batch_id, snapshot.summary[_START_OFFSET]))
    if lost:
        batch_id, start = min(lost)
        raise CheckpointError(
            f"The table was rolled back, and has lost batch {batch_id} of this stream. If it has no later batch"
            f" either, go on with a new checkpoint and start='{start}'"
        )


def _ranges(ids: str) -> list[list[int]]:
    return [[int(end) for end in part.split("-")] for part in ids.split(",") if part]


def _with_id(ids: str, batch_id: int) -> str | None:
    """Add an id to ranges of ids, or return None if it is there. Ranges too old to come again are dropped.

    >>> _with_id("0-4,7-7", 5), _with_id("0-4,6-7", 5), _with_id("0-4", 3), _with_id("0-4", 5000)
    ('0-5,7-7', '0-7', None, '5000-5000')
    """
    ranges = _ranges(ids)
    if any(first <= batch_id <= last for first, last in ranges):
        return None
    ranges = sorted([*ranges, [batch_id, batch_id]])
    if batch_id < (oldest := ranges[-1][1] - MAX_PENDING):
        raise CheckpointError(
            f"The table has batch {ranges[-1][1]} of this stream, and cannot tell if it has {batch_id}"
        )
    merged: list[list[int]] = []
    for first, last in ranges:
        if merged and merged[-1][1] + 1 == first:
            merged[-1][1] = last
        elif last >= oldest:
            merged.append([first, last])
    return ",".join(f"{first}-{last}" for first, last in merged)
