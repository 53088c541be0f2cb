"""Ray Data, and Daft's Ray runner, on a cluster of two nodes."""

import os
import pickle
import random
import signal
import threading
from inspect import signature

import daft.pickle
import pyarrow as pa
import pytest
import ray
from pyiceberg.expressions import In
from ray.data import DataContext
from ray.data.expressions import col, lit

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, UnreadableFileError, plan_changes, plan_scan
from pyiceberg_planutil.daft import workers as daft_workers
from pyiceberg_planutil.daft.source import _task_arguments
from pyiceberg_planutil.pushdown.source import Source
from pyiceberg_planutil.ray import RayExecutor, executor, read_iceberg
from pyiceberg_planutil.ray.source import IcebergDatasource
from testbed.manifests import read_manifest_list
from testbed.ray import local_cluster
from testbed.tables import Layout, schema_of
from tests.support.changes import listed, with_each_kind_of_commit
from tests.support.engines import manifest_for_each_partition, python, watch_manifests, with_deletes
from tests.support.manual import ROOT, code_in, sample_table
from tests.support.planning import described, with_many_manifests
from tests.support.random_filters import awkward_table, random_filter
from tests.support.ray import ray_is_nan
from tests.support.reading import FINE, local, numbered
from tests.support.writing import ids_written_as_advised


@pytest.fixture(scope="module", autouse=True)
def cluster():
    """Starting Ray takes longer than all the tests, so they share it."""
    with local_cluster(nodes=2) as started:
        yield started


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(DataContext.get_current(), "target_max_block_size", 2**20)


def blocks(dataset):
    return list(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))


def ids(dataset):
    return sorted(number for block in blocks(dataset) for number in block["id"].to_pylist())


def test_a_plan_of_changes(writer):
    expected = with_each_kind_of_commit(writer)
    dataset = read_iceberg(pickle.loads(pickle.dumps(plan_changes(writer.table, row_filter="id > 0", **FINE))))
    assert (listed(pa.concat_tables(blocks(dataset))), dataset.count()) == (expected, len(expected))
    assert ids(dataset.filter(expr=col("_change_type") == "DELETE").select_columns(["id"])) == [2, 3, 4, 5]


def test_each_row_comes_once_from_two_nodes(create):
    def tag(block):
        return block.append_column("node", pa.repeat(ray.get_runtime_context().get_node_id(), len(block)))

    table, live = with_deletes(create)
    rows = pa.concat_tables(blocks(read_iceberg(table, **FINE).map_batches(tag, batch_format="pyarrow")))
    assert sorted(rows["id"].to_pylist()) == live
    assert len(rows["node"].unique()) == 2


def test_a_worker_killed_in_the_middle_of_a_task_loses_and_repeats_nothing(create, tmp_path, small_blocks):
    def die_once_halfway(block):
        if 20_000 in block["id"].to_pylist() and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    killed, writer = tmp_path / "killed", create(schema_of(id="long", text="string"))
    writer.append(writer.data_file({"id": range(30_000), "text": ["x" * 500] * 30_000}, Layout(group_rows=1000)))
    dataset = read_iceberg(writer.table, parallelism=1)
    dataset = dataset.map_batches(die_once_halfway, batch_format="pyarrow", batch_size=None)
    assert ids(dataset) == list(range(30_000))
    assert killed.exists()
    assert "ReadIceberg->MapBatches(die_once_halfway)" in dataset.stats()


def test_no_manifest_is_opened_until_the_dataset_runs_and_then_only_one(create, monkeypatch):
    table = manifest_for_each_partition(create, 100).table
    opened = watch_manifests(monkeypatch)
    dataset = read_iceberg(table).filter(expr=col("part") == 7).with_column("twice", 2 * col("id"))
    dataset = dataset.drop_columns(["part"])
    assert dataset.schema().names == ["id", "twice"]
    assert opened == []
    assert dataset.take_all() == [{"id": 14, "twice": 28}, {"id": 15, "twice": 30}]
    assert len(opened) == 1


def test_a_plan_made_on_the_cluster_is_the_same(create, monkeypatch):
    scan, opened = with_many_manifests(create).scan("id > 5"), watch_manifests(monkeypatch)
    with RayExecutor(num_cpus=0.5) as on_ray:
        plan = plan_scan(scan, executor=on_ray, **FINE)
    assert opened == []
    assert described(plan) == described(plan_scan(scan, **FINE))


def test_the_executor_raises_a_workers_error_as_it_was(writer):
    [manifest] = read_manifest_list(writer.table, writer.append(numbered(1)))
    local(manifest["manifest_path"]).unlink()
    with pytest.raises(UnreadableFileError) as raised:
        plan_scan(writer.table.scan(), executor=RayExecutor())
    assert (type(raised.value), raised.value.path) == (UnreadableFileError, manifest["manifest_path"])
    with pytest.raises(TypeError, match="serialize"):
        RayExecutor().submit(id, threading.Lock()).result()


