"""Every row has exactly one owner."""

import gc
import io
import random
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pyiceberg_planutil import (
    CombinedFileScanTask,
    FileSplit,
    TaskReader,
    UnreadableFileError,
    plan_scan,
    plan_scan_tasks,
)
from testbed.tables import ContentFile, Layout, schema_of
from tests.support.reading import FINE, ids, local, numbered, read_tasks, rows


def ids_by_range(table, cuts):
    """Read the table's one file between each pair of cuts."""
    scan = table.scan()
    [file], reader = scan.plan_files(), TaskReader.for_scan(scan)
    tasks = [CombinedFileScanTask([FileSplit(file, start, end - start)]) for start, end in pairwise(cuts)]
    return [reader.read(task).read_all()["id"].to_pylist() for task in tasks]


def test_one_group_cut_in_four_is_read_once(writer, file_format):
    writer.append(file := writer.data_file(numbered(100), Layout(file_format), split_offsets=None))
    parts = ids_by_range(writer.table, [file.file_size_in_bytes * n // 4 for n in range(5)])
    assert sorted(parts) == [[], [], [], list(range(100))]


@pytest.mark.parametrize(("shift", "owner"), [(-1, 1), (0, 1), (1, 0)])
def test_the_range_that_holds_the_midpoint_owns_a_row_group(writer, shift, owner):
    writer.append(file := writer.data_file(numbered(100), split_offsets=None))
    midpoint = 4 + sum(file.column_sizes.values()) // 2
    parts = ids_by_range(writer.table, [0, midpoint + shift, file.file_size_in_bytes])
    assert (parts[owner], parts[1 - owner]) == (list(range(100)), [])


def test_a_cut_between_true_offsets_shares_a_row_group_by_rows(writer):
    writer.append(file := writer.data_file(numbered(200), Layout(group_rows=100)))
    first, second = file.split_offsets
    parts = ids_by_range(writer.table, [first, first + -(-(second - first) // 4), second, file.file_size_in_bytes])
    assert parts == [list(range(25)), list(range(25, 100)), list(range(100, 200))]


@pytest.mark.parametrize("recorded", [{}, {"split_offsets": None}], ids=["offsets", "no offsets"])
def test_a_cut_at_any_byte_loses_and_repeats_nothing(writer, file_format, recorded):
    writer.append(file := writer.data_file({"id": range(6)}, Layout(file_format, 2), **recorded))
    parts = ids_by_range(writer.table, range(file.file_size_in_bytes + 1))
    assert [number for part in parts for number in part] == list(range(6))


@pytest.mark.parametrize("file_format", ["parquet", "orc"])
def test_true_offsets_give_each_split_its_own_group(writer, file_format):
    writer.append(file := writer.data_file(numbered(50), Layout(file_format, 10)))
    parts = ids_by_range(writer.table, [*file.split_offsets, file.file_size_in_bytes])
    assert parts == [list(range(start, start + 10)) for start in range(0, 50, 10)]


def test_a_file_without_offsets_is_really_shared_between_tasks(writer, file_format):
    writer.append(file := writer.data_file(numbered(4000), Layout(file_format, 100), split_offsets=None))
    plan = plan_scan(writer.table.scan(), split_size=file.file_size_in_bytes // 4 + 1, open_file_cost=0)
    counts = [plan.reader.read(task).read_all().num_rows for task in plan.tasks]
    assert (len(counts), sum(counts)) == (4, 4000)
    assert max(counts) < 2000


WRONG_OFFSETS = {
    "unsorted": lambda offsets, size: offsets[::-1],
    "repeated": lambda offsets, size: sorted(offsets * 2),
    "past the end": lambda offsets, size: [*offsets, size + 10],
    "at the end": lambda offsets, size: [*offsets, size],
    "empty": lambda offsets, size: [],
    "early": lambda offsets, size: [offset - 3 for offset in offsets],
    "late": lambda offsets, size: [offset + 3 for offset in offsets],
    "without the first": lambda offsets, size: offsets[1:],
    "only in the footer": lambda offsets, size: [size - 2, size - 1],
    "negative": lambda offsets, size: [-5, *offsets],
}


@pytest.mark.parametrize("distort", WRONG_OFFSETS.values(), ids=WRONG_OFFSETS)
def test_wrong_offsets_give_every_row_once(writer, file_format, distort):
    file = writer.data_file(numbered(100), Layout(file_format, 20))
    size = file.file_size_in_bytes
    writer.append(replace(file, split_offsets=distort(file.split_offsets or [4, size // 3, size // 2], size)))
    assert ids(writer.table.scan()) == list(range(100))


@pytest.mark.parametrize("factor", [0, 0.5, 2])
def test_a_wrong_file_size_gives_every_row_or_names_the_file(writer, file_format, factor):
    file = writer.data_file(numbered(100), Layout(file_format, 20))
    writer.append(replace(file, file_size_in_bytes=int(file.file_size_in_bytes * factor)))
    try:
        outcome = ids(writer.table.scan())
    except UnreadableFileError as error:
        outcome = error.path
    assert outcome in (list(range(100)), file.file_path)


def test_a_file_without_rows_is_harmless(writer, file_format):
    writer.append(writer.data_file({"id": [], "text": []}, Layout(file_format)), numbered(3))
    assert ids(writer.table.scan()) == [0, 1, 2]


def test_320_small_files_make_ten_tasks(writer):
    file = writer.data_file(numbered(10))
    content = local(file).read_bytes()
    writer.append(*(replace(file, file_path=writer.put(content, "parquet")) for _ in range(320)))
    plan = plan_scan(writer.table.scan())
    assert [len(task.splits) for task in plan.tasks] == [32] * 10
    assert plan.to_arrow().num_rows == 3200


def test_formats_mix_in_one_task(writer):
    layouts = [Layout("parquet", 4), Layout("orc", 4), Layout("avro", 4)]
    writer.append(*(writer.data_file(numbered(10 * n + 10, 10 * n), layout) for n, layout in enumerate(layouts)))
    assert len(plan_scan(writer.table.scan()).tasks) == 1
    assert rows(writer.table.scan()) == numbered(30).to_pylist()


def test_tasks_made_from_pyicebergs_own_plan_are_read_with_filter_and_deletes(writer):
    writer.append(file := writer.data_file(numbered(30), Layout(group_rows=10)))
    writer.delete(writer.position_deletes({file: [25]}))
    scan = writer.table.scan(row_filter="id >= 24", selected_fields=("id",))
    found = read_tasks(TaskReader.for_scan(scan), plan_scan_tasks(scan.plan_files(), **FINE))
    assert sorted(row["id"] for row in found) == [24, 26, 27, 28, 29]


@pytest.mark.parametrize(
    "layout",
    [
        *(Layout("parquet", 7, options={"compression": codec}) for codec in ("none", "gzip", "zstd", "lz4", "brotli")),
        Layout("parquet", 7, options={"use_dictionary": False, "write_statistics": False}),
        Layout("parquet", 7, options={"data_page_version": "2.0", "write_page_index": True, "store_schema": True}),
        *(Layout("orc", 7, options={"compression": codec}) for codec in ("zlib", "snappy", "zstd", "lz4")),
        *(Layout("avro", 7, options={"codec": codec}) for codec in ("null", "snappy", "zstandard", "bzip2", "xz")),
    ],
    ids=lambda layout: "-".join(map(str, [layout.format, *layout.options.values()])),
)
def test_every_codec_is_read_in_splits(writer, layout):
    writer.append(writer.data_file(numbered(30), layout))
    assert rows(writer.table.scan(row_filter="id >= 10")) == numbered(30, 10).to_pylist()


@pytest.mark.parametrize("recorded", [{}, {"split_offsets": None}], ids=["offsets", "no offsets"])
def test_a_task_large_enough_for_several_threads_keeps_order_and_positions(create, file_format, recorded):
    writer = create(schema_of(id="long", noise="binary"))
    noise = random.Random(0).randbytes(200_000)
    options = {"parquet": {"compression": "none", "use_dictionary": False}, "orc": {}, "avro": {"codec": "null"}}
    layout = Layout(file_format, 30, options=options[file_format])
    writer.append(file := writer.data_file({"id": range(200), "noise": [noise] * 200}, layout, **recorded))
    writer.delete(writer.position_deletes({file: range(1, 200, 2)}))
    assert file.file_size_in_bytes > 32 << 20
    table = plan_scan(writer.table.scan(selected_fields=("id", "_pos"))).to_arrow()
    assert table["id"].to_pylist() == table["_pos"].to_pylist() == list(range(0, 200, 2))


def test_a_million_copies_of_a_long_string_come_in_batches_bounded_in_bytes(writer):
    # The file takes a few kilobytes, and its rows a gigabyte. A dictionary lets the test write it cheaply.
    texts = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), 10**6), ["x" * 1024])
    fields, sink = writer.table.schema().as_arrow(), io.BytesIO()
    schema = fields.set(1, fields.field("text").with_type(texts.type))
    pq.write_table(pa.table([pa.repeat(0, 10**6), texts], schema=schema), sink, store_schema=False)
    writer.append(ContentFile(writer.put(sink.getvalue(), "parquet"), 10**6, len(sink.getvalue())))
    plan = plan_scan(writer.table.scan())
    before = pa.total_allocated_bytes()
    seen = [(len(b), b.nbytes, pa.total_allocated_bytes() - before) for b in plan.reader.read(plan.tasks[0])]
    counts, sizes, held = zip(*seen, strict=True)
    assert sum(counts) == 10**6
    assert max(sizes) <= 128 << 20
    assert max(held) <= 512 << 20


def test_a_narrow_column_weighs_little_when_weighed_as_projected(writer):
    texts = [f"{number:04}" * 256 for number in range(1000)]
    writer.append(writer.data_file({"id": range(1000), "text": texts}, Layout(options={"compression": "none"})))

    def weight(*columns):
        [task] = plan_scan(writer.table.scan(selected_fields=columns), weigh="projected", open_file_cost=0).tasks
        return task.weight

    assert weight("id") < weight("id", "text") / 50


def test_rows_that_widen_midway_still_come_in_bounded_batches(writer):
    text = pa.DictionaryArray.from_arrays([0] * 20_000 + [1] * 60_000, ["", "x" * 4096]).cast(pa.large_string())
    writer.append(writer.data_file({"id": range(len(text)), "text": text}, Layout(group_rows=10_000)))
    batches = plan_scan(writer.table.scan()).to_arrow_batch_reader()
    sizes = [(len(batch), batch.get_total_buffer_size()) for batch in batches]
    assert sum(count for count, _ in sizes) == len(text)
    assert max(size for _, size in sizes) < 1.1 * 10_000 * 4096


def test_a_finished_read_keeps_none_of_its_files(writer):
    text = pa.array([f"{number:030}" for number in range(20_000)])
    layout = Layout(options={"compression": "none"})
    files = [writer.data_file(pa.table({"id": range(len(text)), "text": text}), layout) for _ in range(5)]
    writer.append(*files)
    plan = plan_scan(writer.table.scan())
    tracemalloc.start()
    try:
        assert sum(map(len, plan.to_arrow_batch_reader())) == 5 * len(text)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < files[0].file_size_in_bytes / 2
