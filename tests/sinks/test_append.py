"""`append_once` writes each batch once, whatever happens around its commit."""

import errno
import multiprocessing
import os
import re
import shutil
import signal
from itertools import count

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException

from pyiceberg_planutil import CheckpointError, MicroBatchPlanner, ReadLimit, TableCheckpoint, append_once
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import schema_of, sqlite_catalog
from tests.support.streaming import append, compact, expire

ONE_FILE = ReadLimit(max_files=1)


@pytest.fixture
def source(create):
    writer = create(schema_of(id="long"), name="source")
    append(writer, 1, 2, 3)
    return writer


@pytest.fixture
def sink(create):
    return create(schema_of(id="long"), name="sink")


@pytest.fixture
def batches(source):
    return list(MicroBatchPlanner(source.table).batches(ONE_FILE))


def write(table, batch):
    return append_once(table, batch, batch.plan.to_arrow())


def held(sink):
    return sorted(sink.table.refresh().scan().to_arrow()["id"].to_pylist())


def before_next_commit(monkeypatch, catalog, interfere):
    """Have `interfere`, which is given the commit as a function, stand in for the catalog's next commit."""
    commit = catalog.commit_table

    def once(*arguments):
        monkeypatch.setattr(catalog, "commit_table", commit)
        return interfere(lambda: commit(*arguments))

    monkeypatch.setattr(catalog, "commit_table", once)


def test_a_stream_id_belongs_to_one_checkpoint(source, tmp_path):
    def stream_id(name):
        return next(MicroBatchPlanner(source.table).batches(checkpoint=name and tmp_path / name)).stream_id

    assert stream_id("a") == stream_id("a")
    assert len({stream_id("a"), stream_id("b"), stream_id(None), stream_id(None)}) == 4


def test_a_new_checkpoint_is_not_taken_for_the_old_one(source, sink, tmp_path):
    assert [write(sink.table, b) for b in MicroBatchPlanner(source.table).batches(checkpoint=tmp_path / "a")] == [True]
    planner = MicroBatchPlanner(source.table, start="latest")
    append(source, 4)
    [batch] = planner.batches(checkpoint=tmp_path / "b")
    assert (batch.batch_id, write(sink.table, batch), held(sink)) == (0, True, [1, 2, 3, 4])


def test_batches_in_any_order_and_after_expiry(sink, batches):
    assert [write(sink.table, batches[at]) for at in (2, 0, 2)] == [True, True, False]
    assert sink.table.current_snapshot().summary["planutil.batch-id"] == "0"
    written = sink.table.snapshots()
    sink.table.append(pa.table({"id": [9]}))
    expire(sink, *written, keep_links=False)
    assert [write(sink.table, batch) for batch in batches] == [False, True, False]
    assert held(sink) == [1, 2, 3, 9]


@pytest.mark.parametrize(("rival", "wrote", "expected"), [(0, False, [1]), (1, True, [1, 2])])
def test_a_rival_commits_first(sink, batches, catalog, monkeypatch, rival, wrote, expected):
    other = catalog.load_table("db.sink")
    before_next_commit(monkeypatch, catalog, lambda commit: write(other, batches[rival]) and commit())
    assert append_once(sink.table, batches[0], batches[0].plan.to_arrow_batch_reader()) == wrote
    assert [write(other, batches[at]) for at in (0, rival)] == [False, False]
    assert held(sink) == expected


@pytest.mark.parametrize("lands", ["before", "never", "late"])
@pytest.mark.parametrize("error", [CommitStateUnknownException, CommitFailedException, ConnectionError])
def test_a_commit_whose_outcome_is_unknown(sink, batches, catalog, monkeypatch, lands, error):
    def lose_the_answer(commit):
        if lands == "before":
            commit()
        elif lands == "late":
            before_next_commit(monkeypatch, catalog, lambda again: commit() and again())
        raise error("no answer")

    before_next_commit(monkeypatch, catalog, lose_the_answer)
    assert write(sink.table, batches[0])
    assert held(sink) == [1]


def test_a_batch_with_no_rows_is_recorded_too(sink, batches):
    assert append_once(sink.table, batches[0], batches[0].plan.schema.empty_table())
    assert not append_once(sink.table, batches[0], batches[0].plan.schema.empty_table())


