"""Offset ranges in, scan plans out. Nothing here starts a thread or keeps progress."""

import os
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from threading import RLock
from time import monotonic, perf_counter
from typing import TypeVar

from cachetools import LRUCache
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.table import DataScan, StaticTable, Table
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.changes.planner import ChangePlanner
from pyiceberg_planutil.errors import HistoryError, UnreadableFileError
from pyiceberg_planutil.expressions.predicates import AllOf, Filter, Predicate
from pyiceberg_planutil.io.catalogs import file_io, is_current, name_of, reloaded, with_history
from pyiceberg_planutil.io.threads import delaying_exit
from pyiceberg_planutil.io.waits import Latch, pauses_ended_by
from pyiceberg_planutil.manifests.entries import STREAM_CACHE
from pyiceberg_planutil.progress.positions import NOTHING_YET, StreamingOffset, StreamPosition
from pyiceberg_planutil.progress.record import Source
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import ScanPlanner
from pyiceberg_planutil.scan.settings import SplitSettings
from pyiceberg_planutil.streaming.offsets import ReadLimit, Start, not_before_ms
from pyiceberg_planutil.streaming.schemas import StreamSchemas
from pyiceberg_planutil.streaming.timeline import Timeline

T = TypeVar("T")

_QUICK_REFRESH = 0.05
_LONGEST_PAUSE = 60
_PAUSE_PER_REFRESH_SECOND = 10


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """The checked arguments of a `MicroBatchPlanner`."""

    scan: DataScan
    branch: str
    start: Start
    skipped: Container[Operation]
    changes: bool
    carry_overs: bool
    follow_schema: bool
    settings: SplitSettings


class OffsetPlanner:
    """Follows a branch of a table in its catalog, and plans what lies between two offsets. `table` is never changed.

    Attributes:
        table: The version that was loaded last.
        source: What the stream follows.
    """

    def __init__(self, table: Table, options: StreamOptions, closed: Latch) -> None:
        """Setting `closed` ends any wait for the catalog or the store."""
        self.table = with_history(copy(table))
        self._options = options
        self._schemas = StreamSchemas(options.scan, options.changes, options.follow_schema)
        self._closed = closed
        self._locks: dict[int, RLock] = {}  # by process: a forked child may inherit one that is held
        self._timeline = self._new_timeline(earlier=None)
        self._refreshed_at, self._refresh_seconds = monotonic(), 0.0
        self._as_given = self._timeline if options.start == "latest" else None
        """The caller's version of the table, after which "latest" starts."""
        self._initial: StreamPosition | None = None
        self._positions: LRUCache[StreamingOffset, StreamPosition] = LRUCache(maxsize=64)
        row_filter = _filter_hash(self._timeline.planner.request.row_filter)
        self.source = Source(str(table.metadata.table_uuid), options.branch, options.changes, row_filter)

    @property
    def head(self) -> int | None:
        return self._timeline.head

    def latest_offset(self, start: StreamingOffset, limit: ReadLimit) -> StreamingOffset | None:
        position, limit = self._position(start), checked_limit(limit)
        end, _ = self.ask(lambda timeline: timeline.next_end(position, limit, timeline.head), refresh=True)
        if end is None:
            return None
        self._positions[end.offset] = end
        return end.offset

    def plan(self, start: StreamingOffset, end: StreamingOffset) -> ScanPlan:
        started, position, last = perf_counter(), self._position(start), self._position(end).offset
        unseen = last.snapshot_id not in self._timeline.history.indexes
        return self.ask(lambda timeline: timeline.plan(position, last, started), refresh=unseen)

    def initial_position(self, refresh: bool) -> StreamPosition:
        if self._initial is None:
            start = self._options.start
            self._initial = self.ask(lambda now: (self._as_given or now).first_position(start), refresh)
            self._as_given = None
        return self._initial

    def _position(self, offset: StreamingOffset) -> StreamPosition:
        if not isinstance(offset, StreamingOffset):
            raise TypeError(f"Expected a StreamingOffset, got {offset!r}")
        if self._initial is not None and offset == self._initial.offset:
            return self._initial
        if offset == NOTHING_YET:
            return StreamPosition(offset, not_before_ms=not_before_ms(self._options.start))
        return self._positions.get(offset) or StreamPosition(offset)

    def is_refresh_due(self, eagerly: bool) -> bool:
        """Tell whether to refresh although there is enough to read, to see rollbacks and give workers new keys.

        Loading a long history is slow, so even an eager stream gives it no more than a tenth of its time.
        """
        pause = _PAUSE_PER_REFRESH_SECOND * (self._refresh_seconds - _QUICK_REFRESH) if eagerly else _LONGEST_PAUSE
        return monotonic() - self._refreshed_at >= min(pause, _LONGEST_PAUSE)

    def ask(self, question: Callable[[Timeline], T], refresh: bool) -> T:
        """Answer a question about the table."""
        with self._working():
            if refresh:
                self.refresh()
            try:
                return question(self._timeline)
            except UnreadableFileError as error:
                # The file may have gone with a snapshot that has expired since the last refresh.
                if not isinstance(error.__cause__, FileNotFoundError) or not self.refresh():
                    raise
            return question(self._timeline)

    def refresh(self) -> bool:
        """Move to the table's newest version, and return whether that is another."""
        with self._working():
            started, before = monotonic(), self.table
            self.table = _newest(before)
            has_changed = self.table.metadata_location != before.metadata_location
            if has_changed:
                self._timeline = self._new_timeline(self._timeline)
            self._refreshed_at = monotonic()
            self._refresh_seconds = self._refreshed_at - started
            return has_changed

    @contextmanager
    def _working(self) -> Iterator[None]:
        with delaying_exit(), pauses_ended_by(self._closed), self._locks.setdefault(os.getpid(), RLock()):
            yield

    def _new_timeline(self, earlier: Timeline | None) -> Timeline:
        options, schemas = self._options, self._schemas
        planner_type = ChangePlanner if options.changes else ScanPlanner
        own_request = schemas.own_request(self.table.metadata, file_io(self.table))
        earlier_planner = earlier.planner if earlier else None
        own = planner_type(options.scan, own_request, options.settings, STREAM_CACHE, earlier=earlier_planner)

        @lru_cache(maxsize=1)
        def planner_for(schema_id: int | None) -> ScanPlanner:
            request = schemas.request_for(own.request, schema_id)
            return (
                own if request is own.request else planner_type(options.scan, request, options.settings, STREAM_CACHE)
            )

        return Timeline(own, planner_for, options.branch, options.skipped, options.carry_overs, earlier)


def _filter_hash(row_filter: Filter) -> str:
    """Return what is equal for one filter, in any order of its terms and under any names of its columns."""
    if isinstance(row_filter, Predicate):
        passes = row_filter.null_passes, row_filter.nan_passes
        text = repr((row_filter.field_id, row_filter.op.name, row_filter.ordered_literals, *passes))
    else:
        text = repr((isinstance(row_filter, AllOf), sorted(map(_filter_hash, row_filter.parts))))
    return sha256(text.encode()).hexdigest()[:16]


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
