"""`planutil demo`: write a table, plan it, read it in workers, and check the rows against pyiceberg's."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from click import ClickException
from pyiceberg.table import Table as IcebergTable
from rich.table import Column, Table
from rich.text import Text

from pyiceberg_planutil.cli.demo_race import WORKERS, Timing, read_plan, read_whole_files, worker_pool
from pyiceberg_planutil.cli.demo_table import NAME, write_table
from pyiceberg_planutil.cli.terminal import show, working
from pyiceberg_planutil.display.words import duration, size
from pyiceberg_planutil.scan.planner import plan_scan

_FILTER = "day >= 2"
_FIGURES: dict[str, Callable[[Timing], str]] = {
    "Tasks": lambda run: f"{len(run.task_bytes):,}",
    "Largest task, on disk": lambda run: size(max(run.task_bytes)),
    "Largest task, in memory": lambda run: size(max(rows.nbytes for rows in run.task_rows)),
    "Slowest task": lambda run: duration(max(run.task_seconds)),
    "All tasks": lambda run: duration(run.seconds),
}


def run(keep: Path | None) -> None:
    if not find_spec("sqlalchemy"):
        raise ClickException("The demo needs a SQLite catalog. Run: pip install 'pyiceberg-planutil[demo]'")
    if keep is None:
        with TemporaryDirectory(prefix="planutil-demo-", ignore_cleanup_errors=True) as folder:
            _demonstrate(Path(folder))
        show("", "To keep the table and try other commands on it: planutil demo --keep FOLDER")
        return
    keep.mkdir(parents=True, exist_ok=True)
    if any(keep.iterdir()):
        raise ClickException(f"--keep needs a new or empty folder: {keep}")
    _demonstrate(keep.resolve())
    where = f"{NAME} --uri {shlex.quote(_catalog_uri(keep.resolve()))}"
    tries = f'  planutil plan {where} --filter "day = 2" --parallelism 16', f"  planutil tail {where} --max-files 50"
    show("", "Now try:", *tries, wrap=False)


def _demonstrate(folder: Path) -> None:
    _step("1. Write a table of a few large and many small files")
    with _new_table(folder) as table:
        scan = table.scan(row_filter=_FILTER)
        plan = plan_scan(scan)
        _step(f'2. Plan it: plan_scan(table.scan(row_filter="{_FILTER}")).explain()')
        show("", plan.explain(), "")

        _step(f"3. Read it in {WORKERS} worker processes")
        with working("Starting the workers") as say, worker_pool() as pool:
            say("Reading whole files with pyiceberg")
            theirs = read_whole_files(pool, scan)
            say("Reading the plan's tasks")
            ours = read_plan(pool, plan)
        show("", _side_by_side(theirs, ours), "")

    _step("4. Check the rows")
    with working("Comparing every value"):
        rows, expected = ours.rows(plan.schema), theirs.rows(plan.schema)
    if not rows.equals(expected):
        raise ClickException(f"The plan's {len(rows):,} rows differ from pyiceberg's {len(expected):,}")
    show("", Text(f"All {len(rows):,} rows equal pyiceberg's, value for value.", "green"))


@contextmanager
def _new_table(folder: Path) -> Iterator[IcebergTable]:
    from pyiceberg.catalog.sql import SqlCatalog

    with SqlCatalog("default", uri=_catalog_uri(folder), warehouse=f"file://{folder.as_posix()}") as catalog:
        with working("Writing"):
            table = write_table(catalog, folder)
        yield table


def _catalog_uri(folder: Path) -> str:
    return f"sqlite:///{folder.as_posix()}/catalog.db"


def _step(title: str) -> None:
    show(Text(title, "bold magenta"))


def _side_by_side(theirs: Timing, ours: Timing) -> Table:
    sides = Column("Whole files (pyiceberg)", justify="right"), Column("This plan", justify="right", style="cyan")
    table = Table("", *sides, box=None, padding=(0, 0, 0, 2))
    for name, figure in _FIGURES.items():
        table.add_row(name, figure(theirs), figure(ours))
    return table
