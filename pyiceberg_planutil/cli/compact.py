"""`planutil compact`: show what a compaction would do, or do it."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.cli.access import Access
from pyiceberg_planutil.cli.query import parse_filter
from pyiceberg_planutil.cli.tables import load_table
from pyiceberg_planutil.cli.terminal import flush, show, working
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.display.words import counted, duration, size
from pyiceberg_planutil.manifests.lists import summary_count


def run(access: Access, name: str, filters: Sequence[str], dry_run: bool, **options: Any) -> None:
    row_filter, started = parse_filter(filters), perf_counter()
    given = {option: value for option, value in options.items() if value is not None}
    with working("Loading the table") as say:
        table = load_table(name, access)
        say("Planning")
        plan = plan_compaction(table, row_filter=row_filter, **given)
        say(doing := f"Rewriting {counted(sum(len(group.tasks) for group in plan.groups), 'file')}")
        snapshot = None if dry_run else plan.run(progress=lambda share: say(f"{doing}: {share:.0%}"))
    if snapshot is None:
        show(plan.explain())
    else:
        show(f"{_outcome(snapshot)} in {duration(perf_counter() - started)}: snapshot {snapshot.snapshot_id}")
    flush()


def _outcome(snapshot: Snapshot) -> str:
    def count(name: str) -> int:
        return summary_count(snapshot, name) or 0

    old = counted(count("deleted-data-files"), "data file")
    if deletes := count("removed-delete-files"):
        old += f" and {counted(deletes, 'delete file')}"
    new = counted(count("added-data-files"), "data file")
    return f"Replaced {old} ({size(count('removed-files-size'))}) by {new} ({size(count('added-files-size'))})"
