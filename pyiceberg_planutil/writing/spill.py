"""Batches that wait to be written, in memory that does not grow with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import BinaryIO

import pyarrow as pa

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.writing.output import temporary_file, temporary_folder_errors

MEMORY_BYTES = 128 * MIB
"""This much waits in memory, and the rest in a temporary file."""

LIGHT_COMPRESSION = pa.ipc.IpcWriteOptions(compression="lz4")


class Spill:
    """Batches by number, in the order in which they were added. Once all are, any thread may get them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._seeking = Lock()
        self._places: list[pa.RecordBatch | range] = []
        """Each batch itself, or else its bytes in the file."""
        self._room = MEMORY_BYTES

    def add(self, batch: pa.RecordBatch) -> int:
        """Keep a batch, and return its number."""
        self._room -= batch.nbytes
        self._places.append(batch if self._room >= 0 else self._store(batch))
        return len(self._places) - 1

    def get(self, number: int) -> pa.RecordBatch:
        place = self._places[number]
        if not isinstance(place, range):
            return place
        with self._seeking, temporary_folder_errors():
            self._file.seek(place.start)
            data = self._file.read(len(place))
        return pa.ipc.open_stream(data).read_next_batch()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self.get, range(len(self._places)))

    def _store(self, batch: pa.RecordBatch) -> range:
        encoded = pa.BufferOutputStream()
        with pa.ipc.new_stream(encoded, batch.schema, options=LIGHT_COMPRESSION) as writer:
            writer.write_batch(batch)
        with temporary_folder_errors():
            start = self._file.tell()
            self._file.write(encoded.getvalue())
            return range(start, self._file.tell())


@contextmanager
def spilling() -> Iterator[Spill]:
    with temporary_file() as file:
        yield Spill(file)
