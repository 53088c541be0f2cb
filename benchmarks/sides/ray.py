"""Ray Data on one node, with its own `read_iceberg` or with ours. The workers or the driver consume the rows."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module

import pyarrow as pa
import pyarrow.compute as pc
import ray.data
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.table import StaticTable, Table

from benchmarks import answers, memory
from benchmarks.job import Answer, Job
from testbed.ray import local_ray

WORKERS = 2


def session() -> AbstractContextManager[object]:
    return local_ray(num_cpus=WORKERS)


class OneTableCatalog(NoopCatalog):
    """Ray's reader wants a catalog. This one has the table at its property `location`, under any name."""

    def load_table(self, identifier: object) -> Table:
        return StaticTable.from_metadata(self.properties["location"])


def plan(job: Job) -> Answer:
    from benchmarks.sides import ours
    from pyiceberg_planutil.ray import RayExecutor

    _import_in_workers("pyiceberg_planutil.ray", "datafusion")
    with RayExecutor() as executor:
        return ours.plan_on(executor, job)


def read(job: Job) -> Answer:
    def summarise(block: pa.Table) -> pa.Table:  # Local, so that Ray ships it whole and workers need not import it.
        id_sum = pc.sum(block["id"], min_count=0).as_py()
        return pa.table({"rows": [block.num_rows], "id_sum": [id_sum], "columns": [block.num_columns]})

    open_dataset = _opener(job)
    _import_in_workers("pyiceberg_planutil.ray" if job.options.get("ours") else "pyiceberg.io.pyarrow")
    if job.options.get("in_driver"):
        with job.timed():
            return job.consume(open_dataset().iter_batches(batch_format="pyarrow", batch_size=None), answers.sum_ids)
    with job.timed():
        blocks = open_dataset().map_batches(summarise, batch_format="pyarrow", batch_size=None).take_all()
    workers = [pid for pid, name in memory.session_members(os.getsid(0)) if name.startswith("ray::")]
    job.metrics["worker_mb"] = max(map(memory.peak_mb, workers))
    return {
        "rows": sum(block["rows"] for block in blocks),
        "id_sum": sum(block["id_sum"] for block in blocks),
        "columns": max(block["columns"] for block in blocks),
    }


def _opener(job: Job) -> Callable[[], ray.data.Dataset]:
    """Both readers load the table's metadata inside the timed part, as Ray's cannot be handed a table."""
    if job.options.get("ours"):
        from pyiceberg_planutil.ray import read_iceberg

        return lambda: read_iceberg(job.table())
    catalog = {"py-catalog-impl": f"{__name__}.{OneTableCatalog.__name__}", "location": job.location}
    return partial(ray.data.read_iceberg, table_identifier="bench.table", catalog_kwargs=catalog)


def _import_in_workers(*modules: str) -> None:
    """The warm-up table is so small that one worker may read it all. Importing keeps each busy long enough."""
    load = ray.remote(lambda: [import_module(name).__name__ for name in ("ray.data", "pandas", *modules)])
    ray.get([load.remote() for _ in range(WORKERS)])
