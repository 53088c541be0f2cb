"""A stream's progress in a folder. Every change of its state is made here.

Invariants:

- A batch's range is stored before the batch is handed out, and dropped only by its commit, oldest first.
- Each consumer has a rank above all that it saw on opening, and writes only files named by that rank. The newest state
  of the highest rank counts.
- A consumer claims its rank before it reads the state, and looks for a higher rank after each write. So a write
  either reaches the newer consumer or fails, on any store with consistent listings, with no locks.
- No state is written over another, and one is removed only once a newer one is whole. So a save that is cut short
  leaves the state before it.
- The stream id is stored before any batch is handed out, and never changes.
- The marker is written after the first state. A marker without a state is damage, not a fresh start.
"""

import json
import logging
import re
import secrets
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from threading import Lock
from typing import Any, Protocol, TypeVar
from uuid import uuid4

from pydantic import TypeAdapter
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.table import Table

from pyiceberg_planutil.errors import CheckpointError, argument
from pyiceberg_planutil.io.catalogs import load_beside
from pyiceberg_planutil.io.directory import Directory
from pyiceberg_planutil.progress.batches import KnownSink, KnownSinks, StreamBatch, view_of
from pyiceberg_planutil.progress.positions import Range, StreamPosition
from pyiceberg_planutil.progress.record import Source, key_of
from pyiceberg_planutil.progress.rollbacks import current_record
from pyiceberg_planutil.progress.rules import check_known_sinks

Batch = TypeVar("Batch", bound=StreamBatch)

FORMAT_VERSION = 2
MAX_PENDING = 1000
MAX_KNOWN_SINKS = 100

logger = logging.getLogger(__name__)

_MARKER = "planutil-checkpoint"
_RANKED = re.compile(r"(?P<rank>\d{10}-[0-9a-f]{8})[0-9a-f]{8}\.(claim|json)(\.tmp)?")


