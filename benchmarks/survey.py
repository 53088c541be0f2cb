"""Time every feature through every interface, on tables that no case uses, and print the seconds.

It is for finding gaps: a time that grows faster than its table, or an interface that is far behind the others.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter

import click
import pyarrow as pa
from pyiceberg.table import Table

import pyiceberg_planutil as planutil
from benchmarks import tables
from benchmarks.copies import copy_in_catalog
from benchmarks.job import Job
from benchmarks.tables.recipes import generate
from pyiceberg_planutil import daft, polars, ray
from pyiceberg_planutil.compaction import plan_compaction
from testbed.ray import local_ray

SIZES = {"4 files": "orders-4", "200 files": "orders-200", "2,000 files": "orders-2k"}
FILTER = "state = 'shipped' AND total > 9000"


def _count_on_ray(plan: planutil.ScanPlan) -> int:
    def count(block: pa.Table) -> pa.Table:
        return pa.table({"rows": [len(block)]})

    blocks = ray.read_iceberg(plan).map_batches(count, batch_format="pyarrow", batch_size=None)
    return sum(block["rows"] for block in blocks.take_all())


def _count_on_duckdb(plan: planutil.ScanPlan) -> int:
    with plan.to_duckdb("orders") as connection:
        return connection.sql("SELECT count(id), count(COLUMNS(*)) FROM orders").fetchall()[0][0]


INTERFACES: dict[str, Callable[[planutil.ScanPlan], int]] = {  # Each reads all columns, and counts the rows.
    "library": lambda plan: sum(map(len, plan.to_arrow_batch_reader())),
    "pandas": lambda plan: len(plan.to_pandas()),
    "polars": lambda plan: sum(map(len, polars.scan_iceberg(plan).collect_batches())),
    "duckdb": _count_on_duckdb,
    "daft": lambda plan: sum(map(len, daft.read_iceberg(plan).to_arrow_iter())),
    "ray": _count_on_ray,
}


def _stream(table: Table, **options: object) -> Iterator[planutil.ScanPlan]:
    with planutil.MicroBatchPlanner(table, **options) as planner:
        yield from (batch.plan for batch in planner.batches(limit=planutil.ReadLimit(max_files=250)))


def _updates(table: Table) -> planutil.ScanPlan:
    return planutil.plan_changes(table, from_snapshot_id_exclusive=table.history()[-4].snapshot_id)


PLANS: dict[str, Callable[[Table], list[planutil.ScanPlan] | Iterator[planutil.ScanPlan]]] = {
    "scan": lambda table: [planutil.plan_scan(table.scan())],
    "filter": lambda table: [planutil.plan_scan(table.scan(FILTER))],
    "shard": lambda table: [planutil.plan_scan(table.scan()).shard(1, 4, equal=True, seed=1).skip(100)],
    "updates": lambda table: [_updates(table)],
    "stream": _stream,
    "changes": partial(_stream, start="earliest", changes=True),
}


def _command(*arguments: str) -> Callable[[Table], object]:
    def run(table: Table) -> None:
        target = ["db.copy", "--catalog", "testbed", "--uri", table.catalog.properties["uri"]]
        program = [Path(sys.executable).with_name("planutil"), *arguments, *target]
        subprocess.run(program, check=True, stdout=subprocess.DEVNULL)

    return run


def _copy_once(table: Table) -> None:
    sink = table.catalog.create_table("db.sink", table.schema())
    with planutil.MicroBatchPlanner(table) as planner:
        for batch in planner.batches(limit=planutil.ReadLimit(max_files=250)):
            planutil.append_once(sink, batch, batch.plan.to_arrow())


def _merge_once(table: Table) -> None:
    sink = table.catalog.create_table("db.sink", table.schema())
    with planutil.MicroBatchPlanner(table, start="earliest", changes=True) as planner:
        for batch in planner.batches(limit=planutil.ReadLimit(max_files=250)):
            planutil.merge_once(sink, batch, batch.plan.to_arrow(), key="id")


def _read(feature: str, interface: str, table: Table) -> int:
    return sum(map(INTERFACES[interface], PLANS[feature](table)))


WORK: dict[tuple[str, str], Callable[[Table], object]] = {
    **{(feature, interface): partial(_read, feature, interface) for feature in PLANS for interface in INTERFACES},
    ("explain", "library"): lambda table: str(planutil.plan_scan(table.scan(FILTER)).explain()),
    ("explain", "command"): _command("plan", "--filter", FILTER),
    ("filter", "command"): _command("tail", "--once", "--rows", "--filter", FILTER),
    ("changes", "command"): _command("tail", "--once", "--changes", "--start", "earliest"),
    ("rows", "command"): _command("tail", "--once", "--rows", "--filter", "total < 1000"),
    ("net_changes", "library"): lambda table: planutil.net_changes(planutil.plan_changes(table).to_arrow()),
    ("pair_updates", "library"): lambda table: len(
        planutil.pair_updates(planutil.plan_changes(table).to_arrow(), "id")
    ),
    ("append_once", "library"): _copy_once,
    ("merge_once", "library"): _merge_once,
    ("compact", "library"): lambda table: plan_compaction(table).run(),
    ("compact", "command"): _command("compact"),
}


@contextmanager
def _copy(name: str) -> Iterator[Table]:
    tables.load_into_page_cache(name)
    with copy_in_catalog(Job(tables.location(name), {})) as table:
        yield table


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(sorted({name for pair in WORK for name in pair})))
def main(names: tuple[str, ...]) -> None:
    for name in SIZES.values():
        generate(name)
    answers: dict[tuple[str, str], object] = {}
    with local_ray():
        print("| Feature | Interface |", " | ".join(SIZES), "|")
        for (feature, interface), work in WORK.items():
            if not {feature, interface} >= set(names):
                continue
            seconds = []
            for name in [next(iter(SIZES.values())), *SIZES.values()]:  # the first run is for the imports
                with _copy(name) as table:
                    started, answer = perf_counter(), work(table)
                    seconds.append(perf_counter() - started)
                if isinstance(answer, int) and answers.setdefault((feature, name), answer) != answer:
                    sys.exit(f"{feature} gives {answer:,} rows of {name} on {interface}, but not on the others")
            print(f"| {feature} | {interface} |", " | ".join(f"{one:.3f}" for one in seconds[1:]), "|", flush=True)


if __name__ == "__main__":
    main()
