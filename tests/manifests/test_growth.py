"""Plans stay small, and keep their meaning, when files, deletes and row groups are many."""

import json
import pickle
import random
import tracemalloc
from dataclasses import asdict, replace

import pytest
from pyiceberg.conversions import to_bytes
from pyiceberg.types import LongType

from pyiceberg_planutil import plan_scan
from testbed.manifests import EQUALITY_DELETES, POSITION_DELETES
from testbed.tables import ContentFile, Layout
from tests.support.reading import FINE, numbered, read_tasks

PATH = 2147483546


def with_ids(file, low, high, nulls=0):
    lower, upper = ({1: to_bytes(LongType(), bound)} for bound in (low, high))
    return replace(file, lower_bounds=lower, upper_bounds=upper, null_value_counts={1: int(nulls)})


def deletes_by_file(plan):
    splits = (split for task in plan.tasks for split in task.splits)
    return {split.path: {delete.file_path for delete in split.task.delete_files} for split in splits}


def test_a_position_delete_file_goes_to_the_paths_within_its_bounds(writer):
    paths = [f"data/{number:04}.parquet" for number in range(1000)]
    writer.append(*(ContentFile(path, 9, 99) for path in paths))
    bounds = [({PATH: paths[at].encode()}, {PATH: paths[at + 1].encode()}) for at in range(0, 1000, 2)]
    delete = ContentFile("", 2, 9, content=POSITION_DELETES)
    writer.delete(
        *(replace(delete, file_path=f"d{n}", lower_bounds=a, upper_bounds=b) for n, (a, b) in enumerate(bounds))
    )
    assert deletes_by_file(plan_scan(writer.table.scan())) == {path: {f"d{n // 2}"} for n, path in enumerate(paths)}


def test_many_equality_deletes_go_where_sequence_numbers_bounds_and_nulls_allow(writer):
    rng, data, expected = random.Random(0), [], {}
    for commit in range(4):
        keys = [(low := rng.randrange(1000), low + rng.choice([5, 50, 900]), rng.random() < 0.1) for _ in range(300)]
        delete = ContentFile("", 2, 7, content=EQUALITY_DELETES, equality_ids=[1])
        deletes = {f"d{commit}-{n}": key for n, key in enumerate(keys[:150])}
        for path, (low, high, nulls) in data:
            expected[path] |= {d for d, (a, b, null) in deletes.items() if (a <= high and low <= b) or (null and nulls)}
        data += (new := [(f"f{commit}-{n}", key) for n, key in enumerate(keys[150:])])
        expected |= {path: set() for path, _ in new}
        files = [with_ids(ContentFile(path, 9, 99), *key) for path, key in new]
        writer.commit("overwrite", files + [with_ids(replace(delete, file_path=d), *key) for d, key in deletes.items()])
    plan = plan_scan(writer.table.scan(), open_file_cost=0)
    assert deletes_by_file(plan) == expected
    assert sum(task.weight for task in plan.tasks) == sum(99 + 7 * len(deletes) for deletes in expected.values())
    assert plan.report.equality_delete_files == len(set().union(*expected.values()))


def test_equality_deletes_that_apply_to_every_file_take_memory_for_their_sum(writer):
    writer.append(*(ContentFile(f"f{number}", 9, 99) for number in range(2000)))
    writer.delete(*(ContentFile(f"d{n}", 1, 9, content=EQUALITY_DELETES, equality_ids=[1]) for n in range(2000)))
    tracemalloc.start()
    try:
        plan = plan_scan(writer.table.scan())
        assert {len(split.task.delete_files) for task in plan.tasks for split in task.splits} == {2000}
        assert tracemalloc.get_traced_memory()[1] < 2000 * 2000 * 4
    finally:
        tracemalloc.stop()
    assert plan.report.equality_delete_files == 2000


def test_a_tasks_pickle_does_not_grow_with_its_files_row_groups(create, writer):
    sizes = []
    for groups in 20, 2000:
        writer = create(writer.table.schema())
        writer.append(ContentFile("a.parquet", 9, 10**6, split_offsets=list(range(4, 4 + 100 * groups, 100))))
        sizes.append(len(pickle.dumps(plan_scan(writer.table.scan(), split_size=1000, open_file_cost=0).tasks[0])))
    assert sizes[0] == sizes[1]


def test_a_pickled_plan_knows_its_files(writer):
    writer.append(writer.data_file(numbered(100), Layout(group_rows=10)))
    plan = plan_scan(writer.table.scan(), **FINE)
    copy = pickle.loads(pickle.dumps(plan))
    assert copy.tasks == plan.tasks
    assert (len(copy.tasks), copy.report.result_data_files, copy.report.total_records) == (10, 1, 100)
    assert copy.known_count() == plan.known_count([pickle.loads(pickle.dumps(task)) for task in plan.tasks]) == 100
    assert copy.known_count(copy.tasks[1:]) is None
    assert read_tasks(copy.reader, copy.tasks) == numbered(100).to_pylist()


def test_a_task_is_a_plain_dataclass_and_a_split_is_no_tuple(writer):
    writer.append(ContentFile("a.parquet", 9, 99))
    [task] = plan_scan(writer.table.scan(), open_file_cost=0).tasks
    split = {"path": "a.parquet", "start": 0, "length": 99, "weight": 99}
    assert json.loads(json.dumps(asdict(task))) == {"splits": [split], "grouping_key": None, "weight": 99}
    with pytest.raises(TypeError):
        len(task.splits[0])
    for immutable in (task, task.splits[0]):
        with pytest.raises(AttributeError):
            immutable.weight = 1
