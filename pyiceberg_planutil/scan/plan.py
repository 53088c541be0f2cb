"""`ScanPlan`: the tasks of a scan, and ways to read them here."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from operator import methodcaller
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
from pyiceberg.expressions import BooleanExpression

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import whole_number
from pyiceberg_planutil.core.balance import hand_out
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, Tasks
from pyiceberg_planutil.errors import UnreadableFileError, needing_extra
from pyiceberg_planutil.expressions.binding import bind, parse, unbind
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter
from pyiceberg_planutil.io.threads import delaying_exit
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.finding import FileFinder, Query
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.scheduling import READ_AHEAD
from pyiceberg_planutil.scan.counting import RowCounter, equal_shard, rows_between, shuffled
from pyiceberg_planutil.scan.findings import Facts
from pyiceberg_planutil.scan.report import ScanReport, Trace, build_report

if TYPE_CHECKING:
    import duckdb
    import pandas
    import polars
    import ray.data

    from pyiceberg_planutil.display.explanation import Explanation


class ScanPlan:
    """The tasks of a scan and the reader for them. Get one from `plan_scan` or from a micro-batch."""

    facts_type = Facts

    def __init__(
        self,
        tasks: Tasks,
        request: ScanRequest,
        reader: TaskReader,
        trace: Trace,
        unsharded_files: int | None = None,
    ) -> None:
        self._tasks = tasks
        self._request = request
        self._reader = reader
        self._trace = trace
        self._unsharded_files = unsharded_files

    @property
    def tasks(self) -> Tasks:
        """A sequence of `CombinedFileScanTask`."""
        return self._tasks

    @property
    def request(self) -> ScanRequest:
        return self._request

    @property
    def reader(self) -> TaskReader:
        """What a worker needs, besides a task."""
        return self._reader

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of every batch."""
        return self.reader.schema

    @property
    def limit(self) -> int | None:
        return self._request.limit

    @cached_property
    def report(self) -> ScanReport:
        row_filter = unbind(self._request.row_filter, self._request.schema)
        return build_report(self._trace, self._tasks, str(row_filter), self.schema.names)

    def explain(self, workers: int | None = None) -> "Explanation":
        """Describe the plan and what slows it, for a terminal or a notebook. This prints nothing and does no I/O.

        Args:
            workers: How many workers to show the balance for. By default the plan's `parallelism`, or else 8.
        """
        from pyiceberg_planutil.display.explanation import Explanation
        from pyiceberg_planutil.scan.explain import write_page

        workers = None if workers is None else whole_number("workers", workers)
        facts = self.facts_type(self.report, self._tasks, self._request, self._trace, self._unsharded_files, workers)
        return Explanation(write_page(facts))

    def to_arrow(self, dictionary_columns: Sequence[str] = ()) -> pa.Table:
        """Read all the rows, in plan order. Columns of text or bytes that are named come dictionary-encoded."""
        with delaying_exit():
            return pa.Table.from_batches(*self._batches(dictionary_columns, read_ahead=inf))

    def to_arrow_batch_reader(self, dictionary_columns: Sequence[str] = ()) -> pa.RecordBatchReader:
        """Stream all the rows, in plan order and in bounded memory."""
        batches, schema = self._batches(dictionary_columns, READ_AHEAD)
        return pa.RecordBatchReader.from_batches(schema, batches)

    def to_pandas(self, **kwargs: Any) -> "pandas.DataFrame":
        """Read all the rows. The arguments go to `pyarrow.Table.to_pandas`."""
        with needing_extra("pandas"):
            import pandas  # noqa: F401
        return self.to_arrow().to_pandas(**kwargs)

    def to_polars(self) -> "polars.DataFrame":
        """Read all the rows. `pyiceberg_planutil.polars.scan_iceberg` reads lazily."""
        with needing_extra("polars"):
            import polars
        return cast(polars.DataFrame, polars.from_arrow(self.to_arrow(), rechunk=False))

    def to_ray(self) -> "ray.data.Dataset":
        """Read all the rows here. `pyiceberg_planutil.ray.read_iceberg` reads on Ray's workers."""
        with needing_extra("ray"):
            import ray.data
        return ray.data.from_arrow(self.to_arrow())

    def to_duckdb(
        self, table_name: str, connection: "duckdb.DuckDBPyConnection | None" = None
    ) -> "duckdb.DuckDBPyConnection":
        """Register the plan as a view, of which each query reads what its filters and columns need."""
        with needing_extra("duckdb"):
            import duckdb
        from pyiceberg_planutil.duckdb.source import PlanDataset

        connection = connection or duckdb.connect(":memory:")
        connection.register(table_name, PlanDataset(self))
        return connection

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow_batch_reader().__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def count(self) -> int:
        """Count the rows, reading only the files for which the metadata has no exact answer."""
        counter = RowCounter(self._tasks, self._request, self._trusts_metadata)
        known = int(counter.rows[counter.rows > 0].sum())
        wanted = None if self.limit is None else max(self.limit - known, 0)
        return self._capped(known + counter.count_unknown(type(self._reader), wanted))

    def known_count(self, tasks: Iterable[CombinedFileScanTask] | None = None) -> int | None:
        """Return the exact rows of the plan, or of some of its tasks, if the metadata tells. This does no I/O."""
        rows = RowCounter(self._tasks if tasks is None else Tasks.of(tasks), self._request, self._trusts_metadata).rows
        known = int(rows[rows > 0].sum())
        return self._capped(known) if (rows >= 0).all() or (self.limit is not None and known >= self.limit) else None

    def narrow(
        self,
        row_filter: str | BooleanExpression | None = None,
        selected_fields: Sequence[str] | None = None,
        limit: int | None = None,
    ) -> "ScanPlan":
        """Return the plan with a further filter, fewer columns or a lower limit. Tasks lose the files ruled out."""
        further: Filter = EVERYTHING
        if row_filter is not None:
            further = bind(parse(row_filter), self._request.schema, self._request.case_sensitive)
        return self.with_request(self._request.narrow(further, selected_fields, limit))

    def with_request(self, request: ScanRequest) -> "ScanPlan":
        tasks, trace = self._tasks, self._trace
        if request.row_filter != self._request.row_filter and trace.ranges:
            with suppress(UnreadableFileError):  # manifests can expire before the files that they list
                finder = FileFinder(Query(request.row_filter, request.schema), SCAN_CACHE)
                found = finder.find(TableView.of(request), trace.ranges, (), Counter())
                paths = {path for files in found for path in files.source.paths(np.arange(len(files)))}
                tasks = tasks.keeping(
                    np.array([path in paths for path in tasks.files.source.paths(tasks.splits.files)], np.bool_)
                )
                pruned = Counter(skipped_data_files=len(self._tasks.file_numbers()) - len(tasks.file_numbers()))
                trace = trace if self._unsharded_files else replace(trace, counts=trace.counts + pruned)
        return type(self)(tasks, request, type(self._reader)(request), trace, self._unsharded_files)

    def shard(self, index: int, count: int, *, equal: bool = False, seed: int | None = None) -> "ScanPlan":
        """Return one of `count` disjoint, evenly weighted parts of the plan. Every process gets the same parts.

        Args:
            equal: Give each part exactly `total // count` rows. This reads what the metadata cannot count.
            seed: Deal and order the pieces in a way of this seed's own.
        """
        count, index = whole_number("count", count), whole_number("index", index, minimum=0)
        seed = None if seed is None else whole_number("seed", seed, minimum=0)
        if index >= count:
            raise ValueError(f"index must be below count ({count}): {index}")
        if equal:
            return self._part(equal_shard(self._tasks, self._request, self._trusts_metadata, index, count, seed))
        tasks = self._tasks if seed is None else shuffled(self._tasks, seed)
        order = np.argsort(-tasks.weights, kind="stable") if seed is None else np.arange(len(tasks))
        takers = np.array(hand_out(np.maximum(tasks.weights[order], 1).tolist(), count))
        return self._part(tasks.take(np.sort(order[takers == index])))

    def skip(self, rows: int) -> "ScanPlan":
        """Return the plan without its first rows. Of those, it reads only what the metadata cannot count."""
        rows = whole_number("rows", rows, minimum=0)
        return self._part(rows_between(self._tasks, self._request, self._trusts_metadata, rows, self.limit))

    def _batches(self, encoded: Sequence[str], read_ahead: float) -> tuple[Iterator[pa.RecordBatch], pa.Schema]:
        batches, schema = self.reader.batches(self._tasks.iter_splits(), read_ahead), self.schema
        for field in map(schema.field, encoded):
            if field.type in (pa.large_string(), pa.large_binary()):
                schema = schema.set(
                    schema.get_field_index(field.name), field.with_type(pa.dictionary(pa.int32(), field.type))
                )
        return map(methodcaller("cast", schema), batches) if encoded else batches, schema

    def _part(self, tasks: Tasks) -> "ScanPlan":
        files = self._unsharded_files or len(self._tasks.file_numbers())
        return type(self)(tasks, self._request, self._reader, self._trace, files)

    @property
    def _trusts_metadata(self) -> bool:
        """After `narrow`, the residuals speak of another filter."""
        has_residuals = self._request.row_filter == self._trace.row_filter
        return has_residuals and not self._trace.counts["miscounted_data_files"]

    def _capped(self, rows: int) -> int:
        return rows if self.limit is None else min(rows, self.limit)

    def __repr__(self) -> str:
        counts = f"tasks={len(self._tasks)}, splits={len(self._tasks.splits)}"
        return f"ScanPlan({counts}, snapshot_id={self._trace.snapshot_id})"
