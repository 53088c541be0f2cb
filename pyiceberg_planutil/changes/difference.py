"""Finding the files whose live rows a commit changed.

A plain append is read from the manifests that it wrote. Any other commit is the difference between its manifest list
and its parent's, which holds however its writer marked the entries.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import map_reduce
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.types import UnknownType

from pyiceberg_planutil.changes.tasks import DELETE, INSERT, Change, ChangeScanTask, Comparison
from pyiceberg_planutil.core.files import Files, FileSource, Ints
from pyiceberg_planutil.errors import HistoryError, argument
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter, Op, Predicate, all_of, any_of
from pyiceberg_planutil.expressions.values import FLOAT_TYPES, ordered_type
from pyiceberg_planutil.manifests.deletes import DeleteIndex
from pyiceberg_planutil.manifests.finding import EntryTasks, FileFinder, ManifestRange
from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list
from pyiceberg_planutil.manifests.pruning import ruled_out
from pyiceberg_planutil.manifests.records import Entries, partition_key
from pyiceberg_planutil.manifests.snapshots import operation, parent_manifests
from pyiceberg_planutil.manifests.table import TableView

_ORDERING_COLUMNS = 4


def inserted_files(files: Files, ordinals: Mapping[int, int], snapshot_id: int | None = None) -> Files:
    """Label what a `FileFinder` found as the inserts of one snapshot, or else of the snapshot that added each file."""
    added_by = cast(EntryTasks, files.source).entries.numbers("snapshot_id")
    owners = added_by if snapshot_id is None else np.full_like(added_by, snapshot_id)
    return replace(files, source=_Inserts(files.source, owners, ordinals))


class _Inserts:
    def __init__(self, source: FileSource, snapshot_ids: Ints, ordinals: Mapping[int, int]) -> None:
        self._source, self._snapshot_ids, self._ordinals = source, snapshot_ids, ordinals
        self.paths, self.delete_files = source.paths, source.delete_files
        self._made: dict[int, ChangeScanTask] = {}

    def __getitem__(self, number: int) -> ChangeScanTask:
        if number not in self._made:
            task, snapshot_id = self._source[number], int(self._snapshot_ids[number])
            change = Change(INSERT, self._ordinals[snapshot_id], snapshot_id)
            self._made.setdefault(number, ChangeScanTask(task.file, task.delete_files, change))
        return self._made[number]


class ChangedFile(NamedTuple):
    task: ChangeScanTask
    key: Any
    share: float | None
    """These two are as in `Files`."""
    bounds: tuple[Any, ...]
    """Sorts a rewritten file and its replacement into the same place on their sides, if they hold much the same."""


def as_files(changed: Sequence[ChangedFile]) -> Files:
    tasks, keys, shares, _ = zip(*changed, strict=True)
    return replace(
        Files.of(tasks),
        keys=None if keys[0] is None else np.fromiter(keys, object),
        shares=None if shares[0] is None else np.array(shares),
    )


def comparisons(table: TableView, changed: Sequence[ChangedFile]) -> tuple[list[ChangedFile], list[list[ChangedFile]]]:
    """Divide one commit's files into those that can hold no carry-over, and groups that must be compared.

    Equal rows have equal values in the partition fields that all the files' specs share.
    """
    specs = {spec_id: _meanings(table, spec_id) for spec_id in {one.task.file.spec_id for one in changed}}
    shared = [meaning for meaning in next(iter(specs.values()), ()) if all(meaning in of for of in specs.values())]

    def partition(one: ChangedFile) -> Hashable:
        file = one.task.file
        return one.key, partition_key(file.partition[specs[file.spec_id][meaning]] for meaning in shared)

    loose: list[ChangedFile] = []
    groups: list[list[ChangedFile]] = []
    for group in map_reduce(changed, partition).values():
        if len({one.task.change.change_type for one in group}) == 1:
            loose += group
            continue
        for one in group:
            one.task.comparison = Comparison(len(groups), len(group))
        groups.append(sorted(group, key=lambda one: one.bounds))
    return loose, groups


def _meanings(table: TableView, spec_id: int) -> dict[tuple[int, str], int]:
    """Return the place of each of a spec's fields that says something of the rows, by its source and transform."""
    fields = enumerate(zip(table.specs[spec_id].fields, table.partition_types(spec_id), strict=True))
    return {(f.source_id, str(f.transform)): at for at, (f, kind) in fields if kind not in (None, UnknownType())}


