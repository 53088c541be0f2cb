import json
from contextlib import suppress
from itertools import count
from pathlib import Path
from uuid import UUID

import pytest

from pyiceberg_planutil import CheckpointError, HistoryError, MicroBatchPlanner, ReadLimit
from pyiceberg_planutil.io.directory import open_directory
from pyiceberg_planutil.streaming import checkpoint as checkpoints
from testbed.s3 import WAREHOUSE, s3_properties, s3_server
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.streaming import append, compact, drain, expire, ids
from tests.support.writing import at_call

ONE_FILE = ReadLimit(max_files=1)

# As release 0.1.0 wrote it. Every later release must open it.
VERSION_1 = """{
  "version": 1, "table_uuid": "00000000-0000-0000-0000-000000000001", "branch": "main", "next_batch_id": 7,
  "committed": {"offset": {"snapshot_id": 5, "position": 1, "scan_all_files": false},
                "finished": false, "sequence_number": 1, "not_before_ms": null},
  "pending": [{
    "start": {"offset": {"snapshot_id": 5, "position": 1, "scan_all_files": false},
              "finished": false, "sequence_number": 1, "not_before_ms": null},
    "end": {"offset": {"snapshot_id": 5, "position": 3, "scan_all_files": false},
            "finished": false, "sequence_number": 1, "not_before_ms": null}}],
  "checksum": 1293687051
}"""
VERSION_2 = """{
  "version": 2, "table_uuid": "00000000-0000-0000-0000-000000000001", "branch": "main", "next_batch_id": 7,
  "committed": {"offset": {"snapshot_id": 5, "position": 1, "scan_all_files": false},
                "finished": true, "sequence_number": 1, "not_before_ms": null},
  "pending": [], "changes": true, "stream_id": "0123abcd",
  "checksum": 3352878714
}"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "check point"


@pytest.fixture
def resume(writer, folder):
    return lambda limit=ONE_FILE, **options: MicroBatchPlanner(writer.table, **options).batches(limit, None, folder)


def test_a_stream_goes_on_where_it_stopped_whatever_start_says(writer, resume):
    append(writer, 1)
    assert drain(resume(start="latest")) == []
    append(writer, 2, 3)
    next(resume(start="latest")).commit()
    assert [(batch.batch_id, ids(batch.plan)) for batch in resume(start="earliest")] == [(1, [3])]


@pytest.mark.parametrize("prefetch", [False, True])
def test_uncommitted_batches_come_again_with_the_same_ids_and_ranges(writer, resume, prefetch):
    append(writer, 1, 2, 3)
    first, *uncommitted = resume(prefetch=prefetch)
    first.commit()
    append(writer, 4, 5)
    again = list(resume(ReadLimit(), prefetch=prefetch))
    assert again[:2] == uncommitted
    assert drain(again) == [[2], [3], [4, 5]]
    assert drain(resume()) == []


def test_commits_out_of_order_are_refused(writer, resume):
    append(writer, 1, 2)
    first, second = resume()
    with pytest.raises(CheckpointError, match="batch 0 comes before 1"):
        second.commit()
    first.commit()
    first.commit()
    assert drain(resume()) == [[2]]


def test_a_consumer_that_never_commits_is_stopped(writer, resume, monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_PENDING", 2)
    append(writer, 1, 2, 3)
    with pytest.raises(CheckpointError, match="2 batches are uncommitted"):
        list(resume())


def test_the_first_consumer_stops_when_a_second_opens(writer, resume):
    append(writer, 1, 2)
    first = resume()
    batch = next(first)
    second = resume()
    for action in (batch.commit, lambda: next(first)):
        with pytest.raises(CheckpointError, match="Another consumer"):
            action()
    del second
    assert drain(resume()) == [[1], [2]]


def before_calls(monkeypatch, action):
    """Have `action` run before each call to a folder on disk, with that call's name and arguments."""

    def hooked(operation):
        def run(directory, *arguments):
            action(operation.__name__, *arguments)
            return operation(directory, *arguments)

        return run

    on_disk = type(open_directory("any", None))
    for name in ("names", "read", "write", "delete"):
        monkeypatch.setattr(on_disk, name, hooked(getattr(on_disk, name)))


