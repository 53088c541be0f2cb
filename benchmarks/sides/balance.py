"""A simulation: each task, in order, goes to the worker that is free first, and takes as long as it weighs."""

import heapq
from collections.abc import Iterable
from itertools import pairwise

from pyiceberg.table import DataScan, FileScanTask

import pyiceberg_planutil as planutil
from benchmarks.job import Answer, Job

SPLIT_SIZE = 128 << 20
OPEN_FILE_COST = 4 << 20
Tasks = list[list[int]]  # The length of each split of each task.


def ours(scan: DataScan, files: list[FileScanTask], workers: int) -> Tasks:
    return _lengths(planutil.plan_scan(scan, parallelism=workers).tasks)


def java(scan: DataScan, files: list[FileScanTask], workers: int) -> Tasks:
    """The adaptive split size, and tasks in the order that the packer gives. The pure functions follow Java's rules."""
    size = planutil.adjust_split_size(sum(task.file.file_size_in_bytes for task in files), workers, SPLIT_SIZE)
    return _lengths(planutil.plan_scan_tasks(files, size))


def whole_files(scan: DataScan, files: list[FileScanTask], workers: int) -> Tasks:
    """Ray's rule: the largest file left goes to the least loaded worker."""
    return sorted(([sum(_row_groups(task))] for task in files), reverse=True)


def balance(job: Job) -> Answer:
    """Record when the last worker finishes, as a multiple of the lower bound."""
    scan, rule = job.scan(), globals()[job.options["rule"]]
    files = list(scan.plan_files())
    pieces = [_weight([length]) for task in files for length in _row_groups(task)]
    planned_bytes = 0
    for workers in job.options["workers"]:
        tasks = rule(scan, files, workers)
        finish = [0] * workers
        for lengths in tasks:
            heapq.heapreplace(finish, finish[0] + _weight(lengths))
        job.metrics[f"workers_{workers}"] = max(finish) / max(sum(pieces) / workers, *pieces)
        planned_bytes += sum(map(sum, tasks))
    return {"bytes": planned_bytes}


def _weight(lengths: list[int]) -> int:
    return sum(max(length, OPEN_FILE_COST) for length in lengths)


def _row_groups(task: FileScanTask) -> list[int]:
    return [end - start for start, end in pairwise([*task.file.split_offsets, task.file.file_size_in_bytes])]


def _lengths(tasks: Iterable[planutil.CombinedFileScanTask]) -> Tasks:
    return [[split.length for split in task.splits] for task in tasks]
