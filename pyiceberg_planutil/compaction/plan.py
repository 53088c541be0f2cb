"""`plan_compaction`, and the plan that it gives."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from threading import Lock

import pyarrow as pa
from pyiceberg.expressions import BooleanExpression
from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.arguments import MIB, byte_count, whole_number
from pyiceberg_planutil.compaction.explanation import compaction_page
from pyiceberg_planutil.compaction.groups import JOB_ORDERS, FileGroup, FileSizes, GroupRules, plan_groups, shared_out
from pyiceberg_planutil.compaction.rewriter import Rewriter, RewriteResult
from pyiceberg_planutil.display.explanation import Explanation
from pyiceberg_planutil.display.filters import filter_detail
from pyiceberg_planutil.errors import UnsupportedError, argument
from pyiceberg_planutil.expressions.predicates import EVERYTHING
from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.scan.planner import checked_branch, table_scan
from pyiceberg_planutil.writing.commit import Committer, require_writable
from pyiceberg_planutil.writing.head import SnapshotFiles

_TARGET_PROPERTY, _DEFAULT_TARGET = "write.target-file-size-bytes", 512 * MIB
_MOST_GROUPS_AT_ONCE = 8


def plan_compaction(
    table: Table,
    *,
    row_filter: str | BooleanExpression = "true",
    branch: str = MAIN_BRANCH,
    target_file_size: int | str | None = None,
    min_file_size: int | str | None = None,
    max_file_size: int | str | None = None,
    min_input_files: int = 5,
    rewrite_all: bool = False,
    delete_file_threshold: int | None = None,
    delete_ratio_threshold: float = 0.3,
    max_file_group_size: int | str = "100GB",
    max_files_to_rewrite: int | None = None,
    rewrite_job_order: str = "none",
) -> "CompactionPlan":
    """Plan which data files to rewrite together. This reads only manifests, and writes nothing.

    Args:
        table: A table of format v1 or v2.
        row_filter: Look only at the files that may hold a matching row. All their rows are kept.
        branch: The branch to compact.
        target_file_size: The size of new files. By default `write.target-file-size-bytes`, or else 512 MiB.
        min_file_size: Smaller files are chosen. 75% of the target by default.
        max_file_size: Larger files are chosen. 180% of the target by default.
        min_input_files: A group of this many chosen files is rewritten, however small it is.
        rewrite_all: Rewrite every file.
        delete_file_threshold: Rewrite each file to which at least this many delete files apply.
        delete_ratio_threshold: Rewrite each file of which position deletes of its own remove at least this share.
        max_file_group_size: A partition with more bytes to rewrite makes several groups.
        max_files_to_rewrite: Stop choosing after this many files.
        rewrite_job_order: The order of the groups: "none", "bytes-asc", "bytes-desc", "files-asc" or "files-desc".
    """
    request = ScanRequest.of(table_scan(table, row_filter, "*"))
    require_writable(table.metadata)
    if not isinstance(rewrite_all, bool):
        raise TypeError(f"rewrite_all must be True or False: {rewrite_all!r}")
    if not (isinstance(delete_ratio_threshold, int | float) and 0 < delete_ratio_threshold <= 1):
        raise ValueError(
            argument("delete_ratio_threshold") + f" must be above 0 and at most 1: {delete_ratio_threshold!r}"
        )
    if rewrite_job_order not in JOB_ORDERS:
        raise ValueError(
            argument("rewrite_job_order") + f" must be one of {', '.join(JOB_ORDERS)}: {rewrite_job_order!r}"
        )
    rules = GroupRules(
        _file_sizes(table, target_file_size, min_file_size, max_file_size),
        whole_number("min_input_files", min_input_files),
        rewrite_all,
        byte_count("max_file_group_size", max_file_group_size),
        None if delete_file_threshold is None else whole_number("delete_file_threshold", delete_file_threshold, 0),
        delete_ratio_threshold,
        None if max_files_to_rewrite is None else whole_number("max_files_to_rewrite", max_files_to_rewrite),
        rewrite_job_order,
    )
    return CompactionPlan(table, request, checked_branch(table, branch), rules)


class CompactionPlan:
    """Groups of files to rewrite, the rewriter for them, and the commit. Get one from `plan_compaction`."""

    def __init__(self, table: Table, request: ScanRequest, branch: str, rules: GroupRules) -> None:
        start, snapshot = TableView(request.metadata, request.schema, request.io), table.snapshot_by_name(branch)
        self.rewriter = Rewriter(replace(request, row_filter=EVERYTHING), rules.sizes)
        """What a worker needs, besides a group."""
        self.groups: Sequence[FileGroup] = ()
        self.snapshot_id = snapshot and snapshot.snapshot_id
        """The snapshot whose files the groups are."""
        self._request, self._sizes, self._file_sizes = request, rules.sizes, []
        self._committer = Committer(table, start, branch, (snapshot and snapshot.sequence_number) or 0)
        if snapshot:
            files = SnapshotFiles(start, snapshot, request.row_filter)
            self.groups = tuple(plan_groups(files.tasks(), table.spec(), files.deletes.file_scoped_paths(), rules))
            self._file_sizes = files.data.sizes.tolist()
        for file in (f for group in self.groups for task in group.tasks for f in (task.file, *task.delete_files)):
            if file.key_metadata:
                raise UnsupportedError(f"Compaction does not support encryption: {redact(file.file_path, {})}")

    def explain(self) -> Explanation:
        """Describe the files and bytes before and after, for a terminal or a notebook. This does no I/O."""
        details = {
            "Snapshot": f"{self.snapshot_id or 'none'} on {self._committer.branch}",
            "Filter": filter_detail(self._request.row_filter, self._request.schema),
        }
        name = redact(".".join(self._committer.table.name()).removeprefix("static-table."), {})
        return Explanation(compaction_page(name, details, self._file_sizes, self.groups, self._sizes))

    def commit(self, results: Iterable[RewriteResult]) -> Snapshot | None:
        """Replace the files of some rewritten groups in one snapshot, and return that; or None if there are none.

        Raises:
            CommitConflictError: Another writer's change rules the commit out. The results' files are removed.
            RewriteError: The new files are not right, or manifests cannot be written. They are removed.
            CommitStateUnknownError: The catalog did not answer. Nothing is removed.
        """
        results = list(results)
        for result in results:
            if not isinstance(result, RewriteResult):
                raise TypeError(f"Expected what rewriter.rewrite returns, got {type(result).__name__}")
            if result.plan_id != self.rewriter.plan_id:
                raise ValueError("A result is from the rewriter of another plan")
        return self._committer.commit(results) if results else None

    def run(
        self, executor: Executor | None = None, progress: Callable[[float], object] = lambda _: None
    ) -> Snapshot | None:
        """Rewrite all the groups and commit them. If one fails, the files of all are removed.

        Args:
            executor: Where to rewrite. By default on threads of this process.
            progress: Called, perhaps on other threads, with the share of the rows that is done.
        """
        self._committer.require_catalog()
        cores, groups = pa.cpu_count(), self.groups
        if executor is None:  # a group keeps two cores busy: one reads, and one writes
            writers = max(min(cores // 2, _MOST_GROUPS_AT_ONCE), 1)
            groups = list(shared_out(groups, self._request.metadata.spec(), self._sizes.target, writers))
        tally, futures = _Tally(groups, progress), dict[Future[RewriteResult], FileGroup]()
        with ThreadPoolExecutor(min(cores, _MOST_GROUPS_AT_ONCE), "planutil-rewrite") as threads:
            try:
                for group in groups:
                    heard = () if executor else (partial(tally.add, group),)
                    futures[(executor or threads).submit(self.rewriter.rewrite, group, *heard)] = group
                for future in as_completed(futures):
                    future.result()
                    tally.add(futures[future], futures[future].record_count)
            except BaseException:
                tally.is_stopped = True
                begun = [future for future in futures if not future.cancel()]
                self._committer.discard([future.result() for future in begun if future.exception() is None])
                raise
        return self.commit(future.result() for future in futures)

    def __repr__(self) -> str:
        counts = f"groups={len(self.groups)}, files={sum(len(group.tasks) for group in self.groups)}"
        return f"CompactionPlan({counts}, snapshot_id={self.snapshot_id})"


class _Tally:
    """Counts the rows that are done, and tells the threads of a run when to stop."""

    def __init__(self, groups: Iterable[FileGroup], report: Callable[[float], object]) -> None:
        self._left = {group: group.record_count for group in groups}
        self._total, self._done = sum(self._left.values()), 0
        self._report = report
        self._counting = Lock()
        self.is_stopped = False

    def add(self, group: FileGroup, rows: int) -> None:
        if self.is_stopped:
            raise CancelledError
        with self._counting:
            rows = min(rows, self._left[group])
            self._left[group] -= rows
            self._done += rows
            self._report(self._done / self._total if self._total else 1)


def _file_sizes(table: Table, target: int | str | None, least: int | str | None, most: int | str | None) -> FileSizes:
    if target is None:
        aim = byte_count(
            f"The table property {_TARGET_PROPERTY}", table.properties.get(_TARGET_PROPERTY, _DEFAULT_TARGET)
        )
    else:
        aim = byte_count("target_file_size", target)
    sizes = FileSizes(
        int(0.75 * aim) if least is None else byte_count("min_file_size", least, minimum=0),
        aim,
        int(1.8 * aim) if most is None else byte_count("max_file_size", most),
    )
    if sizes.least >= aim:
        raise ValueError(argument("min_file_size") + f" must be below the target of {aim:,} bytes: {sizes.least:,}")
    if sizes.most <= aim:
        raise ValueError(argument("max_file_size") + f" must be above the target of {aim:,} bytes: {sizes.most:,}")
    return sizes
