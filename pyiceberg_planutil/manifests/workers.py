"""Reading manifests on an executor. A worker runs a `RangeReader`, as a thread does, and sends back columns."""

import pickle
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from pyiceberg.io import FileIO
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata

from pyiceberg_planutil.io.storage import without_catalog_access
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.pruning import Pruner
from pyiceberg_planutil.manifests.ranges import ManifestRange, Matches, RangeReader
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView

_HISTORY = ("snapshots", "snapshot_log", "metadata_log", "schemas", "statistics", "partition_statistics")


@dataclass(frozen=True)
class ForLargeScans:
    """An executor that is used only where the manifests to read have at least `least_bytes`."""

    executor: Executor
    least_bytes: int


ManifestExecutor: TypeAlias = Executor | ForLargeScans | None


class _Setup(NamedTuple):
    """What a worker needs to make a `RangeReader`, besides a `FileIO`."""

    metadata: TableMetadata
    schema: Schema
    pruner: Pruner
    metrics_of: frozenset[int]
    share_of: frozenset[int] | None


class _SentMatches(NamedTuple):
    """`Matches` on their way to the driver.

    The entries are Arrow IPC bytes. A pickled slice would take its whole array along, and Ray would keep an array's
    buffers in its object store for as long as the plan lives.
    """

    entries: bytes
    pruned: int
    counts: Sequence[int]


def checked_executor(executor: ManifestExecutor) -> ManifestExecutor:
    if not isinstance(executor, Executor | ForLargeScans | None):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {type(executor).__name__}")
    return executor


def executor_for(choice: ManifestExecutor, ranges: Sequence[ManifestRange]) -> Executor | None:
    """Return the executor on which to read some ranges, or None for threads."""
    if not isinstance(choice, ForLargeScans):
        return choice
    is_large = sum(part.manifest.length for part in ranges) >= choice.least_bytes
    return choice.executor if is_large else None


def read_on_executor(
    executor: Executor, reader: RangeReader, groups: Sequence[Sequence[ManifestRange]], may_stop_early: bool
) -> Generator[Matches, None, None]:
    """Yield the matches of each group in order. An error, or closing the generator, cancels what has not begun.

    If the caller may stop early, no more groups are read ahead than it has taken so far.
    """
    setup = pickle.dumps(_setup_of(reader))  # once, because the schema and the filter can be large
    futures: deque[Future[list[_SentMatches]]] = deque()
    unsent = iter(groups)
    try:
        for taken, group in enumerate(groups):
            wanted = taken + 1 if may_stop_early else len(groups)
            for later in islice(unsent, wanted - len(futures)):
                io = without_catalog_access(reader.table.io)
                futures.append(executor.submit(_read_group, setup, io, list(map(_without_summaries, later))))
            sent = futures[0].result()
            futures.popleft()
            yield from _received(reader.table, group, sent)
    finally:
        for future in reversed(futures):  # the last first, or an executor would begin each as the one before goes
            future.cancel()


def _setup_of(reader: RangeReader) -> _Setup:
    metadata = reader.table.metadata.model_copy(update={name: [] for name in _HISTORY})
    return _Setup(metadata, reader.table.schema, reader.pruner, reader.metrics_of, reader.share_of)


def _without_summaries(part: ManifestRange) -> ManifestRange:
    """The driver has pruned by them, and they are those of the whole manifest list."""
    return part._replace(manifest=replace(part.manifest, summaries=None))


def _read_group(pickled_setup: bytes, io: FileIO, group: Sequence[ManifestRange]) -> list[_SentMatches]:
    """Run on a worker."""
    setup = _unpickled(pickled_setup)
    table = TableView(setup.metadata, setup.schema, io)
    reader = RangeReader(table, setup.pruner, setup.metrics_of, setup.share_of, SCAN_CACHE)
    return [
        _SentMatches(_serialized(matches.entries.batch), matches.pruned, matches.counts)
        for matches in reader.matches(group)
    ]


@lru_cache(maxsize=4)
def _unpickled(pickled_setup: bytes) -> _Setup:
    setup: _Setup = pickle.loads(pickled_setup)
    return setup


def _serialized(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _received(table: TableView, group: Sequence[ManifestRange], sent: Sequence[_SentMatches]) -> Iterator[Matches]:
    ranges = iter(group)
    for matches in sent:
        batch = pa.ipc.open_stream(matches.entries).read_next_batch()
        entries = Entries(batch, table, group[0].manifest.spec_id)
        yield Matches(tuple(islice(ranges, len(matches.counts))), entries, matches.pruned, matches.counts)
