"""The one way in which this package runs threads: jobs, with results in order and a bound on how far they run ahead.

No thread ever waits for the consumer. A job pauses when enough of its results are waiting, and a thread with no job
soon ends. So a stream that is abandoned, closed or not, holds no thread.

`ThreadPoolExecutor` does not serve: it keeps idle threads, refuses work once the main thread has returned, and waits
on a `Condition`, which a `KeyboardInterrupt` can leave locked. Only native locks and queues are used here.
"""

import atexit
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, starmap
from math import inf
from queue import Empty, SimpleQueue
from threading import RLock, Thread, current_thread, local
from time import monotonic, sleep
from typing import Any, Generic, TypeVar

from more_itertools import peekable

from pyiceberg_planutil.errors import PlanUtilError
from pyiceberg_planutil.io.waits import Latch, current_latches, pauses_ended_by

T = TypeVar("T")
R = TypeVar("R")

_IDLE_SECONDS = 0.1
_LONGEST_JOIN = 2

_this_thread = local()
_busy: dict[object, int] = {}  # the process of each daemon thread that is inside `delaying_exit`
_exiting = False


@dataclass(frozen=True)
class Job(Generic[T]):
    """Lazy results, and the bytes that producing them takes."""

    results: Iterator[T]
    cost: int = 0


@dataclass(frozen=True)
class Pace:
    """How far jobs may run ahead of their consumer."""

    threads: int
    """This many jobs are under way at once, whatever they cost."""
    cheap_jobs: int = 0
    """Up to this many are under way if their costs together stay within `budget`."""
    budget: float = 0
    cheap_threads: int = 0
    """Cheap jobs may have up to this many threads. Otherwise they take turns on `threads`."""
    read_ahead: float = inf
    """A job pauses once its waiting results are this large."""


class _ThreadPool:
    """Threads that start on demand and end when idle. Reusing one is quicker, as it keeps its warm memory."""

    def __init__(self, most_threads: int) -> None:
        self._most_threads = most_threads
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._counting = RLock()
        self._unfinished = self._serving = 0
        self._shut_down = Latch()
        self._latches = (*current_latches(), self._shut_down)
        self._threads: list[Thread] = []

    def run(self, work: Callable[[], None]) -> None:
        with self._counting:
            self._work.put(work)
            self._unfinished += 1
            if self._serving < min(self._unfinished, self._most_threads):
                thread = Thread(target=self._serve, name="planutil-worker", daemon=True)
                thread.start()
                self._threads = [*filter(Thread.is_alive, self._threads), thread]
                self._serving += 1

    def shut_down(self) -> None:
        """Drop the work that has not begun, and wait for the rest.

        The wait is bounded, because the collector may close a stream on any thread, even one that the work waits for.
        """
        self._shut_down.set()
        for _ in self._threads:
            self._work.put(None)
        deadline = monotonic() + _LONGEST_JOIN
        if current_thread() not in self._threads:
            for thread in self._threads:
                thread.join(max(deadline - monotonic(), 0))

    @property
    def is_fully_busy(self) -> bool:
        return self._unfinished >= self._most_threads

    def _serve(self) -> None:
        _this_thread.pool = self
        with pauses_ended_by(*self._latches):
            while (work := self._next_work()) and not self._shut_down.is_set:
                work()
                with self._counting:
                    self._unfinished -= 1

    def _next_work(self) -> Callable[[], None] | None:
        while True:
            try:
                return self._work.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._counting:
                    if self._work.empty():
                        self._serving -= 1
                        return None


class _RunningJob(Generic[T]):
    """Runs one job. It pauses when its waiting results reach `read_ahead`, and goes on when half have been taken."""

    def __init__(self, job: Job[T], pool: _ThreadPool, size_of: Callable[[T], int], read_ahead: float) -> None:
        self.job = job
        self._pool = pool
        self._size_of = size_of
        self._read_ahead = self._room = read_ahead
        self._counting = RLock()
        self._ready: SimpleQueue[tuple[T, int] | BaseException | None] = SimpleQueue()
        """Results with their sizes, and then the job's error, or None."""
        self._start()

    def drain(self) -> Iterator[T]:
        while (ready := self._ready.get()) is not None:
            if isinstance(ready, BaseException):
                raise ready
            result, size = ready
            with self._counting:
                self._room += size
                if self._paused and self._room >= self._read_ahead / 2:
                    self._start()
            yield result

    def stop(self) -> None:
        with self._counting:
            self._room = -inf
        self._ready.put(None)

    def _start(self) -> None:
        self._paused = False
        self._pool.run(self._produce)

    def _produce(self) -> None:
        try:
            with delaying_exit():
                for result in self.job.results:
                    size = self._size_of(result)
                    with self._counting:
                        self._ready.put((result, size))
                        self._room -= size
                        if self._room <= 0:
                            self._paused = True
                            return
                    _end_if_exiting()
            self._ready.put(None)
        except BaseException as error:
            self._ready.put(error)


