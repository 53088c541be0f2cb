"""The Ray `Datasource`.

Ray calls `get_read_tasks` for three reasons: while it makes the dataset, whenever it wants the schema or a size, and
to run the read. Only the last passes a `data_context`, and only the last needs tasks that can be run.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import pyarrow as pa
import ray
from ray.data import DataContext, Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.data.expressions import Expr

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.tasks import Tasks
from pyiceberg_planutil.pushdown.cluster import cluster_cpus, without_residuals
from pyiceberg_planutil.pushdown.source import Pushdown, Source
from pyiceberg_planutil.ray.executor import manifest_executor
from pyiceberg_planutil.ray.filters import column_names, translate
from pyiceberg_planutil.ray.workers import ReadFunction, Reading, reading, without_reading
from pyiceberg_planutil.scan.plan import ScanPlan


class IcebergDatasource(Datasource):
    """A source with one choice of columns and one predicate. Each pushdown makes a new one, with its own plan."""

    def __init__(
        self,
        source: Source,
        columns: Sequence[str] | None = None,
        predicate: Expr | None = None,
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._source = source
        self._columns = list(source.schema.names if columns is None else columns)
        self._schema = pa.schema(map(source.schema.field, self._columns))
        self._predicate = predicate
        self._ray_options = ray_options or {}
        self._may_plan = True

    @contextmanager
    def unplanned(self) -> Iterator[None]:
        """Answer that nothing is known yet. Ray then asks again when it needs to know."""
        self._may_plan = False
        yield
        self._may_plan = True

    def supports_projection_pushdown(self) -> bool:
        return True

    def get_projection_map(self) -> dict[str, str]:
        return {name: name for name in self._columns}

    def apply_projection(self, projection_map: dict[str, str] | None) -> "IcebergDatasource":
        if projection_map is None or list(projection_map) == self._columns:
            return self
        if unknown := projection_map.keys() - set(self._columns):
            raise KeyError(f"There is no column {min(unknown)!r}; the columns are {', '.join(self._columns)}")
        return IcebergDatasource(self._source, list(projection_map), self._predicate, self._ray_options)

    def supports_predicate_pushdown(self) -> bool:
        return True

    def get_current_predicate(self) -> Expr | None:
        return self._predicate

    def apply_predicate(self, predicate_expr: Expr) -> "IcebergDatasource":
        if not set(self._columns).issuperset(column_names(predicate_expr)):
            return self  # Ray keeps the filter, and reports the missing column.
        both = predicate_expr if self._predicate is None else self._predicate & predicate_expr
        return IcebergDatasource(self._source, self._columns, both, self._ray_options)

    def estimate_inmemory_data_size(self) -> int | None:
        return self._outline.size_bytes if self._may_plan else None

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: DataContext | None = None
    ) -> list[ReadTask]:
        if data_context is None:
            return [ReadTask(_outline_only, self._outline, self._schema)] if self._may_plan else []
        plan = self._plan if per_task_row_limit is None else self._plan_for(per_task_row_limit)
        return [ReadTask(read, metadata, self._schema, per_task_row_limit) for read, metadata in self._reads(plan)]

    def _reads(self, plan: ScanPlan) -> Iterator[tuple[ReadFunction, BlockMetadata]]:
        whole = self._describe(plan, plan.tasks)
        if not plan.tasks or (not self._columns and whole.num_rows is not None):
            yield without_reading(self._schema, whole.num_rows or 0), whole
        else:
            shared = ray.put(Reading(plan.reader, self._columns, self._predicate))
            for at, task in enumerate(plan.tasks):
                yield reading(shared, without_residuals(task)), self._describe(plan, plan.tasks[at : at + 1])

    @cached_property
    def _outline(self) -> BlockMetadata:
        """Describe the whole read. Asking for a table's schema, as `with_column` does, must not plan all of it."""
        size = self._source.unplanned_bytes(self._schema) if self._predicate is None else None
        if size is None:
            return self._describe(self._plan, self._plan.tasks)
        return BlockMetadata(num_rows=None, size_bytes=size, exec_stats=None, input_files=None)

    @cached_property
    def _plan(self) -> ScanPlan:
        return self._plan_for(limit=None)

    def _plan_for(self, limit: int | None) -> ScanPlan:
        pushdown = Pushdown(columns=self._columns, limit=limit)
        if self._predicate is not None:
            columns = list(dict.fromkeys([*self._columns, *column_names(self._predicate)]))
            pushdown = Pushdown(translate(self._predicate, self._source.fields).may_be_true, columns)
        return self._source.plan(pushdown, cluster_cpus(), manifest_executor(self._ray_options))

    def _describe(self, plan: ScanPlan, tasks: Tasks) -> BlockMetadata:
        return BlockMetadata(
            num_rows=plan.known_count(tasks) if self._predicate is None else None,
            size_bytes=self._source.decoded_bytes(plan, tasks),
            exec_stats=None,
            input_files=tuple(dict.fromkeys(split.path for split in tasks.iter_splits())),
        )


def _outline_only() -> NoReturn:
    raise RuntimeError("Ray ran a task that only describes the read; this version of Ray is not supported")
