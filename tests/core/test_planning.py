import pickle
from itertools import count, islice, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from more_itertools import map_reduce
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import FileScanTask

from pyiceberg_planutil import (
    FileSplit,
    LimitExceededError,
    adjust_split_size,
    iter_scan_tasks,
    merge_splits,
    plan_scan_tasks,
    split_task,
)
from pyiceberg_planutil.reader.formats.base import owned_range

MIB = 2**20


def file(path, size, **fields):
    fields = {"file_format": FileFormat.PARQUET, "record_count": 100} | fields
    return DataFile.from_args(3, file_path=path, file_size_in_bytes=size, **fields)


def task(size, offsets=None, path="a", deletes=(), **fields):
    return FileScanTask(file(path, size, split_offsets=offsets, **fields), set(deletes))


def ranges(splits):
    return [(split.start, split.length) for split in splits]


offsets = st.none() | st.lists(st.integers(-5, 120), max_size=6) | st.sets(st.integers(0, 60)).map(sorted)
shapes = st.tuples(st.integers(0, 100), offsets)
tables = st.lists(shapes, max_size=8).map(lambda all: [task(*shape, path=str(n)) for n, shape in enumerate(all)])
settings = st.tuples(st.integers(1, 80), st.integers(1, 4), st.integers(0, 20))


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        ([4, 10, 90], [(4, 6), (10, 80), (90, 10)]),
        *((bad, [(0, 40), (40, 40), (80, 20)]) for bad in (None, [], [10, 4], [4, 4], [4, 100], [-1, 4])),
    ],
)
def test_a_file_is_cut_at_usable_offsets_and_otherwise_tiled(offsets, expected):
    assert ranges(split_task(task(100, offsets), 40)) == expected


def test_an_unsplittable_format_stays_whole():
    assert ranges(split_task(task(100, [4, 50], file_format=FileFormat.PUFFIN), 10)) == [(0, 100)]


@given(shapes, st.integers(1, 120), st.integers(0, 300))
def test_splits_cover_a_file_and_each_byte_has_one_owner(shape, split_size, byte):
    splits = split_task(task(*shape), split_size)
    assert all(left.start + left.length == right.start for left, right in pairwise(splits))
    assert splits[-1].start + splits[-1].length == shape[0]
    assert sum(byte in owned_range(split.task.file, split.start, split.length) for split in splits) == 1


@given(tables, st.data())
def test_merging_keeps_the_bytes(files, data):
    splits = [split for one in files for split in split_task(one, 30)]
    chosen = data.draw(st.permutations(splits) | st.just(splits))
    merged = merge_splits(iter(chosen))

    def covered(splits):
        return [(split.path, byte) for split in splits for byte in range(split.start, split.start + split.length)]

    assert covered(merged) == covered(chosen)
    assert not any(a.path == b.path and a.start + a.length == b.start for a, b in pairwise(merged))


@given(tables, settings)
def test_a_plan_holds_every_byte_once_and_is_repeatable(files, settings):
    before = pickle.dumps(files)
    tasks = plan_scan_tasks(iter(files), *settings)
    assert tasks == list(iter_scan_tasks(iter(files), *settings)) == plan_scan_tasks(pickle.loads(before), *settings)
    assert pickle.dumps(files) == before
    by_path = map_reduce((split for one in tasks for split in one.splits), lambda split: split.path)
    for one in files:
        planned = sorted(by_path[one.file.file_path], key=lambda split: split.start)
        assert merge_splits(planned) == merge_splits(split_task(one, settings[0]))
        assert all(split.task is one for split in planned)
    assert all(one.weight <= settings[0] or len(one.splits) == 1 for one in tasks)


def test_the_open_cost_bounds_the_files_in_a_task():
    tasks = plan_scan_tasks(task(1024, path=str(n)) for n in range(320))
    assert [len(one.splits) for one in tasks] == [32] * 10


def test_deletes_add_weight_and_a_vector_counts_its_blob():
    positions = file("d", 30, content=DataFileContent.POSITION_DELETES)
    vector = file("v", 10**6, file_format=FileFormat.PUFFIN, content_size_in_bytes=7)
    [planned] = plan_scan_tasks([task(100, deletes=[positions, vector])], 1000, 1, 0)
    assert planned.weight == planned.size_bytes == 137
    assert plan_scan_tasks([task(100, deletes=[positions, vector])], 1000, 1, 50)[0].weight == 150


def test_rows_are_estimated_from_the_bytes_after_the_first_offset():
    assert [split.estimated_rows for split in split_task(task(104, [4, 29]), 1)] == [25, 75]


def test_the_lazy_form_reads_no_further_than_it_must():
    numbers = count()
    tasks = iter_scan_tasks((task(10, path=str(n)) for n in numbers), 10, 2, 0)
    assert len(list(islice(tasks, 3))) == 3
    assert next(numbers) == 5


def test_a_split_is_immutable_and_cannot_pass_for_a_file_scan_task():
    split = FileSplit(task(10), 0, 10)
    assert not any(hasattr(split, name) for name in ("file", "delete_files"))
    assert not isinstance(split, FileScanTask)
    for name in ("task", "path", "start", "length", "estimated_rows"):
        with pytest.raises(AttributeError):
            setattr(split, name, 1)


@pytest.mark.parametrize(
    ("scan_size", "parallelism", "split_size", "expected"),
    [(1024, 8, 128, 128), (1024, 16, 128, 64), (64, 100, 128, 16), (4, 100, 8, 8), (0, 2, 128, 16)],
)
def test_the_adaptive_size(scan_size, parallelism, split_size, expected):
    assert adjust_split_size(scan_size * MIB, parallelism, split_size * MIB) == expected * MIB


@pytest.mark.parametrize(
    "size", ["64MB", "64 MiB", "64mb", " 64 m ", "65536KB", "0.0625 GiB", "67108864", "67108864 B"]
)
def test_sizes_as_people_type_them(size):
    assert ranges(split_task(task(100 * MIB), size)) == [(0, 64 * MIB), (64 * MIB, 36 * MIB)]


@pytest.mark.parametrize("plan", [plan_scan_tasks, iter_scan_tasks])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"split_size": 0}, ValueError, "split_size must be at least 1: 0"),
        ({"split_size": "1,5GB"}, ValueError, "split_size must be a size such as .*: '1,5GB'"),
        ({"split_size": True}, TypeError, "split_size must be an integer: True"),
        ({"lookback": 0}, ValueError, "lookback must be at least 1: 0"),
        ({"open_file_cost": -1}, ValueError, "open_file_cost must be at least 0: -1"),
    ],
)
def test_bad_arguments_raise_at_the_call(plan, arguments, error, message):
    with pytest.raises(error, match=message):
        plan([], **arguments)


def test_too_many_splits_are_refused():
    with pytest.raises(LimitExceededError, match="cut a into 1,099,511,627,776 splits"):
        next(iter_scan_tasks([task(2**40)], split_size=1))
    with pytest.raises(LimitExceededError, match="cut the scan into 90,000,000 splits"):
        plan_scan_tasks([task(900_000, path=str(n)) for n in range(100)], split_size=1)