def test_bad_arguments(sink, batches):
    with pytest.raises(TypeError, match="MicroBatch"):
        append_once(sink.table, 0, pa.table({"id": [1]}))
    with pytest.raises(ValueError, match="more columns"):
        append_once(sink.table, batches[0], pa.table({"other": [1]}))
    assert write(sink.table, batches[0])


def copy(source, sink, checkpoint, files=None, only=None, **options):
    """Write the batches, or `only` those with some ids, and tell for each whether it was written."""
    wrote = []
    for batch in MicroBatchPlanner(source.table, **options).batches(ReadLimit(files), checkpoint=checkpoint):
        if only is None or batch.batch_id in only:
            wrote.append(write(sink.table, batch))
        batch.commit()
    return wrote


def advised_start(error):
    return re.search("start='(.*)'", str(error.value))[1]


@pytest.mark.parametrize("version", [1, 2])
class TestARestoredCheckpoint:
    @pytest.fixture
    def source(self, create, version, sink, tmp_path):
        """The backup was taken after the batch with row 1. Rows 2 to 5 are yet to be read."""
        writer = create(schema_of(id="long"), version=version)
        append(writer, 1)
        copy(writer, sink, tmp_path / "live")
        shutil.copytree(tmp_path / "live", tmp_path / "backup")
        append(writer, 2, 3)
        append(writer, 4)
        append(writer, 5)
        return writer

    def test_goes_on_if_its_batches_are_the_same(self, source, sink, tmp_path):
        copy(source, sink, tmp_path / "live", 2)
        append(source, 6)
        assert copy(source, sink, tmp_path / "backup", 2) == [False, False, True]
        assert held(sink) == [1, 2, 3, 4, 5, 6]

    @pytest.mark.parametrize(
        ("before", "after", "only"),
        [(1, None, None), (None, None, None), (None, 1, None), (3, 1, None), (None, 1, {2, 3, 4, 5})],
    )
    def test_is_refused_if_they_differ_and_the_advice_loses_nothing(self, source, sink, tmp_path, before, after, only):
        copy(source, sink, tmp_path / "live", before)
        append(source, 6)
        for _ in range(2):
            with pytest.raises(CheckpointError, match="restored from a backup") as error:
                copy(source, sink, tmp_path / "backup", after, only)
        assert held(sink) == [1, 2, 3, 4, 5]
        copy(source, sink, tmp_path / "new", start=advised_start(error))
        assert held(sink) == [1, 2, 3, 4, 5, 6]

    def test_cannot_repeat_rows_under_an_id_that_was_never_written(self, source, sink, tmp_path):
        copy(source, sink, tmp_path / "live", 1, only={2, 3, 4})
        with pytest.raises(CheckpointError, match="restored from a backup"):
            copy(source, sink, tmp_path / "backup")
        assert held(sink) == [1, 3, 4, 5]

    def test_is_refused_after_a_rollback_of_the_source(self, source, sink, tmp_path):
        copy(source, sink, tmp_path / "live", 1)
        source.table.manage_snapshots().rollback_to_snapshot(source.table.snapshots()[0].snapshot_id).commit()
        append(source, 6)
        with pytest.raises(CheckpointError, match="restored from a backup"):
            copy(source, sink, tmp_path / "backup")

    @pytest.mark.parametrize("files", [1, None])
    def test_does_not_skip_what_a_rollback_took_from_the_sink(self, source, sink, tmp_path, files):
        copy(source, sink, tmp_path / "live", 1)
        sink.table.manage_snapshots().rollback_to_snapshot(sink.table.snapshots()[1].snapshot_id).commit()
        with pytest.raises(CheckpointError, match="has lost batch 2") as error:
            copy(source, sink, tmp_path / "backup", files)
        copy(source, sink, tmp_path / "new", start=advised_start(error))
        assert held(sink) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("version", [1, 2])
