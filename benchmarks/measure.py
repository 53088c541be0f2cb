"""Run one side of one case in this process, and print its figures and its answer as JSON."""

import json
from contextlib import ExitStack, nullcontext
from importlib import import_module

import click
import pyarrow

from benchmarks import tables
from benchmarks.cases import CASES
from benchmarks.job import Job
from benchmarks.sides import SIDES


@click.command(help=__doc__)
@click.argument("case_name", type=click.Choice(list(CASES)), metavar="CASE")
@click.argument("side_name", type=click.Choice(list(SIDES)), metavar="SIDE")
@click.option("--server", help="The endpoint of an S3 server that has the table. Without it, one is started.")
def main(case_name: str, side_name: str, server: str | None) -> None:
    case, side = CASES[case_name], SIDES[side_name]
    module = import_module(f"benchmarks.sides.{side.module}")
    work = getattr(module, case.work)
    with ExitStack() as stack:
        properties = {}
        if tables.on_s3(case.table):
            from benchmarks.tables import s3  # Only where needed, as it counts in the peak memory.

            properties = s3.s3_properties(server or stack.enter_context(s3.serving(case.table)).endpoint())
        stack.enter_context(getattr(module, "session", nullcontext)())
        if side.module not in ("java", "spark", "balance") and case.work != "cold_start":
            # Lazy imports and thread pools are not to be timed. This is another table, so caches stay cold.
            work(Job(tables.location("warm-up"), {"where": "id >= 1", **side.options}))
        job = Job(tables.location(case.table), {**case.options, **side.options}, properties)
        answer = work(job)
    print(json.dumps({"metrics": job.metrics, "answer": answer, "pyarrow": pyarrow.__version__}))


if __name__ == "__main__":
    main()
