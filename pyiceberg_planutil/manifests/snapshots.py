"""What a snapshot did, and what is known of the table before it."""

from collections.abc import Mapping

from more_itertools import map_reduce
from pyiceberg.table.snapshots import Operation, Snapshot

from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list, summary_count
from pyiceberg_planutil.manifests.table import TableView

_REMOVALS = "deleted-data-files", "removed-delete-files"


def operation(snapshot: Snapshot) -> Operation:
    """A snapshot that does not say what it did may have done anything."""
    return Operation.OVERWRITE if snapshot.summary is None else snapshot.summary.operation


def is_plain_append(snapshot: Snapshot) -> bool:
    others = (summary_count(snapshot, name) for name in (*_REMOVALS, "added-delete-files"))
    return operation(snapshot) == Operation.APPEND and not any(others)


def has_expired_past(oldest: Snapshot, kept: Mapping[int, Snapshot]) -> bool:
    """Tell whether the oldest snapshot of a line had a parent. When pyiceberg expires one, it erases the link too."""
    number = oldest.sequence_number or 0
    total, added, deleted = (summary_count(oldest, f"{n}-data-files") or 0 for n in ("total", "added", "deleted"))
    earlier = sum((snapshot.sequence_number or 0) < number for snapshot in kept.values())
    return oldest.parent_snapshot_id is not None or total + deleted > added or earlier < number - 1


def parent_manifests(table: TableView, snapshot: Snapshot) -> list[Manifest] | None:
    """Return the manifests from before a commit, or None if they expired with its parent."""
    if parent := table.snapshots.get(snapshot.parent_snapshot_id or -1):
        return read_manifest_list(table, parent)
    if not has_expired_past(snapshot, table.snapshots):
        return []
    by_age = map_reduce(read_manifest_list(table, snapshot), lambda m: m.snapshot_id == snapshot.snapshot_id)
    only_added = all(manifest.existing == manifest.deleted == 0 for manifest in by_age.get(True, ()))
    counts_removals = summary_count(snapshot, "total-data-files") is not None
    is_known = only_added and counts_removals and not any(summary_count(snapshot, name) for name in _REMOVALS)
    return by_age.get(False, []) if is_known else None
