"""Files that another tool wrote: no field ids, and types that Iceberg would not choose."""

import io
from datetime import datetime, time, timezone
from decimal import Decimal
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import ListType, LongType, MapType, NestedField, StringType, StructType

from pyiceberg_planutil import PlanUtilError, plan_scan
from testbed.tables import ContentFile, Layout, schema_of
from tests.support.reading import column, ids, numbered, rows


def map_names(table):
    mapping = table.schema().name_mapping.model_dump_json()
    table.transaction().set_properties({"schema.name-mapping.default": mapping}).commit_transaction()


def import_parquet(writer, data, **options):
    sink = io.BytesIO()
    pq.write_table(data, sink, **options)
    map_names(writer.table)
    writer.append(ContentFile(writer.put(sink.getvalue(), "parquet"), len(data), len(sink.getvalue())))


def test_a_renamed_column_keeps_its_values(writer, file_format):
    map_names(writer.table)
    writer.append(writer.data_file(numbered(4), Layout(file_format, 2, field_ids=False)))
    writer.table.update_schema().rename_column("text", "label").commit()
    assert rows(writer.table.scan(row_filter="label = 'row 2'")) == [{"id": 2, "label": "row 2"}]


def test_files_added_by_pyiceberg(writer, tmp_path):
    pq.write_table(numbered(6).select(["text", "id"]), tmp_path / "a file.parquet", row_group_size=2)
    writer.table.add_files([str(tmp_path / "a file.parquet")])
    assert rows(writer.table.scan(row_filter="id > 2")) == numbered(6, 3).to_pylist()


def test_nested_names_are_mapped(create, file_format):
    def item(number):
        return StructType(NestedField(number, "a", "int"))

    many, named = ListType(11, item(12), False), MapType(13, StringType(), 14, item(15), False)
    writer = create(schema_of(one=item(10), many=many, named=named))
    map_names(writer.table)
    columns = {"one": [{"a": 1}], "many": [[{"a": 2}]], "named": [[("k", {"a": 3})]]}
    writer.append(writer.data_file(columns, Layout(file_format, field_ids=False)))
    with writer.table.update_schema() as update:
        for path in ("one.a", "many.element.a", "named.value.a"):
            update.rename_column(path, "b")
    assert rows(writer.table.scan()) == [{"one": {"b": 1}, "many": [{"b": 2}], "named": [("k", {"b": 3})]}]


def test_field_ids_win_over_the_mapping(writer, file_format):
    writer.append(writer.data_file(numbered(1), Layout(file_format)))
    swapped = '[{"field-id": 2, "names": ["id"]}, {"field-id": 1, "names": ["text"]}]'
    writer.table.transaction().set_properties({"schema.name-mapping.default": swapped}).commit_transaction()
    assert rows(writer.table.scan()) == numbered(1).to_pylist()


def test_unmapped_columns_are_ignored_and_absent_ones_are_null(writer):
    import_parquet(writer, pa.table({"extra": [pa.scalar(1, pa.duration("s"))], "id": [1]}))
    assert rows(writer.table.scan()) == [{"id": 1, "text": None}]


def test_an_imported_file_gets_its_partition_column_and_its_deletes(create, file_format):
    writer = create(schema_of(id="long", text="string"), partition_by=["text"])
    map_names(writer.table)
    writer.append(file := writer.data_file({"id": range(4)}, Layout(file_format, 2, False), partition=("a",)))
    writer.delete(writer.position_deletes({file: [2]}), writer.equality_deletes({"id": [0]}, like=file))
    assert rows(writer.table.scan()) == [{"id": 1, "text": "a"}, {"id": 3, "text": "a"}]


def test_a_file_with_neither_ids_nor_a_mapping_is_read_if_places_and_names_agree(writer, file_format):
    writer.append(writer.data_file(numbered(2), Layout(file_format, field_ids=False)))
    writer.table.update_schema().add_column("later", LongType()).commit()
    assert rows(writer.table.scan("text = 'row 1'")) == [{"id": 1, "text": "row 1", "later": None}]


@pytest.mark.parametrize("change", ["reorder", "add again"])
def test_a_file_with_neither_ids_nor_a_mapping_is_refused_otherwise(writer, file_format, change):
    data = numbered(2).select(["text", "id"]) if change == "reorder" else numbered(2)
    writer.append(file := writer.data_file(data, Layout(file_format, field_ids=False)))
    if change == "add again":
        writer.table.update_schema().delete_column("text").commit()
        writer.table.update_schema().add_column("text", StringType()).commit()
    with pytest.raises(PlanUtilError, match="mapping") as caught:
        plan_scan(writer.table.scan()).to_arrow()
    assert file.file_path in str(caught.value)


@pytest.mark.parametrize(("kind", "zone"), [("timestamp", None), ("timestamptz", timezone.utc)])
def test_int96_timestamps_outside_the_range_of_nanoseconds(create, kind, zone):
    writer = create(schema_of(id="long", at=kind))
    times = [
        datetime(1, 1, 2, tzinfo=zone),
        datetime(2024, 5, 6, 7, 8, 9, 123456, zone),
        datetime(9999, 1, 1, tzinfo=zone),
    ]
    data = pa.table({"id": range(3), "at": times})
    import_parquet(writer, data, use_deprecated_int96_timestamps=True, store_schema=False, row_group_size=1)
    assert column(writer.table.scan(), "at") == times
    assert ids(writer.table.scan(row_filter=f"at > '{times[1].isoformat()}'")) == [2]


