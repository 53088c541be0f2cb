"""Trying again after faults that may pass."""

import logging
import re

import tenacity
from pyiceberg.exceptions import RESTError, ServerError, ServiceUnavailableError, TooManyRequestsError

from pyiceberg_planutil.errors import CheckpointError, UnreadableFileError
from pyiceberg_planutil.streaming.pacing import Latch

ATTEMPTS = 5

logger = logging.getLogger(__name__)


def retrying(closed: Latch) -> tenacity.Retrying:
    """Return a callable that runs a function, with retries until they run out or the stream is closed."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: not closed.is_set and _may_pass(error)),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(0.1),
        sleep=closed.wait,  # type: ignore[arg-type]
        before_sleep=tenacity.before_sleep_log(logger, logging.WARNING),
        reraise=True,
    )


def _may_pass(error: BaseException) -> bool:
    cause = error.__cause__ if isinstance(error, UnreadableFileError | CheckpointError) else error
    return (
        isinstance(cause, OSError | ServerError | ServiceUnavailableError | TooManyRequestsError)
        or (isinstance(cause, RESTError) and bool(re.search(r"\b408\b", str(cause))))
        or type(cause).__name__ == "OperationalError"  # SQLAlchemy's, which is optional
    )
