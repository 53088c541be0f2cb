"""Manifest lists, and how far the totals of their snapshots bear them out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

import pyarrow as pa
from pyiceberg.manifest import ManifestContent
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.storage import read_whole
from pyiceberg_planutil.manifests.flat import AvroFile, column, flat_schema
from pyiceberg_planutil.manifests.table import TableView

_REQUIRED = ("manifest_path", "manifest_length", "partition_spec_id")
_ZERO_IN_V1 = ("content", "sequence_number")
_COUNTS = (
    "added_files_count",
    "existing_files_count",
    "deleted_files_count",
    "added_rows_count",
    "existing_rows_count",
)
_COLUMNS = (*_REQUIRED, *_ZERO_IN_V1, "added_snapshot_id", *_COUNTS, "first_row_id")


@dataclass(slots=True)
class Manifest:
    """One row of a manifest list. Format v1 may leave the counts out."""

    path: str
    length: int
    spec_id: int
    content: int
    sequence_number: int
    snapshot_id: int
    added: int | None
    existing: int | None
    deleted: int | None
    added_rows: int | None
    existing_rows: int | None
    first_row_id: int | None
    """None for delete manifests, and in snapshots from before format v3."""
    summaries: pa.Array | None = field(repr=False, compare=False)  # of every manifest in the list
    row: int = field(compare=False)
    is_miscounted: bool = False
    """Whether the rows that its list counts differ from the snapshot's total."""
    is_added_count_confirmed: bool = False
    """Whether its snapshot's summary bears out `added`. Those files are then that snapshot's, whatever id they have."""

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
    with naming_file(snapshot.manifest_list, table.io.properties):
        manifests = _read(table, snapshot)
        for content in ManifestContent:
            _require_whole(table, snapshot, manifests, content)
    rows = [manifest.live_rows for manifest in manifests if manifest.is_data]
    if None not in rows and summary_count(snapshot, "total-records") not in (None, sum(filter(None, rows))):
        return [replace(manifest, is_miscounted=True) for manifest in manifests]
    return manifests


def summary_count(snapshot: Snapshot, name: str) -> int | None:
    """Return one of the optional counts in a snapshot's summary."""
    count = None if snapshot.summary is None else snapshot.summary[name]
    return int(count) if count and count.isdecimal() else None


def _read(table: TableView, snapshot: Snapshot) -> list[Manifest]:
    path = snapshot.manifest_list
    data = read_whole(table.io, path)
    if data.startswith(b"AGS1"):
        raise UnsupportedError(f"Encrypted manifest lists are not supported: {path}")
    file = AvroFile.parse(data)
    decoded = flat_schema(file.header.schema).decode([file], [*_COLUMNS, "partitions", "key_metadata"])
    if any(column(decoded, "key_metadata", pa.binary(), file.rows).drop_null().to_pylist()):
        raise UnsupportedError(f"Encrypted manifests are not supported: {path} lists some")
    columns = {n: column(decoded, n, pa.string() if n == "manifest_path" else pa.int64(), file.rows) for n in _COLUMNS}
    if missing := [name for name in _REQUIRED if columns[name].null_count]:
        raise ValueError(f"a manifest in it has no {missing[0]}")
    values = [(c.fill_null(0) if c.null_count and n in _ZERO_IN_V1 else c).to_pylist() for n, c in columns.items()]
    manifests = list(map(Manifest, *values, repeat(decoded.get("partitions")), range(file.rows)))
    for manifest in manifests:
        if manifest.spec_id not in table.specs:
            raise ValueError(f"the table has no partition spec {manifest.spec_id}")
        if manifest.content not in (ManifestContent.DATA, ManifestContent.DELETES):
            raise UnsupportedError(f"Manifest content {manifest.content} is not supported: {path}")
        if not (manifest.added or manifest.existing or manifest.deleted) or (manifest.live_files or 0) < 0:
            manifest.added = manifest.existing = None  # its writer did not count
        manifest.snapshot_id = snapshot.snapshot_id if manifest.snapshot_id is None else manifest.snapshot_id
    return manifests


def _require_whole(table: TableView, snapshot: Snapshot, listed: Sequence[Manifest], content: ManifestContent) -> None:
    """Raise if the list was cut between two Avro blocks, which only the snapshot's totals can show.

    Some writers keep wrong totals. So a total counts only if it follows from the parent's and the commit's own counts,
    and then only for more files than the parent was missing.
    """
    if not (missing := _missing_files(snapshot, listed, content)):
        return
    kind, gone = ("data", "deleted") if content == ManifestContent.DATA else ("delete", "removed")
    total, added, removed = (summary_count(snapshot, f"{name}-{kind}-files") or 0 for name in ("total", "added", gone))
    manifests = [manifest for manifest in listed if manifest.content == content]
    removed = max(removed, sum(m.deleted or 0 for m in manifests if m.snapshot_id == snapshot.snapshot_id))
    parent = table.parent_of(snapshot)
    before = (summary_count(parent, f"total-{kind}-files") or 0) if parent else 0
    if total != before + added - removed and (listed or parent):
        return
    if missing <= (excused := _missing_files(parent, _read(table, parent), content) if parent else 0):
        return
    for manifest in manifests:  # the list's own counts may be what is wrong
        with naming_file(manifest.path, table.io.properties):
            entries = AvroFile.parse(read_whole(table.io, manifest.path)).rows
        missing -= entries - (manifest.deleted or 0) - (manifest.live_files or 0)
    if missing > excused:
        raise EOFError(f"it is cut short: it lacks {missing:,} of the {total:,} {kind} files that its snapshot counts")


def _missing_files(snapshot: Snapshot, listed: Sequence[Manifest], content: ManifestContent) -> int:
    """Return how many more files a snapshot counts than its manifest list does, if it counts more rows too."""
    is_data = content == ManifestContent.DATA
    manifests = [manifest for manifest in listed if manifest.content == content]
    files, rows = [manifest.live_files for manifest in manifests], [manifest.live_rows or 0 for manifest in manifests]
    names = ["total-records"] if is_data else ["total-position-deletes", "total-equality-deletes"]
    total_rows = [count for name in names if (count := summary_count(snapshot, name)) is not None]
    if None in files or (total_rows and sum(total_rows) <= sum(rows)):
        return 0
    total = summary_count(snapshot, "total-data-files" if is_data else "total-delete-files") or 0
    return max(total - sum(filter(None, files)), 0)
