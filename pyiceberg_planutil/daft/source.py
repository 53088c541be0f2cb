"""The Daft `ScanOperator`.

Daft's newer `DataSource` runs all tasks on one event loop, queues their batches without bound, and takes no size
estimate, so that a join would broadcast the largest of tables. Daft pulls an operator's batches on its own threads.
"""

from collections.abc import Callable, Iterator

import daft
import pyarrow as pa
from daft.daft import PyPartitionField, PyPushdowns, PyRecordBatch, ScanTask
from daft.io.scan import ScanOperator

from pyiceberg_planutil._compat.daft import native_schema, pushed_filter
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, Tasks
from pyiceberg_planutil.daft import workers as daft_workers
from pyiceberg_planutil.daft.filters import translate
from pyiceberg_planutil.pushdown.source import Pushdown, Source
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.scan.plan import ScanPlan

_NAME = "Iceberg"
_MANY_CORES = 16


class IcebergScanOperator(ScanOperator):
    """A scan that only prunes: Daft applies its own filter, limit and projection to each batch."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def name(self) -> str:
        return _NAME

    def display_name(self) -> str:
        return _NAME

    def multiline_display(self) -> list[str]:
        return [_NAME]

    def schema(self) -> daft.Schema:
        return daft_workers.daft_schema(self._source.schema)

    def partitioning_keys(self) -> list[PyPartitionField]:
        return []  # Daft would take the filters on them away, and planning sees through partitions anyway.

    def can_absorb_filter(self) -> bool:
        return False

    def can_absorb_limit(self) -> bool:
        return False

    def can_absorb_select(self) -> bool:
        return False

    def supports_count_pushdown(self) -> bool:
        return self._source.limit is None

    def to_scan_tasks(self, pushdowns: PyPushdowns) -> Iterator[ScanTask]:
        return self._row_tasks(pushdowns) if pushdowns.aggregation is None else self._count_tasks(pushdowns)

    def _row_tasks(self, pushdowns: PyPushdowns) -> Iterator[ScanTask]:
        plan = self._source.plan(self._pushdown(pushdowns), _workers())
        schema = daft_workers.daft_schema(plan.schema)
        arguments_for = _task_arguments(plan.reader)
        for tasks in _tasks_for_runner(plan):
            task, size = CombinedFileScanTask(tasks.iter_splits()), self._source.decoded_bytes(plan, tasks)
            yield _scan_task(daft_workers.rows, arguments_for(task), schema, pushdowns, size)

    def _count_tasks(self, pushdowns: PyPushdowns) -> Iterator[ScanTask]:
        """Yield tasks that give one number each, for Daft to add up."""
        [name] = pushdowns.aggregation_required_column_names()
        plan = self._source.plan(Pushdown(columns=[]), _workers())
        schema = daft.Schema.from_pydict({name: daft.DataType.uint64()})
        known, unknown = _counted_by_metadata(plan)
        yield _scan_task(daft_workers.number, (name, known), schema, pushdowns)
        if unknown:
            arguments_for = _task_arguments(plan.reader)
            for task in unknown:
                yield _scan_task(daft_workers.count, (name, *arguments_for(task)), schema, pushdowns)

    def _pushdown(self, pushdowns: PyPushdowns) -> Pushdown:
        columns = pushdowns.columns
        if (predicate := pushed_filter(pushdowns)) is None:
            return Pushdown(columns=columns, limit=pushdowns.limit)
        row_filter = translate(predicate, self._source.fields).may_be_true
        return Pushdown(row_filter, None if columns is None else [*columns, *pushdowns.filter_required_column_names()])


def _counted_by_metadata(plan: ScanPlan) -> tuple[int, list[CombinedFileScanTask]]:
    """Return the rows of the tasks that metadata can count, and the other tasks."""
    if (total := plan.known_count()) is not None:
        return total, []
    total, unknown = 0, []
    for number, task in enumerate(plan.tasks):
        if (rows := plan.known_count(plan.tasks[number : number + 1])) is None:
            unknown.append(task)
        else:
            total += rows
    return total, unknown


def _scan_task(
    function: Callable[..., Iterator[PyRecordBatch]],
    arguments: tuple[object, ...],
    schema: daft.Schema,
    pushdowns: PyPushdowns,
    size_bytes: int | None = None,
) -> ScanTask:
    # Given the number of rows, Daft would ignore the size and guess one from the schema.
    return ScanTask.python_factory_func_scan_task(
        function.__module__,
        function.__name__,
        arguments,
        native_schema(schema),
        num_rows=None,
        size_bytes=size_bytes,
        pushdowns=pushdowns,
        stats=None,
        source_name=_NAME,
    )


def _tasks_for_runner(plan: ScanPlan) -> list[Tasks]:
    """Return the tasks of each Daft task: one each, or on a small machine all in one.

    Daft opens eight tasks at once, and each reads ahead on every core, which would only cost a small machine memory.
    """
    if _is_on_ray() or pa.cpu_count() >= _MANY_CORES or not plan.tasks:
        return [plan.tasks[at : at + 1] for at in range(len(plan.tasks))]
    return [plan.tasks]


def _task_arguments(reader: TaskReader) -> Callable[[CombinedFileScanTask], tuple[object, ...]]:
    """Return a function from a task to its arguments for `daft_workers`. On Ray, the reader is sent only once."""
    if not _is_on_ray():
        return lambda task: (lambda: reader, task)
    from pyiceberg_planutil.pushdown.cluster import shared, without_residuals  # Daft does not need Ray otherwise.

    get_reader = shared(reader)
    return lambda task: (get_reader, without_residuals(task))


def _workers() -> int | None:
    if not _is_on_ray():
        return None
    from pyiceberg_planutil.pushdown.cluster import cluster_cpus

    return cluster_cpus()


def _is_on_ray() -> bool:
    return daft.get_or_infer_runner_type() == "ray"
