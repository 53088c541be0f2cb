"""The commit: one `replace` snapshot. This is the only module that changes the table or removes finished files.

- The table changes in one call to the catalog, which requires the branch to be where it was checked.
- New data files are removed only once the table has been read again, and no snapshot of it names them.
- Nothing is removed that was sent to the catalog. A refusal may answer a request that was sent twice, and a reload may
  be stale. Only once a later attempt has succeeded are the unused manifests of the earlier ones removed.
- Before each commit the new files are opened, so that results whose files were removed cannot be committed.
"""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

import pyarrow.parquet as pq
import tenacity
from more_itertools import chunked, consume, duplicates_everseen, first
from pyiceberg import exceptions
from pyiceberg.io import FileIO, OutputFile
from pyiceberg.manifest import DataFile
from pyiceberg.table import StaticTable, Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary, UpdateMetrics, update_snapshot_summaries
from pyiceberg.transforms import UnknownTransform
from pyiceberg.utils.properties import property_as_int

from pyiceberg_planutil._compat.pyiceberg import commit_once
from pyiceberg_planutil.compaction.conflicts import check_conflicts, conflict, unused_deletes
from pyiceberg_planutil.compaction.rewriter import RewriteResult, check_counts, remove, writing
from pyiceberg_planutil.errors import CommitStateUnknownError, RewriteError, UnreadableFileError, UnsupportedError
from pyiceberg_planutil.io.faults import describe, masking_secrets, redact, without_secrets
from pyiceberg_planutil.io.storage import open_file, threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.writing.head import SnapshotFiles, paths_of
from pyiceberg_planutil.writing.manifests import ListRow, ManifestWriter, has_counts, list_rows

logger = logging.getLogger(__name__)

_FILES_IN_A_MANIFEST = 5000
_REFUSALS = (
    exceptions.CommitFailedException,
    exceptions.BadRequestError,
    exceptions.UnauthorizedError,
    exceptions.ForbiddenError,
    exceptions.NoSuchTableError,
)
# What pyiceberg's and Java's catalogs say if another branch took the sequence number.
_STALE_SEQUENCE_NUMBER = "Cannot add snapshot with sequence number"


def require_writable(metadata: TableMetadata) -> None:
    """Refuse a table that compaction cannot write right."""
    if metadata.format_version > 2:
        raise UnsupportedError(
            f"Compaction does not support format version {metadata.format_version}: it cannot keep row lineage"
        )
    if "encryption.key-id" in metadata.properties:
        raise UnsupportedError("Compaction does not support encryption: the table has the property encryption.key-id")
    for field in metadata.spec().fields:
        if isinstance(field.transform, UnknownTransform):
            raise UnsupportedError(
                f"Compaction does not support the unknown transform of the partition field {field.name!r}"
            )


class Committer:
    """Commits the results of one plan to its branch."""

    def __init__(self, table: Table, start: TableView, branch: str, sequence_number: int) -> None:
        self.table = table
        self.start = start
        self.branch = branch
        self.sequence_number = sequence_number
        self.sent: set[str] = set()
        """The files of the commits that the catalog has taken, or may yet take."""

    def require_catalog(self) -> None:
        if isinstance(self.table, StaticTable):
            raise UnsupportedError("Compaction needs a table from a catalog: a metadata file cannot take a commit")

    def commit(self, results: Sequence[RewriteResult]) -> Snapshot:
        """Try until the catalog takes the commit, as the table's `commit.retry.*` properties allow."""
        self.require_catalog()
        if path := first(duplicates_everseen(t.file.file_path for r in results for t in r.group.tasks), None):
            raise ValueError(f"Two results are of the same group: both replace {redact(path, {})}")
        replace = _Replace(self, results)
        try:
            consume(map(check_counts, results))
            _check_files(self.table.io, replace.added)
            return _retrying(self.table.properties)(replace.attempt)
        except BaseException:
            self.discard(results)
            raise
        finally:
            remove(self.table.io, replace.unused - self.sent)

    def discard(self, results: Iterable[RewriteResult]) -> None:
        """Remove those of the results' files that no snapshot names. They may have been committed before."""
        if paths := {file.file_path for result in results for file in result.files} - self.sent:
            try:
                paths -= self._named_since_start()
            except Exception as error:
                reason = redact(describe(error), self.table.io.properties)
                logger.warning("Left %d new files, because the table cannot be read: %s", len(paths), reason)
            else:
                remove(self.table.io, paths)

    def refreshed(self) -> TableView:
        with masking_secrets(self.table.io.properties):
            self.table.refresh()
        return TableView(self.table.metadata, self.table.schema(), self.table.io)

    def _named_since_start(self) -> set[str]:
        table, seen, paths = self.refreshed(), set[str](), set[str]()
        for snapshot_id in table.snapshots.keys() - self.start.snapshots.keys():
            files = SnapshotFiles(table, table.snapshots[snapshot_id])
            unseen = [manifest for manifest in files.manifests if manifest.is_data and manifest.path not in seen]
            seen.update(manifest.path for manifest in unseen)
            paths.update(path for _, entries in files.entries(unseen) for path in paths_of(entries))
        return paths


