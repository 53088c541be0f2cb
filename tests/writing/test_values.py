"""A value is stored as it was given, or refused, whatever type pandas, Polars or DuckDB holds it in."""

import functools
from datetime import date, datetime, time, timezone
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.types import (
    DoubleType,
    GeometryType,
    ListType,
    LongType,
    MapType,
    NestedField,
    StringType,
    StructType,
    TimestamptzType,
)

from pyiceberg_planutil import FileWriter, append_once, merge_once, plan_scan
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.compaction import rows_in
from tests.support.engines import connect_duckdb
from tests.support.frames import COLUMN_TYPES, DUCKDB, PANDAS, POLARS, REFUSED, likely_types, stored
from tests.support.values import stored_values
from tests.support.writing import ids_written_as_advised, read, served

LARGE = 1234567890123456789
TOKEN = UUID(int=7)
LONGS_BY_TEXT = MapType(8, StringType(), 9, LongType(), False)
PLACES = ["column", "column", "list", "struct", "map"]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """Writes rows into a table whose column `x` has a type, or has it in a list, a struct or a map. Gives the file."""

    @functools.cache
    def writer(kind, place):
        inner = schema_of(x=kind).find_type(1)
        nested = {
            "list": ListType(8, inner, False),
            "struct": StructType(NestedField(8, "a", inner)),
            "map": MapType(8, StringType(), 9, inner, False),
        }
        return FileWriter(served(TableWriter.create(catalog, schema_of(x=nested.get(place, inner)), version=3)))

    def write(rows, kind, place="column"):
        [file] = writer(kind, place).write(rows)
        return rows_in(file)["x"].combine_chunks()

    with sqlite_catalog(tmp_path_factory.mktemp("values")) as catalog:
        yield write


@pytest.fixture(scope="module")
def duck():
    with connect_duckdb() as connection:
        yield connection


def check(write, data, rows, values, place, most_digits=None):
    """Some engines' widest integers come as decimals, and so have `most_digits`."""
    kind = data.draw(st.sampled_from(likely_types(values[0]) * 9 + COLUMN_TYPES))
    expected = [stored(value, kind) for value in values]
    is_too_long = most_digits and any(type(value) is int and abs(value) >= 10**most_digits for value in values)
    if is_too_long or any(value is REFUSED for value in expected):
        with pytest.raises((ValueError, duckdb.Error) if is_too_long else ValueError, match=r"\bx\b"):
            write(rows, kind, place)
        return
    column = write(rows, kind, place)
    inside = {"column": lambda: column, "list": lambda: column.values, "struct": lambda: column.field(0)}
    assert repr(stored_values(inside.get(place, lambda: column.items)())) == repr(expected)


def some(data, values):
    return data.draw(st.lists(values, min_size=1, max_size=2)) + data.draw(st.sampled_from([[], [None]]))


@settings(max_examples=300)
@given(data=st.data(), name=st.sampled_from(list(PANDAS)), place=st.sampled_from(PLACES))
def test_any_type_of_pandas(write, data, name, place):
    strategy, make = PANDAS[name]
    series = make(values := some(data, strategy))
    place = place if series.dtype == object else "column"
    wrap = {"list": lambda value: [value], "struct": lambda value: {"a": value}, "map": lambda value: [("k", value)]}
    check(write, data, pd.DataFrame({"x": series.map(wrap[place]) if place in wrap else series}), values, place)


@settings(max_examples=300)
@given(data=st.data(), name=st.sampled_from(list(POLARS)), place=st.sampled_from(PLACES))
def test_any_type_of_polars(write, data, name, place):
    strategy, make = POLARS[name]
    frame = pl.DataFrame({"a": make(values := some(data, strategy))})
    is_object = frame["a"].dtype == pl.Object
    place = "column" if is_object else place
    entries = pl.struct(key=pl.lit("k"), value="a").implode()
    nested = {"column": pl.col("a"), "list": pl.col("a").implode(), "struct": pl.struct("a"), "map": entries}
    rows = frame.select(x=nested[place])
    if place == "map" and data.draw(st.booleans()):
        rows = pl.concat([frame[at].select(x=entries) for at in range(len(frame))])
        rows = rows.cast(pl.Map(pl.String, frame["a"].dtype))
    check(write, data, rows, values, place, most_digits=None if is_object else 38)


@settings(max_examples=300)
@given(data=st.data(), name=st.sampled_from(list(DUCKDB)), place=st.sampled_from(PLACES), lossless=st.booleans())
def test_any_type_of_duckdb(write, duck, data, name, place, lossless):
    strategy, as_text = DUCKDB[name]
    values = some(data, strategy)
    texts = ("NULL" if value is None else "'" + as_text(value).replace("'", "''") + "'" for value in values)
    nested = {"column": "a", "list": "[a]", "struct": "{'a': a}", "map": "MAP {'k': a}"}[place]
    duck.execute(f"SET arrow_lossless_conversion = {lossless}")
    rows = duck.sql(f"SELECT {nested} AS x FROM (SELECT unnest([{', '.join(texts)}]::TEXT[])::{name} AS a)")
    check(write, data, rows, values, place, most_digits=38)


