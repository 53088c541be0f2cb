"""Committing rewritten groups as `replace` snapshots, and discarding those that conflict."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial

from more_itertools import duplicates_everseen, flatten
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot

from pyiceberg_planutil.compaction.carrying import DeleteCarrier
from pyiceberg_planutil.compaction.conflicts import ConflictFinder, UnusedDeletes
from pyiceberg_planutil.compaction.groups import FileGroup
from pyiceberg_planutil.compaction.rewriter import RewriteResult, check_counts
from pyiceberg_planutil.display.words import counted
from pyiceberg_planutil.errors import CommitConflictError
from pyiceberg_planutil.io.catalogs import reloaded
from pyiceberg_planutil.io.faults import describe, redact
from pyiceberg_planutil.io.spill import spilling
from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.writing.commit import Commit
from pyiceberg_planutil.writing.delete_files import own_deletes
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.output import remove
from pyiceberg_planutil.writing.verification import check_files

logger = logging.getLogger(__name__)


class Replacer:
    """Commits the results of one plan to its branch."""

    def __init__(self, table: Table, start: Head, branch: str) -> None:
        self._table = table
        self._start = start.table
        self._sequence_number = (start.snapshot.sequence_number or 0) if start.snapshot else 0
        self._branch = branch
        self._sent: set[str] = set()
        self._replaced: set[str] = set()
        self._unsettled: dict[frozenset[RewriteResult], tuple[Commit, _Replace]] = {}
        """The commits that ended in an error. To go on with one finds it, if it has landed after all."""

    def has_replaced(self, group: FileGroup) -> bool:
        return any(task.file.file_path in self._replaced for task in group.tasks)

    def commit(self, results: Sequence[RewriteResult]) -> Snapshot | None:
        """Commit the results that do not conflict, and then raise for the others."""
        key = frozenset(results)
        if key not in self._unsettled:
            finder = ConflictFinder(self._start, self._sequence_number, self._branch, results)
            self._unsettled[key] = Commit(self._table, self._branch), _Replace(finder, results, self._sequence_number)
        commit, replace = self._unsettled[key]
        _check(results)
        check_files(commit.io, [file for result in results for file in result.files])
        try:
            with spilling() as spill:
                snapshot = commit.run(partial(replace.changes_on, DeleteCarrier(commit.io, commit.files, spill)))
        finally:
            self._sent |= commit.sent
        del self._unsettled[key]
        self._replaced |= replace.replaced
        committed = (result for result in results if result not in replace.conflicts)
        remove(commit.io, [path for result in committed for path in result.row_map.paths])
        if replace.conflicts:
            self.discard(replace.conflicts)
            raise _conflict_error(replace.conflicts, len(results), snapshot)
        return snapshot

    def discard(self, results: Iterable[RewriteResult]) -> None:
        """Remove those of the results' files that were never sent. A copy of the plan may have committed them."""
        paths = {path for result in results for path in result.paths} - self._sent
        if not paths:
            return
        try:
            paths -= self._named_since_start()
        except Exception as error:
            reason = redact(describe(error), self._start.io.properties)
            logger.warning("Left %d new files, because the table cannot be read: %s", len(paths), reason)
        else:
            remove(self._start.io, paths)

    def _named_since_start(self) -> set[str]:
        metadata = reloaded(self._table).metadata
        head = Head(TableView(metadata, metadata.schema(), self._start.io), self._branch)
        manifests: dict[str, Manifest] = {}
        for snapshot_id in head.table.snapshots.keys() - self._start.snapshots.keys():
            listed = read_manifest_list(head.table, head.table.snapshots[snapshot_id])
            manifests |= {manifest.path: manifest for manifest in listed if manifest.is_data}
        return {path for live in head.entries(list(manifests.values())) for path in live.batch["file_path"].to_pylist()}


class _Replace:
    """The operation: it adds the new files with the deletes that are carried over, and removes the old ones.

    The delete files that only the old ones needed go with them.
    """

    def __init__(self, finder: ConflictFinder, results: Sequence[RewriteResult], sequence_number: int) -> None:
        self.conflicts: dict[RewriteResult, str] = {}
        self.replaced: frozenset[str] = frozenset()
        """The paths of the old data files. Both are as of the last attempt."""
        self._finder = finder
        self._results = results
        self._sequence_number = sequence_number
        self._unused_deletes = UnusedDeletes(sequence_number, frozenset())

    def changes_on(self, carrier: DeleteCarrier, head: Head) -> FileChanges | None:
        self.conflicts = self._finder.find(head)
        clear = [result for result in self._results if result not in self.conflicts]
        old = [task.file for result in clear for task in result.group.tasks]
        paths = frozenset(file.file_path for file in old)
        if paths != self.replaced:
            self.replaced, self._unused_deletes = paths, UnusedDeletes(self._sequence_number, paths)
        if not clear:
            return None
        gained = {result: positions for result in clear if (positions := self._finder.gained(result))}
        of_old_files = own_deletes(head, flatten(map(self._finder.delete_files, clear)))
        return FileChanges(
            Operation.REPLACE,
            added=[*flatten(result.files for result in clear), *carrier.delete_files(head, gained)],
            removed=[*old, *self._unused_deletes.on(head, of_old_files)],
            data_sequence_number=self._sequence_number,
        )


def _check(results: Sequence[RewriteResult]) -> None:
    for path in duplicates_everseen(task.file.file_path for result in results for task in result.group.tasks):
        raise ValueError(f"Two results are of the same group: both replace {redact(path, {})}")
    for result in results:
        check_counts(result)


def _conflict_error(conflicts: dict[RewriteResult, str], groups: int, snapshot: Snapshot | None) -> CommitConflictError:
    reason = redact(next(iter(conflicts.values())), {})
    if snapshot is None:
        return CommitConflictError(
            f"Cannot commit the compaction, because {reason}. Plan it again on the current table."
        )
    return CommitConflictError(
        f"Cannot commit {len(conflicts):,} of {counted(groups, 'group')}, because {reason}. The others are in snapshot"
        f" {snapshot.snapshot_id}. Plan again on the current table to compact the rest."
    )
