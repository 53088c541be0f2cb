"""Offsets, limits, starts and history."""

from datetime import datetime, timedelta, timezone

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import StaticTable
from pyiceberg.types import LongType

from pyiceberg_planutil import HistoryError, MicroBatchPlanner, ReadLimit, StreamingOffset, UnreadableFileError
from testbed.tables import schema_of
from tests.support.streaming import append, compact, drain, expire, files, ids

ONE_FILE = ReadLimit(max_files=1)


def read(writer, limit=ReadLimit(), **options):  # noqa: B008
    return drain(MicroBatchPlanner(writer.table, **{"start": "earliest"} | options).batches(limit))


def test_merged_manifests_lose_no_file(writer):
    old, new = files(writer, *range(5)), files(writer, *range(10, 14))
    writer.append(*old)
    merged = writer.append(*new, manifests=[[*new[:2], *old[:3]], [*old[3:], *new[2:]]])
    batches = list(MicroBatchPlanner(writer.table, start=StreamingOffset(merged.snapshot_id, 0)).batches(ONE_FILE))
    assert [batch.end.position - 1 for batch in batches] == [0, 1, 5, 6]
    assert drain(batches) == [[10], [11], [12], [13]]


def test_positions_do_not_change_when_later_commits_merge_manifests(writer):
    old, new = files(writer, 0, 1), files(writer, 2)
    writer.append(*old)
    second = writer.append(*new, manifests=[old, new])
    later = files(writer, 3)
    writer.append(*later, manifests=[[*later, *old]])
    ends = [batch.end for batch in MicroBatchPlanner(writer.table, start="earliest").batches(ONE_FILE)]
    assert ends[2] == StreamingOffset(second.snapshot_id, 3)


def test_a_compaction_uses_up_no_limit_and_no_trigger(writer):
    append(writer, 1, 2)
    compaction = compact(writer)
    append(writer, 4, 5)
    assert read(writer, ReadLimit(max_files=2), start=StreamingOffset(compaction.snapshot_id, 0)) == [[4, 5]]
    assert read(writer, ReadLimit(max_files=3)) == [[1, 2, 4], [5]]


@pytest.mark.parametrize(
    ("limit", "rows"),
    [
        (ReadLimit(), [8]),
        (ReadLimit(max_rows=2), [2, 5, 1]),
        (ReadLimit(max_rows=3), [7, 1]),
        (ReadLimit(max_bytes=1), [2, 5, 1]),
        (ReadLimit(max_bytes="1GB"), [8]),
        (ReadLimit(max_files=2, max_rows=100), [7, 1]),
        (ReadLimit(max_files=2, max_rows=1), [2, 5, 1]),
    ],
)
def test_limits_always_make_progress(writer, limit, rows):
    writer.append({"id": range(2)}, {"id": range(5)})
    writer.append({"id": range(1)})
    assert list(map(len, read(writer, limit))) == rows


@pytest.mark.parametrize("version", [1, 2, 3])
def test_ancestry_gives_the_order(create, version):
    writer = create(schema_of(id="long"), version=version)
    for number, (snapshot_id, skew) in enumerate([(900, 0), (5, -9), (400, -5)]):
        append(writer, number, snapshot_id=snapshot_id, timestamp_ms=writer.table.metadata.last_updated_ms + skew)
    assert read(writer, ONE_FILE) == [[0], [1], [2]]


def test_any_range_can_be_planned_again_in_any_order_by_another_planner(writer):
    append(writer, 0, 1, 2)
    append(writer, 3, 4)
    planner = MicroBatchPlanner(writer.table, start="earliest")
    offsets = [planner.initial_offset()]
    while end := planner.latest_offset(offsets[-1], ONE_FILE):
        offsets.append(end)
    other = MicroBatchPlanner(writer.table)
    for first in reversed(range(6)):
        for last in range(first, 6):
            assert ids(other.plan(offsets[first], offsets[last])) == list(range(first, last))
    for first, last in [(2, 1), (5, 1)]:
        with pytest.raises(ValueError, match="end must not be before start"):
            other.plan(offsets[first], offsets[last])


def test_with_no_limit_latest_offset_opens_no_manifest(writer):
    head = [append(writer, number) for number in range(5)][-1]
    for manifest in head.manifests(writer.table.io):
        writer.table.io.delete(manifest.manifest_path)
    planner = MicroBatchPlanner(writer.table, start="earliest")
    assert planner.latest_offset(planner.initial_offset()) == StreamingOffset(head.snapshot_id, 1)


def test_catching_up_needs_only_the_heads_manifest_list(writer):
    for snapshot in [append(writer, number) for number in range(5)][:-1]:
        writer.table.io.delete(snapshot.manifest_list)
    assert read(writer, ONE_FILE) == [[0], [1], [2], [3], [4]]


