"""From a scan to a plan."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from time import perf_counter

from pyiceberg.expressions import BooleanExpression
from pyiceberg.io import FileIO
from pyiceberg.schema import index_by_id
from pyiceberg.table import BaseScan, DataScan, IncrementalAppendScan, Table
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot

from pyiceberg_planutil._compat.pyiceberg import plans_on_server, snapshot_range
from pyiceberg_planutil.core.balance import balanced, grouped
from pyiceberg_planutil.core.costs import Costs, FileCosts
from pyiceberg_planutil.core.files import Files
from pyiceberg_planutil.core.planning import Weigh, plan_tasks
from pyiceberg_planutil.core.splits import Splits, weigh
from pyiceberg_planutil.core.tasks import Tasks
from pyiceberg_planutil.errors import argument
from pyiceberg_planutil.expressions.binding import parse
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.io.catalogs import Scan, scan_with_history
from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.io.threads import delaying_exit
from pyiceberg_planutil.manifests.appends import WrittenManifests
from pyiceberg_planutil.manifests.entries import SCAN_CACHE, EntryCache
from pyiceberg_planutil.manifests.finding import FileFinder, ManifestRange, Query
from pyiceberg_planutil.manifests.lists import Manifest, miscounts_rows, read_manifest_list
from pyiceberg_planutil.manifests.snapshots import operation
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.manifests.workers import ManifestExecutor
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.scan.costs import costs_of, fields_read, with_layouts
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.report import Trace
from pyiceberg_planutil.scan.settings import Grouping, SplitSettings, resolve

logger = logging.getLogger(__name__)


def plan_scan(
    scan: DataScan | IncrementalAppendScan,
    *,
    split_size: int | str | None = None,
    lookback: int | None = None,
    open_file_cost: int | str | None = None,
    parallelism: int | None = None,
    group_by: str | Sequence[str] | None = None,
    weigh: Weigh = "file",
    executor: Executor | None = None,
) -> ScanPlan:
    """Plan a pyiceberg scan into balanced tasks.

    The first three settings default to the scan's options, then the table's `read.split.*` properties.

    Args:
        scan: From `table.scan()` or `table.incremental_append_scan()`.
        split_size: The weight of a full task, in bytes or as text such as "64MB". 128 MiB by default.
        lookback: How many tasks stay open for later splits. 10 by default.
        open_file_cost: The least that a file weighs. 4 MiB by default, and nothing with `parallelism`.
        parallelism: Make tasks, heaviest first, with which this many workers finish together. They are weighed by
            what they cost to read, and may hold a part of a row group.
        group_by: Partition fields whose values no task mixes.
        weigh: "file" weighs a split by its length, as Java does; "projected" by the columns that it will read.
        executor: Where to fetch, decode and prune manifests. By default on threads of this process.
    """
    settings = SplitSettings(
        split_size=split_size,
        lookback=lookback,
        open_file_cost=open_file_cost,
        parallelism=parallelism,
        group_by=group_by,
        weigh=weigh,
    )
    scan = with_needed_history(scan)
    return ScanPlanner(scan, ScanRequest.of(scan), settings, executor=executor).plan()


def with_needed_history(scan: Scan) -> Scan:
    """Give a scan the older snapshots that it reads, if its catalog loads only the referenced ones."""
    if isinstance(scan, DataScan):
        needs_history = scan.snapshot_id is not None and scan.table_metadata.snapshot_by_id(scan.snapshot_id) is None
    else:
        needs_history = isinstance(scan, IncrementalAppendScan)
    return scan_with_history(scan) if needs_history else scan


def table_scan(table: Table, row_filter: str | BooleanExpression, selected_fields: Sequence[str]) -> DataScan:
    if not isinstance(table, Table):
        raise TypeError(f"Expected a pyiceberg Table, got {type(table).__name__}")
    fields = (selected_fields,) if isinstance(selected_fields, str) else tuple(selected_fields)
    return table.scan(parse(row_filter), fields)


def checked_branch(table: Table, branch: str | None) -> str:
    """Return the name of one of a table's branches. Main is one even before the first commit, and is the default."""
    name = branch or MAIN_BRANCH
    named = (ref_name for ref_name, ref in table.refs().items() if ref.snapshot_ref_type == SnapshotRefType.BRANCH)
    branches = sorted({MAIN_BRANCH, *named})
    if name not in branches:
        raise ValueError(argument("branch") + f" must be one of the table's ({', '.join(branches)}): {name!r}")
    return name