def in_order(jobs: Iterable[Job[T]], pace: Pace, size_of: Callable[[T], int] = lambda _: 0) -> Generator[T, None, None]:
    """Yield the results of each job in turn, while later jobs run ahead."""
    if _exiting:  # in another `atexit` handler
        yield from on_this_thread(jobs)
        return
    pool, pid = _ThreadPool(max(pace.threads, pace.cheap_threads)), os.getpid()
    waiting = peekable(jobs)
    running: deque[_RunningJob[T]] = deque()

    def has_room(job: Job[T]) -> bool:
        if len(running) < pace.threads:
            return True
        return len(running) < pace.cheap_jobs and job.cost + sum(other.job.cost for other in running) <= pace.budget

    try:
        while waiting or running:
            while waiting and has_room(waiting.peek()):
                running.append(_RunningJob(next(waiting), pool, size_of, pace.read_ahead))
            for result in running[0].drain():
                yield result
                if pid != os.getpid():
                    raise PlanUtilError("A read that has begun cannot go on in a forked child: start a new one there")
            running.popleft()
    finally:
        if pid == os.getpid():
            for worker in running:
                worker.stop()
            pool.shut_down()


class Prefetch(Generic[T]):
    """One job that starts at once. Any thread, or a signal handler, may close it."""

    def __init__(self, results: Iterator[T], size_of: Callable[[T], int], read_ahead: float) -> None:
        self._pool = _ThreadPool(1)
        self._job = _RunningJob(Job(results), self._pool, size_of, read_ahead)
        self._pid = os.getpid()

    def __iter__(self) -> Iterator[T]:
        return self._job.drain()

    def close(self) -> None:
        if self._pid == os.getpid():
            self._job.stop()
            self._pool.shut_down()


def on_this_thread(jobs: Iterable[Job[T]]) -> Generator[T, None, None]:
    """Yield the results of each job in turn, with no other thread."""
    for job in jobs:
        while True:
            with delaying_exit():
                if not (results := list(islice(job.results, 1))):
                    break
            yield results.pop()


def uninterrupted(function: Callable[[], R]) -> R:
    """Call a function on another thread, so that Ctrl-C ends the wait for it and does not stop it halfway."""
    [result] = in_order([Job(starmap(function, [()]))], Pace(threads=1))
    return result


def has_threads_to_spare() -> bool:
    """Tell whether the caller's stream leaves threads idle, because its other jobs have paused or ended."""
    pool: _ThreadPool | None = getattr(_this_thread, "pool", None)
    return pool is None or not pool.is_fully_busy


def map_in_order(function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int = 0) -> Iterator[R]:
    """Like `map`, on up to `threads` threads, which may run `ahead` of the consumer by that many items.

    >>> list(map_in_order(abs, [-1, 2, -3], threads=2))
    [1, 2, 3]
    """
    items = list(items)
    if threads == 1 or len(items) <= 1:
        return map(function, items)
    return in_order((Job(map(function, [item])) for item in items), Pace(threads, cheap_jobs=ahead))


class Unforgetting(Generator[T, None, None]):
    """A generator that raises again after an error. A plain one would seem to have ended, and so to be complete."""

    def __init__(self, items: Generator[T, None, None]) -> None:
        self._items = items
        self._error: BaseException | None = None

    def send(self, value: None) -> T:
        if self._error:
            raise self._error
        try:
            return next(self._items)
        except BaseException as ending:
            self._error = None if isinstance(ending, StopIteration) else ending
            raise

    def throw(self, *error: Any) -> T:
        return self._items.throw(*error)


@contextmanager
def delaying_exit() -> Iterator[None]:
    """Keep the interpreter from exiting while a daemon thread is in this block, and end one that comes too late.

    Python kills a daemon thread when it next wants the interpreter lock. Inside Arrow, that aborts the process.
    """
    if not current_thread().daemon:
        yield
        return
    token = object()
    _busy[token] = os.getpid()
    try:
        _end_if_exiting()
        yield
    finally:
        del _busy[token]


def _end_if_exiting() -> None:
    if _exiting:
        raise SystemExit  # which ends a thread quietly


def _has_busy_threads() -> bool:
    return os.getpid() in list(_busy.values())  # a copy, because other threads change the dictionary


@atexit.register
def _wait_for_daemon_threads() -> None:
    global _exiting
    _exiting = True
    deadline = monotonic() + _LONGEST_JOIN
    was_busy = _has_busy_threads()
    while was_busy and monotonic() < deadline:
        was_busy = _has_busy_threads()
        sleep(0.01)  # once more after the last, which may have Arrow's frames yet to leave
