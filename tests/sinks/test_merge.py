"""`merge_once` leaves for each key what its last change says, beside any other writer."""

import random
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

import polars as pl
import pyarrow as pa
import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import ListType, LongType, NestedField, StructType, UUIDType

from pyiceberg_planutil import MicroBatchPlanner, SourceBatch, UnsupportedError, merge_once, pair_updates, plan_changes
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import schema_of
from tests.support.compaction import data_files, delete_files, fill, local, stored_files
from tests.support.engines import python
from tests.support.writing import NO_WAIT, at_call, edit_metadata, named_files, read, served

NAN = float("nan")


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def version(request):
    return request.param


@pytest.fixture
def writer(create, version):
    """Two files, with the ids 0 to 3 and 4 to 7."""
    writer = create(schema_of(id="long", text="string"), version=version, properties=NO_WAIT)
    fill(writer, files=2, text="old")
    return writer


def changes(*rows):
    names = ["_change_ordinal", "_change_type", "id", "text"]
    return pa.Table.from_pylist([dict(zip(names, (*row, None), strict=False)) for row in rows])


def upserts(**columns):
    return pa.table(columns)


def texts(table):
    rows = read(table, "id", "text")
    assert len(dict(rows)) == len(rows)
    return dict(rows)


def old(*ids):
    return dict.fromkeys(ids, "old")


def test_the_last_commit_of_each_key_decides(writer, made_up):
    rows = changes(
        (0, "INSERT", 0, "updated"),
        (0, "DELETE", 0),
        (1, "DELETE", 1),
        (0, "INSERT", 1, "deleted later"),
        (0, "DELETE", 2),
        (1, "INSERT", 2, "back"),
        (0, "INSERT", 9, "first"),
        (0, "INSERT", 9, "twice, but not last"),
        (2, "UPDATE_BEFORE", 9),
        (2, "UPDATE_AFTER", 9, "new"),
        (0, "DELETE", 100),
    )
    before, table, batch = data_files(writer), served(writer), next(made_up)

    assert [merge_once(table, batch, rows, "id") for _ in range(2)] == [True, False]

    expected = old(3, 4, 5, 6, 7) | {0: "updated", 2: "back", 9: "new"}
    assert texts(table) == expected
    assert {row["id"]: row["text"] for row in table.scan().to_arrow().to_pylist()} == expected
    assert [snapshot.summary.operation.value for snapshot in table.snapshots()] == ["append", "overwrite"]
    assert {file.file_path for file in before} < {file.file_path for file in data_files(writer)}
    assert stored_files(table) == named_files(table)


@pytest.mark.parametrize(
    ("rows", "operation"),
    [(changes((0, "DELETE", 1)), "delete"), (upserts(id=[9]), "append"), (changes((0, "DELETE", 9)), "append")],
)
def test_the_operation_says_what_happened(writer, made_up, rows, operation):
    assert merge_once(table := served(writer), next(made_up), rows, "id")
    assert table.current_snapshot().summary.operation.value == operation


def test_an_ordinal_may_be_any_long(writer, made_up):
    merge_once(served(writer), next(made_up), changes((2**63 - 1, "INSERT", 1, "last"), (5, "DELETE", 1)), "id")
    assert texts(writer.table)[1] == "last"


def test_changes_that_are_a_slice(writer, made_up):
    rows = changes(*[(0, "INSERT", 2)] * 3, (0, "DELETE", 0), (0, "insert", 1, "new"))
    rows = rows.set_column(1, "_change_type", rows["_change_type"].cast(pa.large_string()))
    merge_once(served(writer), next(made_up), rows.slice(3), "id")
    assert texts(writer.table) == old(2, 3, 4, 5, 6, 7) | {1: "new"}


def test_no_rows_are_recorded_too(writer, made_up):
    table, batch = served(writer), next(made_up)
    assert [merge_once(table, batch, table.schema().as_arrow().empty_table(), "id") for _ in range(2)] == [True, False]


def test_a_data_file_keeps_one_delete_file_of_its_own(writer, made_up):
    table = served(writer)
    for number in 0, 1, 5, 2, 0:
        merge_once(table, next(made_up), pl.DataFrame({"id": [number], "text": [f"new {number}"]}), "id")

    assert texts(table) == old(3, 4, 6, 7) | {number: f"new {number}" for number in (0, 1, 2, 5)}
    assert sorted(file.record_count for file in delete_files(writer)) == [1, 1, 3]
    assert table.current_snapshot().summary["total-position-deletes"] == "5"


