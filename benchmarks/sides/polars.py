"""Polars' own Iceberg reader, on its streaming engine."""

import polars as pl

from benchmarks.job import Answer, Job


def read(job: Job) -> Answer:
    table, where = job.table(), pl.sql_expr(job.options.get("where", "true"))
    with job.timed():
        batches = pl.scan_iceberg(table).filter(where).collect_batches()
        answer = job.consume(batches, lambda frame: frame["id"].sum())
    del job.metrics["read_mb"]  # Polars maps files into memory, which the counter does not see.
    return answer
