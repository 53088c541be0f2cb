"""The functions that Ray's workers run."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import ray
from ray.data.block import BlockAccessor
from ray.data.expressions import Expr

from pyiceberg_planutil.core.tasks import CombinedFileScanTask
from pyiceberg_planutil.reader.batches import empty_batch, joined, without_columns
from pyiceberg_planutil.reader.reader import TaskReader

ReadFunction: TypeAlias = Callable[[], Iterable[pa.Table]]


@dataclass(frozen=True)
class Reading:
    """What all the tasks of a read share."""

    reader: TaskReader
    columns: list[str]
    predicate: Expr | None

    def blocks(self, task: CombinedFileScanTask) -> Iterator[pa.Table]:
        """Read a task, then filter and select with Ray's own code."""
        for batch in joined(self.reader.read(task)):
            block = pa.Table.from_batches([batch])
            if self.predicate is not None:
                block = BlockAccessor.for_block(block).filter(self.predicate)  # type: ignore[attr-defined]
            yield BlockAccessor.for_block(block).select([*self.columns])


def reading(shared: "ray.ObjectRef[Reading]", task: CombinedFileScanTask) -> ReadFunction:
    """Return a function that reads one task."""
    return lambda: ray.get(shared).blocks(task)


def without_reading(schema: pa.Schema, rows: int) -> ReadFunction:
    """Return a function that opens no file, for a read that has no rows or no columns."""

    def blocks() -> list[pa.Table]:
        block = pa.Table.from_batches([empty_batch(schema) if schema else without_columns(rows)])
        return [BlockAccessor.for_block(block).select(schema.names)]

    return blocks
