"""Offset ranges in, scan plans out. Nothing here starts a thread or keeps progress."""

import os
from collections.abc import Callable, Container
from copy import copy
from functools import lru_cache
from threading import RLock
from time import monotonic, perf_counter
from typing import TypeVar

from cachetools import LRUCache
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.table import DataScan, StaticTable, Table
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.changes.planner import ChangePlanner
from pyiceberg_planutil.errors import HistoryError, UnreadableFileError
from pyiceberg_planutil.io.catalogs import file_io, is_current, name_of, reloaded, with_history
from pyiceberg_planutil.io.threads import delaying_exit
from pyiceberg_planutil.io.waits import Latch, pauses_ended_by
from pyiceberg_planutil.manifests.entries import STREAM_CACHE
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import ScanPlanner, checked_branch
from pyiceberg_planutil.scan.settings import SplitSettings
from pyiceberg_planutil.streaming.offsets import (
    NO_LIMIT,
    NOTHING_YET,
    ReadLimit,
    Start,
    StreamingOffset,
    StreamPosition,
    not_before_ms,
)
from pyiceberg_planutil.streaming.schemas import StreamSchemas
from pyiceberg_planutil.streaming.timeline import Timeline

T = TypeVar("T")

_QUICK_REFRESH = 0.05
_LONGEST_PAUSE = 60
_PAUSE_PER_REFRESH_SECOND = 10


class OffsetPlanner:
    """Follows a branch of a table in its catalog, and plans what lies between two offsets. `table` is never changed."""

    def __init__(
        self,
        table: Table,
        scan: DataScan,
        branch: str | None,
        start: Start,
        skipped: Container[Operation],
        changes: bool,
        follow_schema: bool,
        settings: SplitSettings,
    ) -> None:
        self._table = with_history(copy(table))
        self._scan = scan
        self._schemas = StreamSchemas(scan, changes, follow_schema)
        self._planner_type = ChangePlanner if changes else ScanPlanner
        self._branch = checked_branch(table, branch)
        self._start = start
        self._skipped = skipped
        self._settings = settings
        self._closed = Latch()
        self._locks: dict[int, RLock] = {}  # by process: a forked child may inherit one that is held
        self._timeline = self._new_timeline(earlier=None)
        self._refreshed_at, self._refresh_seconds = monotonic(), 0.0
        self._as_given = self._timeline if start == "latest" else None
        """The caller's version of the table, after which "latest" starts."""
        self._initial: StreamPosition | None = None
        self._positions: LRUCache[StreamingOffset, StreamPosition] = LRUCache(maxsize=64)

    def initial_offset(self) -> StreamingOffset:
        """Return the offset that `start` stands for. It is settled at the first call."""
        return self._initial_position().offset

    def latest_offset(self, start: StreamingOffset, limit: ReadLimit = NO_LIMIT) -> StreamingOffset | None:
        """Refresh the table and return where the batch from `start` ends, or None if there is nothing new."""
        position, limit = self._position(start), checked_limit(limit)
        end, _ = self._ask(lambda timeline: timeline.next_end(position, limit, timeline.head), refresh=True)
        if end is None:
            return None
        self._positions[end.offset] = end
        return end.offset

    def plan(self, start: StreamingOffset, end: StreamingOffset) -> ScanPlan:
        """Plan the files in [start, end). The same range always gives the same plan."""
        started, position, last = perf_counter(), self._position(start), self._position(end).offset
        unseen = last.snapshot_id not in self._timeline.history.indexes
        return self._ask(lambda timeline: timeline.plan(position, last, started), refresh=unseen)

    def _initial_position(self, refresh: bool = True) -> StreamPosition:
        if self._initial is None:
            self._initial = self._ask(lambda now: (self._as_given or now).first_position(self._start), refresh)
            self._as_given = None
        return self._initial

    def _position(self, offset: StreamingOffset) -> StreamPosition:
        if not isinstance(offset, StreamingOffset):
            raise TypeError(f"Expected a StreamingOffset, got {offset!r}")
        if self._initial is not None and offset == self._initial.offset:
            return self._initial
        if offset == NOTHING_YET:
            return StreamPosition(offset, not_before_ms=not_before_ms(self._start))
        return self._positions.get(offset) or StreamPosition(offset)

    def _is_refresh_due(self, eagerly: bool) -> bool:
        """Tell whether to refresh although there is enough to read, to see rollbacks and give workers new keys.

        Loading a long history is slow, so even an eager stream gives it no more than a tenth of its time.
        """
        pause = _PAUSE_PER_REFRESH_SECOND * (self._refresh_seconds - _QUICK_REFRESH) if eagerly else _LONGEST_PAUSE
        return monotonic() - self._refreshed_at >= min(pause, _LONGEST_PAUSE)

    def _ask(self, question: Callable[[Timeline], T], refresh: bool) -> T:
        """Answer a question about the table."""
        with delaying_exit(), pauses_ended_by(self._closed), self._locks.setdefault(os.getpid(), RLock()):
            if refresh:
                self._refresh()
            try:
                return question(self._timeline)
            except UnreadableFileError as error:
                # The file may have gone with a snapshot that has expired since the last refresh.
                if not isinstance(error.__cause__, FileNotFoundError) or not self._refresh():
                    raise
            return question(self._timeline)

    def _refresh(self) -> bool:
        """Move to the table's newest version, and return whether that is another."""
        started, before = monotonic(), self._table
        self._table = _newest(before)
        has_changed = self._table.metadata_location != before.metadata_location
        if has_changed or file_io(self._table) is not self._timeline.table.io:
            self._timeline = self._new_timeline(self._timeline)
        self._refreshed_at = monotonic()
        self._refresh_seconds = self._refreshed_at - started
        return has_changed

    def _new_timeline(self, earlier: Timeline | None) -> Timeline:
        metadata, io, scan, settings = self._table.metadata, file_io(self._table), self._scan, self._settings
        schemas = self._schemas
        earlier_planner = earlier.planner if earlier else None
        own = self._planner_type(
            scan, schemas.own_request(metadata, io), settings, STREAM_CACHE, earlier=earlier_planner
        )

        @lru_cache(maxsize=1)
        def planner_for(schema_id: int | None) -> ScanPlanner:
            request = schemas.request_for(own.request, schema_id)
            return own if request is own.request else self._planner_type(scan, request, settings, STREAM_CACHE)

        return Timeline(own, planner_for, self._branch, self._skipped, earlier)


def _newest(table: Table) -> Table:
    if isinstance(table, StaticTable) or is_current(table):
        return table
    try:
        return reloaded(table)
    except (NoSuchTableError, ValueError) as error:
        if isinstance(error, ValueError) and "UUID does not match" not in str(error):
            raise
        raise HistoryError(
            f"The table {name_of(table)} was dropped, renamed or created again under the stream"
        ) from None


def checked_limit(limit: ReadLimit) -> ReadLimit:
    if not isinstance(limit, ReadLimit):
        raise TypeError(f"limit must be a ReadLimit: {limit!r}")
    return limit
