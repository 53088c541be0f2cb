"""What the sides of an append or a merge share: the rows, the timing, and the answer."""

from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table import Table

from benchmarks import answers
from benchmarks.copies import scratch
from benchmarks.job import Answer, Job
from benchmarks.tables import rows

_MERGED = "merged"


def time_appends(job: Job, append: Callable[[Table, pa.Table], object]) -> Answer:
    """Append `batches` batches of `rows` rows to a new table with `partitions` partitions, and time each.

    With the option `expire`, all snapshots but the last are expired after every tenth batch, outside the timing.
    """
    from testbed.tables import TableWriter, sqlite_catalog

    size, partitions = job.options.get("rows", 100), job.options.get("partitions", 2)

    def batch(number: int) -> pa.Table:
        ids = np.arange(size) + number * size
        return rows.events(ids).append_column("part", pa.array(ids % partitions))

    with scratch() as folder, sqlite_catalog(Path(folder)) as catalog:
        table = TableWriter.create(catalog, batch(0).schema, partition_by=["part"] if partitions > 1 else []).table
        seconds = []
        with job.timed():
            for number in range(job.options.get("batches", 2)):
                seconds.append(seconds_of(append, table, batch(number)))
                if job.options.get("expire") and number % 10 == 9:
                    table.maintenance.expire_snapshots().older_than(datetime.now(timezone.utc)).commit()
        job.metrics["per_batch"] = median(seconds)
        if len(seconds) > 100:
            job.metrics["batch_growth"] = median(seconds[-20:]) / median(seconds[40:60])
        ids = table.refresh().scan(selected_fields=("id",)).to_arrow()
    return {"rows": len(ids), "id_sum": answers.sum_ids(ids)}


def seconds_of(write: Callable[[Table, pa.Table], object], table: Table, batch: pa.Table) -> float:
    started = perf_counter()
    write(table, batch)
    return perf_counter() - started


def upserts(job: Job, number: int = 0) -> pa.Table:
    """The rows of one merge: `keys` distinct ids at random, of which one in eleven is not in the table."""
    total = int(job.table().current_snapshot().summary["total-records"])
    ids = np.random.default_rng(number).choice(total + total // 10, job.options.get("keys", 10), replace=False)
    batch = getattr(rows, job.options.get("shape", "events"))(ids)
    return batch.set_column(batch.schema.get_field_index("kind"), "kind", pa.repeat(_MERGED, len(ids)))


def key(job: Job) -> list[str]:
    return job.options.get("key", ["id"])


def many_upserts(job: Job, value: int) -> pa.RecordBatchReader:
    """A stream of `keys` rows of two longs, in no order."""
    count = job.options.get("keys", 10)
    numbers = (np.arange(start, min(start + 10**5, count)) for start in range(0, count, 10**5))
    batches = (pa.record_batch({"id": rows.scattered(some, count), "value": some + value}) for some in numbers)
    return pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64(), "value": pa.int64()}), batches)


def merge_answer(table: Table) -> Answer:
    """Read the merged table with pyiceberg alone."""
    found = table.scan(selected_fields=("id", "kind")).to_arrow()
    merged = pc.sum(pc.equal(found["kind"], _MERGED)).as_py()
    return {"rows": len(found), "id_sum": answers.sum_ids(found), "merged": merged}
