"""Rewriting a plan's groups, on this process's threads or on an executor."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from functools import partial
from threading import Lock

import pyarrow as pa
from more_itertools import consume
from pyiceberg.io import FileIO

from pyiceberg_planutil.compaction.groups import FileGroup
from pyiceberg_planutil.compaction.rewriter import Rewriter, RewriteResult
from pyiceberg_planutil.errors import Failure
from pyiceberg_planutil.io.classification import failure_of
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.writing.output import NewFiles

_MOST_GROUPS_AT_ONCE = 8
_GROUPS_AHEAD = 256  # of one that takes long
_MOST_STARTS = 3  # of one group, if the store refuses its credentials
_LOOK_SECONDS = 0.02


def writers_here() -> int:
    """Return how many groups keep this machine busy. Each takes two cores: one reads, and one writes."""
    return max(min(pa.cpu_count() // 2, _MOST_GROUPS_AT_ONCE), 1)


class Rewrites:
    """Rewrites the groups that `finished` lacks, and adds each result to it. The first error stops the others."""

    def __init__(
        self, groups: Sequence[FileGroup], finished: dict[FileGroup, RewriteResult], report: Callable[[float], object]
    ) -> None:
        self._missing = [group for group in groups if group not in finished]
        self._finished = finished
        self._report = report
        self._rows_left = {group: group.record_count for group in self._missing}
        self._total = sum(group.record_count for group in groups)
        self._done = self._total - sum(self._rows_left.values())
        self._lock = Lock()
        self._writing: dict[FileGroup, NewFiles] = {}
        self._error: BaseException | None = None

    def on_threads(self, rewriter: Rewriter, io: FileIO) -> None:
        threads = min(pa.cpu_count(), _MOST_GROUPS_AT_ONCE)
        try:
            consume(map_in_order(partial(self._rewrite, rewriter, io), self._missing, threads, _GROUPS_AHEAD))
        except BaseException as error:
            self._stop(error)
            with self._lock:
                unfinished = list(self._writing.values())
            for files in unfinished:  # Their threads may not live to do it.
                files.abandon()
            if isinstance(error, CancelledError) and self._error:
                raise self._error from self._error.__cause__
            raise

    def on_executor(self, executor: Executor, current_rewriter: Callable[[], Rewriter]) -> None:
        """Submit each group shortly before it starts, with the credentials that the catalog vends then."""
        waiting, starts = deque(self._missing), Counter[FileGroup]()
        futures: dict[Future[RewriteResult], FileGroup] = {}
        rewriter = None
        try:
            while waiting or futures:
                for _ in range(min(_room(list(futures)), len(waiting))):
                    rewriter = rewriter or current_rewriter()
                    group = waiting.popleft()
                    starts[group] += 1
                    futures[executor.submit(rewriter.rewrite, group)] = group
                for future in wait(futures, _LOOK_SECONDS if waiting else None, FIRST_COMPLETED).done:
                    group, error, rewriter = futures.pop(future), future.exception(), None
                    if error is not None and failure_of(error) is Failure.REFUSED and starts[group] < _MOST_STARTS:
                        waiting.appendleft(group)
                        continue
                    self._finished[group] = future.result()
                    self._count(group, group.record_count)
        except BaseException:
            begun = [future for future in futures if not future.cancel()]
            for future in begun:
                if future.exception() is None:
                    self._finished[futures[future]] = future.result()
            raise

    def _rewrite(self, rewriter: Rewriter, io: FileIO, group: FileGroup) -> None:
        try:
            with NewFiles(io) as files:
                with self._lock:
                    self._raise_if_stopped()
                    self._writing[group] = files
                result = rewriter.rewrite_into(files, group, partial(self._count, group))
                with self._lock:
                    self._raise_if_stopped()
                    del self._writing[group]
                    self._finished[group] = result
            self._count(group, group.record_count)
        except BaseException as error:
            self._stop(error)
            raise

    def _count(self, group: FileGroup, rows: int) -> None:
        with self._lock:
            self._raise_if_stopped()
            rows = min(rows, self._rows_left[group])
            self._rows_left[group] -= rows
            self._done += rows
            self._report(self._done / self._total if self._total else 1)

    def _stop(self, error: BaseException) -> None:
        with self._lock:
            self._error = self._error or error

    def _raise_if_stopped(self) -> None:
        if self._error:
            raise CancelledError


def _room(futures: Sequence[Future[RewriteResult]]) -> int:
    """Return how many more groups to submit, so that about as many wait as run. Some executors do not tell which do."""
    running = sum(future.running() for future in futures)
    if not running:
        return max(len(futures), 1)
    waiting = len(futures) - running
    return max(running - waiting, 0)
