"""Changed files as the columns that are split and packed, and the groups of them that must share a task. No I/O."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from more_itertools import map_reduce, unique_everseen
from pyiceberg.manifest import DataFile
from pyiceberg.table import FileScanTask
from pyiceberg.types import UnknownType

from pyiceberg_planutil.changes.tasks import INSERT, Change, ChangeScanTask, Comparison
from pyiceberg_planutil.core.files import UNSPLITTABLE, Files, FileSource, Ints, content_size, firsts_of
from pyiceberg_planutil.core.splits import Splits
from pyiceberg_planutil.core.tasks import Tasks
from pyiceberg_planutil.manifests.finding import EntryTasks
from pyiceberg_planutil.manifests.records import partition_key
from pyiceberg_planutil.manifests.table import TableView, partition_field_identity


class ChangedFile(NamedTuple):
    """A task, with its grouping key and its share of selected bytes as `Files` has them."""

    task: ChangeScanTask
    key: Any
    share: float | None


def as_files(changed: Sequence[ChangedFile]) -> Files:
    """Turn tasks into columns. Many may share one large set of delete files, which is then measured once."""
    tasks, keys, shares = zip(*changed, strict=True)
    delete_sets = {id(task.delete_files): task.delete_files for task in tasks}
    delete_bytes = {identity: sum(map(content_size, deletes)) for identity, deletes in delete_sets.items()}
    without_deletes = {id(task.file): FileScanTask(task.file) for task in unique_everseen(tasks, lambda t: id(t.file))}
    return replace(
        Files.of([without_deletes[id(task.file)] for task in tasks]),
        source=_ListedChanges(tasks),
        delete_counts=np.array([len(task.delete_files) for task in tasks], np.int64),
        delete_bytes=np.array([delete_bytes[id(task.delete_files)] for task in tasks], np.int64),
        keys=None if keys[0] is None else np.fromiter(keys, object),
        shares=None if shares[0] is None else np.array(shares),
    )


class _ListedChanges:
    def __init__(self, tasks: Sequence[ChangeScanTask]) -> None:
        self._tasks = tasks

    def __getitem__(self, number: int) -> ChangeScanTask:
        return self._tasks[number]

    def paths(self, numbers: Ints) -> list[str]:
        return [self._tasks[number].file.file_path for number in numbers.tolist()]

    def delete_files(self, numbers: Ints) -> Iterator[DataFile]:
        for deletes in unique_everseen((self._tasks[number].delete_files for number in numbers.tolist()), key=id):
            yield from deletes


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


def comparisons(table: TableView, changed: Sequence[ChangedFile]) -> tuple[list[ChangedFile], list[list[ChangedFile]]]:
    """Divide one commit's files into those that can hold no carry-over, and groups that must be compared.

    Equal rows have equal values in the partition fields that all the files' specs share.
    """
    positions = _shared_positions(table, {one.task.file.spec_id for one in changed})

    def partition(one: ChangedFile) -> Hashable:
        file = one.task.file
        return one.key, partition_key([file.partition[position] for position in positions[file.spec_id]])

    loose: list[ChangedFile] = []
    groups: list[list[ChangedFile]] = []
    for group in map_reduce(changed, partition).values():
        if len({one.task.change.change_type for one in group}) == 1:
            loose += group
            continue
        comparison = Comparison(len(groups), len(group))
        for one in group:
            one.task.comparison = comparison
        groups.append(group)
    return loose, groups


def _shared_positions(table: TableView, spec_ids: set[int]) -> dict[int, list[int]]:
    """Return for each spec where it has the fields that all the specs have, and that say something of the rows."""
    specs: dict[int, dict[Hashable, int]] = {spec_id: {} for spec_id in spec_ids}
    for spec_id, positions in specs.items():
        kinds = table.partition_types(spec_id)
        for position, field in enumerate(table.specs[spec_id].fields):
            if kinds[position] not in (None, UnknownType()):
                positions[partition_field_identity(field)] = position
    shared = set.intersection(*map(set, specs.values()))
    return {spec_id: [positions[field] for field in shared] for spec_id, positions in specs.items()}


def plan_with_comparisons(
    loose: Sequence[Files],
    groups: Sequence[Sequence[ChangedFile]],
    weigh: Callable[[Files, Splits], Splits],
    plan: Callable[[Sequence[Files]], Tasks],
) -> Tasks:
    """Plan files, of which those of each group must stay whole and together. `plan` sees a group as one file."""
    if not groups:
        return plan(loose)
    members = as_files([one for group in groups for one in group])
    sizes = np.array([len(group) for group in groups])
    starts, first_members = members.first_bytes, firsts_of(sizes)
    lengths = np.maximum(members.sizes - starts, 0)
    whole = weigh(members, Splits(np.arange(len(members)), starts, lengths, lengths))
    packed = plan([*loose, _stand_ins(members, whole.weights, first_members)])

    # In place of each stand-in's split come those of its members, which are put after all the packed splits.
    loose_count = sum(map(len, loose))
    splits = Splits.concatenate([packed.splits, replace(whole, files=whole.files + loose_count)])
    is_stand_in = packed.splits.files >= loose_count
    group_numbers = packed.splits.files[is_stand_in] - loose_count
    firsts, counts = np.arange(len(packed.splits)), np.ones(len(packed.splits), np.int64)
    firsts[is_stand_in] = len(packed.splits) + first_members[group_numbers]
    counts[is_stand_in] = sizes[group_numbers]
    order = np.repeat(firsts - firsts_of(counts), counts) + np.arange(counts.sum())
    bounds = np.append(0, counts.cumsum())[packed.bounds]
    return Tasks(Files.concatenate([*loose, members]), splits[order], bounds, packed.keys)


def _stand_ins(members: Files, weights: Ints, first_members: Ints) -> Files:
    """Return for each group one file that cannot be split, and weighs what its members do."""
    zeros = np.zeros_like(first_members)
    return Files(
        members.source,
        sizes=np.add.reduceat(weights, first_members),
        rows=zeros,
        formats=np.full(len(zeros), UNSPLITTABLE, np.int8),
        offsets=np.empty(0, np.int64),
        offset_counts=zeros,
        delete_counts=zeros,
        delete_bytes=zeros,
        shares=None if members.shares is None else np.ones(len(zeros)),
        keys=None if members.keys is None else members.keys[first_members],
    )
