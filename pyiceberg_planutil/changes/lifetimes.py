"""When files came and went during a run of commits, from the differences between their manifest lists.

A difference holds however its writer marked the entries. Only the manifests that differ are read, each once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked, constrained_batches, map_reduce
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.errors import HistoryError, argument
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter, Op, Predicate, all_of, any_of
from pyiceberg_planutil.expressions.values import FLOAT_TYPES, ordered_type
from pyiceberg_planutil.manifests.finding import FileFinder
from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_lists
from pyiceberg_planutil.manifests.pruning import ruled_out
from pyiceberg_planutil.manifests.ranges import ManifestRange, Matches
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.snapshots import operation, parent_manifests
from pyiceberg_planutil.manifests.table import TableView

BEFORE, NEVER = -1, 2**62
"""Stand for the ordinal of a commit before the run, and for that of none."""

# Each call to the decoder has a fixed cost, so small commits share one, up to these sizes.
_COMMITS_AT_A_TIME = 64
_MANIFEST_BYTES_AT_A_TIME = 16 * MIB


class Lifetimes(NamedTuple):
    """Some files, with the ordinals of the commits that added and that removed each."""

    entries: Entries
    added: list[int]
    removed: list[int]

    def filter(self, keep: pa.Array) -> "Lifetimes":
        rows = pc.indices_nonzero(keep).to_pylist()
        added, removed = [self.added[row] for row in rows], [self.removed[row] for row in rows]
        return Lifetimes(self.entries.filter(keep), added, removed)


class _Step(NamedTuple):
    """The manifests that only a commit's parent lists, and those that only the commit lists."""

    ordinal: int
    old: list[Manifest]
    new: list[Manifest]

    def of_content(self, is_data: bool) -> "_Step":
        old, new = ([m for m in manifests if m.is_data == is_data] for manifests in (self.old, self.new))
        return _Step(self.ordinal, old, new)

    @property
    def length(self) -> int:
        return sum(manifest.length for manifest in chain(self.old, self.new))


class CommitRun:
    """Commits, by ordinal, between which there are only plain appends. It gives the files that may match the filter."""

    def __init__(self, finder: FileFinder, table: TableView, commits: Mapping[int, Snapshot]) -> None:
        self._finder = finder
        self._table = table
        self._listed: dict[str, Manifest] = {}
        self._opened: set[str] = set()
        self._steps: list[_Step] = []
        for ordinal, before, after in _manifest_lists(table, commits):
            old_paths, new_paths = {m.path for m in before}, {m.path for m in after}
            old = [manifest for manifest in before if manifest.path not in new_paths]
            new = [manifest for manifest in after if manifest.path not in old_paths]
            self._steps.append(_Step(ordinal, old, new))
            self._listed.update((m.path, m) for m in chain(old, new))
            # Only the last list has what was appended on the way. Only a parent's has the row ids before an upgrade.
            self._with_kept_files = before if len(commits) == 1 else after
        self._listed.update((m.path, m) for m in self._with_kept_files)

    def changed(self, is_data: bool, metrics_of: frozenset[int] = frozenset()) -> list[Lifetimes]:
        """Return the data files, or the delete files, that the commits added or removed."""
        additions, removals = [], []
        for step, by_path in self._with_entries([step.of_content(is_data) for step in self._steps], metrics_of):
            old = [by_path[manifest.path] for manifest in step.old if manifest.path in by_path]
            new = [by_path[manifest.path] for manifest in step.new if manifest.path in by_path]
            removals += [_living(entries, BEFORE, step.ordinal) for entries in _without(old, new)]
            additions += [_living(entries, step.ordinal, NEVER) for entries in _without(new, old)]
        return _joined(_concatenated(additions), _concatenated(removals))

    def kept(
        self,
        is_data: bool,
        near: Sequence[Lifetimes],
        changed: Sequence[Lifetimes],
        metrics_of: frozenset[int] = frozenset(),
    ) -> list[Lifetimes]:
        """Return the files other than the `changed` that may share a partition with those of `near`."""
        if not near:
            return []

        def partitions(spec: PartitionSpec) -> Filter:
            return any_of(_in_partitions_of(e) if e.spec == spec else EVERYTHING for e, _, _ in near)

        manifests = [manifest for manifest in self._with_kept_files if manifest.is_data == is_data]
        skipped = ruled_out(self._table, manifests, partitions)
        scanned = [manifest for manifest in manifests if manifest.path not in skipped]
        found = [matches.entries for matches in self._read(scanned, metrics_of)]
        return [_living(entries, BEFORE, NEVER) for entries in _without(found, [files.entries for files in changed])]

    def counts(self) -> Counter[str]:
        """Count what was looked at, under the names of `ScanReport`'s fields."""
        counts = Counter[str]()
        for manifest in self._listed.values():
            content = "data" if manifest.is_data else "delete"
            counts[f"total_{content}_manifests"] += 1
            counts[f"scanned_{content}_manifests"] += manifest.path in self._opened
            if manifest.is_data:
                counts["total_data_files"] += manifest.live_files or 0
        return counts

    def _with_entries(
        self, steps: Sequence[_Step], metrics_of: frozenset[int]
    ) -> Iterator[tuple[_Step, dict[str, Entries]]]:
        """Yield each step with the matching entries of its manifests, by their paths."""
        for some in constrained_batches(
            steps, _MANIFEST_BYTES_AT_A_TIME, _COMMITS_AT_A_TIME, get_len=lambda step: step.length, strict=False
        ):
            manifests = {manifest.path: manifest for step in some for manifest in chain(step.old, step.new)}
            by_path = dict(chain.from_iterable(map(_by_manifest, self._read(manifests.values(), metrics_of))))
            for step in some:
                yield step, by_path

    def _read(self, manifests: Iterable[Manifest], metrics_of: frozenset[int]) -> list[Matches]:
        found = list(self._finder.matches(self._table, list(map(ManifestRange, manifests)), metrics_of))
        self._opened.update(part.manifest.path for matches in found for part in matches.ranges)
        return found


