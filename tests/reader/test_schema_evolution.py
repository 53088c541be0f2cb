"""Columns resolve by field id, at any depth and in every format."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from pyiceberg.types import (
    DecimalType,
    DoubleType,
    IntegerType,
    ListType,
    LongType,
    MapType,
    NestedField,
    StringType,
    StructType,
    TimestampType,
)

from testbed.tables import Layout, schema_of
from tests.support.reading import column, ids, rows


def point(first_id):
    return StructType(NestedField(first_id, "x", "int"), NestedField(first_id + 1, "y", "string"))


NESTED = schema_of(
    id="long",
    one=point(10),
    many=ListType(20, point(21), element_required=False),
    named=MapType(30, StringType(), 31, point(32), value_required=False),
    numbered=MapType(40, IntegerType(), 41, point(42), value_required=False),
)
PATHS = ("one", "many.element", "named.value", "numbered.value")


def nested_rows(value):
    """Rows of `NESTED` that hold `value` at every path, then null structs, then empty and null containers."""
    return [
        {"id": 0, "one": value, "many": [value, value], "named": [("k", value)], "numbered": [(1, value)]},
        {"id": 1, "one": None, "many": [None, value], "named": [("k", None)], "numbered": [(1, None), (2, value)]},
        {"id": 2, "one": value, "many": [], "named": [], "numbered": []},
        {"id": 3, "one": None, "many": None, "named": None, "numbered": None},
    ]


@pytest.fixture
def write(create, file_format):
    """Create a v3 table that holds the given columns, in groups of two rows."""

    def write(schema, **columns):
        writer = create(schema, version=3)
        writer.append(writer.data_file(columns, Layout(file_format, 2)))
        return writer

    return write


@pytest.fixture
def nested(write):
    values = nested_rows({"x": 1, "y": "a"})
    return write(NESTED, **{name: [row[name] for row in values] for name in values[0]}).table


def evolve(table, change):
    with table.update_schema() as update:
        for path in PATHS:
            change(update, path)


def test_swapped_names_follow_their_ids(write):
    table = write(schema_of(id="long", a="int", b="int"), id=[0, 1], a=[1, 2], b=[10, 20]).table
    for old, new in ("at", "ba", "tb"):
        table.update_schema().rename_column(old, new).commit()
    assert rows(table.scan(row_filter="a > 15")) == [{"id": 1, "b": 2, "a": 20}]


def test_a_column_dropped_and_added_again_is_new(write):
    writer = write(schema_of(id="long", a="int"), id=[0], a=[1])
    writer.table.update_schema().delete_column("a").commit()
    writer.table.update_schema().add_column("a", StringType()).commit()
    writer.append({"id": [1], "a": ["1"]})
    assert column(writer.table.scan(), "a") == [None, "1"]
    assert ids(writer.table.scan(row_filter="a is null")) == [0]
    assert ids(writer.table.scan(row_filter="a = '1'")) == [1]


def test_columns_come_in_the_order_of_the_schema(write):
    table = write(schema_of(id="long", a="int", b="string"), id=[0], a=[1], b=["x"]).table
    table.update_schema().move_first("b").commit()
    assert [list(row.items()) for row in rows(table.scan())] == [[("b", "x"), ("id", 0), ("a", 1)]]


def test_selecting_only_a_column_that_the_file_lacks_keeps_its_rows(write):
    table = write(schema_of(id="long"), id=range(5)).table
    table.update_schema().add_column("new", StringType()).commit()
    assert rows(table.scan(selected_fields=("new",))) == [{"new": None}] * 5


@pytest.mark.parametrize(
    ("old", "new", "values", "row_filter", "matches"),
    [
        ("int", LongType(), [-1, 2, 2**31 - 1], "a > 1 and a < 9999999999", [1, 2]),
        ("float", DoubleType(), [0.5, 1.5, 2.5], "a > 1.4999999999", [1, 2]),
        ("decimal(5, 2)", DecimalType(30, 2), [Decimal("-1.25"), None, Decimal("999.99")], "a < 12345678.00", [0, 2]),
    ],
    ids=["int", "float", "decimal"],
)
def test_promoted_columns_are_read_and_filtered_as_the_new_type(write, old, new, values, row_filter, matches):
    table = write(schema_of(id="long", a=old), id=range(3), a=values).table
    table.update_schema().update_column("a", new).commit()
    assert column(table.scan(), "a") == values
    assert ids(table.scan(row_filter=row_filter)) == matches


def test_v3_promotes_a_date_to_a_timestamp_and_unknown_to_anything(write):
    days = [date(1969, 12, 31), date(2024, 1, 1), date(2024, 1, 3)]
    table = write(schema_of(id="long", at="date", later="unknown"), id=range(3), at=days).table
    with table.update_schema(allow_incompatible_changes=True) as update:
        update.update_column("at", TimestampType()).update_column("later", StringType())
    scan = table.scan(row_filter="at > '2023-12-31T12:00:00' and at < '2024-01-01T12:00:00'")
    assert rows(scan) == [{"id": 1, "at": datetime(2024, 1, 1), "later": None}]


def test_an_initial_default_fills_old_files_only(write):
    writer = write(schema_of(id="long"), id=[0])
    writer.table.update_schema().add_column("a", IntegerType(), default_value=7).commit()
    writer.table.update_schema().set_default_value("a", 8).commit()
    writer.append({"id": [1, 2], "a": [None, 9]})
    assert column(writer.table.scan(), "a") == [7, None, 9]
    assert ids(writer.table.scan(row_filter="a = 7", selected_fields=("id",))) == [0]
    assert ids(writer.table.scan(row_filter="a is null")) == [1]


def test_a_required_column_with_a_default(write):
    table = write(schema_of(id="long"), id=[0]).table
    table.update_schema().add_column("a", StringType(), required=True, default_value="").commit()
    assert rows(table.scan()) == [{"id": 0, "a": ""}]


def test_null_lists_maps_and_structs_stay_null(nested):
    assert rows(nested.scan()) == nested_rows({"x": 1, "y": "a"})


def test_nested_fields_are_renamed_promoted_and_moved(nested):
    evolve(nested, lambda update, path: update.move_first(f"{path}.y"))
    evolve(nested, lambda update, path: update.update_column(f"{path}.x", LongType()))
    evolve(nested, lambda update, path: update.rename_column(f"{path}.x", "z"))
    assert rows(nested.scan()) == nested_rows({"y": "a", "z": 1})


def test_nested_fields_are_dropped_and_added_again(nested):
    evolve(nested, lambda update, path: update.delete_column(f"{path}.x"))
    evolve(nested, lambda update, path: update.add_column((*path.split("."), "x"), IntegerType()))
    assert rows(nested.scan()) == nested_rows({"y": "a", "x": None})


def test_a_struct_keeps_its_nulls_when_all_its_fields_are_new(nested):
    evolve(nested, lambda update, path: update.add_column((*path.split("."), "z"), IntegerType(), default_value=7))
    evolve(nested, lambda update, path: update.delete_column(f"{path}.x").delete_column(f"{path}.y"))
    assert rows(nested.scan()) == nested_rows({"z": 7})


@pytest.mark.parametrize(("row_filter", "kept"), [("id >= 1", slice(1, 4)), ("id = 1", slice(1, 2))])
def test_evolved_maps_survive_a_filter(nested, row_filter, kept):
    evolve(nested, lambda update, path: update.add_column((*path.split("."), "z"), LongType()))
    assert rows(nested.scan(row_filter=row_filter)) == nested_rows({"x": 1, "y": "a", "z": None})[kept]


def test_part_of_a_struct_is_selected_and_another_filtered_on(nested):
    scan = nested.scan(selected_fields=("id", "one.y"), row_filter="one.x = 1 or id = 1")
    assert column(scan, "one") == [{"y": "a"}, None, {"y": "a"}]
    assert ids(nested.scan(row_filter="one.x is null")) == [1, 3]


def test_part_of_the_structs_in_lists_and_maps_is_selected(nested):
    scan = nested.scan(selected_fields=("id", *(f"{path}.y" for path in PATHS)))
    assert rows(scan) == nested_rows({"y": "a"})


def test_a_default_inside_a_null_struct_is_null_to_a_filter(nested):
    nested.update_schema().add_column(("one", "z"), IntegerType(), default_value=7).commit()
    assert ids(nested.scan(row_filter="one.z = 7", selected_fields=("id",))) == [0, 2]
    assert ids(nested.scan(row_filter="one.z is null", selected_fields=("id",))) == [1, 3]


def test_new_nested_columns_are_null(write):
    table = write(schema_of(id="long"), id=[3]).table
    with table.update_schema() as update:
        for field in NESTED.fields[1:]:
            update.add_column(field.name, field.field_type)
    assert rows(table.scan()) == nested_rows(None)[3:]


def test_names_that_formats_cannot_hold(write):
    columns = {"a b": [1], "1st": [2], "a.b": [3], "größe": [4], "A B": [5]}
    table = write(schema_of(**dict.fromkeys(columns, "int")), **columns).table
    assert rows(table.scan(row_filter='"a b" = 1')) == [{name: value for name, [value] in columns.items()}]


def test_a_list_is_renamed_between_appends(create, file_format):
    writer = create(schema_of(id="long", tags=ListType(10, LongType(), False)))
    writer.append(writer.data_file({"id": [1], "tags": [[1]]}, Layout(file_format)))
    writer.table.update_schema().rename_column("tags", "labels").commit()
    writer.append(writer.data_file({"id": [2], "labels": [[2]]}, Layout(file_format)))
    assert column(writer.table.scan(), "labels") == [[1], [2]]


def test_structs_swap_names_between_appends(create, file_format):
    home, work = (StructType(NestedField(number, "city", "string")) for number in (10, 11))
    writer = create(schema_of(id="long", home=home, work=work))
    writer.append(writer.data_file({"id": [1], "home": [{"city": "a"}], "work": [{"city": "b"}]}, Layout(file_format)))
    for old, new in ("home", "other"), ("work", "home"), ("other", "work"):
        writer.table.update_schema().rename_column(old, new).commit()
    writer.append(writer.data_file({"id": [2], "work": [{"city": "c"}], "home": [{"city": "d"}]}, Layout(file_format)))
    assert column(writer.table.scan(), "work") == [{"city": "a"}, {"city": "c"}]
