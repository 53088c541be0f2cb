"""A plan, or with the option `theirs` a pyiceberg scan, in the hands of pandas, Polars and DuckDB."""

from typing import Any

import duckdb
import polars as pl

from benchmarks import answers
from benchmarks.job import Answer, Job
from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.polars import scan_iceberg


def convert(job: Job) -> Answer:
    scan = job.scan()
    with job.timed():
        frame = getattr(_rows(job, scan), job.options.get("method", "to_pandas"))()
    return {"rows": len(frame), "id_sum": int(frame["id"].sum())}


def stream_polars(job: Job) -> Answer:
    table, scan = job.table(), pl.scan_iceberg if job.options.get("theirs") else scan_iceberg
    with job.timed():
        return job.consume(scan(table).collect_batches(), lambda frame: frame["id"].sum())


def stream_arrow(job: Job) -> Answer:
    scan = job.scan()
    with job.timed():
        batches = plan_scan(scan).to_arrow_batch_reader(job.options.get("dictionary_columns", ()))
        return job.consume(batches, answers.sum_ids)


def query_duckdb(job: Job) -> Answer:
    """The filter is in the query. With the option `by_hand` the scan has it too, and only the query's column."""
    table, where = job.table(), job.options["where"]
    scan = table.scan(where, ("id",)) if job.options.get("by_hand") else table.scan()
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    with job.timed():
        _rows(job, scan).to_duckdb("t", connection)
        [(rows, id_sum)] = connection.sql(f"SELECT count(*), sum(id) FROM t WHERE {where}").fetchall()
    return {"rows": rows, "id_sum": id_sum}


def query_polars(job: Job) -> Answer:
    table, where = job.table(), job.options["where"]
    scan = table.scan(where, ("id",))
    with job.timed():
        if job.options.get("by_hand"):
            frame = plan_scan(scan).to_polars().lazy()
        else:
            frame = (pl.scan_iceberg if job.options.get("theirs") else scan_iceberg)(table).filter(pl.sql_expr(where))
        rows, id_sum = frame.select(pl.len(), pl.sum("id")).collect().row(0)
    return {"rows": rows, "id_sum": id_sum}


def equal_shard(job: Job) -> Answer:
    scan = job.scan()
    with job.timed():
        return {"rows": sum(map(len, plan_scan(scan).shard(1, 4, equal=True, seed=0).to_arrow_batch_reader()))}


def _rows(job: Job, scan: Any) -> Any:
    return scan if job.options.get("theirs") else plan_scan(scan)
