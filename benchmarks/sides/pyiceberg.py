"""pyiceberg alone."""

from collections import Counter

from pyiceberg.utils.bin_packing import PackingIterator

from benchmarks import answers, sinks
from benchmarks.job import Answer, Job
from benchmarks.tables import seeded_weights


def plan(job: Job) -> Answer:
    scan = job.scan()
    with job.timed():
        return answers.of_files(scan.plan_files())


def pack(job: Job) -> Answer:
    weights, target, lookback = seeded_weights(**job.options)
    with job.timed():
        return answers.of_bins(PackingIterator(weights, target, lookback, int, largest_bin_first=True))


def read(job: Job) -> Answer:
    scan = job.scan()
    with job.timed():
        return job.consume(scan.to_arrow_batch_reader(), answers.sum_ids)


def stream(job: Job) -> Answer:
    """One incremental scan for each snapshot, which is a batch of 10 files."""
    table, total = job.table(), Counter[str]()
    with job.timed():
        for snapshot in table.snapshots():
            scan = table.incremental_append_scan(
                from_snapshot_id_exclusive=snapshot.parent_snapshot_id, to_snapshot_id_inclusive=snapshot.snapshot_id
            )
            total.update(answers.of_files(scan.plan_files()), batches=1)
    job.metrics["per_batch"] = job.metrics["seconds"] / total["batches"]
    return dict(total)


def append(job: Job) -> Answer:
    return sinks.time_appends(job, lambda table, rows: table.append(rows))


def cold_start(job: Job) -> Answer:
    return job.time_script("""
from pyiceberg.table import StaticTable
rows = len(StaticTable.from_metadata(location).scan().to_arrow())
""")