@pytest.mark.parametrize("upgrades", [False, True])
def test_a_delete_file_of_several_data_files_stays(create, made_up, upgrades):
    writer = create(schema_of(id="long", text="string"))
    first, second = fill(writer, files=2, text="old")
    writer.delete(shared := writer.position_deletes({first: [0], second: [0]}))
    if upgrades:
        edit_metadata(writer.table, format_version=3, next_row_id=0)

    merge_once(table := served(writer), next(made_up), changes((0, "DELETE", 1)), "id")

    assert texts(table) == old(2, 3, 5, 6, 7)
    assert shared.file_path in {file.file_path for file in delete_files(writer)}


def test_only_the_files_that_may_hold_a_key_are_read(writer, made_up):
    local(max(data_files(writer), key=lambda file: file.lower_bounds[1]).file_path).write_bytes(b"")
    assert merge_once(table := served(writer), next(made_up), upserts(id=[1, 9], text=["a", "b"]), "id")
    assert read(table, where="id = 1 OR id = 9") == [(1, "a"), (9, "b")]


def test_identifier_fields_and_rows_that_move_between_partitions(create, made_up, version):
    fields = NestedField(1, "shop", "string", required=True), NestedField(2, "id", "long", required=True)
    schema = Schema(*fields, NestedField(3, "state", "string", required=True), identifier_field_ids=[1, 2])
    writer = create(schema, partition_by=["state"], version=version)
    writer.append({"shop": ["a", "a", "b", "b"], "id": [1, 2, 1, 2], "state": ["open"] * 4})
    writer.table.update_spec().add_field("id", "bucket[2]").commit()
    table = served(writer)

    merge_once(table, next(made_up), upserts(shop=["a", "b"], id=[1, 2], state=["paid", "sent"]))
    only_keys = {"shop": ["b"], "id": [1], "_change_type": ["delete"], "_change_ordinal": [0]}
    merge_once(table, next(made_up), pa.table(only_keys))

    assert read(table) == [("a", 1, "paid"), ("a", 2, "open"), ("b", 2, "sent")]
    assert table.scan("state = 'open'").to_arrow()["id"].to_pylist() == [2]


