"""Reading only some pages of a Parquet row group gives the rows that a plain read gives."""

import io
import operator
import random
import struct
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from math import inf, nan

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datafusion import ParquetWriterOptions, SessionContext
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg import expressions as ex

from pyiceberg_planutil import FileSplit, UnreadableFileError, plan_changes, plan_scan
from pyiceberg_planutil.reader.formats import parquet, parquet_pages
from testbed.tables import ContentFile, Layout, TableWriter, sqlite_catalog
from tests.support.reading import local

ROWS = 600
EDGES = [nan, -inf, -0.0, 0.0, inf]
SORTED = {
    "id": (pa.int64(), lambda n: n),
    "small": (pa.int32(), lambda n: n // 40 - 7),
    "real": (pa.float64(), lambda n: n / 4 - 50),
    "flag": (pa.bool_(), lambda n: n > 400),
    "text": (pa.string(), lambda n: "x" * 70 * (n > 300) + chr(0x20 + n)),  # beyond ASCII, and beyond 64 bytes
    "raw": (pa.binary(), lambda n: bytes([n // 3, 255 - n % 3])),
    "price": (pa.decimal128(20, 2), lambda n: Decimal(n - 300) / 4),
    "day": (pa.date32(), lambda n: date(1969, 6, 1) + timedelta(n)),
    "at": (pa.timestamp("us"), lambda n: datetime(2024, 5, 1) + timedelta(seconds=n)),
}
NESTED = {
    "point": pa.struct({"x": pa.int64(), "about": pa.struct({"label": pa.string(), "path": pa.list_(pa.int32())})}),
    "items": pa.list_(pa.struct([("n", pa.int32()), ("tags", pa.list_(pa.string()))])),
    "scores": pa.map_(pa.string(), pa.float64()),
}
SCHEMA = pa.schema({name: kind for name, (kind, _) in SORTED.items()} | NESTED)
COMPARISONS = {
    ex.EqualTo: operator.eq,
    ex.LessThan: operator.lt,
    ex.LessThanOrEqual: operator.le,
    ex.GreaterThan: operator.gt,
    ex.GreaterThanOrEqual: operator.ge,
}
DELTAS = {"id": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY", "raw": "DELTA_LENGTH_BYTE_ARRAY"}


@pytest.fixture
def small_pages_count(monkeypatch):
    """Lets files of a few kilobytes take the way that large ones take."""
    monkeypatch.setattr(parquet, "_SMALLEST_PAGED", 0)
    monkeypatch.setattr(parquet, "_SMALLEST_PROBED", 0)
    monkeypatch.setattr(parquet_pages, "SMALLEST_PAGED_CHUNK", 0)


def some_rows(rng):
    """Give columns that mostly ascend, with runs of nulls, and nested ones of uneven size."""

    def row(n):
        values = {name: value(n if rng.random() < 0.99 else rng.randrange(ROWS)) for name, (_, value) in SORTED.items()}
        if rng.random() < 0.03 or 200 <= n < 260:
            values["real"] = nan if n >= 200 else rng.choice(EDGES)
        items = [
            {"n": n, "tags": rng.choice([None, [], ["a", None, str(n)]])} for _ in range(rng.choice([0, 1, 2, 30]))
        ]
        about = rng.choice([None, {"label": "p" * (n % 50), "path": range(n % 9)}, {}])
        values |= {"point": {"x": rng.choice([n, n, None]), "about": about}, "items": items}
        values["scores"] = [(str(key), n / 2) for key in range(n % 4)]
        return {name: None if n in gaps[name] or rng.random() < 0.02 else values[name] for name in values} | {"id": n}

    gaps = {name: range(start := rng.randrange(ROWS), start + rng.choice([0, 5, 90])) for name in SCHEMA.names}
    return pa.Table.from_pylist(list(map(row, range(ROWS))), SCHEMA)


def by_pyarrow(rows, rng, path):
    encodings = [
        {"dictionary_pagesize_limit": rng.choice([300, 1 << 20])},
        {"use_dictionary": False},
        {"use_dictionary": False, "column_encoding": DELTAS | {"real": "BYTE_STREAM_SPLIT"}},
    ]
    pq.write_table(
        rows,
        path,
        row_group_size=rng.choice([250, ROWS]),
        data_page_size=rng.choice([1, 200]),
        write_batch_size=rng.choice([7, 25]),
        data_page_version=rng.choice(["1.0", "2.0"]),
        compression=rng.choice(["none", "zstd", "snappy"]),
        write_page_index=rng.random() < 0.5,
        write_page_checksum=rng.random() < 0.5,
        write_statistics=rng.random() < 0.9,
        use_deprecated_int96_timestamps=rng.random() < 0.2,
        store_schema=rng.random() < 0.5,
        **rng.choice(encodings),
    )


def by_arrow_rs(rows, rng, path):
    options = ParquetWriterOptions(
        writer_version=rng.choice(["1.0", "2.0"]),
        data_page_row_count_limit=rng.choice([10, 45]),
        dictionary_page_size_limit=rng.choice([300, 1 << 20]),
        write_batch_size=5,
        max_row_group_size=rng.choice([250, ROWS]),
    )
    SessionContext().from_arrow(rows).write_parquet_with_options(path, options)


def by_polars(rows, rng, path):
    frame = pytest.importorskip("polars").from_arrow(rows.drop_columns("scores"))
    frame.write_parquet(path, row_group_size=rng.choice([250, ROWS]), data_page_size=rng.choice([64, 500]))


def by_duckdb(rows, rng, path):
    with pytest.importorskip("duckdb").connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.register("source", rows)
        connection.execute(f"COPY source TO '{path}' (PARQUET_VERSION {rng.choice(['v1', 'v2'])})")


def imported(catalog, schema, path):
    """Give the writer of a v3 table that has one file, without metrics, and the file."""
    writer, footer = TableWriter.create(catalog, schema, version=3), pq.read_metadata(path)
    mapping = writer.table.schema().name_mapping.model_dump_json()
    writer.table.transaction().set_properties({"schema.name-mapping.default": mapping}).commit_transaction()
    firsts = [footer.row_group(group).column(0) for group in range(footer.num_row_groups)]
    offsets = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in firsts]
    writer.append(file := ContentFile(path.as_uri(), footer.num_rows, path.stat().st_size, split_offsets=offsets))
    return writer, file


def some_filter(rng, depth=1):
    """Give a filter, and the same as a function of a row."""
    if depth and rng.random() < 0.4:
        (one, passes_one), (other, passes_other) = some_filter(rng, depth - 1), some_filter(rng, depth - 1)
        join, joined = rng.choice([(ex.And, all), (ex.Or, any)])
        return join(one, other), lambda row: joined([passes_one(row), passes_other(row)])
    name = rng.choice([*SORTED, "point.x"])
    literals = [SORTED.get(name, SORTED["id"])[1](rng.randrange(ROWS)) for _ in range(3)]

    def value(row):
        return (row["point"] or {}).get("x") if name == "point.x" else row[name]

    match rng.randrange(8):
        case 0:
            return ex.IsNull(name), lambda row: value(row) is None
        case 1:
            return ex.IsNaN("real"), lambda row: row["real"] != row["real"]
        case 2 | 3:
            return ex.In(name, literals), lambda row: value(row) in literals
    kind, compare = rng.choice(list(COMPARISONS.items()))
    return kind(name, literals[0]), lambda row: value(row) is not None and compare(value(row), literals[0])


def in_pieces(plan, cuts):
    [task] = {split.task.file.file_path: split.task for task in plan.tasks for split in task.splits}.values()
    pieces = [FileSplit(task, start, end - start) for start, end in pairwise(cuts)]
    return [row for piece in pieces for row in plan.reader.read(piece).read_all().to_pylist()]


@pytest.mark.parametrize("write", [by_pyarrow, by_arrow_rs, by_polars, by_duckdb])
def test_pages_give_the_rows_of_a_plain_read(write, tmp_path_factory, small_pages_count):
    @settings(max_examples=10 if write is by_pyarrow else 2)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng, folder = random.Random(seed), tmp_path_factory.mktemp("pages")
        write(some_rows(rng), rng, path := folder / "rows.parquet")
        with sqlite_catalog(folder) as catalog:
            writer, file = imported(catalog, SCHEMA, path)
            by_position, by_key = rng.sample(range(ROWS), 30), rng.sample(range(ROWS), 30)
            writer.delete(*writer.deletion_vectors({file: by_position}), writer.equality_deletes({"id": by_key}))
        plain = pq.read_table(path, coerce_int96_timestamp_unit="us").to_pylist()
        live = [dict.fromkeys(SCHEMA.names) | row for row in plain if row["id"] not in {*by_position, *by_key}]
        live = [row | {"_pos": row["id"], "_row_id": row["id"]} for row in live]
        for number in range(5):
            row_filter, passes = some_filter(rng) if number else (ex.AlwaysTrue(), bool)
            plan = plan_scan(writer.table.scan(row_filter, ("*", "_pos", "_row_id")))
            expected = repr(list(filter(passes, live)))
            assert repr(plan.to_arrow().to_pylist()) == expected, row_filter
            if number < 2:
                cuts = [0, *sorted(rng.sample(range(file.file_size_in_bytes), 3)), file.file_size_in_bytes]
                assert repr(in_pieces(plan, cuts)) == expected, row_filter

    check()


LARGE = 200_000


def large_file(create, **options):
    """Give a writer, and its file: one row group in pages of 10,000 rows, with checksums and no compression."""
    writer = create(pa.schema({"id": pa.int64(), "key": pa.int64(), "text": pa.string()}), version=3)
    ids = pa.arange(0, LARGE)
    rows = {"id": ids, "key": pa.array(ids.to_numpy() * 7919 % LARGE), "text": ids.cast(pa.string())}
    usual = {"compression": "none", "use_dictionary": False, "max_rows_per_page": 10_000, "write_page_checksum": True}
    writer.append(file := writer.data_file(rows, Layout(options=usual | options)))
    return writer, file


def replace_bytes(file, old, new):
    content = local(file).read_bytes()
    assert old in content
    local(file).write_bytes(content.replace(old, new, 1))


def long(number):
    return struct.pack("<q", number)


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_pages_that_hold_no_wanted_row_are_not_decoded(create, has_index, version):
    writer, file = large_file(create, write_page_index=has_index, data_page_version=version)
    replace_bytes(file, b"\x05\0\0\x0055555", b"\x05\0\0\x00?????")  # That page now fails its checksum.
    whole, wanted = plan_scan(writer.table.scan()), [{"id": 150_001, "key": 57_919, "text": "150001"}]
    with pytest.raises(UnreadableFileError, match="checksum"):
        whole.to_arrow()
    assert plan_scan(writer.table.scan("key = 57919")).to_arrow().to_pylist() == wanted
    assert plan_scan(writer.table.scan("id in (7, 150001)")).to_arrow()["text"].to_pylist() == ["7", "150001"]
    assert whole.skip(150_001).to_arrow()[:1].to_pylist() == wanted
    assert whole.shard(3, 4, equal=True).to_arrow()["id"].to_pylist() == list(range(150_000, LARGE))

    replace_bytes(file, long(55_555) + long(55_556), long(1) + long(2))  # So does a page of the filter's column.
    assert plan_scan(writer.table.scan("id = 150001")).to_arrow().to_pylist() == wanted
    before = writer.table.current_snapshot().snapshot_id
    writer.delete(*writer.deletion_vectors({file: [3, 150_001]}))
    changes = plan_changes(writer.table, from_snapshot_id_exclusive=before).to_arrow()
    assert changes["text"].to_pylist() == ["3", "150001"]


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize(
    ("bound", "wrong", "wanted"),
    [(59_999, 7, 55_555), (50_000, 10**6, 55_555), (LARGE - 1, LARGE - 9, LARGE - 3)],
    ids=["upper below lower", "lower above upper", "short of the row group's"],
)
def test_page_bounds_that_cannot_be_right_are_ignored(create, has_index, bound, wrong, wanted):
    writer, file = large_file(create, write_page_index=has_index, write_statistics=["id"])
    content, stored = local(file).read_bytes(), b"\x08" + long(bound)
    footer = len(content) - pq.read_metadata(local(file)).serialized_size - 8
    start = content.rindex(b"199999") if has_index else 0
    end = footer if has_index else pq.read_metadata(local(file)).row_group(0).column(1).data_page_offset
    assert stored in content[start:end]
    local(file).write_bytes(content[:start] + content[start:end].replace(stored, b"\x08" + long(wrong)) + content[end:])
    assert plan_scan(writer.table.scan(f"id = {wanted}")).to_arrow()["text"].to_pylist() == [str(wanted)]


def say_written_by(file, writer):
    created_by = pq.read_metadata(local(file)).created_by
    replace_bytes(file, created_by.encode(), writer.ljust(len(created_by)).encode())
    assert pq.read_metadata(local(file)).created_by.strip() == writer


@pytest.mark.parametrize("written_by", ["parquet-cpp-arrow version 11.0.0", "parquet-cpp version 1.5.1", "unheard-of"])
def test_bounds_in_page_headers_count_only_from_writers_that_get_them_right(create, written_by):
    """PyArrow 11 gives the bounds of a dictionary array to the page in which the array before it ends."""
    writer, file = large_file(create, write_page_index=False, write_statistics=["id"])
    content = local(file).read_bytes()
    local(file).write_bytes(content.replace(b"\x08" + long(50_000), b"\x08" + long(56_000)))
    assert local(file).read_bytes() != content
    say_written_by(file, written_by)
    assert plan_scan(writer.table.scan("id = 55555")).to_arrow()["text"].to_pylist() == ["55555"]


def test_pages_are_skipped_in_files_of_trino(create):
    writer, file = large_file(create, write_page_index=False)
    replace_bytes(file, b"\x05\0\0\x0055555", b"\x05\0\0\x00?????")
    say_written_by(file, "parquet-mr-trino version 476")
    assert plan_scan(writer.table.scan("id = 150001")).to_arrow()["text"].to_pylist() == ["150001"]


def test_a_part_of_a_row_group_is_not_decoded_for_changes_in_another_part(create):
    writer, file = large_file(create)
    before = writer.table.current_snapshot().snapshot_id
    writer.delete(*writer.deletion_vectors({file: [150_001]}))
    replace_bytes(file, b"\x05\0\0\x0055555", b"\x05\0\0\x00?????")
    plan = plan_changes(writer.table, from_snapshot_id_exclusive=before, carry_overs=True)
    size = file.file_size_in_bytes
    assert [row["id"] for row in in_pieces(plan, [0, size // 2, size])] == [150_001]


@pytest.mark.parametrize("rows", [b"\x40", b"\x00", b"\x51"], ids=["32", "0", "-41"])
@pytest.mark.parametrize("settings", [{}, {"split_size": 1}], ids=["whole", "split"])
def test_a_damaged_count_of_a_row_groups_rows_names_the_file(create, rows, settings):
    writer = create(pa.schema({"id": pa.int64()}))
    writer.append(file := writer.data_file({"id": range(100)}, Layout(group_rows=60)))
    before, _, after = local(file).read_bytes().rpartition(b"\x16\x50")  # 40 in Thrift
    local(file).write_bytes(before + b"\x16" + rows + after)
    assert pq.read_metadata(local(file)).row_group(1).num_rows < 40
    with pytest.raises(UnreadableFileError, match="of its 100 rows"):
        plan_scan(writer.table.scan(), **settings).to_arrow()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("count", [b"\x9e\x9c\x01", b"\xa2\x9c\x01"], ids=["9,999", "10,001"])
def test_a_damaged_count_in_the_header_of_a_skipped_page_names_the_file(create, version, count):
    writer, file = large_file(create, write_page_index=False, data_page_version=version)
    replace_bytes(file, b"\x15\xa0\x9c\x01", b"\x15" + count)  # 10,000 in Thrift, in the first page of `id`
    for plan in plan_scan(writer.table.scan("key = 57919")), plan_scan(writer.table.scan("id = 150001")):
        with pytest.raises(UnreadableFileError, match="of its row group's 200,000 rows"):
            plan.to_arrow()


def test_a_damaged_offset_index_gives_the_right_rows_or_names_the_file(catalog, tmp_path, small_pages_count):
    rows, sink = some_rows(random.Random(0)).select(["id", "items"])[:120], io.BytesIO()
    pq.write_table(rows, sink, write_page_index=True, write_statistics=False, max_rows_per_page=20)
    content, footer = sink.getvalue(), pq.read_metadata(sink)
    (path := tmp_path / "rows.parquet").write_bytes(content)
    plan = plan_scan(imported(catalog, rows.schema, path)[0].table.scan("id in (45, 90)"))
    last = footer.row_group(0).column(footer.num_columns - 1)
    outcomes = set()
    for at in range(
        last.dictionary_page_offset + last.total_compressed_size, len(content) - footer.serialized_size - 8
    ):
        path.write_bytes(content[:at] + bytes([content[at] ^ 2]) + content[at + 1 :])
        try:
            assert plan.to_arrow().to_pylist() == rows.take([45, 90]).to_pylist()
            outcomes.add("rows")
        except UnreadableFileError as error:
            outcomes.add(error.path)
    assert outcomes == {"rows", path.as_uri()}


def test_the_fields_of_a_struct_skip_pages_each_by_itself(create):
    ids = pa.arange(0, LARGE)
    rows = pa.table({"id": ids, "point": pa.StructArray.from_arrays([ids, ids.cast(pa.string())], ["x", "label"])})
    options = {"compression": "none", "use_dictionary": False, "data_page_size": 50_000, "write_page_checksum": True}
    writer = create(rows.schema)
    writer.append(file := writer.data_file(rows, Layout(options=options)))
    replace_bytes(file, b"\x03\0\0\x00555", b"\x03\0\0\x00???")
    assert plan_scan(writer.table.scan("id = 150001")).to_arrow()["point"][0].as_py() == {
        "x": 150_001,
        "label": "150001",
    }


def test_a_struct_of_an_extension_type_is_read_with_all_its_fields(catalog, tmp_path, small_pages_count):
    rows = pa.table({"id": range(500), "point": [{"x": n, "label": "p" * n} for n in range(500)]})
    point = pa.ExtensionArray.from_storage(pa.opaque(rows["point"].type, "point", "maps"), rows["point"].chunk(0))
    path = tmp_path / "rows.parquet"
    pq.write_table(
        rows.set_column(1, "point", point), path, use_dictionary=False, data_page_size=200, write_batch_size=5
    )
    table = imported(catalog, rows.schema, path)[0].table
    assert plan_scan(table.scan("id = 303")).to_arrow().to_pylist() == rows[303:304].to_pylist()


@pytest.mark.parametrize("recorded", [{}, {"split_offsets": None}], ids=["offsets", "no offsets"])
def test_a_large_file_gives_the_matches_of_any_of_its_row_groups(create, recorded):
    writer, noise = create(pa.schema({"id": pa.int64(), "noise": pa.binary()})), random.Random(0).randbytes(250_000)
    layout = Layout(group_rows=35, options={"compression": "none", "use_dictionary": False, "max_rows_per_page": 5})
    writer.append(file := writer.data_file({"id": range(220), "noise": [noise] * 220}, layout, **recorded))
    assert file.file_size_in_bytes > 48 << 20
    for options in {}, {"split_size": 5 << 20}, {"parallelism": 16}:
        for wanted in [0], [34, 35], [104, 219], [500]:
            scan = writer.table.scan(ex.In("id", wanted), ("_pos",))
            assert sorted(plan_scan(scan, **options).to_arrow()["_pos"].to_pylist()) == [n for n in wanted if n < 220]


@pytest.mark.parametrize("has_index", [True, False])
def test_a_long_range_of_rows_is_whole_and_in_order(create, has_index):
    ids = pa.arange(0, 3 * LARGE)
    rows = pa.table({"id": ids, "text": ids.cast(pa.large_string()), "real": ids.cast(pa.float64())})
    writer = create(rows.schema)
    writer.append(writer.data_file(rows, Layout(options={"write_page_index": has_index})))
    assert plan_scan(writer.table.scan()).shard(1, 2, equal=True).to_arrow().equals(rows[len(rows) // 2 :])


def test_a_read_of_no_column_comes_in_long_batches(create):
    writer, file = large_file(create)
    writer.delete(*writer.deletion_vectors({file: [3]}))
    lengths = list(map(len, plan_scan(writer.table.scan(selected_fields=())).to_arrow_batch_reader()))
    assert sum(lengths) == LARGE - 1
    assert len(lengths) <= 2
