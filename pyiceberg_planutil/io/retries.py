"""Waits that closing a stream cuts short, and trying again after faults that may pass."""

import logging
import re
from contextlib import suppress
from queue import Empty, SimpleQueue

import tenacity
from pyiceberg.exceptions import RESTError, ServerError, ServiceUnavailableError, TooManyRequestsError

from pyiceberg_planutil.errors import CheckpointError, UnreadableFileError

ATTEMPTS = 5

logger = logging.getLogger(__name__)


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


def retrying(closed: Latch) -> tenacity.Retrying:
    """Return a callable that runs a function, with retries until they run out or the stream is closed."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: not closed.is_set and may_pass(error)),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(0.1),
        sleep=closed.wait,  # type: ignore[arg-type]
        before_sleep=tenacity.before_sleep_log(logger, logging.WARNING),
        reraise=True,
    )


def may_pass(error: BaseException) -> bool:
    cause = error.__cause__ if isinstance(error, UnreadableFileError | CheckpointError) else error
    return (
        isinstance(cause, OSError | ServerError | ServiceUnavailableError | TooManyRequestsError)
        or (isinstance(cause, RESTError) and bool(re.search(r"\b408\b", str(cause))))
        or type(cause).__name__ == "OperationalError"  # SQLAlchemy's, which is optional
    )
