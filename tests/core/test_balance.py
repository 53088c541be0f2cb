"""`parallelism`, `weigh`, `group_by` and `shard`."""

import random
from collections import Counter
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from more_itertools import map_reduce
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table import FileScanTask

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.core.balance import balanced, worker_loads
from pyiceberg_planutil.core.costs import Costs
from pyiceberg_planutil.core.files import Files
from pyiceberg_planutil.core.layout import Layout as FileLayout
from pyiceberg_planutil.core.planning import Rules
from testbed.tables import ContentFile, Layout, schema_of

MIB = 2**20


def file(name, *row_groups, rows=1000, file_format="PARQUET", **recorded):
    *offsets, size = accumulate(row_groups, initial=0)
    return ContentFile(f"{name}.parquet", rows, size, file_format, split_offsets=offsets, **recorded)


def skewed(writer, file_format="PARQUET"):
    """A few huge files, some middling and many small. Returns the sizes of the row groups."""
    rng = random.Random(7)
    shapes = [[rng.randint(20, 120) * MIB for _ in range(groups)] for groups in [300, 80, 40, *[2] * 60]]
    shapes += [[rng.randint(1, 30 * MIB)] for _ in range(500)]
    rng.shuffle(shapes)
    writer.append(*(file(n, *shape, rows=sum(shape) // 50, file_format=file_format) for n, shape in enumerate(shapes)))
    return [size for shape in shapes for size in shape]


def covered(tasks):
    return sum((Counter({split.path: split.length}) for task in tasks for split in task.splits), Counter())


def sizes(plan):
    return [task.size_bytes for task in plan.tasks]


@pytest.mark.parametrize("file_format", ["PARQUET", "ORC"])
@pytest.mark.parametrize("workers", [1, 2, 7, 64, 200, 1000])
def test_the_last_worker_finishes_near_the_bound(writer, workers, file_format):
    skewed(writer, file_format)
    plan = plan_scan(writer.table.scan(), parallelism=workers)
    weights = [task.weight for task in plan.tasks]
    assert weights == sorted(weights, reverse=True)
    assert len(weights) >= 0.9 * workers
    heaviest_stripe = 1.1 * 120 * MIB if file_format == "ORC" else 0
    assert max(worker_loads(weights, workers)) <= 1.08 * max(sum(weights) / workers, heaviest_stripe)
    assert covered(plan.tasks) == covered(plan_scan(writer.table.scan()).tasks)


def test_row_groups_stay_whole_where_they_are_fine_enough(writer):
    skewed(writer)
    for task in plan_scan(writer.table.scan(), parallelism=4).tasks:
        assert all(split.start in split.task.file.split_offsets for split in task.splits)


def test_workers_that_are_slower_than_expected_are_made_up_for(writer):
    writer.append(*(file(number, *[10 * MIB] * 8, rows=10**6) for number in range(8)))
    plan = plan_scan(writer.table.scan(), parallelism=8)
    slowness = {f"{number}.parquet": 1.5 if number < 2 else 1 for number in range(8)}
    times = [int(sum(split.weight * slowness[split.path] for split in task.splits)) for task in plan.tasks]
    assert max(worker_loads(times, 8)) <= 1.1 * sum(times) / 8


def test_stripes_too_coarse_to_share_evenly_do_no_worse_than_the_greedy_rule(writer):
    stripes = [32, 22, 33, 34, 6, 27, 20, 26, 19]
    writer.append(*(file(number, size * MIB, file_format="ORC") for number, size in enumerate(stripes)))
    loads = worker_loads(sizes(plan_scan(writer.table.scan(), parallelism=3)), 3)
    assert max(loads) <= max(worker_loads(sorted(stripes, reverse=True), 3)) * MIB


def test_a_file_without_offsets_is_shared_among_the_workers(writer):
    writer.append(ContentFile("a.avro", 1000, 128 * MIB, "AVRO"))
    loads = worker_loads(sizes(plan_scan(writer.table.scan(), parallelism=4)), 4)
    assert loads == pytest.approx([32 * MIB] * 4, rel=0.05)


def test_rows_cost_as_well_as_bytes(writer):
    writer.append(file("dense", 2 * MIB, rows=10**7, file_format="ORC"), file("plain", 20 * MIB, file_format="ORC"))
    heavier, _ = plan_scan(writer.table.scan(), parallelism=2).tasks
    assert [split.path for split in heavier.splits] == ["dense.parquet"]


def test_only_the_columns_that_are_read_cost(writer):
    writer.append(file("a", 100 * MIB, column_sizes={1: 1, 2: 99}))
    [narrow] = plan_scan(writer.table.scan(selected_fields=("id",)), parallelism=1).tasks
    assert narrow.weight == pytest.approx(MIB, rel=0.1)


def test_opening_a_file_costs_more_on_an_object_store_and_what_the_user_says(create):
    def weight(prefix, **settings):
        writer = create(schema_of(id="long"), name=f"t{len(prefix)}_{len(settings)}")
        writer.append(file(prefix, 1000))
        return plan_scan(writer.table.scan(), parallelism=1, **settings).tasks[0].weight

    assert 10 * weight("/local") < weight("s3://bucket/a") < 4 * MIB
    assert weight("/local", open_file_cost="8MB") == 8 * MIB


def test_deletes_cost(writer):
    plain, hit = (writer.data_file({"id": range(10_000)}) for _ in range(2))
    writer.append(plain, hit)
    writer.delete(writer.position_deletes({hit: range(0, 10_000, 3)}))
    heavier, lighter = plan_scan(writer.table.scan(), parallelism=2).tasks
    assert heavier.splits[0].path == hit.file_path
    assert heavier.weight > 1.5 * lighter.weight


def test_little_work_is_not_cut_for_many_workers(writer):
    writer.append(file("a", 30 * MIB, rows=10**6), file("b", MIB, rows=30_000))
    plan = plan_scan(writer.table.scan(), parallelism=10**12)
    assert 4 < len(plan.tasks) < 25
    assert sum(split.path == "b.parquet" for task in plan.tasks for split in task.splits) == 1


def test_a_read_with_a_limit_cuts_no_row_group(writer):
    writer.append(file("a", 30 * MIB, rows=10**6))
    assert len(plan_scan(writer.table.scan(limit=10), parallelism=8).tasks) == 1


ROW_GROUPS = st.lists(st.one_of(st.integers(1, 1000), st.integers(1, 300 * MIB)), min_size=1, max_size=6)


@st.composite
def odd_files(draw):
    """Files of any format and size, some with a layout, as the balancer gets them."""
    tasks, layouts = [], {}
    for number, row_groups in enumerate(draw(st.lists(ROW_GROUPS, min_size=1, max_size=8))):
        *offsets, size = accumulate(row_groups, initial=4)
        has_offsets = draw(st.booleans())
        data_file = DataFile.from_args(
            file_path=str(number),
            file_format=draw(st.sampled_from([FileFormat.PARQUET, FileFormat.ORC, FileFormat.AVRO])),
            record_count=draw(st.sampled_from([-1, 0, 10, 10**6, 10**9])),
            file_size_in_bytes=size,
            split_offsets=offsets if has_offsets else None,
        )
        tasks.append(FileScanTask(data_file))
        if draw(st.booleans()):
            edges = sorted({*offsets, size, *draw(st.lists(st.integers(4, size), max_size=4))})
            matching = [range(*pair) for pair in pairwise(edges) if draw(st.booleans())]
            layouts[number] = FileLayout(matching, has_offsets and draw(st.booleans()))
    keys = np.fromiter(((draw(st.integers(0, 2)),) for _ in tasks), object) if draw(st.booleans()) else None
    return replace(Files.of(tasks), layouts=layouts, keys=keys)


@given(odd_files(), st.integers(1, 70), st.sampled_from([MIB, 128 * MIB, 2**70]), st.booleans())
def test_the_splits_cover_each_file_once(files, workers, split_size, is_remote):
    tasks = balanced(files, Rules(split_size, 10, 0), workers, Costs(5, 2, 3, is_remote))
    by_path = map_reduce((split for task in tasks for split in task.splits), lambda split: int(split.path))
    assert len(by_path) == len(files)
    for number, splits in by_path.items():
        ranges = sorted((split.start, split.start + split.length) for split in splits)
        assert (ranges[0][0], ranges[-1][1]) == (files.first_bytes[number], files.sizes[number])
        assert all(start < end for start, end in ranges)
        assert all(end == start for (_, end), (start, _) in pairwise(ranges))
    if files.keys is not None:
        assert all(files.keys[int(split.path)] == task.grouping_key for task in tasks for split in task.splits)


def test_parallelism_on_nothing(writer):
    assert plan_scan(writer.table.scan(), parallelism=4).tasks == ()


def test_projected_weights_follow_the_columns_that_are_read(writer):
    writer.append(file("a", *[10 * MIB] * 100, column_sizes={1: 1, 2: 99}))

    def weights(**scan):
        return [task.weight // MIB for task in plan_scan(writer.table.scan(**scan), weigh="projected").tasks]

    assert weights(selected_fields=("id",)) == [10]
    assert weights(selected_fields=("id",), row_filter="text = 'a'") == weights() == [120] * 8 + [40]


def test_projected_weights_charge_the_open_cost_once_for_a_file(writer):
    writer.append(file("a", *[1000] * 320))
    assert len(plan_scan(writer.table.scan()).tasks) == 10
    assert [task.weight for task in plan_scan(writer.table.scan(), weigh="projected").tasks] == [4 * MIB]


@pytest.mark.parametrize("settings", [{}, {"parallelism": 3}])
def test_no_task_mixes_grouping_keys_across_specs_and_renames(create, settings):
    writer = create(schema_of(id="long", kind="string"), partition_by=["kind"])
    writer.append({"id": [1, 2, 3], "kind": ["a", "b", None]})
    with writer.table.update_spec() as update:
        update.add_field("id", "truncate[2]").rename_field("kind", "sort")
    writer.append({"id": [4, 6, 8], "kind": ["a", None, None]})

    plan = plan_scan(writer.table.scan(), group_by=["sort"], **settings)
    ids = Counter()
    for task in plan.tasks:
        rows = plan.reader.read(task).read_all().to_pylist()
        assert {(row["kind"],) for row in rows} == {task.grouping_key}
        ids[task.grouping_key] += len(rows)
    assert ids == {("a",): 2, ("b",): 1, (None,): 3}
    assert settings or len(plan.tasks) == 3


def test_nan_is_one_grouping_key(create):
    writer = create(schema_of(x="double"), partition_by=["x"])
    for _ in range(2):
        writer.append({"x": [float("nan")]})
    assert len(plan_scan(writer.table.scan(), group_by="x").tasks) == 1


def test_grouping_needs_the_field_in_every_surviving_files_spec(writer):
    writer.append({"id": [1], "text": ["a"]})
    with writer.table.update_spec() as update:
        update.add_identity("text")
    writer.append({"id": [2], "text": ["a"]})
    with pytest.raises(ValueError, match="'text': some files have partition spec 0, which lacks it"):
        plan_scan(writer.table.scan(), group_by=["text"])
    with pytest.raises(ValueError, match=r"partition fields \(text\): 'id'"):
        plan_scan(writer.table.scan(), group_by=["id"])
    assert [task.grouping_key for task in plan_scan(writer.table.scan("id = 2"), group_by=["text"]).tasks] == [("a",)]


def test_shards_are_disjoint_balanced_and_repeatable(writer):
    skewed(writer)
    plan = plan_scan(writer.table.scan())
    shards = [plan.shard(index, 5).tasks for index in range(5)]
    assert Counter(task for shard in shards for task in shard) == Counter(plan.tasks)
    totals = [sum(task.weight for task in shard) for shard in shards]
    assert max(totals) <= 1.02 * min(totals)
    assert plan_scan(writer.table.scan()).shard(3, 5).tasks == shards[3]


def test_shards_read_and_count_their_own_rows(writer):
    writer.append(writer.data_file({"id": range(100)}, Layout(group_rows=10)))
    shards = [plan_scan(writer.table.scan(), split_size=1).shard(index, 12) for index in range(12)]
    assert sorted(row for shard in shards for row in shard.to_arrow()["id"].to_pylist()) == list(range(100))
    assert sorted(shard.count() for shard in shards) == [0, 0] + [10] * 10


@pytest.mark.parametrize(("index", "count"), [(2, 2), (-1, 2), (0, 0)])
def test_a_shard_out_of_range_is_refused(writer, index, count):
    with pytest.raises(ValueError, match="must be"):
        plan_scan(writer.table.scan()).shard(index, count)
