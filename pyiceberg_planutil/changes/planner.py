"""From a range of commits to a plan of their changes."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from more_itertools import map_reduce
from pyiceberg.expressions import BooleanExpression
from pyiceberg.table import ALWAYS_TRUE, Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Operation, Snapshot

from pyiceberg_planutil.arguments import whole_number
from pyiceberg_planutil.changes.difference import (
    ChangedFile,
    CommitDifference,
    as_files,
    comparisons,
    inserted_files,
)
from pyiceberg_planutil.changes.plan import ChangePlan
from pyiceberg_planutil.changes.reader import ChangeReader
from pyiceberg_planutil.changes.request import ChangeRequest
from pyiceberg_planutil.changes.tasks import plan_with_comparisons
from pyiceberg_planutil.core.files import Files
from pyiceberg_planutil.errors import HistoryError
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.io.threads import delaying_exit
from pyiceberg_planutil.manifests.appends import WrittenManifests
from pyiceberg_planutil.manifests.finding import ManifestRange
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.snapshots import has_expired_past, is_plain_append, operation
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import ScanPlanner, checked_branch, table_scan
from pyiceberg_planutil.scan.settings import SplitSettings

if TYPE_CHECKING:
    from typing_extensions import Unpack


def plan_changes(
    table: Table,
    *,
    from_snapshot_id_exclusive: int | None = None,
    to_snapshot_id_inclusive: int | None = None,
    branch: str | None = MAIN_BRANCH,
    row_filter: str | BooleanExpression = ALWAYS_TRUE,
    selected_fields: Sequence[str] = ("*",),
    carry_overs: bool = False,
    **settings: "Unpack[SplitSettings]",
) -> ScanPlan:
    """Plan the rows that each commit in a range inserted and deleted.

    The columns `_change_type`, `_change_ordinal` and `_commit_snapshot_id` follow the selected ones.

    Args:
        table: The table, as it was last loaded. Rows have its current schema.
        from_snapshot_id_exclusive: The snapshot after which to start. By default, the range has all commits.
        to_snapshot_id_inclusive: The last snapshot. By default, the head of `branch`.
        branch: The branch whose head ends the range.
        row_filter: As for `table.scan()`.
        selected_fields: As for `table.scan()`.
        carry_overs: Keep the rows that one commit both deletes and inserts, which spares comparing them.
        settings: As for `plan_scan`.
    """
    started, scan = perf_counter(), table_scan(table, row_filter, selected_fields)
    planner = ChangePlanner(scan, ChangeRequest.of(scan), settings)
    branch, last = checked_branch(table, branch), to_snapshot_id_inclusive
    head = ref.snapshot_id if (ref := table.metadata.refs.get(branch)) else None
    line = _line(planner.table, from_snapshot_id_exclusive, head if last is None else last)
    if last is not None and branch != MAIN_BRANCH and last not in {s.snapshot_id for s in planner.table.ancestry(head)}:
        raise HistoryError(f"Snapshot {last} is not an ancestor of the head of the branch {branch!r}")
    written = WrittenManifests(planner.table, line)

    def commit(snapshot: Snapshot) -> Commit:
        if not is_plain_append(snapshot):
            return Commit(snapshot, None)
        return Commit(snapshot, [ManifestRange(manifest, added_only=True) for manifest in written.by(snapshot)])

    with delaying_exit():
        commits = [commit(snapshot) for snapshot in line if operation(snapshot) != Operation.REPLACE]
        return plan_commits(planner, commits, (), head if last is None else last, started, carry_overs)


class ChangePlanner(ScanPlanner):
    """Makes plans of changes, of the files that `plan_commits` finds."""

    request: ChangeRequest
    plan_type = ChangePlan
    reader_type = ChangeReader

    def pruning_filter(self) -> Filter:
        return self.request.data_filter


class Commit(NamedTuple):
    snapshot: Snapshot
    inserted: Sequence[ManifestRange] | None
    """Files to give as its inserts. With None, the changes are all that differs from its parent."""


def plan_commits(
    planner: ScanPlanner,
    commits: Sequence[Commit],
    deletes: Sequence[Manifest],
    snapshot_id: int | None,
    started: float,
    carry_overs: bool = False,
) -> ScanPlan:
    """Plan some commits, oldest first. The first may be a stream's initial load, to which `deletes` apply."""
    table, finder, counts = planner.table, planner.finder, Counter[str]()
    ordinals = {commit.snapshot.snapshot_id: ordinal for ordinal, commit in enumerate(commits)}
    ranges = map_reduce(chain.from_iterable(commit.inserted or () for commit in commits), lambda part: part.added_only)
    loose: list[Files] = []
    if load := ranges.get(False):
        loaded_at = commits[0].snapshot.snapshot_id
        loose += (inserted_files(files, ordinals, loaded_at) for files in finder.find(table, load, deletes, counts))
    if appends := ranges.get(True):
        loose += (inserted_files(files, ordinals) for files in finder.find(table, appends, (), counts))

    groups: list[list[ChangedFile]] = []
    for ordinal, (snapshot, inserted) in enumerate(commits):
        if inserted is None:
            changed = CommitDifference(finder, table, snapshot, counts).files(ordinal)
            alone, compared = (changed, []) if carry_overs else comparisons(table, changed)
            loose += [as_files(alone)] if alone else []
            groups += compared
    if not groups:
        return planner.plan_of(planner.tasks_of(loose), counts, snapshot_id, started)
    members, sizes = as_files(list(chain.from_iterable(groups))), np.array([len(group) for group in groups])
    tasks = plan_with_comparisons(loose, members, sizes, planner.settings.rules.open_file_cost, planner.tasks_of)
    return planner.plan_of(tasks, counts, snapshot_id, started)


def _line(table: TableView, after: int | None, last: int | None) -> list[Snapshot]:
    """Return the snapshots of a range, oldest first, or raise if some are missing."""
    for name, given in ("from_snapshot_id_exclusive", after), ("to_snapshot_id_inclusive", last):
        if given is not None:
            whole_number(name, given, minimum=-(2**63))
    if last is not None and last not in table.snapshots:
        raise HistoryError(f"Snapshot {last} has expired, or was never in this version of the table")
    line = table.ancestry(last, after)
    if after is not None and after == (line[0].parent_snapshot_id if line else last):
        return line
    if line and has_expired_past(line[0], table.snapshots):
        oldest = line[0].snapshot_id
        unknown = "" if after is None else f"Snapshot {after} is not a kept ancestor of {last}. "
        raise HistoryError(
            f"{unknown}The snapshots before {oldest} have expired, and their changes with them. Scan that snapshot for"
            f" its rows, in place of any copy, and go on with from_snapshot_id_exclusive={oldest}."
        )
    if after is not None:
        raise HistoryError(
            f"Snapshot {after} is not an ancestor of {last or 'the empty branch'}: it is later, on another branch,"
            " rolled back or not in the table"
        )
    return line