@pytest.mark.parametrize("lossless", [False, True])
def test_duckdbs_sums_uuids_and_arrays(write, duck, lossless):
    duck.execute(f"SET arrow_lossless_conversion = {lossless}")
    assert write(duck.sql(f"SELECT sum(n) AS x FROM (VALUES ({LARGE}), (1)) t(n)"), "long").to_pylist() == [LARGE + 1]
    assert write(duck.sql(f"SELECT '{TOKEN}'::UUID AS x"), "uuid").to_pylist() == [TOKEN]
    assert write(duck.sql("SELECT [1, NULL]::HUGEINT[2] AS x"), "int", "list").to_pylist() == [[1, None]]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("'10:00:00+02'::TIMETZ", "time"),
        ("'24:00:00'::TIME", "time"),
        ("'101'::BIT", "binary"),
        ("union_value(n := 1)", "long"),
        ("'POINT(1 2)'", GeometryType()),
    ],
)
def test_what_iceberg_has_no_value_for_is_refused(write, duck, value, kind):
    with pytest.raises(ValueError, match=r"\bx\b"):
        write(duck.sql(f"SELECT {value} AS x"), kind)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (pd.period_range("2020-01-01", periods=1), "long"),
        ([time(1, tzinfo=timezone.utc)], "time"),
        ([date(2020, 1, 1), datetime(2020, 1, 1, 5)], "date"),
        ([datetime(2020, 1, 1), 5], "timestamp"),
        ([1.5, True], "double"),
        ([1j], "double"),
        ([object()], "binary"),
        ([Decimal("Infinity")], "double"),
        (["text"], ListType(8, StringType())),
        ([[1, 2]], LONGS_BY_TEXT),
        ([{None: 1}], LONGS_BY_TEXT),
    ],
)
def test_what_pandas_would_change_is_refused(write, values, kind):
    with pytest.raises(ValueError, match=r"\bx\b"):
        write(pd.DataFrame({"x": values}), kind)


def test_a_column_that_has_the_name_of_pandas_index_is_copied(create, made_up):
    source, copy = (create(schema_of(id="long", __index_level_0__="long")) for _ in range(2))
    source.append({"id": [1], "__index_level_0__": [7]})
    plan = plan_scan(source.table.scan())
    for rows in plan, plan.to_pandas(), plan.to_polars():
        append_once(copy.table, next(made_up), rows)
    assert read(copy.table) == [(1, 7)] * 3


def test_an_index_that_the_table_lacks_is_left_out(write):
    frame = pd.DataFrame({"x": [1, 2, 3]}, index=[9, 7, 8])
    for rows in pa.Table.from_pandas(frame), frame.set_index("x", drop=False), frame.set_index("x", append=True):
        assert write(rows, "long").to_pylist() == [1, 2, 3]


@pytest.mark.parametrize("place", ["column", "list", "struct", "map"])
def test_a_long_that_pandas_has_rounded_is_refused_with_a_way_to_keep_it(write, place):
    nested = {"list": lambda n: [n], "struct": lambda n: {"a": n}, "map": lambda n: [("k", n)]}.get(place, lambda n: n)
    values = [nested(LARGE), nested(None)]
    rows = pa.table({"x": pa.array(values, pa.map_(pa.string(), pa.int64()) if place == "map" else None)})
    with pytest.raises(ValueError, match=r"may have been rounded.*types_mapper=pandas.ArrowDtype"):
        write(rows.to_pandas(), "long", place)
    assert write(rows.to_pandas(types_mapper=pd.ArrowDtype), "long", place).to_pylist() == values


@pytest.mark.parametrize("to_frame", ["to_pandas", "to_polars"])
def test_our_own_frames_of_nested_columns_go_back(create, made_up, to_frame):
    item = StructType(
        NestedField(20, "n", "long"), NestedField(21, "token", "fixed[16]"), NestedField(22, "x", "double")
    )
    schema = schema_of(
        map=LONGS_BY_TEXT, items=ListType(10, item, False), grid=ListType(11, ListType(12, DoubleType(), False), False)
    )
    items = [{"n": 1, "token": TOKEN.bytes, "x": float("nan")}, None, {"n": None, "token": None, "x": None}]
    full = {"map": [("a", 1), ("b", None)], "items": items, "grid": [[1.5, None], None, []]}
    source, copy = create(schema), create(schema).table
    rows = pa.Table.from_pylist([full, dict.fromkeys(full), {name: [] for name in full}], schema.as_arrow())
    source.append(rows)
    [file] = FileWriter(copy).write(getattr(plan_scan(source.table.scan()), to_frame)())
    assert repr(rows_in(file).to_pylist()) == repr(rows.to_pylist())


