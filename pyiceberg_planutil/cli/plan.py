"""`planutil plan`: explain a scan, or print its report and tasks as JSON."""

import json
from collections.abc import Sequence
from typing import Any

from click import ClickException
from pyiceberg.table import Table

from pyiceberg_planutil.cli.access import Access
from pyiceberg_planutil.cli.json_lines import plain
from pyiceberg_planutil.cli.query import parse_filter, parse_names
from pyiceberg_planutil.cli.tables import load_table
from pyiceberg_planutil.cli.terminal import flush, show, working, write_line
from pyiceberg_planutil.core.tasks import CombinedFileScanTask
from pyiceberg_planutil.display.words import listed
from pyiceberg_planutil.io.catalogs import with_history
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import plan_scan


def run(
    access: Access,
    name: str,
    filters: Sequence[str],
    columns: Sequence[str],
    ref: str | None,
    snapshot: int | None,
    workers: int | None,
    as_json: bool,
    **settings: Any,
) -> None:
    row_filter = parse_filter(filters)
    with working("Loading the table") as say:
        table = load_table(name, access)
        say("Planning")
        scan = table.scan(row_filter, parse_names(columns) or ("*",), snapshot_id=_snapshot_id(table, ref, snapshot))
        plan = plan_scan(scan, group_by=parse_names(settings.pop("group_by")), **settings)
        result = _to_json(plan) if as_json else plan.explain(workers)
    if isinstance(result, str):
        write_line(result)
    else:
        show(result)
    flush()


def _snapshot_id(table: Table, ref: str | None, snapshot: int | None) -> int | None:
    if snapshot is not None and with_history(table).snapshot_by_id(snapshot) is None:
        raise ClickException(f"The table has no snapshot {snapshot}. It may have expired.")
    if ref is None or ref == "main":
        return snapshot
    if ref not in (refs := table.refs()):
        raise ClickException(f"--ref must be a branch or tag ({listed(sorted({*refs, 'main'}), 10)}): {ref!r}")
    return refs[ref].snapshot_id


def _to_json(plan: ScanPlan) -> str:
    return json.dumps({"report": plan.report.to_dict(), "tasks": list(map(_task, plan.tasks))})


def _task(task: CombinedFileScanTask) -> dict[str, Any]:
    return {
        "weight": task.weight,
        "size_bytes": task.size_bytes,
        "estimated_rows": task.estimated_rows,
        "grouping_key": task.grouping_key and list(map(plain, task.grouping_key)),
        "splits": [{"path": split.path, "start": split.start, "length": split.length} for split in task.splits],
    }
