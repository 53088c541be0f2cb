"""The ways to read a case through this library. Each gives Arrow batches."""

import pickle
from collections.abc import Callable

import pyiceberg_planutil
from conformance.reads import Case
from conformance.rows import Batches

Reader = Callable[[Case], Batches]

# Smaller than any row group or stripe, and than most Avro blocks.
TINY_SPLITS = {"split_size": 200, "open_file_cost": 0}


def whole(case: Case) -> Batches:
    return [pyiceberg_planutil.plan_scan(case.scan()).to_arrow()]


def task_by_task(case: Case) -> Batches:
    """Read tiny tasks as a worker would: from a pickle."""
    plan = pyiceberg_planutil.plan_scan(case.scan(), **TINY_SPLITS)
    reader, tasks = pickle.loads(pickle.dumps((plan.reader, list(plan.tasks))))
    for task in tasks:
        yield from reader.read(task)
