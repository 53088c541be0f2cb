"""Reading and writing bytes through a table's `FileIO`, with retries and with renewed credentials."""

import os
import shutil
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from operator import itemgetter
from threading import Lock
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa
from pyiceberg.io import FileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.metadata import TableMetadata

from pyiceberg_planutil._compat.fsspec import is_buffered_upload, range_fetcher
from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.errors import Failure
from pyiceberg_planutil.io.classification import failure_of
from pyiceberg_planutil.io.clients import note_client
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.handle import TableHandle
from pyiceberg_planutil.io.retries import retried
from pyiceberg_planutil.io.threads import map_in_order

T = TypeVar("T")

REMOTE_THREADS = 24  # within the 25 connections that Arrow's S3 client keeps
CLEANUP_SECONDS = 3.0  # an orphan costs little, so removing one is not worth a long wait

_SMALL_GAP = 8 * KIB
_LARGEST_GAP = MIB


def is_local(path: str) -> bool:
    return path.startswith("file:") or "://" not in path


def threads_for(path: str) -> int:
    """Return how many requests to make at once for files like this one."""
    return 1 if is_local(path) else REMOTE_THREADS


def call_store(io: FileIO, path: str, operation: Callable[[FileIO], T], patience: float | None = None) -> T:
    """Call `operation` with the plain `FileIO` that reaches `path`. It must be safe to repeat.

    It is called again after an error that may pass, and with new credentials after a refusal. Errors are masked.
    """
    return TableHandle.around(io).call_store(path, operation, patience)


def open_input(io: FileIO, path: str) -> Any:
    """Open a file through a plain `FileIO`, once."""
    file = io.new_input(path)
    note_client(io, file)
    return file.open()


def read_whole(io: FileIO, path: str) -> bytes:
    with naming_file(path, io.properties):
        return call_store(io, path, partial(download, path))


def read_table_metadata(io: FileIO, path: str, patience: float | None = None) -> TableMetadata:
    with naming_file(path, io.properties):
        return call_store(io, path, lambda plain: FromInputFile.table_metadata(plain.new_input(path)), patience)


def download(path: str, io: FileIO) -> bytes:
    """Read a whole file through a plain `FileIO`, once."""
    with closing(open_input(io, path)) as stream:
        return bytes(stream.read())


def write_whole(io: FileIO, path: str, content: BinaryIO) -> None:
    """Store all of a seekable stream as a new file, which nothing refers to yet. A failure leaves no part of it."""
    try:
        call_store(io, path, partial(upload, path, content))
    except BaseException as error:
        if failure_of(error) is Failure.LASTING:  # the store works, and Arrow may have stored the part
            with suppress(Exception):
                delete(io, path)
        raise


def upload(path: str, content: BinaryIO, io: FileIO) -> None:
    """Write a whole file through a plain `FileIO`, once."""
    content.seek(0)
    file = io.new_output(path)
    note_client(io, file)
    stream = file.create(overwrite=True)
    try:
        shutil.copyfileobj(content, stream, 8 * MIB)
        stream.close()
    except BaseException:
        with suppress(Exception):
            _abandon(stream, path, io)
        raise


def _abandon(stream: Any, path: str, io: FileIO) -> None:
    """Abort an upload. Arrow's streams can only be closed, which completes no upload of which a part has failed."""
    if is_buffered_upload(stream):
        stream.closed = True  # or the collector would complete it
        retried(stream.discard, path, io.properties, CLEANUP_SECONDS)
    else:
        stream.close()


def delete(io: FileIO, path: str) -> None:
    """Remove a file, if it is there. Errors that may pass are waited out for a few seconds only."""
    with suppress(FileNotFoundError):
        call_store(io, path, lambda plain: plain.delete(path), CLEANUP_SECONDS)


@contextmanager
def open_file(io: FileIO, path: str) -> Iterator["OpenFile"]:
    """Open a file for ranged reads. Any failure inside the block names it."""
    with closing(OpenFile(io, path)) as file, file.naming_errors:
        yield file


