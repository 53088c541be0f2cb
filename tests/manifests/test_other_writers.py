"""Metadata as other writers make it: in any legal Avro form, and with statistics that are not quite true."""

import json
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import to_bytes
from pyiceberg.table import StaticTable
from pyiceberg.types import IntegerType

from pyiceberg_planutil import MicroBatchPlanner, UnreadableFileError, plan_scan
from testbed.manifests import STATISTICS, read_manifest_list
from testbed.tables import Layout, schema_of
from tests.support.reading import column, ids, local, numbered


def rewrite(path, schema=lambda schema: None, row=lambda row: None, **options):
    """Write an Avro file again, after `schema` and `row` have changed its schema and each row in place."""
    with local(path).open("rb") as file:
        reader = fastavro.reader(file)
        rows, stated = list(reader), json.loads(reader.metadata["avro.schema"])
    schema(stated)
    for one in rows:
        row(one)
    with local(path).open("wb") as file:
        fastavro.writer(file, stated, rows, **options)


def manifests(table):
    return [manifest["manifest_path"] for manifest in read_manifest_list(table, table.current_snapshot())]


def field(record, *path):
    for name in path:
        found = next(field for field in record["fields"] if field["name"] == name)
        record = next(kind for kind in [found["type"], *found["type"]] if kind != "null" and not isinstance(kind, list))
    return found


def edited(table, edit):
    """Give the table as a metadata file that `edit` has changed in place."""
    metadata = json.loads(local(table.metadata_location).read_text())
    edit(metadata)
    path = local(table.metadata_location).with_name("edited.metadata.json")
    path.write_text(json.dumps(metadata))
    return StaticTable.from_metadata(str(path))


def in_union(*path, branches=lambda kind: ["null", kind]):
    return lambda schema: field(schema, *path).update(type=branches(field(schema, *path)["type"]))


def reverse_all_fields(part):
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        reverse_all_fields(inner)
    if isinstance(part, dict) and "fields" in part:
        part["fields"].reverse()


def without_ids(part):
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        without_ids(inner)
    if isinstance(part, dict):
        part.pop("field-id", None)


FORMS = {
    "data_file or null": in_union("data_file"),
    "null last": in_union("data_file", branches=lambda kind: [kind, "null"]),
    "partition or null": in_union("data_file", "partition"),
    "a union of one": in_union("data_file", "record_count", branches=lambda kind: [kind]),
    "a union of several": in_union("data_file", "file_size_in_bytes", branches=lambda _: ["null", "int", "long"]),
    "an int for a long": in_union("data_file", "record_count", branches=lambda _: {"type": "int"}),
    "an enum": in_union(
        "data_file", "file_format", branches=lambda _: {"type": "enum", "name": "e", "symbols": ["PARQUET"]}
    ),
    "another order": reverse_all_fields,
    "no field ids": without_ids,
}


@pytest.mark.parametrize("partition_by", [[], ["a", "b"]], ids=["unpartitioned", "partitioned"])
@pytest.mark.parametrize("form", FORMS)
def test_a_manifest_in_another_avro_form(create, form, partition_by):
    writer = create(schema_of(id="long", a="int", b="int"), partition_by=partition_by)
    files = writer.data_files({"id": [1, 2, 3], "a": [1, 1, 2], "b": [2, 2, 1]})
    writer.append(*files)
    writer.delete(writer.equality_deletes({"id": [2]}, like=files[0]))
    for path in manifests(writer.table):
        rewrite(path, FORMS[form])
    if form in ("another order", "no field ids"):
        rewrite(writer.table.current_snapshot().manifest_list, FORMS[form])
    assert ids(writer.table.scan()) == [1, 3]
    assert ids(writer.table.scan("a = 1 AND b = 2 AND id < 3")) == [1]


