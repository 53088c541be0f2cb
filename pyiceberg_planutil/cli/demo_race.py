"""Reading one scan in worker processes: as pyiceberg's whole files, and as our tasks."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from multiprocessing.synchronize import Barrier
from time import perf_counter
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.table import DataScan, FileScanTask

from pyiceberg_planutil.core.tasks import CombinedFileScanTask
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.scan.plan import ScanPlan

WORKERS = min(max(os.cpu_count() or 2, 2), 4)


@dataclass(frozen=True)
class Timing:
    """What came of reading a scan's tasks."""

    task_bytes: list[int]
    task_rows: Sequence[pa.Table]
    task_seconds: Sequence[float]
    seconds: float

    def rows(self, schema: pa.Schema) -> pa.Table:
        return pa.concat_tables(rows.cast(schema) for rows in self.task_rows).sort_by("id")


@contextmanager
def worker_pool() -> Iterator[Executor]:
    """Start fresh processes that have no catalog, and wait for all, so that no run pays for their start."""
    context = get_context("spawn")
    pool = ProcessPoolExecutor(WORKERS, context, _prepare_worker, (context.Barrier(WORKERS),))
    try:
        # Ctrl-C reaches every process of the terminal. Workers inherit deafness to it, and are ended from here.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            started = pool.map(abs, range(WORKERS))
        finally:
            signal.signal(signal.SIGINT, handler)
        list(started)
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def read_whole_files(pool: Executor, scan: DataScan) -> Timing:
    tasks = list(scan.plan_files())
    reader = ArrowScan(scan.table_metadata, scan.io, scan.projection(), scan.row_filter)
    return _run(pool, partial(_read_file, reader), tasks, [task.file.file_size_in_bytes for task in tasks])


def read_plan(pool: Executor, plan: ScanPlan) -> Timing:
    return _run(pool, partial(_read_task, plan.reader), plan.tasks, [task.size_bytes for task in plan.tasks])


def _run(pool: Executor, read: Callable[[Any], pa.Table], tasks: Sequence[Any], sizes: list[int]) -> Timing:
    started = perf_counter()
    rows, seconds = zip(*pool.map(partial(_timed, read), tasks), strict=True)
    return Timing(sizes, rows, seconds, perf_counter() - started)


def _prepare_worker(everyone: Barrier) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pa.set_cpu_count(1)
    everyone.wait()


def _timed(read: Callable[[Any], pa.Table], task: Any) -> tuple[pa.Table, float]:
    started = perf_counter()
    return read(task), perf_counter() - started


def _read_file(reader: ArrowScan, task: FileScanTask) -> pa.Table:
    return reader.to_table([task])


def _read_task(reader: TaskReader, task: CombinedFileScanTask) -> pa.Table:
    return reader.read(task).read_all()
