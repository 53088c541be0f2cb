"""A checkpoint and its sinks cannot drift apart in silence, whichever is lost, restored or rebuilt."""

import json
import pickle
import re
import shutil
from datetime import datetime, timezone

import pyarrow as pa
import pytest

from pyiceberg_planutil import (
    CheckpointError,
    MicroBatchPlanner,
    ReadLimit,
    SourceBatch,
    StreamingOffset,
    TableCheckpoint,
    append_once,
)
from testbed.tables import TableWriter, schema_of
from tests.support.streaming import append, compact, expire
from tests.support.writing import read


@pytest.fixture
def source(create):
    writer = create(schema_of(id="long"), name="source")
    append(writer, 1, 2)
    return writer


@pytest.fixture
def sink(create):
    return create(schema_of(id="long"), name="sink").table


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "progress"


def copy(source, sink, checkpoint, files=None, **options):
    wrote = []
    for batch in MicroBatchPlanner(source.table, **options).batches(ReadLimit(files), checkpoint=checkpoint):
        wrote.append(append_once(sink, batch, batch.plan))
        batch.commit()
    return wrote


def held(table):
    return sorted(number for (number,) in read(table, "id"))


def advised_start(error):
    return re.search("start='(.*)'", str(error.value))[1]


def rebuilt(catalog):
    catalog.drop_table("db.sink")
    return catalog.create_table("db.sink", schema_of(id="long"))


def restored(catalog, metadata_location):
    catalog.drop_table("db.sink")
    return catalog.register_table("db.sink", metadata_location)


def roll_back(table, snapshot):
    table.refresh().manage_snapshots().rollback_to_snapshot(snapshot.snapshot_id).commit()


class TestALostFolder:
    @pytest.mark.parametrize("start", ["snapshot", "earliest"])
    @pytest.mark.parametrize("later", [[], [3]])
    def test_is_refused_and_the_advice_gives_each_row_once(self, source, sink, folder, start, later):
        copy(source, sink, folder, 1)
        for number in later:
            append(source, number)
        shutil.rmtree(folder)
        for _ in range(2):
            with pytest.raises(CheckpointError, match="already has rows") as error:
                copy(source, sink, folder, start=start)
        shutil.rmtree(folder)
        append(source, 4)
        copy(source, sink, folder, start=advised_start(error))
        assert held(sink) == [1, 2, *later, 4]

    def test_with_the_latest_start_skips_no_rows(self, source, sink, folder):
        for number in 3, 4:
            copy(source, sink, folder, start="latest")
            append(source, number)
        shutil.rmtree(folder)
        copy(source, sink, folder, start="latest")
        append(source, 5)
        with pytest.raises(CheckpointError, match="starts after commits") as error:
            copy(source, sink, folder, start="latest")
        copy(source, sink, folder / "new", start=advised_start(error))
        assert held(sink) == [3, 4, 5]

    def test_with_the_latest_start_is_refused_after_an_expiry_too(self, source, sink, folder):
        copy(source, sink, folder / "lost")
        append(source, 3)
        append(source, 4)
        expire(source, *source.table.snapshots()[:-1])
        copy(source, sink, folder / "new", start="latest")
        append(source, 5)
        with pytest.raises(CheckpointError, match="starts after commits") as error:
            copy(source, sink, folder / "new", start="latest")
        name = re.search(r"remove the table property (\S+)\. ", str(error.value))[1]
        sink.transaction().remove_properties(name).commit_transaction()
        copy(source, sink, folder / "new")
        assert held(sink) == [1, 2, 5]

    @pytest.mark.parametrize("in_table", [False, True])
    def test_whose_successor_meets_a_restored_sink_skips_no_rows(self, source, sink, catalog, folder, in_table):
        copy(source, sink, folder / "lost")
        earlier = sink.metadata_location
        end = StreamingOffset(append(source, 3).snapshot_id, 1)
        copy(source, sink, folder / "lost")
        restored(catalog, earlier)
        append(source, 4)
        with pytest.raises(CheckpointError, match="starts after commits") as error:
            copy(source, sink, TableCheckpoint(sink, "new") if in_table else folder / "new", start=end)
        copy(source, sink, folder, start=advised_start(error))
        assert held(sink) == [1, 2, 3, 4]

    def test_may_go_on_at_the_beginning_of_the_next_commit(self, source, sink, folder):
        copy(source, sink, folder / "lost")
        copy(source, sink, folder, start=StreamingOffset(append(source, 3).snapshot_id, 0))
        assert held(sink) == [1, 2, 3]

    def test_lets_every_stream_fill_a_shared_table_again(self, source, sink, create, folder):
        append(other := create(schema_of(id="long")), 3)
        for run in "ab":
            sink.delete()
            copy(source, sink, folder / run / "one")
            copy(other, sink, folder / run / "other")
            assert held(sink) == [1, 2, 3]

    def test_may_fill_a_table_that_was_emptied(self, source, sink, folder):
        copy(source, sink, folder / "lost")
        sink.delete()
        copy(source, sink, folder, 1)
        assert held(sink) == [1, 2]

    def test_that_turns_up_again_repeats_nothing(self, source, sink, folder):
        copy(source, sink, folder / "old")
        copy(source, sink, folder / "new", start="latest")
        append(source, 3)
        copy(source, sink, folder / "new")
        with pytest.raises(CheckpointError, match="both streams are running"):
            copy(source, sink, folder / "old")
        assert held(sink) == [1, 2, 3]

    def test_is_known_after_its_filters_column_was_renamed(self, source, sink, folder):
        copy(source, sink, folder / "lost", row_filter="id > 0 AND id < 9")
        for table in source.table, sink:
            table.update_schema().rename_column("id", "n").commit()
        with pytest.raises(CheckpointError, match="already has rows"):
            copy(source, sink, folder, row_filter="n < 9 AND n > 0")


