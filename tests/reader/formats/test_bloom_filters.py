"""Bloom filters skip row groups, and never a row. A row group counts as skipped if wiping its pages goes unnoticed."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo, In
from pyiceberg.types import DecimalType, DoubleType, LongType, NestedField, StructType

from pyiceberg_planutil import UnreadableFileError, plan_scan
from testbed.damage import overwrite, wipe_pages
from testbed.tables import Layout, schema_of
from tests.support.reading import ids, local
from tests.support.samples import VALUES, arrow_values

BETWEEN = {
    "int": -7,
    "long": 2**40,
    "float": 0.125,
    "double": -0.1,
    "decimal(9, 2)": Decimal("-1.50"),
    "decimal(18, 0)": Decimal(10**17),
    "decimal(38, 10)": Decimal("-0.0000000001"),
    "date": date(1969, 12, 31),
    "time": datetime(2000, 1, 1, 12).time(),
    "timestamp": datetime(1969, 12, 31, 23, 59, 59, 1),
    "timestamptz": datetime.fromisoformat("2024-02-29T00:00:00+00:00"),
    "string": "é",
    "uuid": bytes([1] * 16),
    "fixed[3]": b"\x80ab",
    "binary": b"\x80",
}
FILTERED = {"bloom_filter_options": {"a": {"ndv": 1000}}, "use_dictionary": False}


def write(create, kind, values, **options):
    """Give a table and its one file, whose row groups have three rows and are large enough to be worth skipping."""
    writer = create(schema_of(id="long", a=kind, pad="string"), version=3)
    rows = {"id": range(len(values)), "a": values, "pad": ["." * 40_000] * len(values)}
    writer.append(file := writer.data_file(rows, Layout(group_rows=3, options=FILTERED | options)))
    return writer.table, local(file)


def found(table, row_filter):
    return ids(table.scan(row_filter, ("id",)))


@pytest.mark.parametrize("kind", BETWEEN)
def test_every_type(create, kind):
    (low, high), between = VALUES[kind], BETWEEN[kind]
    values = [getattr(value, "bytes", value) for value in (low, None, high, low, between, high)]
    table, path = write(create, kind, arrow_values(kind, values))
    assert found(table, In("a", [low, high])) == [0, 2, 3, 5]
    wipe_pages(path, groups=[0])
    assert found(table, EqualTo("a", between)) == [4]


@pytest.mark.parametrize(("kind", "zone"), [("timestamp_ns", ""), ("timestamptz_ns", "Z")])
def test_nanoseconds(create, kind, zone):
    table, path = write(create, kind, arrow_values(kind, [0, 4, 9, 0, 5, 9]))
    wipe_pages(path, groups=[0])
    assert found(table, f"a = '1970-01-01T00:00:00.000000005{zone}'") == [4]


@pytest.mark.parametrize("options", [{"store_decimal_as_integer": False}, {"use_dictionary": ["a"]}])
def test_other_encodings(create, options):
    table, path = write(create, "decimal(4, 1)", list(map(Decimal, [-9, 0, 9, -9, -1, 9])), **options)
    wipe_pages(path, groups=[0])
    assert found(table, "a = -1") == [4]


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_either_zero_finds_both(create, kind, zero):
    table, path = write(create, kind, [-1, 0.5, 1, -1, 0.0, 1, -1, -0.0, 1])
    wipe_pages(path, groups=[0])
    assert found(table, EqualTo("a", zero)) == [4, 7]


@pytest.mark.parametrize(
    ("old", "new", "number", "too_wide"),
    [
        ("int", LongType(), int, 2**40),
        ("float", DoubleType(), float, 1e300),
        ("decimal(9, 0)", DecimalType(30, 0), Decimal, Decimal(10**29)),
    ],
)
def test_promoted_columns(create, old, new, number, too_wide):
    table, path = write(create, old, list(map(number, [-9, 0, 9, -9, -1, 9])))
    with table.update_schema() as update:
        update.update_column("a", new)
    wipe_pages(path, groups=[0])
    assert found(table, In("a", [number(-1), too_wide])) == [4]


def test_a_column_in_a_struct(create):
    writer = create(schema_of(id="long", s=StructType(NestedField(9, "a", LongType())), pad="string"))
    rows = {"id": range(4), "s": [{"a": a} for a in (0, 9, 5, None)], "pad": ["." * 40_000] * 4}
    options = FILTERED | {"bloom_filter_options": {"s.a": {"ndv": 10}}}
    writer.append(file := writer.data_file(rows, Layout(group_rows=2, options=options)))
    wipe_pages(local(file), groups=[0])
    assert found(writer.table, "s.a = 5") == [2]


@pytest.mark.parametrize(
    ("stored", "kind", "values", "wanted"),
    [
        (pa.timestamp("ms"), "timestamp", [0, 5, 9], "1970-01-01T00:00:00.005"),
        (pa.timestamp("ns"), "timestamp", [0, 5001, 9000], "1970-01-01T00:00:00.000005"),
        (pa.uint32(), "long", [0, 2**31 + 5, 2**32 - 1], 2**31 + 5),
        (pa.decimal128(9, 1), "decimal(12, 2)", [0, 5, 9], 5),
        (pa.dictionary(pa.int32(), pa.string()), "string", ["a", "m", "z"], "m"),
    ],
)
def test_values_that_are_stored_in_another_form(create, stored, kind, values, wanted):
    table, path = write(create, kind, [None] * 3)
    schema = pq.read_schema(path)
    rows = pq.read_table(path).set_column(1, schema.field("a").with_type(stored), pa.array(values, stored))
    pq.write_table(rows, imported := path.with_name("imported.parquet"), **FILTERED)
    writer = create(table.schema(), name="imported")
    sizes = {"file_size_in_bytes": imported.stat().st_size, "split_offsets": None}
    unknown = dict.fromkeys(["null_value_counts", "lower_bounds", "upper_bounds"])
    writer.append(writer.data_file({"id": range(3)}, file_path=str(imported), **sizes, **unknown))
    assert found(writer.table, EqualTo("a", wanted)) == [1]


@pytest.mark.parametrize(
    ("row_filter", "expected"),
    [
        ("a = 5 OR a IS NULL", [1]),
        ("a = 5 OR id = 2", [2]),
        ("a = 5 OR a = 9", [2]),
        ("a != 5", [0, 2]),
        ("a NOT IN (5, 6)", [0, 2]),
    ],
)
def test_filters_that_other_rows_pass(create, row_filter, expected):
    table, _ = write(create, "long", [0, None, 9])
    assert found(table, row_filter) == expected


@pytest.mark.parametrize("row_filter", ["a = 5", "a IN (5, 6)", "a = 5 AND id >= 1", "a = 5 OR a = 6"])
def test_a_file_of_one_row_group_is_skipped(create, row_filter):
    table, path = write(create, "long", [0, None, 9])
    wipe_pages(path, groups=[0])
    assert found(table, row_filter) == []
    with pytest.raises(UnreadableFileError):
        plan_scan(table.scan("a = 9")).to_arrow()


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: bytes(len(old)),
        lambda old: old[:16] + bytes(len(old) - 16),
        lambda old: old[:16] + b"\x01" * (len(old) - 16),
        lambda old: old[:1] + b"\x80\x02" + old[3:],
        lambda old: old[:4] + b"\x2c" + old[5:16] + old[16:][::-1],
    ],
    ids=["all zeros", "an empty bitset", "other bits", "another size", "another algorithm"],
)
def test_a_damaged_filter_is_not_used(create, damage):
    table, path = write(create, "long", [0, 5, 9])
    chunk = pq.read_metadata(path).row_group(0).column(1)
    start = chunk.bloom_filter_offset
    overwrite(path, start, damage(path.read_bytes()[start : start + chunk.bloom_filter_length]))
    assert found(table, "a = 5") == [1]
