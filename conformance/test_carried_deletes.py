"""Spark's and DuckDB's statements beside a compaction that carries deletes over."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from py4j.protocol import Py4JJavaError

from conformance.java.lineage import lineage
from conformance.java.table import SparkTable
from conformance.writers import values_by_id
from pyiceberg_planutil import plan_changes, plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.duckdb_iceberg import duckdb_on

STATEMENTS = (
    "DELETE FROM {} WHERE id IN (2, 25)",
    "UPDATE {} SET n = 9 WHERE id IN (3, 39)",
    "MERGE INTO {} old USING (SELECT 4 AS id) new ON old.id = new.id WHEN MATCHED THEN UPDATE SET n = 8",
)


@pytest.fixture(scope="module")
def duck(rest):
    with duckdb_on(rest) as started:
        yield started


@pytest.fixture(params=[2, 3])
def table(spark, request):
    """Has ids from 0 to 39 in two files, but for 1."""
    name = request.node.name.replace("[", "_").replace("-", "_").rstrip("]")
    table = SparkTable(spark, f"db.{name}", version=request.param)
    table.create("n int")
    for first in 0, 20:
        table.insert(range(first, first + 20), "0")
    table.delete("id = 1")
    return table


def rewritten(rest, table, **options):
    plan = plan_compaction(rest.load_table(table.name), rewrite_all=True, **options)
    return plan, [plan.rewriter.rewrite(group) for group in plan.groups]


def zeros_without(*ids):
    return {number: 0 for number in range(40) if number not in ids}


@pytest.mark.parametrize(("engine", "is_sorted"), [("spark", True), ("duckdb", False)])
def test_their_deletes_are_carried_over_and_they_go_on(table, rest, duck, engine, is_sorted):
    run = (duck if engine == "duckdb" else table.spark).sql
    if is_sorted:
        table.alter("WRITE ORDERED BY id DESC")
    plan, results = rewritten(rest, table)
    for statement in STATEMENTS:
        run(statement.format(table.name))
    expected, before = zeros_without(1, 2, 25) | {3: 9, 39: 9, 4: 8}, table.snapshot_id
    lineage_before = table.version == 3 and lineage(table)

    def check_rows():
        ours = plan_scan(rest.load_table(table.name).scan()).to_arrow()
        assert sorted(zip(ours["id"].to_pylist(), ours["n"].to_pylist(), strict=True)) == sorted(expected.items())
        assert duck.sql(f"SELECT id, n FROM {table.name} ORDER BY id") == sorted(expected.items())
        assert values_by_id(table) == expected

    plan.commit(results)

    check_rows()
    counts = sorted(file.record_count for file in table.spark.table(f"{table.name}.delete_files").collect())
    # DuckDB bounds the paths under a wrong field id, so three of its delete files may apply to its new data files.
    assert counts == ([1, 1, 1, 5] if (engine, table.version) == ("duckdb", 2) else [5])
    assert (table.version == 3 and lineage(table)) == lineage_before
    run(f"DELETE FROM {table.name} WHERE id IN (2, 5)")
    changes = plan_changes(rest.load_table(table.name), from_snapshot_id_exclusive=before).to_arrow()
    assert changes["id"].to_pylist() == [5]
    del expected[5]
    table.java.expireSnapshots().expireOlderThan(2**62).commit()
    check_rows()
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    check_rows()


def around(table, statement, action):
    """Run a statement of Spark's, and the action between its planning and its commit. It must call `paused(id)`."""
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        address = server.getsockname()

        def paused(number):
            with suppress(OSError), socket.create_connection(address) as connection:
                connection.recv(1)
            return number

        table.spark.udf.register("paused", paused, "long")
        running = pool.submit(table.spark.sql, statement)
        server.settimeout(120)
        with server.accept()[0], server:
            action()
        running.result()


@pytest.mark.parametrize("is_in_an_old_file", [True, False])
def test_a_statement_that_began_before_the_commit(table, rest, is_in_an_old_file):
    plan, results = rewritten(rest, table, row_filter="id < 20")
    table.delete("id = 2")
    number = 3 if is_in_an_old_file else 30
    statement = f"UPDATE {table.name} SET n = 9 WHERE id = {number} AND paused(id) = {number}"

    if is_in_an_old_file:
        with pytest.raises(Py4JJavaError, match="ValidationException"):
            around(table, statement, lambda: plan.commit(results))
        assert values_by_id(table) == zeros_without(1, 2)
        table.update("n = 9", f"id = {number}")
    else:
        around(table, statement, lambda: plan.commit(results))

    assert table.java.snapshot(table.java.currentSnapshot().parentId()).operation() == "replace"
    assert values_by_id(table) == zeros_without(1, 2) | {number: 9}
