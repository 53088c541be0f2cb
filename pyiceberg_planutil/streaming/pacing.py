"""When batches start, and planning ahead of them."""

import atexit
from collections import deque
from collections.abc import Callable, Iterator
from threading import Condition, Event, Thread, current_thread
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")

# Prefetching stops at this many batches, or once they hold this many files. One batch is always allowed.
MAX_BATCHES_AHEAD = 4
MAX_FILES_AHEAD = 100_000

_SHORTEST_IDLE_WAIT = 0.1


class Trigger:
    """A fixed interval from the start of one batch to the start of the next. A late batch starts at once."""

    def __init__(self, interval: float, closed: Event) -> None:
        self.due = monotonic()
        self._interval = interval
        self._closed = closed

    def wait(self, idle: bool) -> bool:
        """Wait until the next batch is due, and return False if the stream is closed first."""
        if self._closed.wait(max(self.due - monotonic(), _SHORTEST_IDLE_WAIT - self._interval if idle else 0)):
            return False
        self.due = monotonic() + self._interval
        return True


class Prefetcher(Generic[T]):
    """Runs an iterator on a background thread, a bounded way ahead of its consumer."""

    def __init__(self, produce: Callable[[Callable[[], None]], Iterator[T]], files_in: Callable[[T], int]) -> None:
        """`produce` gets a function that holds it back until its consumer is about to ask for the next item."""
        self._files_in = files_in
        self._changed = Condition()
        self._ready: deque[T] = deque()
        self._ending: BaseException | None = None
        self._closed = False
        self._next_request = 0.0
        self._thread = Thread(target=self._fill, args=(produce(self._hold),), name="planutil-prefetch", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def take(self, next_request: float) -> T | None:
        """Return the next item, or None at the end. `next_request` is when the one after it will be wanted."""
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._ending or self._closed)
            if self._closed or (not self._ready and isinstance(self._ending, StopIteration)):
                return None
            if not self._ready and self._ending:
                raise self._ending
            self._next_request = next_request
            self._changed.notify_all()
            return self._ready.popleft()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._thread is not current_thread():
            self._thread.join()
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
            self._changed.wait_for(lambda: self._closed or not self._ready)
            if self._changed.wait_for(lambda: self._closed, timeout=self._next_request - monotonic()):
                raise InterruptedError("The stream is closed")
