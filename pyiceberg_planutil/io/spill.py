"""Batches that wait, in memory that does not grow with them, and the temporary file that holds the rest."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock
from typing import BinaryIO, cast

import pyarrow as pa

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.errors import RewriteError
from pyiceberg_planutil.io.faults import raised_as

MEMORY_BYTES = 128 * MIB
"""By default this much waits in memory, and the rest in a temporary file."""

_SMALL_TEMPORARY_FILE = 8 * MIB  # which stays in memory
_UNCOMPRESSED_BYTES = 1024 * MIB  # Compressing costs time, which pays only where the disk might fill.
_PLAIN = pa.ipc.IpcWriteOptions()
_LIGHTLY_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spill:
    """Batches by number, in the order in which they were added. Any threads may add and get them."""

    def __init__(self, file: BinaryIO, memory: int) -> None:
        self._file = file
        self._file_size = 0
        self._room = memory
        self._lock = Lock()
        self._places: list[pa.RecordBatch | range | None] = []
        """Each batch itself, or else its bytes in the file. One that was popped has none."""
        self.sizes: list[int] = []
        """Of each batch, in memory."""

    def add(self, batch: pa.RecordBatch) -> int:
        """Keep a batch, and return its number."""
        size = batch.nbytes
        with self._lock:
            if size <= self._room:
                self._room -= size
                return self._numbered(batch, size)
        encoded = _encoded(batch, _PLAIN if self._file_size < _UNCOMPRESSED_BYTES else _LIGHTLY_COMPRESSED)
        with self._lock, temporary_folder_errors():
            start = self._file.seek(self._file_size)
            self._file_size += self._file.write(encoded)
            return self._numbered(range(start, self._file_size), size)

    def get(self, number: int) -> pa.RecordBatch:
        place = self._places[number]
        assert place is not None
        if not isinstance(place, range):
            return place
        with self._lock, temporary_folder_errors():
            self._file.seek(place.start)
            data = self._file.read(len(place))
        return pa.ipc.open_stream(pa.BufferReader(data)).read_next_batch()

    def pop(self, number: int) -> pa.RecordBatch:
        """Get a batch for the last time, and leave its memory to later ones."""
        batch = self.get(number)
        with self._lock:
            if not isinstance(self._places[number], range):
                self._room += self.sizes[number]
            self._places[number] = None
        return batch

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self.get, range(len(self._places)))

    def _numbered(self, place: pa.RecordBatch | range, size: int) -> int:
        self.sizes.append(size)
        self._places.append(place)
        return len(self._places) - 1


@contextmanager
def spilling(memory: int | None = None) -> Iterator[Spill]:
    with temporary_file() as file:
        yield Spill(file, MEMORY_BYTES if memory is None else memory)


@contextmanager
def temporary_file() -> Iterator[BinaryIO]:
    """Give a file with no name, so that nothing is left if the process is killed."""
    file = SpooledTemporaryFile(_SMALL_TEMPORARY_FILE, prefix="planutil-")  # noqa: SIM115
    try:
        yield cast(BinaryIO, file)
    finally:
        with suppress(OSError):  # from flushing bytes that are no longer wanted
            file.close()


def temporary_folder_errors() -> raised_as:
    """Return a block whose failures name the temporary folder."""

    def error(reason: str) -> RewriteError:
        advice = "Make room there, or set TMPDIR to another folder."
        return RewriteError(f"Cannot write in the temporary folder {gettempdir()} ({reason}). {advice}")

    return raised_as(error, {})


def _encoded(batch: pa.RecordBatch, options: pa.ipc.IpcWriteOptions) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return stream.getvalue()