KEYS = {
    "boolean": [True, False],
    "int": [-1, 1],
    "double": [NAN, -1.0, 0.0],
    "decimal(20, 2)": [Decimal("-1.10"), Decimal("1.10")],
    "date": [date(1969, 12, 31), date(2024, 1, 1)],
    "time": [time(1), time(2)],
    "timestamptz": [datetime(1969, 1, 1, 0, 0, 0, 1), datetime(2024, 1, 1)],
    "string": ["é" * 30 + "a", "é" * 30 + "b", ""],
    "uuid": [UUID(int=1).bytes, UUID(int=2**127).bytes],
    "fixed[1]": [b"\x00", b"\xff"],
    "binary": [b"", b"\xff" * 20],
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_key_of_any_type(create, made_up, kind):
    writer, values = create(schema_of(key=kind, n="long"), partition_by=["key"]), KEYS[kind]
    writer.append(rows := pa.table({"key": values, "n": range(len(values))}, writer.table.schema().as_arrow()))
    for at in range(len(values)):
        merge_once(writer.table, next(made_up), rows.slice(at, 1).set_column(1, "n", [[at + 5]]), "key")
        assert [n for (n,) in read(writer.table, "n")] == [*range(at + 1, len(values)), *range(5, at + 6)]


def test_a_key_in_a_struct_and_old_rows_that_repeat_a_key(create, made_up):
    writer = create(schema_of(order=StructType(NestedField(9, "id", "int")), n="long"))
    writer.append({"order": [{"id": 1}, {"id": 1}, None], "n": [1, 2, 3]}, {"order": [{"id": 1}], "n": [4]})
    merge_once(writer.table, next(made_up), upserts(order=[{"id": 1}], n=[5]), "order.id")
    assert read(writer.table, "n") == [(3,), (5,)]


def test_a_delete_of_only_a_key_is_not_taken_for_one_of_an_empty_row(writer, made_up):
    writer.append({"id": [9]})
    merge_once(table := served(writer), next(made_up), changes((0, "INSERT", 9, "new"), (1, "DELETE", 9)), "id")
    assert 9 not in texts(table)


@pytest.mark.parametrize("kind", ["long", "string"])
@pytest.mark.parametrize("step", [1, 10**9])
def test_many_keys_among_rows_in_no_order(create, made_up, kind, step):
    writer, rng = create(schema_of(id=kind, n="long")), random.Random(0)
    ids = pa.array(rng.sample(range(-5000 * step, 5000 * step, step), 10_000)).cast(
        writer.table.schema().as_arrow()[0].type
    )
    writer.append(*({"id": [*ids[at : at + 3000].to_pylist(), None], "n": [0] * 3001} for at in (0, 3000, 6000)))
    merge_once(writer.table, next(made_up), upserts(id=ids[::3], n=[1] * 3334), "id")
    expected = dict.fromkeys(ids[:9000].to_pylist(), 0) | dict.fromkeys(ids[::3].to_pylist(), 1)
    assert read(writer.table) == sorted([*expected.items(), *[(None, 0)] * 3], key=repr)


def test_nested_uuids_that_are_all_null(create, made_up):
    nested = {"home": StructType(NestedField(8, "u", "uuid")), "all": ListType(9, UUIDType(), False)}
    table = create(schema_of(id="long", **nested)).table
    for ids in [1], [1, 2]:
        merge_once(table, next(made_up), upserts(id=ids), "id")
    assert read(table) == [(1, None, None), (2, None, None)]


def test_the_two_zeros_are_one_key(create, made_up):
    table = create(schema_of(x="float", n="long")).table
    for n, zero in enumerate([0.0, -0.0, 0.0]):
        merge_once(table, next(made_up), upserts(x=[zero], n=[n]), "x")
        assert repr(read(table)) == repr([(zero, n)])


def test_what_the_rows_lack_keeps_its_old_value(create, made_up, version):
    home = StructType(NestedField(7, "city", "string"), NestedField(8, "zip", "int"))
    schema = schema_of(id="long", n="long", home=home, tags=ListType(9, LongType(), False), v="string")
    writer = create(schema, version=version)
    writer.table.update_schema().set_default_value("v", "default").commit()
    homes = [{"city": "a", "zip": 1}, None, {"city": "c", "zip": 3}]
    writer.append({"id": [1, 2, 3], "n": [0] * 3, "home": homes, "tags": [[1], None, []], "v": ["x", None, "z"]})

    rows = upserts(id=[4, 3, 2, 1], n=[4, 3, 2, 1], home=[{"zip": 40}, None, {"zip": 20}, {"zip": 10}])
    merge_once(table := served(writer), next(made_up), pa.Table.from_batches(rows.to_batches(3)), "id")

    assert read(table) == [
        (1, 1, {"city": "a", "zip": 10}, [1], "x"),
        (2, 2, {"city": None, "zip": 20}, None, None),
        (3, 3, None, [], "z"),
        (4, 4, {"city": None, "zip": 40}, None, "default"),
    ]


def test_only_a_new_key_needs_the_required_columns(create, made_up):
    writer = create(Schema(*schema_of(id="long", n="long").fields, NestedField(3, "v", "string", required=True)))
    writer.append({"id": [1], "n": [0], "v": ["a"]})
    assert merge_once(writer.table, next(made_up), upserts(id=[1], n=[1]), "id")
    with pytest.raises(ValueError, match="requires the column v"):
        merge_once(writer.table, next(made_up), upserts(id=[2], n=[1]), "id")
    assert read(writer.table) == [(1, 1, "a")]


def test_a_rival_changes_the_schema_and_the_values_that_are_kept(create, made_up, version):
    writer = create(schema_of(id="int", n="long", v="string"), version=version, properties=NO_WAIT)
    writer.append({"id": [1], "n": [0], "v": ["old"]})

    def rival():
        writer.table.update_schema().update_column("id", LongType()).rename_column("n", "m").commit()
        writer.table.update_schema().add_column("n", LongType()).commit()
        rows = upserts(id=[1, 2**40], m=[0, 0], v=["rival"] * 2, n=[7, 8])
        merge_once(served(writer), SourceBatch("rival", 0), rows, "id")

    assert merge_once(table := served(writer, meanwhile=at_call(2, rival)), next(made_up), upserts(id=[1], n=[5]), "id")
    assert read(table) == [(1, 5, "rival", 7), (2**40, 0, "rival", 8)]


RIVALS = {
    "append": (lambda w, _: w.append({"id": [1, 8], "text": ["old", "old"]}), old(0, 2, 3, 4, 6, 7, 8)),
    "equality_delete": (lambda w, _: w.delete(w.equality_deletes({"id": [1, 2]})), old(0, 3, 4, 6, 7)),
    "removed_file": (lambda w, _: w.delete(data_files(w)[0]), old(4, 6, 7)),
    "compaction": (lambda w, _: plan_compaction(served(w), rewrite_all=True).run(), old(0, 2, 3, 4, 6, 7)),
    "merge": (
        lambda w, batch: merge_once(served(w), batch, upserts(id=[0, 1], text=["rival"] * 2), "id"),
        old(2, 3, 4, 6, 7) | {0: "rival"},
    ),
}


@pytest.mark.parametrize("rival", RIVALS)
def test_the_result_is_as_if_the_merge_came_last(writer, made_up, rival):
    (change, others), theirs = RIVALS[rival], next(made_up)
    table = served(writer, meanwhile=at_call(2, lambda: change(writer, theirs)))
    rows = changes((0, "INSERT", 1, "ours"), (0, "DELETE", 5))

    assert merge_once(table, next(made_up), rows.to_reader(), "id")

    assert texts(table) == others | {1: "ours"}


def test_a_copy_follows_the_changes_of_its_source(create, tmp_path):
    source, copy = (create(schema_of(id="long", text="string")).table for _ in range(2))
    steps = [
        lambda: source.append(upserts(id=[1, 2, 3], text=list("abc"))),
        lambda: source.upsert(upserts(id=[2, 4], text=list("xy")), ["id"]),
        lambda: source.delete("id = 1"),
    ]
    for step in steps:
        step()
        for batch in MicroBatchPlanner(source, changes=True).batches(checkpoint=tmp_path / "progress"):
            merge_once(copy, batch, batch.plan, "id")
            batch.commit()
        assert read(copy) == read(source)


def test_an_updated_row_keeps_its_id(create, made_up):
    writer = create(schema_of(id="long", text="string"), version=3, properties=NO_WAIT)
    fill(writer, files=1, text="old")
    start = writer.table.current_snapshot().snapshot_id
    table = served(writer, meanwhile=at_call(2, lambda: writer.append({"id": [8], "text": ["rival"]})))

    merge_once(table, next(made_up), upserts(id=[9, 2, 8], text=["new"] * 3), "id")

    lineage = {row[0]: row[1:] for row in read(table, "id", "_row_id", "_last_updated_sequence_number")}
    assert lineage == {0: (0, 1), 1: (1, 1), 2: (2, 3), 3: (3, 1), 8: (4, 3), 9: (5, 3)}
    plan = plan_changes(table, from_snapshot_id_exclusive=start, selected_fields=["id", "_row_id", "text"])
    paired = pair_updates(plan.to_arrow(), "_row_id").to_pylist()
    assert sorted(row["id"] for row in paired if row["_change_type"] == "UPDATE_AFTER") == [2, 8]


BAD_INPUTS = {
    "no identifier fields": (upserts(id=[1]), None),
    "Did you mean": (upserts(id=[1]), "ID"),
    "at least one column": (upserts(id=[1]), []),
    "primitive type": (upserts(id=[1]), "tags"),
    "lack the key's column id": (upserts(text=["a"]), "id"),
    "id holds a null": (upserts(id=[1, None]), "id"),
    r"several rows with \{'id': 1\}": (upserts(id=[2, 1, 1]), "id"),
    "They lack _change_ordinal": (upserts(id=[1], _change_type=["DELETE"]), "id"),
    "must be one of.*'UPSERT'": (changes((0, "upsert", 1)), "id"),
    "must be one of.*None": (changes((0, None, 1), (0, "DELETE", 2)), "id"),
    "_change_ordinal holds a null": (changes((None, "DELETE", 1)), "id"),
    "more columns than the table: other": (upserts(id=[1], other=[1]), "id"),
    "column id is string": (upserts(id=["1"]), "id"),
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_bad_input_is_refused_before_anything_is_written(create, made_up, message):
    writer = create(schema_of(id="long", text="string", tags=ListType(9, LongType())))
    fill(writer, files=1)
    before = stored_files(writer.table)
    with pytest.raises(ValueError, match=message):
        merge_once(writer.table, next(made_up), *BAD_INPUTS[message])
    assert stored_files(writer.table) == before


def test_format_v1_is_refused_with_advice_that_works(create, made_up):
    table, batch = create(schema_of(id="long"), version=1).table, next(made_up)
    with pytest.raises(UnsupportedError, match="format version 1") as error:
        merge_once(table, batch, upserts(id=[1]), "id")
    exec(str(error.value).partition("table: ")[2])
    assert merge_once(table, batch, upserts(id=[1]), "id")


def test_the_example_keeps_its_copy_equal():
    counts = [5714, 4285, 4286, 4286, 4286, 4286]
    assert python("examples/keyed_copy.py").splitlines() == [f"{count} rows, equal: True" for count in counts]
