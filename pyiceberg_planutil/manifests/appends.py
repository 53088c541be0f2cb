"""The manifests in which the appends of a line of history added their files."""

from collections.abc import Sequence
from ctypes import c_int64
from dataclasses import replace

from more_itertools import map_reduce
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.errors import HistoryError, argument
from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list, summary_count
from pyiceberg_planutil.manifests.snapshots import is_first_replace, parent_manifests
from pyiceberg_planutil.manifests.table import TableView


class WrittenManifests:
    """The data manifests that each append of a line (oldest first) wrote, from as few manifest lists as can be."""

    def __init__(self, table: TableView, line: Sequence[Snapshot]) -> None:
        self._table = table
        self._line = line

    def by(self, snapshot: Snapshot) -> list[Manifest]:
        """Return the manifests in the order of the snapshot's own list, to be read with `added_only`."""
        if is_first_replace(snapshot):
            return _all_manifests(self._table, snapshot)
        if snapshot is not self._line[-1] and snapshot.snapshot_id in self._proven:
            return _confirmed(snapshot, self._proven[snapshot.snapshot_id])
        return _from_own_list(self._table, snapshot)

    @cached_property
    def _proven(self) -> dict[int, list[Manifest]]:
        return _proven_by_last_list(self._table, self._line)


def _all_manifests(table: TableView, snapshot: Snapshot) -> list[Manifest]:
    """Return the manifests of a table's first snapshot, all of whose files are new however they are marked."""
    manifests = read_manifest_list(table, snapshot)
    if any(not manifest.is_data and manifest.live_files != 0 for manifest in manifests):
        raise _unknown_rows(snapshot, "has delete files that its summary does not count")
    return _confirmed(snapshot, [_as_all_added(manifest) for manifest in manifests if manifest.is_data])


def _from_own_list(table: TableView, snapshot: Snapshot) -> list[Manifest]:
    """Return the manifests that have the snapshot's id or, if those lack some of its files, that its parent lacks."""
    manifests = [manifest for manifest in read_manifest_list(table, snapshot) if manifest.is_data]
    own = [manifest for manifest in manifests if manifest.snapshot_id == _id_in_manifests(snapshot)]
    expected = summary_count(snapshot, "added-data-files")
    if not expected or any(manifest.added is None for manifest in own) or _added_files(own) > expected:
        return own
    if _added_files(own) == expected:
        return _confirmed(snapshot, own)

    before = parent_manifests(table, snapshot)
    old_paths = {manifest.path for manifest in before or ()}
    new = own if before is None else [manifest for manifest in manifests if manifest.path not in old_paths]
    if _added_files(new) == expected:
        return _confirmed(snapshot, new)
    if _added_files(new) == _added_files(own) > 0:  # it is the summary that is wrong
        return own
    if sum(manifest.live_files or 0 for manifest in new) == expected:
        return _confirmed(snapshot, list(map(_as_all_added, new)))
    raise _unknown_rows(snapshot, f"added {expected:,} data files by its summary, but its manifests do not tell which")


def _proven_by_last_list(table: TableView, line: Sequence[Snapshot]) -> dict[int, list[Manifest]]:
    """Return what each snapshot wrote, by its id, for as much of the line as its last manifest list proves.

    A later list keeps a snapshot's manifests until they are merged or rewritten. If the files in those that are no
    younger than the snapshot add up to its recorded total, none is gone. Their order is not kept, so a snapshot
    that wrote several is left out. So is one whose manifest got its row ids later, after an upgrade to format v3.
    """
    manifests = [manifest for manifest in read_manifest_list(table, line[-1]) if manifest.is_data]
    by_writer = map_reduce(manifests, lambda manifest: manifest.snapshot_id)
    proven: dict[int, list[Manifest]] = {}
    if any(manifest.live_files is None for manifest in manifests):
        return proven

    total = sum(manifest.live_files or 0 for manifest in manifests)
    for snapshot in reversed(line):
        own = [manifest for manifest in by_writer.get(snapshot.snapshot_id, ()) if manifest.live_files]
        if len(own) == 1 and total == summary_count(snapshot, "total-data-files"):
            got_row_ids_later = snapshot.first_row_id is None and own[0].first_row_id is not None
            if own[0].added == summary_count(snapshot, "added-data-files") and not got_row_ids_later:
                proven[snapshot.snapshot_id] = own
        total -= sum(manifest.live_files or 0 for manifest in own)
    return proven


def _id_in_manifests(snapshot: Snapshot) -> int:
    """Return a snapshot's id as a long. A writer that draws unsigned ids can put a larger one in the table's JSON."""
    return c_int64(snapshot.snapshot_id).value


def _added_files(manifests: Sequence[Manifest]) -> int:
    return sum(manifest.added or 0 for manifest in manifests)


def _as_all_added(manifest: Manifest) -> Manifest:
    return replace(manifest, added=manifest.live_files, existing=0)


def _confirmed(snapshot: Snapshot, manifests: Sequence[Manifest]) -> list[Manifest]:
    return [replace(m, snapshot_id=_id_in_manifests(snapshot), is_added_count_confirmed=True) for m in manifests]


def _unknown_rows(snapshot: Snapshot, fault: str) -> HistoryError:
    return HistoryError(
        f"Snapshot {snapshot.snapshot_id} {fault}. Read the table's current rows again, in place of any copy:"
        " in a stream, with a new checkpoint and " + argument("start", "snapshot") + "."
    )
