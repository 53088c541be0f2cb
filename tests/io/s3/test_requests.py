"""What a read fetches from S3."""

import random

import pytest
from pyiceberg.expressions import EqualTo, NotIn

from pyiceberg_planutil import plan_scan
from testbed.tables import FORMATS, Layout, schema_of
from tests.support.reading import FINE, ids, numbered, read_tasks

GROUPS, GROUP_ROWS = 8, 250


def fetches(s3, *files):
    """Give the GETs of these files since the last look."""
    paths = {file.file_path for file in files}
    return [request for request in s3.take_requests() if request.path in paths and request.method == "GET"]


def size(requests):
    return sum(request.size for request in requests)


def append_large(create, file_format="parquet"):
    """Give a table, and its file of 8 MB: eight groups, with a narrow column and four wide ones."""
    writer = create(schema_of(id="long", **dict.fromkeys("abcd", "binary")))
    noise, count = random.Random(0), GROUPS * GROUP_ROWS
    columns = {name: [noise.randbytes(1000) for _ in range(count)] for name in "abcd"}
    layout = {
        "parquet": Layout("parquet", GROUP_ROWS, options={"write_statistics": ["id"]}),
        "orc": Layout("orc", GROUP_ROWS),
        "avro": Layout("avro", 16, options={"codec": "null"}),  # Blocks of 64 kB, as Java writes them.
    }[file_format]
    writer.append(file := writer.data_file({"id": range(count), **columns}, layout))
    return writer.table, file


