"""Daft's native runner, with its own `read_iceberg` or with ours."""

import daft

from benchmarks import answers
from benchmarks.job import Answer, Job


def read(job: Job) -> Answer:
    if job.options.get("ours"):
        from pyiceberg_planutil.daft import read_iceberg
    else:
        read_iceberg = daft.read_iceberg
    table = job.table()
    with job.timed():
        return job.consume(read_iceberg(table).to_arrow_iter(), answers.sum_ids)
