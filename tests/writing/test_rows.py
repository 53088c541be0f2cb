"""The rows that the sinks and `FileWriter` take, and the errors for those that they do not."""

import json
import pickle
import sys
import tempfile
from datetime import datetime
from decimal import Decimal
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError
from pyiceberg.io.pyarrow import PyArrowFile
from pyiceberg.schema import Schema
from pyiceberg.types import ListType, LongType, MapType, NestedField, StructType

from pyiceberg_planutil import FileWriter, RewriteError, append_once, merge_once, plan_scan
from testbed.tables import schema_of
from tests.support.compaction import local, stored_files
from tests.support.writing import NO_WAIT, at_call, edit_metadata, named_files, read, served

ROWS = pa.table({"id": [1, 2, 3], "text": ["a", None, "a"]})
EXPECTED = [(1, "a"), (2, None), (3, "a")]


def in_duckdb(rows):
    return duckdb.connect(config={"autoinstall_known_extensions": False}).from_arrow(rows)


FORMS = {
    "table": lambda: ROWS,
    "batch": lambda: ROWS.to_batches()[0],
    "reader": lambda: ROWS.to_reader(1),
    "polars": lambda: pl.from_arrow(ROWS),
    "categorical": lambda: pl.from_arrow(ROWS).cast({"text": pl.Categorical, "id": pl.UInt8}),
    "pandas": lambda: ROWS.to_pandas().set_axis([7, 3, 9]),
    "duckdb": lambda: in_duckdb(ROWS),
    "reordered": lambda: ROWS.select(["text", "id"]).cast(pa.schema({"text": pa.large_string(), "id": pa.int32()})),
}


@pytest.mark.parametrize("partition_by", [[], ["text"]], ids=["plain", "partitioned"])
@pytest.mark.parametrize("form", FORMS)
def test_any_arrow_stream(create, made_up, form, partition_by):
    table = create(schema_of(id="long", text="string"), partition_by=partition_by).table
    assert append_once(table, next(made_up), FORMS[form]())
    assert merge_once(table, next(made_up), FORMS[form](), "id")
    assert read(table) == EXPECTED


def test_a_plan_can_be_given_again(writer, create, made_up):
    writer.append(ROWS)
    plan, batch = plan_scan(writer.table.scan()), next(made_up)
    table = served(create(writer.table.schema()), commits=[ForbiddenError()])
    with pytest.raises(ForbiddenError):
        append_once(table, batch, plan)
    assert append_once(table, batch, plan)
    assert read(table) == EXPECTED


@pytest.mark.parametrize("fails", ["in the commit", "in the rows"])
def test_a_reader_that_a_failed_call_has_read_is_refused(writer, made_up, fails):
    def batches():
        yield from ROWS.to_batches(1)
        if fails == "in the rows":
            raise ForbiddenError

    table, batch = served(writer, commits=[ForbiddenError()] * (fails == "in the commit")), next(made_up)
    reader = pa.RecordBatchReader.from_batches(ROWS.schema, batches())
    with pytest.raises(ForbiddenError):
        append_once(table, batch, reader)
    with pytest.raises(ValueError, match="An earlier call has read rows"):
        append_once(table, batch, reader)
    assert append_once(table, batch, ROWS.to_reader())
    assert read(table) == EXPECTED


class Wrapper:
    """It takes no weak reference."""

    __slots__ = ("reader",)

    def __init__(self):
        self.reader = ROWS.to_reader(1)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


class PlainWrapper(Wrapper):
    pass


class SizedWrapper(Wrapper):
    def __len__(self):
        return len(ROWS)


@pytest.mark.parametrize("wrapper", [Wrapper, PlainWrapper, SizedWrapper])
def test_a_wrapper_of_a_reader_that_was_read_is_refused(writer, made_up, wrapper):
    table, batch, rows = served(writer, commits=[ForbiddenError()]), next(made_up), wrapper()
    with pytest.raises(ForbiddenError):
        append_once(table, batch, rows)
    with pytest.raises(ValueError, match="An earlier call has read rows"):
        append_once(table, batch, rows)
    assert append_once(table, batch, wrapper())
    assert read(table) == EXPECTED


@pytest.mark.parametrize("form", ["polars", "pandas", "duckdb"])
def test_a_frame_can_be_given_again_after_a_call_that_failed_in_its_rows(writer, create, made_up, form):
    strict = create(Schema(NestedField(1, "id", "long"), NestedField(2, "text", "string", required=True))).table
    batch, rows = next(made_up), FORMS[form]()
    with pytest.raises(ValueError, match="required"):
        append_once(strict, batch, rows)
    assert append_once(writer.table, batch, rows)
    assert read(writer.table) == EXPECTED


def test_a_wrapper_keeps_its_rows_if_their_columns_are_refused(writer, create, made_up):
    batch, rows = next(made_up), Wrapper()
    with pytest.raises(ValueError, match="more columns"):
        append_once(create(schema_of(id="long")).table, batch, rows)
    assert append_once(writer.table, batch, rows)
    assert read(writer.table) == EXPECTED


