"""`parallelism`, `weigh`, `group_by` and `shard`."""

import random
from collections import Counter
from itertools import accumulate

import pytest

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.core.balance import worker_loads
from testbed.tables import ContentFile, Layout, schema_of

MIB = 2**20


def file(name, *row_groups, **recorded):
    *offsets, size = accumulate(row_groups, initial=0)
    return ContentFile(f"{name}.parquet", 1000, size, split_offsets=offsets, **recorded)


def skewed(writer):
    """A few huge files, some middling and many small. Returns the weights of the row groups."""
    rng = random.Random(7)
    shapes = [[rng.randint(20, 120) * MIB for _ in range(groups)] for groups in [300, 80, 40, *[2] * 60]]
    shapes += [[rng.randint(1, 30 * MIB)] for _ in range(500)]
    rng.shuffle(shapes)
    writer.append(*(file(number, *shape) for number, shape in enumerate(shapes)))
    return [max(size, 4 * MIB) for shape in shapes for size in shape]


def covered(tasks):
    return sum((Counter({split.path: split.length}) for task in tasks for split in task.splits), Counter())


@pytest.mark.parametrize("workers", [1, 2, 7, 64, 200, 1000])
def test_the_last_worker_finishes_within_five_percent_of_the_bound(writer, workers):
    pieces = skewed(writer)
    plan = plan_scan(writer.table.scan(), parallelism=workers)
    weights = [task.weight for task in plan.tasks]
    assert weights == sorted(weights, reverse=True)
    assert len(weights) >= workers
    assert max(worker_loads(weights, workers)) <= 1.05 * max(sum(pieces) / workers, *pieces)
    assert covered(plan.tasks) == covered(plan_scan(writer.table.scan()).tasks)


def test_pieces_that_the_greedy_rule_shares_badly_are_still_shared_evenly(writer):
    writer.append(*(file(number, size * 10 * MIB) for number, size in enumerate([2, 3, 2, 3, 2])))
    assert [task.weight // MIB for task in plan_scan(writer.table.scan(), parallelism=2).tasks] == [60, 60]


def test_pieces_too_coarse_to_share_evenly_do_no_worse_than_the_greedy_rule(writer):
    sizes = [32, 22, 33, 34, 6, 27, 20, 26, 19]
    writer.append(*(file(number, size * MIB) for number, size in enumerate(sizes)))
    weights = [task.weight // MIB for task in plan_scan(writer.table.scan(), parallelism=3).tasks]
    assert max(worker_loads(weights, 3)) <= max(worker_loads(sorted(sizes, reverse=True), 3))


def test_a_file_without_offsets_is_tiled_finely_enough_for_the_workers(writer):
    writer.append(ContentFile("a.avro", 1000, 128 * MIB, "AVRO"))
    assert [task.size_bytes for task in plan_scan(writer.table.scan(), parallelism=4).tasks] == [32 * MIB] * 4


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