def _by_manifest(matches: Matches) -> Iterator[tuple[str, Entries]]:
    entries, start = matches.entries, 0
    for part, count in zip(matches.ranges, matches.counts, strict=True):
        if count:
            yield part.manifest.path, Entries(entries.batch.slice(start, count), entries.table, entries.spec.spec_id)
        start += count


def _manifest_lists(
    table: TableView, commits: Mapping[int, Snapshot]
) -> Iterator[tuple[int, list[Manifest], list[Manifest]]]:
    """Yield each commit's ordinal, its parent's manifests and its own."""
    for some in chunked(commits.items(), _COMMITS_AT_A_TIME):
        snapshots = {s.snapshot_id: s for _, commit in some for s in (table.parent_of(commit), commit) if s}
        lists = dict(zip(snapshots, read_manifest_lists(table, list(snapshots.values())), strict=True))
        for ordinal, commit in some:
            parent = table.parent_of(commit)
            before = lists[parent.snapshot_id] if parent else _without_parent(table, commit)
            yield ordinal, before, lists[commit.snapshot_id]


def _without_parent(table: TableView, commit: Snapshot) -> list[Manifest]:
    manifests = parent_manifests(table, commit)
    if manifests is None:
        raise HistoryError(
            f"The parent of snapshot {commit.snapshot_id} has expired, and with it the rows that this"
            f" {operation(commit).value} removed. Read the table's current rows again, in place of any copy:"
            " in a stream, with a new checkpoint and " + argument("start", "snapshot") + "."
        )
    return manifests


def _living(entries: Entries, added: int, removed: int) -> Lifetimes:
    return Lifetimes(entries, [added] * len(entries), [removed] * len(entries))


def _concatenated(parts: Iterable[Lifetimes]) -> list[Lifetimes]:
    """Join the parts that have the same spec and columns, because each later step has a fixed cost for each part."""
    joined = []
    by_shape = map_reduce(parts, lambda part: (part.entries.spec.spec_id, part.entries.batch.schema))
    for (spec_id, _), alike in by_shape.items():
        entries, added, removed = zip(*alike, strict=True)
        batch = pa.concat_batches([part.batch for part in entries])
        joined.append(Lifetimes(Entries(batch, entries[0].table, spec_id), list(chain(*added)), list(chain(*removed))))
    return joined


def _joined(additions: Sequence[Lifetimes], removals: Sequence[Lifetimes]) -> list[Lifetimes]:
    """Make one lifetime of a file's addition and its next removal."""
    removed_ids = [_identities(files.entries).to_pylist() for files in removals]
    ends: dict[str, list[int]] = {}
    for files, identities in zip(removals, removed_ids, strict=True):
        for identity, ordinal in zip(identities, files.removed, strict=True):
            ends.setdefault(identity, []).append(ordinal)

    lifetimes = []
    claimed: set[tuple[str, int]] = set()
    for entries, added, _ in additions:
        identities = _identities(entries).to_pylist()
        removed = [
            min((end for end in ends.get(identity, ()) if end > start), default=NEVER)
            for identity, start in zip(identities, added, strict=True)
        ]
        claimed.update(zip(identities, removed, strict=True))
        lifetimes.append(Lifetimes(entries, added, removed))
    older = [
        files.filter(pa.array([removal not in claimed for removal in zip(identities, files.removed, strict=True)]))
        for files, identities in zip(removals, removed_ids, strict=True)
    ]
    return [files for files in chain(older, lifetimes) if files.entries]


def _without(files: Sequence[Entries], others: Sequence[Entries]) -> list[Entries]:
    """Leave out the entries that are among `others`, and the parts that then have none."""
    if files and others:
        identities, known = (pa.chunked_array(map(_identities, side)) for side in (files, others))
        is_unknown = pc.invert(pc.is_in(identities, known)).combine_chunks()
        starts = accumulate(map(len, files), initial=0)
        files = [
            entries.filter(is_unknown.slice(start, len(entries))) for entries, start in zip(files, starts, strict=False)
        ]
    return [entries for entries in files if entries]


def _identities(entries: Entries) -> pa.Array:
    """Name each file. One that is added again is another file, to which other deletes apply."""
    names = "file_path", "content_offset", "sequence_number", "snapshot_id"
    columns = [entries.batch[name].cast(pa.string()) for name in names if name in entries.batch.schema.names]
    return pc.binary_join_element_wise(*columns, " ", null_handling="replace")


def _in_partitions_of(entries: Entries) -> Filter:
    """Return a filter on partition values that passes at least those of some files."""
    kinds = entries.table.partition_types(entries.spec.spec_id)
    columns = zip(*entries.partitions(), strict=True)
    predicates = []
    for field, kind, column in zip(entries.spec.fields, kinds, columns, strict=True):
        if kind is not None and ordered_type(kind) and not isinstance(kind, FLOAT_TYPES):
            values = tuple(set(column) - {None})
            predicates.append(Predicate(field.field_id, kind, Op.IN if values else Op.NONE, values, None in column))
    return all_of(predicates)
