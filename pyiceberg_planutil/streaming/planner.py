"""`MicroBatchPlanner`: offset ranges in, scan plans out."""

import os
from collections.abc import Generator, Sequence
from datetime import timedelta
from functools import partial
from itertools import compress
from threading import TIMEOUT_MAX
from time import perf_counter
from typing import TYPE_CHECKING
from weakref import WeakSet

from cachetools import LRUCache
from pyiceberg.expressions import BooleanExpression
from pyiceberg.table import ALWAYS_TRUE, Table
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.manifests.entries import PASSING_CACHE
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import Planner
from pyiceberg_planutil.scan.settings import SplitSettings
from pyiceberg_planutil.streaming.batch import MicroBatch
from pyiceberg_planutil.streaming.checkpoint import Checkpoint
from pyiceberg_planutil.streaming.directory import Directory
from pyiceberg_planutil.streaming.following import Follower
from pyiceberg_planutil.streaming.offsets import NO_LIMIT, Place, ReadLimit, StreamingOffset
from pyiceberg_planutil.streaming.pacing import Latch
from pyiceberg_planutil.streaming.start import Start, first_place, not_before_ms, parse_start
from pyiceberg_planutil.streaming.state import State
from pyiceberg_planutil.streaming.stream import Stream
from pyiceberg_planutil.streaming.timeline import Timeline

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class MicroBatchPlanner:
    """Plans the rows appended to a table as a series of `ScanPlan`s. Its schema is fixed when it is made.

    Args:
        table: The table to follow. It is not changed; a `StaticTable` never grows.
        row_filter: As for `table.scan()`. Offsets do not depend on it.
        selected_fields: As for `table.scan()`.
        branch: The branch to follow.
        start: Where to start without a checkpoint. "snapshot" reads all current rows and then the appends;
            "earliest" the appends from the oldest kept snapshot; "latest" those after `table`'s current snapshot;
            a `datetime` those from then on; a `StreamingOffset` those after it.
        skip_deletes: Pass over delete snapshots instead of raising `HistoryError`.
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
        skip_deletes: bool = False,
        skip_overwrites: bool = False,
        prefetch: bool = False,
        **settings: "Unpack[SplitSettings]",
    ) -> None:
        if not isinstance(table, Table):
            raise TypeError(f"Expected a pyiceberg Table, got {type(table).__name__}")
        self._branch = _checked_branch(table, branch or MAIN_BRANCH)
        self._start = parse_start(start)
        self._prefetch = prefetch
        scan = table.scan(
            row_filter, (selected_fields,) if isinstance(selected_fields, str) else tuple(selected_fields)
        )
        self._planner = Planner(scan, settings, PASSING_CACHE)
        self._closed = Latch()
        self._streams: WeakSet[Stream] = WeakSet()
        skipped = list(compress([Operation.DELETE, Operation.OVERWRITE], [skip_deletes, skip_overwrites]))
        self._follower = Follower(table, self._branch, skipped, self._planner, self._closed)
        self._as_given: Timeline | None = self._follower.timeline if self._start == "latest" else None
        self._initial: Place | None = None
        self._places: LRUCache[StreamingOffset, Place] = LRUCache(maxsize=64)

    def initial_offset(self) -> StreamingOffset:
        """Return the offset that `start` stands for. It is settled at the first call."""
        return self._initial_place().offset

    def latest_offset(self, start: StreamingOffset, limit: ReadLimit = NO_LIMIT) -> StreamingOffset | None:
        """Refresh the table and return where the batch from `start` ends, or None if there is nothing new."""
        place, limit = self._place(start), _checked_limit(limit)
        end, _ = self._follower.ask(lambda timeline: timeline.next_end(place, limit, timeline.head), refresh=True)
        if end is None:
            return None
        self._places[end.offset] = end
        return end.offset

    def plan(self, start: StreamingOffset, end: StreamingOffset) -> ScanPlan:
        """Plan the files in [start, end). The same range always gives the same plan."""
        started, place, last = perf_counter(), self._place(start), self._place(end).offset
        unseen = last.snapshot_id not in self._follower.timeline.history.indexes
        found = self._follower.ask(lambda timeline: timeline.find(place, last), refresh=unseen)
        return self._planner.plan(found, last.snapshot_id, started)

    def batches(
        self,
        limit: ReadLimit = NO_LIMIT,
        every: float | timedelta | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Generator[MicroBatch, None, None]:
        """Yield micro-batches.

        Args:
            limit: The most that one batch takes.
            every: The seconds from one batch's start to the next's. With None, stop after what is there now.
            checkpoint: A directory or an object-store URI in which to keep progress. It wins over `start`.
        """
        limit, interval = _checked_limit(limit), _checked_interval(every)
        if self._closed.is_set:
            raise ValueError("The planner is closed")
        table = self._follower.ask(lambda timeline: timeline.table, refresh=True)
        identity, store = (str(table.metadata.table_uuid), self._branch), None
        if checkpoint is not None:
            directory = Directory(checkpoint, table.io.properties, self._closed)
            store = Checkpoint(directory, *identity, initial=partial(self._initial_place, refresh=False))
            self._follower.ask(lambda _: None, refresh=True)  # its last consumer may have seen a newer table
        state = store.state if store else State(*identity, self._initial_place(refresh=False))
        stream = Stream(self._follower, self._planner, limit, interval, state, store, self._follower.timeline.head)
        self._streams.add(stream)
        return stream.batches(self._closed, self._prefetch)

    def close(self) -> None:
        """End this planner's streams and their threads. Any thread may call it."""
        self._closed.set()
        for stream in list(self._streams):
            stream.stop_prefetching()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _initial_place(self, refresh: bool = True) -> Place:
        if self._initial is None:
            self._initial = self._follower.ask(lambda now: first_place(self._start, self._as_given or now), refresh)
            self._as_given = None
        return self._initial

    def _place(self, offset: StreamingOffset) -> Place:
        if not isinstance(offset, StreamingOffset):
            raise TypeError(f"Expected a StreamingOffset, got {offset!r}")
        if self._initial is not None and offset == self._initial.offset:
            return self._initial
        return self._places.get(offset) or Place(offset, not_before_ms=not_before_ms(self._start))


def _checked_branch(table: Table, branch: str) -> str:
    branches = {name for name, ref in table.refs().items() if ref.snapshot_ref_type == SnapshotRefType.BRANCH}
    if branch not in branches | {MAIN_BRANCH}:
        raise ValueError(
            f"branch must be one of the table's ({', '.join(sorted(branches | {MAIN_BRANCH}))}): {branch!r}"
        )
    return branch


def _checked_limit(limit: ReadLimit) -> ReadLimit:
    if not isinstance(limit, ReadLimit):
        raise TypeError(f"limit must be a ReadLimit: {limit!r}")
    return limit


def _checked_interval(every: float | timedelta | None) -> float | None:
    seconds = every.total_seconds() if isinstance(every, timedelta) else every
    if seconds is not None and (isinstance(seconds, bool) or not isinstance(seconds, int | float)):
        raise TypeError(f"every must be a number of seconds or a timedelta: {every!r}")
    if seconds is not None and not 0 <= seconds < TIMEOUT_MAX:
        raise ValueError(f"every must be a finite number of seconds, at least 0: {every!r}")
    return seconds