def test_a_named_pandas_index_is_a_column_even_if_it_is_a_range(writer, made_up):
    frame = pd.DataFrame({"text": ["a", None, "a"]}, index=pd.RangeIndex(1, 4, name="id"))
    append_once(writer.table, next(made_up), frame)
    assert read(writer.table) == EXPECTED


def test_list_views_at_any_depth(create, made_up):
    views = pa.ListViewArray.from_arrays(
        [2, 0, 0, 0], [1, 3, 2, 0], [1, 2, 3], mask=pa.array([False, False, True, False])
    )
    offsets, mask = [0, 1, 1, 4, 4], pa.array([False, True, False, False])
    rows = pa.table(
        {
            "top": views,
            "struct": pa.StructArray.from_arrays([views], ["x"], mask=mask),
            "list": pa.ListArray.from_arrays(offsets, views, mask=mask),
            "map": pa.MapArray.from_arrays(offsets, [1, 2, 3, 4], views, mask=mask),
        }
    )
    top, member, element, value = (ListType(number, LongType(), False) for number in range(10, 14))
    schema = schema_of(
        top=top,
        struct=StructType(NestedField(20, "x", member)),
        list=ListType(21, element, False),
        map=MapType(22, LongType(), 23, value, False),
    )
    for given in (rows, rows[1:]):
        table = create(schema).table
        append_once(table, next(made_up), given)
        assert plan_scan(table.scan()).to_arrow().to_pylist() == given.to_pylist()


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("string", pa.array([bytes(16)], pa.uuid()), "but the table's is string"),
        ("timestamp", pa.array([1001], pa.timestamp("ns")).dictionary_encode(), "has nanoseconds"),
    ],
)
def test_no_value_is_changed_because_of_its_encoding(create, made_up, kind, values, message):
    with pytest.raises(ValueError, match=message):
        append_once(create(schema_of(x=kind)).table, next(made_up), pa.table({"x": values}))


@pytest.mark.parametrize("column", ["text", "new"])
@pytest.mark.parametrize("sink", ["append", "merge", "files"])
def test_a_column_that_has_become_required_since_the_rows_were_written(create, made_up, sink, column):
    writer = create(schema_of(id="long", text="string"), properties=NO_WAIT)

    def require():
        with writer.table.update_schema(allow_incompatible_changes=True) as update:
            if column == "new":
                update.add_column(column, LongType(), required=True)
            else:
                update.update_column(column, required=True)

    table = served(writer, meanwhile=at_call(2, require))
    rows = FileWriter(table).write(ROWS) if sink == "files" else ROWS
    write = partial(merge_once, key="id") if sink == "merge" else append_once
    with pytest.raises(ValueError, match=f"requires the column {column}"):
        write(table, next(made_up), rows)
    assert not table.refresh().snapshots()


def test_memory_does_not_grow_with_the_rows(create, made_up):
    table = create(schema_of(id="long", blob="binary"), partition_by=["id"]).table
    schema, blob, held = pa.schema({"id": pa.int64(), "blob": pa.binary()}), bytes(2**20), []

    def batches():
        for _ in range(40):
            held.append(pa.total_allocated_bytes())
            yield pa.record_batch([np.arange(16), [blob] * 16], schema)

    append_once(table, next(made_up), pa.RecordBatchReader.from_batches(schema, batches()))

    assert max(held[24:]) - max(held[:24]) < 2**20
    assert plan_scan(table.scan()).count() == 640


@pytest.mark.parametrize("form", ["table", "polars", "pandas"])
def test_a_new_column_is_an_error_whose_two_lines_add_it(create, made_up, form):
    table, batch, rows = create(schema_of(id="long")).table, next(made_up), FORMS[form]()
    with pytest.raises(ValueError, match="more columns than the table: text") as error:
        append_once(table, batch, rows)
    _, *advice = str(error.value).splitlines()
    exec("\n".join(advice), {"table": table, "rows": rows, "pa": pa})
    assert append_once(table, batch, rows)
    assert (len(advice), read(table)) == (2, EXPECTED)


NOT_FITTING = {
    "If Text is its text": {"id": [1], "Text": ["a"]},
    "column id is string, but the table's is int": {"id": ["1"]},
    "id.*does not fit|not in range": {"id": [2**40]},
    "truncated": {"id": [1.5]},
    "a null in id, which is required": {"id": [1, None]},
    "required": {"text": ["a"]},
    "has nanoseconds": {"id": [1], "at": pa.array([1], pa.timestamp("ns"))},
    "column at is timestamp.*UTC": {"id": [1], "at": pa.array([1], pa.timestamp("us", "UTC"))},
    "price": {"id": [1], "price": [Decimal("1.234")]},
}


@pytest.mark.parametrize("message", NOT_FITTING)
def test_no_value_is_changed_to_fit(create, made_up, message):
    others = schema_of(_="int", text="string", at="timestamp", price="decimal(9, 2)").fields[1:]
    table = create(Schema(NestedField(1, "id", "int", required=True), *others)).table
    with pytest.raises(ValueError, match=message):
        append_once(table, next(made_up), pa.table(NOT_FITTING[message]))
    assert not stored_files(table)


