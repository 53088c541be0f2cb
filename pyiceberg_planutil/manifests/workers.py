"""Reading manifests on an executor. A worker runs a `RangeReader`, as a thread does, and sends back columns."""

import pickle
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from more_itertools import constrained_batches
from pyiceberg.io import FileIO
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.pruning import Pruner
from pyiceberg_planutil.manifests.ranges import ManifestRange, Matches, RangeReader
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView

_Group: TypeAlias = Sequence[ManifestRange]

_ENOUGH_CALLS = 16
_MOST_BYTES_A_CALL = 8 * MIB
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
    return choice.executor if _bytes_of(ranges) >= choice.least_bytes else None


def read_on_executor(
    executor: Executor, reader: RangeReader, groups: Sequence[_Group], may_stop_early: bool
) -> Generator[Matches, None, None]:
    """Yield the matches of each group in order. An error, or closing the generator, cancels what has not begun.

    If the caller may stop early, a call reads one group, and no more are read ahead than it has taken so far.
    """
    setup = pickle.dumps(_setup_of(reader))  # once, because the schema and the filter can be large
    calls = [(group,) for group in groups] if may_stop_early else _in_calls(groups)
    futures: deque[Future[list[_SentMatches]]] = deque()
    unsent = iter(calls)
    try:
        for taken, call in enumerate(calls):
            wanted = taken + 1 if may_stop_early else len(calls)
            for later in islice(unsent, wanted - len(futures)):
                ranges = list(map(_without_summaries, later))
                futures.append(executor.submit(_read_groups, setup, reader.table.io, ranges))
            sent = futures[0].result()
            futures.popleft()
            yield from _received(reader.table, chain.from_iterable(call), sent)
    finally:
        for future in reversed(futures):  # the last first, or an executor would begin each as the one before goes
            future.cancel()


def _in_calls(groups: Sequence[_Group]) -> list[tuple[_Group, ...]]:
    """Each call costs the driver time, so one reads several groups if that leaves enough calls to share out."""
    call_bytes = min(sum(map(_bytes_of, groups)) // _ENOUGH_CALLS, _MOST_BYTES_A_CALL)
    return list(constrained_batches(groups, max(call_bytes, 1), get_len=_bytes_of, strict=False))


def _bytes_of(ranges: Sequence[ManifestRange]) -> int:
    return sum(part.manifest.length for part in ranges)


def _setup_of(reader: RangeReader) -> _Setup:
    metadata = reader.table.metadata.model_copy(update={name: [] for name in _HISTORY})
    return _Setup(metadata, reader.table.schema, reader.pruner, reader.metrics_of, reader.share_of)


def _without_summaries(group: _Group) -> _Group:
    """The driver has pruned by them, and they are those of the whole manifest list."""
    return [part._replace(manifest=replace(part.manifest, summaries=None)) for part in group]


def _read_groups(pickled_setup: bytes, io: FileIO, groups: Sequence[_Group]) -> list[_SentMatches]:
    """Run on a worker."""
    setup = _unpickled(pickled_setup)
    table = TableView(setup.metadata, setup.schema, io)
    reader = RangeReader(table, setup.pruner, setup.metrics_of, setup.share_of, SCAN_CACHE)
    return [
        _SentMatches(_serialized(matches.entries.batch), matches.pruned, matches.counts)
        for group in groups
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


def _received(table: TableView, ranges: Iterator[ManifestRange], sent: Sequence[_SentMatches]) -> Iterator[Matches]:
    for matches in sent:
        own = tuple(islice(ranges, len(matches.counts)))
        batch = pa.ipc.open_stream(matches.entries).read_next_batch()
        yield Matches(own, Entries(batch, table, own[0].manifest.spec_id), matches.pruned, matches.counts)