def test_other_filters_other_sources_and_streams_with_no_checkpoint_may_share_a_sink(source, sink, create, folder):
    copy(source, sink, folder / "a", row_filter="id = 1")
    copy(source, sink, folder / "b", row_filter="id = 2")
    append(other := create(schema_of(id="long")), 3)
    for checkpoint in folder / "c", None, None:
        copy(other, sink, checkpoint)
    assert held(sink) == [1, 2, 3, 3, 3]


@pytest.mark.parametrize("has_news", [False, True])
class TestAFolderWhoseSink:
    def test_was_created_again(self, source, sink, catalog, folder, has_news):
        copy(source, sink, folder)
        sink = rebuilt(catalog)
        append(source, *[3] * has_news)
        with pytest.raises(CheckpointError, match=r"db\.sink was dropped and created again.*new checkpoint"):
            copy(source, sink, folder)
        copy(source, sink, folder / "new")
        assert held(sink) == [1, 2, *[3] * has_news]

    @pytest.mark.parametrize("how", ["restored", "rolled back", "rolled back and expired"])
    def test_went_back(self, source, sink, catalog, folder, has_news, how):
        copy(source, sink, folder)
        earlier, first = sink.metadata_location, sink.current_snapshot()
        append(source, 3)
        copy(source, sink, folder)
        if how == "restored":
            restored(catalog, earlier)
        else:
            roll_back(sink, first)
        if how.endswith("expired"):
            expire(TableWriter(sink), sink.snapshots()[-1])
        append(source, *[4] * has_news)
        with pytest.raises(CheckpointError, match="has lost batch") as error:
            copy(source, sink, folder)
        copy(source, sink, folder / "new", start=advised_start(error))
        assert held(sink) == [1, 2, 3, *[4] * has_news]


def test_a_sink_may_join_a_stream_or_be_left_out_of_batches(source, sink, create, folder):
    late = create(schema_of(id="long")).table
    append(source, 3, 4)
    for batch in MicroBatchPlanner(source.table, start="earliest").batches(ReadLimit(1), checkpoint=folder):
        for table in [[sink], [], [late], [sink, late]][batch.batch_id]:
            append_once(table, batch, batch.plan)
        batch.commit()
    assert (held(sink), held(late), copy(source, sink, folder)) == ([1, 4], [3, 4], [])


def test_a_worker_refuses_a_rebuilt_sink_too(source, sink, catalog, folder):
    copy(source, sink, folder)
    append(source, 3)
    sent = pickle.loads(pickle.dumps(next(MicroBatchPlanner(source.table).batches(checkpoint=folder))))
    with pytest.raises(CheckpointError, match="created again"):
        append_once(rebuilt(catalog), sent, sent.plan)


