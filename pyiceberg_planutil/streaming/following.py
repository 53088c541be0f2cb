"""Keeping up with a table in its catalog, through passing faults."""

import logging
from collections.abc import Callable, Container
from copy import copy
from threading import Event, RLock
from typing import TypeVar

import tenacity
from pyiceberg.exceptions import NoSuchTableError, ServerError, ServiceUnavailableError
from pyiceberg.table import StaticTable, Table
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil import pyiceberg_internals
from pyiceberg_planutil.errors import HistoryError, UnreadableFileError
from pyiceberg_planutil.files.faults import without_secrets
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.scan.planner import Planner
from pyiceberg_planutil.streaming.timeline import Timeline

T = TypeVar("T")

ATTEMPTS = 5

logger = logging.getLogger(__name__)


class Follower:
    """The newest version of a table that a stream has seen. The user's own `Table` is never changed."""

    def __init__(self, table: Table, branch: str, skipped: Container[Operation], planner: Planner, closed: Event):
        self._table = copy(table)
        self._branch = branch
        self._skipped = skipped
        self._planner = planner
        self._lock = RLock()
        self.timeline = self._new_timeline()
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_when_event_set(closed),
            wait=tenacity.wait_exponential(0.1),
            sleep=tenacity.sleep_using_event(closed),
            before_sleep=tenacity.before_sleep_log(logger, logging.WARNING),
            reraise=True,
        )

    def ask(self, question: Callable[[Timeline], T], refresh: bool) -> T:
        """Answer a question about the table. A retry refreshes it: credentials or snapshots may have expired."""
        attempts = 0

        def attempt() -> T:
            nonlocal attempts
            attempts += 1
            with self._lock:
                if refresh or attempts > 1:
                    self._refresh()
                return question(self.timeline)

        return self._retrying(attempt)

    def _refresh(self) -> None:
        table = self._table
        if isinstance(table, StaticTable):
            return
        before = table.metadata_location, table.io.properties
        try:
            if pyiceberg_internals.is_unchanged(table):
                return
            table.refresh()
        except Exception as error:
            if isinstance(error, NoSuchTableError) or "UUID does not match" in str(error):
                name = ".".join(table.name())
                raise HistoryError(
                    f"The table {name} was dropped, renamed or created again under the stream"
                ) from error
            cause = without_secrets(error, table.io.properties)
            raise cause from (error.__cause__ if cause is error else None)
        if before != (table.metadata_location, table.io.properties):
            self.timeline = self._new_timeline()
            self._planner.read_through(table.metadata, table.io)

    def _new_timeline(self) -> Timeline:
        view = TableView(self._table.metadata, self._table.io)
        return Timeline(view, self._branch, self._skipped, self._planner.finder)


def _may_pass(error: BaseException) -> bool:
    cause = error.__cause__ if isinstance(error, UnreadableFileError) else error
    is_database_fault = type(cause).__name__ == "OperationalError"  # SQLAlchemy is optional
    return is_database_fault or isinstance(cause, OSError | ServerError | ServiceUnavailableError)
