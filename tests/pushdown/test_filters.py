"""An engine's filter gives the same rows with and without pushdown, and pushdown does prune."""

import random
from datetime import date, datetime
from decimal import Decimal
from itertools import product

import daft
import pyarrow as pa
import pytest
import ray.data.expressions
from daft.exceptions import DaftCoreException
from daft.expressions import ExpressionsProjection
from daft.recordbatch import RecordBatch
from pyiceberg.expressions import AlwaysTrue, EqualTo, IsNaN, IsNull, NotEqualTo, parser
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField
from ray.data.block import BlockAccessor
from ray.data.expressions import col, lit

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.daft import filters as daft_filters
from pyiceberg_planutil.daft import read_iceberg
from pyiceberg_planutil.expressions.binding import unbind
from pyiceberg_planutil.pushdown.conditions import UNKNOWN
from pyiceberg_planutil.ray import filters as ray_filters
from testbed.tables import schema_of
from tests.support.random_filters import COMPARISONS, KINDS, STRANGERS, VALUES, awkward_table, column_of, random_filter
from tests.support.ray import ray_is_nan

CANNOT_COMPARE = (pa.ArrowException, TypeError, DaftCoreException)
"""What an engine raises, with or without pushdown, for a constant that does not suit its column."""

RAY_EXTRAS = [
    ray_is_nan(col("double_col")),
    col("string_col").str.starts_with("a"),
    col("string_col").str.starts_with("A", ignore_case=True),
    col("string_col").is_not_null(),
    col("int_col").not_in([2]),
    col("struct_col").struct["int_col"] > 0,
    col("struct_col").struct["int_col"].is_null(),
]
DAFT_EXTRAS = [
    daft.col("double_col").is_nan(),
    daft.col("double_col").between(-0.0, 1),
    daft.col("int_col").eq_null_safe(2),
    daft.col("string_col").not_null(),
    daft.col("struct_col")["int_col"] > 0,
    daft.col("date_col") > daft.lit("2024-05-01").cast(daft.DataType.date()),
    daft.col("timestamp_col").cast(daft.DataType.date()) == date(2024, 5, 1),
    daft.col("timestamp_col") <= daft.lit(datetime(2024, 5, 1, 12)).cast(daft.DataType.timestamp("ms")),
]


def kept_by_ray(rows, expr):
    return BlockAccessor.for_block(rows).filter(expr)["id"].to_pylist()


def kept_by_daft(rows, expr):
    return RecordBatch.from_arrow_table(rows).filter(ExpressionsProjection([expr])).to_pydict()["id"]


@pytest.mark.parametrize(
    ("engine", "translate", "kept_by"),
    [(ray.data.expressions, ray_filters.translate, kept_by_ray), (daft, daft_filters.translate, kept_by_daft)],
    ids=["ray", "daft"],
)
def test_every_comparison_passes_every_value_that_the_engine_passes(create, engine, translate, kept_by):
    translated = 0
    for name, kind in KINDS.items():
        writer = create(schema_of(id="long", **{name: kind}), version=3)
        writer.append({"id": range(len(VALUES[kind]) + 1), name: column_of(kind, [None, *VALUES[kind]])})
        plan = plan_scan(writer.table.scan())
        rows, schema = plan.to_arrow(), writer.table.schema()
        for test, constant in product([*COMPARISONS, is_in, is_in_or_null], [*VALUES[kind], *STRANGERS.get(kind, ())]):
            try:
                expr = test(engine.col(name), constant)
                kept = kept_by(rows, expr), kept_by(rows, ~expr)
            except CANNOT_COMPARE:
                continue
            condition = translate(expr, schema)
            for ids, row_filter in zip(kept, (condition.may_be_true, condition.may_be_false), strict=True):
                assert set(ids) <= set(plan.narrow(unbind(row_filter, schema)).to_arrow()["id"].to_pylist()), (
                    f"{expr}: {row_filter}"
                )
            translated += condition != UNKNOWN
    assert translated > 500


def is_in(column, constant):
    return column.is_in([constant])


def is_in_or_null(column, constant):
    return column.is_in([constant, None])


def test_pruning_for_random_filters_drops_no_row_that_ray_keeps(create):
    rng = random.Random(0)
    table = awkward_table(create, rng)
    everything, valid, pruned = plan_scan(table.scan()).to_arrow(), 0, 0
    for _ in range(150):
        try:
            expr = random_filter(rng, col, lit, RAY_EXTRAS)
            kept = kept_by_ray(everything, expr)
        except CANNOT_COMPARE:
            continue
        row_filter = unbind(ray_filters.translate(expr, table.schema()).may_be_true, table.schema())
        read = plan_scan(table.scan(row_filter, ("id",))).to_arrow()["id"].to_pylist()
        assert set(kept) <= set(read), f"{expr} as {row_filter}"
        valid, pruned = valid + 1, pruned + (len(read) < len(everything))
    assert valid > 75
    assert pruned > valid / 2


def test_daft_gives_the_same_rows_with_and_without_pushdown(create):
    rng = random.Random(0)
    table = awkward_table(create, rng)
    in_memory, valid = read_iceberg(table).collect(), 0
    for _ in range(120):
        try:
            expr = random_filter(rng, daft.col, daft.lit, DAFT_EXTRAS)
            kept = in_memory.where(expr).select("id").to_pydict()["id"]
        except CANNOT_COMPARE:
            continue
        assert sorted(read_iceberg(table).where(expr).select("id").to_pydict()["id"]) == sorted(kept), str(expr)
        valid += 1
    assert valid > 60


SCHEMA = Schema(
    *schema_of(n="int", x="double", text="string", day="date", price="decimal(9, 2)", **{"a.b": "int"}).fields,
    NestedField(2147483645, "_pos", "long", required=True),
)


def pushed(engine, expr):
    return unbind(engine.translate(expr, SCHEMA).may_be_true, SCHEMA)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda col: (col("n") > 1) & (col("text") == "a"), "n > 1 and text = 'a'"),
        (lambda col: ~((col("n") > 1) | col("text").is_null()), "n <= 1 and text is not null"),
        (lambda col: (col("n") > 1) & (col("n") * 2 < 9), "n > 1"),
        (lambda col: ~((col("n") > 1) & (col("n") * 2 < 9)), "true"),
        (lambda col: col("n").is_in([1, 2]), "n in (1, 2)"),
        (lambda col: ~col("n").is_in([1]), NotEqualTo("n", 1) | IsNull("n")),
        (lambda col: col("n") > 2.5, "true"),
        (lambda col: col("day") > datetime(2024, 5, 1, 12), "true"),
        (lambda col: col("price") == Decimal("1.5"), "price = 1.50"),
        (lambda col: col("a.b") == 1, EqualTo("a.b", 1)),
        (lambda col: col("_pos") == 1, "true"),
    ],
)
def test_both_engines_translate_what_is_safe(build, expected):
    expected = parser.parse(expected) if isinstance(expected, str) else expected
    assert pushed(ray_filters, build(col)) == expected
    assert pushed(daft_filters, build(daft.col)) == expected


def test_nan_may_pass_a_comparison_in_daft_only():
    in_ray = pushed(ray_filters, col("x") > 1.5)
    assert in_ray != AlwaysTrue()
    assert pushed(daft_filters, daft.col("x") > 1.5) == in_ray | IsNaN("x")
