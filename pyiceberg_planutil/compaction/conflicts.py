"""Whether new files may still take the place of old ones.

They may if a scan would give the same rows from either, now. So this compares the branch's head with what the groups
were read under, and does not depend on the snapshots between, which may have expired or been rolled back.

New files take the starting snapshot's sequence number. An equality delete up to that number has been applied to them,
and a later one still applies. A later position delete names an old file, so the commit must carry it over.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from more_itertools import map_reduce
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table import FileScanTask
from pyiceberg.table.refs import SnapshotRefType
from pyroaring import BitMap64

from pyiceberg_planutil.compaction.rewriter import RewriteResult
from pyiceberg_planutil.core.files import data_sequence_number, v3_field
from pyiceberg_planutil.manifests.records import scope_of
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.equality import is_by_equality
from pyiceberg_planutil.writing.delete_files import positions_under
from pyiceberg_planutil.writing.head import FileIdentity, Head, identity


class ConflictFinder:
    """Checks some results against one head after another. It looks again only at what has changed."""

    def __init__(self, start: TableView, sequence_number: int, branch: str, results: Sequence[RewriteResult]) -> None:
        """The results were read from the table `start`, at `sequence_number`."""
        self._start = start
        self._sequence_number = sequence_number
        self._branch = branch
        self._results = results
        self._paths = frozenset(task.file.file_path for result in results for task in result.group.tasks)
        self._looked_at: object = None
        self._changed_inputs: dict[RewriteResult, str] = {}
        self._listings: dict[str, list[FileScanTask]] = {}
        self._gained: dict[str, BitMap64] = {}

    def find(self, head: Head) -> dict[RewriteResult, str]:
        """Return the results that cannot be committed on a head, each with the reason."""
        later = later_equality_deletes(head, self._sequence_number)
        if reason := self._of_table(head, later):
            return dict.fromkeys(self._results, reason)
        if head.snapshot == self._start.metadata.snapshot_by_name(self._branch):
            self._looked_at, self._listings, self._gained = None, {}, {}
            return {}
        return self._of_moved_rows(head.table, later) | self._of_inputs(head, later)

    def gained(self, result: RewriteResult) -> dict[str, BitMap64]:
        """Return the positions that a result's old files have had deleted since planning, as of the last `find`."""
        paths = (task.file.file_path for task in result.group.tasks)
        return {path: self._gained[path] for path in paths if path in self._gained}

    def delete_files(self, result: RewriteResult) -> Iterator[DataFile]:
        """Yield the delete files of a result's old files, as of the last `find`."""
        for then in result.group.tasks:
            yield from self._listings.get(then.file.file_path, [then])[0].delete_files

    def _of_table(self, head: Head, later: set[DataFile]) -> str | None:
        start, spec = self._start, self._start.metadata.spec()
        if head.ref is None or head.ref.snapshot_ref_type != SnapshotRefType.BRANCH:
            return f"the table no longer has the branch {self._branch!r}"
        if head.table.specs.get(spec.spec_id) != spec:
            return f"the table no longer has partition spec {spec.spec_id}"
        # The old files may hold dropped columns, which the new ones lack.
        used = head.table.schema.field_ids.union(*(delete.equality_ids or () for delete in later))
        for field_id in sorted(used - start.schema.field_ids):
            if field_id <= start.metadata.last_column_id:
                return f"the table's schema or a new equality delete uses the dropped field {field_id}"
        return None

    def _of_moved_rows(self, table: TableView, later: set[DataFile]) -> dict[RewriteResult, str]:
        """An equality delete applies in one partition of one spec. Rows that change spec would leave or enter it."""
        by_scope = {scope_of(delete): delete for delete in later if not table.specs[delete.spec_id].is_unpartitioned()}
        reasons = {}
        for result in self._results if by_scope else ():
            old = [task.file for task in result.group.tasks]
            if all(file.spec_id == self._start.metadata.default_spec_id for file in old):
                continue
            for scope in by_scope.keys() & map(scope_of, [*old, *result.files]):
                path = by_scope[scope].file_path
                reasons[result] = f"the new equality delete file {path} is for a partition that rows move from or to"
        return reasons

    def _of_inputs(self, head: Head, later: set[DataFile]) -> dict[RewriteResult, str]:
        holding = head.holding(head.data_manifests, self._paths)
        other_deletes = frozenset(identity(file) for file in head.delete_files() if file not in later)
        looked_at = [(manifest.path, manifest.first_row_id) for manifest in holding], other_deletes
        if looked_at != self._looked_at:
            own = (task for task in head.tasks(holding) if task.file.file_path in self._paths)
            self._listings = map_reduce(own, lambda task: task.file.file_path)
            self._changed_inputs = {}
            for result in self._results:
                reasons = (self._of_input(task, later) for task in result.group.tasks)
                if reason := next(filter(None, reasons), None):
                    self._changed_inputs[result] = reason
            self._compare_positions(head.table, later)
            self._looked_at = looked_at
        return self._changed_inputs

    def _compare_positions(self, table: TableView, later: set[DataFile]) -> None:
        """Position delete files may have been rewritten, or be about other files, so their positions decide."""
        changed = [
            (result, then, deletes)
            for result in self._results
            if result not in self._changed_inputs
            for then in result.group.tasks
            if (deletes := self._listings[then.file.file_path][0].delete_files - later) != then.delete_files
        ]
        after = positions_under(table, [(then.file, deletes) for _, then, deletes in changed])
        self._gained = {}
        for (result, then, _), deleted in zip(changed, after, strict=True):
            applied = result.row_map.deleted[then.file.file_path]
            if not applied <= deleted:
                self._changed_inputs[result] = f"{then.file.file_path} has lost a position delete"
            elif gained := deleted - applied:
                self._gained[then.file.file_path] = gained

    def _of_input(self, then: FileScanTask, later: set[DataFile]) -> str | None:
        path = then.file.file_path
        if path not in self._listings:
            return f"{path} is no longer in the table"
        now, *others = self._listings[path]
        if others:
            return f"{path} is listed twice in the table"
        if (data_sequence_number(now.file) or 0) > self._sequence_number:
            return f"{path} has been removed and added again"
        if v3_field(now.file, "first_row_id") != v3_field(then.file, "first_row_id"):
            return f"{path} has been given row ids"
        if set(filter(is_by_equality, now.delete_files - later)) != set(filter(is_by_equality, then.delete_files)):
            return f"the equality deletes that were applied to {path} have changed"
        return None


