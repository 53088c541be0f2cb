"""DuckDB reads no more than its queries need, and its filters mean what they mean in DuckDB."""

import gc
import random
import weakref
from datetime import date
from decimal import Decimal

import duckdb
import pytest

from pyiceberg_planutil import MicroBatchPlanner, plan_scan
from tests.support.engines import connect_duckdb, days, remove, with_deletes, with_unreadable_text
from tests.support.random_filters import KINDS, STRANGERS, VALUES, awkward_table


@pytest.fixture
def connection():
    with connect_duckdb() as opened:
        yield opened


@pytest.mark.parametrize("where", ["day = 3", "id > 5", "day IN (3, 9)", "text >= 'g' OR text IS NULL"])
def test_duckdb_and_narrow_open_only_the_files_that_may_match(create, connection, where):
    table, files = days(create)
    [batch] = MicroBatchPlanner(table).batches()
    remove(files[:3])
    for plan in plan_scan(table.scan()), batch.plan:
        assert plan.narrow(where).to_arrow()["id"].to_pylist() == [6, 7]
        assert plan.to_duckdb("t", connection).sql(f"SELECT id FROM t WHERE {where}").fetchall() == [(6,), (7,)]


def test_only_the_columns_of_a_query_are_read(writer, connection):
    plan_scan(with_unreadable_text(writer)).to_duckdb("t", connection)
    assert connection.sql("SELECT sum(id) FROM t").fetchall() == [(1,)]
    with pytest.raises(duckdb.Error, match="it holds large_string"):
        connection.sql("SELECT text FROM t").fetchall()


def test_a_count_opens_only_what_metadata_cannot_count(create, connection):
    table, files = days(create)
    remove(files[:3])
    plan_scan(table.scan()).to_duckdb("t", connection)
    assert connection.table("t").columns == ["id", "day", "text"]
    assert connection.sql("SELECT count(*) FROM t").fetchall() == [(8,)]
    assert connection.sql("SELECT count(*) FROM t WHERE id > 6").fetchall() == [(1,)]
    table, ids = with_deletes(create)
    plan_scan(table.scan()).to_duckdb("t", connection)
    assert connection.sql("SELECT count(*) FROM t").fetchall() == [(len(ids),)]


def test_a_view_lives_as_long_as_its_connection(create):
    plan = plan_scan(days(create)[0].scan())
    connection, reference = plan.to_duckdb("t", connect_duckdb()), weakref.ref(plan)
    del plan
    gc.collect()
    assert connection.sql("SELECT max(id) FROM t").fetchall() == [(7,)]
    del connection
    gc.collect()
    assert reference() is None


def test_a_filter_means_what_it_means_in_duckdb(create, connection):
    def constant(kind):
        value = rng.choice([*VALUES[kind], *STRANGERS.get(kind, ())])
        if isinstance(value, bytes):
            return f"from_hex('{value.hex()}')"
        if isinstance(value, int | Decimal):
            return str(value)
        cast = {float: "::DOUBLE", date: "::DATE"}.get(type(value), "")
        return f"'{value}'{cast}"

    def condition(depth=2):
        if depth and rng.random() < 0.4:
            return rng.choice(["({} AND {})", "({} OR {})", "NOT ({} OR {})"]).format(
                condition(depth - 1), condition(depth - 1)
            )
        name, kind = rng.choice([*KINDS.items(), ("struct_col.int_col", "int")])
        tests = [
            "= {}",
            "!= {}",
            "< {}",
            ">= {}",
            "IN ({}, {})",
            "NOT IN ({}, {})",
            "IN ({}, NULL)",
            "IS NULL",
            "IS NOT NULL",
        ]
        return f"{name} {rng.choice(tests).format(constant(kind), constant(kind))}"

    rng = random.Random(0)
    plan_scan(awkward_table(create, rng).scan()).to_duckdb("lazy", connection).execute("CREATE TABLE own AS FROM lazy")
    valid = 0
    for where in (condition() for _ in range(200)):
        try:
            expected = connection.sql(f"SELECT id FROM own WHERE {where} ORDER BY id").fetchall()
        except duckdb.Error:
            continue
        assert connection.sql(f"SELECT id FROM lazy WHERE {where} ORDER BY id").fetchall() == expected, where
        valid += 1
    assert valid > 150
