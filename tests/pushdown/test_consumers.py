"""pandas, Polars and DuckDB get what pyiceberg would give them, and read no more than their queries need."""

import random
import sys
from datetime import date
from decimal import Decimal
from itertools import product

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pyiceberg_planutil import MicroBatchPlanner, plan_scan
from pyiceberg_planutil.polars import scan_iceberg
from testbed.tables import schema_of
from tests.support.random_filters import COMPARISONS, KINDS, STRANGERS, VALUES, awkward_table, random_filter
from tests.support.reading import local, numbered

col = pl.col


@pytest.fixture
def connection():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as opened:
        yield opened


@pytest.fixture
def days(create):
    """A table of a file for each of the days 0 to 3, and those files."""
    writer = create(schema_of(id="long", day="int", text="string"), partition_by=["day"])
    files = writer.data_files({"id": range(8), "day": [n // 2 for n in range(8)], "text": [*"abcdefg", None]})
    writer.append(*files)
    return writer.table, files


def remove(files):
    for file in files:
        local(file).unlink()


def test_a_plan_gives_what_its_scan_gives(days, connection):
    scan = days[0].scan("id > 0", ("id", "text"))
    plan = plan_scan(scan)
    assert plan.to_pandas().equals(scan.to_pandas())
    assert plan.to_pandas(categories=["text"]).dtypes.equals(scan.to_pandas(categories=["text"]).dtypes)
    for rows in plan.to_arrow(("text",)), plan.to_arrow_batch_reader(("text",)).read_all():
        assert rows.to_pandas()["text"].dtype == "category"
        assert rows.to_pylist() == plan.to_arrow().to_pylist()
    assert_frame_equal(plan.to_polars(), scan.to_polars())
    assert plan.to_duckdb("ours", connection) is scan.to_duckdb("theirs", connection)
    ours, theirs = connection.table("ours"), connection.table("theirs")
    assert (ours.types, ours.fetchall()) == (theirs.types, theirs.fetchall())
    assert connection.sql("SELECT count(*) FROM ours a JOIN ours b USING (id)").fetchall() == [(7,)]


@pytest.mark.parametrize("extra", ["pandas", "polars", "duckdb", "ray"])
def test_a_missing_package_gives_the_install_command(writer, monkeypatch, extra):
    plan = plan_scan(writer.table.scan())
    for name in extra, f"{extra}.data":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"pip install 'pyiceberg-planutil\[{extra}\]'"):
        getattr(plan, f"to_{extra}")(*["t"] * (extra == "duckdb"))


@pytest.mark.parametrize("where", ["day = 3", "id > 5", "day IN (3, 9)", "text >= 'g' OR text IS NULL"])
def test_duckdb_and_narrow_open_only_the_files_that_may_match(days, connection, where):
    table, files = days
    [batch] = MicroBatchPlanner(table).batches()
    remove(files[:3])
    for plan in plan_scan(table.scan()), batch.plan:
        assert plan.narrow(where).to_arrow()["id"].to_pylist() == [6, 7]
        assert plan.to_duckdb("t", connection).sql(f"SELECT id FROM t WHERE {where}").fetchall() == [(6,), (7,)]


def test_narrow_still_reads_when_the_manifests_are_gone(days):
    table, _ = days
    plan = plan_scan(table.scan())
    remove(manifest.manifest_path for manifest in table.current_snapshot().manifests(table.io))
    assert plan.narrow("text = 'h' OR id = 7").count() == 1


@pytest.mark.parametrize(
    "predicate",
    [
        col("day") == 3,
        pl.lit(5) < col("id"),
        col("day").is_in([3, 9]),
        col("id").is_between(5, 7, closed="right"),
        col("text").str.starts_with("g") | col("text").is_null(),
        ~(col("day") <= 2) & (col("id") % 1 == 0),
    ],
    ids=str,
)
def test_polars_opens_only_the_files_that_may_match(days, predicate):
    table, files = days
    remove(files[:3])
    for source in table, plan_scan(table.scan()):
        assert scan_iceberg(source).filter(predicate).select("id").collect()["id"].to_list() == [6, 7]


def test_polars_hands_on_its_limit(days):
    table, files = days
    remove(files[2:])
    assert scan_iceberg(table).head(3).filter(col("id") > 0).collect()["id"].to_list() == [1, 2]
    assert scan_iceberg(table, limit=3).filter(col("id") > 0).collect()["id"].to_list() == [1, 2]


def test_only_the_columns_of_a_query_are_read(writer, connection):
    writer.append(numbered(2))
    schema = writer.table.schema()
    broken = schema_of(id="long", text="long")  # Reading `text` as a number fails.
    scan = writer.table.scan()
    scan.table_metadata = scan.table_metadata.model_copy(
        update={"schemas": [broken.model_copy(update={"schema_id": schema.schema_id})]}
    )
    assert scan_iceberg(scan).select("id").collect()["id"].to_list() == [0, 1]
    assert plan_scan(scan).to_duckdb("t", connection).sql("SELECT sum(id) FROM t").fetchall() == [(1,)]
    with pytest.raises(duckdb.Error, match="it holds large_string"):
        connection.sql("SELECT text FROM t").fetchall()


def test_keywords_choose_the_rows(writer):
    old = writer.append(numbered(3))
    writer.table.manage_snapshots().create_tag(old.snapshot_id, "old").commit()
    writer.append(numbered(5, 3))
    writer.append(numbered(9, 8), branch="side")

    def ids(source=writer.table, **keywords):
        return sorted(scan_iceberg(source, **keywords).collect()["id"])

    assert ids(snapshot_id=old.snapshot_id) == ids(tag="old") == [0, 1, 2]
    assert ids(branch="side", row_filter="id > 3") == [4, 8]
    assert ids(writer.table.scan("id > 1"), row_filter="ID < 4", scan_kwargs={"case_sensitive": False}) == [2, 3]
    assert scan_iceberg(writer.table, selected_fields=("text",)).collect_schema().names() == ["text"]
    with pytest.raises(ValueError, match="only one of branch and tag"):
        ids(branch="side", tag="old")
    with pytest.raises(TypeError, match="give row_filter to its planner"):
        ids(plan_scan(writer.table.scan()), row_filter="id = 1")


def test_a_filter_means_what_it_means_in_polars(create):
    rng = random.Random(0)
    table = awkward_table(create, rng)
    frame, valid = scan_iceberg(table), 0
    in_memory = frame.collect()
    extras = [
        col("double_col").is_nan(),
        col("struct_col").struct.field("int_col") > 0,
        col("int_col").is_in([2, None], nulls_equal=True),
    ]
    comparisons = product(COMPARISONS, ["float", "double"], [0.0, -0.0, 0.1, 2**24 + 1])
    for build in [
        *(
            lambda test=test, kind=kind, value=value: test(col(f"{kind}_col"), value)
            for test, kind, value in comparisons
        ),
        *[lambda: random_filter(rng, col, pl.lit, extras)] * 200,
    ]:
        try:
            expected = in_memory.lazy().filter(expr := build()).collect()["id"]
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError, ValueError):
            continue
        assert sorted(frame.filter(expr).select("id").collect()["id"]) == sorted(expected), expr
        valid += 1
    assert valid > 120


def test_a_filter_means_what_it_means_in_duckdb(create, connection):
    def constant(kind):
        value = rng.choice([*VALUES[kind], *STRANGERS.get(kind, ())])
        if isinstance(value, bytes):
            return f"from_hex('{value.hex()}')"
        is_plain = isinstance(value, int | Decimal)
        return (
            str(value)
            if is_plain
            else f"'{value}'" + "::DOUBLE" * isinstance(value, float) + "::DATE" * (type(value) is date)
        )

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
