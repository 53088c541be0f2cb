"""DuckDB with its Iceberg extension, through a REST catalog."""

from pathlib import Path

from benchmarks import sinks
from benchmarks.copies import copy_in_catalog
from benchmarks.job import Answer, Job
from testbed.duckdb_iceberg import connect

_MERGE = "MERGE INTO db.copy USING upserts USING ({}) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"


def merge(job: Job) -> Answer:
    with copy_in_catalog(job) as table, connect(table.catalog.properties["uri"]) as connection:
        Path(table.location().removeprefix("file://"), "data").mkdir(exist_ok=True)
        connection.register("upserts", sinks.upserts(job))
        with job.timed():
            connection.execute(_MERGE.format(", ".join(sinks.key(job))))
        return sinks.merge_answer(table.refresh())