@pytest.mark.parametrize(
    ("kind", "value", "avro_type", "stored"),
    [
        ("timestamp", datetime(1970, 1, 1, 0, 0, 1), {"type": "long", "logicalType": "timestamp-millis"}, 1000),
        ("uuid", UUID(int=5), {"type": "string", "logicalType": "uuid"}, UUID(int=5)),
        (
            "decimal(9, 2)",
            Decimal("1.50"),
            {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2},
            Decimal("1.50"),
        ),
        ("decimal(9, 2)", Decimal("1.50"), "bytes", b"\x00\x96"),
        ("string", "é", "bytes", "é".encode()),
        ("long", 7, "int", 7),
        ("double", 1.5, "float", 1.5),
    ],
)
def test_a_partition_value_in_another_avro_type(create, kind, value, avro_type, stored):
    writer = create(schema_of(id="long", a=kind), partition_by=["a"])
    partition = writer.data_file({"a": [getattr(value, "bytes", value)]}).partition
    writer.append(writer.data_file({"id": [1]}, partition=partition))
    retype = in_union("data_file", "partition", "a", branches=lambda _: ["null", avro_type])
    rewrite(*manifests(writer.table), retype, lambda row: row["data_file"].update(partition={"a": stored}))
    assert column(writer.table.scan(f"a = '{value}'"), "a") == [value]


def test_a_manifest_without_a_partition_field_is_named(create):
    writer = create(schema_of(id="long", a="int"), partition_by=["a"])
    writer.append({"id": [1], "a": [1]})
    rewrite(*manifests(writer.table), lambda schema: field(schema, "data_file", "partition")["type"].update(fields=[]))
    with pytest.raises(UnreadableFileError, match=r"m0\.avro.*lack some of the partition fields a"):
        plan_scan(writer.table.scan())


@pytest.mark.parametrize("told_by", ["value counts", "the summary", "the manifest list"])
@pytest.mark.parametrize("recorded", [3, 0])
def test_wrong_record_counts(writer, file_format, told_by, recorded):
    facts = {} if told_by == "value counts" else dict.fromkeys(STATISTICS)
    writer.append(
        *(writer.data_file({"id": [n]}, Layout(file_format), record_count=recorded, **facts) for n in range(3))
    )
    table = writer.table
    if told_by != "value counts":
        table = edited(table, lambda metadata: metadata["snapshots"][0]["summary"].update({"total-records": "3"}))
    if told_by == "the manifest list":
        rewrite(table.current_snapshot().manifest_list, row=lambda row: row.update(added_rows_count=3))
    assert ids(table.scan()) == ids(table.scan(limit=3)) == [0, 1, 2]
    assert plan_scan(table.scan()).known_count() is None


def test_a_manifest_that_is_listed_with_no_files_is_read(writer):
    writer.append(numbered(2))
    rewrite(writer.table.current_snapshot().manifest_list, row=lambda row: row.update(added_files_count=0))
    assert ids(writer.table.scan()) == [0, 1]
    assert [len(batch.plan.to_arrow()) for batch in MicroBatchPlanner(writer.table, start="earliest").batches()] == [2]


@pytest.mark.parametrize("listed_as", [0, 1])
def test_a_manifest_that_is_listed_with_the_wrong_content_is_named(writer, listed_as):
    writer.append(numbered(2))
    writer.delete(writer.equality_deletes({"id": [1]}))
    writer.append(numbered(4, 2))
    rewrite(writer.table.current_snapshot().manifest_list, row=lambda row: row.update(content=listed_as))
    with pytest.raises(UnreadableFileError):
        plan_scan(writer.table.scan())


@pytest.mark.parametrize(("length", "properties"), [(16, {}), (4, {"write.metadata.metrics.default": "truncate(4)"})])
@pytest.mark.parametrize("partition_by", [[], ["key"]])
def test_an_upper_bound_that_was_cut_and_not_rounded_up(create, partition_by, length, properties):
    writer, key = create(schema_of(id="long", key="string"), partition_by=partition_by, properties=properties), "k" * 24
    cut = key[:length].encode()
    writer.append(writer.data_file({"id": [1, 2], "key": [key] * 2}, lower_bounds={2: cut}, upper_bounds={2: cut}))
    summaries = [{"contains_null": False, "lower_bound": cut, "upper_bound": cut}] * len(partition_by)
    rewrite(writer.table.current_snapshot().manifest_list, row=lambda row: row.update(partitions=summaries))
    assert ids(writer.table.scan(f"key = '{key}'")) == ids(writer.table.scan(f"key != '{cut.decode()}'")) == [1, 2]
    assert not plan_scan(writer.table.scan("key > 'l'")).tasks
    writer.delete(writer.equality_deletes({"key": [key]}))
    assert ids(writer.table.scan()) == []