@dataclass(frozen=True)
class State:
    table_uuid: str
    branch: str
    committed: StreamPosition
    next_batch_id: int = 0
    """The id of the first batch that is not committed."""
    pending: tuple[Range, ...] = ()
    """The batches that were handed out and not committed, oldest first."""
    # Version 1 has neither of these. It is a stream of appends, and gets its id when it is first opened.
    changes: bool = False
    stream_id: str = field(default_factory=lambda: uuid4().hex)
    sinks: tuple[KnownSink, ...] = ()
    """The tables that committed batches were written to, the latest last."""

    def to_bytes(self) -> bytes:
        fields = {"version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**fields, "checksum": _checksum(fields)}, indent=2).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "State":
        """Parse a stored state, or raise `ValueError`."""
        fields = json.loads(data)
        if not isinstance(fields, dict) or not isinstance(version := fields.get("version"), int):
            raise ValueError("it has no version")
        if not 1 <= version <= FORMAT_VERSION:
            raise ValueError(f"it has format version {version}, and this release reads 1 to {FORMAT_VERSION}")
        if fields.pop("checksum", None) != _checksum(fields):
            raise ValueError("its checksum does not match")
        return TypeAdapter(cls).validate_python(fields)


class Checkpoint(Protocol):
    """Where a running stream keeps its progress."""

    state: State

    def begin(self, batch: Batch) -> Batch:
        """Return a batch that is about to be handed out, with what its sinks must know of the checkpoint."""

    def commit(self, batch: StreamBatch) -> None: ...

    def skip_to(self, position: StreamPosition) -> None:
        """Move past snapshots that have nothing to read, so that their expiry is no gap."""


class FolderCheckpoint:
    def __init__(self, directory: Directory, source: Source, table: Table, initial: Callable[[], State]) -> None:
        """Open a checkpoint, or create it with `initial()`, and take it over from any consumer that has it."""
        self._directory = directory
        self._lock = Lock()
        self._beyond_pending: StreamPosition | None = None
        names = directory.names()
        # A first look, so that a consumer that cannot start does not stop one that is running.
        if (state := read_state(directory, source, names)) is None:
            _refuse_place_among_files(directory, table)
            state = initial()
        last_epoch = max((int(rank.partition("-")[0]) for rank in _ranks(names).values()), default=0)
        self._rank = f"{last_epoch + 1:010d}-{secrets.token_hex(4)}"
        self._serials = (f"{number:08x}" for number in count())
        directory.write(f"{self._rank}{next(self._serials)}.claim", b"")

        names = directory.names()
        self._save(read_state(directory, source, names) or state)
        self._sinks = KnownSinks(self.state.sinks, table.catalog)
        if _MARKER not in names:
            directory.write(_MARKER, b"This directory is a checkpoint of pyiceberg-planutil.\n")

    def begin(self, batch: Batch) -> Batch:
        """Store a batch's range, or for one that comes again, make sure that this consumer has not been replaced."""
        with self._lock:
            state = self.state
            if batch.batch_id < state.next_batch_id + len(state.pending):
                self._check_rank()
            elif len(state.pending) < MAX_PENDING:
                self._save(replace(state, pending=(*state.pending, batch.span)))
                self._beyond_pending = None
            else:
                raise CheckpointError(f"{MAX_PENDING} batches are uncommitted: call commit() on each, in order")
        return replace(batch, kept_in="folder", sinks=self._sinks)

    def commit(self, batch: StreamBatch) -> None:
        with self._lock:
            state, batch_id = self.state, batch.batch_id
            if batch_id > state.next_batch_id:
                raise CheckpointError(f"Commit batches in order: batch {state.next_batch_id} comes before {batch_id}")
            if batch_id == state.next_batch_id:
                done, *rest = state.pending
                position = self._beyond_pending if self._beyond_pending and not rest else done.end
                state = replace(state, committed=position, next_batch_id=batch_id + 1, pending=tuple(rest))
                self._save_with_sinks(state)
                log_commit(state, self._directory.label)

    def skip_to(self, position: StreamPosition) -> None:
        with self._lock:
            if self.state.pending:
                self._beyond_pending = position
            elif position != self.state.committed:
                self._save(replace(self.state, committed=position))

    def _save_with_sinks(self, state: State) -> None:
        """Save a state that also names the tables that its committed batches were written to."""
        written = self._sinks.written
        done = sorted(batch_id for batch_id in list(written) if batch_id < state.next_batch_id)
        noted = (sink for batch_id in done for sink in written[batch_id].values())
        by_age = sorted([*state.sinks, *noted], key=lambda sink: sink.batch_id)
        latest = {sink.table_uuid: sink for sink in by_age}
        sinks = sorted(latest.values(), key=lambda sink: sink.batch_id)[-MAX_KNOWN_SINKS:]
        self._save(replace(state, sinks=tuple(sinks)))
        self._sinks.committed = self.state.sinks
        for batch_id in done:
            del written[batch_id]

    def _save(self, state: State) -> None:
        saved = f"{self._rank}{next(self._serials)}.json"
        self._directory.write(saved, state.to_bytes())
        older = set(self._check_rank()) - {saved}
        self.state = state
        for name in sorted(older):
            self._directory.delete(name)

    def _check_rank(self) -> list[str]:
        """Return the names of the claims and states, or raise if a newer consumer has one."""
        ranks = _ranks(self._directory.names())
        if all(rank <= self._rank for rank in ranks.values()):
            return list(ranks)
        if _has_whole_state_above(ranks, self._rank):
            for name in (name for name, rank in ranks.items() if rank == self._rank):
                self._directory.delete(name)  # or it would take the newer state's place if that were lost
        raise CheckpointError(f"Another consumer has opened the checkpoint {self._directory.label}; this one must stop")


def _refuse_place_among_files(directory: Directory, table: Table) -> None:
    """Engines remove every old file under a table's location that it does not name, but for hidden ones."""
    folders = directory.path_below(table.location())
    if folders is not None and not any(name.startswith(("_", ".")) for name in folders):
        raise CheckpointError(
            f"There is no checkpoint at {directory.label}, and none can be kept there: among the table's files,"
            " remove_orphan_files deletes it. Use a folder whose name begins with an underscore, such as _checkpoint"
        )


def check_last_sinks(state: State, source: Table) -> None:
    """Refuse to go on if a table that the last written batch went to has lost it. This asks the source's catalog."""
    for sink in state.sinks:
        if sink.shares_catalog and sink.batch_id == state.sinks[-1].batch_id:
            with suppress(NoSuchTableError):
                table = view_of(load_beside(source, sink.identifier))
                check_known_sinks(table, sink.identifier, current_record(table, key_of(state.stream_id)), state.sinks)


def log_commit(state: State, label: str) -> None:
    batch_id, offset = state.next_batch_id - 1, state.committed.offset.to_json()
    figures = {"event": "checkpoint", "stream_id": state.stream_id, "batch_id": batch_id, "offset": offset}
    logger.info("Committed batch %d to %s", batch_id, label, extra=figures)


def read_state(directory: Directory, source: Source | None = None, names: list[str] | None = None) -> State | None:
    """Return a checkpoint's state, or None if it is new. It must follow `source`, if given. This writes nothing."""
    names = directory.names() if names is None else names
    while True:
        try:
            state = _newest_state(directory, names)
            break
        except CheckpointError:
            earlier, names = names, directory.names()
            if set(names) == set(earlier):  # else a consumer may have replaced the file meanwhile
                raise
    if state and source:
        require_same_stream(state, source, directory.label)
    return state


def require_same_stream(state: State, source: Source, label: str) -> None:
    if state.table_uuid != source.table_uuid:
        raise CheckpointError(
            f"The checkpoint {label} belongs to the table with UUID {state.table_uuid}, not {source.table_uuid}."
            " If the table was dropped and created again, empty any copy of it, and use a new checkpoint."
        )
    if state.branch != source.branch:
        raise CheckpointError(f"The checkpoint {label} follows the branch {state.branch!r}, not {source.branch!r}")
    if state.changes != source.changes:
        kind, how = ("changes", "with") if state.changes else ("appends", "without")
        raise CheckpointError(
            f"The checkpoint {label} is of a stream of {kind}. Go on {how} "
            + argument("changes", True)
            + ", or use a new checkpoint, which starts a new stream."
        )


def _newest_state(directory: Directory, names: Sequence[str]) -> State | None:
    label, fault = directory.label, "its state file is missing"
    for name in sorted((name for name in _ranks(names) if name.endswith(".json")), reverse=True):
        try:
            return State.from_bytes(directory.read(name))
        except json.JSONDecodeError:  # Its save was cut short, or has not ended.
            fault = f"{name} is not whole"
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"The checkpoint {label} is damaged or too new: in {name}, {error}") from error
    if _MARKER in names:
        raise CheckpointError(f"The checkpoint {label} is damaged: {fault}")
    if "offsets" in names and "commits" in names:
        raise CheckpointError(
            f"{label} is a Spark checkpoint. Use a new directory, and pass"
            " start=StreamingOffset.from_spark_checkpoint(...)"
        )
    return None


def _has_whole_state_above(ranks: dict[str, str], rank: str) -> bool:
    """A consumer removes its claim once its first state is whole."""
    higher = {name: other for name, other in ranks.items() if other > rank}
    claiming = {other for name, other in higher.items() if ".claim" in name}
    return any(name.endswith(".json") and other not in claiming for name, other in higher.items())


def _ranks(names: Sequence[str]) -> dict[str, str]:
    return {name: match["rank"] for name in names if (match := _RANKED.fullmatch(name))}


def _checksum(fields: dict[str, Any]) -> int:
    """Cover the values, not their layout, which editors and version control change."""
    return zlib.crc32(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
