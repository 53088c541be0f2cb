"""Avro blocks to Arrow columns. This is the only module that knows the decoder, DataFusion."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import chain
from multiprocessing import parent_process
from pathlib import Path
from threading import Lock
from typing import IO

import pyarrow as pa
from more_itertools import spy

from pyiceberg_planutil.errors import PlanUtilError
from pyiceberg_planutil.io.avro import write_container

_IMPORTED_BY = os.getpid()
_OPEN_FILES = "/proc/self/fd"
_FLAGS_FIELD = 6
_FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags of a process


def decode(schema: bytes, records: Iterable[bytes], rows: int, columns: Sequence[str]) -> pa.RecordBatch:
    """Decode some top-level columns of `rows` records, given as the inflated contents of their blocks."""
    return _decoder_for(os.getpid())(schema, records, rows, tuple(columns))


def _decode(schema: bytes, records: Iterable[bytes], rows: int, columns: tuple[str, ...]) -> pa.RecordBatch:
    """DataFusion spins forever on a block that holds more than its count says.

    So it gets one block, and is stopped one record past the count. That record is a copy of the first: if it decodes
    otherwise, the count was wrong.
    """
    sentinel, records = spy(filter(None, records))
    with _file_with_a_path() as (file, path):
        size = write_container(file, schema, rows + len(sentinel), chain(records, sentinel))
        file.flush()
        if rows > size:
            raise ValueError(f"its Avro blocks are too small for {rows:,} records")
        batch = _read(path, schema, columns, rows + 1)
    if sentinel and (rows == 0 or not _same(batch[:1], batch[rows:])):
        raise ValueError(f"its Avro blocks do not hold the {rows:,} records that they count")
    return batch[:rows]


@contextmanager
def _file_with_a_path() -> Iterator[tuple[IO[bytes], str]]:
    """DataFusion takes only paths. Linux has one for a file with no name, of which a killed process leaves nothing."""
    try:
        with tempfile.TemporaryFile() as nameless:
            if _can_open(path := f"{_OPEN_FILES}/{nameless.fileno()}"):
                yield nameless, path
                return
        with tempfile.NamedTemporaryFile(prefix="planutil-") as named:
            yield named, named.name
    except OSError as error:
        if error.errno is None:  # from inflating
            raise
        raise PlanUtilError(
            f"Cannot write in the temporary folder, which decoding Avro needs ({error})."
            " Make room there, or set TMPDIR to another folder."
        ) from error


def _can_open(path: str) -> bool:
    with suppress(OSError), Path(path).open("rb"):
        return True
    return False


def _same(left: pa.RecordBatch, right: pa.RecordBatch) -> bool:
    return left.equals(right) or list(map(str, left.columns)) == list(map(str, right.columns))  # NaN is unequal


def _read(path: str, schema: bytes, columns: tuple[str, ...], rows: int) -> pa.RecordBatch:
    import datafusion  # here, because workers that read only Parquet never need it

    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(1).with_batch_size(rows))
    uri, known = Path(path).as_uri(), _arrow_schemas(schema)
    try:
        if columns not in known:
            whole = context.read_avro(uri, file_extension="").schema()
            known[columns] = pa.schema(map(whole.field, columns))
        batches = context.read_avro(uri, schema=known[columns], file_extension="").limit(rows).collect()
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic is no Exception
        raise ValueError(f"cannot decode Avro: {error}") from None
    return batches[0] if batches else pa.RecordBatch.from_pylist([], known[columns])


@lru_cache(maxsize=64)
def _arrow_schemas(schema: bytes) -> dict[tuple[str, ...], pa.Schema]:
    """Return the cache of Arrow schemas for an Avro schema's columns. Given one, DataFusion starts twice as fast."""
    return {}


def _may_hang_in(process_id: int) -> bool:
    """Tell whether this process may be a fork of one that had started DataFusion, as anyone may have done."""
    may_be_forked = process_id != _IMPORTED_BY or parent_process() is not None
    with suppress(OSError):  # Linux knows for sure
        fields_after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        may_be_forked = bool(int(fields_after_name[_FLAGS_FIELD]) & _FORKED_WITHOUT_EXEC)
    return may_be_forked and "datafusion" in sys.modules


@cache
def _decoder_for(process_id: int) -> Callable[[bytes, Iterable[bytes], int, tuple[str, ...]], pa.RecordBatch]:
    return _StandIn().decode if _may_hang_in(process_id) else _decode


class _StandIn:
    """A fresh interpreter that decodes for a forked child.

    DataFusion keeps one pool of threads for the life of a process. A fork copies the pool without its threads, so
    the child would wait on it forever. The interpreter starts at first use and ends when the child does.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def decode(self, schema: bytes, records: Iterable[bytes], rows: int, columns: tuple[str, ...]) -> pa.RecordBatch:
        arguments = schema, list(records), rows, columns
        with self._lock:
            # Held back until it has answered, so that an interrupted exchange is never resumed.
            process, self._process = self._process or self._start(), None
            assert process.stdin is not None
            assert process.stdout is not None
            pickle.dump(arguments, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
            self._process = process
        if isinstance(answer, Exception):
            raise answer
        return answer

    @staticmethod
    def _start() -> "subprocess.Popen[bytes]":
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _serve; _serve()"
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe, start_new_session=True)


def _serve() -> None:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            answer = _decode(*pickle.load(sys.stdin.buffer))
        except Exception as error:
            answer = error
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
