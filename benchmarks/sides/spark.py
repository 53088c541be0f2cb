"""Spark's SQL, timed on its second run in one session, each on a copy of the table of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import pyarrow.parquet as pq
from pyiceberg.table import StaticTable, Table
from pyspark.sql import SparkSession

from benchmarks import compaction, sinks
from benchmarks.copies import copy_metadata, scratch
from benchmarks.job import Answer, Job
from testbed.spark import CATALOG, start_spark

T = TypeVar("T")


@contextmanager
def session() -> Iterator[None]:
    with scratch() as folder, start_spark(Path(folder), settings={"spark.driver.memory": "4g"}):
        yield


def changes(job: Job) -> Answer:
    spark, parent = SparkSession.active(), job.table().current_snapshot().parent_snapshot_id
    options = f", options => map('start-snapshot-id', '{parent}')" if parent else ""

    def view(name: str) -> Answer:
        spark.sql(f"CALL system.create_changelog_view(table => 'db.{name}'{options})")
        return spark.sql(f"SELECT count(*) AS rows, sum(id) AS id_sum FROM {name}_changes").first().asDict()

    answer, _ = _second_run(job, view)
    return answer


def compact(job: Job) -> Answer:
    call = "CALL system.rewrite_data_files(table => 'db.{}', options => map('rewrite-all', 'true'))"
    _, name = _second_run(job, lambda name: SparkSession.active().sql(call.format(name)))
    return compaction.answer_of(job, _after_one_commit(name))


def merge(job: Job) -> Answer:
    """By merge-on-read, as we do, which is the quicker of its two modes."""
    spark, source = SparkSession.active(), _warehouse() / f"{uuid4()}.parquet"
    pq.write_table(sinks.upserts(job), source)
    spark.read.parquet(str(source)).createOrReplaceTempView("upserts")
    statement = (
        "MERGE INTO db.{} old USING upserts new ON old.id = new.id"
        " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
    _, name = _second_run(job, lambda name: spark.sql(statement.format(name)), {"write.merge.mode": "merge-on-read"})
    return sinks.merge_answer(_after_one_commit(name))


def _second_run(job: Job, work: Callable[[str], T], properties: dict[str, str] | None = None) -> tuple[T, str]:
    """Time the work on the second of two copies. Return its result, and the name of that copy."""
    cold, warm = names = [f"t{uuid4().hex}" for _ in range(2)]
    for name in names:
        copy_metadata(job, _warehouse() / "db" / name, properties)
    work(cold)
    with job.timed():
        result = work(warm)
    for metric in "peak_mb", "read_mb", "cpu_seconds":  # which are Python's, not the JVM's
        del job.metrics[metric]
    return result, warm


def _warehouse() -> Path:
    return Path(SparkSession.active().conf.get(f"spark.sql.catalog.{CATALOG}.warehouse"))


def _after_one_commit(name: str) -> Table:
    return StaticTable.from_metadata(str(_warehouse() / "db" / name / "metadata" / "v2.metadata.json"))
