"""A `FileIO` whose vended credentials are renewed, and one that workers may be given."""

import logging
import os
import re
from collections import deque
from collections.abc import Callable
from copy import copy
from threading import Lock
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from pyiceberg.io import S3_SIGNER, FileIO, InputFile, OutputFile

from pyiceberg_planutil.io.faults import is_secret

logger = logging.getLogger(__name__)

_CATALOG_LOGIN = re.compile(r"uri|token|credential|auth|(auth|header|glue|dynamodb|hive|gcp\.bigquery)\..*")
_CREDENTIALS_MASKED = 8


class RenewingFileIO(FileIO):
    """Delegates to one `FileIO` until the store refuses it, and then to the one that the catalog gives.

    A copy or a pickle is a plain `FileIO`, with the newest credentials and no login for the catalog.

    Attributes:
        current: The one in use. It is kept while it works, because a new one opens new connections.
        newest: The one with the credentials that were vended last, which will last the longest.
        properties: Those of `current`, and under one more name the other recent credentials, so that all are masked.
    """

    def __init__(self, io: FileIO, table_name: str, load: Callable[[], FileIO]) -> None:
        """`load` asks the catalog, once, for the table's `FileIO`."""
        self.current = self.newest = io
        self.table_name = table_name
        self.load = load
        self.properties = io.properties
        self._offered = WeakValueDictionary({id(io): io})
        self._recent = deque([_credentials(io)], maxlen=_CREDENTIALS_MASKED)
        self._renewing = Lock()
        self._asked_at = 0.0
        self._pid = os.getpid()

    def new_input(self, location: str) -> InputFile:
        return self.current.new_input(location)

    def new_output(self, location: str) -> OutputFile:
        return self.current.new_output(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self.current.delete(location)

    def stands_for(self, io: FileIO) -> bool:
        """Tell whether `io` is the one that this process began with, or was offered since."""
        return self._pid == os.getpid() and id(io) in self._offered

    def offer(self, io: FileIO) -> None:
        """Take note of the `FileIO` that came with a load of the table."""
        self._offered[id(io)] = io
        if _replaces(io, self.newest):
            self.newest = io
            self._recent.append(_credentials(io))
            self._update_properties()

    def renew(self, refused: FileIO, sent_at: float) -> bool:
        """Replace the `FileIO` whose request of the time `sent_at` was refused. Return whether there is another."""
        if self._pid != os.getpid():  # a forked child shares the catalog's connections with its parent
            return False
        with self._renewing:
            if self.current is refused and self._asked_at <= sent_at:  # else another thread has asked meanwhile
                started = monotonic()
                self.offer(self.load())
                self._asked_at = monotonic()
                if _replaces(self.newest, refused):
                    self.current = self.newest
                    self._update_properties()
                    figures = {"event": "renewal", "table": self.table_name, "seconds": self._asked_at - started}
                    logger.info("Renewed the storage credentials of %s", self.table_name, extra=figures)
            return self.current is not refused

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (without_login(self.newest),)

    def _update_properties(self) -> None:
        recent = {str(age): credentials for age, credentials in enumerate(self._recent.copy())}
        self.properties = {**self.current.properties, "planutil.recent": recent}


def without_login(io: FileIO) -> FileIO:
    """pyiceberg copies a catalog's login into a `FileIO`, where only a remote signer needs it. Leave it out."""
    if type(io).__module__.partition(".")[0] != "pyiceberg" or S3_SIGNER in io.properties:
        return io
    stripped = copy(io)
    stripped.properties = {name: value for name, value in io.properties.items() if not _CATALOG_LOGIN.fullmatch(name)}
    return stripped


def _credentials(io: FileIO) -> dict[str, Any]:
    properties = dict(io.properties)
    return {name: value for name, value in properties.items() if is_secret(name) and not _CATALOG_LOGIN.fullmatch(name)}


def _replaces(new: FileIO, old: FileIO) -> bool:
    """Tell whether `new` has other credentials. One that has fewer would fall back on those of the environment."""
    offered, held = _credentials(new), _credentials(old)
    has_others = any(held.get(name) != value for name, value in offered.items())
    return has_others and type(new) is type(old)


def _itself(io: FileIO) -> FileIO:
    return io
