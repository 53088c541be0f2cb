"""Partition values and partition evolution never change the answer."""

from dataclasses import replace
from datetime import date, datetime

import pytest
from pyiceberg.expressions import EqualTo
from pyiceberg.types import LongType, NestedField, StructType

from testbed.tables import Layout, schema_of
from tests.support.reading import column, ids, rows


@pytest.mark.parametrize(("kind", "falsy", "other"), [("int", 0, 1), ("string", "", "x"), ("boolean", False, True)])
def test_an_identity_column_that_the_file_lacks(create, file_format, kind, falsy, other):
    writer = create(schema_of(id="long", k=kind), partition_by=["k"])
    values = [falsy, other, None]
    writer.append(*(writer.data_file({"id": [n]}, Layout(file_format), partition=(k,)) for n, k in enumerate(values)))
    assert column(writer.table.scan(), "k") == values
    assert rows(writer.table.scan(row_filter=f"k = {falsy!r}", selected_fields=("id",))) == [{"id": 0}]
    assert ids(writer.table.scan(row_filter=f"k = {falsy!r} or id = 2", selected_fields=("id",))) == [0, 2]
    assert ids(writer.table.scan(row_filter="k is null", selected_fields=("id",))) == [2]


def test_a_partition_value_comes_before_a_default_even_if_it_is_null(create):
    writer = create(schema_of(id="long"), version=3)
    writer.append({"id": [0]})
    writer.table.update_schema().add_column("k", LongType(), default_value=7).commit()
    writer.table.update_spec().add_identity("k").commit()
    writer.append(writer.data_file({"id": [1]}, partition=(1,)), writer.data_file({"id": [2]}, partition=(None,)))
    assert column(writer.table.scan(), "k") == [7, 1, None]


def test_only_an_identity_partition_stands_in_for_a_column(create):
    writer = create(schema_of(id="long", k="int"), partition_by=[("k", "truncate[10]")])
    writer.append(writer.data_file({"id": [0]}, partition=(10,)))
    assert rows(writer.table.scan()) == [{"id": 0, "k": None}]


def test_a_nested_identity_column_that_the_file_lacks(create):
    writer = create(schema_of(id="long", s=StructType(NestedField(10, "a", "int"))))
    old = writer.data_file({"id": [0], "s": [{"a": 1}]})
    writer.table.update_schema().add_column(("s", "k"), LongType()).commit()
    writer.table.update_spec().add_field("s.k", "identity", "k").commit()
    writer.append(replace(old, spec_id=1, partition=(5,)))
    assert rows(writer.table.scan(row_filter="s.k = 5")) == [{"id": 0, "s": {"a": 1, "k": 5}}]


def test_a_file_from_before_the_partition_field_is_filtered_by_row(create):
    writer = create(schema_of(id="long", k="string"))
    writer.append({"id": [0, 1], "k": ["x", "y"]})
    writer.table.update_spec().add_identity("k").commit()
    writer.append({"id": [2, 3], "k": ["x", "y"]})
    assert ids(writer.table.scan(row_filter="k = 'x'")) == [0, 2]


@pytest.mark.parametrize(("row_filter", "expected"), [("k = 'x'", [0, 2]), ("k is not null", [0, 1, 2, 3])])
def test_a_void_field_of_v1_prunes_nothing(create, row_filter, expected):
    writer = create(schema_of(id="long", k="string"), partition_by=["k"], version=1)
    writer.append({"id": [0, 1], "k": ["x", "y"]})
    writer.table.update_spec().remove_field("k").commit()
    writer.append(file := writer.data_file({"id": [2, 3], "k": ["x", "y"]}))
    assert file.partition == (None,)
    assert ids(writer.table.scan(row_filter=row_filter)) == expected
    assert ids(writer.table.scan(row_filter="k is null")) == []


