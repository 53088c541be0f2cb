"""Commits of snapshots whose manifests are laid out as the caller says."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from more_itertools import map_reduce
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate

from testbed import manifests as m
from testbed.manifests import ContentFile, Entry, Manifest

_TOTALS = {  # Each total of a summary, and the word for what it loses.
    "data-files": "deleted",
    "records": "deleted",
    "delete-files": "removed",
    "position-deletes": "removed",
    "equality-deletes": "removed",
    "files-size": "removed",
}


def commit(
    table: Table,
    operation: str,
    added: Sequence[ContentFile] = (),
    removed: Sequence[ContentFile] = (),
    *,
    manifests: Sequence[Sequence[ContentFile]] | None = None,
    branch: str = "main",
    staged: bool = False,
    snapshot_id: int | None = None,
    timestamp_ms: int | None = None,
) -> Snapshot:
    """Commit a snapshot on top of `branch` (a new branch starts at main), and refresh `table`.

    Args:
        operation: "append", "delete", "overwrite" or "replace".
        manifests: The files of each new manifest, in order; every added file must be among them. An entry is ADDED
            or DELETED if its file is in `added` or `removed`. Otherwise it is EXISTING and leaves its old manifest.
            By default added files get one manifest for each spec and content. Old manifests follow the new ones,
            rewritten if they lose a file.
        staged: Leave the branch where it is.
    """
    parent = table.snapshot_by_name(branch) or table.current_snapshot()
    snapshot_id = secrets.randbits(63) if snapshot_id is None else snapshot_id
    sequence_number = table.metadata.next_sequence_number()
    if manifests is None:
        manifests = list(map_reduce(added, lambda file: (file.spec_id, file.content != m.DATA)).values())
    listed = [
        item if isinstance(item, dict) else m.write_manifest(table, item, snapshot_id, sequence_number)
        for item in _lay_out(table, parent, snapshot_id, added, removed, manifests)
    ]
    snapshot = Snapshot(
        **_assign_row_ids(listed, table.metadata.next_row_id or 0) if table.format_version >= 3 else {},
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent and parent.snapshot_id,
        sequence_number=sequence_number,
        timestamp_ms=timestamp_ms or max(time.time_ns() // 10**6, parent.timestamp_ms + 1 if parent else 0),
        manifest_list=m.write_manifest_list(table, listed, snapshot_id),
        summary=_summary(operation, added, removed, parent),
        schema_id=table.metadata.current_schema_id,
    )
    move = [] if staged else [SetSnapshotRefUpdate(ref_name=branch, type="branch", snapshot_id=snapshot_id)]
    response = table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), *move))
    table.metadata, table.metadata_location = response.metadata, response.metadata_location
    return snapshot


def _lay_out(
    table: Table,
    parent: Snapshot | None,
    snapshot_id: int,
    added: Sequence[ContentFile],
    removed: Sequence[ContentFile],
    layout: Sequence[Sequence[ContentFile]],
) -> list[Manifest | list[Entry]]:
    """Give each manifest of the new snapshot: the entries to write, or an old manifest to keep."""
    entries = {file.key: Entry(m.ADDED, file, snapshot_id) for file in added}
    placed, gone = {file.key for files in layout for file in files}, {file.key for file in removed}
    leaving = (placed - entries.keys()) | gone
    older: list[Manifest | list[Entry]] = []
    for manifest in m.read_manifest_list(table, parent):
        live = {entry.file.key: entry for entry in m.live_entries(table, manifest)} if leaving else {}
        live |= {key: replace(live[key], status=m.DELETED, snapshot_id=snapshot_id) for key in gone & live.keys()}
        entries = live | entries
        if leaving.isdisjoint(live):
            older.append(manifest)
        elif rest := [entry for key, entry in live.items() if key not in placed]:
            older.append(rest)
    return [[entries[file.key] for file in files] for files in layout] + older


def _assign_row_ids(manifests: list[Manifest], first: int) -> dict[str, int]:
    """Number the rows of new data manifests, and give the snapshot's row lineage fields."""
    following = first
    for manifest in manifests:
        if manifest["content"] == m.DATA and manifest.get("first_row_id") is None:
            manifest["first_row_id"] = following
            following += manifest["added_rows_count"] + manifest["existing_rows_count"]
    return {"first-row-id": first, "added-rows": following - first}


def _tally(files: Iterable[ContentFile]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for file in files:
        counts["data-files" if file.content == m.DATA else "delete-files"] += 1
        counts[("records", "position-deletes", "equality-deletes")[file.content]] += file.record_count
        counts["files-size"] += file.content_size_in_bytes or file.file_size_in_bytes
    return counts


def _summary(
    operation: str, added: Iterable[ContentFile], removed: Iterable[ContentFile], parent: Snapshot | None
) -> Summary:
    gained, lost = _tally(added), _tally(removed)
    before = parent.summary.additional_properties if parent and parent.summary else {}
    counts = {f"added-{name}": count for name, count in gained.items()}
    counts |= {f"{_TOTALS[name]}-{name}": count for name, count in lost.items()}
    counts |= {f"total-{name}": int(before.get(f"total-{name}", 0)) + gained[name] - lost[name] for name in _TOTALS}
    return Summary(Operation(operation), **{name: str(count) for name, count in counts.items()})