def test_offsets_do_not_depend_on_the_filter(writer):
    append(writer, 1, 2, 3)
    plain, filtered = (
        list(MicroBatchPlanner(writer.table, **options).batches(ONE_FILE))
        for options in ({}, {"row_filter": "id = 2", "selected_fields": ["id"]})
    )
    assert [batch.end for batch in plain] == [batch.end for batch in filtered]
    assert [batch.plan.to_arrow().to_pylist() for batch in filtered] == [[], [{"id": 2}], []]


def test_a_batch_reports_its_size_and_lag(writer):
    written = [writer.data_file({"id": range(rows)}) for rows in (2, 3, 4)]
    first = writer.append(*written)
    append(writer, 1, 2, timestamp_ms=first.timestamp_ms + 7000)
    batch, *_, last = MicroBatchPlanner(writer.table, start="earliest").batches(ReadLimit(max_files=2))
    assert (batch.files, batch.rows, batch.size_bytes) == (2, 5, sum(file.file_size_in_bytes for file in written[:2]))
    assert (batch.behind.snapshots, batch.behind.files, batch.behind.seconds) == (1, 3, 7)
    assert (last.batch_id, last.behind.snapshots, last.behind.files) == (2, 0, 0)
    assert batch.planning_seconds > 0


def test_a_branch_is_followed(writer):
    append(writer, 1)
    append(writer, 2, branch="audit")
    append(writer, 3)
    assert read(writer, branch="audit") == [[1, 2]]
    with pytest.raises(ValueError, match=r"\(audit, main\): 'nope'"):
        MicroBatchPlanner(writer.table, branch="nope")


def test_a_static_table_never_grows(writer):
    append(writer, 1)
    static = StaticTable.from_metadata(writer.table.metadata_location)
    append(writer, 2)
    assert drain(MicroBatchPlanner(static).batches()) == [[1]]


def test_the_schema_is_fixed_while_the_table_evolves(create):
    writer = create(schema_of(id="int", kind="string"))
    planner = MicroBatchPlanner(writer.table, row_filter="kind = 'a'")
    start = planner.initial_offset()
    writer.append({"id": [1, 2], "kind": ["a", "b"]})
    with writer.table.update_schema() as update:
        update.rename_column("kind", "sort").add_column("extra", LongType()).update_column("id", LongType())
    with writer.table.update_spec() as update:
        update.add_identity("sort")
    writer.append(writer.data_file({"id": [3]}, partition=("a",)), {"id": [4], "sort": ["b"], "extra": [0]})
    rows = planner.plan(start, end := planner.latest_offset(start)).to_arrow()
    assert rows.to_pydict() == {"id": [1, 3], "kind": ["a", "a"]}
    assert rows.schema.field("id").type == "int32"

    writer.append({"id": [2**40], "sort": ["a"]})
    with pytest.raises(UnreadableFileError, match="not in range"):
        planner.plan(end, planner.latest_offset(end)).to_arrow()


class TestStarts:
    def test_snapshot_loads_the_current_rows_in_batches_and_then_the_appends(self, writer):
        expired = writer.append(file := writer.data_file({"id": [0, 1, 2]}))
        append(writer, 3)
        writer.delete(writer.position_deletes({file: [0]}), writer.equality_deletes({"id": [4]}))
        expire(writer, expired)
        planner = MicroBatchPlanner(writer.table)
        start = planner.initial_offset()
        append(writer, 4)
        assert drain(planner.batches(ONE_FILE)) == [[3], [1, 2], [4]]
        assert ids(planner.plan(start, planner.latest_offset(start))) == [1, 2, 3, 4]

    @pytest.mark.parametrize("start", ["snapshot", "earliest", "latest", " Latest "])
    def test_an_empty_table_gives_all_that_comes(self, writer, start):
        planner = MicroBatchPlanner(writer.table, start=start)
        assert planner.initial_offset() == StreamingOffset(-1, -1)
        assert planner.latest_offset(planner.initial_offset()) is None
        assert drain(planner.batches()) == []
        append(writer, 1)
        assert drain(planner.batches()) == [[1]]

    @pytest.mark.parametrize("operation", ["append", "replace", "overwrite", "delete"])
    def test_latest_passes_over_whatever_the_head_did(self, writer, operation):
        writer.append(*(old := files(writer, 1)))
        writer.commit(operation, files(writer, 2) * (operation != "delete"), old * (operation != "append"))
        planner = MicroBatchPlanner(writer.table, start="latest")
        append(writer, 3)
        assert drain(planner.batches()) == [[3]]

    def test_a_time(self, writer):
        second = [append(writer, number) for number in range(3)][1]
        moment = datetime.fromtimestamp(0, timezone.utc) + timedelta(milliseconds=second.timestamp_ms)
        elsewhere = moment.astimezone(timezone(timedelta(hours=-5)))
        for start in (moment, elsewhere.isoformat(), elsewhere.isoformat(" ")):
            assert read(writer, start=start) == [[1, 2]]

    def test_a_time_in_the_future_waits_for_a_commit_to_reach_it(self, writer, tmp_path):
        now = append(writer, 1).timestamp_ms
        start = datetime.fromtimestamp(now / 1000 + 10, timezone.utc)
        assert drain(MicroBatchPlanner(writer.table, start=start).batches(checkpoint=tmp_path / "c")) == []
        append(writer, 2, timestamp_ms=now + 5_000)
        append(writer, 3, timestamp_ms=now + 15_000)
        assert read(writer, start=start) == [[3]]
        assert drain(MicroBatchPlanner(writer.table).batches(checkpoint=tmp_path / "c")) == [[3]]

    @pytest.mark.parametrize("start", [datetime(2020, 1, 1), "2020-01-01", "01/02/2020", "soon", "12345", "2025.01"])
    def test_an_ambiguous_start_is_refused(self, writer, start):
        with pytest.raises(ValueError, match="start must"):
            MicroBatchPlanner(writer.table, start=start)


