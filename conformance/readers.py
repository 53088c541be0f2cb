"""The ways to read a case through this library. Each gives Arrow batches."""

import pickle
from collections.abc import Callable

from conformance.reads import Case
from conformance.rows import Batches
from pyiceberg_planutil import daft, plan_scan, ray

Reader = Callable[[Case], Batches]

# Smaller than any row group or stripe, and than most Avro blocks.
TINY_SPLITS = {"split_size": 200, "open_file_cost": 0}
# Engines pay for each task, so they get a few splits a file.
_ENGINE_SPLITS = {"split_size": 8000, "open_file_cost": 0}


def whole(case: Case) -> Batches:
    return [plan_scan(case.scan()).to_arrow()]


def task_by_task(case: Case) -> Batches:
    """Read tiny tasks as a worker would: from a pickle."""
    plan = plan_scan(case.scan(), **TINY_SPLITS)
    reader, tasks = pickle.loads(pickle.dumps((plan.reader, list(plan.tasks))))
    for task in tasks:
        yield from reader.read(task)


def on_ray(case: Case) -> Batches:
    return ray.read_iceberg(case.scan(), **_ENGINE_SPLITS).iter_batches(batch_size=None, batch_format="pyarrow")


def on_daft(case: Case) -> Batches:
    return [daft.read_iceberg(case.scan(), **_ENGINE_SPLITS).to_arrow()]


READERS: tuple[Reader, ...] = (whole, task_by_task, on_ray, on_daft)
