"""The functions that Daft's scan tasks run."""

from collections.abc import Iterator

import pyarrow as pa
from daft import DataType, Schema
from daft.daft import PyRecordBatch

from pyiceberg_planutil.core.arguments import MIB
from pyiceberg_planutil.core.tasks import CombinedFileScanTask
from pyiceberg_planutil.engines.blocks import joined
from pyiceberg_planutil.reading.reader import TaskReader

# Daft opens several tasks at once, and each of them reads ahead on several threads.
_READ_AHEAD = 16 * MIB


def daft_schema(schema: pa.Schema) -> Schema:
    """Convert a schema. `Schema.from_pyarrow_schema` gives UUIDs another type than their batches get."""
    return Schema.from_pydict({field.name: DataType.from_arrow_type(field.type) for field in schema})


def rows(reader: TaskReader, task: CombinedFileScanTask) -> Iterator[PyRecordBatch]:
    schema = daft_schema(reader.schema)
    for batch in joined(reader.read_splits(task.splits, _READ_AHEAD)):
        yield PyRecordBatch.from_arrow_record_batches([batch], schema._schema)


def count(name: str, reader: TaskReader, task: CombinedFileScanTask) -> Iterator[PyRecordBatch]:
    yield from number(name, sum(map(len, reader.read(task))))


def number(name: str, value: int) -> Iterator[PyRecordBatch]:
    batch = pa.record_batch({name: pa.array([value], pa.uint64())})
    yield PyRecordBatch.from_arrow_record_batches([batch], daft_schema(batch.schema)._schema)