class TestChunksOfOneBatch:
    @pytest.mark.parametrize("sent", [False, True])
    def test_are_refused_in_every_run(self, source, sink, folder, sent):
        for wrote in True, False:
            batch = next(MicroBatchPlanner(source.table).batches(checkpoint=folder))
            first, second = (pickle.loads(pickle.dumps(batch)) if sent else batch for _ in range(2))
            assert append_once(sink, first, pa.table({"id": [1]})) == wrote
            with pytest.raises(CheckpointError, match="with other rows"):
                append_once(sink, second, pa.table({"id": [2]}))
        assert append_once(sink, SourceBatch("the rest", 0), pa.table({"id": [2]}))

    def test_are_not_a_restart_whose_added_columns_differ(self, source, create, folder):
        sink, wrote = create(schema_of(id="long", run="string", at="timestamptz")).table, []
        for run in "ab":
            batch = next(MicroBatchPlanner(source.table).batches(checkpoint=folder))
            rows = pa.table({"id": [1, 2], "run": [run] * 2, "at": [datetime.now(timezone.utc)] * 2})
            wrote.append(append_once(sink, batch, rows))
        assert wrote == [True, False]
        with pytest.raises(CheckpointError, match="with other rows"):
            append_once(sink, batch, rows)


def test_a_new_checkpoint_among_the_tables_files_is_refused(source, sink, folder):
    location = source.table.location()
    with pytest.raises(CheckpointError, match=r"remove_orphan_files.*_checkpoint"):
        copy(source, sink, f"{location}/checkpoint/")
    assert copy(source, sink, f"{location}/_checkpoint/") == [True]

    root = location.removeprefix("file://")
    shutil.move(f"{root}/_checkpoint", f"{root}/checkpoint")  # where an earlier release may have put one
    append(source, 3)
    assert (copy(source, sink, f"{location}/checkpoint/"), held(sink)) == ([True], [1, 2, 3])


