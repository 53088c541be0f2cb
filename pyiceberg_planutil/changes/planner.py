"""From a range of commits to a plan of their changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from more_itertools import map_reduce, split_when
from pyiceberg.expressions import BooleanExpression
from pyiceberg.table import ALWAYS_TRUE, Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Operation, Snapshot

from pyiceberg_planutil.arguments import LONGS, flag, whole_number
from pyiceberg_planutil.changes.difference import changed_files
from pyiceberg_planutil.changes.files import ChangedFile, as_files, comparisons, inserted_files, plan_with_comparisons
from pyiceberg_planutil.changes.plan import ChangePlan
from pyiceberg_planutil.changes.reader import ChangeReader
from pyiceberg_planutil.changes.request import ChangeRequest
from pyiceberg_planutil.changes.tasks import COMMIT_SNAPSHOT_ID
from pyiceberg_planutil.core.files import Files
from pyiceberg_planutil.errors import HistoryError, UnsupportedError
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.io.catalogs import with_history
from pyiceberg_planutil.io.threads import delaying_exit
from pyiceberg_planutil.manifests.appends import WrittenManifests
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.ranges import ManifestRange
from pyiceberg_planutil.manifests.snapshots import has_expired_past, is_plain_append, operation, parent_id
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
    executor: Executor | None = None,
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
        selected_fields: As for `table.scan()`. In format v3 it may name `_row_id` and `_last_updated_sequence_number`,
            which come last.
        carry_overs: Keep the rows that one commit both deletes and inserts, which spares comparing them.
        executor: As for `plan_scan`.
        settings: As for `plan_scan`.
    """
    started = perf_counter()
    carry_overs = flag("carry_overs", carry_overs)
    after = _snapshot_id("from_snapshot_id_exclusive", from_snapshot_id_exclusive)
    last = _snapshot_id("to_snapshot_id_inclusive", to_snapshot_id_inclusive)
    table = with_history(table) if isinstance(table, Table) else table
    scan = table_scan(table, row_filter, selected_fields)
    planner = ChangePlanner(scan, ChangeRequest.of(scan), settings, executor=executor)
    branch = checked_branch(table, branch)
    head = ref.snapshot_id if (ref := table.metadata.refs.get(branch)) else None
    end = head if last is None else last
    line = _line(planner.table, after, end)
    if end != head and branch != MAIN_BRANCH and end not in {s.snapshot_id for s in planner.table.ancestry(head)}:
        raise HistoryError(f"Snapshot {last} is not an ancestor of the head of the branch {branch!r}")
    with delaying_exit():
        return plan_commits(planner, _commits(planner.table, line), (), end, started, carry_overs)


class ChangePlanner(ScanPlanner):
    """Makes plans of changes, of the files that `plan_commits` finds."""

    request: ChangeRequest
    plan_type = ChangePlan
    reader_type = ChangeReader

    def pruning_filter(self) -> Filter:
        return self.request.data_filter


class CommitToPlan(NamedTuple):
    snapshot: Snapshot
    inserted: Sequence[ManifestRange] | None
    """Files to give as its inserts. With None, the changes are all that differs from its parent."""


def plan_commits(
    planner: ScanPlanner,
    commits: Sequence[CommitToPlan],
    deletes: Sequence[Manifest],
    snapshot_id: int | None,
    started: float,
    carry_overs: bool = False,
) -> ScanPlan:
    """Plan some commits, oldest first. The first may be a stream's initial load, to which `deletes` apply."""
    table, finder, counts = planner.table, planner.finder, Counter[str]()
    for commit in commits:
        _refuse_unstorable_id(commit.snapshot)
    ordinals = {c.snapshot.snapshot_id: ordinal for ordinal, c in enumerate(commits) if c.inserted is not None}
    ranges = [part for commit in commits for part in commit.inserted or ()]
    loose: list[Files] = []
    if load := [part for part in ranges if not part.added_only]:
        loaded_at = commits[0].snapshot.snapshot_id
        loose += (inserted_files(files, ordinals, loaded_at) for files in finder.find(table, load, deletes, counts))
    if appends := [part for part in ranges if part.added_only]:
        loose += (inserted_files(files, ordinals) for files in finder.find(table, appends, (), counts))

    changed = (one for run in _runs(table, commits) for one in changed_files(finder, table, run, ordinals, counts))
    alone: list[ChangedFile] = []
    groups: list[list[ChangedFile]] = []
    for _, of_commit in sorted(map_reduce(changed, lambda one: one.task.change.ordinal).items()):
        not_compared, compared = (of_commit, []) if carry_overs else comparisons(table, of_commit)
        alone += not_compared
        groups += compared
    if alone:
        loose.append(as_files(alone))
    tasks = plan_with_comparisons(loose, groups, planner.weigh, planner.tasks_of)
    return planner.plan_of(tasks, counts, snapshot_id, started)


def _runs(table: TableView, commits: Sequence[CommitToPlan]) -> Iterator[dict[int, Snapshot]]:
    """Yield, by ordinal, the commits that are no plain appends, in runs whose files can be followed together.

    A run ends where a snapshot is left out, such as a compaction. The commit that first gives rows ids is a run of its
    own, because it changes the entries of files that it does not touch.
    """

    def has_row_ids(snapshot: Snapshot | None) -> bool:
        return snapshot is not None and snapshot.first_row_id is not None

    def is_break(earlier: tuple[int, CommitToPlan], later: tuple[int, CommitToPlan]) -> bool:
        first, second = earlier[1].snapshot, later[1].snapshot
        if parent_id(second) != first.snapshot_id:
            return True
        return len({has_row_ids(table.parent_of(first)), has_row_ids(first), has_row_ids(second)}) > 1

    for numbered in split_when(enumerate(commits), is_break):
        if run := {ordinal: commit.snapshot for ordinal, commit in numbered if commit.inserted is None}:
            yield run


def _commits(table: TableView, line: Sequence[Snapshot]) -> list[CommitToPlan]:
    """Return the snapshots that may have changed rows. A plain append is read from the manifests that it wrote."""
    written, commits = WrittenManifests(table, line), []
    for snapshot in line:
        _refuse_unstorable_id(snapshot)
        if is_plain_append(snapshot):
            commits.append(CommitToPlan(snapshot, [ManifestRange(m, added_only=True) for m in written.by(snapshot)]))
        elif operation(snapshot) != Operation.REPLACE:
            commits.append(CommitToPlan(snapshot, None))
    return commits


def _refuse_unstorable_id(snapshot: Snapshot) -> None:
    if snapshot.snapshot_id not in LONGS:
        raise UnsupportedError(
            f"The id of snapshot {snapshot.snapshot_id} does not fit in a long, as the Iceberg spec requires and as"
            f" {COMMIT_SNAPSHOT_ID.name} needs. Read the changes after it, or scan it for its rows."
        )


def _snapshot_id(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value, minimum=LONGS.start)


def _line(table: TableView, after: int | None, last: int | None) -> list[Snapshot]:
    """Return the snapshots of a range, oldest first, or raise if some are missing."""
    if last is not None and last not in table.snapshots:
        raise HistoryError(f"Snapshot {last} has expired, or was never in this version of the table")
    line = table.ancestry(last, after)
    start = parent_id(line[0]) if line else last
    if after is not None and after == start:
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
