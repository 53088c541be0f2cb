"""The data files and delete files of one snapshot."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc
from more_itertools import flatten
from pyiceberg.manifest import DataFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import FileScanTask
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.files import Files
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter
from pyiceberg_planutil.manifests.deletes import DeleteIndex
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.finding import FileFinder, ManifestRange, Query
from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.equality import is_by_equality


class SnapshotFiles:
    """Reads a snapshot's manifests as they are needed. The filter chooses among the data files."""

    def __init__(self, table: TableView, snapshot: Snapshot, row_filter: Filter = EVERYTHING) -> None:
        self.table = table
        self.snapshot = snapshot
        self.manifests = read_manifest_list(table, snapshot)
        self._finder = FileFinder(Query(row_filter, table.schema), SCAN_CACHE)
        self._data_manifests = [manifest for manifest in self.manifests if manifest.is_data]
        self._delete_manifests = [manifest for manifest in self.manifests if not manifest.is_data]

    @cached_property
    def deletes(self) -> DeleteIndex:
        return DeleteIndex(self.table, [entries for _, entries in self.delete_entries])

    @cached_property
    def data(self) -> Files:
        return Files.concatenate([self._finder.files_of(entries, self.deletes) for entries in self._chosen])

    @cached_property
    def data_paths(self) -> list[str]:
        return self.data.source.paths(np.arange(len(self.data)))

    def tasks(self) -> Iterator[FileScanTask]:
        """Yield the data files that can be rewritten. One that is listed twice has no safe way out of the table."""
        listings, unsafe = Counter(self.data_paths), set(flatten(map(_at_odds_with_their_partitions, self._chosen)))
        kept = (number for number, path in enumerate(self.data_paths) if listings[path] == 1 and path not in unsafe)
        return map(self.data.source.__getitem__, kept)

    @cached_property
    def data_entries(self) -> list[tuple[Manifest, Entries]]:
        return self.entries(self._data_manifests)

    @cached_property
    def delete_entries(self) -> list[tuple[Manifest, Entries]]:
        return self.entries(self._delete_manifests)

    def entries(self, manifests: Sequence[Manifest]) -> list[tuple[Manifest, Entries]]:
        """Return the live entries of some data manifests, or of some delete manifests, whatever the filter."""
        live = [manifest for manifest in manifests if manifest.live_files != 0]
        batches = self._finder.entries(self.table, list(map(ManifestRange, live)))
        return [(m, Entries(batch, self.table, m.spec_id)) for m, batch in zip(live, batches, strict=True)]

    def delete_files(self) -> Iterator[DataFile]:
        return (entries.data_file(row) for _, entries in self.delete_entries for row in range(len(entries)))

    def equality_deletes_after(self, sequence_number: int) -> set[DataFile]:
        numbers = flatten(entries.numbers("sequence_number").tolist() for _, entries in self.delete_entries)
        numbered = zip(self.delete_files(), numbers, strict=True)
        return {file for file, number in numbered if number > sequence_number and is_by_equality(file)}

    @cached_property
    def _chosen(self) -> list[Entries]:
        """The data files that pass the filter, with the metrics that match deletes and check partition values."""
        checked = flatten(_checked_sources(self.table, spec).values() for spec in self.table.specs.values())
        ranges = list(map(ManifestRange, self._data_manifests))
        found = self._finder.matching(self.table, ranges, self.deletes.key_ids.union(checked))
        return [entries for _, entries, _ in found if entries]


def paths_of(entries: Entries) -> list[str]:
    paths: list[str] = entries.batch["file_path"].to_pylist()
    return paths


def _checked_sources(table: TableView, spec: PartitionSpec) -> dict[int, int]:
    """Return the source column of each identity field, by the field's place, if files may disagree with its value."""
    fields = enumerate(spec.fields if table.has_imported_files else ())
    return {at: field.source_id for at, field in fields if isinstance(field.transform, IdentityTransform)}


def _at_odds_with_their_partitions(entries: Entries) -> Iterator[str]:
    """Yield the imported files that hold nulls or NaNs, which a rewrite would replace by the partition value."""
    batch = entries.batch
    for at, field_id in _checked_sources(entries.table, entries.spec).items():
        values = batch[f"partition_{at}"]
        has_nulls, has_nans = (pc.greater(batch[f"{kind}_value_counts.{field_id}"], 0) for kind in ("null", "nan"))
        is_number = pc.invert(values.is_null(nan_is_null=True))
        is_odd = pc.or_kleene(pc.and_(has_nulls, values.is_valid()), pc.and_(has_nans, is_number))
        yield from batch["file_path"].filter(is_odd).to_pylist()