class TestATableCheckpoint:
    @pytest.fixture
    def kept(self, sink):
        return TableCheckpoint(sink, "Copy of the source")

    def test_needs_one_commit_a_batch(self, source, sink, kept):
        assert [copy(source, sink, kept, 1) for _ in range(2)] == [[True, True], []]
        assert (held(sink), len(sink.snapshots()), SourceBatch.last(sink, kept.name).batch_id) == ([1, 2], 2, 1)

    def test_gives_again_only_what_was_neither_written_nor_committed(self, source, sink, kept):
        append(source, 3)
        first, second, _ = MicroBatchPlanner(source.table, start="earliest").batches(ReadLimit(1), checkpoint=kept)
        for step in second.commit, lambda: append_once(sink, second, second.plan):
            with pytest.raises(CheckpointError, match="neither written nor committed"):
                step()
        first.commit()
        append_once(sink, second, second.plan)
        append(source, 4)
        assert (copy(source, sink, kept), held(sink)) == ([True], [2, 3, 4])

    def test_keeps_the_latest_start_and_passes_compactions(self, source, sink, kept):
        MicroBatchPlanner(source.table, start="latest").batches(checkpoint=kept)
        append(source, 3)
        copy(source, sink, kept, start="latest")
        compact(source)
        assert copy(source, sink, kept) == []
        append(source, 4)
        expire(source, *source.table.snapshots()[:-1])
        copy(source, sink, kept)
        assert held(sink) == [3, 4]

    def test_serves_a_stream_that_prefetches_waits_and_writes_on_workers(self, source, sink, kept):
        with MicroBatchPlanner(source.table, prefetch=True) as planner:
            for batch in planner.batches(ReadLimit(1), every="1ms", checkpoint=kept):
                sent = pickle.loads(pickle.dumps(batch))
                assert append_once(sink, sent, sent.plan)
                batch.commit()
                if batch.batch_id == 1:
                    compact(source)
                    append(source, 3, 4)
                if batch.batch_id == 3:
                    planner.close()
        assert (held(sink), copy(source, sink, kept)) == ([1, 2, 3, 4], [])

    def test_starts_afresh_in_a_new_sink(self, source, sink, kept, catalog):
        copy(source, sink, kept)
        sink = rebuilt(catalog)
        copy(source, sink, TableCheckpoint(sink, kept.name))
        assert held(sink) == [1, 2]

    @pytest.mark.parametrize("how", ["restored", "rolled back"])
    def test_goes_back_with_its_sink(self, source, sink, kept, catalog, how):
        append(source, 3)
        batches = MicroBatchPlanner(source.table).batches(ReadLimit(1), checkpoint=kept)
        append_once(sink, batch := next(batches), batch.plan)
        earlier, first = sink.metadata_location, sink.current_snapshot()
        append_once(sink, batch := next(batches), batch.plan)
        restored(catalog, earlier) if how == "restored" else roll_back(sink, first)
        with pytest.raises(CheckpointError, match=r"Call batches\(\) again"):
            append_once(sink, batch := next(batches), batch.plan)
        copy(source, sink, kept)
        assert held(sink) == [1, 2, 3]

    @pytest.mark.parametrize("files", [1, None])
    def test_is_shared_by_racing_consumers(self, source, sink, kept, files):
        ours = next(MicroBatchPlanner(source.table).batches(ReadLimit(files), checkpoint=kept))
        theirs = next(MicroBatchPlanner(source.table).batches(ReadLimit(1), checkpoint=kept))
        append_once(sink, theirs, theirs.plan)
        if files:
            assert not append_once(sink, ours, ours.plan)
        else:
            with pytest.raises(CheckpointError, match="another consumer"):
                append_once(sink, ours, ours.plan)
        copy(source, sink, kept)
        assert held(sink) == [1, 2]

    def test_is_bound_to_its_source_and_its_sink(self, source, sink, kept, create):
        copy(source, sink, kept)
        append(source, 3, branch="audit")
        append(source, 4)
        other = create(schema_of(id="long"))
        append_once(sink, SourceBatch("log", 0), pa.table({"id": [9]}))
        for message, step in {
            "belongs to the table": lambda: copy(other, sink, kept),
            "follows the branch": lambda: copy(source, sink, kept, branch="audit"),
            "stream of appends": lambda: copy(source, sink, kept, changes=True),
            "serves no other table": lambda: copy(source, other.table, kept),
            "already has rows": lambda: copy(source, sink, TableCheckpoint(sink, "another name")),
            "is the name of a TableCheckpoint": lambda: append_once(sink, SourceBatch(kept.name, 5), []),
            "is no TableCheckpoint": lambda: copy(source, sink, TableCheckpoint(sink, "log")),
        }.items():
            with pytest.raises(CheckpointError, match=message):
                step()
        assert held(sink) == [1, 2, 9]

    @pytest.mark.parametrize("start", ["snapshot", "earliest", "latest"])
    def test_goes_on_where_a_folder_was(self, source, sink, kept, folder, start):
        batch = next(MicroBatchPlanner(source.table).batches(ReadLimit(1), checkpoint=folder))
        append_once(sink, batch, batch.plan)
        before_the_move = sink.current_snapshot()
        append(source, 3)
        copy(source, sink, kept, start=start)
        with pytest.raises(CheckpointError, match="already has rows"):
            copy(source, sink, folder)
        roll_back(sink, before_the_move)
        copy(source, sink, kept, start=start)
        assert held(sink) == [1, 2, 3]

    def test_asks_for_the_offset_of_a_folder_that_has_passed_expired_commits(self, source, sink, kept, folder):
        for _ in range(3):
            copy(source, sink, folder)
            compact(source)
        copy(source, sink, folder)
        expire(source, *source.table.snapshots()[:-1])
        append(source, 3)
        with pytest.raises(CheckpointError, match="planutil status"):
            copy(source, sink, kept)
        [state] = folder.glob("*.json")
        copy(source, sink, kept, start=StreamingOffset(**json.loads(state.read_text())["committed"]["offset"]))
        assert held(sink) == [1, 2, 3]

    def test_does_not_go_on_after_a_folder_that_has_left_a_batch_out(self, source, sink, kept, folder):
        _, second = MicroBatchPlanner(source.table).batches(ReadLimit(1), checkpoint=folder)
        append_once(sink, second, second.plan)
        with pytest.raises(CheckpointError, match="only the batches 1-1"):
            copy(source, sink, kept)


# As releases 0.2 and 0.3 wrote it, and then in format version 2. Every later release must open both.
RECORD_1 = {
    "planutil.stream.0123abcd.batch-ids": "0-6",
    "planutil.stream.0123abcd.offsets": "[[0,false,1,5,0,true],[6,true,1,5,1,true]]",
}
ORDERS = "planutil.stream.sha256.3ac83f303b4ed811532f0dc9ef4305623dc949e5e639db10579e6b7e5307bd5d"
RECORD_2 = {
    "planutil.stream.copy.batch-ids": "0-6",
    "planutil.stream.copy.offsets": "[[0,false,1,5,0,true],[6,true,1,5,1,true]]",
    "planutil.stream.copy.details": """{"version":2,"forgotten":null,
        "position":{"offset":{"snapshot_id":5,"position":1,"scan_all_files":true},"sequence_number":1},
        "source":["SOURCE","main",false,"4fd945ab0f7bc0e2"],"kept_in":"table","loaded_after":0,"columns":{"1":1},
        "written_at":[7,1798903204000]}""",
    f"{ORDERS}.batch-ids": "20261230-20261231,20270101-20270101",
    f"{ORDERS}.offsets": "[]",
    f"{ORDERS}.details": """{"version":2,"forgotten":20250101,"state":"{\\"0\\": 17}",
        "written_at":[8,1798903205000]}""",
}