def test_a_position_deletes_path_bounds_that_were_cut(writer):
    writer.append(file := writer.data_file(numbered(2)))
    cut = {2147483546: file.file_path[:16].encode()}
    writer.delete(writer.position_deletes({file: [0]}, lower_bounds=cut, upper_bounds=cut))
    assert ids(writer.table.scan()) == [1]


@pytest.mark.parametrize(
    "recorded",
    [
        {"lower_bounds": {2: to_bytes(IntegerType(), 9)}, "upper_bounds": {2: to_bytes(IntegerType(), 1)}},
        {"lower_bounds": {2: b"\x09"}, "upper_bounds": {2: b""}},
        {"value_counts": {2: 1}, "null_value_counts": {2: 1}, "lower_bounds": None, "upper_bounds": None},
        {"null_value_counts": {2: 2}},
        {"null_value_counts": {2: -1}},
    ],
)
def test_metrics_that_cannot_be_true_prune_nothing(create, recorded):
    writer = create(schema_of(id="long", a="int"))
    writer.append(writer.data_file({"id": [1, 2], "a": [5, None]}, **recorded))
    assert (ids(writer.table.scan("a = 5")), ids(writer.table.scan("a IS NULL"))) == ([1], [2])


def test_a_summary_without_bounds_prunes_nothing(create):
    writer = create(schema_of(id="long", a="int"), partition_by=["a"])
    writer.append({"id": [1, 2], "a": [5, None]})
    rewrite(
        writer.table.current_snapshot().manifest_list, row=lambda row: row.update(partitions=[{"contains_null": True}])
    )
    assert ids(writer.table.scan("a = 5")) == [1]


@pytest.mark.parametrize("lost", ["data", "delete"])
@pytest.mark.parametrize("history", ["one commit", "several"])
def test_a_manifest_list_that_is_cut_between_blocks(writer, history, lost):
    if history != "one commit":
        writer.append(numbered(1))
    files = [writer.data_file(numbered(3, 1)), writer.data_file(numbered(5, 3))]
    files += [writer.position_deletes({files[0]: [0]})] * (lost == "delete")
    snapshot = writer.commit("overwrite", files, manifests=[[file] for file in files])
    with local(snapshot.manifest_list).open("rb") as file:
        reader = fastavro.reader(file)
        rows = sorted(reader, key=lambda row: row["content"])
    with local(snapshot.manifest_list).open("wb") as file:
        fastavro.writer(file, reader.writer_schema, rows[:-1], sync_interval=1)
    with pytest.raises(UnreadableFileError, match=f"snap-.*cut short: it lacks 1 of the . {lost} files"):
        plan_scan(writer.table.scan())


@pytest.mark.parametrize("snapshots", [slice(-1, None), slice(None)], ids=["the last", "all"])
@pytest.mark.parametrize("names", [["total-data-files"], ["total-data-files", "total-records"], ["total-delete-files"]])
@pytest.mark.parametrize("commits", [1, 3])
def test_totals_that_are_merely_wrong(writer, commits, names, snapshots):
    def inflate(metadata):
        for snapshot in metadata["snapshots"][snapshots]:
            snapshot["summary"] |= {name: str(int(snapshot["summary"][name]) + 5) for name in names}

    for number in range(commits):
        writer.append({"id": [number]})
    table = edited(writer.table, inflate)
    assert ids(table.scan()) == list(range(commits))
    assert ids(edited(table, lambda m: m.update(snapshots=m["snapshots"][-1:])).scan()) == list(range(commits))


def test_an_empty_file_leaves_the_others_counted(writer):
    writer.append(file := writer.data_file(numbered(5)), writer.data_file(numbered(0)))
    local(file).unlink()
    assert plan_scan(writer.table.scan()).count() == 5