def test_a_file_read_in_splits_moves_little_more_than_once(create, s3, file_format):
    table, file = append_large(create, file_format)
    plan = plan_scan(table.scan(), split_size=file.file_size_in_bytes // GROUPS + 1000, open_file_cost=0)
    assert len(plan.tasks) == GROUPS
    assert sorted(row["id"] for row in read_tasks(plan.reader, plan.tasks)) == list(range(file.record_count))
    assert size(fetches(s3, file)) < 1.3 * file.file_size_in_bytes


def test_a_split_fetches_the_footer_and_its_own_group_in_a_few_requests(create, s3):
    table, file = append_large(create)
    plan = plan_scan(table.scan(), **FINE)
    s3.take_requests()
    assert plan.reader.read(plan.tasks[3]).read_all().num_rows == GROUP_ROWS
    requests = s3.take_requests()
    assert {request.path for request in requests} == {file.file_path}
    assert len(requests) <= 4
    assert size(requests) < 1.3 * file.file_size_in_bytes / GROUPS


@pytest.mark.parametrize(
    ("asked", "share"),
    [({"selected_fields": ("id",)}, 0.05), ({"selected_fields": ("b",)}, 0.3), ({"row_filter": "id = 600"}, 0.16)],
    ids=["a narrow column", "a wide column", "one group"],
)
def test_only_needed_columns_and_groups_are_fetched(create, s3, asked, share):
    table, file = append_large(create)
    assert plan_scan(table.scan(**asked)).to_arrow().num_rows > 0
    requests = fetches(s3, file)
    assert size(requests) < share * file.file_size_in_bytes


def test_a_small_file_takes_one_fetch(writer, s3, file_format):
    writer.append(file := writer.data_file(numbered(100), Layout(file_format, 10)))
    assert plan_scan(writer.table.scan()).to_arrow().num_rows == 100
    assert len(fetches(s3, file)) == 1


@pytest.mark.parametrize("settings", [{}, FINE], ids=["one task", "many tasks"])
def test_delete_files_shared_by_twenty_files_are_fetched_once(writer, s3, settings):
    writer.append(*(files := [writer.data_file(numbered(3)) for _ in range(20)]))
    shared = [writer.position_deletes({file: [0] for file in files}), writer.equality_deletes({"id": [2]})]
    writer.delete(*shared)
    assert plan_scan(writer.table.scan(), **settings).to_arrow()["id"].to_pylist() == [1] * 20
    assert sorted(request.path for request in fetches(s3, *shared)) == sorted(file.file_path for file in shared)


def test_only_the_needed_blob_of_a_puffin_file_is_fetched(create, s3):
    writer = create(schema_of(id="long", text="string"), version=3)
    writer.append(a := writer.data_file(numbered(3)), b := writer.data_file(numbered(13, 10)))
    writer.delete(*(vectors := writer.deletion_vectors({a: [0], b: [2]})))
    for row_filter, expected, vector in [("id < 10", [1, 2], vectors[0]), ("id >= 10", [10, 11], vectors[1])]:
        assert plan_scan(writer.table.scan(row_filter=row_filter)).to_arrow()["id"].to_pylist() == expected
        ranges = [(request.start, request.size) for request in fetches(s3, vector)]
        assert ranges == [(vector.content_offset, vector.content_size_in_bytes)]


def test_a_limit_stops_the_fetching(writer, s3):
    writer.append(*(files := [writer.data_file({"id": [0, 5, 9]}) for _ in range(40)]))
    assert plan_scan(writer.table.scan(row_filter="id = 5", limit=1)).to_arrow().num_rows == 1
    assert len(fetches(s3, *files)) < 40


def test_files_of_every_format_are_read_in_splits(writer):
    layouts = [Layout(name, 2) for name in FORMATS]
    writer.append(*(files := [writer.data_file(numbered(6), layout) for layout in layouts]))
    positions = [writer.position_deletes({file: [3]}, layout) for file, layout in zip(files, layouts, strict=True)]
    writer.delete(*positions, *(writer.equality_deletes({"id": [n]}, layout) for n, layout in enumerate(layouts)))
    assert ids(writer.table.scan()) == [4, 4, 4, 5, 5, 5]


def test_a_filter_that_matches_everywhere_fetches_the_file_once(create, s3):
    table, file = append_large(create)
    assert plan_scan(table.scan(NotIn("id", range(0, 10**4, 2)))).to_arrow().num_rows == file.record_count // 2
    assert size(fetches(s3, file)) < 1.05 * file.file_size_in_bytes


def test_only_the_needed_blocks_of_bloom_filters_are_fetched(create, s3):
    writer, noise = create(schema_of(id="long", key="binary")), random.Random(0)
    keys = [noise.randbytes(3000) for _ in range(GROUPS * GROUP_ROWS)]
    layout = Layout("parquet", GROUP_ROWS, options={"bloom_filter_options": {"key": {"ndv": 500_000, "fpp": 0.01}}})
    writer.append(file := writer.data_file({"id": range(len(keys)), "key": keys}, layout))
    assert plan_scan(writer.table.scan(EqualTo("key", keys[700]))).to_arrow()["id"].to_pylist() == [700]
    assert size(fetches(s3, file)) < 1.4 * 3000 * GROUP_ROWS


@pytest.mark.parametrize("has_index", [True, False])
def test_only_the_needed_pages_are_fetched_where_there_is_an_offset_index(create, s3, has_index):
    writer, noise = create(schema_of(id="long", a="binary", b="binary")), random.Random(0)
    rows = {"id": range(40_000)} | {name: [noise.randbytes(100) for _ in range(40_000)] for name in "ab"}
    layout = Layout(options={"write_page_index": has_index, "max_rows_per_page": 1000})
    writer.append(file := writer.data_file(rows, layout))
    assert plan_scan(writer.table.scan("id = 30500")).to_arrow()["b"].to_pylist() == [rows["b"][30_500]]
    requests = fetches(s3, file)
    assert size(requests) < (0.1 if has_index else 1.05) * file.file_size_in_bytes
    assert len(requests) <= 8
    shard = plan_scan(writer.table.scan()).shard(2, 4, equal=True)
    assert shard.to_arrow()["a"].to_pylist() == rows["a"][20_000:30_000]
    assert size(fetches(s3, file)) < (0.35 if has_index else 1.05) * file.file_size_in_bytes
