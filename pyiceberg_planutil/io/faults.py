"""Turning whatever goes wrong with a file into an error that names it and holds no credential."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from traceback import format_exception
from typing import Any

from pyiceberg_planutil.errors import PlanUtilError, UnreadableFileError

_SECRET_NAME = re.compile(r"secret|token|password|credential|key|connection-string|authorization", re.IGNORECASE)
_LOGIN_IN_URI = r"(?<=://)[^/\s:@]*:(?!\d+/)\S*(?=@)"
_SECRET_IN_QUERY = r"(?<=[?&;])[\w-]*(?:sig|token|cred|passw|pwd|secret)[\w-]*=[^&\s]+"
_SECRET_IN_URI = re.compile(f"{_LOGIN_IN_URI}|{_SECRET_IN_QUERY}", re.IGNORECASE)
# Stores answer a HEAD request without a body, so their refusals give no reason.
_REFUSAL = re.compile(r"HTTP status 40[013]|Bad Request|Forbidden|ACCESS_DENIED|access denied")
_SHORTEST_SECRET = 4


class raised_as:  # noqa: N801 (used like a function, as `contextlib.suppress` is)
    """A block whose failures are raised as the error that `make` makes of their masked description.

    The library's own errors pass as they are. The block can be entered again.
    """

    def __init__(self, make: Callable[[str], Exception], properties: Mapping[str, Any]) -> None:
        self._make = make
        self._properties = properties

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, PlanUtilError):
            cause = without_secrets(error, self._properties)
            hint = " (the store refused: have the credentials expired?)" if _REFUSAL.search(str(cause)) else ""
            raise self._make(describe(cause) + hint) from cause


class naming_file(raised_as):  # noqa: N801
    """A block in which any failure is raised as an `UnreadableFileError` for `path`."""

    def __init__(self, path: str, properties: Mapping[str, Any]) -> None:
        super().__init__(partial(_unreadable, path), properties)
        self.path = path


def _unreadable(path: str, reason: str) -> UnreadableFileError:
    return UnreadableFileError(redact(path, {}), reason)


def is_secret(name: str) -> bool:
    """Tell whether a property of this name may hold a credential."""
    return bool(_SECRET_NAME.search(name))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def redact(text: str, properties: Mapping[str, Any]) -> str:
    """Mask the credentials among `properties`, and any that a URI carries.

    >>> redact("s3://id:pass@bucket refused abc123", {"s3.session-token": "abc123"})
    's3://***@bucket refused ***'
    >>> redact("postgresql://me:p@ss@host/db?password=abc http://host:80/a@b", {})
    'postgresql://***@host/db?*** http://host:80/a@b'
    """
    for secret in sorted(_secrets(properties), key=len, reverse=True):
        text = text.replace(secret, "***")
    return _SECRET_IN_URI.sub("***", text)


def _secrets(properties: Mapping[str, Any]) -> Iterator[str]:
    for name, value in properties.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif is_secret(name) and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            yield value


def without_secrets(error: Exception, properties: Mapping[str, Any]) -> Exception:
    """Return the error, or a masked stand-in if it or one of its causes quotes a credential."""
    messages = "".join(format_exception(error, limit=0))
    if redact(messages, properties) == messages:
        return error
    return (OSError if isinstance(error, OSError) else RuntimeError)(redact(describe(error), properties))


@contextmanager
def masking_secrets(properties: Mapping[str, Any]) -> Iterator[None]:
    """Raise any failure of the block as it is, unless it quotes a credential."""
    try:
        yield
    except Exception as error:
        if (masked := without_secrets(error, properties)) is error:
            raise
        raise masked from None
