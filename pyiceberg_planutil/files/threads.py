"""Running jobs on threads, with results in order and a bound on how far they run ahead.

No thread ever waits for the consumer. It produces a helping of results and ends, so a stream that is abandoned,
closed or not, soon holds no thread and cannot block the interpreter's exit.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from math import inf
from threading import Condition, Thread, current_thread
from typing import Generic, TypeVar

from more_itertools import peekable

from pyiceberg_planutil.errors import PlanUtilError

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Job(Generic[T]):
    """Lazy results, and the bytes that producing them takes."""

    results: Iterator[T]
    cost: int = 0


@dataclass(frozen=True)
class Pace:
    """How far jobs may run ahead of their consumer."""

    threads: int
    """This many jobs run at once whatever they cost."""
    cheap_threads: int = 0
    """Up to this many run at once if their costs together stay within `budget`."""
    budget: float = 0
    helping: float = inf
    """A job pauses once its waiting results are this large."""


class _Worker(Generic[T]):
    """Runs one job on a thread that ends when a helping of results is waiting, and starts again when half is taken."""

    def __init__(self, job: Job[T], size_of: Callable[[T], int], helping: float) -> None:
        self.job = job
        self._size_of = size_of
        self._helping = self._room = helping
        self._changed = Condition()
        self._ready: deque[tuple[T, int]] = deque()
        self._ending: BaseException | None = None
        self._pid = os.getpid()
        self._start()

    def drain(self) -> Iterator[T]:
        while True:
            if self._pid != os.getpid():
                raise PlanUtilError("A read that has begun cannot go on in a forked child: start a new one there")
            with self._changed:
                self._changed.wait_for(lambda: self._ready or self._ending)
                if not self._ready:
                    break
                result, size = self._ready.popleft()
                self._room += size
                if self._paused and self._room >= self._helping / 2:
                    self.join()
                    self._start()
            yield result
        self.join()
        if self._ending and not isinstance(self._ending, StopIteration):
            raise self._ending

    def stop(self) -> None:
        if self._pid == os.getpid():
            with self._changed:
                self._room = -inf

    def join(self) -> None:
        if self._thread is not current_thread():  # the collector may close a stream from any thread
            self._thread.join()

    def _start(self) -> None:
        self._paused = False
        self._thread = Thread(target=self._produce, name="planutil-worker")
        self._thread.start()

    def _produce(self) -> None:
        try:
            while True:
                result = next(self.job.results)
                size = self._size_of(result)
                with self._changed:
                    self._ready.append((result, size))
                    self._room -= size
                    self._changed.notify()
                    if self._room <= 0:
                        self._paused = True
                        return
        except BaseException as ending:
            with self._changed:
                self._ending = ending
                self._changed.notify()


def in_order(jobs: Iterable[Job[T]], pace: Pace, size_of: Callable[[T], int] = lambda _: 0) -> Generator[T, None, None]:
    """Yield the results of each job in turn, while later jobs run ahead."""
    waiting = peekable(jobs)
    running: deque[_Worker[T]] = deque()

    def has_room(job: Job[T]) -> bool:
        cheap = len(running) < pace.cheap_threads and job.cost + sum(w.job.cost for w in running) <= pace.budget
        return len(running) < pace.threads or cheap

    try:
        while waiting or running:
            while waiting and has_room(waiting.peek()):
                running.append(_Worker(next(waiting), size_of, pace.helping))
            yield from running[0].drain()
            running.popleft()
    finally:
        for worker in running:
            worker.stop()
        for worker in running:
            worker.join()


def map_in_order(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, on up to `threads` threads.

    >>> list(map_in_order(abs, [-1, 2, -3], threads=2))
    [1, 2, 3]
    """
    items = list(items)
    if threads == 1 or len(items) <= 1:
        return map(function, items)
    return in_order((Job(map(function, [item])) for item in items), Pace(threads))
