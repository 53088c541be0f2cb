"""What this library writes survives Java's own expiry, and DuckDB's DELETE, UPDATE and MERGE."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conformance.java.iterables import as_list
from conformance.java.table import SparkTable
from conformance.writers import values_by_id
from pyiceberg_planutil import append_once, merge_once, plan_changes, plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.duckdb_iceberg import duckdb_on


@pytest.fixture(scope="module")
def duck(rest):
    with duckdb_on(rest) as started:
        yield started


@pytest.fixture
def table(spark, request):
    return SparkTable(spark, "db." + request.node.name.replace("[", "_").replace("-", "_").rstrip("]"), version=3)


@pytest.fixture
def merge(table, rest, new_batch):
    """Sets `n` for some ids."""

    def merge(ids, n):
        rows = pa.table({"id": ids, "pad": [table.pad] * len(ids), "n": [n] * len(ids)})
        assert merge_once(rest.load_table(table.name), new_batch(), rows, key="id")

    return merge


def two_files(table):
    table.create("n int")
    table.insert(range(1, 4), "0")
    table.insert(range(4, 6), "0")
    return dict.fromkeys(range(1, 6), 0)


def vector_paths(table):
    deletes = (delete for task in as_list(table.java.newScan().planFiles()) for delete in as_list(task.deletes()))
    return [delete.location() for delete in deletes if delete.format().name() == "PUFFIN"]


def check_rows(table, rest, duck, expected):
    ours = plan_scan(rest.load_table(table.name).scan(selected_fields=("id", "n"))).to_arrow()
    assert sorted(zip(ours["id"].to_pylist(), ours["n"].to_pylist(), strict=True)) == sorted(expected.items())
    assert duck.sql(f"SELECT id, n FROM {table.name} ORDER BY id") == sorted(expected.items())
    assert values_by_id(table) == expected


@pytest.mark.parametrize("second", ["merge", "compaction"])
@pytest.mark.parametrize("first", ["ours", "spark", "duckdb"])
def test_javas_expiry_deletes_no_live_vector(table, rest, duck, merge, first, second):
    """`Table.expireSnapshots` goes by the paths of removed entries. Spark's procedure looks at the live ones too."""
    expected = two_files(table) | {1: 1, 4: 1}
    if first == "ours":
        merge([1, 4], 1)
    else:
        (duck if first == "duckdb" else table.spark).sql(f"UPDATE {table.name} SET n = 1 WHERE id IN (1, 4)")
    before = set(vector_paths(table))
    assert len(before) == (1 if first == "spark" else 2)

    if second == "merge":
        merge([2], 2)
        expected[2] = 2
    else:
        plan_compaction(rest.load_table(table.name), row_filter="id = 2 AND n = 0", rewrite_all=True).run()
    table.insert(range(6, 7), "0")  # so that the snapshot which removed a vector expires
    table.java.expireSnapshots().expireOlderThan(2**62).commit()

    assert sum(not Path(path).exists() for path in before) == 1
    check_rows(table, rest, duck, expected | {6: 0})


STATEMENTS = {
    "delete": ("DELETE FROM {} WHERE id = 2", {2: None}),
    "update": ("UPDATE {} SET n = 9 WHERE id IN (1, 2)", {1: 9, 2: 9}),
    "merge": (
        "MERGE INTO {} old USING (VALUES (2), (7)) new(id) ON old.id = new.id"
        " WHEN MATCHED THEN UPDATE SET n = 9 WHEN NOT MATCHED THEN INSERT VALUES (new.id, '.', 9)",
        {2: 9, 7: 9},
    ),
}


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.parametrize("version", [2, 3])
def test_duckdb_changes_a_table_between_our_merges_and_compactions(table, rest, duck, merge, version, statement):
    table.version, (sql, changes) = version, STATEMENTS[statement]
    expected = two_files(table) | {1: 1, 4: 1}

    def let_duckdb_change_it():
        duck.sql(sql.format(table.name))
        check_rows(table, rest, duck, {id_: n for id_, n in (expected | changes).items() if n is not None})

    merge([1, 4], 1)
    let_duckdb_change_it()
    merge([1, 2, 5], 2)
    duck.sql(f"DELETE FROM {table.name} WHERE id = 7")
    expected |= dict.fromkeys([1, 2, 5], 2)
    plan_compaction(rest.load_table(table.name), rewrite_all=True).run()
    let_duckdb_change_it()


def test_vectors_that_are_moved_out_of_sparks_file_change_no_row(table, rest, duck, merge):
    two_files(table)
    table.insert(range(6, 8), "0")
    table.delete("id IN (1, 4, 6)")
    before = table.snapshot_id
    assert len(set(vector_paths(table))) == 1

    merge([2], 1)

    changes = plan_changes(rest.load_table(table.name), from_snapshot_id_exclusive=before).to_arrow()
    assert changes["id"].to_pylist() == [2, 2]
    assert table.java.currentSnapshot().summary()["total-position-deletes"] == "4"
    duck.sql(f"DELETE FROM {table.name} WHERE id = 5")
    check_rows(table, rest, duck, {2: 1, 3: 0, 7: 0})


def test_duckdb_reads_its_geometries_after_a_compaction_and_a_copy(table, rest, duck, new_batch):
    table.create("n int")
    table.insert(range(1), "0")
    duck.sql(f"ALTER TABLE {table.name} ADD COLUMN shape GEOMETRY")
    shapes = {1: "POINT (1 2)", 2: "LINESTRING (0 0, 3 4)"}
    for id_, shape in shapes.items():
        duck.sql(f"INSERT INTO {table.name} VALUES ({id_}, '.', 0, '{shape}')")
    ours = rest.load_table(table.name)

    plan_compaction(ours, rewrite_all=True).run()
    append_once(ours, new_batch(), plan_scan(ours.scan("id = 2")))

    read = duck.sql(f"SELECT id, shape::VARCHAR FROM {table.name} ORDER BY id")
    assert read == [(0, None), *shapes.items(), (2, shapes[2])]
    for task in ours.scan().plan_files():
        assert str(pq.read_metadata(task.file.file_path).schema.column(3).logical_type).startswith("Geometry")
