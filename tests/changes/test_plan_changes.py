"""Plans of changes. `tests/evolving` checks their rows over random histories."""

import pickle
from dataclasses import replace

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.types import ListType, NestedField, StructType, UnknownType

from pyiceberg_planutil import (
    CombinedFileScanTask,
    HistoryError,
    UnsupportedError,
    net_changes,
    plan_changes,
    plan_scan,
)
from pyiceberg_planutil.polars import scan_iceberg
from testbed.tables import Layout, schema_of
from tests.support.changes import last_commit, listed, rows, with_each_kind_of_commit
from tests.support.engines import manifest_for_each_partition, python, watch_manifests
from tests.support.reading import FINE, local, numbered
from tests.support.samples import VALUES, arrow_values
from tests.support.streaming import expire


def paths(plan):
    return {split.path for task in plan.tasks for split in task.splits}


@pytest.mark.parametrize("settings", [{}, FINE, {"parallelism": 3}, {"weigh": "projected", **FINE}])
def test_every_way_to_read_a_plan_gives_the_same_changes(writer, settings):
    expected = with_each_kind_of_commit(writer)
    plan = pickle.loads(pickle.dumps(plan_changes(writer.table, **settings)))
    whole = plan.to_arrow()
    assert listed(whole) == expected
    assert whole["_change_ordinal"].to_pylist() == sorted(whole["_change_ordinal"].to_pylist())
    assert listed(pa.concat_tables(plan.reader.read(task).read_all() for task in plan.tasks)) == expected
    assert listed(plan.reader.read(CombinedFileScanTask(plan.tasks.iter_splits())).read_all()) == expected
    assert listed(pa.concat_tables(plan.shard(index, 3).to_arrow() for index in range(3))) == expected
    assert plan.count() == len(expected)
    assert plan.known_count() is None
    assert plan.narrow(limit=7).to_arrow() == whole[:7]
    assert plan.report.result_data_files == len(plan.tasks.files) == 7
    assert "7" in str(plan.explain())


def test_the_change_columns_follow_the_selected_ones(writer):
    snapshot = writer.append(rows(1))
    found = plan_changes(writer.table, selected_fields=["_change_ordinal", "text"]).to_arrow()
    assert found.schema.types == [pa.large_string(), pa.large_string(), pa.int32(), pa.int64()]
    assert list(found.to_pylist()[0].items()) == [
        ("text", "a"),
        ("_change_type", "INSERT"),
        ("_change_ordinal", 0),
        ("_commit_snapshot_id", snapshot.snapshot_id),
    ]


@pytest.mark.parametrize(
    ("row_filter", "expected"),
    [
        ("_change_type = 'DELETE'", ["1-2", "1-3", "2-4", "3-5"]),
        ("_change_ordinal = 1 AND id < 3", ["1+2", "1-2"]),
        ("_change_ordinal > 0 AND (_change_type = 'INSERT' OR id = 3)", ["1+2", "1-3", "3+5", "3+7"]),
        ("text = 'b'", ["1+2"]),
    ],
)
def test_filters_and_fewer_columns_bring_no_carry_over_back(writer, row_filter, expected):
    with_each_kind_of_commit(writer)
    assert listed(plan_changes(writer.table, row_filter=row_filter, selected_fields="id").to_arrow()) == expected
    narrowed = plan_changes(writer.table).narrow(row_filter, ["id"])
    assert sorted(narrowed.to_arrow()["id"].to_pylist()) == sorted(int(text[2:]) for text in expected)
    assert narrowed.count() == len(expected)


def test_carry_overs_can_be_kept_and_then_splits_stand_alone(writer):
    writer.append(old := writer.data_file(rows(1, 2)))
    writer.commit("overwrite", [writer.data_file(rows(1))], [old])
    plan = last_commit(writer, carry_overs=True)
    parts = [plan.reader.read(split).read_all() for split in plan.tasks.iter_splits()]
    assert listed(pa.concat_tables(parts)) == ["0+1", "0-1", "0-2"]
    plan = last_commit(writer)
    with pytest.raises(ValueError, match="Read whole tasks"):
        plan.reader.read(plan.tasks[0].splits[0]).read_all()
    with pytest.raises(TypeError, match="only that plan's splits"):
        plan.reader.read(plan_scan(writer.table.scan()).tasks[0]).read_all()