def test_pandas_keeps_every_value_in_arrows_types(create):
    schema = schema_of(token="uuid", x="double", times=ListType(8, TimestamptzType(), False))
    rows = {"token": [TOKEN.bytes, None], "x": [float("nan"), None], "times": [[1], None]}
    source = create(schema)
    source.append(pa.table(rows, schema.as_arrow()))
    plan = plan_scan(source.table.scan())
    [file] = FileWriter(create(schema).table).write(plan.to_pandas(types_mapper=pd.ArrowDtype))
    assert repr(rows_in(file).to_pylist()) == repr(plan.to_arrow().to_pylist())


def test_python_containers(write):
    maps = [{"a": 1}, [("b", 2)], [{"key": "c", "value": 3}], {}, np.nan]
    assert write(pd.DataFrame({"x": maps}), "long", "map").to_pylist() == [[("a", 1)], [("b", 2)], [("c", 3)], [], None]
    assert write(pd.DataFrame({"x": [{}, None]}), "long", "struct").to_pylist() == [{"a": None}, None]
    days = pd.Series([np.datetime64("1970-01-02"), None], dtype=object)
    assert stored_values(write(pd.DataFrame({"x": days}), "date")) == [1, None]
    masked = pd.DataFrame({"x": [np.ma.array([1, 2], mask=[False, True])]})
    assert write(masked, "long", "list").to_pylist() == [[1, None]]
    lists = [np.array([1, np.nan]), (2, pd.NA), np.array([3])]
    assert write(pd.DataFrame({"x": lists}), "long", "list").to_pylist() == [[1, None], [2, None], [3]]
    assert write(pl.DataFrame({"x": [[], None]}), LONGS_BY_TEXT, "column").to_pylist() == [[], None]
    with pytest.raises(ValueError, match=r"more columns than the table: x\.b"):
        write(pd.DataFrame({"x": [{"a": 1}, {"b": 2}]}), "long", "struct")


def test_polars_objects_are_never_written_as_addresses(write):
    frame = pl.DataFrame({"x": pl.Series([TOKEN], dtype=pl.Object)})
    assert write(frame, "binary").to_pylist() == [TOKEN.bytes]
    with pytest.raises(ValueError, match="x holds Python objects"):
        write(frame.lazy().collect_batches(), "binary")


def test_polars_takes_no_name_for_a_pattern(create):
    frame = pl.DataFrame({"^.*$": pl.Series([1], dtype=pl.Int128), "*": pl.Series([2], dtype=pl.Object), "n": [3]})
    [file] = FileWriter(create(schema_of(**dict.fromkeys(frame.columns, "long"))).table).write(frame)
    assert [column.to_pylist() for column in rows_in(file).columns] == [[1], [2], [3]]


def test_a_value_that_no_row_has_is_not_judged(write):
    too_large, hidden = pa.array([2**40, 1]), pa.array([True, False])
    assert write(pa.table({"x": pa.DictionaryArray.from_arrays([1], too_large)}), "int").to_pylist() == [1]
    structs = pa.StructArray.from_arrays([too_large], ["a"], mask=hidden)
    assert write(pa.table({"x": structs}), "int", "struct").to_pylist() == [None, {"a": 1}]
    maps = pa.MapArray.from_arrays([0, 1, 2], ["a", "b"], too_large)
    assert write(pa.table({"x": maps})[1:], "int", "map").to_pylist() == [[("b", 1)]]
    runs = pa.RunEndEncodedArray.from_arrays([1, 3], too_large)
    assert write(pa.table({"x": runs})[1:], "int").to_pylist() == [1, 1]


@pytest.mark.parametrize(
    "rows",
    [
        lambda: pl.LazyFrame({"id": [1, 2]}),
        lambda: (pa.table({"id": [number]}) for number in (1, 2)),
        lambda: iter(pa.table({"id": [1, 2]}).to_batches(1)),
    ],
    ids=["lazy frame", "tables", "batches"],
)
def test_what_is_no_stream_is_refused_with_lines_that_work(writer, rows):
    assert ids_written_as_advised(writer.table, rows()) == [1, 2]


def test_the_lines_for_a_generator_take_an_empty_one(writer):
    assert ids_written_as_advised(writer.table, iter([])) == []


def test_batches_may_differ_in_their_types_but_not_in_their_columns(writer):
    tables = [pa.table({"id": [1], "text": [None]}), pa.table({"text": ["a"], "id": [2.0]})]
    assert ids_written_as_advised(writer.table, iter(tables)) == [1, 2]
    with pytest.raises(ValueError, match="differs from their schema in the column text"):
        ids_written_as_advised(writer.table, iter([pa.table({"id": [0]}), *tables]))


@pytest.mark.parametrize("sink", [append_once, functools.partial(merge_once, key="id")], ids=["append", "merge"])
def test_the_sinks_read_objects_by_the_tables_types(create, made_up, sink):
    table = create(schema_of(id="long", map=LONGS_BY_TEXT)).table
    assert sink(table, next(made_up), pd.DataFrame({"id": [Decimal(1), 2], "map": [{"a": LARGE}, [("b", None)]]}))
    assert read(table) == [(1, [("a", LARGE)]), (2, [("b", None)])]
    with pytest.raises(TypeError, match=r"rows = rows\.collect"):
        sink(table, next(made_up), pl.LazyFrame({"id": [3]}))
