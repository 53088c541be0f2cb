"""From a scan to a plan."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np
from more_itertools import partition
from pyiceberg.expressions import BooleanExpression
from pyiceberg.schema import index_by_id
from pyiceberg.table import BaseScan, DataScan, FileScanTask, IncrementalAppendScan, Table
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil._compat.pyiceberg import plans_on_server, snapshot_range
from pyiceberg_planutil.core.balance import arrange
from pyiceberg_planutil.core.files import Files
from pyiceberg_planutil.core.planning import Weigh, plan_tasks
from pyiceberg_planutil.core.tasks import Tasks
from pyiceberg_planutil.errors import argument
from pyiceberg_planutil.expressions.binding import parse
from pyiceberg_planutil.expressions.predicates import Filter, filtered_fields
from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.io.threads import delaying_exit
from pyiceberg_planutil.manifests.appends import WrittenManifests
from pyiceberg_planutil.manifests.entries import SCAN_CACHE, EntryCache
from pyiceberg_planutil.manifests.finding import FileFinder, ManifestRange, Query
from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list, summary_count
from pyiceberg_planutil.manifests.snapshots import operation
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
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
) -> ScanPlan:
    """Plan a pyiceberg scan into balanced tasks.

    The first three settings default to the scan's options, then the table's `read.split.*` properties.

    Args:
        scan: From `table.scan()` or `table.incremental_append_scan()`.
        split_size: The weight of a full task, in bytes or as text such as "64MB". 128 MiB by default.
        lookback: How many tasks stay open for later splits. 10 by default.
        open_file_cost: The least that a file weighs. 4 MiB by default.
        parallelism: Make tasks, heaviest first, that keep this many workers evenly busy.
        group_by: Partition fields whose values no task mixes.
        weigh: "file" weighs a split by its length, as Java does; "projected" by the columns that it will read.
    """
    settings = SplitSettings(
        split_size=split_size,
        lookback=lookback,
        open_file_cost=open_file_cost,
        parallelism=parallelism,
        group_by=group_by,
        weigh=weigh,
    )
    return ScanPlanner(scan, ScanRequest.of(scan), settings).plan()


def table_scan(table: Table, row_filter: str | BooleanExpression, selected_fields: Sequence[str]) -> DataScan:
    if not isinstance(table, Table):
        raise TypeError(f"Expected a pyiceberg Table, got {type(table).__name__}")
    fields = (selected_fields,) if isinstance(selected_fields, str) else tuple(selected_fields)
    return table.scan(parse(row_filter), fields)


def checked_branch(table: Table, branch: str | None) -> str:
    branches = {name for name, ref in table.refs().items() if ref.snapshot_ref_type == SnapshotRefType.BRANCH}
    if (branch := branch or MAIN_BRANCH) not in branches | {MAIN_BRANCH}:
        raise ValueError(
            argument("branch")
            + f" must be one of the table's ({', '.join(sorted(branches | {MAIN_BRANCH}))}): {branch!r}"
        )
    return branch


class ScanPlanner:
    """A request and its settings, checked once. The scan tells where to look; a stream names its own manifests."""

    plan_type: type[ScanPlan] = ScanPlan
    reader_type: type[TaskReader] = TaskReader

    def __init__(
        self, scan: BaseScan, request: ScanRequest, arguments: SplitSettings, cache: EntryCache = SCAN_CACHE
    ) -> None:
        self._scan = scan
        self.request = request
        self.settings = resolve(arguments, scan.options, scan.table_metadata.properties)
        self.table = TableView.of(request)
        self._reader = self.reader_type(request)
        name = ".".join(getattr(scan, "table_identifier", None) or ())
        self._table_name = redact(name.removeprefix("static-table."), {}) or None  # a static table's is its location
        rules, share_of = self.settings.rules, None
        if rules.weigh == "projected":
            share_of = frozenset([*index_by_id(request.selected), *filtered_fields(request.row_filter)])
        grouping = Grouping(rules.group_by, scan.table_metadata, request.case_sensitive) if rules.group_by else None
        query = Query(self.pruning_filter(), request.schema, request.limit, share_of, grouping)
        self.finder = FileFinder(query, cache)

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
        chunks = self.finder.find(self.table, ranges, deletes, counts)
        return self.plan_of(self.tasks_of(chunks), counts, snapshot_id, started, ranges)

    def _plan_snapshot(self, scan: DataScan, started: float) -> ScanPlan:
        snapshot = scan.snapshot() if scan.snapshot_id is None else scan.table_metadata.snapshot_by_id(scan.snapshot_id)
        if snapshot is None:
            return self.plan_manifests((), (), None, started)
        if plans_on_server(scan):
            from pyiceberg_planutil.manifests.server import plan_on_server  # slow to import, and seldom needed

            tasks, io = plan_on_server(scan, self.table, snapshot.snapshot_id, self.request.row_filter)
            self.request = replace(self.request, io=io)
            self._reader = self.reader_type(self.request)
            is_miscounted = summary_count(snapshot, "total-records") not in (
                None,
                sum(t.file.record_count for t in tasks),
            )
            counts = Counter(total_data_files=len(tasks), miscounted_data_files=is_miscounted * len(tasks))
            return self.plan_of(self.tasks_of([self._files_of(tasks)]), counts, snapshot.snapshot_id, started)
        deletes, data = partition(lambda manifest: manifest.is_data, read_manifest_list(self.table, snapshot))
        return self.plan_manifests(list(map(ManifestRange, data)), list(deletes), snapshot.snapshot_id, started)

    def _plan_appends(self, scan: IncrementalAppendScan, started: float) -> ScanPlan:
        if (
            scan.from_snapshot_id is None
            and scan.to_snapshot_id is None
            and scan.table_metadata.current_snapshot_id is None
        ):
            return self.plan_manifests((), (), None, started)
        after, last = snapshot_range(scan)
        line = self.table.ancestry(last, after)
        written = WrittenManifests(self.table, line)
        appends = (snapshot for snapshot in line if operation(snapshot) == Operation.APPEND)
        ranges = [ManifestRange(manifest, added_only=True) for snapshot in appends for manifest in written.by(snapshot)]
        return self.plan_manifests(ranges, (), last, started)

    def _files_of(self, tasks: Sequence[FileScanTask]) -> Files:
        """Turn a server's tasks into columns."""
        files, query = Files.of(tasks), self.finder.query
        if positions := query.key_positions:
            keys = (tuple(t.file.partition[at] for at in positions(self.table.specs[t.file.spec_id])) for t in tasks)
            files = replace(files, keys=np.fromiter(keys, object))
        if (selected := query.share_of) is not None:
            sizes = [task.file.column_sizes or {} for task in tasks]
            shares = (
                sum(s.get(key, 0) for key in selected) / total if (total := sum(s.values())) else 1 for s in sizes
            )
            files = replace(files, shares=np.fromiter(shares, np.float64))
        return files

    def tasks_of(self, chunks: Iterable[Files]) -> Tasks:
        rules = self.settings.rules
        is_javas = rules.parallelism is None and rules.group_by is None
        return plan_tasks(chunks, rules) if is_javas else arrange(Files.concatenate(list(chunks)), rules)

    def plan_of(
        self,
        tasks: Tasks,
        counts: Counter[str],
        snapshot_id: int | None,
        started: float,
        ranges: Sequence[ManifestRange] | None = None,
    ) -> ScanPlan:
        seconds = perf_counter() - started
        logger.debug("Planned %d files into %d tasks in %.3f s", len(tasks.files), len(tasks), seconds)
        trace = Trace(self._table_name, snapshot_id, self.request.row_filter, self.settings, counts, seconds, ranges)
        return self.plan_type(tasks, self.request, self._reader, trace)
