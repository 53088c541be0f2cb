"""Equality deletes: what matches, and which files they reach."""

import pytest
from pyiceberg.types import DoubleType, LongType, NestedField, StringType, StructType

from pyiceberg_planutil import plan_scan
from testbed.tables import Layout, schema_of
from tests.support.reading import column, ids, numbered, rows


def test_null_is_a_key_like_any_other(writer, file_format):
    writer.append({"id": [7, 8, None]})
    writer.delete(writer.equality_deletes({"id": [7]}, Layout(file_format)))
    assert ids(writer.table.scan()) == [8, None]
    writer.delete(writer.equality_deletes({"id": [None]}, Layout(file_format)))
    assert ids(writer.table.scan()) == [8]


def test_all_columns_of_a_key_must_match(create):
    writer = create(schema_of(id="long", a="int", b="string"))
    keys = [(a, b) for a in (0, 1, None) for b in ("", "x", None)]
    writer.append({"id": range(9), "a": [a for a, _ in keys], "b": [b for _, b in keys]})
    writer.delete(writer.equality_deletes({"b": ["x", None, "", None], "a": [0, 1, None, None]}))
    assert [(row["a"], row["b"]) for row in rows(writer.table.scan())] == [
        (0, ""),
        (0, None),
        (1, ""),
        (1, "x"),
        (None, "x"),
    ]


def test_the_parts_of_a_key_do_not_run_together(create):
    writer = create(schema_of(id="long", a="string", b="string"))
    writer.append({"id": range(3), "a": ["ab", "a", ""], "b": ["c", "bc", "abc"]})
    writer.delete(writer.equality_deletes({"a": ["a"], "b": ["bc"]}))
    assert ids(writer.table.scan()) == [0, 2]


def test_a_key_deletes_every_row_that_has_it(writer, file_format):
    writer.append(writer.data_file({"id": [1, 2, 1, 1, 3, 1]}, Layout(file_format, 2)))
    writer.delete(writer.equality_deletes({"id": [1, 1]}))
    assert ids(writer.table.scan()) == [2, 3]


def test_columns_outside_the_equality_ids_are_ignored(writer):
    writer.append(numbered(3))
    writer.delete(writer.equality_deletes({"id": [1], "text": ["something else"]}, equality_ids=[1]))
    assert ids(writer.table.scan(row_filter="text like 'row%'")) == [0, 2]


def test_files_with_different_keys_all_apply(writer):
    writer.append(numbered(5))
    keys = [{"id": [0]}, {"text": ["row 2"]}, {"id": [3, 4], "text": ["row 3", "row 0"]}]
    writer.delete(*map(writer.equality_deletes, keys))
    assert ids(writer.table.scan()) == [1, 4]


def test_only_older_rows_are_deleted(writer):
    writer.append({"id": [1], "text": ["older"]})
    writer.commit("overwrite", [writer.data_file({"id": [1], "text": ["same"]}), writer.equality_deletes({"id": [1]})])
    writer.append({"id": [1], "text": ["newer"]})
    assert sorted(column(writer.table.scan(), "text")) == ["newer", "same"]


def test_a_chain_of_upserts_leaves_the_last_version_of_each_row(writer):
    for version in range(5):
        keys = list(range(version, 6))
        upsert = [writer.data_file({"id": keys, "text": [str(version)] * len(keys)})]
        writer.commit("overwrite", [*upsert, writer.equality_deletes({"id": keys})])
    assert column(writer.table.scan(), "text") == ["0", "1", "2", "3", "4", "4"]


def test_a_compacted_file_that_keeps_its_sequence_number_is_still_reached(writer):
    first = writer.append(old := writer.data_file(numbered(3)))
    writer.delete(writer.equality_deletes({"id": [1]}))
    writer.commit("replace", [writer.data_file(numbered(3), sequence_number=first.sequence_number)], [old])
    assert ids(writer.table.scan()) == [0, 2]


def test_a_file_carried_into_a_merged_manifest_keeps_its_age(writer):
    writer.append(old := writer.data_file({"id": [1], "text": ["old"]}))
    writer.delete(writer.equality_deletes({"id": [1]}))
    writer.append(new := writer.data_file({"id": [1], "text": ["new"]}), manifests=[[new, old]])
    assert column(writer.table.scan(), "text") == ["new"]


@pytest.mark.parametrize("partition", ["a", None])
def test_a_delete_stays_in_its_partition(create, partition):
    writer = create(schema_of(id="long", text="string"), partition_by=["text"])
    files = {text: writer.data_file({"id": [1], "text": [text]}) for text in ("a", "b", None)}
    writer.append(*files.values())
    writer.delete(writer.equality_deletes({"id": [1]}, like=files[partition]))
    assert set(column(writer.table.scan(), "text")) == files.keys() - {partition}


