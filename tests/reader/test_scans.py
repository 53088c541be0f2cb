"""What a scan asks for: snapshots, metadata columns, limits and counts."""

import duckdb
import polars as pl
import pyarrow as pa
import pytest

from pyiceberg_planutil import TaskReader, plan_scan
from pyiceberg_planutil.polars import scan_iceberg
from testbed.tables import Layout, schema_of
from tests.support.reading import FINE, ids, local, numbered, read_tasks, rows


def test_time_travel_binds_the_filter_to_that_snapshots_schema(writer):
    old = writer.append(numbered(3))
    writer.table.update_schema().rename_column("text", "label").commit()
    writer.append({"id": [9], "label": ["row 1"]})
    scan = writer.table.scan(snapshot_id=old.snapshot_id, row_filter="text = 'row 1'")
    assert rows(scan) == [{"id": 1, "text": "row 1"}]


def test_time_travel_reads_a_column_dropped_since(writer):
    old = writer.append(numbered(2))
    writer.table.update_schema().delete_column("text").commit()
    assert rows(writer.table.scan(snapshot_id=old.snapshot_id)) == numbered(2).to_pylist()


def test_tags_and_branches(writer):
    first = writer.append(file := writer.data_file(numbered(2)))
    writer.table.manage_snapshots().create_tag(first.snapshot_id, "first").commit()
    writer.delete(writer.position_deletes({file: [0]}), branch="audit")
    writer.append(numbered(3, 2))
    found = {ref: ids(writer.table.scan().use_ref(ref)) for ref in ("first", "audit", "main")}
    assert found == {"first": [0, 1], "audit": [1], "main": [0, 1, 2]}


def test_an_incremental_scan_reads_only_the_appended_rows(writer):
    first = writer.append(numbered(2))
    writer.append(numbered(5, 2))
    scan = writer.table.incremental_append_scan(from_snapshot_id_exclusive=first.snapshot_id, row_filter="id != 3")
    assert ids(scan) == [2, 4]


def test_files_from_before_an_upgrade_to_v2_take_deletes(create):
    writer = create(schema_of(id="long", text="string"), version=1)
    writer.table.append(numbered(4))
    writer.table.transaction().upgrade_table_version(2).commit_transaction()
    [file] = writer.live_files()
    writer.delete(writer.position_deletes({file: [0]}), writer.equality_deletes({"id": [1]}))
    assert ids(writer.table.scan()) == [2, 3]


def test_names_in_any_case(writer):
    writer.append(numbered(3))
    scan = writer.table.scan(row_filter="ID = 1", selected_fields=("TEXT",), case_sensitive=False)
    assert rows(scan) == [{"text": "row 1"}]


@pytest.mark.parametrize("appends", [0, 1])
def test_no_rows_still_have_a_schema(writer, appends):
    for _ in range(appends):
        writer.append(numbered(3))
    plan = plan_scan(writer.table.scan(row_filter="id > 9"))
    assert plan.to_arrow() == plan.to_arrow_batch_reader().read_all() == plan.schema.empty_table()
    assert (plan.schema.names, plan.count()) == (["id", "text"], 0)


def test_file_and_position_survive_pruning_filters_and_deletes(writer, file_format):
    a, b = (writer.data_file(numbered(start + 30, start), Layout(file_format, 10)) for start in (0, 100))
    writer.append(a, b)
    writer.delete(writer.position_deletes({a: [27]}), writer.equality_deletes({"id": [101]}))
    scan = writer.table.scan(row_filter="id > 25 and id < 103", selected_fields=("id", "_file", "_pos"))
    places = [(26, a, 26), (28, a, 28), (29, a, 29), (100, b, 0), (102, b, 2)]
    assert rows(scan) == [{"id": number, "_file": file.file_path, "_pos": pos} for number, file, pos in places]


def test_metadata_columns_alone_or_beside_all_others(writer, file_format):
    writer.append(writer.data_file(numbered(3), Layout(file_format, 2)))
    assert rows(writer.table.scan(selected_fields=("_pos",))) == [{"_pos": 0}, {"_pos": 1}, {"_pos": 2}]
    assert rows(writer.table.scan(selected_fields=("*", "_pos")))[2] == {"id": 2, "text": "row 2", "_pos": 2}


def test_a_column_of_the_table_hides_a_metadata_column_of_its_name(create):
    writer = create(schema_of(_pos="string"))
    writer.append({"_pos": ["mine"]})
    assert rows(writer.table.scan(selected_fields=("_pos",))) == [{"_pos": "mine"}]