def test_partitions_are_compared_apart_unless_a_new_spec_moves_rows(create):
    writer = create(schema_of(id="long", text="string"), partition_by=["text"])
    writer.append({"id": [1, 2, 3, 4], "text": list("aabb")})
    writer.commit("overwrite", writer.data_files({"id": [1, 3, 5], "text": list("abb")}), writer.live_files())
    plan = last_commit(writer, group_by="text")
    found = {task.grouping_key: listed(plan.reader.read(task).read_all()) for task in plan.tasks}
    assert found == {("a",): ["0-2"], ("b",): ["0+5", "0-4"]}

    writer.table.update_spec().remove_field("text").add_identity("id").commit()
    writer.commit("overwrite", writer.data_files({"id": [1, 3], "text": list("ab")}), writer.live_files())
    plan = last_commit(writer, **FINE)
    assert (len(plan.tasks), listed(plan.to_arrow())) == (1, ["0-5"])


class TestDeleteFiles:
    def test_repeated_positions_are_no_change(self, create, file_format):
        writer = create(schema_of(id="long", text="string"), version=3)
        writer.append(file := writer.data_file(numbered(50), Layout(file_format, group_rows=10)))
        writer.delete(first := writer.position_deletes({file: [3]}))
        writer.commit("delete", [second := writer.position_deletes({file: [3, 25]})], [first])
        writer.commit("delete", vectors := writer.deletion_vectors({file: [3, 25, 49]}), [second])
        writer.commit("delete", writer.deletion_vectors({file: [0, 3, 25, 49]}), vectors)
        writer.delete(writer.equality_deletes({"id": [25, 31, 77]}))
        plan = plan_changes(writer.table, row_filter="_change_ordinal > 0", **FINE)
        assert listed(plan.to_arrow(), "text") == ["1-row 3", "2-row 25", "3-row 49", "4-row 0", "5-row 31"]

    def test_rows_come_back_when_their_delete_file_goes(self, writer):
        writer.append(file := writer.data_file(rows(1, 2, 3)))
        writer.delete(keys := writer.equality_deletes({"id": [1, 2]}), writer.position_deletes({file: [0]}))
        writer.commit("overwrite", removed=[keys])
        assert listed(last_commit(writer).to_arrow()) == ["0+2"]

    def test_a_file_that_is_added_again_sheds_older_deletes(self, writer):
        writer.append(file := writer.data_file(rows(1, 2)))
        writer.delete(writer.equality_deletes({"id": [1]}))
        writer.delete(file)
        writer.commit("overwrite", [file])
        assert listed(plan_changes(writer.table).to_arrow()) == ["0+1", "0+2", "1-1", "2-2", "3+1", "3+2"]

    def test_an_append_in_name_only(self, writer):
        writer.append(rows(1, 2))
        writer.append(writer.equality_deletes({"id": [1]}))
        assert listed(last_commit(writer).to_arrow()) == ["0-1"]

    def test_a_file_of_string_views(self, writer):
        file = writer.data_file(rows(1, 2))
        schema = pa.schema([writer.table.schema().as_arrow().field(1).with_type(pa.string_view())])
        pq.write_table(pa.table({"text": ["x", "y"]}, schema), local(file))
        writer.append(file := replace(file, file_size_in_bytes=local(file).stat().st_size))
        writer.delete(writer.position_deletes({file: [1]}))
        assert listed(last_commit(writer).to_arrow(), "text") == ["0-y"]


