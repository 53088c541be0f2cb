"""Which errors of stores and catalogs may pass, and trying again after them.

The clients are optional, so their errors are known by the names of their classes. Arrow has only messages.
"""

import errno
import logging
import random
import re
from collections.abc import Callable, Iterator, Mapping
from time import monotonic
from typing import Any, Protocol, TypeVar

from pyiceberg_planutil.io.faults import describe, masking_secrets, redact
from pyiceberg_planutil.io.waits import pause

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
FIRST_WAIT_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 4.0
_MOST_DOUBLINGS = 16

logger = logging.getLogger(__name__)

_PASSING_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
_REFUSING_STATUSES = {400, 401, 403}  # S3 answers 400 to an expired token, and gives no reason if it was a HEAD
_PASSING_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, errno.ESTALE}
_PASSING_CLASSES = {
    *("ConnectionError", "TimeoutError", "IncompleteRead", "SSLEOFError", "gaierror"),  # Python's, and namesakes
    *("ServerError", "ServiceUnavailableError", "TooManyRequestsError"),  # pyiceberg
    *("Timeout", "ChunkedEncodingError", "ProtocolError"),  # requests and urllib3
    *("HTTPClientError", "IncompleteReadError"),  # botocore
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("ServiceRequestError", "ServiceResponseError"),  # Azure
    *("OperationalError", "DisconnectionError"),  # SQLAlchemy
    "TTransportException",  # Thrift
}
_STATUS_IN_MESSAGE = re.compile(r"(?:HTTP status|HTTP|RESTError|Azure Error: \[\w*\]) (\d{3})\b")
_PASSING_MESSAGE = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT)"
    r"|\((SlowDown|RequestTimeout|Throttling\w*|RequestLimitExceeded|ProvisionedThroughputExceededException"
    r"|InternalServiceException|OperationTimeoutException)\)"
    r"|google::cloud::Status\((UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED|INTERNAL)"
    r"|Fail to get a new connection|Error while (reading from|polling for|sending)|Connection (was )?closed"
    r"|[Cc]onnection reset|Slow Down|Service Unavailable|reduce your request rate"
)
# Clients report these as broken connections, although no wait mends them.
_LASTING_MESSAGE = re.compile(
    r"CERTIFICATE_VERIFY_FAILED|curlCode: 60\b|authentication failed|Access denied for user|no such (table|column)"
    r"|readonly database|unable to open database|disk is full|No space left|(database|role) \S+ does not exist"
)
_REFUSING_MESSAGE = re.compile(
    r"ExpiredToken|token has expired|AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|REQUEST_EXPIRED)"
    r"|PermissionError: |the store refused: "  # as this library describes one, which is all that a pickle keeps
    r"|AuthenticationFailed|google::cloud::Status\((UNAUTHENTICATED|PERMISSION_DENIED)"
)


def may_pass(error: BaseException) -> bool:
    """Tell whether an error is one of throttling, a server's failure or a broken connection.

    >>> may_pass(ConnectionResetError()), may_pass(FileNotFoundError()), may_pass(OSError(errno.ENOSPC, "Full"))
    (True, False, False)
    """
    causes = list(_causes(error))
    if any(isinstance(cause, FileNotFoundError) or _LASTING_MESSAGE.search(str(cause)) for cause in causes):
        return False
    if any(_PASSING_MESSAGE.search(str(cause)) for cause in causes):
        return True
    if status := http_status(error):
        return status in _PASSING_STATUSES
    return any(map(_is_of_a_passing_kind, causes))


def is_overload(error: BaseException) -> bool:
    """Tell whether a server has answered that it is busy or failing. Unlike silence, that proves its address right."""
    return may_pass(error) and (http_status(error) is not None or "SLOW_DOWN" in str(error))


def is_refusal(error: BaseException) -> bool:
    """Tell whether a store has refused a request in a way that expired credentials would explain."""
    if may_pass(error):
        return False
    if http_status(error) in _REFUSING_STATUSES:
        return True
    return any(isinstance(cause, PermissionError) or _REFUSING_MESSAGE.search(str(cause)) for cause in _causes(error))


class HasProperties(Protocol):
    """A `FileIO` or a catalog. Its properties are read at each failure, because credentials change."""

    @property
    def properties(self) -> Mapping[str, Any]: ...


def retried(
    operation: Callable[[], T],
    subject: str,
    client: HasProperties,
    patience: float | None = None,
    is_worth_retrying: Callable[[Exception], bool] = may_pass,
) -> T:
    """Call `operation` until it succeeds, fails for good, or has failed for `patience` seconds.

    `subject` names a file or a table for the log. The client's credentials are masked there, and in the error.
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
            if is_late or not is_worth_retrying(error) or not _back_off(attempts, subject, error, client.properties):
                with masking_secrets(client.properties):
                    raise


def _back_off(attempts: int, subject: str, error: Exception, properties: Mapping[str, Any]) -> bool:
    """Log a failed attempt and wait. Return whether the work is still wanted."""
    longest = min(FIRST_WAIT_SECONDS * 2 ** min(attempts - 1, _MOST_DOUBLINGS), LONGEST_WAIT_SECONDS)
    wait = random.SystemRandom().uniform(longest / 2, longest)  # the caller may have seeded the shared generator
    subject, reason = redact(subject, properties), redact(describe(error), properties)
    figures = {"event": "retry", "subject": subject, "attempt": attempts, "wait_seconds": wait, "reason": reason}
    logger.info("Attempt %d at %s failed; trying again in %.1f s: %s", attempts, subject, wait, reason, extra=figures)
    return pause(wait)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error and those from which it was raised."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        # s3fs trips over a timeout that has no arguments, and raises an IndexError while handling it.
        cause = cause.__context__ if isinstance(cause, IndexError) else cause.__cause__


def http_status(error: BaseException) -> int | None:
    """Return the HTTP status of the reply that an error, or one of its causes, stands for."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, Mapping):  # botocore
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:  # requests and Azure, or else gcsfs
            status = getattr(response, "status_code", None) or getattr(cause, "code", None)
        if isinstance(status, int) and status >= 400:
            return status
        if found := _STATUS_IN_MESSAGE.search(str(cause)):
            return int(found[1]) if int(found[1]) >= 400 else None
    return None


def _is_of_a_passing_kind(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in _PASSING_ERRNOS:
        return True
    if getattr(error, "connection_invalidated", False):  # SQLAlchemy, whatever the driver calls it
        return True
    return any(kind.__name__ in _PASSING_CLASSES for kind in type(error).__mro__)