@pytest.mark.parametrize("selected", [("*",), ("text",), ()])
def test_count_with_any_selection(writer, file_format, selected):
    writer.append(writer.data_file(numbered(50), Layout(file_format, 20)))
    plan = plan_scan(writer.table.scan(row_filter="id >= 17 and id < 24", selected_fields=selected), **FINE)
    assert plan.count() == plan.to_arrow().num_rows == 7
    assert sum(batch.num_rows for task in plan.tasks for batch in plan.reader.read(task)) == 7


@pytest.mark.parametrize(("row_filter", "count"), [("true", 6), ("text = 'a'", 4), ("id < 100", 6), ("id > 3", 2)])
def test_count_opens_no_file_when_metadata_has_the_answer(create, row_filter, count):
    writer = create(schema_of(id="long", text="string"), partition_by=["text"])
    writer.append(*(files := writer.data_files({"id": range(6), "text": list("aaaabb")}, Layout(group_rows=1))))
    for file in files:
        local(file).unlink()
    assert plan_scan(writer.table.scan(row_filter=row_filter), **FINE).count() == count


def test_the_counts_of_shards_add_up(writer, file_format):
    writer.append(writer.data_file(numbered(100), Layout(file_format, 7)))
    plan = plan_scan(writer.table.scan(), **FINE)
    shards = [plan.shard(index, 3) for index in range(3)]
    assert [shard.count() for shard in shards] == [shard.to_arrow().num_rows for shard in shards]
    assert sum(shard.count() for shard in shards) == 100


@pytest.mark.parametrize(("limit", "expected"), [(0, 0), (1, 1), (7, 7), (12, 12), (99, 12)])
@pytest.mark.parametrize("row_filter", ["true", "id != 99"])
def test_a_limit_counts_live_rows(writer, limit, expected, row_filter):
    files = [writer.data_file(numbered(start + 10, start), Layout(group_rows=3)) for start in (0, 10, 20)]
    writer.append(*files)
    writer.delete(writer.position_deletes({files[0]: range(10)}), writer.equality_deletes({"id": range(10, 18)}))
    plan = plan_scan(writer.table.scan(row_filter=row_filter, limit=limit), **FINE)
    found = plan.to_arrow()["id"].to_pylist()
    assert len(set(found)) == len(found) == plan.count() == plan.to_arrow_batch_reader().read_all().num_rows == expected
    assert set(found) <= set(range(18, 30))


def test_a_limit_counts_matching_rows(writer):
    writer.append(*({"id": [0, start + 1, 99]} for start in range(6)))
    assert plan_scan(writer.table.scan(row_filter="id > 3 and id < 50", limit=3)).to_arrow().num_rows == 3


def test_a_plan_is_read_in_the_order_of_its_tasks(writer):
    writer.append(*(writer.data_file(numbered(n * 50 + 50, n * 50), Layout(group_rows=5 + n)) for n in range(8)))
    plan = plan_scan(writer.table.scan(), split_size=700, open_file_cost=0)
    in_order = read_tasks(plan.reader, plan.tasks)
    assert plan.to_arrow().to_pylist() == plan.to_arrow_batch_reader().read_all().to_pylist() == in_order


def test_the_arrow_stream_is_fresh_each_time(writer):
    writer.append(numbered(5))
    plan = plan_scan(writer.table.scan())
    assert pa.table(plan) == pa.table(plan) == plan.to_arrow()
    assert pl.DataFrame(plan)["id"].sum() == 10
    assert duckdb.connect().from_arrow(plan).sum("id").fetchall() == [(10,)]


@pytest.mark.parametrize(
    ("option", "way"),
    [
        ("snapshot-id", "snapshot_id="),
        ("SNAPSHOT_ID", "snapshot_id="),
        ("as-of-timestamp", "snapshot_as_of_timestamp"),
        ("versionAsOf", "use_ref"),
        ("branch", "use_ref"),
        ("start-snapshot-id", "incremental_append_scan"),
        ("end-timestamp", "plan_changes"),
    ],
)
def test_sparks_options_that_choose_rows_are_refused(writer, option, way):
    options = {option: "1"}
    for read in plan_scan, TaskReader.for_scan, scan_iceberg:
        with pytest.raises(ValueError, match=f"option {option} does not choose rows .*{way}"):
            read(writer.table.scan(options=options))
    with pytest.raises(ValueError, match=way):
        scan_iceberg(writer.table, options=options)