def test_nulls_that_add_files_leaves_in_another_partition(create, tmp_path):
    writer = create(schema_of(id="long", at="timestamp"), partition_by=[("at", "day")])
    pq.write_table(pa.table({"id": [1, 2, 3], "at": [datetime(2024, 1, 3, 5), None, None]}), tmp_path / "a.parquet")
    writer.table.add_files([str(tmp_path / "a.parquet")])
    assert ids(writer.table.scan("at >= '2024-01-01'")) == ids(writer.table.scan("at IS NOT NULL")) == [1]
    writer.delete(writer.position_deletes({writer.live_files()[0]: [2]}))
    assert ids(writer.table.scan("at IS NULL")) == [2]


def test_a_manifest_under_the_wrong_spec_is_named(create):
    writer = create(schema_of(a="int", b="int"), partition_by=["a"])
    writer.append({"a": [1], "b": [2]})
    writer.table.update_spec().remove_field("a").add_identity("b").commit()
    rewrite(writer.table.current_snapshot().manifest_list, row=lambda row: row.update(partition_spec_id=2))
    with pytest.raises(UnreadableFileError, match="partition fields b"):
        plan_scan(writer.table.scan())


def test_summaries_in_a_union_of_one_and_an_empty_key(create):
    def wrap(schema):
        summaries = field(schema, "partitions")["type"][1]
        summaries["items"] = [summaries["items"]]

    writer = create(schema_of(id="long"), partition_by=["id"])
    writer.append({"id": [1]})
    rewrite(writer.table.current_snapshot().manifest_list, wrap, lambda row: row.update(key_metadata=b""))
    assert ids(writer.table.scan("id = 1")) == [1]
    assert plan_scan(writer.table.scan("id = 2")).report.skipped_data_manifests == 1


@pytest.mark.parametrize("keys", [["id"], ["id", "region"]])
def test_an_equality_delete_keeps_to_a_partition_whose_column_is_forgotten(create, keys):
    def forget(metadata):
        metadata["schemas"] = metadata["schemas"][-1:]

    writer = create(schema_of(id="long", text="string", region="string"), partition_by=["region"])
    rows = {"id": [1, 1], "text": ["in eu", "in us"], "region": ["eu", "us"]}
    writer.append(*(files := writer.data_files(rows)))
    writer.delete(writer.equality_deletes({name: rows[name][:1] for name in keys}, like=files[0]))
    writer.table.update_spec().remove_field("region").commit()
    writer.table.update_schema().delete_column("region").commit()
    assert column(edited(writer.table, forget).scan(), "text") == ["in us"]


def test_the_two_zeros_are_two_partitions(create):
    writer = create(schema_of(id="long", x="double"), partition_by=["x"])
    writer.append(*(files := writer.data_files({"id": [1, 1], "x": [0.0, -0.0]})))
    writer.delete(writer.equality_deletes({"id": [1]}, like=files[0]))
    assert repr(column(writer.table.scan(), "x")) == "[-0.0]"


def test_time_travel_to_before_a_replace_that_retyped_a_partition_column(create):
    def retype(metadata):
        replaced = json.loads(json.dumps(metadata["schemas"][0]).replace('"string"', '"int"')) | {"schema-id": 1}
        metadata.update({"schemas": [*metadata["schemas"], replaced], "current-schema-id": 1})

    writer = create(schema_of(id="long", k="string"), partition_by=["k"])
    snapshot = writer.append({"id": [1, 2], "k": ["a", "b"]})
    assert ids(edited(writer.table, retype).scan("k = 'b'", snapshot_id=snapshot.snapshot_id)) == [2]


def test_an_unknown_transform_with_binary_values(create):
    writer = create(schema_of(id="long", k="binary"), partition_by=["k"])
    writer.append(*(files := writer.data_files({"id": [1, 1], "k": [b"\xff", b"\xfe"]})))
    writer.delete(writer.equality_deletes({"id": [1]}, like=files[0]))
    table = edited(
        writer.table, lambda metadata: metadata["partition-specs"][1]["fields"][0].update(transform="zorder")
    )
    assert column(table.scan("k IS NOT NULL"), "k") == [b"\xfe"]