class TestHistory:
    @pytest.mark.parametrize(("operation", "option"), [("delete", "skip_deletes"), ("overwrite", "skip_overwrites")])
    @pytest.mark.parametrize("limit", [ReadLimit(), ReadLimit(max_files=9)])
    def test_a_change_of_rows_raises_after_the_batches_before_it(self, writer, operation, option, limit):
        writer.append(*(old := files(writer, 1)))
        writer.commit(operation, files(writer, 2) * (operation == "overwrite"), old)
        append(writer, 3)
        batches = MicroBatchPlanner(writer.table, start="earliest").batches(limit)
        assert ids(next(batches).plan) == [1]
        with pytest.raises(HistoryError, match=f"{option}=True"):
            next(batches)
        assert read(writer, limit, **{option: True}) == [[1, 3]]

    def test_a_rollback_and_a_staged_snapshot(self, writer):
        first, second = append(writer, 1), append(writer, 2)
        writer.table.manage_snapshots().rollback_to_snapshot(first.snapshot_id).commit()
        append(writer, 3)
        append(writer, 4, staged=True)
        assert read(writer) == [[1, 3]]
        with pytest.raises(HistoryError, match="rollback"):
            read(writer, start=StreamingOffset(second.snapshot_id, 1))

    def test_expiry_before_the_offset_does_not_matter(self, writer):
        snapshots = [append(writer, number) for number in range(1, 6)]
        expire(writer, snapshots[0])
        assert read(writer, ONE_FILE, start=StreamingOffset(snapshots[2].snapshot_id, 1)) == [[4], [5]]

    @pytest.mark.parametrize("keep_links", [True, False])
    @pytest.mark.parametrize("gone", [[0, 1], [1]])
    def test_expiry_of_unread_snapshots_is_an_error(self, writer, keep_links, gone):
        snapshots = [append(writer, number) for number in range(3)]
        expire(writer, *(snapshots[index] for index in gone), keep_links=keep_links)
        long_ago = datetime(2000, 1, 1, tzinfo=timezone.utc)
        for start in (StreamingOffset(snapshots[0].snapshot_id, 1), StreamingOffset(-1, -1), long_ago):
            with pytest.raises(HistoryError, match=r'expired.*start="snapshot"'):
                read(writer, start=start)

    def test_a_table_that_is_created_again_is_an_error(self, create, catalog):
        planner = MicroBatchPlanner(create(schema_of(id="long"), name="t").table)
        catalog.drop_table("db.t")
        create(schema_of(id="long"), name="t")
        with pytest.raises(HistoryError, match=r"db\.t was dropped"):
            planner.batches()


@pytest.mark.parametrize(
    ("options", "arguments", "error"),
    [
        ({"row_filter": "nope = 1"}, {}, ValueError),
        ({"split_size": 0}, {}, ValueError),
        ({"spilt_size": 1}, {}, TypeError),
        ({}, {"limit": 5}, TypeError),
        ({}, {"every": -1}, ValueError),
        ({}, {"every": float("nan")}, ValueError),
        ({}, {"checkpoint": ""}, ValueError),
    ],
)
def test_bad_arguments_raise_at_the_call(writer, options, arguments, error):
    with pytest.raises(error):
        MicroBatchPlanner(writer.table, **options).batches(**arguments)


def test_an_initial_load_reads_its_manifest_list_once_while_the_table_grows(writer, monkeypatch):
    loaded = append(writer, 1, 2, 3, 4)
    writer.delete(writer.position_deletes({writer.live_files(loaded)[2]: [0]}))
    listed, opened, new_input = writer.table.current_snapshot().manifest_list, [], PyArrowFileIO.new_input
    planner, found = MicroBatchPlanner(writer.table), []
    start = planner.initial_offset()
    for number in range(4):
        append(writer, 10 + number)
        with monkeypatch.context() as patch:
            patch.setattr(PyArrowFileIO, "new_input", lambda io, path: opened.append(path) or new_input(io, path))
            end = planner.latest_offset(start, ReadLimit(max_files=1))
            found, start = found + ids(planner.plan(start, end)), end
    assert found == [1, 2, 4]
    assert opened.count(listed) <= 1