def test_equal_partition_values_of_another_spec_are_another_partition(create):
    writer = create(schema_of(id="long", a="string", b="string"), partition_by=["a"])
    writer.append({"id": [1], "a": ["x"], "b": ["old"]})
    writer.table.update_spec().remove_field("a").add_identity("b").commit()
    writer.append(new := writer.data_file({"id": [1], "a": ["new"], "b": ["x"]}))
    writer.delete(writer.equality_deletes({"id": [1]}, like=new))
    assert column(writer.table.scan(), "b") == ["old"]


def test_a_delete_under_an_unpartitioned_spec_applies_everywhere(create):
    writer = create(schema_of(id="long", text="string"), partition_by=["text"])
    writer.append({"id": [1, 2, 1, 3], "text": ["a", "a", "b", "b"]})
    writer.delete(writer.equality_deletes({"id": [1]}))
    assert ids(writer.table.scan()) == [2, 3]
    assert ids(writer.table.scan(row_filter="text = 'b'")) == [3]


def test_a_key_applies_when_unselected_renamed_dropped_and_replaced(writer, file_format):
    writer.append(writer.data_file(numbered(3), Layout(file_format)))
    writer.delete(writer.equality_deletes({"text": ["row 1"]}, Layout(file_format)))
    assert rows(writer.table.scan(selected_fields=("id",))) == [{"id": 0}, {"id": 2}]
    writer.table.update_schema().rename_column("text", "label").commit()
    assert ids(writer.table.scan()) == [0, 2]
    writer.table.update_schema().delete_column("label").commit()
    assert rows(writer.table.scan()) == [{"id": 0}, {"id": 2}]
    writer.table.update_schema().add_column("text", StringType()).commit()
    assert rows(writer.table.scan()) == [{"id": 0, "text": None}, {"id": 2, "text": None}]


def test_keys_match_across_a_promotion(create):
    writer = create(schema_of(id="int"))
    writer.append({"id": [1, 2, 3]})
    writer.delete(writer.equality_deletes({"id": [1]}))
    writer.table.update_schema().update_column("id", LongType()).commit()
    writer.delete(writer.equality_deletes({"id": [3, 2**32 + 2]}))
    assert ids(writer.table.scan()) == [2]


@pytest.mark.parametrize("default", [None, 5])
def test_a_key_that_an_old_file_lacks_has_its_default(create, default):
    writer = create(schema_of(id="long"), version=3)
    writer.append({"id": [1]})
    writer.table.update_schema().add_column("added", LongType(), default_value=default).commit()
    writer.append({"id": [2], "added": [9]})
    writer.delete(writer.equality_deletes({"added": [default]}))
    assert ids(writer.table.scan()) == [2]


def test_a_key_that_is_only_a_partition_value(create):
    writer = create(schema_of(id="long", text="string"), partition_by=["text"])
    writer.append(writer.data_file({"id": [1]}, partition=("a",)), writer.data_file({"id": [2]}, partition=("b",)))
    writer.delete(writer.equality_deletes({"text": ["a"]}))
    assert ids(writer.table.scan(selected_fields=("id",))) == [2]


def test_a_key_inside_a_struct(create):
    writer = create(schema_of(id="long", user=StructType(NestedField(10, "a", "int"), NestedField(11, "b", "int"))))
    writer.append({"id": range(3), "user": [{"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 1, "b": 2}]})
    key = writer.table.schema().find_field("user.b").field_id
    writer.delete(writer.equality_deletes({"user": [{"a": None, "b": 1}]}, equality_ids=[key]))
    assert ids(writer.table.scan(selected_fields=("id", "user.a"))) == [2]


def test_nan_matches_nan(create):
    writer = create(schema_of(id="long", x=DoubleType()))
    writer.append({"id": range(3), "x": [float("nan"), 1.5, None]})
    writer.delete(writer.equality_deletes({"x": [float("nan")]}))
    assert ids(writer.table.scan()) == [1, 2]


def test_an_empty_delete_file_deletes_nothing(writer, file_format):
    writer.append({"id": [1, None]})
    writer.delete(writer.equality_deletes({"id": []}, Layout(file_format)))
    assert ids(writer.table.scan()) == [1, None]


def test_many_keys(writer):
    writer.append(writer.data_file({"id": range(200_000)}, Layout(group_rows=70_000)))
    writer.delete(writer.equality_deletes({"id": range(0, 300_000, 2)}, Layout(group_rows=40_000)))
    assert plan_scan(writer.table.scan()).to_arrow()["id"].to_pylist() == list(range(1, 200_000, 2))


def test_all_kinds_of_delete_mix(create, file_format):
    writer = create(schema_of(id="long", text="string"), version=3)
    a, b = (writer.data_file(numbered(start + 6, start), Layout(file_format, 2)) for start in (0, 10))
    writer.append(a, b)
    writer.delete(writer.position_deletes({a: [0, 3]}), writer.equality_deletes({"id": [3, 4, 10]}))
    writer.delete(*writer.deletion_vectors({b: [0, 5]}), writer.equality_deletes({"text": ["row 12"]}))
    assert ids(writer.table.scan()) == [1, 2, 5, 11, 13, 14]
    assert ids(writer.table.scan(row_filter="id > 4 and id != 13", selected_fields=("id",))) == [5, 11, 14]
