"""A catalog in front of another, whose answers go wrong as those of a catalog across a network do.

    lying = LyingCatalog(sqlite_catalog(folder), commits=["lands_and_conflicts"], loads=["honest", "stale"])
    table = lying.table("db.events")

Like a REST catalog, it leaves the table's metadata file to the other side, so it also takes commits in format v3.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.typedef import Identifier

LOAD_LIES = ("drops", "stale")
COMMIT_LIES = ("drops", "conflicts", "lands_late", "lands_and_conflicts", "lands_and_times_out")


class LyingCatalog(NoopCatalog):
    """Answers each load and each commit with the next of its lies, and honestly once there are none left.

    Args:
        loads: Each is "honest", or one of `LOAD_LIES`. "stale" gives the version that `table` gave.
        commits: Each is "honest", one of `COMMIT_LIES`, or an error to raise.
        meanwhile: Called before each load and each commit, for other writers to act.
        on_landing: Called as soon as a commit has really changed the table.
    """

    def __init__(
        self,
        real: Catalog,
        *,
        loads: Iterable[str] = (),
        commits: Iterable[str | BaseException] = (),
        meanwhile: Callable[[], object] = lambda: None,
        on_landing: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__("lying")
        self._real = real
        self._loads, self._commits = iter(loads), iter(commits)
        self._meanwhile, self._on_landing = meanwhile, on_landing
        self._on_their_way: list[Callable[[], object]] = []

    def table(self, identifier: str | Identifier) -> Table:
        """Load a table honestly, to hand to the code under test."""
        self._oldest = self._real.load_table(identifier)
        return self._through_here(self._oldest)

    def deliver(self) -> None:
        """Let the commits that are late arrive."""
        while self._on_their_way:
            with suppress(CommitFailedException):
                self._on_their_way.pop(0)()

    def load_table(self, identifier: str | Identifier) -> Table:
        self._meanwhile()
        lie = next(self._loads, "honest")
        if lie == "drops":
            raise ConnectionResetError("The catalog dropped the connection")
        return self._through_here(self._oldest if lie == "stale" else self._real.load_table(identifier))

    def commit_table(self, table: Table, requirements: Any, updates: Any) -> CommitTableResponse:
        self.deliver()
        self._meanwhile()
        land = partial(self._land, table.name(), requirements, updates)
        match next(self._commits, "honest"):
            case "honest":
                return land()
            case "drops":
                raise ConnectionResetError("The catalog dropped the connection")
            case "conflicts":
                raise CommitFailedException("The table has changed")
            case "lands_late":
                self._on_their_way.append(land)
                raise TimeoutError("The catalog did not answer")
            case "lands_and_conflicts":  # as when a client sends its request twice
                land()
                raise CommitFailedException("The branch has changed")
            case "lands_and_times_out":
                land()
                raise TimeoutError("The catalog did not answer")
            case error:
                raise error

    def _land(self, identifier: Identifier, requirements: Any, updates: Any) -> CommitTableResponse:
        response = self._real.commit_table(self._real.load_table(identifier), requirements, updates)
        if updates:
            self._on_landing()
        return response

    def _through_here(self, table: Table) -> Table:
        table = copy(table)
        table.catalog = self
        return table
