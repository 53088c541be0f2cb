"""Small files are opened in groups and converted together, and each keeps what is its own."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import BinaryType, ListType

from pyiceberg_planutil import UnreadableFileError, plan_scan
from pyiceberg_planutil.reader import opening
from testbed.tables import ContentFile, Layout, schema_of
from tests.support.reading import column, local, numbered, rows


@pytest.fixture(autouse=True)
def one_job(monkeypatch):
    """On one core, up to 64 files are one job."""
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 1)


def raw_file(writer, data):
    """Write Arrow columns in their own types, under the table's field ids."""
    fields = zip(writer.table.schema().as_arrow(), data.schema.types, strict=True)
    sink = io.BytesIO()
    pq.write_table(pa.table(data.columns, schema=pa.schema(field.with_type(kind) for field, kind in fields)), sink)
    return ContentFile(writer.put(sink.getvalue(), "parquet"), len(data), len(sink.getvalue()))


def test_each_keeps_its_deletes_positions_and_path(create, file_format):
    writer = create(schema_of(id="long", text="string"), version=3)
    files = [writer.data_file(numbered(at + 10, at), Layout(file_format, 3)) for at in range(0, 120, 10)]
    writer.append(*files)
    writer.delete(writer.position_deletes({files[1]: [0, 9], files[2]: range(10)}))
    writer.delete(*writer.deletion_vectors({files[4]: [4], files[11]: [9]}), writer.equality_deletes({"id": [55]}))
    scan = writer.table.scan("id != 31 and text != 'row 77'", ("id", "_file", "_pos"))
    live = sorted({*range(120)} - {10, 19, *range(20, 30), 44, 119, 55, 31, 77})
    assert rows(scan) == [{"id": n, "_file": files[n // 10].file_path, "_pos": n % 10} for n in live]
    assert len(list(plan_scan(scan).to_arrow_batch_reader())) == 1


def test_each_keeps_the_partition_value_that_stands_in_for_a_column(create):
    writer, values = create(schema_of(id="long", k="double"), partition_by=["k"]), [0.0, -0.0, -0.0, None, 1.0]
    writer.append(*(writer.data_file({"id": [n]}, partition=(k,)) for n, k in enumerate(values)))
    assert repr(column(writer.table.scan(), "k")) == repr(values)


def test_matches_are_found_after_many_files_that_all_match_and_among_many_that_do_not(writer):
    def file(start, text):
        texts = [text, "a", *(f"z{number:0100}" for number in range(998))]
        return writer.data_file(
            {"id": range(start, start + 1000), "text": texts}, Layout(options={"compression": "zstd"})
        )

    texts = [*"bb", *"m" * 6, *"bbm"]
    writer.append(*(file(1000 * number, text) for number, text in enumerate(texts)))
    assert column(writer.table.scan("text = 'm'"), "id") == [1000 * n for n, text in enumerate(texts) if text == "m"]


@pytest.mark.parametrize("at_fault", range(3))
def test_a_value_that_cannot_be_converted_is_blamed_on_its_own_file(create, at_fault):
    writer = create(schema_of(id="long"))
    ids = [2**63 if number == at_fault else number for number in range(3)]
    writer.append(*(files := [raw_file(writer, pa.table({"id": pa.array([n], pa.uint64())})) for n in ids]))
    with pytest.raises(UnreadableFileError) as caught:
        plan_scan(writer.table.scan()).to_arrow()
    assert caught.value.path == files[at_fault].file_path


@pytest.mark.parametrize("at_fault", range(3))
def test_a_damaged_file_is_named_among_its_group(writer, file_format, at_fault):
    writer.append(*(files := [writer.data_file(numbered(5), Layout(file_format)) for _ in range(3)]))
    local(files[at_fault]).write_bytes(b"\xa5" * files[at_fault].file_size_in_bytes)
    with pytest.raises(UnreadableFileError) as caught:
        plan_scan(writer.table.scan()).to_arrow()
    assert caught.value.path == files[at_fault].file_path


@pytest.mark.parametrize("at_fault", range(3))
def test_a_damaged_delete_file_is_named_among_its_group(writer, at_fault):
    writer.append(*(files := [writer.data_file(numbered(5)) for _ in range(3)]))
    writer.delete(*(deletes := [writer.position_deletes({file: [1]}) for file in files]))
    local(deletes[at_fault]).write_bytes(b"\xa5" * deletes[at_fault].file_size_in_bytes)
    with pytest.raises(UnreadableFileError) as caught:
        plan_scan(writer.table.scan()).to_arrow()
    assert caught.value.path == deletes[at_fault].file_path


def test_each_of_many_delete_files_removes_its_own_rows(writer):
    writer.append(*(files := [writer.data_file(numbered(at + 7, at)) for at in range(0, 280, 7)]))
    own = [writer.position_deletes({file: [number % 6]}) for number, file in enumerate(files)]
    writer.delete(*own, writer.position_deletes({file: [6] for file in files[::2]}))
    gone = {7 * number + number % 6 for number in range(40)} | {*range(6, 280, 14)}
    assert column(writer.table.scan(), "id") == sorted({*range(280)} - gone)


def test_a_file_of_many_columns_has_its_rows_and_the_docs_of_its_columns(create):
    writer = create(schema_of(id="long", key="uuid", **{f"c{number}": "double" for number in range(40)}))
    with writer.table.update_schema() as update:
        update.update_column("c7", doc="the seventh")
    numbers = {f"c{number}": [float(row * number) for row in range(3000)] for number in range(40)}
    keys = [row.to_bytes(16, "big") for row in range(3000)]
    writer.append(writer.data_file({"id": range(3000), "key": keys, **numbers}))
    [batch] = plan_scan(writer.table.scan()).to_arrow_batch_reader()
    assert batch.drop_columns(["id", "key"]).to_pydict() == numbers
    assert [key.bytes for key in batch["key"].to_pylist()] == keys
    assert batch.schema.field("c7").metadata == {b"doc": b"the seventh"}


def test_dictionaries_that_expand_a_thousandfold_are_not_joined(writer):
    texts = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), 2000), ["x" * 5000])
    writer.append(*(raw_file(writer, pa.table({"id": range(2000), "text": texts})) for _ in range(10)))
    assert [len(batch) for batch in plan_scan(writer.table.scan()).to_arrow_batch_reader()] == [2000] * 10


