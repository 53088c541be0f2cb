"""Streams of changes, and streams that follow the schema."""

import re

import pytest
from pyiceberg.types import LongType, NestedField, StringType, StructType

from pyiceberg_planutil import CheckpointError, HistoryError, MicroBatchPlanner, ReadLimit, net_changes
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import schema_of
from tests.support.changes import listed, rows, with_each_kind_of_commit
from tests.support.streaming import append, expire


def drain(writer, limit=None, checkpoint=None, **options):
    found = []
    for batch in MicroBatchPlanner(writer.table, changes=True, **options).batches(
        limit or ReadLimit(), None, checkpoint
    ):
        found.append(listed(batch.plan.to_arrow()))
        batch.commit()
    return found


def test_the_current_rows_come_first_as_inserts(writer):
    with_each_kind_of_commit(writer)
    planner = MicroBatchPlanner(writer.table, changes=True)
    start, loaded = planner.initial_offset(), writer.table.current_snapshot()
    last = writer.delete(writer.equality_deletes({"id": [6]}))
    changes = planner.plan(start, end := planner.latest_offset(start)).to_arrow()
    assert listed(changes) == ["0+1", "0+2", "0+5", "0+6", "0+7", "1-6"]
    assert changes["_commit_snapshot_id"].to_pylist() == [loaded.snapshot_id] * 5 + [last.snapshot_id]
    assert planner.latest_offset(end) is None


@pytest.mark.parametrize("prefetch", [False, True])
@pytest.mark.parametrize("limit", [ReadLimit(max_files=1), ReadLimit(max_rows=1), ReadLimit(max_bytes=1)])
def test_a_limit_cuts_only_appends(writer, limit, prefetch):
    with_each_kind_of_commit(writer)
    assert drain(writer, limit, start="earliest", prefetch=prefetch) == [
        ["0+1", "0+2", "0+3"],
        ["0+4", "0+5", "0+6"],
        ["0+2", "0-2", "0-3"],
        ["0-4"],
        ["0+5", "0+7", "0-5"],
    ]


def test_a_commit_that_does_not_fit_waits_for_the_next_batch(writer):
    with_each_kind_of_commit(writer)
    batches = list(MicroBatchPlanner(writer.table, changes=True, start="earliest").batches(ReadLimit(max_files=3)))
    assert [(batch.files, batch.behind.files) for batch in batches] == [(2, 5), (3, 2), (2, 0)]


def test_latest_and_earliest_start_after_what_cannot_be_read(writer, tmp_path):
    first = writer.append(file := writer.data_file(rows(1)), rows(2))
    writer.delete(file)
    expire(writer, first)
    assert drain(writer, start="latest", checkpoint=tmp_path / "latest") == []
    writer.delete(writer.equality_deletes({"id": [2]}))
    assert drain(writer, checkpoint=tmp_path / "latest") == drain(writer, start="earliest") == [["0-2"]]


def test_expiry_of_the_rows_that_a_commit_removed_is_an_error(writer, tmp_path):
    first = writer.append(file := writer.data_file(rows(1)), rows(2))
    assert drain(writer, checkpoint=tmp_path / "progress") == [["0+1", "0+2"]]
    writer.delete(file)
    expire(writer, first)
    with pytest.raises(HistoryError, match="expired"):
        drain(writer, checkpoint=tmp_path / "progress")


@pytest.mark.parametrize("changes", [False, True])
def test_the_two_kinds_of_checkpoint_are_not_mistaken(writer, tmp_path, changes):
    append(writer, 1)
    batch = next(MicroBatchPlanner(writer.table, changes=changes).batches(checkpoint=tmp_path / "progress"))
    with pytest.raises(CheckpointError, match=f"stream of {'changes' if changes else 'appends'}"):
        MicroBatchPlanner(writer.table, changes=not changes).batches(checkpoint=tmp_path / "progress")
    batch.commit()


def test_a_stream_of_appends_points_to_changes_first(writer):
    with_each_kind_of_commit(writer)
    with pytest.raises(HistoryError, match=r"changes=True.*skip_overwrites=True.*loses") as raised:
        list(MicroBatchPlanner(writer.table, start="earliest").batches())
    [advised] = re.findall(r"start='(.*?)'", str(raised.value))
    assert drain(writer, start=advised) == [["0+2", "0-2", "0-3", "1-4", "2+5", "2+7", "2-5"]]
    with pytest.raises(ValueError, match="skips nothing"):
        MicroBatchPlanner(writer.table, changes=True, skip_deletes=True)


