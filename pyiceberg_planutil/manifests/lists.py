"""Manifest lists, checked against the totals of their snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat

import pyarrow as pa
from pyiceberg.manifest import ManifestContent
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.storage import read_whole, threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.flat import AvroFile, column, decode_by_schema, flat_schema
from pyiceberg_planutil.manifests.table import TableView

_REQUIRED = ("manifest_path", "manifest_length", "partition_spec_id")
_ZERO_IN_V1 = ("content", "sequence_number", "min_sequence_number")
_COUNTS = (
    "added_files_count",
    "existing_files_count",
    "deleted_files_count",
    "added_rows_count",
    "existing_rows_count",
    "deleted_rows_count",
)
_COLUMNS = (*_REQUIRED, *_ZERO_IN_V1, "added_snapshot_id", *_COUNTS, "first_row_id")  # in the order of `Manifest`
_ENCRYPTED_MAGIC = b"AGS1"


@dataclass(slots=True)
class Manifest:
    """One row of a manifest list. Format v1 may leave the counts out."""

    path: str
    length: int
    spec_id: int
    content: int
    sequence_number: int
    min_sequence_number: int
    snapshot_id: int
    added: int | None
    existing: int | None
    deleted: int | None
    added_rows: int | None
    existing_rows: int | None
    deleted_rows: int | None
    first_row_id: int | None
    """None for delete manifests, and in snapshots from before format v3."""
    summaries: pa.Array | None = field(repr=False, compare=False)
    """The partition summaries of all the manifests that were decoded together. This one's are at `row`."""
    row: int = field(compare=False)
    is_miscounted: bool = False
    """Whether the rows that its list counts differ from the snapshot's total."""
    is_added_count_confirmed: bool = False
    """Whether its snapshot's summary confirms `added`. Those files are then that snapshot's, whatever id they have."""

    @property
    def is_data(self) -> bool:
        return self.content == ManifestContent.DATA

    @property
    def live_files(self) -> int | None:
        return None if self.added is None or self.existing is None else self.added + self.existing

    @property
    def live_rows(self) -> int | None:
        return None if self.added_rows is None or self.existing_rows is None else self.added_rows + self.existing_rows


def read_manifest_list(table: TableView, snapshot: Snapshot) -> list[Manifest]:
    return read_manifest_lists(table, [snapshot])[0]


def read_manifest_lists(table: TableView, snapshots: Sequence[Snapshot]) -> list[list[Manifest]]:
    """Return the manifests of each snapshot. Small lists cost much less together than one by one."""
    lists = _read_unchecked(table, snapshots)
    for snapshot, manifests in zip(snapshots, lists, strict=True):
        with naming_file(snapshot.manifest_list, table.io.properties):
            for content in ManifestContent:
                _require_whole(table, snapshot, manifests, content)
        rows = [manifest.live_rows for manifest in manifests if manifest.is_data]
        if None not in rows and miscounts_rows(snapshot, sum(filter(None, rows))):
            for manifest in manifests:
                manifest.is_miscounted = True
    return lists


def summary_count(snapshot: Snapshot, name: str) -> int | None:
    """Return one of the optional counts in a snapshot's summary."""
    count = None if snapshot.summary is None else snapshot.summary[name]
    return int(count) if count and count.isdecimal() else None


def miscounts_rows(snapshot: Snapshot, rows: int) -> bool:
    """Tell whether a snapshot's summary has another total than the rows of its data files."""
    return summary_count(snapshot, "total-records") not in (None, rows)


def _read_unchecked(table: TableView, snapshots: Sequence[Snapshot]) -> list[list[Manifest]]:
    paths = [snapshot.manifest_list for snapshot in snapshots]
    threads = threads_for(paths[0]) if paths else 1
    files = list(map_in_order(lambda path: _fetch(table, path), paths, threads))

    def decode(numbers: list[int]) -> list[list[Manifest]]:
        with naming_file(paths[numbers[0]], table.io.properties):
            return _decode(table, [snapshots[n] for n in numbers], [files[n] for n in numbers])

    return decode_by_schema(files, decode)


def _fetch(table: TableView, path: str) -> AvroFile:
    with naming_file(path, table.io.properties):
        data = read_whole(table.io, path)
        if data.startswith(_ENCRYPTED_MAGIC):
            raise UnsupportedError(f"Encrypted manifest lists are not supported: {path}")
        return AvroFile.parse(data)