@pytest.mark.parametrize(
    ("kind", "arrow", "values", "row_filter"),
    [
        ("int", pa.int8(), [-1, 2], "a > 0"),
        ("long", pa.uint32(), [1, 2**32 - 1], "a > 1"),
        ("string", pa.dictionary(pa.int8(), pa.string()), ["a", "b"], "a = 'b'"),
        ("string", pa.string_view(), ["a", "b"], "a = 'b'"),
        ("time", pa.time32("ms"), [time(1), time(2)], "a > '01:30:00'"),
        ("timestamp", pa.timestamp("ms"), [datetime(2020, 1, 1), datetime(2022, 1, 1)], "a > '2021-01-01T00:00:00'"),
        (
            "timestamp",
            pa.timestamp("ns"),
            [datetime(2020, 1, 1), datetime(2022, 1, 1)],
            "a < '2023-01-01T00:00:00' and id = 1",
        ),
        (ListType(9, LongType(), False), pa.list_(pa.int64(), 2), [[1, 2], [3, None]], "id = 1"),
    ],
    ids=str,
)
def test_other_physical_types_are_converted_and_filtered(create, kind, arrow, values, row_filter):
    writer = create(schema_of(id="long", a=kind))
    import_parquet(writer, pa.table({"id": [0, 1], "a": pa.array(values, arrow)}), row_group_size=1)
    assert column(writer.table.scan(), "a") == values
    assert ids(writer.table.scan(row_filter=row_filter)) == [1]


@pytest.mark.parametrize("values", [["1"], [1.5], [[1]]], ids=str)
def test_a_column_of_an_unrelated_type_is_refused(writer, values):
    import_parquet(writer, pa.table({"id": values}))
    with pytest.raises(PlanUtilError, match=r"\.parquet"):
        plan_scan(writer.table.scan()).to_arrow()


def import_avro(writer, fields, records):
    sink = io.BytesIO()
    fastavro.writer(sink, {"type": "record", "name": "row", "namespace": "a.b", "fields": fields}, records)
    map_names(writer.table)
    writer.append(ContentFile(writer.put(sink.getvalue(), "avro"), len(records), len(sink.getvalue()), "AVRO"))


def test_files_that_differ_only_above_their_leaves(create):
    writer = create(schema_of(id="long", a=ListType(10, LongType(), False), b=ListType(11, LongType(), False)))
    import_parquet(writer, pa.table({"id": [1], "a": [[1]]}))
    import_parquet(writer, pa.table({"id": [2], "b": [[2]]}))
    assert column(writer.table.scan(), "b") == [None, [2]]


@pytest.mark.parametrize(
    ("row_filter", "expected"), [("true", [1, 2]), ("region = 'eu'", [1, 2]), ("region = 'EU' OR region IS NULL", [])]
)
def test_the_partition_value_comes_before_the_name_mapping(create, file_format, row_filter, expected):
    writer = create(schema_of(id="long", region="string"), partition_by=["region"])
    map_names(writer.table)
    layout = Layout(file_format, 1, field_ids=False)
    writer.append(writer.data_file({"id": [1, 2], "region": ["EU", None]}, layout, partition=("eu",)))
    assert rows(writer.table.scan(row_filter)) == [{"id": number, "region": "eu"} for number in expected]
    writer.delete(writer.equality_deletes({"region": ["eu"]}))
    assert rows(writer.table.scan(row_filter)) == []


@pytest.mark.parametrize("kind", ["string", "uuid"])
def test_an_avro_uuid_as_text(create, kind):
    writer, key = create(schema_of(key=kind)), UUID(int=7)
    import_avro(writer, [{"name": "key", "type": {"type": "string", "logicalType": "uuid"}}], [{"key": key}])
    assert column(writer.table.scan(f"key = '{key}'"), "key") == [key if kind == "uuid" else str(key)]


def test_avro_named_types_enums_and_unions_of_one(create):
    writer = create(schema_of(a="decimal(9, 2)", b="decimal(9, 2)", c="string", d="long"))
    price = {"type": "fixed", "name": "price", "size": 4, "logicalType": "decimal", "precision": 9, "scale": 2}
    types = [price, ["a.b.price", "null"], {"type": "enum", "name": "e", "symbols": ["on", "off"]}, ["long"]]
    fields = [{"name": name, "type": kind} for name, kind in zip("abcd", types, strict=True)]
    import_avro(writer, fields, [{"a": Decimal("1.50"), "b": Decimal("2.50"), "c": "off", "d": 4}])
    assert rows(writer.table.scan(selected_fields=("b", "c", "d"))) == [{"b": Decimal("2.50"), "c": "off", "d": 4}]


@pytest.mark.parametrize("change", [None, "swap", "rename", "add again"])
def test_struct_fields_with_neither_ids_nor_a_mapping(create, change):
    writer = create(schema_of(id="long", s=StructType(NestedField(10, "x", "int"), NestedField(11, "y", "int"))))
    writer.append(writer.data_file({"id": [1], "s": [{"x": 1, "y": 2}]}, Layout(field_ids=False)))
    if change is None:
        assert column(writer.table.scan(), "s") == [{"x": 1, "y": 2}]
        return
    for old, new in {"swap": ["xz", "yx", "zy"], "rename": ["xz"]}.get(change, ()):
        writer.table.update_schema().rename_column(("s", old), new).commit()
    if change == "add again":
        writer.table.update_schema().delete_column(("s", "y")).commit()
        writer.table.update_schema().add_column(("s", "y"), LongType()).commit()
    with pytest.raises(PlanUtilError, match="by both place and name"):
        plan_scan(writer.table.scan()).to_arrow()


def test_a_column_of_only_nulls_has_any_type(create):
    writer = create(schema_of(id="long", a=ListType(10, LongType(), False)))
    import_parquet(writer, pa.table({"id": [1], "a": pa.nulls(1)}))
    assert rows(writer.table.scan()) == [{"id": 1, "a": None}]
