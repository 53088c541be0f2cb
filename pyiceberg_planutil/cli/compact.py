"""`planutil compact`: show what a compaction would do, or do it."""

import json
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import current_thread, main_thread
from time import perf_counter
from typing import Any

from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.cli.access import Access
from pyiceberg_planutil.cli.query import parse_filter
from pyiceberg_planutil.cli.tables import load_table
from pyiceberg_planutil.cli.terminal import flush, show, working, write_line
from pyiceberg_planutil.compaction import CompactionPlan, plan_compaction
from pyiceberg_planutil.display.words import counted, duration, size
from pyiceberg_planutil.manifests.lists import summary_count

_SUMMARY_NAMES = {
    "removed_data_files": "deleted-data-files",
    "removed_delete_files": "removed-delete-files",
    "removed_bytes": "removed-files-size",
    "added_data_files": "added-data-files",
    "added_bytes": "added-files-size",
}


def run(
    access: Access, name: str, filters: Sequence[str], dry_run: bool, on_ray: bool, as_json: bool, **options: Any
) -> None:
    row_filter, started = parse_filter(filters), perf_counter()
    given = {option: value for option, value in options.items() if value is not None}
    with _terminating_as_ctrl_c(), working("Loading the table") as say:
        table = load_table(name, access)
        say("Planning")
        plan = plan_compaction(table, row_filter=row_filter, **given)
        snapshot = None if dry_run else _rewrite(plan, on_ray, say)
    seconds = perf_counter() - started
    if as_json:
        write_line(json.dumps({"dry_run": dry_run, **_planned(plan), **_committed(snapshot), "seconds": seconds}))
    elif snapshot is None:
        show(plan.explain())
    else:
        show(f"{_outcome(snapshot)} in {duration(seconds)}: snapshot {snapshot.snapshot_id}")
    flush()


def _rewrite(plan: CompactionPlan, on_ray: bool, say: Callable[[str], None]) -> Snapshot | None:
    doing = f"Rewriting {counted(_planned(plan)['planned_files'], 'file')}"
    say(doing)
    with _executor(on_ray) as executor:
        try:
            return plan.run(executor, progress=lambda share: say(f"{doing}: {share:.0%}"))
        except Exception:
            plan.discard()  # the plan keeps its files for a second run, which the command does not make
            raise


def _executor(on_ray: bool) -> AbstractContextManager[Executor | None]:
    if not on_ray:
        return nullcontext()
    from pyiceberg_planutil.ray import RayExecutor

    return RayExecutor()


@contextmanager
def _terminating_as_ctrl_c() -> Iterator[None]:
    """Raise `KeyboardInterrupt` at SIGTERM, with which schedulers end a job, so that the new files are removed."""
    if current_thread() is not main_thread():  # only that may set a handler
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _planned(plan: CompactionPlan) -> dict[str, int]:
    files = [task.file for group in plan.groups for task in group.tasks]
    return {
        "planned_groups": len(plan.groups),
        "planned_files": len(files),
        "planned_bytes": sum(file.file_size_in_bytes for file in files),
    }


def _committed(snapshot: Snapshot | None) -> dict[str, Any]:
    if snapshot is None:
        return {"snapshot_id": None, **dict.fromkeys(_SUMMARY_NAMES, 0)}
    counts = {name: summary_count(snapshot, key) or 0 for name, key in _SUMMARY_NAMES.items()}
    return {"snapshot_id": snapshot.snapshot_id, **counts}


def _outcome(snapshot: Snapshot) -> str:
    counts = _committed(snapshot)
    old = counted(counts["removed_data_files"], "data file")
    if counts["removed_delete_files"]:
        old += f" and {counted(counts['removed_delete_files'], 'delete file')}"
    new = counted(counts["added_data_files"], "data file")
    return f"Replaced {old} ({size(counts['removed_bytes'])}) by {new} ({size(counts['added_bytes'])})"
