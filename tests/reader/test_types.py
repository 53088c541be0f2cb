"""Every type, as a column, inside containers, in a filter, as a partition value, as a default and as a key."""

import io
from dataclasses import replace
from datetime import datetime
from uuid import UUID

import fastavro
import pyarrow as pa
import pytest
from pyiceberg.expressions import EqualTo, In, IsNaN, LessThan, NotEqualTo, NotNaN
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.types import GeographyType, GeometryType, ListType, MapType, NestedField, StringType, StructType

from pyiceberg_planutil import PlanUtilError, plan_scan
from testbed.tables import ContentFile, Layout, schema_of
from tests.support.reading import column, ids, rows
from tests.support.samples import ALL, NAMES, VALUES, WIDE, append_as_partitions, arrow_values


@pytest.fixture
def wide(create, file_format):
    """A table with a column of each type. Row 0 has the lower values, row 1 nulls and row 2 the higher values."""
    writer = create(WIDE, version=3)
    columns = {NAMES[kind]: arrow_values(kind, [low, None, high]) for kind, (low, high) in ALL.items()}
    writer.append(writer.data_file({"id": range(3), **columns}, Layout(file_format, 1)))
    return writer


def test_values_and_arrow_types(wide):
    scan = wide.table.scan()
    table = plan_scan(scan).to_arrow()
    assert table.schema == schema_to_pyarrow(scan.projection())
    for kind, (low, high) in ALL.items():
        assert table[NAMES[kind]].combine_chunks() == arrow_values(kind, [low, None, high]), kind


def test_filters(wide):
    def matches(predicate):
        return plan_scan(wide.table.scan(row_filter=predicate, selected_fields=("id",))).to_arrow()["id"].to_pylist()

    for kind, (low, high) in VALUES.items():
        name = NAMES[kind]
        found = [EqualTo(name, high), NotEqualTo(name, high), LessThan(name, high), In(name, {low, high})]
        assert list(map(matches, found)) == [[2], [0], [0], [0, 2]], kind


def test_equality_keys(wide, file_format):
    base = wide.table.current_snapshot()
    for kind, (_, high) in ALL.items():
        keys = wide.equality_deletes({NAMES[kind]: arrow_values(kind, [high])}, Layout(file_format))
        snapshot = wide.delete(keys, staged=True)
        assert snapshot.parent_snapshot_id == base.snapshot_id
        scan = wide.table.scan(snapshot_id=snapshot.snapshot_id, selected_fields=("id",))
        assert plan_scan(scan).to_arrow()["id"].to_pylist() == [0, 1], kind


def test_one_equality_key_of_all_types(wide):
    keys = {NAMES[kind]: arrow_values(kind, [low, None]) for kind, (low, _) in ALL.items()}
    wide.delete(wide.equality_deletes(keys))
    assert ids(wide.table.scan(selected_fields=("id",))) == [2]


@pytest.mark.parametrize("kind", ALL)
def test_a_partition_value_stands_in_for_the_column(create, kind):
    writer = create(schema_of(id="long", a=kind), partition_by=["a"], version=3)
    values = arrow_values(kind, [*ALL[kind], None])
    append_as_partitions(writer, values)
    assert column(writer.table.scan(), "a") == values.to_pylist()


@pytest.mark.parametrize("kind", VALUES)
def test_an_initial_default_stands_in_for_the_column(create, kind):
    writer = create(schema_of(id="long"), version=3)
    writer.append({"id": [0]})
    high = VALUES[kind][1]
    writer.table.update_schema().add_column("a", WIDE.find_type(NAMES[kind]), default_value=high).commit()
    assert column(writer.table.scan(), "a") == [high]


def test_every_type_inside_a_list_of_structs_inside_a_map(create, file_format):
    struct = StructType(*(NestedField(100 + n, NAMES[kind], kind) for n, kind in enumerate(VALUES)))
    writer = create(schema_of(deep=MapType(10, StringType(), 11, ListType(12, struct, False), False)))
    items = [{NAMES[kind]: pair[side] for kind, pair in VALUES.items()} for side in (0, 1)]
    structs = pa.StructArray.from_arrays([arrow_values(*pair) for pair in VALUES.items()], list(items[0]))
    lists = pa.LargeListArray.from_arrays([0, 2, 2], structs, mask=pa.array([False, True]))
    writer.append(
        writer.data_file({"deep": pa.MapArray.from_arrays([0, 2], ["k", "none"], lists)}, Layout(file_format))
    )
    assert column(writer.table.scan(), "deep") == [[("k", items), ("none", None)]]