def test_a_pandas_frame_with_null_integers_and_whole_microseconds(create, made_up):
    table = create(schema_of(n="long", at="timestamp")).table
    frame = pd.DataFrame({"n": [1, None], "at": pd.to_datetime(["2024-01-02", None]).as_unit("ns")})
    append_once(table, next(made_up), frame)
    assert read(table) == [(1, datetime(2024, 1, 2)), (None, None)]


def test_null_lists_stay_null(create, made_up):
    table = create(schema_of(xs=ListType(8, StructType(NestedField(9, "x", LongType())), False))).table
    append_once(table, next(made_up), pa.table({"xs": (xs := [None, [], [{"x": 1}], [None]])}))
    assert plan_scan(table.scan()).to_arrow()["xs"].to_pylist() == xs


def test_a_long_text_does_not_hide_its_row_group_from_the_bounds(create, made_up):
    table = create(schema_of(s="string"), properties={"write.parquet.row-group-limit": "2"}).table
    append_once(table, next(made_up), pa.table({"s": ["a", "b", "y", "z" * 5000]}))
    assert table.scan("s = 'y'").to_arrow()["s"].to_pylist() == ["y"]


def test_absent_columns_get_their_write_defaults(create, made_up):
    writer = create(schema_of(id="long", n="int", later="unknown"), version=3)
    schema = json.loads(writer.table.schema().model_dump_json())
    schema["fields"][1] |= {"initial-default": 1, "write-default": 2}
    edit_metadata(writer.table, schemas=[schema])
    table = served(writer)
    append_once(table, next(made_up), pa.table({"id": [1]}))
    append_once(table, next(made_up), pa.table({"id": [2], "n": [None], "later": [None]}))
    assert read(table) == [(1, 2, None), (2, None, None)]


def test_workers_write_files_for_the_driver_to_commit(create, made_up):
    writer = create(schema_of(id="long", text="string"), partition_by=["text"])
    writer.table.io.properties["token"] = "hush-hush"
    pickled = pickle.dumps(FileWriter(writer.table))
    files = [file for batch in ROWS.to_batches(2) for file in pickle.loads(pickled).write(batch)]
    files = pickle.loads(pickle.dumps(files))
    writer.table.update_spec().remove_field("text").commit()
    table, batch = served(writer, commits=[ForbiddenError()]), next(made_up)

    with pytest.raises(ForbiddenError):
        append_once(table, batch, files)
    assert [append_once(table, batch, files) for _ in range(2)] == [True, False]

    assert b"hush-hush" not in pickled
    assert read(table) == EXPECTED
    assert read(table, "id", where="text = 'a'") == [(1,), (3,)]


def test_files_that_must_not_be_committed_are_refused_and_stay(writer, create, made_up):
    [file], batch = FileWriter(writer.table).write(ROWS), next(made_up)
    with pytest.raises(ValueError, match="given twice"):
        append_once(writer.table, batch, [file, file])
    with pytest.raises(TypeError, match="a list that holds a list"):
        append_once(writer.table, batch, [[file]])
    with pytest.raises(TypeError, match="list_iterator"):
        append_once(writer.table, batch, iter([file]))
    with pytest.raises(ValueError, match="another table"):
        append_once(create(writer.table.schema()).table, batch, [file])
    local(file.file_path).write_bytes(b"cut")
    with pytest.raises(RewriteError, match="Cannot commit the new file"):
        append_once(writer.table, batch, [file])
    assert stored_files(writer.table) - named_files(writer.table) == {local(file.file_path)}


def test_an_unusable_temporary_folder_is_named(create, made_up, tmp_path, monkeypatch):
    table = create(schema_of(id="long", blob="binary"), partition_by=["id"]).table
    batch = next(made_up)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    rows = pa.record_batch({"id": [1, 2], "blob": [np.random.default_rng(0).bytes(2**23)] * 2})
    with pytest.raises(RewriteError, match=r"temporary folder .*absent.*TMPDIR"):
        append_once(table, batch, pa.Table.from_batches([rows] * 20))
    assert not stored_files(table)


def test_integers_go_into_a_decimal_that_holds_them(create, made_up):
    table = create(schema_of(price="decimal(5, 2)", ratio="float")).table
    append_once(table, next(made_up), pa.table({"price": [123]}))
    assert read(table, "price") == [(Decimal(123),)]
    for name, value in {"price": 1234, "ratio": 0.1}.items():
        with pytest.raises(ValueError, match=f"a value of {name} does not fit"):
            append_once(table, next(made_up), pa.table({name: [value]}))


@pytest.mark.skipif(sys.platform != "linux", reason="It writes to /dev/full")
@pytest.mark.parametrize("size", [10, 2**23])
def test_a_full_disk_is_an_error_that_says_so(create, monkeypatch, capfd, size):
    writer = FileWriter(create(schema_of(blob="binary")).table)
    monkeypatch.setattr(PyArrowFile, "create", lambda *_, **__: pa.OSFile("/dev/full", "w"))
    with pytest.raises(RewriteError, match=r"Cannot write the new files.*No space left"):
        writer.write(pa.table({"blob": [np.random.default_rng(0).bytes(size)]}))
    assert capfd.readouterr().err == ""
