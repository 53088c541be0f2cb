"""Polars' own Iceberg reader, on its streaming engine."""

import re

import polars as pl

from benchmarks.job import Answer, Job


def plan(job: Job) -> Answer:
    """Its native planner finds and prunes the files. It neither splits nor packs them, and tells only their number."""
    table, where = job.table(), pl.sql_expr(job.options.get("where", "true"))
    with job.timed():
        text = pl.scan_iceberg(table).filter(where).explain()
    others = re.search(r"(\d+) other sources", text)
    return {"files": int(others[1]) + 1 if others else text.count(".parquet")}


def read(job: Job) -> Answer:
    table, where = job.table(), pl.sql_expr(job.options.get("where", "true"))
    with job.timed():
        batches = pl.scan_iceberg(table).filter(where).collect_batches()
        answer = job.consume(batches, lambda frame: frame["id"].sum())
    del job.metrics["read_mb"]  # Polars maps files into memory, which the counter does not see.
    return answer


def compact(job: Job) -> Answer:
    """This is what its SQL `CALL rewrite_data_files` runs. It keeps the table's sort order."""
    from polars.io.iceberg._maintenance import rewrite_data_files

    from benchmarks.compaction import time_in_catalog

    options = {"options": {"rewrite-all": "true"}, "row_filter": None, "storage_options": None}
    return time_in_catalog(job, lambda table: rewrite_data_files(table, **options))