@pytest.mark.parametrize(
    ("row_filter", "expected"),
    [("k < 5", [0]), ("k != 2", [0]), ("not k > 5", [0]), ("k not in (2, 3)", [0]), ("k is null", [1])],
)
def test_a_null_partition_compares_as_a_null_value_does(create, row_filter, expected):
    writer = create(schema_of(id="long", k="int"), partition_by=["k"])
    writer.append({"id": [0, 1], "k": [1, None]})
    assert ids(writer.table.scan(row_filter=row_filter)) == expected


def test_the_source_of_an_old_partition_field_can_be_dropped(create):
    writer = create(schema_of(id="long", k="date"), partition_by=["k"])
    writer.append(file := writer.data_file({"id": [0, 1], "k": [date(2024, 1, 1)] * 2}))
    writer.delete(writer.position_deletes({file: [0]}))
    writer.table.update_spec().remove_field("k").commit()
    writer.table.update_schema().delete_column("k").commit()
    assert rows(writer.table.scan(row_filter="id >= 0")) == [{"id": 1}]


def test_the_source_of_a_partition_field_can_be_promoted_and_renamed(create):
    writer = create(schema_of(id="long", k="int"), partition_by=["k"])
    writer.append(old := writer.data_file({"id": [0, 1]}, partition=(5,)))
    writer.table.update_schema().update_column("k", LongType()).commit()
    writer.table.update_schema().rename_column("k", "key").commit()
    writer.append({"id": [2], "key": [2**40]})
    writer.delete(writer.equality_deletes({"id": [0]}, like=old))
    assert column(writer.table.scan(row_filter="key >= 5"), "key") == [5, 2**40]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_table_that_went_through_every_transform(create, version):
    writer = create(schema_of(id="long", at="timestamp", text="string"), version=version)
    times = [datetime(1969, 12, 31, 23, 30), datetime(1970, 1, 1), datetime(2024, 2, 29, 12), None]
    steps = [("at", name) for name in ("year", "month", "day", "hour")]
    steps += [("text", "truncate[2]"), ("text", "bucket[3]"), ("id", "truncate[3]"), ("text", "identity")]
    for step, (source, transform) in enumerate(steps):
        if step:
            writer.table.update_spec().remove_field(f"p{step - 1}").commit()
        writer.table.update_spec().add_field(source, transform, f"p{step}").commit()
        writer.append({"id": range(4 * step, 4 * step + 4), "at": times, "text": ["apple", "apt", "é", None]})
    expected = {
        "at < '1970-01-01T00:00:00'": {0},
        "at >= '1969-12-31T23:45:00'": {1, 2},
        "at is null": {3},
        "text like 'app%' or text = 'é'": {0, 2},
        "text not like 'app%'": {1, 2},
    }
    for row_filter, places in expected.items():
        assert ids(writer.table.scan(row_filter=row_filter)) == [n for n in range(32) if n % 4 in places], row_filter


@pytest.mark.parametrize("name", ["a b", "1st", "größe", "日付"])
def test_partition_names_that_avro_cannot_hold(create, name):
    writer = create(schema_of(id="long", **{name: "int"}), partition_by=[name])
    writer.append({"id": [0, 1], name: [5, 6]})
    assert ids(writer.table.scan(row_filter=EqualTo(name, 6))) == [1]


@pytest.mark.parametrize(("kind", "bits", "promoted"), [("int", 32, False), ("int", 32, True), ("long", 64, False)])
def test_the_least_integer_whose_truncation_java_has_wrapped_around(create, kind, bits, promoted):
    writer = create(schema_of(id=kind), partition_by=[("id", "truncate[10000]")])
    least = -(2 ** (bits - 1))
    writer.append(writer.data_file({"id": [least]}, partition=(least - least % 10_000 + 2**bits,)))
    writer.append({"id": [5]})
    if promoted:
        writer.table.update_schema().update_column("id", LongType()).commit()
    for row_filter in "id < 0", f"id = {least}", f"id IN ({least}, 7)", f"id <= {least + 1}", "NOT id > -20000":
        assert ids(writer.table.scan(row_filter)) == [least], row_filter
    assert ids(writer.table.scan("id > 0")) == [5]
