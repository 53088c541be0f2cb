"""A literal keeps its exact value, and null passes no comparison."""

import re
from datetime import date, datetime, time, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from pyiceberg import expressions as ex
from pyiceberg.types import ListType, LongType

from pyiceberg_planutil import MicroBatchPlanner, TaskReader, plan_changes, plan_scan, plan_scan_tasks
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.polars import scan_iceberg
from testbed.tables import Layout, schema_of
from tests.support.reading import ids, read_tasks

INF, NAN = float("inf"), float("nan")
MOMENTS = [datetime(2024, 1, 2, 23), datetime(2024, 1, 3), datetime(2024, 1, 3, 12)]
VALUES = {
    "int": [1, 2, 3],
    "long": [-(2**63), 2**53 + 1, 2**63 - 1],
    "float": [-0.0, 1.1, INF, NAN],
    "double": [-0.0, 1.1, 2.0**53, NAN],
    "decimal(10, 2)": [Decimal("1.10"), Decimal("1.50"), Decimal("1.51")],
    "date": [date(2024, 1, 2), date(2024, 1, 3)],
    "time": [time(9, 30), time(12)],
    "timestamp": MOMENTS,
    "timestamptz": [moment.replace(tzinfo=timezone.utc) for moment in MOMENTS],
    "timestamp_ns": [1, 2],
    "boolean": [False, True],
    "string": ["1", "é"],
    "binary": [b"ab", b"\xff"],
    "uuid": [UUID(int=10).bytes, UUID(int=11).bytes],
}
# For each type: filters, and the places among its values of those that pass. A null is there too, and never does.
CASES = {
    "int": [
        ("a > 2.6", [2]),
        ("a >= 2.4", [2]),
        ("a = 2.5", []),
        ("a != 2.5", [0, 1, 2]),
        ("a <= 1.9", [0]),
        ("a = 2.0", [1]),
        ("a = '2'", [1]),
        ("a < 3000000000", [0, 1, 2]),
        ("NOT a > 3000000000", [0, 1, 2]),
        ("a > '-1e999999999'", [0, 1, 2]),
        ("a NOT IN (1, 2)", [2]),
        ("NOT (a IN (1, 2) OR a = 7)", [2]),
        ("a NOT IN (1.5, 2.0)", [0, 2]),
        ("a IS NOT NAN", [0, 1, 2]),
        (ex.LessThan("a", INF), [0, 1, 2]),
    ],
    "long": [(f"a > {2**53}.5", [1, 2]), (f"a < {2**63}", [0, 1, 2]), (ex.EqualTo("a", 2.0**63), [])],
    "float": [
        ("a IN (0.0, 1.0)", [0]),
        ("a NOT IN (0.0, 1.0)", [1, 2, 3]),
        (ex.EqualTo("a", INF), [2]),
        ("a = 'Infinity'", [2]),
        (ex.GreaterThan("a", 1e300), [2]),
        ("a > 1.1", [1, 2]),  # The float nearest to 1.1 is above it, as in Spark.
        ("NOT a > 1", [0, 3]),
        ("a = 'NaN'", []),
    ],
    "double": [("a = 1.1", [1]), (f"a = {2**53 + 1}", []), (f"a < {2**53 + 1}", [0, 1, 2]), ("a < 0", [])],
    "decimal(10, 2)": [
        ("a > 1.5", [2]),
        ("a > 1.505", [2]),
        ("a < 1.505", [0, 1]),
        ("a > 1", [0, 1, 2]),
        (ex.EqualTo("a", 1.1), [0]),
        ("a IN (1.5, 1.511, 100000000000.0)", [1]),
    ],
    "date": [
        *((f"a = '{text}'", [1]) for text in ("2024-01-03", "2024/1/3", " 2024-01-03 00:00:00")),
        (ex.GreaterThanOrEqual("a", datetime(2024, 1, 2, 10)), [1]),
        (ex.EqualTo("a", datetime(2024, 1, 2, 10)), []),
    ],
    "time": [("a = '9:30'", [0]), ("a > '11:59:59.9999999'", [1])],
    "timestamp": [
        ("a >= '2024-01-03'", [1, 2]),
        *((f"a >= '2024-01-03{text}'", [2]) for text in (" 12:00:00", "t12:00", " 00:00:00.0000001")),
        (ex.EqualTo("a", date(2024, 1, 3)), [1]),
    ],
    "timestamptz": [
        (f"a = '2024-01-03{text}'", [2])
        for text in ("T12:00:00Z", " 14:00:00+02", "T06:30-05:30", " 13:00:00 +0100", " 12:00 utc")
    ],
    "timestamp_ns": [("a > '1970-01-01 00:00:00.000000001'", [1]), ("a < '9999-01-01'", [0, 1])],
    "boolean": [("a = 'TRUE'", [1]), ("a != true", [0])],
    "string": [("a NOT LIKE '1%'", [1]), ("a NOT IN ('1', '2')", [1])],
    "binary": [("a = 'ab'", [0]), (ex.GreaterThan("a", b"b"), [1])],
    "uuid": [(f"a = '{str(UUID(int=10)).upper()}'", [0])],
}


