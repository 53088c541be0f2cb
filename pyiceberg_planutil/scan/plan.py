"""`ScanPlan`: the tasks of a scan, and ways to read them here."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa
from pyiceberg.expressions import BooleanExpression

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import flag, whole_number
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, Tasks
from pyiceberg_planutil.errors import needing_extra
from pyiceberg_planutil.expressions.binding import bind, parse, unbind
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter
from pyiceberg_planutil.io.threads import delaying_exit
from pyiceberg_planutil.reader.dictionaries import as_categories, as_views, text_columns, with_dictionaries
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.scheduling import READ_AHEAD
from pyiceberg_planutil.scan.counting import PlanRows
from pyiceberg_planutil.scan.findings import Facts
from pyiceberg_planutil.scan.narrowing import pruned_again
from pyiceberg_planutil.scan.report import ScanReport, Trace, build_report
from pyiceberg_planutil.scan.shards import equal_shard, rows_from, weighted_shard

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

    def to_arrow(self, dictionary_columns: str | Sequence[str] = ()) -> pa.Table:
        """Read all the rows, in plan order. Columns of text or bytes that are named come dictionary-encoded."""
        with delaying_exit():
            return pa.Table.from_batches(*self._batches(dictionary_columns, read_ahead=inf))

    def to_arrow_batch_reader(self, dictionary_columns: str | Sequence[str] = ()) -> pa.RecordBatchReader:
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
        with delaying_exit():
            batches = map(as_views, self.batches_keeping_dictionaries(text_columns(self.schema), read_ahead=inf))
            tables = [pa.Table.from_batches(alike) for _, alike in groupby(batches, attrgetter("schema"))]
        frames = [polars.from_arrow(table, rechunk=False) for table in tables or [self.schema.empty_table()]]
        return polars.concat(cast(list[polars.DataFrame], frames), rechunk=False)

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
        from pyiceberg_planutil.duckdb.source import register_view

        connection = connection or duckdb.connect(":memory:")
        register_view(self, table_name, connection)
        return connection

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow_batch_reader().__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def count(self) -> int:
        """Count the rows, reading only the files for which the metadata has no exact answer."""
        return self._rows.count(type(self._reader))

    def known_count(self, tasks: Iterable[CombinedFileScanTask] | None = None) -> int | None:
        """Return the exact rows of the plan, or of some of its tasks, if the metadata tells. This does no I/O."""
        return self._rows.known_count(self._tasks if tasks is None else Tasks.of(tasks))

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
        """Return the plan for a request that `ScanRequest.narrow` has made of this one's."""
        tasks, trace = self._tasks, self._trace
        if request.row_filter != self._request.row_filter and trace.ranges:
            tasks = pruned_again(tasks, trace.ranges, request)
            if not self._unsharded_files:  # a shard's counts are those of the whole plan
                trace = trace.with_skipped_files(len(self._tasks.file_numbers()) - len(tasks.file_numbers()))
        return type(self)(tasks, request, type(self._reader)(request), trace, self._unsharded_files)

    def shard(self, index: int, count: int, *, equal: bool = False, seed: int | None = None) -> "ScanPlan":
        """Return one of `count` disjoint, evenly weighted parts of the plan. Every process gets the same parts.

        Args:
            equal: Give each part exactly `total // count` rows. This reads what the metadata cannot count.
            seed: Shuffle the tasks and their splits first. Each seed gives another division.
        """
        count = whole_number("count", count)
        index = whole_number("index", index, minimum=0)
        seed = None if seed is None else whole_number("seed", seed, minimum=0)
        if index >= count:
            raise ValueError(f"index must be below count ({count}): {index}")
        if flag("equal", equal):
            return self._part(equal_shard(self._rows, index, count, seed))
        return self._part(weighted_shard(self._tasks, index, count, seed))

    def skip(self, rows: int) -> "ScanPlan":
        """Return the plan without its first rows. Of those, it reads only what the metadata cannot count."""
        return self._part(rows_from(self._rows, whole_number("rows", rows, minimum=0)))

    def batches_keeping_dictionaries(
        self, names: Sequence[str], read_ahead: float = READ_AHEAD
    ) -> Iterator[pa.RecordBatch]:
        """Stream all the rows. Some columns of text or bytes are encoded in the batches where that is quicker."""
        return self.reader.keeping_dictionaries(set(names)).batches(self._tasks.iter_splits(), read_ahead)

    def _batches(self, encoded: str | Sequence[str], read_ahead: float) -> tuple[Iterator[pa.RecordBatch], pa.Schema]:
        names = [encoded] if isinstance(encoded, str) else list(encoded)
        for name in names:
            if name not in self.schema.names:
                selected = ", ".join(self.schema.names)
                raise ValueError(f"dictionary_columns must name selected columns ({selected}): {name!r}")
        texts = [name for name in text_columns(self.schema) if name in names] if names else []
        schema, batches = with_dictionaries(self.schema, texts), self.batches_keeping_dictionaries(texts, read_ahead)
        return map(partial(as_categories, schema=schema), batches) if texts else batches, schema

    def _part(self, tasks: Tasks) -> "ScanPlan":
        files = self._unsharded_files or len(self._tasks.file_numbers())
        return type(self)(tasks, self._request, self._reader, self._trace, files)

    @cached_property
    def _rows(self) -> PlanRows:
        return PlanRows(self._tasks, self._request, self._trusts_metadata)

    @property
    def _trusts_metadata(self) -> bool:
        """Whether the files' record counts and residuals tell their rows. `narrow` leaves the residuals as they are."""
        has_planned_filter = self._request.row_filter == self._trace.row_filter
        return has_planned_filter and not self._trace.counts["miscounted_data_files"]

    def __repr__(self) -> str:
        counts = f"tasks={len(self._tasks)}, splits={len(self._tasks.splits)}"
        return f"ScanPlan({counts}, snapshot_id={self._trace.snapshot_id})"
