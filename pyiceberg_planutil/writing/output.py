"""Creating files in a table's storage, and removing those that came to nothing."""

import logging
from collections.abc import Collection, Container, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BytesIO
from typing import Any

import pyarrow as pa
from more_itertools import consume
from pyiceberg.io import FileIO

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.errors import RewriteError
from pyiceberg_planutil.io.faults import describe, raised_as, redact
from pyiceberg_planutil.io.spill import temporary_file, temporary_folder_errors
from pyiceberg_planutil.io.storage import delete, is_local, threads_for, write_whole
from pyiceberg_planutil.io.threads import map_in_order

logger = logging.getLogger(__name__)

_WRITE_BUFFER = 4 * MIB  # Each write to a Python stream waits for the GIL.


class NewFiles:
    """Files that one piece of work creates, on any threads. As a block, it removes them if the block fails."""

    def __init__(self, io: FileIO) -> None:
        self.paths: list[str] = []
        self._io = io
        self._is_abandoned = False

    def __enter__(self) -> "NewFiles":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None:
            self.abandon()

    def abandon(self, keep: Container[str] = ()) -> None:
        """Remove the files, but for some. A thread that is still writing one stops, and removes that itself."""
        self._is_abandoned = True
        remove(self._io, [path for path in self.paths if path not in keep])

    def raise_if_abandoned(self) -> None:
        if self._is_abandoned:
            raise CancelledError

    def write(self, path: str, content: bytes) -> None:
        with self._noting(path), self._storage_errors():
            write_whole(self._io, path, BytesIO(content))

    @contextmanager
    def create(self, path: str) -> Iterator[pa.NativeFile]:
        """Give a stream for a file that may be large. The file is complete when the block ends."""
        with self._noting(path), self._local_file(path) if is_local(path) else self._upload(path) as stream:
            yield stream

    @contextmanager
    def _local_file(self, path: str) -> Iterator[pa.NativeFile]:
        with self._storage_errors():
            stream = self._io.new_output(path).create(overwrite=True)
        try:
            with _arrow_stream(stream, self._storage_errors()) as sink:
                yield sink
            with self._storage_errors():
                stream.close()
        finally:
            with suppress(OSError):
                stream.close()

    @contextmanager
    def _upload(self, path: str) -> Iterator[pa.NativeFile]:
        """Stage the file on disk, so that a broken upload can be repeated without the rows."""
        with temporary_file() as staged:
            with _arrow_stream(staged, temporary_folder_errors()) as sink:
                yield sink
            with temporary_folder_errors():
                staged.flush()
            with self._storage_errors():
                write_whole(self._io, path, staged)

    @contextmanager
    def _noting(self, path: str) -> Iterator[None]:
        """Note a file before it exists. Another thread may give the work up while this one is still writing."""
        self.raise_if_abandoned()
        self.paths.append(path)
        try:
            yield
        finally:
            if self._is_abandoned:
                remove(self._io, [path])

    def _storage_errors(self) -> raised_as:
        return raised_as(lambda reason: RewriteError(f"Cannot write the new files: {reason}"), self._io.properties)


def remove(io: FileIO, paths: Collection[str]) -> None:
    """Remove files that no snapshot names. One that stays does no harm, so a failure is only logged."""
    failures: list[str] = []

    def remove_one(path: str) -> None:
        if failures:  # each attempt on a store that is down would take seconds
            return
        try:
            delete(io, path)
        except Exception as error:
            failures.append(redact(f"{path}: {describe(error)}", io.properties))

    if paths:
        consume(map_in_order(remove_one, paths, threads_for(min(paths))))
    if failures:
        logger.warning("Left some of %d unused files, after failing to remove %s", len(paths), failures[0])


@contextmanager
def _arrow_stream(stream: Any, errors: AbstractContextManager[None]) -> Iterator[pa.NativeFile]:
    """Let Arrow write to a stream, with failures of the stream raised as `errors` raises them."""
    buffered = pa.BufferedOutputStream(pa.PythonFile(_GuardedStream(stream, errors), mode="w"), _WRITE_BUFFER)
    try:
        yield buffered
    except BaseException:
        with suppress(Exception):
            buffered.close()
        raise
    buffered.close()


class _GuardedStream:
    closed = False

    def __init__(self, stream: Any, errors: AbstractContextManager[None]) -> None:
        self._stream = stream
        self._errors = errors

    def write(self, data: bytes) -> None:
        with self._errors:
            self._stream.write(data)

    def close(self) -> None:
        self.closed = True
