"""A stream of changes, a sink and a compactor on S3 for 500 batches, with keys that expire, errors and resets."""

import gc
import logging
import mmap
import random
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pytest

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, append_once, plan_scan
from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.io import retries
from pyiceberg_planutil.io.catalogs import reloaded
from testbed.rest import RestServer
from testbed.s3 import WAREHOUSE, Keys, s3_properties, s3_server
from testbed.tables import TableWriter, schema_of, sqlite_catalog

ROUNDS = 20
BATCHES_A_ROUND = 25
WARM_UP_ROUNDS = 5
PROPERTIES = {
    "write.metadata.previous-versions-max": "2",
    # The sink commits without a break, so the compactor may have to wait for the end of a round.
    "commit.retry.num-retries": "100",
    "commit.retry.max-wait-ms": "1000",
}


class Usage(NamedTuple):
    memory: int
    threads: int
    handles: int

    @classmethod
    def now(cls):
        gc.collect()
        pa.default_memory_pool().release_unused()
        for thread in threading.enumerate():
            if thread.name == "planutil-worker":
                thread.join()
        process = Path("/proc/self")
        resident_pages = int((process / "statm").read_text().split()[1])
        threads, handles = (len(list((process / name).iterdir())) for name in ("task", "fd"))
        return cls(resident_pages * mmap.PAGESIZE, threads, handles)


@pytest.fixture
def s3(monkeypatch):
    """The server. Its clients do not retry by themselves, so every fault reaches this library."""
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0.005)
    with s3_server() as server:
        yield server


@pytest.fixture
def events(caplog):
    """Counts the library's log records by their event, and keeps none."""
    counts = Counter()
    handler, logger = logging.Handler(), logging.getLogger("pyiceberg_planutil")
    handler.emit = lambda record: counts.update([record.event])
    caplog.set_level(logging.INFO, logger.name)
    logger.addHandler(handler)
    logger.propagate = False
    yield counts
    logger.propagate = True
    logger.removeHandler(handler)


def write_round(source, numbers):
    """Commit a file for each batch but one, and then delete a row. Give the changes."""
    new = list(islice(numbers, BATCHES_A_ROUND - 1))
    source.table.refresh()
    source.append(*(source.data_file({"id": [number]}) for number in new))
    source.delete(source.equality_deletes({"id": new[:1]}))
    return [*((number, "INSERT") for number in new), (new[0], "DELETE")]


def expire_old_snapshots(table, keep):
    old = sorted(table.refresh().snapshots(), key=lambda snapshot: snapshot.sequence_number)[:-keep]
    if old:
        table.maintenance.expire_snapshots().by_ids([snapshot.snapshot_id for snapshot in old]).commit()


def compact(*tables):
    return [plan_compaction(reloaded(table), min_input_files=2).run() for table in tables]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.timeout(900)
def test_rows_are_exact_and_resources_stay_flat(s3, events, tmp_path):
    storage, keys, chance = s3_properties(s3.endpoint(), "fsspec"), Keys(s3), random.Random(1)
    with (
        sqlite_catalog(tmp_path, warehouse=WAREHOUSE, **storage) as catalog,
        RestServer(catalog, planning=None, table_credentials=keys) as server,
        ThreadPoolExecutor(1) as compactor,
    ):
        source = TableWriter.create(catalog, schema_of(id="long"), properties=PROPERTIES)
        sink = TableWriter.create(catalog, schema_of(id="long", change="string"), properties=PROPERTIES)
        source.table.io.get_fs("s3").call_s3("create_bucket", Bucket="progress")  # moto lists a big bucket slowly
        client = server.client(**storage)
        followed, written = client.load_table(source.table.name()), client.load_table(sink.table.name())
        compacted = client.load_table(source.table.name()), client.load_table(sink.table.name())
        numbers, expected, usages = count(), [], []

        with MicroBatchPlanner(followed, changes=True, prefetch=True) as planner:
            batches = planner.batches(ReadLimit(max_files=1), every=0, checkpoint="s3://progress/copy")
            for round_number in range(ROUNDS):
                expected += write_round(source, numbers)
                expiry, outage = chance.sample(range(BATCHES_A_ROUND), 2)
                for number, batch in enumerate(islice(batches, BATCHES_A_ROUND)):
                    if number == 2:
                        compaction = compactor.submit(compact, *compacted)
                    if number == expiry:
                        keys.expire()
                    if number == outage:
                        s3.fail(
                            chance.choice(["SlowDown", "InternalError", "reset"]), 8, "vended-", chance.randrange(9)
                        )
                        server.failures = [503, 429]
                    rows = batch.plan.to_arrow().select(["id", "_change_type"]).rename_columns(["id", "change"])
                    assert append_once(written, batch, rows)
                    batch.commit()
                assert all(compaction.result())
                expire_old_snapshots(source.table, keep=4)
                expire_old_snapshots(sink.table, keep=2)
                s3.take_requests()
                server.calls.clear()
                if round_number >= WARM_UP_ROUNDS:
                    usages.append(Usage.now())

        found = plan_scan(sink.table.refresh().scan()).to_arrow().to_pylist()
    assert sorted((row["id"], row["change"]) for row in found) == sorted(expected)
    assert events["batch"] == events["checkpoint"] == ROUNDS * BATCHES_A_ROUND
    assert events["renewal"] >= ROUNDS
    assert events["retry"] >= ROUNDS

    # Idle clients come and go, so the least of the last rounds is held against the most of the first.
    early = Usage(*map(max, zip(*usages[:5], strict=True)))
    late = Usage(*map(min, zip(*usages[-5:], strict=True)))
    assert late.memory - early.memory < 40 * MIB  # a client for each renewal would add over 300 MiB
    assert late.threads - early.threads <= 2
    assert late.handles - early.handles <= 5
