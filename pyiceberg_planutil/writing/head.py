"""The files at the head of a branch."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from pyiceberg.manifest import DataFile
from pyiceberg.table import FileScanTask

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.files import Files, v3_field
from pyiceberg_planutil.core.tasks import FileSplit
from pyiceberg_planutil.expressions.predicates import EVERYTHING
from pyiceberg_planutil.manifests.deletes import DeleteIndex
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.finding import FileFinder, ManifestRange, Query
from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView

FileIdentity: TypeAlias = tuple[str, int | None]


def identity(file: DataFile) -> FileIdentity:
    """Return what tells a file from all others. Deletion vectors share a path, which is all that pyiceberg compares."""
    return file.file_path, v3_field(file, "content_offset")


def whole_file(task: FileScanTask) -> FileSplit:
    return FileSplit(task, 0, max(task.file.file_size_in_bytes, 0))


class Head:
    """A branch in one version of a table. It reads manifests as they are needed, and none that `earlier` has read."""

    def __init__(self, table: TableView, branch: str, earlier: "Head | None" = None) -> None:
        self.table = table
        self.ref = table.metadata.refs.get(branch)
        self.snapshot = table.snapshots[self.ref.snapshot_id] if self.ref else None
        self._finder = FileFinder(Query(EVERYTHING, table.schema), SCAN_CACHE)
        self._lists: dict[str, list[Manifest]] = earlier._lists if earlier else {}
        self._entries: dict[tuple[str, int | None], Entries] = earlier._entries if earlier else {}
        self._holds: dict[frozenset[str], dict[str, bool]] = earlier._holds if earlier else {}

    @cached_property
    def manifests(self) -> list[Manifest]:
        """Those that may have a live file, in the order of the manifest list."""
        if self.snapshot is None:
            return []
        if (path := self.snapshot.manifest_list) not in self._lists:
            self._lists[path] = read_manifest_list(self.table, self.snapshot)
        return [manifest for manifest in self._lists[path] if manifest.live_files != 0]

    @property
    def data_manifests(self) -> list[Manifest]:
        return [manifest for manifest in self.manifests if manifest.is_data]

    @property
    def delete_manifests(self) -> list[Manifest]:
        return [manifest for manifest in self.manifests if not manifest.is_data]

    @cached_property
    def deletes(self) -> DeleteIndex:
        return DeleteIndex(self.table, self.entries(self.delete_manifests))

    def delete_files(self) -> Iterator[DataFile]:
        for entries in self.entries(self.delete_manifests):
            yield from map(entries.data_file, range(len(entries)))

    def entries(self, manifests: Sequence[Manifest]) -> list[Entries]:
        """Return the live entries of each of some data manifests, or of some delete manifests."""
        unread = [manifest for manifest in manifests if _key(manifest) not in self._entries]
        batches = self._finder.entries(self.table, list(map(ManifestRange, unread)))
        for manifest, batch in zip(unread, batches, strict=True):
            self._entries[_key(manifest)] = Entries(batch, self.table, manifest.spec_id)
        return [self._entries[_key(manifest)] for manifest in manifests]

    def holding(self, manifests: Sequence[Manifest], paths: frozenset[str]) -> list[Manifest]:
        """Return those of some data manifests, or of some delete manifests, that have a live file with any path."""
        if not paths:
            return []
        holds = self._holds.setdefault(paths, {})
        for manifest, entries in zip(manifests, self.entries(manifests), strict=True):
            if manifest.path not in holds:
                holds[manifest.path] = not paths.isdisjoint(entries.batch["file_path"].to_pylist())
        return [manifest for manifest in manifests if holds[manifest.path]]

    def data_files(self, manifests: Sequence[Manifest], finder: FileFinder | None = None) -> Iterator[Files]:
        """Yield the live files of some data manifests, or those that a finder keeps, with their delete files."""
        finder = finder or self._finder
        found = finder.matches(self.table, list(map(ManifestRange, manifests)), self.deletes.key_ids)
        return (finder.files_of(matches.entries, self.deletes) for matches in found if matches.entries)

    def tasks(self, manifests: Sequence[Manifest], finder: FileFinder | None = None) -> Iterator[FileScanTask]:
        """Yield a task for each of the `data_files`."""
        for files in self.data_files(manifests, finder):
            yield from map(files.source.__getitem__, range(len(files)))


def _key(manifest: Manifest) -> tuple[str, int | None]:
    """A manifest from before an upgrade to format v3 gets its row ids from a later manifest list."""
    return manifest.path, manifest.first_row_id
