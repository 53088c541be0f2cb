"""From the lifetimes of data files and delete files to the tasks that read what each commit changed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.changes.files import ChangedFile
from pyiceberg_planutil.changes.lifetimes import BEFORE, NEVER, CommitRun, Lifetimes
from pyiceberg_planutil.changes.tasks import DELETE, INSERT, Change, ChangeScanTask, DeleteHistory
from pyiceberg_planutil.manifests.decoding import FORMATS
from pyiceberg_planutil.manifests.deletes import DeleteIndex
from pyiceberg_planutil.manifests.finding import FileFinder
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView


def changed_files(
    finder: FileFinder,
    table: TableView,
    commits: Mapping[int, Snapshot],
    appends: Mapping[int, int],
    counts: Counter[str],
) -> Iterator[ChangedFile]:
    """Yield the files whose live rows a `CommitRun` may have changed, once for each commit that may have.

    `appends` has the ordinals of the plan's other commits, by their snapshot ids.
    """
    run = CommitRun(finder, table, commits)
    data, deletes = _files(run, table)
    counts.update(run.counts())
    changes = {
        (change_type, ordinal): Change(change_type, ordinal, commit.snapshot_id)
        for ordinal, commit in commits.items()
        for change_type in (DELETE, INSERT)
    }
    for files in data:
        entries = files.entries
        columns = finder.files_of(entries, DeleteIndex(table, ()))
        added_by = entries.numbers("snapshot_id").tolist()
        for row, own_deletes in enumerate(deletes.of_each(entries)):
            added = appends.get(added_by[row], BEFORE) if files.added[row] == BEFORE else files.added[row]
            key = None if columns.keys is None else columns.keys[row]
            share = None if columns.shares is None else columns.shares[row]
            for task in _tasks(_Lifetime(entries.data_file(row), added, files.removed[row]), own_deletes, changes):
                yield ChangedFile(task, key, share)


class _Lifetime(NamedTuple):
    """One file of `Lifetimes`."""

    file: DataFile
    added: int
    removed: int


class _Deletes:
    """The delete files of all the snapshots of a run."""

    def __init__(self, table: TableView, deletes: Sequence[Lifetimes]) -> None:
        # In one index, a vector would hide its file's position deletes also from the commits before it.
        vectors = [files.filter(_is_vector(files.entries)) for files in deletes]
        others = [files.filter(pc.invert(_is_vector(files.entries))) for files in deletes]
        self._vectors, self._others = _Index(table, vectors), _Index(table, others)
        self.key_ids = self._others.index.key_ids

    def of_each(self, data: Entries) -> Iterator[list[_Lifetime]]:
        """Yield for each data file the delete files that apply to it while both are in the table."""
        for vectors, others in zip(self._vectors.of_each(data), self._others.of_each(data), strict=True):
            yield vectors + others


class _Index:
    """A `DeleteIndex` that gives each delete file with its lifetime."""

    def __init__(self, table: TableView, deletes: Sequence[Lifetimes]) -> None:
        self.index = DeleteIndex(table, [files.entries for files in deletes])
        self._added = list(chain.from_iterable(files.added for files in deletes))
        self._removed = list(chain.from_iterable(files.removed for files in deletes))
        self._made: dict[int, _Lifetime] = {}

    def of_each(self, data: Entries) -> Iterator[list[_Lifetime]]:
        matched = self.index.match(data) if self.index else None
        for row in range(len(data)):
            if matched is None or not matched.counts[row]:
                yield []
            else:
                yield list(map(self._lifetime, matched.numbers_of_file(row).tolist()))

    def _lifetime(self, number: int) -> _Lifetime:
        if number not in self._made:
            self._made[number] = _Lifetime(self.index.file(number), self._added[number], self._removed[number])
        return self._made[number]


def _is_vector(entries: Entries) -> pa.Array:
    return pa.array(entries.numbers("file_format") == FORMATS.index(FileFormat.PUFFIN))


def _files(run: CommitRun, table: TableView) -> tuple[list[Lifetimes], _Deletes]:
    """Return the data files that came, went or lie under a delete file that did, and all their delete files."""
    changed_deletes = run.changed(is_data=False)
    changed_index = DeleteIndex(table, [files.entries for files in changed_deletes])
    data = run.changed(is_data=True, metrics_of=changed_index.key_ids)
    kept_deletes = run.kept(is_data=False, near=[*data, *changed_deletes], changed=changed_deletes)
    deletes = _Deletes(table, [*changed_deletes, *kept_deletes])
    if deletes.key_ids != changed_index.key_ids:  # Matching them needs more of the data files' metrics.
        data = run.changed(is_data=True, metrics_of=deletes.key_ids)
    kept = run.kept(is_data=True, near=changed_deletes, changed=data, metrics_of=deletes.key_ids)
    hit = [files.filter(pa.array(changed_index.match(files.entries).counts > 0)) for files in kept]
    return [files for files in chain(hit, data) if files.entries], deletes


def _tasks(
    data: _Lifetime, deletes: Sequence[_Lifetime], changes: Mapping[tuple[str, int], Change]
) -> Iterator[ChangeScanTask]:
    """Yield what each commit did to one data file. `changes` has no ordinal of a plain append."""
    if change := changes.get((INSERT, data.added)):
        yield ChangeScanTask(data.file, _live_after(data.added, deletes), change)
    if data.removed != NEVER:
        yield ChangeScanTask(data.file, _live_after(data.removed - 1, deletes), changes[DELETE, data.removed])

    deletes = [delete for delete in deletes if delete.removed > data.added and delete.added < data.removed]
    gains = {delete.added for delete in deletes if delete.added > data.added}
    losses = {delete.removed for delete in deletes if delete.removed < data.removed}
    if len(gains) > 1 and not losses and not any(delete.file.file_format is FileFormat.PUFFIN for delete in deletes):
        latest_first = sorted(deletes, key=lambda delete: -delete.added)  # A file may be listed twice.
        history = DeleteHistory({delete.file: delete.added for delete in latest_first})
        delete_files = set(history.added_at)
        for ordinal in gains:
            yield ChangeScanTask(data.file, delete_files, changes[DELETE, ordinal], history=history)
        return
    for ordinal in gains | losses:
        before, after = _live_after(ordinal - 1, deletes), _live_after(ordinal, deletes)
        if gained := after - before:
            yield ChangeScanTask(data.file, before | gained, changes[DELETE, ordinal], frozenset(gained))
        if lost := _not_replaced(before - after, gained):
            yield ChangeScanTask(data.file, after | lost, changes[INSERT, ordinal], frozenset(lost))


def _live_after(ordinal: int, deletes: Sequence[_Lifetime]) -> set[DataFile]:
    """Return the delete files that a scan of a commit applies. Beside a vector, no position delete file applies."""
    live = {file for file, added, removed in deletes if added <= ordinal < removed}
    vectors = {file for file in live if file.file_format is FileFormat.PUFFIN}
    if not vectors:
        return live
    return vectors | {file for file in live if file.content == DataFileContent.EQUALITY_DELETES}


def _not_replaced(lost: set[DataFile], gained: set[DataFile]) -> set[DataFile]:
    """Leave out what a new vector takes in: the spec has it hold all the positions that were deleted before it."""
    vector = next((delete for delete in gained if delete.file_format is FileFormat.PUFFIN), None)
    return lost if vector is None else {delete for delete in lost if not _may_replace(vector, delete)}


def _may_replace(vector: DataFile, older: DataFile) -> bool:
    is_smaller = older.file_format is not FileFormat.PUFFIN or older.record_count < vector.record_count
    return older.content == DataFileContent.POSITION_DELETES and is_smaller
