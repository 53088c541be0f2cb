"""Snapshots that have expired, as a table's earlier metadata files still describe them."""

from collections.abc import Sequence
from functools import partial

from pyiceberg.io import FileIO
from pyiceberg.table.snapshots import MetadataLogEntry, Snapshot

from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.errors import Failure, UnreadableFileError
from pyiceberg_planutil.io.cache import Cache
from pyiceberg_planutil.io.storage import read_table_metadata
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.record import order_of

_SNAPSHOTS: Cache[list[Snapshot]] = Cache(32 * MIB, size_of=lambda snapshots: 4 * KIB * len(snapshots))


def with_ancestors_since(table: TableView, since: tuple[int, int]) -> TableView:
    """Add the expired ancestors of the current snapshot, back to an `order_of`, as far as the metadata log reaches."""
    log, head = table.metadata.metadata_log, table.metadata.current_snapshot_id
    read = set()
    while (line := table.ancestry(head)) and order_of(line[0]) > since:
        # The version that added a snapshot has its parent too, and the link that pyiceberg's expiry erases.
        path = _file_written_at(log, line[0].timestamp_ms)
        if path is None or path in read:
            break
        read.add(path)
        earlier = _SNAPSHOTS.get(path, partial(_snapshots_in, table.io, path))
        snapshots = table.snapshots | {snapshot.snapshot_id: snapshot for snapshot in earlier}
        metadata = table.metadata.model_copy(update={"snapshots": list(snapshots.values())})
        table = TableView(metadata, table.schema, table.io)
    return table


def _file_written_at(log: Sequence[MetadataLogEntry], time_ms: int) -> str | None:
    if not log or time_ms < log[0].timestamp_ms:
        return None
    return next((entry.metadata_file for entry in log if entry.timestamp_ms >= time_ms), None)


def _snapshots_in(io: FileIO, path: str) -> list[Snapshot]:
    """Old metadata files may be removed at any time, and a catalog need not let its clients read them."""
    try:
        return read_table_metadata(io, path).snapshots
    except UnreadableFileError as error:
        if error.failure is Failure.PASSING:
            raise
        return []
