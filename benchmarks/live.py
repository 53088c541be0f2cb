"""Compactions beside a process that merges every second."""

import time
from itertools import count
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from pyiceberg.transforms import IdentityTransform

from benchmarks import answers
from benchmarks.copies import scratch
from benchmarks.job import Answer, Job
from benchmarks.tables import rows
from pyiceberg_planutil import CommitConflictError, PlanUtilError, SourceBatch, merge_once, plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import sqlite_catalog

_KEYS_IN_A_MERGE = 100


def compact_beside_merges(job: Job) -> Answer:
    """Compact the whole table ten times. Afterwards each row must have the price of its last merge."""
    with scratch() as folder, sqlite_catalog(Path(folder), **job.properties) as catalog:
        table = catalog.register_table("db.live", job.location)
        table.update_sort_order().asc("key", IdentityTransform()).commit()
        prices = _prices(plan_scan(table.scan()).to_arrow())
        ours, theirs = get_context("spawn").Pipe()
        writer = get_context("spawn").Process(target=_merge_until_told, args=(folder, job.properties, prices, theirs))
        writer.start()
        theirs.close()
        ours.recv()
        seconds, carried = [], 0
        with job.timed():
            for _ in range(10):
                started = time.perf_counter()
                try:
                    snapshot = plan_compaction(table.refresh(), rewrite_all=True).run()
                except CommitConflictError:
                    continue
                seconds.append(time.perf_counter() - started)
                carried += int(snapshot.summary["added-position-deletes"] or 0)
        ours.send(None)
        prices, failed_merges = ours.recv()
        writer.join()
        found = plan_scan(table.refresh().scan()).to_arrow()
    assert carried, "no merge came between a compaction's plan and its commit"
    assert np.array_equal(_prices(found), prices)
    job.metrics["per_batch"] = median(seconds)
    return {"commits": len(seconds), "failed_merges": failed_merges, "id_sum": answers.sum_ids(found)}


def _prices(found: pa.Table) -> np.ndarray:
    return found.sort_by("id")["price"].to_numpy().copy()


def _merge_until_told(folder: str, properties: dict[str, str], prices: np.ndarray, parent: Connection) -> None:
    rng, failures = np.random.default_rng(0), 0
    with sqlite_catalog(Path(folder), **properties) as catalog:
        table = catalog.load_table("db.live")
        parent.send(None)
        for number in count():
            next_start = time.monotonic() + 1
            ids = rng.choice(len(prices), _KEYS_IN_A_MERGE, replace=False)
            upserts = rows.events(ids)
            try:
                merge_once(table, SourceBatch("live", number), upserts, key="id")
                prices[ids] = upserts["price"].to_numpy()
            except PlanUtilError:
                failures += 1
            if parent.poll(max(next_start - time.monotonic(), 0)):
                break
    parent.send((prices, failures))
