"""Running jobs on threads, with results in order and a bound on how far they run ahead.

No thread ever waits for the consumer. It produces a helping of results and ends, so a stream that is abandoned,
closed or not, soon holds no thread and cannot block the interpreter's exit.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from threading import Thread
from typing import Generic, TypeVar

from more_itertools import peekable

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
    helping: float = float("inf")
    """A job pauses once its waiting results are this large."""


class _Worker(Generic[T]):
    def __init__(self, job: Job[T], size_of: Callable[[T], int], helping: float) -> None:
        self.job = job
        self._size_of = size_of
        self._stopping = self._finished = False
        self._error: BaseException | None = None
        self._start(helping)

    def drain(self, helping: float) -> Iterator[T]:
        """Yield all the job's results, while its next helping is being made."""
        while True:
            self._thread.join()
            ready, finished, error = self._ready, self._finished, self._error
            if not finished:
                self._start(helping)
            while ready:
                yield ready.popleft()
            if error:
                raise error
            if finished:
                return

    def stop(self) -> None:
        self._stopping = True

    def join(self) -> None:
        self._thread.join()

    def _start(self, helping: float) -> None:
        self._ready: deque[T] = deque()
        self._thread = Thread(target=self._produce, args=(self._ready, helping), name="planutil-worker")
        self._thread.start()

    def _produce(self, ready: deque[T], room: float) -> None:
        try:
            for result in self.job.results:
                ready.append(result)
                room -= self._size_of(result)
                if room <= 0 or self._stopping:
                    return
        except BaseException as error:
            self._error = error
        self._finished = True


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
            yield from running[0].drain(pace.helping)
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
    if threads == 1 or len(items) == 1:
        return map(function, items)
    return in_order((Job(map(function, [item])) for item in items), Pace(threads))
