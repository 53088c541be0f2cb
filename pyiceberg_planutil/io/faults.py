"""Turning whatever goes wrong with a file into an error that names it and holds no credential."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from traceback import format_exception
from typing import Any

from pyiceberg_planutil.errors import Failure, PlanUtilError, UnreadableFileError
from pyiceberg_planutil.io.classification import causes_of, failure_of

# A `FileIO` has the table's own properties too, such as `primary-key` or `tokenizer`.
_SECRET_NAME = re.compile(
    r"(secret|token|passw(or)?d|credentials?|credentials[-_](info|json)|connection-string|authorization)$"
    r"|(access|account|api|private|secret|cryption)[-._]?key|^(s3|adls|gcs|oss)\..*key$"
    r"|^header\..*(secret|token|passw|credential|key|authorization|cookie)"
    r"|^adls\.(sas-token|connection-string)\.|signer\.endpoint$",  # Nessie's endpoint holds a signature
    re.IGNORECASE,
)
_LOGIN_IN_URI = r"(?<=://)[^/\s:@]*:(?!\d+/)\S*(?=@)"
_SECRET_IN_QUERY = r"(?<=[?&;])[\w-]*(?:sig|token|cred|passw|pwd|secret)[\w-]*=[^&\s]+"
_SECRET_IN_URI = re.compile(f"{_LOGIN_IN_URI}|{_SECRET_IN_QUERY}", re.IGNORECASE)
_SHORTEST_SECRET = 4


class raised_as:  # noqa: N801 (used like a function, as `contextlib.suppress` is)
    """A block whose failures are raised as the error that `make` makes of their masked description.

    The library's own errors pass as they are. The block can be entered again.
    """

    def __init__(self, make: Callable[[str], PlanUtilError], properties: Mapping[str, Any]) -> None:
        self._make = make
        self._properties = properties

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, PlanUtilError):
            failure, cause = failure_of(error), masked(error, self._properties)
            hint = " (the store refused: have the credentials expired?)" if failure is Failure.REFUSED else ""
            ours = self._make(describe(cause) + hint)
            ours.failure = failure
            raise ours from cause


class naming_file(raised_as):  # noqa: N801
    """A block in which any failure is raised as an `UnreadableFileError` for `path`."""

    def __init__(self, path: str, properties: Mapping[str, Any]) -> None:
        super().__init__(lambda reason: UnreadableFileError(redact(path, {}), reason), properties)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def is_secret(name: str) -> bool:
    """Tell whether a property of this name holds a credential."""
    return bool(_SECRET_NAME.search(name))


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


def masked(error: Exception, properties: Mapping[str, Any]) -> Exception:
    """Mask the credentials in an error's text, and in that of the errors behind it, and return it.

    Only an error whose text cannot be changed is replaced.
    """

    def quotes_a_secret() -> bool:
        text = "".join(format_exception(error, limit=0))
        return redact(text, properties) != text

    def mask(value: object) -> object:
        text = redact(str(value), properties)
        return value if text == str(value) else text

    if quotes_a_secret():
        for cause in causes_of(error):
            cause.args = tuple(map(mask, cause.args))
            for name in ("strerror", "filename", "message", "msg"):
                if isinstance(text := getattr(cause, name, None), str):
                    with suppress(AttributeError):
                        setattr(cause, name, mask(text))
        if quotes_a_secret():
            error.__cause__ = error.__context__ = None
        if quotes_a_secret():
            return (OSError if isinstance(error, OSError) else RuntimeError)(redact(describe(error), properties))
    return error
