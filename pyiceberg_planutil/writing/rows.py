"""Taking rows from any Arrow stream, and refusing one that has lost some to an earlier call."""

import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable
from weakref import WeakValueDictionary

import pyarrow as pa

from pyiceberg_planutil.reader.batches import BATCH_BYTES, BATCH_ROWS
from pyiceberg_planutil.scan.plan import ScanPlan

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")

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
    if not isinstance(rows, ArrowStream):
        raise TypeError(f"rows must be an Arrow table, a data frame or another Arrow stream: {type(rows).__name__}")


class GivenRows:
    """The rows that a caller has passed, with their Arrow schema. Iterate over them once, in a `with` block."""

    def __init__(self, rows: ArrowStream) -> None:
        check_is_stream(rows)
        self._rows = rows
        self._reader = _reader_of(rows)
        columns = list(enumerate(self._reader.schema))
        self._kept = [position for position, field in columns if not _PANDAS_INDEX.fullmatch(field.name)]
        self.schema = pa.schema([self._reader.schema.field(position) for position in self._kept])

    def __enter__(self) -> "GivenRows":
        return self

    def __exit__(self, *_error: object) -> None:
        """Close a reader that was opened here. Until then a DuckDB connection runs no other query."""
        if self._reader is not self._rows:
            self._reader.close()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        can_be_read_again = isinstance(self._rows, pa.Table | pa.RecordBatch | ScanPlan)
        for batch in self._reader if can_be_read_again else self._read_whole():
            yield from _slices(batch.select(self._kept))

    def schema_code(self, names: Sequence[str]) -> str:
        """Return Python code for the Arrow schema of some of the columns, for advice in an error."""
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


def _reader_of(rows: ArrowStream) -> pa.RecordBatchReader:
    """Arrow's C interface would turn an error of ours, or of the caller's, into one of its own."""
    if isinstance(rows, pa.RecordBatchReader):
        return rows
    if isinstance(rows, ScanPlan):
        return rows.to_arrow_batch_reader()
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(rows, pandas.DataFrame):  # Its stream lacks a named index whose values are a range.
        is_named = any(name is not None for name in rows.index.names)
        return pa.Table.from_pandas(rows, preserve_index=is_named).to_reader()
    return pa.RecordBatchReader.from_stream(rows)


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
