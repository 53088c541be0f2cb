"""What makes a sink's write happen once: the record of the batch is in the same commit as the rows."""

from collections.abc import Callable
from dataclasses import replace

from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH

from pyiceberg_planutil.sinks.record import properties_with, summary_of
from pyiceberg_planutil.streaming.runner import MicroBatch
from pyiceberg_planutil.writing.commit import Commit
from pyiceberg_planutil.writing.data_files import check_required_columns
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.output import NewFiles


def write_once(table: Table, batch: MicroBatch, write: Callable[[Head, NewFiles], FileChanges]) -> bool:
    """Commit the changes that `write` gives for the newest head, unless the table has the batch.

    Return whether this call committed. Of the files that `write` creates, those that were never sent are removed.
    """
    if not isinstance(table, Table) or not isinstance(batch, MicroBatch):
        raise TypeError(f"Expected a Table and a MicroBatch, got {type(table).__name__} and {type(batch).__name__}")
    commit = Commit(table, MAIN_BRANCH)
    files = NewFiles(commit.io)

    def changes_on(head: Head) -> FileChanges | None:
        properties = properties_with(head.table, batch)
        if properties is None:
            return None
        changes = write(head, files)
        check_required_columns(changes.added, head.table.schema)
        return replace(changes, summary=summary_of(batch), properties=properties)

    try:
        return commit.run(changes_on) is not None
    finally:
        files.abandon(keep=commit.sent)
