"""`MicroBatchPlanner`: triggers, prefetch and checkpoints around the planning of offset ranges."""

import logging
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from pyiceberg.expressions import BooleanExpression
from pyiceberg.table import ALWAYS_TRUE, Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.arguments import flag, seconds
from pyiceberg_planutil.errors import CheckpointError, PlanUtilError, argument
from pyiceberg_planutil.io.catalogs import file_io
from pyiceberg_planutil.io.directory import Directory, open_directory
from pyiceberg_planutil.io.threads import Prefetch, Unforgetting
from pyiceberg_planutil.io.waits import Latch
from pyiceberg_planutil.progress.batches import StreamBatch
from pyiceberg_planutil.progress.positions import Range, StreamingOffset, StreamPosition
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import checked_branch, table_scan
from pyiceberg_planutil.scan.settings import SplitSettings
from pyiceberg_planutil.streaming.checkpoint import Checkpoint, FolderCheckpoint, State, check_last_sinks
from pyiceberg_planutil.streaming.history import Lag
from pyiceberg_planutil.streaming.offsets import (
    NO_LIMIT,
    ReadLimit,
    Start,
    parse_start,
)
from pyiceberg_planutil.streaming.planner import OffsetPlanner, StreamOptions, checked_limit
from pyiceberg_planutil.streaming.table_checkpoint import OpenTableCheckpoint, TableCheckpoint
from pyiceberg_planutil.streaming.timeline import Timeline

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# Prefetching pauses at this many batches, or once they hold this many files. One batch is always allowed.
MAX_BATCHES_AHEAD = 4
MAX_FILES_AHEAD = 100_000

_SHORTEST_IDLE_WAIT = 0.1

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class MicroBatch(StreamBatch):
    """The files in [start, end), planned. Until it is committed, a restart gives its rows again."""

    start: StreamingOffset
    end: StreamingOffset
    files: int
    """The files that the plan reads. `rows` and `size_bytes` are theirs, before the filter and deletes."""
    rows: int
    size_bytes: int
    planning_seconds: float = field(compare=False, repr=False)
    behind: Lag = field(compare=False, repr=False)
    _commit: Callable[[StreamBatch], None] | None = field(compare=False, repr=False)

    def commit(self) -> None:
        """Mark the batch as done, once its output is safe. Without a checkpoint this does nothing."""
        if self._commit:
            self._commit(self)

    def __getstate__(self) -> dict[str, Any]:
        """A worker may read and write a batch, but the checkpoint stays with the consumer that opened it."""
        return vars(self) | {"_commit": _refuse_commit if self._commit else None}

    def __copy__(self) -> "MicroBatch":
        return replace(self)


def _refuse_commit(batch: StreamBatch) -> None:
    raise CheckpointError(
        f"This is a pickled copy of batch {batch.batch_id}: call commit() on the one that the stream gave"
    )


class _Pass(NamedTuple):
    """What one call of `batches` was asked for."""

    limit: ReadLimit
    every: float | None
    until: int | None
    """The snapshot at which to stop if there is no `every`."""
    checkpoint: Checkpoint | None
    stream_id: str


class _Step(NamedTuple):
    """What one trigger finds. With no batch, the range passes over snapshots that have nothing to read."""

    range: Range
    batch: MicroBatch | None
    is_settled: bool
    """Whether it is the same whenever it is planned, because it reaches the limit or the stream has an end."""


