"""Taking rows from any Arrow stream, and refusing one that has lost some to an earlier call."""

from collections import deque
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable
from weakref import WeakValueDictionary

import pyarrow as pa
from pyiceberg.schema import Schema

from pyiceberg_planutil.reader.batches import BATCH_BYTES, BATCH_ROWS
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.writing.frames import is_instance, reader_of

_STREAM_OF_TABLES = """\
import itertools, pyarrow as pa
tables = map(pa.table, {})
first = next(tables, pa.table({{}}))
batches = (part for one in itertools.chain([first], tables) for part in one.to_batches())
rows = pa.RecordBatchReader.from_batches(first.schema, batches)"""

# The streams that may give their rows only once, by id: those that a call began to read, and those it read to the end.
_begun: WeakValueDictionary[int, Any] = WeakValueDictionary()
_finished: WeakValueDictionary[int, Any] = WeakValueDictionary()


@dataclass
class _StandIn:
    """Stands for a stream that takes no weak reference. It holds the stream, so that no other gets its id."""

    stream: object


_latest_stand_ins: deque[_StandIn] = deque(maxlen=16)


@runtime_checkable
class ArrowStream(Protocol):
    """An Arrow table or reader, a plan, a Polars or pandas frame, a DuckDB relation, and so on."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def check_is_stream(rows: object) -> None:
    """Refuse what is no Arrow stream, with the lines that make one of it where there are such."""
    if isinstance(rows, ArrowStream):
        return
    message = f"rows must be an Arrow table, a data frame or another Arrow stream: {type(rows).__name__}"
    if is_instance(rows, "polars", "LazyFrame"):
        message += '. To run its query:\nrows = rows.collect(engine="streaming")'
    elif is_instance(rows, "ray.data", "Dataset"):
        blocks = 'rows.iter_batches(batch_size=None, batch_format="pyarrow")'
        message += ". Ray's workers can write with a FileWriter. To stream the rows through this process instead:\n"
        message += _STREAM_OF_TABLES.format(blocks)
    elif isinstance(rows, Iterator):
        message += ". If it gives a FileWriter's files, pass a list of them. If it gives Arrow tables or batches:\n"
        message += _STREAM_OF_TABLES.format("rows")
    raise TypeError(message)


def was_read(rows: object) -> bool:
    """Tell whether an earlier call has read from a stream that gives its rows only once."""
    return (id(rows) in _begun or id(rows) in _finished) and not isinstance(rows, Sized)


class GivenRows:
    """The rows that a caller has passed, with their Arrow schema. Iterate over them once, in a `with` block."""

    def __init__(self, rows: ArrowStream, schema: Schema) -> None:
        """The table's `schema` tells how to read a data frame's columns of Python objects."""
        check_is_stream(rows)
        self._rows = rows
        self._reader = _reader_of(rows, schema)
        self.schema = self._reader.schema

    def __enter__(self) -> "GivenRows":
        return self

    def __exit__(self, *_error: object) -> None:
        """Close a reader that was opened here. Until then a DuckDB connection runs no other query."""
        if self._reader is not self._rows:
            self._reader.close()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        can_be_read_again = isinstance(self._rows, pa.Table | pa.RecordBatch | ScanPlan)
        for batch in self._reader if can_be_read_again else self._read_whole():
            yield from _slices(batch)

    def schema_code(self, names: Sequence[str]) -> str:
        """Return Python code for the Arrow schema of some of the columns, for advice in an error."""
        is_frame = is_instance(self._rows, "pandas", "DataFrame") or is_instance(self._rows, "polars", "DataFrame")
        if is_frame and set(names) <= set(getattr(self._rows, "columns", ())):  # Arrow may refuse its other columns.
            return f"pa.table(rows[{list(names)!r}]).select({list(names)!r}).schema"
        if not isinstance(getattr(self._rows, "schema", None), pa.Schema):
            return f"pa.table(rows).select({list(names)!r}).schema"
        fields = (f"rows.schema.field({name!r}).with_nullable(True)" for name in names)
        return f"pa.schema([{', '.join(fields)}])"

    def _read_whole(self) -> Iterator[pa.RecordBatch]:
        """A reader that has been read gives the rest of its rows, or none. Only a length can show that it gave all."""
        rows, key = self._rows, id(self._rows)
        if key in _begun and not isinstance(rows, Sized):
            raise _read_before(rows)
        was_read = key in _begun or key in _finished
        _note(_begun, rows)
        count = 0
        for batch in self._reader:
            count += len(batch)
            yield batch
        if was_read and count < (len(rows) if isinstance(rows, Sized) else 1):
            raise _read_before(rows)
        _begun.pop(key, None)
        if count:
            _note(_finished, rows)


def _reader_of(rows: ArrowStream, schema: Schema) -> pa.RecordBatchReader:
    """Arrow's C interface would turn an error of ours, or of the caller's, into one of its own."""
    if isinstance(rows, pa.RecordBatchReader):
        return rows
    return rows.to_arrow_batch_reader() if isinstance(rows, ScanPlan) else reader_of(rows, schema)


def _note(streams: WeakValueDictionary[int, Any], rows: ArrowStream) -> None:
    try:
        streams[id(rows)] = rows
    except TypeError:
        if not isinstance(rows, Sized):  # A table would stay in memory.
            streams[id(rows)] = stand_in = _StandIn(rows)
            _latest_stand_ins.append(stand_in)


def _read_before(rows: ArrowStream) -> ValueError:
    return ValueError(
        f"An earlier call has read rows from this {type(rows).__name__}. Pass a new one, with all the rows"
    )


def _slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Cut a large batch, so that converting it takes little memory."""
    rows_that_fit = BATCH_BYTES * len(batch) // max(batch.get_total_buffer_size(), 1)
    step = min(max(rows_that_fit, 1024), BATCH_ROWS)
    for start in range(0, len(batch), step):
        yield batch.slice(start, step)
