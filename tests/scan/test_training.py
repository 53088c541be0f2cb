"""Shards of equal rows, orders for epochs, and resuming."""

import pickle
import subprocess
import sys

import pytest

from pyiceberg_planutil import plan_scan
from testbed.tables import Layout, schema_of
from tests.support.reading import FINE, local, numbered, read_tasks


def ids(plan):
    """Give a plan's ids in order, once workers and the count agree with them."""
    found = plan.to_arrow()["id"].to_pylist()
    assert [row["id"] for row in read_tasks(*pickle.loads(pickle.dumps((plan.reader, plan.tasks))))] == found
    assert plan.count() == len(found)
    assert plan.known_count() in (None, len(found))
    return found


@pytest.fixture
def mixed(create):
    """A table of all formats and kinds of delete, and its live ids."""
    writer = create(schema_of(id="long", text="string"), version=3)
    layouts = [Layout("parquet", 7), Layout("orc", 6), Layout("avro", 5), Layout(), Layout()]
    files = [writer.data_file(numbered(20 * at + 20, 20 * at), layout) for at, layout in enumerate(layouts)]
    writer.append(*files)
    writer.delete(writer.position_deletes({files[0]: [0, 8]}), *writer.deletion_vectors({files[3]: [1, 2]}))
    writer.delete(writer.equality_deletes({"id": [25, 45]}))
    return writer.table, set(range(100)) - {0, 8, 61, 62, 25, 45}


@pytest.mark.parametrize("settings", [{}, FINE], ids=["whole files", "splits"])
@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(("count", "least"), [(1, 0), (3, 0), (7, 11), (4, 97)])
def test_equal_shards_are_disjoint_and_lack_only_the_remainder(mixed, settings, seed, count, least):
    table, live = mixed
    plan, live = plan_scan(table.scan(f"id >= {least}"), **settings), {number for number in live if number >= least}
    shards = [ids(plan.shard(index, count, equal=True, seed=seed)) for index in range(count)]
    assert [len(shard) for shard in shards] == [len(live) // count] * count
    assert len(set().union(*shards) & live) == len(live) // count * count


@pytest.mark.parametrize("settings", [{}, FINE], ids=["whole files", "splits"])
def test_skipping_gives_the_rest_in_order(mixed, settings):
    whole = plan_scan(mixed[0].scan("id != 33"), **settings)
    for plan in whole, whole.shard(1, 2, equal=True, seed=3), whole.narrow(limit=50):
        all_ids = plan.to_arrow()["id"].to_pylist()
        for rows in 0, 1, 18, 41, len(all_ids), 1000:
            assert ids(plan.skip(rows)) == all_ids[rows:]
        assert ids(plan.skip(5).skip(20)) == all_ids[25:]


def test_a_shard_keeps_its_rows_under_further_shards_and_filters(mixed):
    rank = plan_scan(mixed[0].scan(limit=81)).shard(1, 2, equal=True, seed=5)
    own = ids(rank)
    assert len(own) == 40
    assert sorted(number for worker in range(4) for number in ids(rank.shard(worker, 4, equal=True))) == sorted(own)
    rank = plan_scan(mixed[0].scan()).shard(1, 2, equal=True)
    assert ids(rank.narrow("id < 70")) == [number for number in ids(rank) if number < 70]


def test_what_the_metadata_can_count_is_not_opened(writer):
    files = [writer.data_file(numbered(at + 10, at), Layout(group_rows=5)) for at in range(0, 40, 10)]
    writer.append(*files)
    for file in files[:2]:
        local(file).unlink()
    assert sorted(ids(plan_scan(writer.table.scan(), **FINE).shard(2, 3, equal=True))) == list(range(26, 39))
    for plan in plan_scan(writer.table.scan()), plan_scan(writer.table.scan(), lookback=100, **FINE):
        assert ids(plan.skip(23)) == list(range(23, 40))


@pytest.mark.parametrize("equal", [False, True])
def test_a_seed_deals_and_orders_in_its_own_way_in_every_process(writer, equal):
    writer.append(*(numbered(at + 5, at) for at in range(0, 60, 5)))
    plan = plan_scan(writer.table.scan(), parallelism=6)
    epochs = [[ids(plan.shard(index, 2, equal=equal, seed=seed)) for index in range(2)] for seed in range(3)]
    assert all(sorted(first + second) == list(range(60)) for first, second in epochs)
    assert len({frozenset(first) for first, _ in epochs}) == 3
    script = (
        "import sys; from pyiceberg.table import StaticTable; from pyiceberg_planutil import plan_scan;"
        "plan = plan_scan(StaticTable.from_metadata(sys.argv[1]).scan(), parallelism=6);"
        f"print(plan.shard(0, 2, equal={equal}, seed=2).to_arrow()['id'].to_pylist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, writer.table.metadata_location], text=True)
    assert printed.strip() == str(epochs[2][0])


def test_one_row_group_is_cut_and_dealt_anew_by_each_seed(writer):
    writer.append(numbered(1000))
    plan = plan_scan(writer.table.scan())
    assert [ids(plan.shard(index, 4, equal=True)) for index in range(4)] == [
        list(range(at, at + 250)) for at in range(0, 1000, 250)
    ]
    assert ids(plan.shard(0, 4, equal=True, seed=0)) != ids(plan.shard(0, 4, equal=True, seed=1))


@pytest.mark.parametrize("seed", [None, 1])
def test_a_later_shard_does_not_count_again(writer, seed):
    files = [writer.data_file({"id": [0, number]}) for number in range(1, 5)]
    writer.append(*files)
    plan = plan_scan(writer.table.scan("id > 0"))
    first = [plan.shard(index, 2, equal=True, seed=seed).tasks for index in range(2)]
    copied = pickle.loads(pickle.dumps(plan))
    assert [copied.shard(index, 2, equal=True, seed=seed).tasks for index in range(2)] == first
    for file in files:
        local(file.file_path).unlink()
    assert [plan.shard(index, 2, equal=True, seed=seed).tasks for index in range(2)] == first
