"""Two Ray nodes, one of which is killed in the middle of planning, of a read and of a compaction.

Each test starts its own cluster, so this file must run before any that holds the shared `ray` fixture.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import ray
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.manifests import ranges
from pyiceberg_planutil.ray import RayExecutor, read_iceberg
from testbed.ray import local_cluster
from testbed.tables import TableWriter, schema_of, sqlite_catalog

DAYS, FILES_A_DAY, ROWS_A_FILE = 6, 3, 100
LIVE = [number for number in range(DAYS * FILES_A_DAY * ROWS_A_FILE) if number != 7]


@pytest.fixture
def cluster():
    with local_cluster(nodes=2) as started:
        yield started


@pytest.fixture
def table(tmp_path):
    writer = TableWriter.create(sqlite_catalog(tmp_path), schema_of(id="long", day="int"), partition_by=["day"])
    for file in range(DAYS * FILES_A_DAY):
        ids = range(file * ROWS_A_FILE, (file + 1) * ROWS_A_FILE)
        writer.append({"id": ids, "day": [file % DAYS] * ROWS_A_FILE})
    writer.delete(writer.equality_deletes({"id": [7]}))
    return writer.table


@contextmanager
def losing_a_node(cluster, table, suffix):
    """Kill the second node when one of its workers opens a second file with a suffix. Until then the other's wait."""

    @ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.01})
    class Events:
        def __init__(self):
            self._events = {"reached": asyncio.Event(), "killed": asyncio.Event()}
            self._opened = 0

        async def count_opened(self):
            self._opened += 1
            return self._opened

        async def set(self, name):
            self._events[name].set()

        async def wait(self, name):
            await self._events[name].wait()

    [node], events = cluster.worker_nodes, Events.remote()
    doomed = node.node_id

    class Stalling(PyArrowFileIO):
        def new_input(self, location):
            context = ray.get_runtime_context()
            if location.endswith(suffix) and context.worker.mode == ray.WORKER_MODE:
                if context.get_node_id() != doomed:
                    events.wait.remote("killed").future().result()  # `ray.get` would give the CPU to another task
                elif events.count_opened.remote().future().result() > 1:
                    events.set.remote("reached")
                    threading.Event().wait()
            return super().new_input(location)

    def kill():
        try:
            ray.get(events.wait.remote("reached"), timeout=120)
            cluster.remove_node(node, allow_graceful=False)
        finally:
            events.set.remote("killed")

    table.io = Stalling(table.io.properties)
    with ThreadPoolExecutor(1) as thread:
        killing = thread.submit(kill)
        yield
        killing.result()
    table.io = PyArrowFileIO(table.io.properties)


def ids(table):
    return sorted(plan_scan(table.scan()).to_arrow()["id"].to_pylist())


def test_planning(cluster, table, monkeypatch):
    monkeypatch.setattr(ranges, "_GROUP_BYTES", 1)
    with losing_a_node(cluster, table, "-m0.avro"), RayExecutor() as executor:
        plan = plan_scan(table.incremental_append_scan(), executor=executor)
    assert plan.tasks == plan_scan(table.incremental_append_scan()).tasks
    assert plan.report.result_data_files == DAYS * FILES_A_DAY


def test_reading(cluster, table):
    with losing_a_node(cluster, table, ".parquet"):
        rows = read_iceberg(table, parallelism=DAYS).take_all()
    assert sorted(row["id"] for row in rows) == LIVE


def test_compacting(cluster, table):
    with losing_a_node(cluster, table, ".parquet"), RayExecutor() as executor:
        plan_compaction(table, rewrite_all=True).run(executor)
    assert ids(table.refresh()) == LIVE
    assert plan_scan(table.scan()).report.result_data_files == DAYS