class TestWhatIsOpened:
    def test_an_append_opens_its_own_manifest(self, create, monkeypatch):
        writer, opened = manifest_for_each_partition(create, 5), watch_manifests(monkeypatch)
        assert last_commit(writer).report.scanned_data_manifests == len(opened) == 1

    def test_a_delete_file_opens_only_its_partition(self, create, monkeypatch):
        writer = manifest_for_each_partition(create, 5)
        for file in writer.live_files():
            writer.delete(writer.position_deletes({file: [0]}))
        writer.delete(writer.equality_deletes({"id": range(10)}, like=file))
        opened = watch_manifests(monkeypatch)
        plan = last_commit(writer)
        assert (paths(plan), listed(plan.to_arrow())) == ({file.file_path}, ["0-1"])
        assert (len(opened), plan.report.scanned_data_manifests, plan.report.scanned_delete_manifests) == (3, 1, 2)

    @pytest.mark.parametrize("kind", VALUES)
    def test_no_partition_of_any_type_is_missed(self, create, kind):
        writer = create(schema_of(id="long", a=kind), partition_by=["a"])
        for number, value in enumerate([*VALUES[kind], None]):
            writer.append({"id": [number], "a": arrow_values(kind, [value])})
        for number, file in enumerate(reversed(writer.live_files())):
            writer.delete(writer.position_deletes({file: [0]}))
            assert listed(last_commit(writer).to_arrow()) == [f"0-{number}"]

    def test_bounds_and_filters_prune(self, writer):
        writer.append(*(files := [writer.data_file(rows(at, at + 1)) for at in (0, 10, 20)]))
        writer.delete(writer.equality_deletes({"id": [1, 10]}))
        assert paths(last_commit(writer)) == {files[0].file_path, files[1].file_path}
        assert paths(last_commit(writer, row_filter="id > 5")) == {files[1].file_path}

    def test_planning_opens_no_data_file(self, writer, monkeypatch):
        with_each_kind_of_commit(writer)
        opened, new_input = [], PyArrowFileIO.new_input
        monkeypatch.setattr(PyArrowFileIO, "new_input", lambda io, path: opened.append(path) or new_input(io, path))
        plan_changes(writer.table)
        assert {path.split("/")[-2] for path in opened} == {"metadata"}


class TestRanges:
    def test_bounds_and_branches(self, writer):
        assert plan_changes(writer.table).count() == 0
        one, two, three = (writer.append(rows(number)).snapshot_id for number in (1, 2, 3))
        aside = writer.append(rows(4), branch="audit").snapshot_id

        def between(after, last, **options):
            plan = plan_changes(
                writer.table, from_snapshot_id_exclusive=after, to_snapshot_id_inclusive=last, **options
            )
            return listed(plan.to_arrow())

        assert between(one, two) == ["0+2"]
        assert between(None, two) == ["0+1", "1+2"]
        assert between(two, two) == between(three, None) == []
        assert between(two, None, branch="audit") == between(two, aside) == ["0+3", "1+4"]
        later = writer.append(rows(5)).snapshot_id
        for after, last in (three, one), (aside, None), (404, None), (None, 404):
            with pytest.raises(HistoryError):
                between(after, last)
        with pytest.raises(HistoryError, match="audit"):
            between(one, later, branch="audit")

    @pytest.mark.parametrize("keep_links", [True, False])
    def test_an_expired_range_is_refused_with_advice_that_works(self, writer, keep_links):
        one, two, three, _ = (writer.append(rows(number)) for number in range(1, 5))
        expire(writer, one, two, keep_links=keep_links)
        for after in None, one.snapshot_id:
            with pytest.raises(HistoryError, match=f"from_snapshot_id_exclusive={three.snapshot_id}"):
                plan_changes(writer.table, from_snapshot_id_exclusive=after)
        assert listed(plan_changes(writer.table, from_snapshot_id_exclusive=three.snapshot_id).to_arrow()) == ["0+4"]

    def test_after_an_expired_parent_only_a_commit_that_removed_no_file_is_known(self, writer):
        first = writer.append(file := writer.data_file(rows(1, 2)), rows(3))
        second = writer.delete(writer.position_deletes({file: [0]}))
        expire(writer, first)
        assert listed(last_commit(writer).to_arrow()) == ["0-1"]
        writer.delete(file)
        expire(writer, second)
        with pytest.raises(HistoryError, match="has expired"):
            last_commit(writer)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"branch": "nowhere"}, ValueError, "branch must be"),
        ({"from_snapshot_id_exclusive": "7"}, TypeError, "must be an integer"),
        ({"selected_fields": ["id", "_pos"]}, ValueError, "no _file or _pos"),
        ({"split": 1}, TypeError, "Unknown setting"),
        ({"carry_overs": "no"}, TypeError, "carry_overs must be"),
    ],
)
def test_bad_arguments(writer, options, error, words):
    with pytest.raises(error, match=words):
        plan_changes(writer.table, **options)


