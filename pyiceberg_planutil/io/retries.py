"""Trying again after an error that may pass."""

import logging
import random
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, TypeVar

from pyiceberg_planutil.errors import Failure
from pyiceberg_planutil.io.classification import failure_of
from pyiceberg_planutil.io.faults import describe, masked, redact
from pyiceberg_planutil.io.waits import pause

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
FIRST_WAIT_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 4.0
_MOST_DOUBLINGS = 16

logger = logging.getLogger(__name__)


def retried(
    operation: Callable[[], T],
    subject: str,
    properties: Mapping[str, Any],
    patience: float | None = None,
    is_worth_retrying: Callable[[Exception], bool] = lambda error: failure_of(error) is Failure.PASSING,
) -> T:
    """Call `operation` until it succeeds, fails for good, or has failed for `patience` seconds.

    `subject` names a file or a table for the log. The credentials in `properties` are masked there, and in the error.
    This wraps every read, so it is a plain loop: tenacity's bookkeeping takes longer than reading a small local file.
    """
    attempts, first_failure = 0, None
    while True:
        try:
            return operation()
        except Exception as error:
            attempts += 1
            first_failure = first_failure or monotonic()
            is_late = monotonic() - first_failure >= (PATIENCE_SECONDS if patience is None else patience)
            if is_late or not is_worth_retrying(error) or not _back_off(attempts, subject, error, properties):
                if (replacement := masked(error, properties)) is error:
                    raise
                raise replacement from None


def _back_off(attempts: int, subject: str, error: Exception, properties: Mapping[str, Any]) -> bool:
    """Log a failed attempt and wait. Return whether the work is still wanted."""
    longest = min(FIRST_WAIT_SECONDS * 2 ** min(attempts - 1, _MOST_DOUBLINGS), LONGEST_WAIT_SECONDS)
    wait = random.SystemRandom().uniform(longest / 2, longest)  # the caller may have seeded the shared generator
    subject, reason = redact(subject, properties), redact(describe(error), properties)
    figures = {"event": "retry", "subject": subject, "attempt": attempts, "wait_seconds": wait, "reason": reason}
    logger.info("Attempt %d at %s failed; trying again in %.1f s: %s", attempts, subject, wait, reason, extra=figures)
    return pause(wait)
