"""Fetching bytes through a table's `FileIO`."""

import os
import re
import shutil
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import copy
from operator import itemgetter
from threading import Lock
from typing import Any, BinaryIO

import pyarrow as pa
from pyiceberg.io import S3_SIGNER, FileIO, InputFile, OutputFile

from pyiceberg_planutil._compat.fsspec import range_fetcher
from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.threads import map_in_order

REMOTE_THREADS = 24  # within the 25 connections that Arrow's S3 client keeps

_CATALOG_LOGIN = re.compile(r"uri|token|credential|auth|(auth|header|glue|dynamodb|hive|gcp\.bigquery)\..*")
_SMALL_GAP = 8 * KIB
_LARGEST_GAP = MIB


def is_local(path: str) -> bool:
    return path.startswith("file:") or "://" not in path


class PrefixedFileIO(FileIO):
    """Reaches each file through the `FileIO` of the longest prefix that its location has. One prefix is empty."""

    def __init__(self, by_prefix: Mapping[str, FileIO]) -> None:
        self.by_prefix = dict(sorted(by_prefix.items(), key=lambda item: -len(item[0])))
        super().__init__({prefix: io.properties for prefix, io in self.by_prefix.items()})  # so that all are masked

    def new_input(self, location: str) -> InputFile:
        return self._io_for(location).new_input(location)

    def new_output(self, location: str) -> OutputFile:
        return self._io_for(location).new_output(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self._io_for(location if isinstance(location, str) else location.location).delete(location)

    def _io_for(self, location: str) -> FileIO:
        return next(io for prefix, io in self.by_prefix.items() if location.startswith(prefix))


def without_catalog_access(io: FileIO) -> FileIO:
    """Return a `FileIO` for workers. pyiceberg copies a catalog's login into it, which only a remote signer needs."""
    if isinstance(io, PrefixedFileIO):
        return PrefixedFileIO({prefix: without_catalog_access(inner) for prefix, inner in io.by_prefix.items()})
    if type(io).__module__.partition(".")[0] != "pyiceberg" or S3_SIGNER in io.properties:
        return io
    stripped = copy(io)
    stripped.properties = {name: value for name, value in io.properties.items() if not _CATALOG_LOGIN.fullmatch(name)}
    return stripped


def threads_for(path: str) -> int:
    """Return how many requests to make at once for files like this one."""
    return 1 if is_local(path) else REMOTE_THREADS


def read_whole(io: FileIO, path: str) -> bytes:
    with naming_file(path, io.properties), closing(io.new_input(path).open()) as stream:
        return stream.read()


def write_whole(io: FileIO, path: str, content: BinaryIO) -> None:
    """Store all of a seekable stream as a new file."""
    content.seek(0)
    with closing(io.new_output(path).create(overwrite=True)) as stream:
        shutil.copyfileobj(content, stream, 8 * MIB)


@contextmanager
def open_file(io: FileIO, path: str) -> Iterator["OpenFile"]:
    """Open a file for ranged reads. Any failure inside the block names it."""
    with closing(OpenFile(io, path)) as file, file.naming_errors:
        yield file


class OpenFile:
    """A file that serves reads from ranges fetched beforehand, and fetches exactly what is asked for otherwise."""

    def __init__(self, io: FileIO, path: str) -> None:
        self.naming_errors = naming_file(path, io.properties)
        self._seeking = Lock()
        self._held: list[tuple[int, pa.Buffer]] = []
        with self.naming_errors:
            self._stream: Any = io.new_input(path).open()
            self.size = _size_of(self._stream)
        self.is_direct = is_local(path) and isinstance(self._stream, pa.NativeFile)
        """Whether Arrow reads the file itself, from any thread and with no gain from fetching ahead."""

    def close(self) -> None:
        if not isinstance(self._stream, pa.BufferReader):
            with self.naming_errors:
                self._stream.close()

    def for_arrow(self) -> pa.NativeFile:
        return self._stream if self.is_direct else pa.PythonFile(_Cursor(self), mode="r")

    def load(self) -> None:
        """Fetch the whole file in one request, and let go of its handle."""
        with self.naming_errors, closing(self._stream):
            self._stream, self.is_direct = pa.BufferReader(self._fetch(0, self.size)), True

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetch (start, end) ranges in a few concurrent requests, and hold them."""
        missing = [(start, min(end, self.size)) for start, end in ranges if self._find(start, end) is None]
        requests = _coalesce(sorted(missing))
        fetched = map_in_order(lambda request: self._fetch(*request), requests, REMOTE_THREADS)
        buffers = [*self._held, *zip(map(itemgetter(0), requests), fetched, strict=True)]
        self._held, end = [], 0
        for start, buffer in sorted(buffers, key=lambda held: (held[0], -held[1].size)):
            if start + buffer.size > end:  # none lies inside another, so the last to start reaches furthest
                self._held.append((start, buffer))
                end = start + buffer.size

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
            data = b""
        elif isinstance(self._stream, pa.NativeFile):
            data = self._stream.get_stream(start, end - start).read_buffer(end - start)
        elif fetch := range_fetcher(self._stream):
            data = fetch(start, end)
        else:
            with self._seeking:
                self._stream.seek(start)
                data = self._stream.read(end - start)
        if len(data) != end - start:
            raise ConnectionError(f"got {len(data):,} of the {end - start:,} bytes at {start:,}")
        return data if isinstance(data, pa.Buffer) else pa.py_buffer(data)


class _Cursor:
    """An `OpenFile` as the Python file object that Arrow can wrap."""

    closed = False

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + (0, self._position, self._file.size)[whence]

    def read(self, size: int) -> pa.Buffer:
        data = self._file.read(self._position, self._position + size)
        self._position += data.size
        return data

    def close(self) -> None:
        self.closed = True


def _size_of(stream: Any) -> int:
    if isinstance(stream, pa.NativeFile):
        return int(stream.size())
    stream.seek(0, os.SEEK_END)
    return int(stream.tell())


def _coalesce(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join sorted ranges where fetching the gap adds little.

    >>> _coalesce([(0, 100), (200, 300), (50_000, 60_000)])
    [(0, 300), (50000, 60000)]
    """
    joined: list[tuple[int, int]] = []
    for start, end in ranges:
        if joined and start - joined[-1][1] <= min(max(_SMALL_GAP, (end - start) // 4), _LARGEST_GAP):
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
