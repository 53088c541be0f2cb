"""Run every feature through every interface, on tables that no case uses, and print the CPU seconds.

It is for finding gaps: an aged table that is far slower than a fresh one with the same rows, a time that grows faster
than its table, or an interface that is far behind the others.
"""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, redirect_stdout, suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from time import process_time

import click
import polars as pl
import pyarrow as pa
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot
from ray import is_initialized

import pyiceberg_planutil as planutil
from benchmarks import tables
from benchmarks.copies import copy_in_catalog, scratch
from benchmarks.job import Job
from benchmarks.tables.aged import COMMITS, LAST_MERGES, some_orders
from benchmarks.tables.recipes import generate
from pyiceberg_planutil import cli, daft, polars, ray
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.manifests.entries import SCAN_CACHE, STREAM_CACHE
from pyiceberg_planutil.reader.formats.base import FOOTERS
from pyiceberg_planutil.reader.positions import DELETES
from testbed.ray import local_ray
from testbed.tables import sqlite_catalog

TABLES = ("fresh-small", "aged-small", "fresh-large", "aged-large", "aged-large-v3")
FILTER = "state = 'shipped' AND total > 9000"
KEY = "id = 23456"
_LIMIT = planutil.ReadLimit(max_files=250)
_NEXT_BATCH = planutil.SourceBatch("orders", COMMITS + 1)


def _read_on_ray(plan: planutil.ScanPlan) -> int:
    def count(block: pa.Table) -> pa.Table:
        return pa.table({"rows": [len(block)]})

    blocks = ray.read_iceberg(plan).map_batches(count, batch_format="pyarrow", batch_size=None)
    return sum(block["rows"] for block in blocks.take_all())


def _on_duckdb(columns: str, plan: planutil.ScanPlan) -> int:
    with plan.to_duckdb("orders") as connection:
        return connection.sql(f"SELECT {columns} FROM orders").fetchall()[0][0]


INTERFACES: dict[str, Callable[[planutil.ScanPlan], int]] = {  # Each reads all columns, and counts the rows.
    "library": lambda plan: sum(map(len, plan.to_arrow_batch_reader())),
    "pandas": lambda plan: len(plan.to_pandas()),
    "polars": lambda plan: sum(map(len, polars.scan_iceberg(plan).collect_batches())),
    "duckdb": partial(_on_duckdb, "count(id), count(COLUMNS(*))"),
    "daft": lambda plan: sum(map(len, daft.read_iceberg(plan).to_arrow_iter())),
    "ray": _read_on_ray,
}

COUNTS: dict[str, Callable[[planutil.ScanPlan], int]] = {
    "library": lambda plan: plan.count(),
    "polars": lambda plan: polars.scan_iceberg(plan).select(pl.len()).collect().item(),
    "duckdb": partial(_on_duckdb, "count(*)"),
    "daft": lambda plan: daft.read_iceberg(plan).count_rows(),
    "ray": lambda plan: ray.read_iceberg(plan).count(),
}


def _stream(table: Table, **options: object) -> Iterator[planutil.ScanPlan]:
    with planutil.MicroBatchPlanner(table, **options) as planner:
        yield from (batch.plan for batch in planner.batches(limit=_LIMIT))


def _last_commits(table: Table, count: int) -> list[Snapshot]:
    """The last commits, but never the first. A compaction changes no row, and does not count."""
    return [snapshot for snapshot in table.snapshots()[1:] if snapshot.summary.operation != Operation.REPLACE][-count:]


def _changes(table: Table, commits: int) -> planutil.ScanPlan:
    return planutil.plan_changes(table, from_snapshot_id_exclusive=_last_commits(table, commits)[0].parent_snapshot_id)


_updates = partial(_changes, commits=LAST_MERGES)

PLANS: dict[str, Callable[[Table], Iterable[planutil.ScanPlan]]] = {
    "scan": lambda table: [planutil.plan_scan(table.scan())],
    "filter": lambda table: [planutil.plan_scan(table.scan(FILTER))],
    "key": lambda table: [planutil.plan_scan(table.scan(KEY))],
    "columns": lambda table: [planutil.plan_scan(table.scan(selected_fields=("id", "total")))],
    "limit": lambda table: [planutil.plan_scan(table.scan(limit=1000))],
    "parallelism": lambda table: [planutil.plan_scan(table.scan(), parallelism=8)],
    "shard": lambda table: [planutil.plan_scan(table.scan()).shard(1, 4, equal=True, seed=1).skip(100)],
    "updates": lambda table: [_updates(table)],
    "stream": _stream,
}


def _planutil(*arguments: str, table: Table) -> None:
    """Run the command in this process, so that its imports do not hide its work."""
    properties = (f"--property={key}={value}" for key, value in table.catalog.properties.items())
    target = ["db.copy", "--catalog", "testbed", *properties]
    with Path(os.devnull).open("w") as output, redirect_stdout(output):
        if cli.main([*arguments, *target]):
            sys.exit(f"planutil {arguments[0]} failed")


def _command(*arguments: str) -> Callable[[Table], object]:
    return lambda table: _planutil(*arguments, table=table)


