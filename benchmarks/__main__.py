"""Run the cases and groups in NAMES, or all, and update their rows in benchmarks/README.md and docs/performance.md."""

import json
import shlex
import signal
import sys
from pathlib import Path

import click

from benchmarks import chart, environment, report, runner
from benchmarks.cases import CASES, GROUPS
from benchmarks.model import Case, Results
from benchmarks.sides import SIDES
from benchmarks.tables import BATCH_SOURCE
from benchmarks.tables.recipes import generate
from benchmarks.verdicts import WRONG, cross_check

RESULTS = Path(__file__).with_name("results.json")
CHART = Path(__file__).with_name("speedups.svg")
PAGES = Path(__file__).with_name("README.md"), Path(__file__).parents[1] / "docs" / "performance.md"
_SELECTIONS = GROUPS | {name: [case] for name, case in CASES.items()}


@click.command(help=__doc__, epilog="\n\n".join(f"{name}: {' '.join(c.name for c in g)}" for name, g in GROUPS.items()))
@click.argument("names", nargs=-1, type=click.Choice(list(_SELECTIONS)), metavar="[NAMES]...")
@click.option("--ours", is_flag=True, help="Run only our sides, beside the peers' recorded figures. Saves nothing.")
@click.option(
    "--side", "only", multiple=True, type=click.Choice(list(SIDES)), metavar="SIDE", help="As --ours, for SIDE."
)
@click.option("--repeats", type=click.IntRange(1), help="Runs of each side. By default 3, or fewer if it is slow.")
@click.option("--no-save", is_flag=True, help="Print the figures and change no file.")
@click.option("--command", is_flag=True, help="Print the command of each side, for a profiler, and run nothing.")
def main(
    names: tuple[str, ...], ours: bool, only: tuple[str, ...], repeats: int | None, no_save: bool, command: bool
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the running side is ended too.
    chosen = {case.name for name in names or GROUPS for case in _SELECTIONS[name]}
    cases = [case for case in CASES.values() if case.name in chosen]
    for table in dict.fromkeys(["warm-up", BATCH_SOURCE, *(case.table for case in cases)]):
        generate(table)
    results: Results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    results = {name: results[name] for name in CASES if name in results}
    faults = []
    for case in cases:
        sides = [side for side in case.sides if (SIDES[side].ours or not ours) and side in (only or SIDES)]
        if command:
            for side in sides:
                print(shlex.join(runner.command(case, side)))
        elif sides:
            faults += _run(case, sides, repeats, results)
            if not (ours or only or no_save):
                _save(results)
    sys.exit("\n".join(faults) or None)


def _run(case: Case, sides: list[str], repeats: int | None, results: Results) -> list[str]:
    """Put the case into `results`, print its rows, and give what went wrong on our sides."""
    recorded = results[case.name]["sides"] if case.name in results else {}
    peers = {side: recorded[side] for side in case.sides if side in recorded and not SIDES[side].ours}
    outcomes = cross_check(case, peers | runner.run_case(case, sides, repeats))
    results[case.name] = {"sides": outcomes, "environment": environment.describe()}
    print(report.table([case], results), end="\n\n", flush=True)
    if any(outcome.get("failure") == WRONG for outcome in outcomes.values()):
        print(*(f"{side}: {outcome.get('answer')}" for side, outcome in outcomes.items()), sep="\n", end="\n\n")
    failed = [side for side in sides if SIDES[side].ours and "failure" in outcomes[side]]
    return [f"{case.name}, {side}: {outcomes[side]['failure']}" for side in failed]


def _save(results: Results) -> None:
    RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    for page in PAGES:
        page.write_text(report.fill(page.read_text(), results))
    chart.draw(results, CHART)


if __name__ == "__main__":
    main()
