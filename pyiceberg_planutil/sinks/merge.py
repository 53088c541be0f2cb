"""Applying each batch to an Iceberg table by key, exactly once."""

from collections.abc import Callable, Sequence
from functools import partial

from pyiceberg.manifest import DataFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.spill import Spill, spilling
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.batches import SourceBatch, StreamBatch
from pyiceberg_planutil.progress.record import Record
from pyiceberg_planutil.progress.rules import check_merge_order
from pyiceberg_planutil.sinks.batch_rows import BatchRows
from pyiceberg_planutil.sinks.decision import Decision
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.keys import key_ids, version_id
from pyiceberg_planutil.sinks.matching import Matching, Part
from pyiceberg_planutil.sinks.new_rows import NewRows
from pyiceberg_planutil.sinks.once import write_once
from pyiceberg_planutil.sinks.outcome import by_commit, by_version
from pyiceberg_planutil.sinks.parts import Parts, PartTooLargeError
from pyiceberg_planutil.sinks.upserts import StreamUpserts
from pyiceberg_planutil.writing.data_files import DataFileWriter
from pyiceberg_planutil.writing.delete_files import DeleteWriter, own_deletes
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.rows import ArrowStream, check_is_stream

_ROWS_IN_MEMORY, _CARRIED_IN_MEMORY = 96 * MIB, 24 * MIB


def merge_once(
    table: Table,
    batch: SourceBatch,
    rows: ArrowStream,
    key: str | Sequence[str] | None = None,
    version: str | None = None,
    *,
    follow_schema: bool = False,
) -> bool:
    """Apply rows by key, unless that batch of that stream is already there. Return whether this call wrote.

    A column that the rows lack keeps its old value. Old rows are removed by position deletes, or in format v3 by
    deletion vectors. All else is as for `append_once`.

    Args:
        table: A table of format v2 or v3. It is refreshed.
        batch: The `MicroBatch` that the rows were made from, or a `SourceBatch` that names them.
        rows: Any Arrow stream of changes, with `_change_type` and `_change_ordinal`. Rows without those are upserts.
        key: The name of a column, or of several. By default, the table's identifier fields.
        version: The name of the column that orders a key's rows. The highest wins, in the batch and against the table.
        follow_schema: As for `append_once`.

    Raises:
        ValueError: If a key would be left with several rows, and there is no `version` to choose among them.
    """
    check_is_stream(rows)
    given = BatchRows(batch, rows)
    with spilling(_ROWS_IN_MEMORY) as spill:
        return write_once(table, batch, given, _Merge(batch, given, key, version, spill), follow_schema)


class _Merge:
    """The operation. Each attempt finds the old rows in its own head, and writes only what that changes."""

    def __init__(
        self, batch: SourceBatch, rows: BatchRows, key: str | Sequence[str] | None, version: str | None, spill: Spill
    ) -> None:
        self._batch, self._rows, self._spill = batch, rows, spill
        self._key, self._version = key, version
        self._matching: Matching | None = None
        self._deletes: DeleteWriter | None = None
        self._decided: tuple[object, Decision] | None = None
        """The last decision, after what it was made from. Its rows are written in the attempt that makes it."""
        self._written: tuple[object, list[DataFile]] | None = None
        """The last data files, after what they were written from."""

    def __call__(self, head: Head, record: Record, files: NewFiles) -> FileChanges:
        if self._version is None:
            check_merge_order(record, self._batch)
        matching = self._matching_for(head.table)
        while True:
            self._matching = matching
            try:
                return self._changes(matching, head, record, files)
            except PartTooLargeError as error:
                matching = Matching(matching.given, matching.schema, matching.has_lineage, matching.parts.finer(error))

    def _changes(self, matching: Matching, head: Head, record: Record, files: NewFiles) -> FileChanges:
        with spilling(_CARRIED_IN_MEMORY) as carried:
            decide = partial(self._decide, matching, head, record, carried)
            to_write = Decision({}, carried) if self._may_write_while_deciding(matching) else decide()
            steps = partial(self._delete, head, decide, files), partial(self._append, matching, head, to_write, files)
            deleting, appending = map_in_order(lambda step: step(), steps, threads=2)
        if not deleting.added or not appending.added:
            return deleting if deleting.added else appending
        return FileChanges(Operation.OVERWRITE, [*appending.added, *deleting.added], deleting.removed)

    def _may_write_while_deciding(self, matching: Matching) -> bool:
        """Whole upserts are all written, or else refused. But a divided merge has no memory for both at once."""
        are_whole_upserts = matching.given.are_upserts and self._version is None and not matching.carried
        return are_whole_upserts and matching.parts.count == 1

    def _matching_for(self, table: TableView) -> Matching:
        schema, has_lineage = table.schema, table.metadata.format_version >= 3
        if self._matching and (self._matching.schema, self._matching.has_lineage) == (schema, has_lineage):
            return self._matching
        given = self._read(table) if self._matching is None else self._matching.given
        return Matching(given, schema, has_lineage, Parts(given, self._spill))

    def _read(self, table: TableView) -> GivenChanges:
        if table.metadata.format_version < 2:
            raise UnsupportedError(
                "Merging needs delete files, which format version 1 lacks. To upgrade the table:"
                " table.transaction().upgrade_table_version(2).commit_transaction()"
            )
        version = None if self._version is None else version_id(table.schema, self._version)
        return GivenChanges(self._rows, table.schema, key_ids(table.schema, self._key), version, self._spill)

    def _decide(self, matching: Matching, head: Head, record: Record, carried: Spill) -> Decision:
        """The last decision stands while the files that may hold a key stay the same."""
        listing = matching.listing(head)
        grounds = matching, list(listing), record.loaded_after
        if self._decided is None or self._decided[0] != grounds:
            given, batch, decision = matching.given, self._batch, Decision(listing, carried)
            upserts = StreamUpserts(given, batch) if isinstance(batch, StreamBatch) and given.are_upserts else None
            for number in range(matching.parts.count):
                self._decide_part(matching.part(head, number), record, upserts, decision)
            self._decided = grounds, decision
        return self._decided[1]

    def _decide_part(self, part: Part, record: Record, upserts: StreamUpserts | None, decision: Decision) -> None:
        is_own = part.old.were_added_after(record.loaded_after)
        if upserts:
            upserts.check(part, is_own)
        outcome = by_commit(part, is_own, self._batch) if self._version is None else by_version(part, self._batch)
        decision.add(part, outcome)

    def _delete(self, head: Head, decide: Callable[[], Decision], files: NewFiles) -> FileChanges:
        deleted = decide().deleted()
        self._deletes = self._deletes or DeleteWriter(files)
        replaced = own_deletes(head, (delete for rows in deleted for delete in rows.delete_files))
        return FileChanges(Operation.DELETE, self._deletes.write(head, deleted), replaced)

    def _append(self, matching: Matching, head: Head, decision: Decision, files: NewFiles) -> FileChanges:
        what = matching.schema, matching.has_lineage, decision.what_is_written()
        if self._written is None or self._written[0] != what:
            rows = NewRows(matching, decision)
            writer = DataFileWriter(head.table.metadata, keeps_lineage=rows.keeps_lineage)
            self._written = what, writer.write(rows, files)
        return FileChanges(Operation.APPEND, self._written[1])