class ScanPlanner:
    """A request and its settings, checked once. The scan tells where to look; a stream names its own manifests."""

    plan_type: type[ScanPlan] = ScanPlan
    reader_type: type[TaskReader] = TaskReader
    engine_task_cost = 0

    def __init__(
        self,
        scan: BaseScan,
        request: ScanRequest,
        arguments: SplitSettings,
        cache: EntryCache = SCAN_CACHE,
        executor: ManifestExecutor = None,
        earlier: "ScanPlanner | None" = None,
    ) -> None:
        """`earlier` is the planner for an earlier version of the table. Its finder is used again if it still fits."""
        self._scan = scan
        self.request = request
        self.settings = resolve(arguments, scan.options, scan.table_metadata.properties)
        self.table: TableView = TableView.of(request)
        self._reader = self.reader_type(request)
        self._table_name = _table_name(scan)
        query = self._query()
        if earlier and earlier.finder.query == query and earlier.table.metadata.schemas == request.metadata.schemas:
            self.finder: FileFinder = earlier.finder
        else:
            self.finder = FileFinder(query, cache, executor)

    def pruning_filter(self) -> Filter:
        return self.request.row_filter

    def plan(self) -> ScanPlan:
        """Plan the whole scan."""
        with delaying_exit():
            if isinstance(self._scan, IncrementalAppendScan):
                return self._plan_appends(self._scan, perf_counter())
            assert isinstance(self._scan, DataScan)
            return self._plan_snapshot(self._scan, perf_counter())

    def plan_manifests(
        self, ranges: Sequence[ManifestRange], deletes: Sequence[Manifest], snapshot_id: int | None, started: float
    ) -> ScanPlan:
        """Plan the files in some ranges of data manifests, under the deletes in some delete manifests."""
        counts: Counter[str] = Counter()
        with closing(self.finder.find(self.table, ranges, deletes, counts)) as chunks:
            tasks = self.tasks_of(chunks)
        return self.plan_of(tasks, counts, snapshot_id, started, ranges)

    def tasks_of(self, chunks: Iterable[Files], io: FileIO | None = None) -> Tasks:
        """Make tasks of files. `io` reaches them, if the request's does not."""
        rules = self.settings.rules
        if rules.parallelism is None and rules.group_by is None:
            return plan_tasks(chunks, rules)
        files = Files.concatenate(list(chunks))
        if rules.parallelism is None:
            return grouped(files, rules)
        costs = self._costs(files)
        files = with_layouts(files, replace(self.request, io=io or self.request.io), costs, rules.parallelism)
        return balanced(files, rules, rules.parallelism, costs)

    def weigh(self, files: Files, splits: Splits) -> Splits:
        """Weigh splits as `tasks_of` does."""
        if self.settings.rules.parallelism is None:
            return weigh(files, splits, self.settings.rules.open_file_cost)
        return FileCosts(files, self._costs(files)).weigh(splits)

    def plan_of(
        self,
        tasks: Tasks,
        counts: Counter[str],
        snapshot_id: int | None,
        started: float,
        ranges: Sequence[ManifestRange] | None = None,
    ) -> ScanPlan:
        trace = self._trace(tasks, counts, snapshot_id, started, ranges)
        return self.plan_type(tasks, self.request, self._reader, trace)

    def _costs(self, files: Files) -> Costs:
        costs = costs_of(self.request, files, self.settings.stated_open_file_cost)
        return replace(costs, engine_task=self.engine_task_cost)

    def _query(self) -> Query:
        request, rules = self.request, self.settings.rules
        share_of = grouping = None
        reads_some_columns = not fields_read(request).issuperset(index_by_id(request.schema))
        if rules.weigh == "projected" or (rules.parallelism and reads_some_columns):
            share_of = fields_read(request)
        if rules.group_by:
            grouping = Grouping(rules.group_by, self._scan.table_metadata, request.case_sensitive)
        return Query(self.pruning_filter(), request.schema, request.limit, share_of, grouping)

    def _plan_snapshot(self, scan: DataScan, started: float) -> ScanPlan:
        snapshot = scan.snapshot() if scan.snapshot_id is None else scan.table_metadata.snapshot_by_id(scan.snapshot_id)
        if snapshot is None:
            return self.plan_manifests((), (), None, started)
        if plans_on_server(scan):
            return self._plan_on_server(scan, snapshot, started)
        manifests = read_manifest_list(self.table, snapshot)
        ranges = [ManifestRange(manifest) for manifest in manifests if manifest.is_data]
        deletes = [manifest for manifest in manifests if not manifest.is_data]
        return self.plan_manifests(ranges, deletes, snapshot.snapshot_id, started)

    def _plan_on_server(self, scan: DataScan, snapshot: Snapshot, started: float) -> ScanPlan:
        """The plan reads with the credentials that came with the server's answer."""
        from pyiceberg_planutil.manifests import server  # slow to import, and seldom needed

        planned, io = server.plan_on_server(scan, self.table, snapshot.snapshot_id, self.request.row_filter)
        counts = Counter(total_data_files=len(planned))
        if miscounts_rows(snapshot, sum(task.file.record_count for task in planned)):
            counts["miscounted_data_files"] = len(planned)
        tasks = self.tasks_of([server.files_of_tasks(self.table, planned, self.finder.query)], io)
        trace = self._trace(tasks, counts, snapshot.snapshot_id, started, ranges=None)
        request = replace(self.request, io=io)
        return self.plan_type(tasks, request, self.reader_type(request), trace)

    def _plan_appends(self, scan: IncrementalAppendScan, started: float) -> ScanPlan:
        has_no_range = scan.from_snapshot_id is None and scan.to_snapshot_id is None
        if has_no_range and scan.table_metadata.current_snapshot_id is None:
            return self.plan_manifests((), (), None, started)
        after, last = snapshot_range(scan)
        line = self.table.ancestry(last, after)
        written = WrittenManifests(self.table, line)
        appends = (snapshot for snapshot in line if operation(snapshot) == Operation.APPEND)
        ranges = [ManifestRange(manifest, added_only=True) for snapshot in appends for manifest in written.by(snapshot)]
        return self.plan_manifests(ranges, (), last, started)

    def _trace(
        self,
        tasks: Tasks,
        counts: Counter[str],
        snapshot_id: int | None,
        started: float,
        ranges: Sequence[ManifestRange] | None,
    ) -> Trace:
        seconds = perf_counter() - started
        logger.debug("Planned %d files into %d tasks in %.3f s", len(tasks.files), len(tasks), seconds)
        return Trace(self._table_name, snapshot_id, self.request.row_filter, self.settings, counts, seconds, ranges)


def _table_name(scan: BaseScan) -> str | None:
    """A static table is named by its location, which may hold a credential."""
    name = ".".join(getattr(scan, "table_identifier", None) or ())
    return redact(name.removeprefix("static-table."), {}) or None