class UnusedDeletes:
    """The delete files that apply to nothing once some data files are replaced."""

    def __init__(self, sequence_number: int, replaced: frozenset[str]) -> None:
        self._replaced = replaced
        self._sequence_number = sequence_number
        self._unused: set[FileIdentity] | None = None
        self._seen_manifests: set[str] = set()
        self._with_vectors: set[str] = set()

    def on(self, head: Head, own: Iterable[DataFile]) -> list[DataFile]:
        """After the first head, only new data manifests are read. So of new delete files, only `own` ones are found.

        Those are the ones that name a replaced file and no other.
        """
        vectors = (file for file in head.delete_files() if file.file_format is FileFormat.PUFFIN)
        with_vectors = {v3_field(vector, "referenced_data_file") for vector in vectors} - self._replaced
        has_lost_a_vector = not self._with_vectors <= with_vectors  # The position delete files that it hid apply again.
        self._with_vectors = with_vectors
        if self._unused is None or has_lost_a_vector:
            self._seen_manifests = set()
            later = later_equality_deletes(head, self._sequence_number)
            self._unused = {identity(file) for file in head.delete_files() if file not in later}
        unseen = [manifest for manifest in head.data_manifests if manifest.path not in self._seen_manifests]
        for files in head.data_files(unseen if self._unused else ()):
            staying = np.flatnonzero([path not in self._replaced for path in files.source.paths(np.arange(len(files)))])
            self._unused.difference_update(map(identity, files.source.delete_files(staying)))
        self._seen_manifests.update(manifest.path for manifest in unseen)
        unused = self._unused.union(map(identity, own))
        return [file for file in head.delete_files() if identity(file) in unused]


def later_equality_deletes(head: Head, sequence_number: int) -> set[DataFile]:
    later: set[DataFile] = set()
    for entries in head.entries(head.delete_manifests):
        newer = map(entries.data_file, np.flatnonzero(entries.numbers("sequence_number") > sequence_number).tolist())
        later.update(filter(is_by_equality, newer))
    return later