def test_a_table_with_a_change_column_of_its_own_is_refused(create):
    with pytest.raises(UnsupportedError, match="_change_type"):
        plan_changes(create(schema_of(id="long", _change_type="string")).table)


def test_the_example_keeps_its_copy_equal():
    assert python("examples/duckdb_copy.py").splitlines() == [
        f"{count} rows, equal: True" for count in (10_001, 8572, 8572, 8573)
    ]


def test_other_consumers_get_the_same_changes(writer):
    expected, plan = with_each_kind_of_commit(writer), plan_changes(writer.table, **FINE)
    assert listed(pa.concat_tables(plan.shard(index, 2, seed=1).to_arrow() for index in range(2))) == expected
    deleted = [change for change in expected if "-" in change and change != "1-3"]
    where = "_change_type = 'DELETE' AND id != 3"
    assert listed(plan.to_duckdb("changes").sql(f"FROM changes WHERE {where}").to_arrow_table()) == deleted
    assert listed(scan_iceberg(plan).filter(polars.sql_expr(where)).collect().to_arrow()) == deleted
    assert plan.to_duckdb("changes").sql("SELECT count(*) FROM changes").fetchall() == [(len(expected),)]


def test_changes_are_not_cut_at_a_row(writer):
    with_each_kind_of_commit(writer)
    for cut in (lambda plan: plan.skip(1), lambda plan: plan.shard(0, 2, equal=True)):
        with pytest.raises(ValueError, match="cannot be cut at a row"):
            cut(plan_changes(writer.table))


def test_lists_that_hold_an_unknown_field_are_compared(create):
    writer = create(schema_of(id="long", items=ListType(7, StructType(NestedField(8, "a", "int")), False)), version=3)
    items = [{"a": 1}, {"a": 2}, {"a": 3}]
    old, new = (writer.data_file({"id": [1, 2], "items": [items, second]}) for second in (items, items[::-1]))
    writer.append(old)
    writer.commit("overwrite", [new], [old])
    with writer.table.update_schema() as update:
        update.add_column(("items", "element", "u"), UnknownType())
    assert last_commit(writer).to_arrow()["id"].to_pylist() == [2, 2]
    assert net_changes(plan_changes(writer.table).to_arrow())["id"].to_pylist() == [1, 2]


@pytest.mark.parametrize("operation", ["append", "overwrite"])
def test_a_snapshot_id_that_is_no_long_is_named_and_can_be_passed(writer, operation):
    table = writer.table
    first, second = (writer.commit(operation, [writer.data_file(rows(number))]) for number in (1, 2))
    huge = first.snapshot_id + 2**63
    snapshots = [
        first.model_copy(update={"snapshot_id": huge}),
        second.model_copy(update={"parent_snapshot_id": huge}),
    ]
    table.metadata = table.metadata.model_copy(update={"snapshots": snapshots})
    with pytest.raises(UnsupportedError, match=f"{huge} does not fit in a long"):
        plan_changes(table)
    assert listed(plan_changes(table, from_snapshot_id_exclusive=huge).to_arrow()) == ["0+2"]
