"""Batches that wait, in memory that does not grow with them, and the temporary file that holds the rest."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.errors import RewriteError
from pyiceberg_planutil.io.faults import raised_as

MEMORY_BYTES = 128 * MIB
"""By default this much waits in memory, and the rest in a temporary file."""

_SMALL_TEMPORARY_FILE = 8 * MIB  # which stays in memory
_UNCOMPRESSED_BYTES = 1024 * MIB  # Compressing costs time, which pays only where the disk might fill.
_BLOCK_ROWS = 16384
_PLAIN = pa.ipc.IpcWriteOptions()
_LIGHTLY_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spill:
    """Batches by number, in the order in which they were added. Any threads may add and get them.

    Only the first ones stay in memory. A later one may be small, but as a slice it could keep a large one alive.
    """

    def __init__(self, file: BinaryIO, memory: int) -> None:
        self.sizes = array("q")
        """Of each batch, in memory."""
        self._file = file
        self._room = memory
        self._lock = Lock()
        self._held: dict[int, pa.RecordBatch] = {}
        self._offsets = array("q", [0])
        """Where each batch starts in the file, and where the last one ends."""

    def add(self, batch: pa.RecordBatch) -> int:
        """Keep a batch, and return its number."""
        size = batch.nbytes
        with self._lock:
            self._room -= size
            if self._room >= 0:
                self._held[len(self.sizes)] = batch
                return self._numbered(size, stored_bytes=0)
        encoded = _encoded(batch, _PLAIN if self._offsets[-1] < _UNCOMPRESSED_BYTES else _LIGHTLY_COMPRESSED)
        with self._lock, temporary_folder_errors():
            self._file.seek(self._offsets[-1])
            return self._numbered(size, stored_bytes=self._file.write(encoded))

    def get(self, number: int) -> pa.RecordBatch:
        if number in self._held:
            return self._held[number]
        with self._lock, temporary_folder_errors():
            start = self._file.seek(self._offsets[number])
            data = self._file.read(self._offsets[number + 1] - start)
        return pa.ipc.open_stream(pa.BufferReader(data)).read_next_batch()

    def pop(self, number: int) -> pa.RecordBatch:
        """Get a batch for the last time, and let go of its memory."""
        return self._held.pop(number) if number in self._held else self.get(number)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self.get, range(len(self.sizes)))

    def _numbered(self, size: int, stored_bytes: int) -> int:
        self._offsets.append(self._offsets[-1] + stored_bytes)
        self.sizes.append(size)
        return len(self.sizes) - 1


class Buckets:
    """Rows in a spill, by the number of their bucket. Several threads may add at once, and afterwards read."""

    def __init__(self, spill: Spill, count: int) -> None:
        self._spill = spill
        self._pieces: list[list[tuple[int, int]]] = [[] for _ in range(count)]
        """Each bucket's batches in the spill, with their lengths."""

    def __len__(self) -> int:
        return len(self._pieces)

    def row_count(self, bucket: int) -> int:
        return sum(length for _, length in self._pieces[bucket])

    def add(self, rows: pa.RecordBatch, buckets: NDArray[np.integer[Any]]) -> None:
        """Within a bucket, the rows keep their order."""
        counts = np.bincount(buckets)
        if np.count_nonzero(counts) > 1:
            rows = _sorted(rows, buckets.astype(np.min_scalar_type(len(counts)), copy=False))
        for number, (start, end) in enumerate(pairwise([0, *counts.cumsum().tolist()])):
            if start < end:
                self._pieces[number].append((self._spill.add(rows[start:end]), end - start))

    def batches(self, bucket: int) -> Iterator[pa.RecordBatch]:
        return (self._spill.get(number) for number, _ in self._pieces[bucket])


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


def _sorted(rows: pa.RecordBatch, buckets: NDArray[np.integer[Any]]) -> pa.RecordBatch:
    """Sort rows by their buckets, first within blocks that fit in a core's cache. One step would take twice as long."""
    starts = range(0, len(rows), _BLOCK_ROWS)
    blocks = [start + np.argsort(buckets[start : start + _BLOCK_ROWS], kind="stable") for start in starts]
    within_blocks = np.concatenate(blocks)
    return rows.take(within_blocks).take(np.argsort(buckets[within_blocks], kind="stable"))


def _encoded(batch: pa.RecordBatch, options: pa.ipc.IpcWriteOptions) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return stream.getvalue()