@pytest.mark.parametrize("layout", ["one file", "a file each", "partitions"])
@pytest.mark.parametrize("kind", CASES)
def test_what_passes(create, kind, layout):
    writer = create(schema_of(id="long", a=kind), partition_by=["a"] * (layout == "partitions"), version=3)
    values = [*VALUES[kind], None]
    if layout == "one file":
        writer.append(writer.data_file({"id": range(len(values)), "a": values}, Layout(group_rows=1)))
    else:
        writer.append(*({"id": [number], "a": [value]} for number, value in enumerate(values)))
    whole = plan_scan(writer.table.scan())
    for row_filter, expected in CASES[kind]:
        [batch] = MicroBatchPlanner(writer.table, row_filter=row_filter).batches()
        assert ids(writer.table.scan(row_filter)) == expected, row_filter
        for plan in whole.narrow(row_filter), batch.plan:
            assert sorted(plan.to_arrow()["id"].to_pylist()) == expected, row_filter


@pytest.mark.parametrize(
    ("kind", "literal", "form"),
    [
        ("timestamp", "'2024-01-03T12:00:00Z'", "no zone, such as '2024-01-31"),
        ("timestamptz", "'2024-01-03 12:00:00'", "its zone, such as '2024-01-31 12:30:00Z'"),
        ("timestamptz", "'2024-01-03'", "its zone"),
        ("timestamp", "1700000000", "'2024-01-31 12:30:00'"),
        *(("date", text, "a date, such as '2024-01-31'") for text in ("'01/03/2024'", "20240103", "'2024-02-30'")),
        ("int", "'two'", "a number"),
        ("int", "true", "a number"),
        ("string", "1", "single quotes"),
        ("boolean", "1", "true or false"),
        ("uuid", "'x'", "a UUID"),
        (ListType(9, LongType()), "1", "only IS NULL"),
    ],
)
def test_an_unclear_literal_gets_the_form_to_type(create, kind, literal, form):
    with pytest.raises(ValueError, match=f"Cannot compare a .*{form}"):
        plan_scan(create(schema_of(a=kind)).table.scan(f"a = {literal}"))


@pytest.mark.parametrize(("typed", "meant"), [("custmer", "customer"), ("DAY", "day")])
def test_an_unknown_column_gets_the_nearest(create, typed, meant):
    table = create(schema_of(customer="string", day="int")).table
    for scan in table.scan(f"{typed} IS NULL"), table.scan(selected_fields=(typed,)):
        with pytest.raises(ValueError, match=f"'{typed}'. Did you mean '{meant}'"):
            plan_scan(scan)


def test_text_that_is_no_filter_gets_an_example(writer):
    with pytest.raises(ValueError, match=r"at character 6.*single quotes"):
        plan_scan(writer.table.scan()).narrow("id = inf")


def test_an_in_of_mixed_numbers_gets_the_rule(writer):
    table, mixed = writer.table, "id IN (1, 2.5)"
    for function in MicroBatchPlanner, plan_changes, plan_compaction, scan_iceberg:
        with pytest.raises(ValueError, match="IN must be all quoted, all whole or all with a point"):
            function(table, row_filter=mixed)


def file_for_each(create, kind, values, partitioned=False):
    writer = create(schema_of(id="long", a=kind), partition_by=["a"] * partitioned)
    writer.append(*({"id": [number], "a": [value]} for number, value in enumerate(values)))
    return writer.table


def through_pyicebergs_planning(scan):
    reader = TaskReader.for_scan(scan)
    return sorted(row["id"] for row in read_tasks(reader, plan_scan_tasks(scan.plan_files())))


@pytest.mark.parametrize(
    ("kind", "row_filter", "instead"),
    [
        ("int", "a > 2.6", "a >= 3"),
        ("int", "NOT (a >= 2.4 OR id < 0)", "a <= 2"),
        ("date", ex.LessThan("a", datetime(2024, 1, 2, 10)), "a <= '2024-01-02'"),
        ("double", "NOT a > 1", "(a <= 1 OR a IS NAN)"),
    ],
)
def test_a_filter_that_pyiceberg_narrows_gets_one_that_it_does_not(create, kind, row_filter, instead):
    table = file_for_each(create, kind, VALUES[kind])
    with pytest.raises(ValueError, match=re.escape(f"Write {instead}, or use plan_scan")):
        TaskReader.for_scan(table.scan(row_filter))
    assert through_pyicebergs_planning(table.scan(instead)) == ids(table.scan(row_filter))


def test_filters_that_pyiceberg_only_widens_are_read(create):
    table = file_for_each(create, "int", [0, 1, 2, 3, 4], partitioned=True)
    for row_filter in "a > 2.4", "a >= 2.6", "a >= 2.4", "a < 2.6", "a <= 2.6", "a = 2.6", "a < 3000000000":
        assert through_pyicebergs_planning(table.scan(row_filter)) == ids(table.scan(row_filter)), row_filter
    with pytest.raises(ValueError, match=r"Leave out 2\.6"):
        TaskReader.for_scan(table.scan("a != 2.6"))
