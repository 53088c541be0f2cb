"""Which of two positions in a stream comes first, as far as a batch of that stream can tell."""

from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.manifests.snapshots import has_expired_past, operation, parent_id
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.batches import StreamBatch
from pyiceberg_planutil.progress.positions import NOTHING_YET, StreamPosition
from pyiceberg_planutil.progress.record import Boundary, Record


def fits_offsets(record: Record, batch: StreamBatch) -> bool:
    """Tell whether a batch lies within the offsets of the range that has its id, or else between those around it."""
    own = Boundary.of(batch.batch_id, False, batch.span.start), Boundary.of(batch.batch_id, True, batch.span.end)
    return all(_are_of_one_run(min(one, other), max(one, other), batch) for one in record.boundaries for other in own)


def repeats_rows(batch: StreamBatch, reached: StreamPosition) -> bool:
    """Tell whether a batch gives rows that another stream of its source gave on its way to a position."""
    start = batch.span.start
    if reached.offset == NOTHING_YET:
        return False
    if reached.offset.snapshot_id == start.offset.snapshot_id:
        if reached.offset.scan_all_files == start.offset.scan_all_files:
            return start.offset.position < reached.offset.position
        return not start.finished
    return start.is_in_first_load or not _snapshots_are_in_order(reached, start, batch)


def skips_rows(batch: StreamBatch, reached: StreamPosition) -> bool:
    """Tell whether rows lie between a position and a batch. A stream that began at "latest" must prove that none do."""
    start, last_read = batch.span.start, reached.offset.snapshot_id
    if last_read == start.offset.snapshot_id:
        return not reached.finished and reached.offset != start.offset
    between = TableView.of(batch.plan.request).ancestry(start.offset.snapshot_id, after=last_read)
    if not between or parent_id(between[0]) != last_read:
        return batch.started_at_latest
    if start.offset.position == 0 and not start.finished:  # The batch has all of that commit.
        between.pop()
    has_files_left = not reached.finished and (batch.started_at_latest or reached.offset.scan_all_files)
    return has_files_left or any(operation(snapshot) != Operation.REPLACE for snapshot in between)


def may_be_of_source(batch: StreamBatch, position: StreamPosition) -> bool:
    """Tell whether a position is at a snapshot of a batch's source, or may be at one that has expired."""
    source = TableView.of(batch.plan.request)
    if position.offset.snapshot_id in source.snapshots:
        return True
    oldest = source.snapshots[min(batch.ancestry, key=batch.ancestry.__getitem__)]
    return has_expired_past(oldest, source.snapshots) and position.sequence_number < (oldest.sequence_number or 1)


def gives_all_rows(batch: StreamBatch) -> bool:
    """Tell whether a stream that begins with this batch gives every row of its source."""
    start = batch.span.start
    is_first_commit = start.offset.position == 0 and batch.ancestry.get(start.offset.snapshot_id) == 0
    return start.is_in_first_load or start.offset == NOTHING_YET or is_first_commit


def _are_of_one_run(earlier: Boundary, later: Boundary, batch: StreamBatch) -> bool:
    """Tell whether two boundaries, in the order of their batch ids, can belong to one run of a checkpoint."""
    if (earlier.batch_id, earlier.is_end) == (later.batch_id, later.is_end):
        return earlier.at.offset == later.at.offset
    if earlier.snapshot_id == later.snapshot_id:
        return earlier.position <= later.position or earlier.scan_all_files != later.scan_all_files
    return _snapshots_are_in_order(earlier.at, later.at, batch)


def _snapshots_are_in_order(earlier: StreamPosition, later: StreamPosition, batch: StreamBatch) -> bool:
    first, second = earlier.offset.snapshot_id, later.offset.snapshot_id
    if later.offset == NOTHING_YET:
        return False
    if first in batch.ancestry and second in batch.ancestry:
        return batch.ancestry[first] < batch.ancestry[second]
    # One has expired, was rolled back, or is newer than the batch.
    if earlier.sequence_number or later.sequence_number:
        return earlier.sequence_number <= later.sequence_number
    return _may_descend(second, first, batch)


def _may_descend(later: int, earlier: int, batch: StreamBatch) -> bool:
    """Format v1 has no sequence numbers, so only the links between the kept snapshots can rule it out."""
    line = {kept.snapshot_id for kept in TableView.of(batch.plan.request).ancestry(later)}
    return not line or earlier in line or earlier not in batch.ancestry
