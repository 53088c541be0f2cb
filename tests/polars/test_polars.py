"""Polars reads no more than its queries need, and its filters mean what they mean in Polars."""

import random
from itertools import product

import polars as pl
import pytest

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.polars import scan_iceberg
from tests.support.engines import days, remove, with_deletes, with_unreadable_text
from tests.support.random_filters import COMPARISONS, awkward_table, random_filter

col = pl.col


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
def test_polars_opens_only_the_files_that_may_match(create, predicate):
    table, files = days(create)
    remove(files[:3])
    for source in table, plan_scan(table.scan()):
        assert scan_iceberg(source).filter(predicate).select("id").collect()["id"].to_list() == [6, 7]


def test_polars_hands_on_its_limit(create):
    table, files = days(create)
    remove(files[2:])
    assert scan_iceberg(table).head(3).filter(col("id") > 0).collect()["id"].to_list() == [1, 2]
    assert scan_iceberg(table, limit=3).filter(col("id") > 0).collect()["id"].to_list() == [1, 2]


def test_only_the_columns_of_a_query_are_read(writer):
    frame = scan_iceberg(with_unreadable_text(writer))
    assert frame.select("id").collect()["id"].to_list() == [0, 1]
    with pytest.raises(Exception, match="it holds large_string"):
        frame.select("text").collect()


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_count_opens_only_what_metadata_cannot_count(create, engine):
    def count(frame):
        return frame.select(pl.len()).collect(engine=engine).item()

    table, files = days(create)
    remove(files[:3])
    assert count(scan_iceberg(table)) == 8
    assert count(scan_iceberg(table, row_filter="day < 2")) == 4
    assert count(scan_iceberg(table).head(3)) == 3
    assert count(scan_iceberg(table).filter(col("id") > 6)) == 1
    table, ids = with_deletes(create)
    assert count(scan_iceberg(table)) == len(ids)


def test_a_frame_has_only_the_tables_columns(create):
    frame = scan_iceberg(days(create)[0])
    unoptimized = frame.collect(optimizations=pl.QueryOptFlags.none())
    assert frame.collect_schema().names() == unoptimized.columns == ["id", "day", "text"]
    assert len(frame.filter(pl.any_horizontal(pl.all().is_null())).collect()) == 1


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
