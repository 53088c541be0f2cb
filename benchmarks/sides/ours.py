"""This library."""

import compileall
import pickle
import time
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from itertools import chain, islice
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median

import pyarrow as pa
from pyiceberg.table import Table

import pyiceberg_planutil as planutil
from benchmarks import answers, gil, memory, sinks
from benchmarks.copies import copy_in_catalog, scratch
from benchmarks.job import Answer, Job
from benchmarks.tables import BATCH_SOURCE, location, seeded_weights
from examples.mixed_batches import mixed_batches


def plan(job: Job) -> Answer:
    if not (processes := job.options.get("processes")):
        return plan_on(None, job)
    with ProcessPoolExecutor(processes, get_context("spawn"), initializer=_warm_up) as executor:
        list(executor.map(time.sleep, [2] * processes))  # which starts every worker
        return plan_on(executor, job)


def _warm_up() -> None:
    planutil.plan_scan(Job(location("warm-up"), {}).scan())


def plan_on(executor: Executor | None, job: Job) -> Answer:
    scan = job.scan()
    if job.options.get("before_last_append"):
        parent = scan.snapshot().parent_snapshot_id
        answers.of_tasks(planutil.plan_scan(job.table().scan(snapshot_id=parent)).tasks)
    if where := job.options.get("before_where"):
        answers.of_tasks(planutil.plan_scan(job.table().scan(where)).tasks)
    settings = {name: job.options.get(name) for name in ("lookback", "group_by", "parallelism")}
    with job.timed():
        tasks = planutil.plan_scan(scan, executor=executor, **settings).tasks
        if job.options.get("visit"):
            return answers.of_tasks(tasks)
        pickle.dumps(tasks[len(tasks) // 2])
    return answers.of_tasks(tasks)


def split_and_pack(job: Job) -> Answer:
    files = list(job.scan().plan_files())
    with job.timed():
        return answers.of_tasks(planutil.plan_scan_tasks(files, lookback=job.options.get("lookback", 10)))


def pack(job: Job) -> Answer:
    weights, target, lookback = seeded_weights(**job.options)
    with job.timed():
        return answers.of_bins(planutil.PackingIterator(weights, target, lookback, int, largest_bin_first=True))


def read(job: Job) -> Answer:
    table, scan = job.table(), job.scan()
    with job.timed():
        if job.options.get("as_stream"):
            with planutil.MicroBatchPlanner(table) as planner:
                batches = chain.from_iterable(batch.plan.to_arrow_batch_reader() for batch in planner.batches())
                return job.consume(batches, answers.sum_ids)
        return job.consume(planutil.plan_scan(scan).to_arrow_batch_reader(), answers.sum_ids)


def epoch(job: Job) -> Answer:
    """The rows of one of some `workers` in training: one equal shard, or with `mixed` the example's batches."""
    scan, workers = job.scan(), job.options.get("workers", 1)
    with job.timed():
        plan = planutil.plan_scan(scan)
        if job.options.get("mixed"):
            batches = mixed_batches(plan, 1024, epoch=0, workers=workers)
        else:
            batches = plan.shard(0, workers, equal=True, seed=0).to_arrow_batch_reader()
        return {"rows": sum(map(len, batches))}


def read_sampled(job: Job) -> Answer:
    """Read the table a few times, for enough samples of the GIL."""
    scan = job.scan()
    with job.timed(), gil.sampled(job):
        for _ in range(3):
            answer = job.consume(planutil.plan_scan(scan).to_arrow_batch_reader(), answers.sum_ids)
    return answer


def stream(job: Job) -> Answer:
    """Catch up from the first snapshot. The options `batches` and `work_seconds` stop early and add work to each."""
    table, total, waits, resident = job.table(), Counter[str](), [], []
    limit = planutil.ReadLimit(max_files=10)
    prefetch, changes = job.options.get("prefetch", False), job.options.get("changes", False)
    with (
        job.timed(),
        planutil.MicroBatchPlanner(table, start="earliest", prefetch=prefetch, changes=changes) as planner,
    ):
        asked_at = 0.0
        for batch in islice(planner.batches(limit=limit), job.options.get("batches")):
            total.update(answers.of_tasks(batch.plan.tasks), batches=1)
            waits.append(job.elapsed() - asked_at)
            if len(waits) % 1000 == 0:
                resident.append(memory.resident_mb())
            if work_seconds := job.options.get("work_seconds"):
                time.sleep(work_seconds)
            asked_at = job.elapsed()
            batch.commit()
    job.metrics["per_batch"] = job.metrics["seconds"] / len(waits)
    job.metrics["wait"] = mean(waits[1:] or waits)
    if resident:
        job.metrics["memory_growth"] = max(resident) / resident[0]
    return dict(total)


def changes(job: Job) -> Answer:
    """Read the changes of the last commit."""
    table = job.table()
    with job.timed():
        answer = job.consume(_last_commit(table).to_arrow_batch_reader(), answers.sum_ids)
    return {name: answer[name] for name in ("rows", "id_sum")}


def all_changes(job: Job) -> Answer:
    table = job.table()
    with job.timed():
        changes = planutil.plan_changes(table).to_arrow()
    return {"rows": len(changes), "id_sum": answers.sum_ids(changes)}


def plan_all_changes(job: Job) -> Answer:
    table = job.table()
    with job.timed():
        answer = answers.of_tasks(planutil.plan_changes(table).tasks)
    job.metrics["per_commit"] = job.metrics["seconds"] / len(table.snapshots())
    return answer


def plan_changes(job: Job) -> Answer:
    table = job.table()
    with job.timed():
        plan = _last_commit(table)
        answer = answers.of_tasks(plan.tasks)
    return answer | {"manifests": plan.report.scanned_data_manifests}


def scan_parent(job: Job) -> Answer:
    """Read the table as it was before its last commit."""
    table = job.table()
    with job.timed():
        plan = planutil.plan_scan(table.scan(snapshot_id=table.current_snapshot().parent_snapshot_id))
        return job.consume(plan.to_arrow_batch_reader(), answers.sum_ids)


def _last_commit(table: Table) -> planutil.ScanPlan:
    return planutil.plan_changes(table, from_snapshot_id_exclusive=table.current_snapshot().parent_snapshot_id)


def read_appends(job: Job) -> Answer:
    """Read every append, as a stream of appends or of changes."""
    table, changes = job.table(), job.options.get("changes", False)
    with job.timed(), planutil.MicroBatchPlanner(table, start="earliest", changes=changes) as planner:
        batches = chain.from_iterable(batch.plan.to_arrow_batch_reader() for batch in planner.batches())
        answer = job.consume(batches, answers.sum_ids)
    return {name: answer[name] for name in ("rows", "id_sum")}


def append(job: Job) -> Answer:
    batches: list[planutil.SourceBatch] = []

    def append_next(table: Table, rows: pa.Table) -> None:
        batches[:] = batches or _batches(job, table)[::-1]
        planutil.append_once(table, batches.pop(), rows)

    return sinks.time_appends(job, append_next)


def merge(job: Job) -> Answer:
    """Merge `batches` batches of upserts, with no compaction between them."""
    count = job.options.get("batches", 1)
    numbers, upserts = iter(range(count)), [sinks.upserts(job, number) for number in range(count)]

    def merge_next(table: Table, rows: pa.Table) -> None:
        planutil.merge_once(table, planutil.SourceBatch("bench", next(numbers)), rows, key=sinks.key(job))

    with copy_in_catalog(job) as table:
        with job.timed():
            seconds = [sinks.seconds_of(merge_next, table, rows) for rows in upserts]
        job.metrics["per_batch"] = median(seconds)
        job.metrics["batch_growth"] = median(seconds[-3:]) / median(seconds[:3])
        return sinks.merge_answer(table.refresh())


def merge_twice(job: Job) -> Answer:
    """Merge a stream of keys into an empty table, and then the same keys again."""
    from testbed.tables import TableWriter, sqlite_catalog

    with scratch() as folder, sqlite_catalog(Path(folder)) as catalog:
        table = TableWriter.create(catalog, sinks.many_upserts(job, 0).schema).table
        with job.timed():
            for number in range(2):
                planutil.merge_once(table, planutil.SourceBatch("bench", number), sinks.many_upserts(job, number), "id")
        totals = table.current_snapshot().summary
        return {"rows": int(totals["total-records"]), "deleted": int(totals["total-position-deletes"])}


def _batches(job: Job, sink: Table) -> list[planutil.SourceBatch]:
    """Name the job's batches. A `SourceBatch` gets ids with gaps, which make the longest record."""
    count = job.options.get("batches", 2)
    if not job.options.get("in_table"):
        return [planutil.SourceBatch("bench", 2 * number, str(number)) for number in range(count)]
    with planutil.MicroBatchPlanner(Job(location(BATCH_SOURCE), {}).table(), start="earliest") as planner:
        limit, checkpoint = planutil.ReadLimit(max_files=10), planutil.TableCheckpoint(sink, "bench")
        return list(islice(planner.batches(limit, checkpoint=checkpoint), count))  # Their files are never read.


def compact(job: Job) -> Answer:
    from benchmarks.compaction import time_in_catalog
    from pyiceberg_planutil.compaction import plan_compaction

    pa.set_cpu_count(job.options.get("cores", pa.cpu_count()))
    group_size = job.options.get("group_size", "100GB")
    return time_in_catalog(
        job, lambda table: plan_compaction(table, rewrite_all=True, max_file_group_size=group_size).run()
    )


def compact_live(job: Job) -> Answer:
    from benchmarks.live import compact_beside_merges

    return compact_beside_merges(job) if job.properties else compact(job)  # The table for warming up is local.


def cold_start(job: Job) -> Answer:
    """An installed package has its bytecode, which a checkout may lack."""
    compileall.compile_dir(planutil.__path__[0], quiet=1)
    return job.time_script("""
from pyiceberg.table import StaticTable
from pyiceberg_planutil import plan_scan
rows = len(plan_scan(StaticTable.from_metadata(location).scan()).to_arrow())
""")