def test_unknown_is_null_and_shapes_are_bytes(create, file_format):
    writer = create(schema_of(id="long", later="unknown", flat=GeometryType(), round=GeographyType()), version=3)
    point = bytes.fromhex("0101000000000000000000f03f0000000000000040")
    writer.append(writer.data_file({"id": [0], "flat": [point], "round": [point]}, Layout(file_format)))
    assert rows(writer.table.scan()) == [{"id": 0, "later": None, "flat": point, "round": point}]


def test_an_avro_file_may_hold_unknown_fields_at_any_depth(create):
    def record(name, *fields):
        members = [{"name": field, "field-id": field_id, "type": kind} for field, field_id, kind in fields]
        return {"type": "record", "name": name, "fields": members}

    item = StructType(NestedField(8, "a", "int"), NestedField(9, "u", "unknown"))
    writer = create(schema_of(id="long", later="unknown", items=ListType(7, item, False)), version=3)
    a, u = (writer.table.schema().find_field(f"items.element.{name}").field_id for name in "au")
    items = ["null", {"type": "array", "items": record("item", ("a", a, "int"), ("u", u, "null"))}]
    expected = [{"id": n, "later": None, "items": [{"a": a, "u": None} for a in range(3)]} for n in range(2)]
    schema = record("row", ("id", 1, "long"), ("later", 2, "null"), ("items", 3, items))
    fastavro.writer(sink := io.BytesIO(), schema, expected)
    writer.append(ContentFile(writer.put(sink.getvalue(), "avro"), 2, len(sink.getvalue()), file_format="AVRO"))
    assert rows(writer.table.scan()) == expected


def test_uuid_bounds_in_signed_order_prune_nothing(create):
    writer = create(schema_of(id="long", key="uuid"))
    keys = [UUID(int=first << 120) for first in (0x80, 0xF0, 0x10, 0x70)]
    file = writer.data_file({"id": range(4), "key": keys})
    writer.append(replace(file, lower_bounds={2: keys[0].bytes}, upper_bounds={2: keys[-1].bytes}))
    assert [ids(writer.table.scan(row_filter=EqualTo("key", key))) for key in keys] == [[0], [1], [2], [3]]


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("partition_by", [[], ["x"]])
def test_zeros_of_both_signs_are_equal_with_and_without_pruning(create, file_format, zero, partition_by):
    writer = create(schema_of(id="long", x="double"), partition_by=partition_by)
    writer.append(*(writer.data_file({"id": [n], "x": [x]}, Layout(file_format)) for n, x in enumerate([-0.0, 0.0, 1])))
    assert ids(writer.table.scan(row_filter=EqualTo("x", zero))) == [0, 1]
    assert ids(writer.table.scan(row_filter=LessThan("x", zero))) == []


def test_nan_hides_behind_no_bounds(create, file_format):
    writer = create(schema_of(id="long", x="double"))
    nan = float("nan")
    writer.append(writer.data_file({"id": range(6), "x": [1, nan, nan, nan, 1, None]}, Layout(file_format, 2)))
    expected = [
        (IsNaN("x"), [1, 2, 3]),
        (NotNaN("x"), [0, 4]),
        ("x != 1", [1, 2, 3]),
        ("not x < 2", [1, 2, 3]),
        ("x < 2", [0, 4]),
    ]
    assert [(test, ids(writer.table.scan(row_filter=test))) for test, _ in expected] == expected


FAR_TIMES = [datetime(1500, 1, 1, 0, 0, 0, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)]


@pytest.mark.parametrize("file_format", ["parquet", "avro"])
def test_timestamps_outside_the_range_of_nanoseconds(create, file_format):
    writer = create(schema_of(at="timestamp"))
    writer.append(writer.data_file({"at": FAR_TIMES}, Layout(file_format)))
    assert column(writer.table.scan(), "at") == FAR_TIMES


def test_such_timestamps_in_orc_are_refused_because_pyarrow_reads_them_as_nanoseconds(create):
    writer = create(schema_of(at="timestamp"))
    writer.append(writer.data_file({"at": FAR_TIMES}, Layout("orc")))
    with pytest.raises(PlanUtilError, match=r"\.orc.*out of range"):
        plan_scan(writer.table.scan()).to_arrow()
