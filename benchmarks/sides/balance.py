"""Each task is read alone and timed. Then the tasks go, in order, to the worker that is free first."""

import heapq
import re
import time
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import pyarrow as pa
from pyiceberg.table import DataScan

import pyiceberg_planutil as planutil
from benchmarks.answers import sum_ids
from benchmarks.job import Answer, Job
from pyiceberg_planutil.reader.formats.base import FOOTERS
from pyiceberg_planutil.reader.positions import DELETES

PASSES = 3
SPLIT_SIZE = 128 << 20


class Planned(NamedTuple):
    tasks: Sequence[planutil.CombinedFileScanTask]
    expected_busy: float | None
    """What `explain()` says of them."""


def ours(scan: DataScan, workers: int) -> Planned:
    return _explained(planutil.plan_scan(scan, parallelism=workers), workers)


def java(scan: DataScan, workers: int) -> Planned:
    """The adaptive split size, and tasks in the order that the packer gives."""
    scan_size = planutil.plan_scan(scan).report.total_file_size_in_bytes
    split_size = planutil.adjust_split_size(scan_size, workers, SPLIT_SIZE)
    return _explained(planutil.plan_scan(scan, split_size=split_size), workers)


def whole_files(scan: DataScan, workers: int) -> Planned:
    """Ray's rule: a task for each worker, and the largest file left goes to the smallest task."""
    files = {split.path: split.task for task in planutil.plan_scan(scan).tasks for split in task.splits}
    splits = [planutil.FileSplit(file, 0, file.file.file_size_in_bytes) for file in files.values()]
    tasks: list[list[planutil.FileSplit]] = [[] for _ in range(workers)]
    sizes = [(0, number) for number in range(workers)]
    for split in sorted(splits, key=lambda split: -split.length):
        size, number = sizes[0]
        tasks[number].append(split)
        heapq.heapreplace(sizes, (size + split.length, number))
    return Planned([planutil.CombinedFileScanTask(task) for task in tasks if task], expected_busy=None)


def balance(job: Job) -> Answer:
    """Record the workers' idle share, their work in all, and how far `explain()` is from the first."""
    pa.set_cpu_count(1)
    scan, rule = job.scan(), globals()[job.options["rule"]]
    reader, answers = planutil.plan_scan(scan).reader, []
    for workers in job.options["workers"]:
        tasks, expected_busy = rule(scan, workers)
        seconds, answer = _read(reader, tasks, on_s3=bool(job.properties))
        finish = [0.0] * workers
        for taken in seconds:
            heapq.heapreplace(finish, finish[0] + taken)
        busy = sum(seconds) / (workers * max(finish))
        job.metrics |= {f"idle_{workers}": 1 - busy, f"work_{workers}": sum(seconds)}
        if expected_busy is not None:
            job.metrics[f"misjudged_{workers}"] = abs(expected_busy - busy)
        answers.append(answer)
    assert all(answer == answers[0] for answer in answers), answers
    return answers[0]


def _read(
    reader: planutil.TaskReader, tasks: Sequence[planutil.CombinedFileScanTask], on_s3: bool
) -> tuple[list[float], Answer]:
    """Return each task's least time, and the rows of all. No task finds a footer or a delete file in a cache."""
    clock = time.perf_counter if on_s3 else time.process_time
    seconds = [inf] * len(tasks)
    for _ in range(PASSES):
        answer = {"rows": 0, "id_sum": 0}
        for number, task in enumerate(tasks):
            FOOTERS.clear()
            DELETES.clear()
            started = clock()
            for batch in reader.read(task):
                answer["rows"] += len(batch)
                answer["id_sum"] += sum_ids(batch)
            seconds[number] = min(seconds[number], clock() - started)
    return seconds, answer


def _explained(plan: planutil.ScanPlan, workers: int) -> Planned:
    [percent] = re.findall(r"These tasks.*?(\d+)%\s+busy", str(plan.explain(workers)), re.DOTALL)
    return Planned(list(plan.tasks), int(percent) / 100)