class TestStoredRecords:
    @pytest.fixture
    def source(self, create):
        writer = create(schema_of(id="long"))
        append(writer, 1, 2, 3, snapshot_id=5)
        return writer

    @staticmethod
    def store(sink, source, properties):
        """Give the sink row 1 in a snapshot whose parents have left no trace, and a record."""
        writer = TableWriter(sink)
        for _ in range(8):
            writer.append()
        append(writer, 1)
        expire(writer, *sink.snapshots()[:-1])
        for entry in sink.metadata.metadata_log:
            sink.io.delete(entry.metadata_file)
        stored = json.loads(json.dumps(properties).replace("SOURCE", str(source.table.metadata.table_uuid)))
        sink.transaction().set_properties(stored).commit_transaction()

    def test_version_1_refuses_a_new_checkpoint_with_advice_that_works(self, source, sink):
        self.store(sink, source, RECORD_1)
        assert SourceBatch.last(sink, "0123abcd").batch_id == 6
        with pytest.raises(CheckpointError, match="already has rows") as error:
            copy(source, sink, TableCheckpoint(sink, "copy"))
        copy(source, sink, TableCheckpoint(sink, "copy"), start=advised_start(error))
        assert held(sink) == [1, 2, 3]

    def test_version_1_may_be_of_a_source_whose_snapshot_has_expired(self, source, sink, folder):
        self.store(sink, source, RECORD_1)
        append(source, 4)
        expire(source, source.table.snapshots()[0])
        with pytest.raises(CheckpointError, match="without its source and filter") as error:
            copy(source, sink, folder)
        unrelated = re.search(r"remove the table property (\S+)\. ", str(error.value))[1]
        sink.transaction().remove_properties(unrelated).commit_transaction()
        assert copy(source, sink, folder) == [True]

    def test_version_1_goes_on_with_its_checkpoint(self, source, sink, folder):
        batch = next(MicroBatchPlanner(source.table).batches(ReadLimit(1), checkpoint=folder))
        ours = {name.replace("0123abcd", batch.stream_id): value.replace("6", "0") for name, value in RECORD_1.items()}
        self.store(sink, source, ours)
        assert (copy(source, sink, folder, 1), held(sink)) == ([False, True, True], [1, 2, 3])

    def test_version_1_has_forgotten_what_lies_1000_ids_back(self, source, sink):
        self.store(sink, source, {"planutil.stream.old.batch-ids": "5000-5001"})
        with pytest.raises(CheckpointError, match="can no longer tell"):
            append_once(sink, SourceBatch("old", 4000), [])
        assert append_once(sink, SourceBatch("old", 4001), [])

    def test_version_2_opens(self, source, sink):
        self.store(sink, source, RECORD_2)
        assert SourceBatch.last(sink, "Orders/0") == SourceBatch("Orders/0", 20270101, '{"0": 17}')
        assert not append_once(sink, SourceBatch("Orders/0", 20261231), [])
        with pytest.raises(CheckpointError, match="already has rows"):
            copy(source, sink, TableCheckpoint(sink, "another name"))
        assert (copy(source, sink, TableCheckpoint(sink, "copy")), held(sink)) == ([True], [1, 2, 3])
        assert SourceBatch.last(sink, "copy").batch_id == 7

    @pytest.mark.parametrize("damage", [{"details": '{"version":3}'}, {"details": "{"}, {"batch-ids": "7"}], ids=str)
    def test_damage_is_an_error_and_never_a_fresh_start(self, source, sink, damage):
        self.store(sink, source, RECORD_2 | {f"planutil.stream.copy.{name}": text for name, text in damage.items()})
        with pytest.raises(CheckpointError, match="damaged or too new"):
            copy(source, sink, TableCheckpoint(sink, "copy"))