@pytest.mark.parametrize("selected", [("*",), ("id",), ("id", "_pos")])
def test_view_columns_lose_rows_to_filters_and_deletes(create, selected):
    writer = create(schema_of(id="long", text="string", blobs=ListType(9, BinaryType(), False)))
    blobs = pa.list_(writer.table.schema().as_arrow()[2].type.value_field.with_type(pa.binary_view()))
    columns = {"text": pa.array("abc", pa.string_view()), "blobs": pa.array([[b"x"]] * 3, blobs)}
    writer.append(*(files := [raw_file(writer, pa.table({"id": range(at, at + 3), **columns})) for at in (0, 3)]))
    writer.delete(writer.position_deletes({files[1]: [0]}))
    assert column(writer.table.scan("text != 'b'", selected), "id") == [0, 2, 5]


def test_a_group_holds_no_more_than_one_file_handle(writer, monkeypatch):
    def counting(*arguments):
        held.append(sum(not stream.closed for stream in streams))
        streams.append((file := open_file(*arguments))._stream)
        return file

    streams, held, open_file = [], [], opening.OpenFile
    large = Layout(options={"compression": "none"})
    writer.append(*(writer.data_file(numbered(count), large) for count in [10, 10, 20_000, 20_000, 10, 20_000, 10]))
    monkeypatch.setattr(opening, "OpenFile", counting)
    assert len(plan_scan(writer.table.scan(selected_fields=("id",))).to_arrow()) == 60_040
    assert held == [0] * 7
    assert all(stream.closed for stream in streams)