def test_compaction_expiry_and_late_batches_are_not_taken_for_a_restore(create, sink, tmp_path, version):
    source, checkpoint = create(schema_of(id="long"), version=version), tmp_path / "live"
    assert copy(source, sink, checkpoint) == []
    append(source, 1, 2)
    [stale] = MicroBatchPlanner(source.table).batches(checkpoint=checkpoint)
    for number in 3, 4, 5:
        copy(source, sink, checkpoint)
        compact(source)
        assert copy(source, sink, checkpoint) == []
        expire(source, *source.table.snapshots()[:-1])
        append(source, number)
    assert copy(source, sink, checkpoint) == [True]
    tagged, *middle, _ = sink.table.snapshots()
    sink.table.manage_snapshots().create_tag(tagged.snapshot_id, "kept").commit()
    expire(sink, *middle, keep_links=False)
    assert not append_once(sink.table, stale, pa.table({"id": [1, 2]}))
    assert held(sink) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("version", [1, 2])
def test_a_late_batch_is_written_after_its_branch_has_moved_to_an_older_commit_of_another(create, sink, version):
    source = create(schema_of(id="long"), version=version)
    append(source, 1)
    audited = append(source, 2, branch="audit")
    with MicroBatchPlanner(source.table) as planner:
        first = next(batches := planner.batches(every="1ms"))
        source.table.manage_snapshots().set_current_snapshot(snapshot_id=audited.snapshot_id).commit()
        assert [write(sink.table, batch) for batch in (next(batches), first)] == [True, True]
    assert held(sink) == [1, 2]


def test_a_stream_of_changes_that_is_restored_within_its_first_load(source, create, tmp_path):
    log = create(schema_of(id="long", _change_type="string"))

    def record(name, files, **options):
        planner = MicroBatchPlanner(source.table, changes=True, **options)
        for batch in planner.batches(ReadLimit(files), checkpoint=tmp_path / name):
            append_once(log.table, batch, batch.plan.to_arrow().select(["id", "_change_type"]))
            batch.commit()
            yield

    next(record("live", 1))
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    next(record("live", 1))
    source.delete(*source.live_files())
    with pytest.raises(CheckpointError, match="restored from a backup") as error:
        list(record("backup", None))
    list(record("new", 1, start=advised_start(error)))
    assert held(log) == [1, 1, 2, 2, 3, 3]


def copy_until_killed(folder, calls, in_table):
    """Die just before or after one of the calls that write the checkpoint, the sink's metadata or its catalog."""
    catalog, countdown = sqlite_catalog(folder), count(calls, -1)

    def fatal(function):
        def call(*arguments, **options):
            die_if_due()
            result = function(*arguments, **options)
            die_if_due()
            return result

        return call

    def die_if_due():
        if next(countdown) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync, catalog.commit_table, catalog._write_metadata = map(
        fatal, (os.fsync, catalog.commit_table, catalog._write_metadata)
    )
    checkpoint = TableCheckpoint(catalog.load_table("db.sink"), "copy") if in_table else folder / "progress"
    for batch in MicroBatchPlanner(catalog.load_table("db.source")).batches(ONE_FILE, checkpoint=checkpoint):
        write(catalog.load_table("db.sink"), batch)
        batch.commit()


@pytest.mark.parametrize(("in_table", "points"), [(False, range(7, 22)), (True, range(8))], ids=["folder", "table"])
def test_a_consumer_killed_at_many_points_writes_each_row_once(source, sink, tmp_path, in_table, points):
    context, exits = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload([__name__])
    append(source, *range(4, 12))
    for calls in [*points, -1]:
        consumer = context.Process(target=copy_until_killed, args=(tmp_path, calls, in_table))
        consumer.start()
        consumer.join()
        exits.append(consumer.exitcode)
    assert exits == [-signal.SIGKILL] * len(points) + [0]
    assert held(sink) == list(range(1, 12))


def test_a_catalog_error_holds_no_credential(writer, catalog, monkeypatch):
    def refuse(_):
        raise OSError(errno.EIO, "refused hunter2")  # With no number, it would be tried again for a minute.

    writer.append({"id": [1]})
    [batch], plan = MicroBatchPlanner(writer.table).batches(), plan_compaction(writer.table, rewrite_all=True)
    writer.table.io.properties["s3.secret-access-key"] = "hunter2"
    monkeypatch.setattr(catalog, "load_table", refuse)
    for write in (plan.run, lambda: append_once(writer.table, batch, batch.plan.to_arrow())):
        with pytest.raises(OSError, match=r"refused \*\*\*"):
            write()