def _decode(table: TableView, snapshots: Sequence[Snapshot], files: Sequence[AvroFile]) -> list[list[Manifest]]:
    """Decode the manifest lists of some snapshots, which have one Avro schema."""
    rows = sum(file.rows for file in files)
    decoded = flat_schema(files[0].header.schema).decode(files, [*_COLUMNS, "partitions", "key_metadata"])
    if any(column(decoded, "key_metadata", pa.binary(), rows).drop_null().to_pylist()):
        raise UnsupportedError(f"Encrypted manifests are not supported: {snapshots[0].manifest_list} lists some")

    columns = []
    for name in _COLUMNS:
        values = column(decoded, name, pa.string() if name == "manifest_path" else pa.int64(), rows)
        if values.null_count and name in _REQUIRED:
            raise ValueError(f"a manifest in it has no {name}")
        if values.null_count and name in _ZERO_IN_V1:
            values = values.fill_null(0)
        columns.append(values.to_pylist())

    manifests = map(Manifest, *columns, repeat(decoded.get("partitions")), range(rows))
    lists = [list(islice(manifests, file.rows)) for file in files]
    for snapshot, listed in zip(snapshots, lists, strict=True):
        _check_and_complete(table, snapshot, listed)
    return lists


def _check_and_complete(table: TableView, snapshot: Snapshot, manifests: Sequence[Manifest]) -> None:
    for manifest in manifests:
        if manifest.spec_id not in table.specs:
            raise ValueError(f"the table has no partition spec {manifest.spec_id}")
        if manifest.content not in (ManifestContent.DATA, ManifestContent.DELETES):
            raise UnsupportedError(f"Manifest content {manifest.content} is not supported: {snapshot.manifest_list}")
        if not (manifest.added or manifest.existing or manifest.deleted) or (manifest.live_files or 0) < 0:
            manifest.added = manifest.existing = None  # its writer did not count
        if manifest.snapshot_id is None:
            manifest.snapshot_id = snapshot.snapshot_id


def _require_whole(table: TableView, snapshot: Snapshot, listed: Sequence[Manifest], content: ManifestContent) -> None:
    """Raise if the list was cut between two Avro blocks, which only the snapshot's totals can show.

    Some writers keep wrong totals. So a total counts only if it follows from the parent's and the commit's own counts,
    and then only for more files than the parent was missing.
    """
    missing = _missing_files(snapshot, listed, content)
    if not missing:
        return
    manifests = [manifest for manifest in listed if manifest.content == content]
    parent = table.parent_of(snapshot)
    if (listed or parent) and not _total_follows(snapshot, parent, manifests, content):
        return
    missing_in_parent = _missing_files(parent, _read_unchecked(table, [parent])[0], content) if parent else 0
    if missing <= missing_in_parent:
        return
    missing -= sum(_uncounted_entries(table, manifest) for manifest in manifests)
    if missing > missing_in_parent:
        total, kind = _total_files(snapshot, content), _kind(content)
        raise EOFError(f"it is cut short: it lacks {missing:,} of the {total:,} {kind} files that its snapshot counts")


def _missing_files(snapshot: Snapshot, listed: Sequence[Manifest], content: ManifestContent) -> int:
    """Return how many more files a snapshot counts than its manifest list does, if it counts more rows too."""
    manifests = [manifest for manifest in listed if manifest.content == content]
    listed_files = [manifest.live_files for manifest in manifests]
    if None in listed_files:
        return 0
    is_data = content == ManifestContent.DATA
    names = ["total-records"] if is_data else ["total-position-deletes", "total-equality-deletes"]
    total_rows = [count for name in names if (count := summary_count(snapshot, name)) is not None]
    if total_rows and sum(total_rows) <= sum(manifest.live_rows or 0 for manifest in manifests):
        return 0
    return max(_total_files(snapshot, content) - sum(filter(None, listed_files)), 0)


def _total_follows(
    snapshot: Snapshot, parent: Snapshot | None, manifests: Sequence[Manifest], content: ManifestContent
) -> bool:
    """Tell whether a snapshot's total of files is its parent's, plus what it added, less what it removed."""
    before = _total_files(parent, content) if parent else 0
    added = summary_count(snapshot, f"added-{_kind(content)}-files") or 0
    removed_name = "deleted-data-files" if content == ManifestContent.DATA else "removed-delete-files"
    marked_deleted = sum(m.deleted or 0 for m in manifests if m.snapshot_id == snapshot.snapshot_id)
    removed = max(summary_count(snapshot, removed_name) or 0, marked_deleted)
    return _total_files(snapshot, content) == before + added - removed


def _uncounted_entries(table: TableView, manifest: Manifest) -> int:
    """Return how many more entries a manifest has than its list says."""
    with naming_file(manifest.path, table.io.properties):
        entries = AvroFile.parse(read_whole(table.io, manifest.path)).rows
    return entries - (manifest.deleted or 0) - (manifest.live_files or 0)


def _total_files(snapshot: Snapshot, content: ManifestContent) -> int:
    return summary_count(snapshot, f"total-{_kind(content)}-files") or 0


def _kind(content: ManifestContent) -> str:
    return "data" if content == ManifestContent.DATA else "delete"
