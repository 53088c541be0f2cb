"""The functions that Daft's scan tasks run."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from daft import Schema
from daft.daft import PyRecordBatch

from pyiceberg_planutil._compat.daft import native_schema, schema_of
from pyiceberg_planutil.core.tasks import CombinedFileScanTask
from pyiceberg_planutil.reader.batches import empty_batch, joined
from pyiceberg_planutil.reader.reader import TaskReader


def daft_schema(schema: pa.Schema) -> Schema:
    """Return the schema that batches get in Daft. `Schema.from_pyarrow_schema` gives UUIDs another type."""
    [batch] = _to_daft([empty_batch(schema)], schema)
    return schema_of(batch)


def rows(get_reader: Callable[[], TaskReader], task: CombinedFileScanTask) -> Iterator[PyRecordBatch]:
    reader = get_reader()
    return _to_daft(joined(reader.read(task)), reader.schema)


def count(name: str, get_reader: Callable[[], TaskReader], task: CombinedFileScanTask) -> Iterator[PyRecordBatch]:
    yield from number(name, sum(map(len, get_reader().read(task))))


def number(name: str, value: int) -> Iterator[PyRecordBatch]:
    batch = pa.record_batch({name: pa.array([value], pa.uint64())})
    return _to_daft([batch], batch.schema)


def _to_daft(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[PyRecordBatch]:
    converted = native_schema(Schema.from_pyarrow_schema(schema))
    return (PyRecordBatch.from_arrow_record_batches([batch], converted) for batch in batches)