class _Replace:
    """One snapshot, and the attempts to commit it. They share the manifests that they can."""

    def __init__(self, committer: Committer, results: Sequence[RewriteResult]) -> None:
        self._committer = committer
        self._table = committer.table
        self._results = results
        self._snapshot_id = self._table.metadata.new_snapshot_id()
        self._inputs = [task.file for result in results for task in result.group.tasks]
        self._written: dict[Any, ListRow] = {}
        self.added = [file for result in results for file in result.files]
        self.unused: set[str] = set()
        """The manifests and lists that have been written and not committed."""

    def attempt(self) -> Snapshot:
        committer, table = self._committer, self._committer.refreshed()
        require_writable(metadata := table.metadata)
        ref = metadata.refs.get(committer.branch)
        if ref is None or ref.snapshot_ref_type != SnapshotRefType.BRANCH:
            conflict(f"the table no longer has the branch {committer.branch!r}")
        head, gone = SnapshotFiles(table, table.snapshots[ref.snapshot_id]), {file.file_path for file in self._inputs}
        check_conflicts(committer.start, committer.sequence_number, head, self._results)
        deletes = unused_deletes(committer.sequence_number, head, gone)

        with writing(table.io):
            writer, output = (
                ManifestWriter(metadata.format_version, self._snapshot_id),
                self._new_file(f"snap-{self._snapshot_id}-{uuid4()}"),
            )
            rows = self._manifests(writer, head, gone | {file.file_path for file in deletes})
            snapshot = Snapshot.model_validate(
                {
                    "snapshot-id": self._snapshot_id,
                    "parent-snapshot-id": ref.snapshot_id,
                    "sequence-number": metadata.next_sequence_number(),
                    "timestamp-ms": max(time.time_ns() // 10**6, metadata.last_updated_ms),
                    "manifest-list": output.location,
                    "summary": _summary(head.snapshot, self.added, [*self._inputs, *deletes]),
                    "schema-id": metadata.current_schema_id,
                }
            )
            writer.manifest_list(output, snapshot, rows)
        moved = ref.model_dump() | {
            "ref-name": committer.branch,
            "snapshot-id": self._snapshot_id,
        }  # keeps its retention
        updates = update.AddSnapshotUpdate(snapshot=snapshot), update.SetSnapshotRefUpdate.model_validate(moved)
        requirements = (
            update.AssertTableUUID(uuid=metadata.table_uuid),
            update.AssertRefSnapshotId.model_validate({"ref": committer.branch, "snapshot-id": ref.snapshot_id}),
            update.AssertCurrentSchemaId.model_validate({"current-schema-id": metadata.current_schema_id}),
        )
        named = {output.location, *(row["manifest_path"] for row in rows), *(file.file_path for file in self.added)}
        self._send(updates, requirements, named)
        return snapshot

    def _send(self, updates: tuple[Any, ...], requirements: tuple[Any, ...], named: set[str]) -> None:
        """A refusal may answer a request that was sent twice, so the table is searched for the snapshot first."""
        self._committer.sent.update(named)
        try:
            commit_once(self._table, updates, requirements)
        except Exception as error:
            cause = without_secrets(error, self._table.io.properties)
            is_stale = isinstance(error, ValueError | exceptions.BadRequestError) and _STALE_SEQUENCE_NUMBER in str(
                error
            )
            has_landed = None
            with suppress(Exception):
                has_landed = self._snapshot_id in self._committer.refreshed().snapshots
            if has_landed:
                return
            if has_landed is None or not (is_stale or isinstance(error, _REFUSALS)):
                raise CommitStateUnknownError(
                    f"Cannot tell whether the catalog took snapshot {self._snapshot_id} ({describe(cause)}). The table"
                    " has the same rows either way, and it is safe to compact it again. Do not remove the new files."
                ) from cause
            if is_stale or isinstance(error, exceptions.CommitFailedException):
                raise tenacity.TryAgain from cause
            raise cause from None
        self._committer.sent -= self.unused - named

    def _manifests(self, writer: ManifestWriter, head: SnapshotFiles, gone: set[str]) -> list[ListRow]:
        """Return the manifests of the new files, and then the head's. One that loses a file is written again."""
        table, committer = head.table, self._committer
        version, live = table.metadata.format_version, head.data_entries + head.delete_entries
        losses = {
            manifest.path: frozenset(gone.intersection(paths_of(entries))) for manifest, entries in live if entries
        }

        def once(key: Any, write: Callable[[OutputFile], ListRow]) -> ListRow:
            if (version, key) not in self._written:
                self._written[version, key] = write(self._new_file(f"{uuid4()}-m0"))
            return self._written[version, key]

        def carried(listed: tuple[Manifest, ListRow]) -> ListRow:
            manifest, row = listed
            if not (lost := losses[manifest.path]) and (version == 1 or has_counts(row)):
                return row
            return once((manifest.path, lost), lambda output: writer.without(output, table, manifest, row, lost))

        new = [
            once(
                number,
                partial(writer.added, table=committer.start, files=files, sequence_number=committer.sequence_number),
            )
            for number, files in enumerate(chunked(self.added, _FILES_IN_A_MANIFEST))
        ]
        listed = zip(head.manifests, list_rows(table, head.snapshot, head.manifests), strict=True)
        kept = [(manifest, row) for manifest, row in listed if manifest.path in losses]  # the others have no live file
        return [*new, *map_in_order(carried, kept, threads_for(head.snapshot.manifest_list))]

    def _new_file(self, name: str) -> OutputFile:
        self.unused.add(path := self._table.location_provider().new_metadata_location(f"{name}.avro"))
        return self._table.io.new_output(path)


def _check_files(io: FileIO, files: Sequence[DataFile]) -> None:
    """Raise unless each new file can be read from here, and has the size and the rows that its entry will record."""

    def check(file: DataFile) -> None:
        try:
            with open_file(io, file.file_path) as opened:
                if (opened.size, pq.read_metadata(opened.for_arrow()).num_rows) != (
                    file.file_size_in_bytes,
                    file.record_count,
                ):
                    raise ValueError("its size or its rows are not those that were written")
        except UnreadableFileError as error:
            raise RewriteError(f"Cannot commit the new file {error.path}: {error.reason}") from error

    if files:
        consume(map_in_order(check, files, threads_for(files[0].file_path)))


def _retrying(properties: dict[str, str]) -> tenacity.Retrying:
    def setting(name: str, default: int) -> int:
        return max(property_as_int(properties, f"commit.retry.{name}", default) or 0, 0)

    def give_up(state: tenacity.RetryCallState) -> None:
        conflict(f"other writers committed first {state.attempt_number} times (see commit.retry.num-retries)")

    least, most = setting("min-wait-ms", 100) / 1000, setting("max-wait-ms", 60_000) / 1000
    return tenacity.Retrying(
        retry=tenacity.retry_never,  # but for `TryAgain`
        stop=tenacity.stop_after_attempt(setting("num-retries", 4) + 1)
        | tenacity.stop_after_delay(setting("total-timeout-ms", 1_800_000) / 1000),
        wait=tenacity.wait_random_exponential(2 * least, most, min=least),
        retry_error_callback=give_up,
    )


def _summary(parent: Snapshot, added: Iterable[DataFile], removed: Iterable[DataFile]) -> Summary:
    """pyiceberg adds up totals only for other operations, and starts from 0 if the parent has none."""
    changes = UpdateMetrics()
    consume(map(changes.add_file, added))
    consume(map(changes.remove_file, removed))
    before = {"operation": "", **(parent.summary.additional_properties if parent.summary else {})}
    totalled = update_snapshot_summaries(Summary(Operation.OVERWRITE, **changes.to_dict()), before)
    return Summary(Operation.REPLACE, **totalled.additional_properties)