@pytest.mark.parametrize("step", range(8))
def test_a_commit_that_races_a_takeover_is_either_seen_or_refused(writer, resume, monkeypatch, step):
    append(writer, 1, 2)
    batch, committed = next(resume()), []

    def commit():
        with suppress(CheckpointError):
            committed.append(batch.commit())

    at_step = at_call(step + 1, commit)
    before_calls(monkeypatch, lambda *_: at_step())
    assert drain(resume()) in ([[[2]]] if committed else [[[2]], [[1], [2]]])
    assert bool(committed) == (step <= 2), "The third call writes the claim"


@pytest.mark.parametrize("step", range(4))
def test_a_takeover_that_races_a_commit_sees_it_or_refuses_it(writer, resume, monkeypatch, step):
    append(writer, 1, 2)
    batch, second, committed = next(resume()), [], []
    at_step = at_call(step % 3 + 1, lambda: second.append(resume()))
    before_calls(monkeypatch, lambda *_: at_step())
    with suppress(CheckpointError):
        committed.append(batch.commit())
    assert drain(second[0] if step < 3 else resume()) in ([[[2]]] if committed else [[[2]], [[1], [2]]])
    assert bool(committed) == (step == 2), "The second call looks for a newer consumer"


def test_a_consumer_sees_what_its_predecessor_committed_during_the_takeover(writer, resume, monkeypatch):
    append(writer, 1)
    drain(resume())

    def make_progress():
        append(writer, 2)
        assert drain(resume()) == [[2]]

    at_first = at_call(1, make_progress)
    before_calls(monkeypatch, lambda *_: at_first())
    assert drain(resume()) == []
    append(writer, 3)
    assert drain(resume()) == [[3]]


@pytest.mark.parametrize("kept_bytes", [0, 50])
@pytest.mark.parametrize("save", range(1, 6))
def test_a_save_that_is_cut_short_leaves_the_state_before_it(writer, resume, folder, monkeypatch, save, kept_bytes):
    """The saves are those of the opening, and of the beginning and the commit of two batches."""
    append(writer, 1, 2)
    saves, delivered = count(1), []

    def cut(operation, name="", data=b""):
        if operation == "write" and name.endswith(".json") and next(saves) == save:
            (folder / name).write_bytes(data[:kept_bytes])
            raise CheckpointError("The store is down")

    def consume():
        for batch in resume():
            batch.commit()
            delivered.extend(ids(batch.plan))

    before_calls(monkeypatch, cut)
    with pytest.raises(CheckpointError, match="The store is down"):
        consume()
    consume()
    assert (delivered, len(list(folder.iterdir()))) == ([1, 2], 2)


@pytest.mark.parametrize("location", [Path("s3://lake/checkpoint"), "s3://lake/checkpoint#1", "file://elsewhere/a"])
def test_a_location_that_would_be_misread_is_refused(writer, location):
    with pytest.raises(ValueError, match="A checkpoint"):
        MicroBatchPlanner(writer.table).batches(checkpoint=location)


def test_a_checkpoint_is_bound_to_its_table_and_branch(writer, resume, create, folder):
    append(writer, 1, branch="main")
    append(writer, 2, branch="audit")
    running = resume()
    with pytest.raises(CheckpointError, match="branch 'main', not 'audit'"):
        resume(branch="audit")
    with pytest.raises(CheckpointError, match="dropped and created again"):
        MicroBatchPlanner(create(schema_of(id="long")).table).batches(checkpoint=folder)
    assert drain(running) == [[1]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_text(""),
        lambda path: path.write_text("[]"),
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        lambda path: path.write_text(path.read_text().replace('"position": 1', '"position": 0')),
        lambda path: path.write_text(path.read_text().replace('"version": 2', '"version": 3')),
    ],
)
def test_damage_is_an_error_and_never_a_fresh_start(writer, resume, folder, damage):
    append(writer, 1)
    drain(resume())
    damage(*folder.glob("*.json"))
    for _ in range(2):
        with pytest.raises(CheckpointError, match="damaged"):
            resume()


def test_a_checkpoint_that_passed_through_windows_opens(writer, resume, folder):
    append(writer, 1, 2)
    next(resume()).commit()
    [path] = folder.glob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4), encoding="utf-8-sig", newline="\r\n")
    assert drain(resume()) == [[2]]


def test_format_version_1_opens(writer, folder):
    append(writer, 0, 1, 2, 3, snapshot_id=5)
    writer.table.metadata = writer.table.metadata.model_copy(update={"table_uuid": UUID(int=1)})
    folder.mkdir()
    (folder / "0000000003-0123456789abcdef.json").write_text(VERSION_1)
    with pytest.raises(CheckpointError, match="stream of appends"):
        MicroBatchPlanner(writer.table, changes=True).batches(checkpoint=folder)
    first, again = (list(MicroBatchPlanner(writer.table).batches(checkpoint=folder)) for _ in range(2))
    for batches in first, again:
        assert [(batch.batch_id, ids(batch.plan)) for batch in batches] == [(7, [1, 2]), (8, [3])]
    assert len({batch.stream_id for batch in first + again}) == 1