def test_the_executor_runs_every_call_that_is_not_cancelled(tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    on_ray = RayExecutor(resources={"node:__internal_head__": 0.01})  # which has one CPU
    first = on_ray.submit(gate.read_text)
    others = [on_ray.submit((tmp_path / str(number)).touch) for number in range(12)]
    queued = [future for future in others if not future.running()]
    cancelled = [future for future in queued[1::2] if future.cancel()]
    assert not first.cancel()
    gate.write_text("open")
    on_ray.shutdown()
    assert first.result() == "open"
    assert cancelled
    assert [(tmp_path / str(number)).exists() for number in range(12)] == [f not in cancelled for f in others]
    with pytest.raises(RuntimeError, match="after shutdown"):
        on_ray.submit(int)


@pytest.mark.parametrize(("least_bytes", "free_cpus", "here"), [(1, 9, False), (2**20, 9, True), (1, 1, True)])
def test_manifests_are_read_on_the_cluster_where_that_pays(writer, monkeypatch, least_bytes, free_cpus, here):
    writer.append(numbered(3))
    monkeypatch.setattr(executor, "_MANIFEST_BYTES_THAT_PAY", least_bytes)
    monkeypatch.setattr(ray, "available_resources", lambda: {"CPU": free_cpus})
    opened = watch_manifests(monkeypatch)
    assert ids(read_iceberg(writer.table).filter(expr=col("id") > 0)) == [1, 2]
    assert bool(opened) == here


def test_filters_and_columns_apply_to_tables_scans_and_plans(create):
    table, _ = with_deletes(create)
    for source in (table, table.scan("id >= 100"), plan_scan(table.scan("id >= 100"))):
        dataset = read_iceberg(source).filter(expr=col("id") > 148).filter(expr=col("id") * 2 < 304)
        assert sorted(row["text"] for row in dataset.select_columns(["text"]).take_all()) == ["row 149", "row 151"]
    assert blocks(read_iceberg(table).select_columns(["text", "id"]))[0].column_names == ["text", "id"]


def test_random_filters_give_the_same_rows_with_and_without_pushdown(create):
    rng = random.Random(1)
    table = awkward_table(create, rng)
    in_memory, valid = read_iceberg(table, parallelism=1).materialize(), 0
    assert blocks(in_memory)[0].schema == plan_scan(table.scan()).schema
    while valid < 8:
        try:
            expr = random_filter(rng, col, lit, [ray_is_nan(col("double_col"))])
            blocks(in_memory)[0].filter(expr.to_pyarrow())
        except (pa.ArrowException, TypeError):
            continue  # Ray cannot compare these types.
        assert ids(read_iceberg(table).filter(expr=expr)) == ids(in_memory.filter(expr=expr)), expr
        valid += 1


def test_a_missing_column_is_an_error(writer):
    writer.append(numbered(3))
    with pytest.raises(KeyError, match="nope"):
        read_iceberg(writer.table).select_columns(["nope"]).take_all()
    with pytest.raises(Exception, match='"text" does not exist'):
        read_iceberg(writer.table.scan(selected_fields=("id",))).filter(expr=col("text") == "a").take_all()


def test_counts(create):
    table, live = with_deletes(create)
    assert read_iceberg(table).count() == len(live)
    assert read_iceberg(table).filter(expr=col("id") < 10).count() == 9


def test_exact_counts_open_no_data_file(create):
    writer = manifest_for_each_partition(create, 3)
    for file in writer.live_files():
        local(file).unlink()
    assert read_iceberg(writer.table, **FINE).count() == 6
    assert read_iceberg(writer.table.scan("part < 2"), **FINE).count() == 4


def test_no_rows_still_have_a_schema(writer):
    empty = read_iceberg(writer.table)
    assert (empty.schema().names, empty.count(), empty.take_all()) == (["id", "text"], 0, [])
    writer.append(numbered(3))
    assert read_iceberg(writer.table).filter(expr=col("id") > 9).materialize().schema().names == ["id", "text"]
    assert empty.take_all() == []  # its snapshot is pinned


def test_limits(writer):
    writer.append(numbered(10), numbered(20, 10), numbered(30, 20))
    limited = read_iceberg(writer.table.scan(limit=15), **FINE)
    assert len(ids(limited)) == limited.count() == 15
    assert ids(limited.filter(expr=col("id") >= 20)) == []
    assert ids(read_iceberg(writer.table).filter(expr=col("id") >= 28).select_columns(["id"]).limit(2)) == [28, 29]


def test_tiny_files_make_few_blocks_and_a_large_one_many(create, small_blocks):
    tiny, large = (create(schema_of(id="long", text="string")) for _ in range(2))
    tiny.append(*(numbered(at + 1, at) for at in range(40)))
    assert [(len(block), block["id"].num_chunks) for block in blocks(read_iceberg(tiny.table))] == [(20, 1), (20, 1)]
    large.append({"id": range(20_000), "text": ["x" * 1000] * 20_000})
    assert max(block.nbytes for block in blocks(read_iceberg(large.table))) < 2 * 2**20


def test_a_long_filter_travels_in_no_task(writer):
    writer.append(numbered(100), numbered(200, 100))
    datasource = IcebergDatasource(Source(writer.table, {})).apply_predicate(col("id").is_in([*range(0, 20_000, 2)]))
    tasks = datasource.get_read_tasks(2, data_context=DataContext.get_current())
    assert sum(len(block) for task in tasks for block in task()) == 100
    assert max(len(ray.cloudpickle.dumps(task)) for task in tasks) < 5000


def test_a_dataset_can_run_in_another_process(create):
    table, live = with_deletes(create)
    both = read_iceberg(table).union(read_iceberg(plan_scan(table.scan())))
    [split] = both.filter(expr=col("id") < 10).streaming_split(1)
    assert ids(split) == sorted(2 * live[:9])


def test_ray_options_reach_the_read_tasks(create):
    table, _ = with_deletes(create)
    here = {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
    if "label_selector" not in signature(ray.data.read_datasource).parameters:  # in older releases
        here = {"ray_remote_args": here}
    assert "1 nodes used" in read_iceberg(table, ray_options=here, parallelism=8).materialize().stats()


def test_micro_batches(writer):
    writer.append(numbered(2), numbered(4, 2), numbered(6, 4))
    with MicroBatchPlanner(writer.table) as planner:
        datasets = (read_iceberg(batch.plan) for batch in planner.batches(limit=ReadLimit(max_files=2)))
        assert [ids(dataset.filter(expr=col("id") != 1)) for dataset in datasets] == [[0, 2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("read_with_ray", "Customer 42 spent 2960 in 100 of 10000 orders\n"),
        ("bucketed_join", "DE 74970\nFR 74980\nJP 74990\nUS 75000\n"),
        ("compact_with_ray", "4 groups: 8 files became 4, with 20000 rows\n"),
        ("write_with_ray", "10000 rows were copied, although a worker died\n"),
    ],
    ids=["read_with_ray", "bucketed_join", "compact_with_ray", "write_with_ray"],
)
def test_example(example, printed, cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    assert printed in python(f"examples/{example}.py")


def test_daft_on_the_ray_runner(cluster, monkeypatch):
    """A process can choose Daft's runner only once."""
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    monkeypatch.setenv("DAFT_RUNNER", "ray")
    monkeypatch.setenv("RAY_allow_out_of_band_object_ref_serialization", "0")  # Ray would never free such an object.
    assert "6 passed" in python("-m", "pytest", "-q", "tests/daft/test_daft.py::TestOnAnyRunner")


def test_on_dafts_ray_runner_neither_the_reader_nor_a_long_filter_travels_in_a_task(writer, monkeypatch):
    writer.append(numbered(100))
    plan = plan_scan(writer.table.scan(In("id", range(0, 20_000, 2))))
    monkeypatch.setattr("daft.get_or_infer_runner_type", lambda: "ray")
    pickled = daft.pickle.dumps(_task_arguments(plan.reader)(plan.tasks[0]))
    assert len(pickled) < 5000
    assert sum(map(len, daft_workers.rows(*daft.pickle.loads(pickled)))) == 50


def test_to_ray_and_equal_shards(writer):
    writer.append(writer.data_file(numbered(30), Layout(group_rows=8)))
    plan = plan_scan(writer.table.scan("id != 3"))
    assert plan.to_ray().take_all() == writer.table.scan("id != 3").to_ray().take_all()
    shard = read_iceberg(plan.shard(1, 3, equal=True))
    assert (shard.count(), sorted(row["id"] for row in shard.take_all())) == (9, list(range(10, 19)))


def test_the_manuals_code_runs(create, tmp_path, cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    monkeypatch.setenv("DAFT_RUNNER", "native")
    program = [
        f"import os; os.chdir({str(tmp_path)!r})",
        "from pyiceberg.table import StaticTable",
        f"table = StaticTable.from_metadata({sample_table(create).metadata_location!r})",
        *code_in(ROOT / "docs/engines.md"),
        "print('counts', dataset.count(), frame.count_rows(), plan.count())",
    ]
    assert "counts 2 2 2" in python("-c", "\n".join(program))
    assert list(tmp_path.glob("out/*/0/*.parquet"))


def test_a_writer_shows_how_to_stream_a_dataset(writer):
    rows = ray.data.range(8, override_num_blocks=4).filter(expr=col("id") > 2)
    assert ids_written_as_advised(writer.table, rows) == [3, 4, 5, 6, 7]
