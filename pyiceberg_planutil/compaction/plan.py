"""`plan_compaction`, and the plan that it gives."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from uuid import uuid4

from more_itertools import flatten
from pyiceberg.expressions import BooleanExpression
from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.arguments import byte_count, flag, whole_number
from pyiceberg_planutil.compaction.explanation import compaction_page
from pyiceberg_planutil.compaction.groups import JOB_ORDERS, FileGroup, GroupRules, plan_groups, shared_out
from pyiceberg_planutil.compaction.inputs import find_inputs
from pyiceberg_planutil.compaction.replacing import Replacer
from pyiceberg_planutil.compaction.rewriter import Rewriter, RewriteResult
from pyiceberg_planutil.compaction.running import Rewrites, writers_here
from pyiceberg_planutil.display.explanation import Explanation
from pyiceberg_planutil.display.filters import filter_detail
from pyiceberg_planutil.errors import Failure, RewriteError, UnsupportedError, argument
from pyiceberg_planutil.io.catalogs import file_io, reloaded
from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.scan.planner import checked_branch, table_scan
from pyiceberg_planutil.writing.checks import require_catalog, require_writable
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.sizes import FileSizes
from pyiceberg_planutil.writing.verification import check_files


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
    executor: Executor | None = None,
) -> "CompactionPlan":
    """Plan which data files to rewrite together. This reads only manifests, and writes nothing.

    Args:
        table: The table. One of format v3 must be in a REST catalog.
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
        executor: Where to read the manifests, as for `plan_scan`.
    """
    request = ScanRequest.of(table_scan(table, row_filter, "*"))
    require_writable(table)
    if not (isinstance(delete_ratio_threshold, int | float) and 0 < delete_ratio_threshold <= 1):
        raise ValueError(
            argument("delete_ratio_threshold") + f" must be above 0 and at most 1: {delete_ratio_threshold!r}"
        )
    if rewrite_job_order not in JOB_ORDERS:
        raise ValueError(
            argument("rewrite_job_order") + f" must be one of {', '.join(JOB_ORDERS)}: {rewrite_job_order!r}"
        )
    rules = GroupRules(
        FileSizes.of(table.properties, target_file_size, min_file_size, max_file_size),
        whole_number("min_input_files", min_input_files),
        flag("rewrite_all", rewrite_all),
        byte_count("max_file_group_size", max_file_group_size),
        None if delete_file_threshold is None else whole_number("delete_file_threshold", delete_file_threshold, 0),
        delete_ratio_threshold,
        None if max_files_to_rewrite is None else whole_number("max_files_to_rewrite", max_files_to_rewrite),
        rewrite_job_order,
    )
    return CompactionPlan(table, replace(request, io=file_io(table)), checked_branch(table, branch), rules, executor)


class CompactionPlan:
    """Groups of files to rewrite, the rewriter for them, and the commit. Get one from `plan_compaction`."""

    def __init__(
        self, table: Table, request: ScanRequest, branch: str, rules: GroupRules, executor: Executor | None
    ) -> None:
        self.rewriter = Rewriter(request, rules.sizes, plan_id=str(uuid4()))
        """What a worker needs, besides a group."""
        start = Head(TableView.of(request), branch)
        inputs = find_inputs(start, request.row_filter, executor)
        spec, file_scoped = request.metadata.spec(), start.deletes.file_scoped_paths()
        self.groups: Sequence[FileGroup] = tuple(plan_groups(inputs.tasks, spec, file_scoped, rules))
        self.snapshot_id = start.snapshot.snapshot_id if start.snapshot else None
        """The snapshot whose files the groups are."""
        _refuse_encrypted(self.groups)
        self._table, self._request, self._branch = table, request, branch
        self._sizes, self._file_sizes = rules.sizes, inputs.sizes
        self._replacer = Replacer(table, start, branch)
        self._parts: list[FileGroup] | None = None
        """What `run` rewrites: the groups, or parts of them."""
        self._finished: dict[FileGroup, RewriteResult] = {}
        """What `run` has rewritten, and has yet to commit."""

    def explain(self) -> Explanation:
        """Describe the files and bytes before and after, for a terminal or a notebook. This does no I/O."""
        schema, order = self._request.schema, self._request.metadata.sort_order()
        sorted_by = (schema.find_column_name(field.source_id) or "" for field in order.fields)
        details = {
            "Snapshot": f"{self.snapshot_id or 'none'} on {self._branch}",
            "Filter": filter_detail(self._request.row_filter, schema),
            "Sorted by": ", ".join(sorted_by),
        }
        name = redact(".".join(self._table.name()).removeprefix("static-table."), {})
        return Explanation(compaction_page(name, details, self._file_sizes, self.groups, self._sizes))

    def commit(self, results: Iterable[RewriteResult]) -> Snapshot | None:
        """Replace the files of some rewritten groups in one snapshot, and return that; or None if there are none.

        Only the files of groups that conflict are ever removed. After any other error, commit the same results again.

        Raises:
            CommitConflictError: Another writer's change rules some groups out, and the rest are committed. Or other
                writers committed first at every attempt.
            RewriteError: The new files are not right, or manifests cannot be written.
            CommitStateUnknownError: The catalog did not say whether it took the commit.
        """
        results = list(results)
        for result in results:
            if not isinstance(result, RewriteResult):
                raise TypeError(f"Expected what rewriter.rewrite returns, got {type(result).__name__}")
            if result.plan_id != self.rewriter.plan_id:
                raise ValueError("A result is from the rewriter of another plan")
        return self._replacer.commit(results) if results else None

    def run(
        self, executor: Executor | None = None, progress: Callable[[float], object] = lambda _: None
    ) -> Snapshot | None:
        """Rewrite all the groups and commit them, as `commit` does.

        After an error, a second call rewrites only what is missing. Ctrl-C calls `discard`.

        Args:
            executor: Where to rewrite. By default on threads of this process.
            progress: Called, perhaps on other threads, with the share of the rows that is done.
        """
        require_catalog(self._table)
        if self._parts is None:
            self._parts = self._cut_for_threads() if executor is None else list(self.groups)
        parts = [part for part in self._parts if not self._replacer.has_replaced(part)]
        self._finished = {part: self._finished[part] for part in parts if self._is_intact(part)}
        run = Rewrites(parts, self._finished, progress)
        try:
            if executor is None:
                run.on_threads(self.rewriter, self._request.io)
            else:
                run.on_executor(executor, self._rewriter_with_current_keys)
            return self.commit(self._finished[part] for part in parts)
        except BaseException as error:
            if not isinstance(error, Exception):
                self.discard()
            raise

    def discard(self) -> None:
        """Give up what `run` has rewritten and not committed. Files that were sent to the catalog stay."""
        results, self._finished = list(self._finished.values()), {}
        self._replacer.discard(results)

    def _cut_for_threads(self) -> list[FileGroup]:
        metadata = self._request.metadata
        if metadata.sort_order().fields:  # Each group is sorted as a whole.
            return list(self.groups)
        return list(shared_out(self.groups, metadata.spec(), self._sizes.target, writers_here()))

    def _is_intact(self, part: FileGroup) -> bool:
        """Tell whether an earlier run has left the new files of a group, and they are still there."""
        if part not in self._finished:
            return False
        try:
            check_files(self._request.io, self._finished[part].files)
        except RewriteError as error:
            if error.failure is not Failure.LASTING:
                raise
            return False
        return True

    def _rewriter_with_current_keys(self) -> Rewriter:
        return Rewriter(replace(self._request, io=reloaded(self._table).io), self._sizes, self.rewriter.plan_id)

    def __repr__(self) -> str:
        counts = f"groups={len(self.groups)}, files={sum(len(group.tasks) for group in self.groups)}"
        return f"CompactionPlan({counts}, snapshot_id={self.snapshot_id})"


def _refuse_encrypted(groups: Iterable[FileGroup]) -> None:
    for task in flatten(group.tasks for group in groups):
        for file in (task.file, *task.delete_files):
            if file.key_metadata:
                raise UnsupportedError(f"Compaction does not support encryption: {redact(file.file_path, {})}")
