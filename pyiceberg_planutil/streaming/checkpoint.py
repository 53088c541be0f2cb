"""A stream's durable progress. Every change of its state is made here.

Invariants:

- A batch's range is stored before the batch is handed out, and dropped only by its commit, oldest first.
- Each consumer has a rank above all that it saw on opening, and writes only files named by that rank. The state with
  the highest rank counts.
- A consumer claims its rank before it reads the state, and looks for a higher rank after each write. So a write
  either reaches the newer consumer or fails, on any store with atomic writes and consistent listings, with no locks.
- The stream id is stored before any batch is handed out, and never changes.
- The marker is written after the first state. A marker without a state is damage, not a fresh start.
"""

import json
import logging
import re
import secrets
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from threading import Lock
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic import TypeAdapter

from pyiceberg_planutil.errors import CheckpointError, argument
from pyiceberg_planutil.io.directory import Directory
from pyiceberg_planutil.streaming.offsets import StreamPosition

FORMAT_VERSION = 2
MAX_PENDING = 1000

logger = logging.getLogger(__name__)

_MARKER = "planutil-checkpoint"
_RANKED = re.compile(r"(?P<rank>\d{10}-[0-9a-f]{16})\.(claim|json)(\.tmp)?")


@dataclass(frozen=True)
class Range:
    start: StreamPosition
    end: StreamPosition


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


class Identity(NamedTuple):
    """What a checkpoint is bound to."""

    table_uuid: str
    branch: str
    changes: bool


class Checkpoint:
    def __init__(self, directory: Directory, identity: Identity, initial: Callable[[], State]) -> None:
        """Open a checkpoint, or create it with `initial()`, and take it over from any consumer that has it."""
        self._directory = directory
        self._identity = identity
        self._lock = Lock()
        self._beyond_pending: StreamPosition | None = None
        names = directory.names()
        # A first look, so that a consumer that cannot start does not stop one that is running.
        state = self._load(names) or initial()
        last_epoch = max((int(rank.partition("-")[0]) for rank in _ranks(names).values()), default=0)
        self._rank = f"{last_epoch + 1:010d}-{secrets.token_hex(8)}"
        directory.write(f"{self._rank}.claim", b"")

        names = directory.names()
        self._save(self._load(names) or state)
        if _MARKER not in names:
            directory.write(_MARKER, b"This directory is a checkpoint of pyiceberg-planutil.\n")
        for name, rank in _ranks(names).items():
            if rank < self._rank or name == f"{self._rank}.claim":
                directory.delete(name)

    def begin(self, batch_id: int, planned: Range) -> None:
        """Store a batch's range, or for one that comes again, make sure that this consumer has not been replaced."""
        with self._lock:
            state = self.state
            if batch_id < state.next_batch_id + len(state.pending):
                self._check_rank()
            elif len(state.pending) < MAX_PENDING:
                self._save(replace(state, pending=(*state.pending, planned)))
                self._beyond_pending = None
            else:
                raise CheckpointError(f"{MAX_PENDING} batches are uncommitted: call commit() on each, in order")

    def commit(self, batch_id: int) -> None:
        with self._lock:
            state = self.state
            if batch_id > state.next_batch_id:
                raise CheckpointError(f"Commit batches in order: batch {state.next_batch_id} comes before {batch_id}")
            if batch_id == state.next_batch_id:
                done, *rest = state.pending
                position = self._beyond_pending if self._beyond_pending and not rest else done.end
                self._save(replace(state, committed=position, next_batch_id=batch_id + 1, pending=tuple(rest)))
                figures = {
                    "event": "checkpoint",
                    "stream_id": state.stream_id,
                    "batch_id": batch_id,
                    "offset": position.offset.to_json(),
                }
                logger.info("Committed batch %d to %s", batch_id, self._directory.label, extra=figures)

    def skip_to(self, position: StreamPosition) -> None:
        """Move past snapshots that have nothing to read, so that their expiry is no gap."""
        with self._lock:
            if self.state.pending:
                self._beyond_pending = position
            elif position != self.state.committed:
                self._save(replace(self.state, committed=position))

    def _save(self, state: State) -> None:
        self._directory.write(f"{self._rank}.json", state.to_bytes())
        self._check_rank()
        self.state = state

    def _check_rank(self) -> None:
        higher = [name for name, rank in _ranks(self._directory.names()).items() if rank > self._rank]
        if any(name.endswith(".json") for name in higher):
            self._directory.delete(f"{self._rank}.json")  # or it would take the newer state's place if that were lost
        if higher:
            raise CheckpointError(
                f"Another consumer has opened the checkpoint {self._directory.label}; this one must stop"
            )

    def _load(self, names: list[str]) -> State | None:
        if state := _newest_state(self._directory, names):
            require_same_stream(state, self._identity, self._directory)
        return state


def read_state(directory: Directory) -> State | None:
    """Return a checkpoint's state, or None if it is new. This writes nothing."""
    names = directory.names()
    while True:
        try:
            return _newest_state(directory, names)
        except CheckpointError:
            earlier, names = names, directory.names()
            if set(names) == set(earlier):  # else a new consumer may have replaced the file meanwhile
                raise


def require_same_stream(state: State, identity: Identity, directory: Directory) -> None:
    label = directory.label
    if state.table_uuid != identity.table_uuid:
        raise CheckpointError(
            f"The checkpoint {label} belongs to the table with UUID {state.table_uuid}, not {identity.table_uuid}."
            " If the table was dropped and created again, use a new checkpoint."
        )
    if state.branch != identity.branch:
        raise CheckpointError(f"The checkpoint {label} follows the branch {state.branch!r}, not {identity.branch!r}")
    if state.changes != identity.changes:
        kind, how = ("changes", "with") if state.changes else ("appends", "without")
        raise CheckpointError(
            f"The checkpoint {label} is of a stream of {kind}. Go on {how} "
            + argument("changes", True)
            + ", or use a new checkpoint, which starts a new stream."
        )


def _newest_state(directory: Directory, names: list[str]) -> State | None:
    label = directory.label
    newest = max((name for name in _ranks(names) if name.endswith(".json")), default=None)
    if newest is None:
        if _MARKER in names:
            raise CheckpointError(f"The checkpoint {label} is damaged: its state file is missing")
        if "offsets" in names and "commits" in names:
            raise CheckpointError(
                f"{label} is a Spark checkpoint. Use a new directory, and pass"
                " start=StreamingOffset.from_spark_checkpoint(...)"
            )
        return None
    try:
        return State.from_bytes(directory.read(newest))
    except (TypeError, ValueError) as error:
        raise CheckpointError(f"The checkpoint {label} is damaged or too new: in {newest}, {error}") from error


def _ranks(names: list[str]) -> dict[str, str]:
    return {name: match["rank"] for name in names if (match := _RANKED.fullmatch(name))}


def _checksum(fields: dict[str, Any]) -> int:
    """Cover the values, not their layout, which editors and version control change."""
    return zlib.crc32(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
