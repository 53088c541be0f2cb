"""Daft on its native runner. `test_ray.py` runs `TestOnAnyRunner` again on the Ray runner."""

import os

import daft
import pytest
from daft import col

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, plan_changes, plan_scan
from pyiceberg_planutil.daft import read_iceberg
from pyiceberg_planutil.reader import opening
from testbed.tables import Layout, schema_of
from tests.support.changes import listed, with_each_kind_of_commit
from tests.support.engines import manifest_for_each_partition, python, watch_manifests, with_deletes
from tests.support.reading import FINE, local, numbered
from tests.support.samples import NAMES, VALUES, WIDE, arrow_values


def ids(frame):
    return sorted(frame.to_pydict()["id"])


class TestOnAnyRunner:
    def test_the_runner_is_the_one_asked_for(self):
        assert daft.get_or_create_runner().name == os.environ.get("DAFT_RUNNER", "native")

    def test_tables_scans_and_plans(self, create):
        table, live = with_deletes(create)
        assert ids(read_iceberg(table, split_size=1000, open_file_cost=0)) == live
        for source in (table.scan("id >= 100"), plan_scan(table.scan("id >= 100"))):
            frame = read_iceberg(source).where(col("id") < 103).select("text")
            assert sorted(frame.to_pydict()["text"]) == ["row 100", "row 101", "row 102"]
        assert read_iceberg(table, parallelism=3).count_rows() == len(live)

    def test_a_plan_of_changes(self, writer):
        expected = with_each_kind_of_commit(writer)
        frame = read_iceberg(plan_changes(writer.table, row_filter="id > 0", **FINE))
        assert (listed(frame.to_arrow()), frame.count_rows()) == (expected, len(expected))
        assert ids(frame.where(col("_change_type") == "DELETE").select("id")) == [2, 3, 4, 5]

    def test_every_type(self, create):
        writer = create(WIDE, version=3)
        writer.append({"id": [0, 1, 2]} | {NAMES[k]: arrow_values(k, [*pair, None]) for k, pair in VALUES.items()})
        expected = plan_scan(writer.table.scan()).to_arrow().to_pylist()
        assert read_iceberg(writer.table).to_arrow().to_pylist() == expected

    def test_micro_batches(self, writer):
        writer.append(numbered(2), numbered(4, 2), numbered(6, 4))
        with MicroBatchPlanner(writer.table) as planner:
            batches = planner.batches(limit=ReadLimit(max_files=2))
            assert [ids(read_iceberg(batch.plan).where(col("id") != 1)) for batch in batches] == [[0, 2, 3], [4, 5]]

    def test_no_rows_still_have_a_schema(self, writer):
        assert read_iceberg(writer.table).to_pydict() == {"id": [], "text": []}
        assert read_iceberg(writer.table).count_rows() == 0


def test_no_manifest_is_opened_until_the_query_runs_and_then_only_one(create, monkeypatch):
    table = manifest_for_each_partition(create, 100).table
    opened = watch_manifests(monkeypatch)
    frame = read_iceberg(table).where(col("part") == 7).select("id")
    assert frame.column_names == ["id"]
    assert opened == []
    assert ids(frame) == [14, 15]
    assert len(opened) == 1


def test_the_snapshot_is_pinned_at_the_call(writer):
    writer.append(numbered(2))
    frame = read_iceberg(writer.table)
    writer.append(numbered(4, 2))
    assert ids(frame) == [0, 1]


def test_an_incremental_scan(writer):
    first = writer.append(numbered(2))
    writer.append(numbered(4, 2))
    scan = writer.table.incremental_append_scan(from_snapshot_id_exclusive=first.snapshot_id)
    assert ids(read_iceberg(scan).where(col("id") > 2)) == [3]


def test_a_scans_limit_holds_across_tasks_and_comes_before_the_filter(writer):
    writer.append(numbered(10), numbered(20, 10), numbered(30, 20))
    scan = writer.table.scan(limit=15)
    for frame in (read_iceberg(scan, **FINE), read_iceberg(plan_scan(scan, **FINE))):
        assert frame.count_rows() == 15
        assert ids(frame.where(col("id") >= 13)) == [13, 14]


def test_counts_and_limits_leave_files_unopened(create):
    writer = manifest_for_each_partition(create, 3)
    *gone, kept = sorted(writer.live_files(), key=lambda file: file.partition)
    for file in gone:
        local(file).unlink()
    assert read_iceberg(writer.table).count_rows() == 6
    assert read_iceberg(writer.table.scan("part < 2")).count_rows() == 4
    assert ids(read_iceberg(writer.table).limit(2)) == [4, 5]

    writer.delete(writer.position_deletes({kept: [0]}))
    assert read_iceberg(writer.table, **FINE).count_rows() == 5


def test_a_count_of_values_is_not_a_count_of_rows(writer):
    writer.append({"id": [1, 2], "text": ["a", None]})
    assert read_iceberg(writer.table).agg(col("text").count()).to_pydict() == {"text": [1]}
    assert read_iceberg(writer.table).where(col("id") > 1).count_rows() == 1


def test_filters_on_metadata_columns(writer):
    writer.append(numbered(20, 10))
    assert ids(read_iceberg(writer.table.scan(selected_fields=("*", "_pos"))).where(col("_pos") == 3)) == [13]


def test_daft_sees_the_size_of_the_selected_columns(writer, capsys):
    writer.append(numbered(2**17))
    read_iceberg(writer.table).select("id").explain(show_all=True)
    assert "Approx size bytes = 1.00 MiB" in capsys.readouterr().out


@pytest.mark.parametrize(("cores", "tasks"), [(2, 1), (32, 3)])
def test_only_a_large_machine_reads_several_tasks_at_once(writer, monkeypatch, capsys, cores, tasks):
    writer.append(numbered(2), numbered(4, 2), numbered(6, 4))
    monkeypatch.setattr("pyarrow.cpu_count", lambda: cores)
    frame = read_iceberg(writer.table, open_file_cost="128MB")
    frame.explain(show_all=True)
    assert f"Num Scan Tasks = {tasks}" in capsys.readouterr().out
    assert frame.to_pydict()["id"] == list(range(6))


def test_a_task_is_read_no_further_than_it_is_consumed(create, monkeypatch):
    writer = create(schema_of(id="long", text="string"))
    rows = {"id": range(1000), "text": ["x" * 4096] * 1000}
    writer.append(*(writer.data_file(rows, Layout(options={"compression": "zstd"})) for _ in range(200)))
    opened, open_file = [], opening.OpenFile
    monkeypatch.setattr(opening, "OpenFile", lambda *arguments: opened.append(1) or open_file(*arguments))
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 2)
    assert len(read_iceberg(writer.table).where(col("text").length() > 0).limit(1).to_arrow()) == 1
    assert 0 < len(opened) < 100


def test_an_unreadable_file_is_named(writer):
    writer.append(file := writer.data_file(numbered(3)))
    local(file).unlink()
    with pytest.raises(daft.exceptions.DaftCoreException, match=f"Cannot read {file.file_path}"):
        read_iceberg(writer.table).collect()


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("read_with_daft", "Customer 42 spent 2960 in 100 of 10000 orders\n"),
        ("duckdb_and_polars", "DuckDB: (2960, 100)\nPolars: (2960, 100)\n"),
    ],
    ids=["read_with_daft", "duckdb_and_polars"],
)
def test_example(example, printed):
    assert python(f"examples/{example}.py") == printed
