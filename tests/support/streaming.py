"""What the streaming tests share."""

from pyiceberg.table.update import RemoveSnapshotsUpdate


def ids(plan):
    return sorted(plan.to_arrow()["id"].to_pylist())


def drain(batches):
    """Commit every batch, and give the ids of each."""
    found = []
    for batch in batches:
        found.append(ids(batch.plan))
        batch.commit()
    return found


def files(writer, *numbers):
    return [writer.data_file({"id": [number]}) for number in numbers]


def append(writer, *numbers, **options):
    """Commit a file of one row for each number."""
    return writer.append(*files(writer, *numbers), **options)


def compact(writer):
    """Replace all data files by one."""
    rows = writer.table.scan().to_arrow()
    return writer.commit("replace", [writer.data_file(rows)], writer.live_files())


def expire(writer, *snapshots, keep_links=True):
    """Expire snapshots. Java keeps their children's links to them; pyiceberg erases those."""
    table, gone = writer.table, [snapshot.snapshot_id for snapshot in snapshots]
    kept = [snapshot for snapshot in table.metadata.snapshots if snapshot.snapshot_id not in gone]
    table.catalog.commit_table(table, (), (RemoveSnapshotsUpdate(snapshot_ids=gone),))
    table.refresh()
    if keep_links:
        table.catalog._write_metadata(table.metadata.model_copy(update={"snapshots": kept}), table.io, _cleared(table))
        table.refresh()


def _cleared(table):
    table.io.delete(table.metadata_location)
    return table.metadata_location
