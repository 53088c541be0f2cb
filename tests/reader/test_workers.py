"""Tasks and readers in other processes and threads."""

import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyiceberg_planutil import UnreadableFileError, plan_scan
from testbed.tables import FORMATS, Layout, schema_of
from tests.support.reading import FINE, START_METHODS, ids_without_catalog, in_child, local, numbered, read_tasks

needs_fork = pytest.mark.skipif("fork" not in START_METHODS, reason="This platform cannot fork")


@pytest.fixture
def mixed(create):
    """A table with files of every format and deletes of every kind, and the ids above 0 that it holds."""
    writer = create(schema_of(id="long", text="string"), version=3)
    files = [writer.data_file(numbered(10 * n + 10, 10 * n), Layout(name, 4)) for n, name in enumerate(FORMATS)]
    writer.append(*files)
    writer.delete(*writer.deletion_vectors({files[0]: [1], files[1]: [2]}))
    writer.delete(writer.position_deletes({files[2]: [3]}, Layout("avro")))
    writer.delete(writer.equality_deletes({"id": [4, 14, 24]}, Layout("orc")))
    return writer.table, sorted({*range(1, 30)} - {1, 12, 23, 4, 14, 24})


@pytest.mark.parametrize("method", START_METHODS)
def test_a_child_reads_tasks_without_catalog_or_metadata(mixed, tmp_path, method):
    table, expected = mixed
    plan = plan_scan(table.scan(row_filter="id > 0"), **FINE)
    assert plan.to_arrow().num_rows == len(expected)  # The parent has used its threads before it forks.
    tasks = list(plan.tasks)
    for path in [tmp_path / "catalog.db", *local(table.metadata_location).parent.iterdir()]:
        path.unlink()
    assert sorted(row["id"] for row in in_child(method, read_tasks, plan.reader, tasks)) == expected


@needs_fork
def test_a_forked_child_plans_a_table_after_its_parent_planned_another(mixed, writer):
    table, expected = mixed
    writer.append(writer.data_file(numbered(3), Layout("avro")), numbered(4, 3))
    writer.append(numbered(5, 4))
    assert ids_without_catalog(writer.table.metadata_location) == [1, 2, 3, 4]
    assert in_child("fork", ids_without_catalog, table.metadata_location) == expected


@needs_fork
def test_a_child_forked_in_the_middle_of_a_read(mixed):
    table, expected = mixed
    with plan_scan(table.scan(), **FINE).to_arrow_batch_reader() as unfinished:
        unfinished.read_next_batch()
        assert in_child("fork", ids_without_catalog, table.metadata_location) == expected


@needs_fork
def test_an_error_in_a_child_reaches_the_parent(writer):
    writer.append(file := writer.data_file(numbered(3)))
    plan = plan_scan(writer.table.scan())
    local(file).unlink()
    with pytest.raises(UnreadableFileError) as caught:
        in_child("fork", read_tasks, plan.reader, list(plan.tasks))
    assert caught.value.path == file.file_path


def test_threads_share_one_reader(mixed):
    table, expected = mixed
    plan = plan_scan(table.scan(row_filter="id > 0"), **FINE)
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda _: read_tasks(plan.reader, plan.tasks), range(8)))
    assert [sorted(row["id"] for row in found) for found in results] == [expected] * 8


def test_pickles_grow_with_neither_history_nor_use(writer):
    def sizes():
        plan = plan_scan(writer.table.scan(row_filter="id >= 0"), split_size=1, open_file_cost=0)
        plan.to_arrow()
        return len(pickle.dumps(plan.reader)), len(pickle.dumps(plan.tasks[0]))

    writer.append(numbered(10))
    young = sizes()
    for _ in range(20):
        writer.append(numbered(10))
    assert sizes() == pytest.approx(young, abs=32)
    assert max(young) < 4096


def finish(plan):
    plan.to_arrow()


def close_early(plan):
    with plan.to_arrow_batch_reader() as reader:
        reader.read_next_batch()


def drop_early(plan):
    plan.to_arrow_batch_reader().read_next_batch()


def never_start(plan):
    plan.__arrow_c_stream__()


def drop_a_task_early(plan):
    plan.reader.read(plan.tasks[0]).read_next_batch()


@pytest.mark.parametrize("use", [finish, close_early, drop_early, never_start, drop_a_task_early])
def test_a_read_leaves_no_thread_behind(writer, use):
    writer.append(*(writer.data_file(numbered(200), Layout(group_rows=5)) for _ in range(5)))
    plan = plan_scan(writer.table.scan(), split_size=2000, open_file_cost=0)
    before = set(threading.enumerate())
    use(plan)
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
    assert set(threading.enumerate()) <= before
