"""The manifests of one new snapshot: those of its new files, and its parent's, kept, written again or merged."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from more_itertools import chunked, map_reduce
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.utils.properties import property_as_bool, property_as_int

from pyiceberg_planutil.arguments import MIB, byte_count
from pyiceberg_planutil.core.packing import pack
from pyiceberg_planutil.errors import CommitConflictError
from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.io.storage import threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.writing.data_files import Locations
from pyiceberg_planutil.writing.entries import NewManifest, carried_over, merged, of_new_files
from pyiceberg_planutil.writing.head import FileIdentity, Head, identity
from pyiceberg_planutil.writing.manifest_lists import ListRow, has_counts, row_of_new, row_of_old
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.output import NewFiles

_FILES_IN_A_MANIFEST = 5000
_TARGET_SIZE = "commit.manifest.target-size-bytes"
_FEWEST_IN_A_FULL_BIN = 5  # Fewer may be of different writers, so that merging would leave as many.

_Part: TypeAlias = Callable[[], list[ListRow]]
"""Gives some consecutive rows of the manifest list, and writes their manifests if need be."""


class SnapshotManifests:
    """Writes the manifests of one snapshot. Its attempts share every manifest that they can."""

    def __init__(self, snapshot_id: int, files: NewFiles) -> None:
        self._snapshot_id = snapshot_id
        self._files = files
        self._written: dict[Hashable, list[ListRow]] = {}
        self._merges: list[list[str]] | None = None
        """The paths of the manifests to merge. They are chosen once, so that a retry has none to read again."""

    def rows(self, head: Head, changes: FileChanges) -> list[ListRow]:
        """Return the manifests of the new files, and then those that take the place of the head's.

        New files never share a manifest with old ones, or Spark's streams would pass over some of them.
        """
        parts = [*self._of_new_files(head, changes), *self._of_old_files(head, changes)]
        threads = threads_for(head.table.metadata.location)
        return [row for rows in map_in_order(lambda part: part(), parts, threads) for row in rows]

    def _of_new_files(self, head: Head, changes: FileChanges) -> Iterator[_Part]:
        def manifest_of(files: Sequence[DataFile]) -> list[NewManifest]:
            sequence_number = changes.data_sequence_number if _is_data(files[0]) else None
            return [of_new_files(head.table, files, self._snapshot_id, sequence_number)]

        for alike in map_reduce(changes.added, lambda file: (_is_data(file), file.spec_id)).values():
            for files in chunked(alike, _FILES_IN_A_MANIFEST):
                yield partial(self._once, head, tuple(map(identity, files)), partial(manifest_of, files))

    def _of_old_files(self, head: Head, changes: FileChanges) -> Iterator[_Part]:
        losses = _losses(head, changes.removed)
        needs_counts = head.table.metadata.format_version >= 2
        for group in self._groups(head):
            first = group[0]
            if len(group) == 1 and first.path not in losses and (has_counts(first) or not needs_counts):
                yield partial(list, [row_of_old(first)])
                continue
            head.entries(group)  # on this thread, which decodes small manifests together
            lost = frozenset().union(*(losses.get(manifest.path, ()) for manifest in group))
            key = tuple((manifest.path, manifest.first_row_id) for manifest in group), lost
            yield partial(self._once, head, key, partial(self._rewritten, head, group, lost))

    def _groups(self, head: Head) -> Iterator[list[Manifest]]:
        """Yield the head's manifests in order: alone, or with those that they are to be merged with."""
        by_path = {manifest.path: manifest for manifest in head.manifests}
        if self._merges is None:
            is_listed_twice = len(by_path) < len(head.manifests)
            self._merges = [] if is_listed_twice else [[m.path for m in group] for group in _worth_merging(head)]
        merges = {paths[0]: paths for paths in self._merges if all(path in by_path for path in paths)}
        taken = {path for paths in merges.values() for path in paths}
        for manifest in head.manifests:
            if manifest.path in merges:
                yield [by_path[path] for path in merges[manifest.path]]
            elif manifest.path not in taken:
                yield [manifest]

    def _rewritten(self, head: Head, group: Sequence[Manifest], lost: frozenset[FileIdentity]) -> list[NewManifest]:
        def carry(manifest: Manifest) -> NewManifest:
            [live] = head.entries([manifest])
            return carried_over(head.table, manifest, live, lost, self._snapshot_id)

        return merged(list(map_in_order(carry, group, threads_for(group[0].path))))

    def _once(self, head: Head, key: Hashable, make: Callable[[], list[NewManifest]]) -> list[ListRow]:
        """Write the manifests that `key` stands for, unless an earlier attempt has."""
        key = head.table.metadata.format_version, key
        if key not in self._written:
            self._written[key] = [self._write(head, manifest) for manifest in make()]
        return self._written[key]

    def _write(self, head: Head, manifest: NewManifest) -> ListRow:
        metadata = head.table.metadata
        path = Locations(metadata).metadata_file("", "-m0.avro")
        content = manifest.to_bytes(metadata.format_version)
        self._files.write(path, content)
        return row_of_new(head.table, manifest, path, len(content), self._snapshot_id)