class CommitDifference:
    """The files that differ between a commit and its parent, and may hold a matching row."""

    def __init__(self, finder: FileFinder, table: TableView, snapshot: Snapshot, counts: Counter[str]) -> None:
        if (before := parent_manifests(table, snapshot)) is None:
            raise HistoryError(
                f"The parent of snapshot {snapshot.snapshot_id} has expired, and with it the rows that this"
                f" {operation(snapshot).value} removed. Read the table's current rows again, in place of any copy:"
                " in a stream, with a new checkpoint and " + argument("start", "snapshot") + "."
            )
        self._finder, self._table, self._snapshot, self._counts = finder, table, snapshot, counts
        self._before, self._after = before, read_manifest_list(table, snapshot)
        self._opened: set[str] = set()
        orderable = (field for field in table.schema.fields if ordered_type(field.field_type))
        self._ordering = sorted(orderable, key=lambda f: f.field_id not in table.schema.identifier_field_ids)
        del self._ordering[_ORDERING_COLUMNS:]

    def files(self, ordinal: int) -> list[ChangedFile]:
        metrics_of = frozenset(field.field_id for field in self._ordering)
        removed, added = self._difference(True, metrics_of)
        deletes = list(chain(*self._difference(False, frozenset())))
        touched = [*removed, *added, *deletes]
        before, after = (
            DeleteIndex(self._table, self._entries(self._near(touched, manifests, is_data=False), frozenset()))
            for manifests in (self._before, self._after)
        )
        if key_ids := (before.key_ids | after.key_ids) - metrics_of:
            removed, added = self._difference(True, metrics_of := metrics_of | key_ids)
        kept = _without(self._entries(self._near(deletes, self._after, is_data=True), metrics_of), added)
        index = DeleteIndex(self._table, deletes)
        hit = [entries.filter(pa.array(index.match(entries).counts > 0)) for entries in kept]

        self._count_manifests()
        parts = chain(*(zip(of, repeat(old), repeat(new)) for of, old, new in
                        [(removed, before, None), (hit, before, after), (added, None, after)]))  # fmt: skip
        return [one for entries, old, new in parts if entries for one in self._changed(entries, old, new, ordinal)]

    def _changed(
        self, entries: Entries, before: DeleteIndex | None, after: DeleteIndex | None, ordinal: int
    ) -> Iterator[ChangedFile]:
        """An index is None where the files are not in the table."""
        old, new = (None if index is None else self._finder.files_of(entries, index) for index in (before, after))
        files = cast(Files, old or new)
        lowers = [entries.statistics(field.field_id, field.field_type).lower.to_pylist() for field in self._ordering]
        for row in range(len(entries)):
            deletes = (None if side is None else side.source[row].delete_files for side in (old, new))
            for change_type, delete_files, cause in _sides(*deletes):
                change = Change(change_type, ordinal, self._snapshot.snapshot_id)
                yield ChangedFile(
                    ChangeScanTask(entries.data_file(row), delete_files, change, frozenset(cause)),
                    None if files.keys is None else files.keys[row],
                    None if files.shares is None else files.shares[row],
                    tuple(() if lower[row] is None else (lower[row],) for lower in lowers),
                )

    def _difference(self, is_data: bool, metrics_of: frozenset[int]) -> tuple[list[Entries], list[Entries]]:
        """Return the data files, or the delete files, that the commit removed, and those that it added."""
        shared = {m.path for m in self._before} & {m.path for m in self._after}
        old, new = (
            self._entries([m for m in manifests if m.is_data == is_data and m.path not in shared], metrics_of)
            for manifests in (self._before, self._after)
        )
        return _without(old, new), _without(new, old)

    def _near(self, files: Sequence[Entries], manifests: Sequence[Manifest], is_data: bool) -> list[Manifest]:
        """Return the data manifests, or the delete manifests, that may share a partition with some files."""

        def partitions(spec: PartitionSpec) -> Filter:
            return any_of(_in_partitions_of(entries) if entries.spec == spec else EVERYTHING for entries in files)

        chosen = [manifest for manifest in manifests if manifest.is_data == is_data and files]
        skipped = ruled_out(self._table, chosen, partitions)
        return [manifest for manifest in chosen if manifest.path not in skipped]

    def _entries(self, manifests: Sequence[Manifest], metrics_of: frozenset[int]) -> list[Entries]:
        found = list(self._finder.matching(self._table, list(map(ManifestRange, manifests)), metrics_of))
        self._opened.update(part.manifest.path for parts, _, _ in found for part in parts)
        return [entries for _, entries, _ in found if entries]

    def _count_manifests(self) -> None:
        for manifest in {manifest.path: manifest for manifest in [*self._before, *self._after]}.values():
            content = "data" if manifest.is_data else "delete"
            self._counts[f"total_{content}_manifests"] += 1
            self._counts[f"scanned_{content}_manifests"] += manifest.path in self._opened
            self._counts["total_data_files"] += manifest.is_data * (manifest.live_files or 0)


