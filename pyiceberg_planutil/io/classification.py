"""What kind of failure an error of a store's or a catalog's client is.

The clients are optional, so their errors are known by the names of their classes. Arrow has only messages. This
library's own errors carry their `Failure`, and their text is never looked at.
"""

import errno
import re
from collections.abc import Iterator, Mapping

from pyiceberg_planutil.errors import Failure, PlanUtilError

_PASSING_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
_REFUSING_STATUSES = {400, 401, 403, 419}  # S3 answers 400 to an expired token, and Nessie to an expired endpoint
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
    r"|AuthenticationFailed|google::cloud::Status\((UNAUTHENTICATED|PERMISSION_DENIED)"
    r"|token is either not valid, or expired|raw token expires in"  # gcsfs, before its first request
)


def failure_of(error: BaseException) -> Failure:
    """Tell whether an error may pass, is a refusal that new credentials may mend, or will last.

    >>> [failure_of(error).name for error in (ConnectionResetError(), PermissionError(), FileNotFoundError())]
    ['PASSING', 'REFUSED', 'LASTING']
    """
    if isinstance(error, PlanUtilError | RenewalError):
        return error.failure
    causes, status = list(causes_of(error)), http_status(error)
    text = "\n".join(map(str, causes))
    if any(isinstance(cause, FileNotFoundError) for cause in causes) or _LASTING_MESSAGE.search(text):
        return Failure.LASTING
    if status in _PASSING_STATUSES or _PASSING_MESSAGE.search(text):
        return Failure.PASSING
    if status is None and any(map(_is_of_a_passing_kind, causes)):
        return Failure.PASSING
    is_denied = any(isinstance(cause, PermissionError) for cause in causes)
    is_denied &= all(getattr(cause, "errno", None) != errno.EACCES for cause in causes)  # by a disk, which has no keys
    is_refused = is_denied or status in _REFUSING_STATUSES or _REFUSING_MESSAGE.search(text)
    return Failure.REFUSED if is_refused else Failure.LASTING


class RenewalError(OSError):
    """The store refused the credentials, and asking the catalog for others failed."""

    failure: Failure


def is_overload(error: BaseException) -> bool:
    """Tell whether a server has answered that it is busy or failing. Unlike silence, that proves its address right."""
    return failure_of(error) is Failure.PASSING and (http_status(error) is not None or "SLOW_DOWN" in str(error))


def causes_of(error: BaseException) -> Iterator[BaseException]:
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
    for cause in causes_of(error):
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