def _is_data(file: DataFile) -> bool:
    return file.content == DataFileContent.DATA


def _losses(head: Head, removed: Sequence[DataFile]) -> dict[str, frozenset[FileIdentity]]:
    """Return the files that each of the head's manifests loses, by its path, for those that lose any.

    To remove a file that the head lacks is a conflict, and would make the snapshot's totals false.
    """
    losses = {}
    for is_data, files in map_reduce(removed, _is_data).items():
        gone, paths = frozenset(map(identity, files)), frozenset(file.file_path for file in files)
        holding = head.holding(head.data_manifests if is_data else head.delete_manifests, paths)
        for manifest, live in zip(holding, head.entries(holding), strict=True):
            if lost := gone.intersection(_identities(live, is_data)):
                losses[manifest.path] = lost
    for path, _ in set(map(identity, removed)).difference(*losses.values()):
        raise CommitConflictError(f"Cannot remove {redact(path, {})}, which is no longer in the table")
    return losses


def _identities(live: Entries, is_data: bool) -> Iterator[FileIdentity]:
    """A data file's path tells it from all others, which spares making its `DataFile`."""
    if is_data:
        return ((path, None) for path in live.batch["file_path"].to_pylist())
    return (identity(live.data_file(row)) for row in range(len(live)))


def _worth_merging(head: Head) -> Iterator[list[Manifest]]:
    """Yield bins of manifests to merge, by the table's `commit.manifest*` properties, much as Java chooses them."""
    properties: Mapping[str, str] = head.table.metadata.properties
    if head.snapshot is None or not property_as_bool(dict(properties), "commit.manifest-merge.enabled", True):
        return
    min_count = property_as_int(dict(properties), "commit.manifest.min-count-to-merge", 100) or 0
    target = byte_count(f"The table property {_TARGET_SIZE}", properties.get(_TARGET_SIZE, 8 * MIB))
    parent_id = head.snapshot.snapshot_id
    for alike in map_reduce(head.manifests, lambda manifest: (manifest.content, manifest.spec_id)).values():
        # The parent's new manifests stay. Once it has expired, they show a stream that no commit was missed.
        older = [manifest for manifest in alike if manifest.snapshot_id != parent_id or not manifest.added]
        oldest_first = ((manifest, manifest.length) for manifest in reversed(older))
        *full, newest = list(pack(oldest_first, target, lookback=1, largest_first=False)) or [[]]
        bins = [members for members in full if len(members) >= min(min_count, _FEWEST_IN_A_FULL_BIN)]
        others = len(alike) - len(older) + 1  # the parent's, and this snapshot's own
        if len(newest) + others >= min_count:
            bins.append(newest)
        yield from (members[::-1] for members in bins if len(members) > 1)