def _sides(
    before: set[DataFile] | None, after: set[DataFile] | None
) -> Iterator[tuple[str, set[DataFile], set[DataFile]]]:
    """Yield what happened to a data file that had and has these delete files, as fields of `ChangeScanTask`s."""
    if before is None or after is None:
        yield INSERT if before is None else DELETE, before or after or set(), set()
        return
    gained, lost = after - before, before - after
    if gained:
        yield DELETE, before | gained, gained
    # The spec has a new vector hold all the positions that were deleted before it.
    if vector := next((delete for delete in gained if delete.file_format is FileFormat.PUFFIN), None):
        lost = {delete for delete in lost if not _may_replace(vector, delete)}
    if lost:
        yield INSERT, after | lost, lost


def _may_replace(vector: DataFile, older: DataFile) -> bool:
    is_smaller = older.file_format is not FileFormat.PUFFIN or older.record_count < vector.record_count
    return older.content == DataFileContent.POSITION_DELETES and is_smaller


def _without(files: Sequence[Entries], others: Sequence[Entries]) -> list[Entries]:
    """Leave out the entries that are among `others`."""
    if not others:
        return list(files)
    known = pa.chunked_array(map(_identities, others))
    return [kept for e in files if (kept := e.filter(pc.invert(pc.is_in(_identities(e), known))))]


def _identities(entries: Entries) -> pa.Array:
    """A file that is added again is another file, to which other deletes apply."""
    names = "file_path", "content_offset", "sequence_number", "snapshot_id"
    columns = [entries.batch[name].cast(pa.string()) for name in names if name in entries.batch.schema.names]
    return pc.binary_join_element_wise(*columns, " ", null_handling="replace")


def _in_partitions_of(entries: Entries) -> Filter:
    """Return a filter on partition values that passes at least those of some files."""
    fields = zip(entries.spec.fields, entries.table.partition_types(entries.spec.spec_id), strict=True)
    columns = map(set, zip(*entries.partitions(), strict=True))
    return all_of(
        Predicate(field.field_id, kind, Op.IN if values - {None} else Op.NONE, tuple(values - {None}), None in values)
        for (field, kind), values in zip(fields, columns, strict=True)
        if kind is not None and ordered_type(kind) and not isinstance(kind, FLOAT_TYPES)
    )