def _status(table: Table) -> None:
    """Commit the first batch of a stream from the table's start, and ask how far behind it is."""
    with scratch() as folder, planutil.MicroBatchPlanner(table, start="earliest", changes=True) as planner:
        next(planner.batches(limit=planutil.ReadLimit(max_files=1), checkpoint=folder)).commit()
        _planutil("status", "--checkpoint", folder, table=table)


def _copy(write: Callable[..., object], table: Table, **options: object) -> None:
    with scratch() as folder, sqlite_catalog(Path(folder)) as catalog:
        sink = catalog.create_table("db.sink", table.schema())
        with planutil.MicroBatchPlanner(table, **options) as planner:
            for batch in planner.batches(limit=_LIMIT):
                write(sink, batch, batch.plan.to_arrow())


def _sync(table: Table) -> None:
    """Stream the changes of the last merges into a new table."""
    start = datetime.fromtimestamp(_last_commits(table, LAST_MERGES)[0].timestamp_ms / 1000, timezone.utc)
    _copy(partial(planutil.merge_once, key="id"), table, start=start, changes=True)


def _read(feature: str, interface: str, table: Table) -> int:
    return sum(map(INTERFACES[interface], PLANS[feature](table)))


def _count(interface: str, table: Table) -> int:
    return COUNTS[interface](planutil.plan_scan(table.scan()))


WORK: dict[tuple[str, str], Callable[[Table], object]] = {
    **{(feature, interface): partial(_read, feature, interface) for feature in PLANS for interface in INTERFACES},
    **{("count", interface): partial(_count, interface) for interface in COUNTS},
    ("explain", "library"): lambda table: str(planutil.plan_scan(table.scan(FILTER)).explain()),
    ("explain", "command"): _command("plan", "--filter", FILTER),
    ("filter", "command"): _command("tail", "--once", "--rows", "--filter", FILTER),
    ("rows", "command"): _command("tail", "--once", "--rows", "--filter", "total < 100"),
    ("status", "command"): _status,
    ("history", "library"): lambda table: INTERFACES["library"](_changes(table, COMMITS)),
    ("history", "command"): _command("tail", "--once", "--changes", "--start", "earliest"),
    ("net_changes", "library"): lambda table: len(planutil.net_changes(_updates(table).to_arrow())),
    ("pair_updates", "library"): lambda table: len(planutil.pair_updates(_updates(table).to_arrow(), "id")),
    ("append", "library"): lambda table: planutil.append_once(table, _NEXT_BATCH, some_orders(table, 0, [1])),
    ("merge", "library"): lambda table: planutil.merge_once(table, _NEXT_BATCH, some_orders(table, 0, [1]), "id"),
    ("copy", "library"): partial(_copy, planutil.append_once),
    ("sync", "library"): _sync,
    ("compact", "library"): lambda table: plan_compaction(table, rewrite_all=True).run(),
    ("compact", "command"): _command("compact", "--dry-run"),
}


def _cpu_seconds() -> float:
    """Of this process and of all below it, such as Ray's."""
    parents, ticks = {}, {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # The process has ended.
            fields, pid = (path / "stat").read_text().rpartition(")")[2].split(), int(path.name)
            parents[pid], ticks[pid] = int(fields[1]), sum(map(int, fields[11:15]))

    def is_below(pid: int) -> bool:
        return pid in parents and (parents[pid] == os.getpid() or is_below(parents[pid]))

    return process_time() + sum(ticks[pid] for pid in filter(is_below, ticks)) / os.sysconf("SC_CLK_TCK")


def _in_catalog(name: str) -> AbstractContextManager[Table]:
    return copy_in_catalog(Job(tables.location(name), {"served": name.endswith("-v3")}))


def _measure(work: Callable[[Table], object], name: str) -> tuple[float, object]:
    """Run on a copy of the table, with nothing in our caches."""
    with _in_catalog(name) as table:
        for cache in DELETES, FOOTERS, SCAN_CACHE, STREAM_CACHE:
            cache.clear()
        gc.collect()
        started, answer = _cpu_seconds(), work(table)
        return _cpu_seconds() - started, answer


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(sorted({name for pair in WORK for name in pair})))
@click.option("--table", "-t", "table_names", multiple=True, default=TABLES, help="Such as orders-2k, of 2,000 files.")
def main(names: tuple[str, ...], table_names: tuple[str, ...]) -> None:
    for name in (TABLES[0], *table_names):
        generate(name)
        tables.load_into_page_cache(name)
    features, interfaces = ({*names} & {*kind} or kind for kind in zip(*WORK, strict=True))
    rows = [(feature, interface) for feature, interface in WORK if feature in features and interface in interfaces]
    answers: dict[tuple[str, str], object] = {}
    print("| Feature | Interface |", " | ".join(table_names), "|")
    with ExitStack() as stack:
        for feature, interface in sorted(rows, key=lambda row: row[1] == "ray"):  # Ray uses CPU even when it is idle.
            if interface == "ray" and not is_initialized():
                stack.enter_context(local_ray())
            _measure(WORK[feature, interface], TABLES[0])  # for the imports
            cells = []
            for name in table_names:
                seconds, answer = _measure(WORK[feature, interface], name)
                if isinstance(answer, int) and answers.setdefault((feature, name), answer) != answer:
                    sys.exit(f"{feature} gives {answer:,} rows of {name} on {interface}, but not on the others")
                cells.append(f"{seconds:.3f}")
            print(f"| {feature} | {interface} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
