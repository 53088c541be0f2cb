"""Waits that end early once nobody wants the work that they belong to."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from time import monotonic, sleep

_POLL_SECONDS = 0.02


class Latch:
    """Like an `Event`, but safe to set from a signal handler, which can interrupt a wait that holds an event's lock."""

    def __init__(self) -> None:
        self.is_set = False
        self._wakeups: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        self.is_set = True
        self._wakeups.put(None)

    def wait(self, seconds: float) -> bool:
        if not self.is_set and seconds > 0:
            with suppress(Empty):
                self._wakeups.put(self._wakeups.get(timeout=seconds))  # pass it on to any other waiter
        return self.is_set


_latches: ContextVar[tuple[Latch, ...]] = ContextVar("latches", default=())


def current_latches() -> tuple[Latch, ...]:
    """Return the latches that end this thread's pauses, to hand them on to the threads that work for it."""
    return _latches.get()


@contextmanager
def pauses_ended_by(*latches: Latch) -> Iterator[None]:
    """End any `pause` in this block as soon as one of the latches is set."""
    token = _latches.set((*_latches.get(), *latches))
    try:
        yield
    finally:
        _latches.reset(token)


def pause(seconds: float) -> bool:
    """Sleep, and return whether the work is still wanted."""
    deadline = monotonic() + seconds
    while not any(latch.is_set for latch in _latches.get()):
        left = deadline - monotonic()
        if left <= 0:
            return True
        sleep(min(left, _POLL_SECONDS))
    return False