class OpenFile:
    """A file that serves reads from ranges fetched beforehand, and fetches exactly what is asked for otherwise."""

    def __init__(self, io: FileIO, path: str) -> None:
        self.naming_errors = naming_file(path, io.properties)
        self._io = io
        self._path = path
        self._using_stream = Lock()
        self._held: list[tuple[int, pa.Buffer]] = []
        self._stream: Any = None
        self._streams: list[Any] = []
        """All that were opened. Another thread may still be reading one that has been replaced."""
        self._opened_by: FileIO | None = None
        with self.naming_errors:
            self.size = call_store(io, path, lambda plain: _size_of(self._open(plain)))
        self.is_direct = is_local(path) and isinstance(self._stream, pa.NativeFile)
        """Whether Arrow reads the file itself, from any thread and with no gain from fetching ahead."""

    def close(self) -> None:
        while self._streams:
            with self.naming_errors:
                self._streams.pop().close()

    def for_arrow(self) -> pa.NativeFile:
        return self._stream if self.is_direct else arrow_file(self.size, self.read)

    def load(self) -> None:
        """Fetch the whole file in one request, and let go of its handle."""
        with self.naming_errors, closing(self):
            self._stream, self.is_direct = pa.BufferReader(self._fetch(0, self.size)), True

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetch (start, end) ranges in a few concurrent requests, and hold them."""
        missing = [(start, min(end, self.size)) for start, end in ranges if self._find(start, end) is None]
        requests = _coalesce(sorted(missing))
        fetched = map_in_order(lambda request: self._fetch(*request), requests, REMOTE_THREADS)
        starts = [start for start, _ in requests]
        self._held = _outermost([*self._held, *zip(starts, fetched, strict=True)])

    def read(self, start: int, end: int) -> pa.Buffer:
        """Return the bytes in [start, end), or up to the end of the file."""
        end = min(end, self.size)
        held = self._find(start, end)
        return self._fetch(start, end) if held is None else held

    def _find(self, start: int, end: int) -> pa.Buffer | None:
        if after := bisect_right(self._held, start, key=itemgetter(0)):
            first, buffer = self._held[after - 1]
            if end <= first + buffer.size:
                return buffer.slice(start - first, end - start)
        return None

    def _fetch(self, start: int, end: int) -> pa.Buffer:
        if not 0 <= start <= end:
            raise EOFError(f"byte {start:,} is outside the file, which has {self.size:,}")
        if start == end:
            return pa.py_buffer(b"")
        if self.is_direct:  # on a local disk, or in memory
            return self._read_range(self._stream, start, end)
        return call_store(self._io, self._path, partial(self._fetch_once, start, end))

    def _fetch_once(self, start: int, end: int, io: FileIO) -> pa.Buffer:
        stream = self._open(io)
        try:
            return self._read_range(stream, start, end)
        except Exception:
            # Opening it again also shows the cause, which Arrow hides if the store's error is longer than the range.
            self._opened_by = None
            raise

    def _open(self, io: FileIO) -> Any:
        """Return the stream, which is opened anew after a failure and for new credentials."""
        with self._using_stream:
            if self._opened_by is not io:
                self._stream = open_input(io, self._path)
                self._streams.append(self._stream)
                self._opened_by = io
            return self._stream

    def _read_range(self, stream: Any, start: int, end: int) -> pa.Buffer:
        if isinstance(stream, pa.NativeFile) and self._path.startswith("gs") and end - start == self.size:
            data = stream.read_buffer()  # Arrow has begun to download all of a file on GCS, as it does at any use.
        elif isinstance(stream, pa.NativeFile):
            data = stream.get_stream(start, end - start).read_buffer(end - start)
        elif fetch := range_fetcher(stream):
            data = fetch(start, end)
        else:
            with self._using_stream:
                stream.seek(start)
                data = stream.read(end - start)
        if len(data) != end - start:
            kind = EOFError if is_local(self._path) else ConnectionError
            raise kind(f"got {len(data):,} of the {end - start:,} bytes at {start:,}")
        return data if isinstance(data, pa.Buffer) else pa.py_buffer(data)


def arrow_file(size: int, read: Callable[[int, int], pa.Buffer | bytes]) -> pa.NativeFile:
    """Return a file for Arrow whose bytes come from `read(start, end)`."""
    return pa.PythonFile(_Cursor(size, read), mode="r")


class _Cursor:
    closed = False

    def __init__(self, size: int, read: Callable[[int, int], pa.Buffer | bytes]) -> None:
        self._size = size
        self._read = read
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset

    def read(self, size: int) -> pa.Buffer | bytes:
        data = self._read(self._position, self._position + size)
        self._position += len(data)
        return data

    def close(self) -> None:
        self.closed = True


def _size_of(stream: Any) -> int:
    if isinstance(stream, pa.NativeFile):
        return int(stream.size())
    stream.seek(0, os.SEEK_END)
    return int(stream.tell())


def _outermost(buffers: list[tuple[int, pa.Buffer]]) -> list[tuple[int, pa.Buffer]]:
    """Sort (start, buffer) pairs and drop those that lie inside another, so that the last to start reaches furthest."""
    kept, end = [], 0
    for start, buffer in sorted(buffers, key=lambda held: (held[0], -held[1].size)):
        if start + buffer.size > end:
            kept.append((start, buffer))
            end = start + buffer.size
    return kept


def _coalesce(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join sorted ranges where fetching the gap adds little.

    >>> _coalesce([(0, 100), (200, 300), (50_000, 60_000)])
    [(0, 300), (50000, 60000)]
    """
    joined: list[tuple[int, int]] = []
    for start, end in ranges:
        allowed_gap = min(max(_SMALL_GAP, (end - start) // 4), _LARGEST_GAP)
        if joined and start - joined[-1][1] <= allowed_gap:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
