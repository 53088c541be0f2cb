"""When batches start, and planning ahead of them."""

import atexit
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Condition, Thread, current_thread
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")

# Prefetching stops at this many batches, or once they hold this many files. One batch is always allowed.
MAX_BATCHES_AHEAD = 4
MAX_FILES_AHEAD = 100_000

_SHORTEST_IDLE_WAIT = 0.1
_LONGEST_JOIN = 1.0  # a request in flight cannot be cancelled; the thread ends when it does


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


class Trigger:
    """A fixed interval from the start of one batch to the start of the next. A late batch starts at once."""

    def __init__(self, interval: float, closed: Latch) -> None:
        self._due = monotonic()
        self._interval = interval
        self._closed = closed

    def wait(self, idle: bool) -> bool:
        """Wait until the next batch is due, and return False if the stream is closed first."""
        if self._closed.wait(max(self._due - monotonic(), _SHORTEST_IDLE_WAIT - self._interval if idle else 0)):
            return False
        self._due = monotonic() + self._interval
        return True


class Prefetcher(Generic[T]):
    """Runs an iterator on a background thread, a bounded way ahead of its consumer."""

    def __init__(self, produce: Callable[[Callable[[], None]], Iterator[T]], files_in: Callable[[T], int]) -> None:
        """`produce` gets a function that holds it back until its consumer asks for the next item."""
        self._files_in = files_in
        self._changed = Condition()
        self._ready: deque[T] = deque()
        self._ending: BaseException | None = None
        self._closed = False
        self._wanted = False
        self._thread = Thread(target=self._fill, args=(produce(self._hold),), name="planutil-prefetch", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def take(self) -> T | None:
        """Return the next item, or None at the end."""
        with self._changed:
            self._wanted = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._ready or self._ending or self._closed)
            self._wanted = False
            if self._closed or (not self._ready and isinstance(self._ending, StopIteration)):
                return None
            if not self._ready and self._ending:
                raise self._ending
            self._changed.notify_all()
            return self._ready.popleft()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._thread is not current_thread():
            self._thread.join(_LONGEST_JOIN)
        atexit.unregister(self.close)

    def _fill(self, items: Iterator[T]) -> None:
        try:
            while not self._closed:
                item = next(items)
                with self._changed:
                    self._ready.append(item)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._closed or self._has_room())
        except BaseException as ending:
            with self._changed:
                self._ending = ending
                self._changed.notify_all()

    def _has_room(self) -> bool:
        return len(self._ready) < MAX_BATCHES_AHEAD and sum(map(self._files_in, self._ready)) < MAX_FILES_AHEAD

    def _hold(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or (self._wanted and not self._ready))
            if self._closed:
                raise InterruptedError("The stream is closed")
