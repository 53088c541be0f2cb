"""Rules of the record and of a `TableCheckpoint` that only an unusual order of events reaches."""

import pyarrow as pa
import pytest
from pyiceberg.table import StaticTable

from pyiceberg_planutil import (
    CheckpointError,
    MicroBatchPlanner,
    ReadLimit,
    SourceBatch,
    TableCheckpoint,
    UnsupportedError,
    append_once,
    merge_once,
)
from testbed.tables import schema_of
from tests.support.streaming import append, compact, expire
from tests.support.writing import read


@pytest.fixture
def sink(create):
    return create(schema_of(id="long", text="string"), name="sink")


@pytest.fixture
def stream(writer, sink):
    return lambda: MicroBatchPlanner(writer.table).batches(checkpoint=TableCheckpoint(sink.table, "copy"))


def write(sink, batches):
    for batch in batches:
        append_once(sink.table, batch, batch.plan)


def test_a_checkpoint_passes_a_compaction_though_commit_is_never_called(writer, sink):
    append(writer, 1)
    write(sink, MicroBatchPlanner(writer.table).batches(checkpoint=(kept := TableCheckpoint(sink.table, "copy"))))
    append(writer, 2)
    compacted = compact(writer)
    write(sink, MicroBatchPlanner(writer.table).batches(checkpoint=kept))
    append(writer, 3)
    expire(writer, *(one for one in writer.table.snapshots() if one.sequence_number <= compacted.sequence_number))
    write(sink, MicroBatchPlanner(writer.table).batches(checkpoint=kept))
    assert read(sink.table, "id") == [(1,), (2,), (3,)]


def test_two_consumers_pass_one_compaction_once(writer, sink, stream):
    append(writer, 1, 2)
    write(sink, stream())
    compact(writer)
    first, second = stream(), stream()
    assert (list(first), list(second)) == ([], [])
    assert len(sink.table.refresh().snapshots()) == 2


def test_a_consumer_that_was_overtaken_cannot_move_the_checkpoint_back(writer, sink, stream):
    append(writer, 1, 2)
    write(sink, stream())
    compact(writer)
    overtaken = stream()
    append(writer, 3)
    write(sink, stream())
    with pytest.raises(CheckpointError, match="not where this stream left it"):
        list(overtaken)
    write(sink, stream())
    assert read(sink.table, "id") == [(1,), (2,), (3,)]


def test_a_rollback_whose_losses_have_expired_is_an_error(sink):
    append_once(sink.table, SourceBatch("log", 0), pa.table({"id": [0]}))
    other = append(sink, 7)
    append_once(sink.table, SourceBatch("log", 1), pa.table({"id": [1]}))
    sink.table.manage_snapshots().rollback_to_snapshot(other.snapshot_id).commit()
    expire(sink, *(one for one in sink.table.snapshots() if one != other))
    with pytest.raises(CheckpointError, match="rolled back"):
        append_once(sink.table, SourceBatch("log", 1), pa.table({"id": [1]}))


def upkeep(sink, keep_links):
    """Compact twice, and each time expire all other snapshots."""
    for _ in range(2):
        sink.table.refresh()
        compacted = compact(sink)
        expire(sink, *(one for one in sink.table.snapshots() if one != compacted), keep_links=keep_links)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("keep_links", [True, False])
@pytest.mark.parametrize("rolls_back", [True, False])
def test_a_rollback_is_seen_after_its_snapshots_have_expired(writer, create, version, keep_links, rolls_back):
    sink = create(schema_of(id="long", text="string"), version=version)
    kept = TableCheckpoint(sink.table, "copy")
    append(writer, 1, 2)
    write(sink, MicroBatchPlanner(writer.table, start="earliest").batches(ReadLimit(1), checkpoint=kept))
    if rolls_back:
        sink.table.manage_snapshots().rollback_to_snapshot(sink.table.snapshots()[0].snapshot_id).commit()
    upkeep(sink, keep_links)
    append(writer, 3)
    write(sink, MicroBatchPlanner(writer.table).batches(checkpoint=kept))
    assert read(sink.table, "id") == [(1,), (2,), (3,)]


def test_a_stream_goes_on_though_the_sinks_old_metadata_files_are_gone(writer, sink, stream):
    append(writer, 1)
    write(sink, stream())
    upkeep(sink, keep_links=False)
    for entry in sink.table.metadata.metadata_log:
        sink.table.io.delete(entry.metadata_file)
    append(writer, 2)
    write(sink, stream())
    assert read(sink.table, "id") == [(1,), (2,)]


def test_a_sink_that_the_stream_has_left_may_be_created_again(writer, sink, create, catalog, tmp_path):
    def stream():
        return MicroBatchPlanner(writer.table).batches(ReadLimit(1), checkpoint=tmp_path / "progress")

    append(writer, 1, 2)
    later = create(schema_of(id="long", text="string"))
    for batch, target in zip(stream(), (sink, later), strict=True):
        write(target, [batch])
        batch.commit()
    catalog.drop_table("db.sink")
    create(schema_of(id="long"), name="sink")
    assert list(stream()) == []


def test_a_first_load_replaces_the_rows_that_the_sink_had_before(writer, sink):
    sink.append({"id": [1], "text": ["older"]})
    writer.append({"id": [1], "text": ["newer"]})
    [batch] = MicroBatchPlanner(writer.table).batches(checkpoint=TableCheckpoint(sink.table, "copy"))
    merge_once(sink.table, batch, batch.plan, "id")
    assert read(sink.table) == [(1, "newer")]


def test_bad_arguments(sink):
    with pytest.raises(UnsupportedError, match="catalog"):
        TableCheckpoint(StaticTable.from_metadata(sink.table.metadata_location), "copy")
    with pytest.raises(ValueError, match="follow_schema needs rows"):
        append_once(sink.table, SourceBatch("log", 0), [], follow_schema=True)