def test_format_version_2_opens(writer, folder):
    append(writer, 0, snapshot_id=5)
    writer.delete(*writer.live_files(), snapshot_id=6)
    writer.table.metadata = writer.table.metadata.model_copy(update={"table_uuid": UUID(int=1)})
    folder.mkdir()
    (folder / "0000000003-0123456789abcdef.json").write_text(VERSION_2)
    [batch] = MicroBatchPlanner(writer.table, changes=True).batches(checkpoint=folder)
    assert (batch.stream_id, batch.batch_id, batch.end.snapshot_id, ids(batch.plan)) == ("0123abcd", 7, 6, [0])


def test_a_spark_checkpoint_is_not_taken_for_an_empty_one(resume, folder):
    for name in ("offsets", "commits"):
        (folder / name).mkdir(parents=True)
    with pytest.raises(CheckpointError, match="from_spark_checkpoint"):
        resume()


def test_the_size_does_not_grow(writer, resume, folder):
    sizes = []
    for number in range(6):
        append(writer, number, snapshot_id=100 + number)
        drain(resume())
        sizes.append(sum(path.stat().st_size for path in folder.iterdir()))
    assert len(list(folder.iterdir())) == 2
    assert max(sizes) - min(sizes) < 8


@pytest.mark.parametrize("keep_links", [True, False])
class TestExpiryOfTheCheckpointsOwnSnapshot:
    def test_a_stream_that_had_caught_up_goes_on(self, writer, resume, keep_links):
        own = append(writer, 1, 2)
        drain(resume())
        append(writer, 3)
        expire(writer, own, keep_links=keep_links)
        assert drain(resume()) == [[3]]

    def test_also_across_a_compaction(self, writer, resume, keep_links):
        own = append(writer, 1, 2)
        drain(resume())
        append(writer, 0)
        middle, compaction = writer.table.current_snapshot(), compact(writer)
        assert drain(list(resume())) == [[0]]
        append(writer, 3)
        expire(writer, own, middle, compaction, keep_links=keep_links)
        assert drain(resume()) == [[3]]

    def test_a_rollback_is_not_hidden(self, writer, resume, keep_links):
        first, own = append(writer, 1), append(writer, 2)
        drain(resume())
        writer.table.manage_snapshots().rollback_to_snapshot(first.snapshot_id).commit()
        append(writer, 3)
        expire(writer, first, own, keep_links=keep_links)
        with pytest.raises(HistoryError, match="expired"):
            drain(resume())

    def test_a_stream_that_began_on_an_empty_table_is_stopped(self, writer, resume, keep_links):
        drain(resume())
        gone = [append(writer, 1), writer.delete(*writer.live_files())]
        append(writer, 3)
        expire(writer, *gone, keep_links=keep_links)
        with pytest.raises(HistoryError, match="expired"):
            drain(resume())

    def test_a_stream_that_had_not_is_stopped(self, writer, resume, keep_links):
        own = append(writer, 1, 2)
        next(resume()).commit()
        append(writer, 3)
        expire(writer, own, keep_links=keep_links)
        with pytest.raises(HistoryError, match="expired"):
            drain(resume())


def test_on_an_object_store(tmp_path):
    with s3_server() as s3, sqlite_catalog(tmp_path, warehouse=WAREHOUSE, **s3_properties(s3.endpoint())) as catalog:
        writer = TableWriter.create(catalog, schema_of(id="long"))
        append(writer, 1, 2, 3)

        def resume():
            return MicroBatchPlanner(writer.table).batches(ONE_FILE, checkpoint=f"{WAREHOUSE}/checkpoint/")

        first = resume()
        next(first).commit()
        uncommitted = next(first)
        assert drain(resume()) == [[2], [3]]
        with pytest.raises(CheckpointError, match="Another consumer"):
            uncommitted.commit()


def test_a_whole_state_of_a_later_format_is_refused(writer, resume, folder, monkeypatch):
    append(writer, 1)
    with monkeypatch.context() as later_release:
        later_release.setattr(checkpoints, "FORMAT_VERSION", 3)
        drain(resume())
    with pytest.raises(CheckpointError, match="it has format version 3"):
        resume()
