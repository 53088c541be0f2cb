"""What a snapshot did, and what is known of the table before it."""

from collections.abc import Mapping

from pyiceberg.table.snapshots import Operation, Snapshot

from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list, summary_count
from pyiceberg_planutil.manifests.table import TableView

_REMOVALS = "deleted-data-files", "removed-delete-files"
_CHANGE_COUNTS = "added-", "deleted-", "removed-", "manifests-", "changed-"
_NO_PARENT = -1  # as ClickHouse writes it


def parent_id(snapshot: Snapshot) -> int | None:
    """Return the id of the parent that a snapshot names. When pyiceberg expires a parent, it erases this link too."""
    return None if snapshot.parent_snapshot_id == _NO_PARENT else snapshot.parent_snapshot_id


def operation(snapshot: Snapshot) -> Operation:
    """Return what a snapshot did to the rows. One that does not say may have done anything."""
    if snapshot.summary is None:
        return Operation.OVERWRITE
    if is_first_replace(snapshot):
        has_deletes = summary_count(snapshot, "total-delete-files") or summary_count(snapshot, "added-delete-files")
        return Operation.OVERWRITE if has_deletes else Operation.APPEND
    return snapshot.summary.operation


def is_first_replace(snapshot: Snapshot) -> bool:
    """Tell whether a table begins with this `replace`, as BigQuery's do. It replaced nothing, so its rows are new."""
    if parent_id(snapshot) is not None or snapshot.summary is None or snapshot.summary.operation != Operation.REPLACE:
        return False
    if _counts_earlier_files(snapshot):
        return False
    is_first_commit = (snapshot.sequence_number or 0) <= 1
    return is_first_commit or bool(summary_count(snapshot, "total-data-files"))


def is_plain_append(snapshot: Snapshot) -> bool:
    """Tell whether a snapshot added data files and did nothing else."""
    other_changes = (summary_count(snapshot, name) for name in (*_REMOVALS, "added-delete-files"))
    return operation(snapshot) == Operation.APPEND and not any(other_changes)


def has_expired_past(oldest: Snapshot, kept: Mapping[int, Snapshot]) -> bool:
    """Tell whether the oldest snapshot of a line had a parent, by its link, its counts or its sequence number."""
    if parent_id(oldest) is not None or _counts_earlier_files(oldest):
        return True
    number = oldest.sequence_number or 0
    earlier_snapshots = sum((snapshot.sequence_number or 0) < number for snapshot in kept.values())
    return earlier_snapshots < number - 1


def parent_manifests(table: TableView, snapshot: Snapshot) -> list[Manifest] | None:
    """Return the manifests from before a commit, or None if they expired with its parent."""
    if parent := table.parent_of(snapshot):
        return read_manifest_list(table, parent)
    if not has_expired_past(snapshot, table.snapshots):
        return []
    manifests = read_manifest_list(table, snapshot)
    own = [manifest for manifest in manifests if manifest.snapshot_id == snapshot.snapshot_id]
    if not _only_added(snapshot, own):
        return None
    return [manifest for manifest in manifests if manifest.snapshot_id != snapshot.snapshot_id]


def _only_added(snapshot: Snapshot, own: list[Manifest]) -> bool:
    """Tell whether a snapshot's summary and its own manifests prove that it did no more than add those."""
    has_counts = summary_count(snapshot, "total-data-files") is not None
    if not has_counts or any(summary_count(snapshot, name) for name in _REMOVALS):
        return False
    if not all(manifest.existing == manifest.deleted == 0 for manifest in own):
        return False
    summarized = sum(summary_count(snapshot, name) or 0 for name in ("added-data-files", "added-delete-files"))
    return sum(manifest.added or 0 for manifest in own) >= summarized


def _counts_earlier_files(snapshot: Snapshot) -> bool:
    """Tell whether a snapshot's summary counts data files that it did not add."""
    total = summary_count(snapshot, "total-data-files") or 0
    deleted = summary_count(snapshot, "deleted-data-files") or 0
    added = summary_count(snapshot, "added-data-files")
    if added is None and _gives_totals_only(snapshot):
        return False
    return total + deleted > (added or 0)


def _gives_totals_only(snapshot: Snapshot) -> bool:
    """Tell whether a snapshot may be a table's first, written by a `replace` that counts no change of any kind."""
    summary = snapshot.summary
    if summary is None or summary.operation != Operation.REPLACE or (snapshot.sequence_number or 0) > 1:
        return False
    return not any(name.startswith(_CHANGE_COUNTS) for name in summary.additional_properties)
