"""Calls to a table's catalog."""

from copy import copy
from typing import Any

from pyiceberg.io import FileIO
from pyiceberg.table import Table

from pyiceberg_planutil._compat.pyiceberg import commit_once
from pyiceberg_planutil.io.faults import masking_secrets


def reloaded(table: Table) -> Table:
    """Return the table as its catalog has it now. `table` is not changed."""
    with masking_secrets(table.io.properties):
        return copy(table).refresh()


def send_commit(table: Table, updates: tuple[Any, ...], requirements: tuple[Any, ...]) -> None:
    """Send a commit once. If the catalog takes it, `table` gets the new metadata. Errors are raised as they come."""
    commit_once(table, updates, requirements)


def file_io(table: Table) -> FileIO:
    """Return the `FileIO` through which this process reaches a table's files."""
    return table.io