@pytest.mark.parametrize("changes", [False, True])
class TestNewColumns:
    @staticmethod
    def data(planner):
        found = [batch.plan.to_arrow().to_pylist() for batch in planner.batches(ReadLimit(max_files=1))]
        return [{name: value for name, value in row.items() if name[0] != "_"} for rows in found for row in rows]

    def test_a_batch_has_the_columns_of_its_last_commit(self, create, changes, caplog):
        writer = create(schema_of(id="int", text="string"))
        writer.append(rows(1), rows(0))
        options = {"changes": changes, "follow_schema": True, "start": "earliest"}
        planner = MicroBatchPlanner(writer.table, row_filter="id > 0", **options)
        named = MicroBatchPlanner(writer.table, selected_fields="text", row_filter="id > 0", **options)
        with writer.table.update_schema() as update:
            update.add_column("more", LongType()).update_column("id", LongType()).rename_column("text", "label")
        writer.append({"id": [2**40], "label": ["b"], "more": [5]})
        later = {"id": 2**40, "label": "b", "more": 5}
        assert self.data(planner) == [{"id": 1, "text": "a"}, later]
        assert self.data(named) == [{"text": "a"}, {"label": "b"}]
        assert self.data(MicroBatchPlanner(writer.table, row_filter="more = 5", **options)) == [later]
        assert not caplog.records

    def test_without_following_there_is_one_warning(self, create, changes, caplog):
        writer = create(schema_of(id="long", place=StructType(NestedField(5, "city", StringType()))))
        whole, by_id, by_place = (
            MicroBatchPlanner(writer.table, changes=changes, selected_fields=names) for names in ("*", "id", "place")
        )
        writer.table.update_schema().add_column("more", LongType()).add_column(("place", "zip"), LongType()).commit()
        for planner in whole, by_id, by_place, whole:
            writer.table.update_schema().move_first("more").rename_column("id", "id").commit()
            writer.append({"id": [1], "more": [5]})
            assert "more" not in self.data(planner)[0]
        assert [record.args for record in caplog.records] == [("more, place.zip",), ("place.zip",)]


def test_a_change_in_a_new_column_is_no_carry_over_to_a_stream_that_follows(writer):
    writer.append(old := writer.data_file(rows(1, 2)))
    planner = MicroBatchPlanner(writer.table, changes=True, follow_schema=True, start="latest")
    writer.table.update_schema().add_column("more", LongType()).commit()
    writer.commit("overwrite", [writer.data_file(rows(1, 2) | {"more": [None, 5]})], [old])
    [batch] = planner.batches()
    assert listed(batch.plan.to_arrow(), "more") == ["0+5", "0-None"]
    assert listed(batch.plan.narrow("more = 5").to_arrow()) == ["0+2"]


@pytest.mark.parametrize("options", [{}, {"follow_schema": True, "row_filter": "text = 'a'"}])
def test_dropping_a_column_that_is_read_stops_the_stream(writer, tmp_path, options):
    planner = MicroBatchPlanner(writer.table, changes=True, start="earliest", **options)
    writer.append(rows(1), rows(2))
    writer.table.update_schema().delete_column("text").commit()
    plan_compaction(writer.table, rewrite_all=True).run()
    writer.table.delete("id = 2")
    for _ in range(2):
        with pytest.raises(HistoryError, match="dropped the column text"):
            next(planner.batches(checkpoint=tmp_path / "progress"))
    [batch] = MicroBatchPlanner(writer.table, changes=True).batches(checkpoint=tmp_path / "progress")
    assert listed(net_changes(batch.plan.to_arrow())) == ["0+1"]


def test_carry_overs_are_kept_on_request(writer):
    writer.append(old := writer.data_file({"id": [1, 2]}))
    planners = [
        MicroBatchPlanner(writer.table, changes=True, start="latest", carry_overs=keep) for keep in (False, True)
    ]
    writer.commit("overwrite", [writer.data_file({"id": [2]})], [old])
    found = [next(planner.batches()).plan.to_arrow().select(["id", "_change_type"]) for planner in planners]
    assert [sorted(tuple(row.values()) for row in rows.to_pylist()) for rows in found] == [
        [(1, "DELETE")],
        [(1, "DELETE"), (2, "DELETE"), (2, "INSERT")],
    ]
    with pytest.raises(ValueError, match="changes=True"):
        MicroBatchPlanner(writer.table, carry_overs=True)