class MicroBatchPlanner:
    """Plans the rows appended to a table, or all its changes, as a series of `ScanPlan`s.

    Args:
        table: The table to follow. It is not changed; a `StaticTable` never grows.
        row_filter: As for `table.scan()`. Offsets do not depend on it.
        selected_fields: As for `table.scan()`.
        branch: The branch to follow.
        start: Where to start without a checkpoint. "snapshot" reads all current rows and then the appends;
            "earliest" the appends from the oldest kept snapshot; "latest" those after `table`'s current snapshot;
            a `datetime` those from then on; a `StreamingOffset` those after it.
        changes: Give the rows that each commit inserts and deletes, as `plan_changes` does, and not only appends.
        carry_overs: With `changes`, keep the rows that one commit both deletes and inserts, as `plan_changes` does.
        follow_schema: Give a batch the columns of its last commit, instead of those that `table` has now.
        skip_deletes: Pass over delete snapshots instead of raising `HistoryError`. Their rows stay in any copy.
        skip_overwrites: Pass over overwrite snapshots, and the rows that they add, instead of raising.
        prefetch: Plan ahead on a background thread while the caller works.
        settings: As for `plan_scan`.
    """

    def __init__(
        self,
        table: Table,
        *,
        row_filter: str | BooleanExpression = ALWAYS_TRUE,
        selected_fields: Sequence[str] = ("*",),
        branch: str | None = MAIN_BRANCH,
        start: Start | str = "snapshot",
        changes: bool = False,
        carry_overs: bool = False,
        follow_schema: bool = False,
        skip_deletes: bool = False,
        skip_overwrites: bool = False,
        prefetch: bool = False,
        **settings: "Unpack[SplitSettings]",
    ) -> None:
        scan = table_scan(table, row_filter, selected_fields)
        changes, follow_schema = flag("changes", changes), flag("follow_schema", follow_schema)
        skipped = []
        if flag("skip_deletes", skip_deletes):
            skipped.append(Operation.DELETE)
        if flag("skip_overwrites", skip_overwrites):
            skipped.append(Operation.OVERWRITE)
        if changes and skipped:
            names = argument("skip_deletes") + " and " + argument("skip_overwrites")
            raise ValueError("A stream of changes skips nothing: leave out " + names)
        if (carry_overs := flag("carry_overs", carry_overs)) and not changes:
            raise ValueError("Only a stream of changes has carry-overs: pass changes=True too")
        self._prefetch = flag("prefetch", prefetch)
        self._start = parse_start(start)
        self._closed = Latch()
        self._prefetches: WeakSet[Prefetch[_Step]] = WeakSet()
        options = StreamOptions(
            scan=scan,
            branch=checked_branch(table, branch),
            start=self._start,
            skipped=skipped,
            changes=changes,
            carry_overs=carry_overs,
            follow_schema=follow_schema,
            settings=settings,
        )
        self._offsets = OffsetPlanner(table, options, self._closed)

    def initial_offset(self) -> StreamingOffset:
        """Return the offset that `start` stands for. It is settled at the first call."""
        return self._offsets.initial_position(refresh=True).offset

    def latest_offset(self, start: StreamingOffset, limit: ReadLimit = NO_LIMIT) -> StreamingOffset | None:
        """Refresh the table and return where the batch from `start` ends, or None if there is nothing new."""
        return self._offsets.latest_offset(start, limit)

    def plan(self, start: StreamingOffset, end: StreamingOffset) -> ScanPlan:
        """Plan the files in [start, end). The same range always gives the same plan."""
        return self._offsets.plan(start, end)

    def batches(
        self,
        limit: ReadLimit = NO_LIMIT,
        every: float | timedelta | str | None = None,
        checkpoint: str | os.PathLike[str] | TableCheckpoint | None = None,
    ) -> Generator[MicroBatch, None, None]:
        """Yield micro-batches.

        Args:
            limit: The most that one batch takes.
            every: The time from one batch's start to the next's, such as 5 or "5s". With None, stop at what is there.
            checkpoint: Where to keep progress: a `TableCheckpoint`, a folder or a folder's URI. It wins over `start`.
        """
        limit = checked_limit(limit)
        interval = None if every is None else seconds("every", every)
        if self._closed.is_set:
            raise ValueError("The planner is closed")
        try:
            state, store = self._open(checkpoint)
        except Exception:
            if self._closed.is_set:  # closing cuts retries short
                return _no_batches()
            raise
        run = _Pass(limit, interval, self._offsets.head, store, state.stream_id)
        return Unforgetting(self._triggered(run, state))

    def close(self) -> None:
        """End this planner's streams and their threads. Any thread may call it."""
        self._closed.set()
        for prefetch in list(self._prefetches):
            prefetch.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, checkpoint: str | os.PathLike[str] | TableCheckpoint | None) -> tuple[State, Checkpoint | None]:
        """Refresh the table, and return the state from which to start and where to record progress."""
        self._offsets.refresh()
        if checkpoint is None:
            return self._new_state(), None
        opened: tuple[State, Checkpoint | None]
        if isinstance(checkpoint, TableCheckpoint):
            in_table = OpenTableCheckpoint(checkpoint, self._offsets, self._start, self._new_state)
            opened = in_table.state, in_table
        else:
            opened = self._resume(open_directory(checkpoint, file_io(self._offsets.table), self._closed))
        self._offsets.refresh()  # its last consumer may have seen a newer table
        return opened

    def _new_state(self) -> State:
        table_uuid, branch, changes, _ = self._offsets.source
        return State(table_uuid, branch, self._offsets.initial_position(refresh=False), changes=changes)

    def _resume(self, directory: Directory) -> tuple[State, Checkpoint | None]:
        """Return the state from which to go on, and where to record progress."""
        checkpoint = FolderCheckpoint(directory, self._offsets.source, self._offsets.table, self._new_state)
        return checkpoint.state, checkpoint

    def _triggered(self, run: _Pass, state: State) -> Generator[MicroBatch, None, None]:
        """Take a step at each trigger: at a fixed interval from start to start, or at once if that is past."""
        interval, pid = run.every or 0, os.getpid()
        due, shortest_wait, is_first = monotonic(), 0.0, True
        with closing(self._steps(run, state)) as steps:
            while not self._closed.wait(max(due - monotonic(), shortest_wait)):
                if self._prefetch and pid != os.getpid():
                    raise PlanUtilError(
                        "A stream that prefetches cannot go on in a forked child: start a new one there"
                    )
                due = monotonic() + interval
                try:
                    step = next(steps, None)
                    if step is None or self._closed.is_set:
                        return
                    batch = self._recorded(step, run.checkpoint, is_first)
                except Exception:
                    if self._closed.is_set:  # closing cuts retries short
                        return
                    raise
                is_idle, is_first = batch is None and run.every is not None, False
                shortest_wait = _SHORTEST_IDLE_WAIT - interval if is_idle else 0
                if batch:
                    _log(batch)
                    yield batch

    def _recorded(self, step: _Step, checkpoint: Checkpoint | None, is_first: bool) -> MicroBatch | None:
        """Tell the checkpoint of a step, and return the batch to hand out."""
        if checkpoint is None:
            return step.batch
        if step.batch:
            return checkpoint.begin(step.batch)
        checkpoint.skip_to(step.range.end)
        if is_first:  # No sink will be called, and so none can tell that it has lost rows.
            check_last_sinks(checkpoint.state, self._offsets.table)
        return None

    def _steps(self, run: _Pass, state: State) -> Generator[_Step, None, None]:
        """Yield the uncommitted batches again, and then new ones."""
        position, batch_id = state.committed, state.next_batch_id
        for pending in state.pending:
            batch = self._offsets.ask(partial(self._batch, run, batch_id, pending, perf_counter()), refresh=False)
            yield _Step(pending, batch, is_settled=True)
            position, batch_id = pending.end, batch_id + 1
        while True:
            refresh = self._offsets.is_refresh_due(eagerly=run.every is not None)
            first = self._step(run, batch_id, position, refresh)
            if not first.is_settled and not refresh:  # it must take in all that has arrived
                first = self._step(run, batch_id, position, refresh=True)
            steps = self._with_backlog(run, first) if self._prefetch and first.is_settled else [first]
            for step in steps:
                yield step
                position = step.range.end
                if step.batch:
                    batch_id += 1
            if not step.batch and run.every is None:
                return

    def _with_backlog(self, run: _Pass, first: _Step) -> Iterator[_Step]:
        """Yield a step and the settled ones after it, which are planned on another thread meanwhile."""

        def backlog(step: _Step) -> Iterator[_Step]:
            while step.batch and not self._closed.is_set:
                refresh = self._offsets.is_refresh_due(eagerly=run.every is not None)
                step = self._step(run, step.batch.batch_id + 1, step.range.end, refresh)
                if not step.is_settled:
                    return  # planning it early has still put most of its manifests at hand
                yield step

        def size_of(step: _Step) -> int:
            return max(step.batch.files if step.batch else 0, MAX_FILES_AHEAD // MAX_BATCHES_AHEAD)

        with closing(Prefetch(backlog(first), size_of, MAX_FILES_AHEAD)) as prefetch:
            self._prefetches.add(prefetch)
            yield first
            yield from prefetch

    def _step(self, run: _Pass, batch_id: int, start: StreamPosition, refresh: bool) -> _Step:
        started = perf_counter()

        def step(timeline: Timeline) -> _Step:
            until = run.until if run.every is None else timeline.head
            end, is_full = timeline.next_end(start, run.limit, until)
            planned = Range(start, end or timeline.caught_up(start, until))
            batch = self._batch(run, batch_id, planned, started, timeline) if end else None
            return _Step(planned, batch, is_full or run.every is None)

        return self._offsets.ask(step, refresh)

    def _batch(self, run: _Pass, batch_id: int, planned: Range, started: float, timeline: Timeline) -> MicroBatch:
        start, end = planned.start.offset, planned.end.offset
        plan = timeline.plan(planned.start, end, started)
        files = plan.tasks.files
        return MicroBatch(
            stream_id=run.stream_id,
            batch_id=batch_id,
            start=start,
            end=end,
            plan=plan,
            files=len(files),
            rows=int(files.rows.sum()),
            size_bytes=int(files.sizes.sum()),
            behind=timeline.lag(planned.end),
            planning_seconds=perf_counter() - started,
            _commit=run.checkpoint.commit if run.checkpoint else None,
            span=planned,
            ancestry=timeline.history.indexes,
            source=self._offsets.source,
            started_at_latest=self._start == "latest",
        )


def _no_batches() -> Generator[MicroBatch, None, None]:
    yield from ()


def _log(batch: MicroBatch) -> None:
    figures = {
        "event": "batch",
        "stream_id": batch.stream_id,
        "batch_id": batch.batch_id,
        "snapshot_id": batch.end.snapshot_id,
        "files": batch.files,
        "rows": batch.rows,
        "size_bytes": batch.size_bytes,
        "planning_seconds": batch.planning_seconds,
        "behind_snapshots": batch.behind.snapshots,
        "behind_files": batch.behind.files,
        "behind_seconds": batch.behind.seconds,
    }
    message = "Batch %d has %d files and %d rows, and is %d files behind"
    logger.info(message, batch.batch_id, batch.files, batch.rows, batch.behind.files, extra=figures)
