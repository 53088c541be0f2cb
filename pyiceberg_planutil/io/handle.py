"""`TableHandle`: the one owner of a table's catalog, storage and credentials."""

import logging
import os
import re
from collections import deque
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from threading import Lock
from time import monotonic
from typing import Any, TypeVar

from pyiceberg.catalog import Catalog
from pyiceberg.io import S3_SIGNER, FileIO, InputFile, OutputFile
from pyiceberg.typedef import Identifier

from pyiceberg_planutil._compat.pyiceberg import with_own_client
from pyiceberg_planutil.errors import Failure
from pyiceberg_planutil.io.classification import RenewalError, failure_of
from pyiceberg_planutil.io.faults import describe, is_secret
from pyiceberg_planutil.io.retries import retried

T = TypeVar("T")

logger = logging.getLogger(__name__)

_CATALOG_LOGIN = re.compile(r"uri|token|credential|auth|(auth|header|glue|dynamodb|hive|gcp\.bigquery)\..*")
_FSSPEC = "pyiceberg.io.fsspec"
_CREDENTIALS_MASKED = 8
_RENEWALS_IN_A_ROW = 2  # the first may only catch up with another thread's, which has expired too


class TableHandle(FileIO):
    """Reaches a table's files through one `FileIO` until the store refuses it, then through the catalog's next.

    A pickle has the newest credentials for the store. It has the catalog's login only if the catalog signs each
    request, and only then can another process renew.

    Attributes:
        newest: The `FileIO` that the catalog gave last, whose credentials will last the longest.
        secrets: Properties with all the recent credentials, for masking. It is kept up to date.
    """

    def __init__(self, io: FileIO, identifier: Identifier = (), catalog: Catalog | None = None) -> None:
        self.newest = io
        self.secrets: dict[str, Any] = {"catalog": catalog.properties if catalog else {}, "recent": {}}
        self._identifier = identifier
        self._catalog, self._pid = catalog, os.getpid()
        self._connect = partial(type(catalog), catalog.name, **catalog.properties) if catalog and _signs(io) else None
        self._by_prefix: dict[str, TableHandle] = {}
        self._recent = deque([io.properties], maxlen=_CREDENTIALS_MASKED)
        self._renewing = Lock()
        self._asked_at = 0.0
        self._use(io)

    @classmethod
    def around(cls, io: FileIO, identifier: Identifier = (), catalog: Catalog | None = None) -> "TableHandle":
        """Return a handle for a `FileIO`. One that is a handle already is kept, unless it lacks the catalog here."""
        if not isinstance(io, TableHandle):
            return cls(io, identifier, catalog)
        return io if catalog is None or io._has_catalog() else cls(io.newest, identifier, catalog)

    def new_input(self, location: str) -> InputFile:
        return self._for(location)._client.new_input(location)

    def new_output(self, location: str) -> OutputFile:
        return self._for(location)._client.new_output(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self._for(location if isinstance(location, str) else location.location)._client.delete(location)

    def call_store(self, path: str, operation: Callable[[FileIO], T], patience: float | None = None) -> T:
        """Call `operation` with the plain `FileIO` for `path`, again after a wait or a renewal, and mask its error."""
        own = self._for(path)
        return retried(partial(own._call_renewing, operation), path, own.secrets, patience)

    def with_vended(self, by_prefix: Mapping[str, Mapping[str, str]]) -> "TableHandle":
        """Return a handle that uses more properties below some prefixes. When those expire, it asks for the table's."""
        handle = TableHandle(self.newest, self._identifier, self._catalog)
        for prefix in sorted(by_prefix, key=len, reverse=True):
            vended = type(self.newest)({**self.newest.properties, **by_prefix[prefix]})
            handle._by_prefix[prefix] = TableHandle(vended, self._identifier, self._catalog)
        return handle

    def offer(self, io: FileIO) -> None:
        """Take note of the `FileIO` that came with a load of the table."""
        if _replaces(io, self.newest):
            self.newest = io
            self._recent.append(io.properties)
            self.secrets["recent"] = {str(age): properties for age, properties in enumerate(self._recent.copy())}

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = _for_workers(self.newest), self._identifier
        return TableHandle, arguments, {"_connect": self._connect, "_by_prefix": self._by_prefix}

    def _for(self, path: str) -> "TableHandle":
        for prefix, handle in self._by_prefix.items():
            if path.startswith(prefix):
                return handle
        return self

    def _use(self, io: FileIO) -> None:
        """The `FileIO` in use is kept while it works, because a new one opens new connections."""
        self.properties = self.secrets["in use"] = io.properties
        self._given = io
        if _signs(io):
            from pyiceberg_planutil.io.signing import SigningFileIO  # which needs s3fs

            io = SigningFileIO(io.properties)
        self._client = io

    def _has_catalog(self) -> bool:
        return self._catalog is not None and self._pid == os.getpid()  # a forked child has its parent's connections

    def _call_renewing(self, operation: Callable[[FileIO], T]) -> T:
        for _ in range(_RENEWALS_IN_A_ROW):
            used, sent_at = self._client, monotonic()
            try:
                return operation(used)
            except Exception as refusal:
                if failure_of(refusal) is not Failure.REFUSED or not (self._has_catalog() or self._connect):
                    raise
                with self._renewing:
                    if self._client is used and self._asked_at <= sent_at:  # else another thread has asked meanwhile
                        self._renew(refusal)
                if self._client is used:
                    raise
        return operation(self._client)

    def _renew(self, refusal: Exception) -> None:
        started, name = monotonic(), ".".join(self._identifier)
        try:
            if self._connect and not self._has_catalog():
                self._catalog, self._pid = self._connect(), os.getpid()
            assert self._catalog is not None
            self.offer(with_own_client(self._catalog).load_table(self._identifier).io)
        except Exception as error:
            raise _renewal_error(refusal, error) from error
        self._asked_at = monotonic()
        if _replaces(self.newest, self._given):
            self._use(self.newest)
            figures = {"event": "renewal", "table": name, "seconds": self._asked_at - started}
            logger.info("Renewed the storage credentials of %s", name, extra=figures)


def _renewal_error(refusal: Exception, error: Exception) -> RenewalError:
    failed = RenewalError(
        f"The store refused the credentials, and asking the catalog for others failed: {describe(error)}. The store"
        f" said: {refusal}"
    )
    failed.failure = Failure.PASSING if failure_of(error) is Failure.PASSING else Failure.REFUSED
    return failed


def _signs(io: FileIO) -> bool:
    """Tell whether the catalog signs each request. Of pyiceberg's `FileIO`s, only that of fsspec asks it to."""
    return type(io).__module__ == _FSSPEC and io.properties.get(S3_SIGNER) == "S3V4RestSigner"


def _for_workers(io: FileIO) -> FileIO:
    """pyiceberg copies a catalog's login into a `FileIO`, where only a signer needs it. Leave it out."""
    if type(io).__module__.partition(".")[0] != "pyiceberg":
        return io
    sent = copy(io)
    if type(io).__module__ != _FSSPEC or S3_SIGNER not in io.properties:
        sent.properties = {name: value for name, value in io.properties.items() if not _CATALOG_LOGIN.fullmatch(name)}
    elif _signs(io) and (manager := io.properties.get("auth.manager")):  # It may hold a lock: send only its header.
        sent.properties = {name: value for name, value in io.properties.items() if value is not manager}
        if header := manager.auth_header():
            sent.properties.setdefault("header.Authorization", header)
    return sent


def _replaces(new: FileIO, old: FileIO) -> bool:
    """Tell whether `new` has other credentials. One that has fewer would fall back on those of the environment.

    A signer's token is in none of the properties, and any load of the table may have renewed it.
    """
    has_others = any(
        is_secret(name) and not _CATALOG_LOGIN.fullmatch(name) and old.properties.get(name) != value
        for name, value in list(new.properties.items())
    )
    return type(new) is type(old) and (has_others or _signs(new))
