"""Finding the data files of a scan in its manifests."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches
from numpy.typing import NDArray
from pyiceberg.manifest import DataFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import Files, Ints
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.io.casts import offsets_and_elements
from pyiceberg_planutil.io.storage import is_local
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.deletes import DeleteIndex, MatchedDeletes
from pyiceberg_planutil.manifests.entries import EntryCache, EntryProjection, read_entries
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.pruning import Pruner
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView

# Small manifests are decoded together, up to this size, because each call to the decoder has a fixed cost.
_GROUP_BYTES = MIB


class ManifestRange(NamedTuple):
    """Some of the files of a manifest, counted before any filter."""

    manifest: Manifest
    added_only: bool = False
    start: int = 0
    stop: int | None = None

    @property
    def files(self) -> int | None:
        """How many files the range has, if the manifest list counts them."""
        count = self.manifest.added if self.added_only else self.manifest.live_files
        return None if count is None else len(range(count)[self.start : self.stop])


@dataclass(frozen=True)
class Query:
    """What to find out about a table's files."""

    row_filter: Filter
    schema: Schema
    limit: int | None = None
    share_of: frozenset[int] | None = None
    """The fields whose share of each file is wanted, if any."""
    key_positions: Callable[[PartitionSpec], Sequence[int]] | None = None
    """Where a spec's partition values hold the grouping key, if there is one."""


class FileFinder:
    """Finds the files for one query. It can be used again, on later versions of the table too."""

    def __init__(self, query: Query, cache: EntryCache) -> None:
        self.query = query
        self._cache = cache
        self._pruner = Pruner(query.row_filter, query.schema)
        self._last_index: tuple[Sequence[Manifest], DeleteIndex, Counter[str]] | None = None

    def find(
        self, table: TableView, ranges: Sequence[ManifestRange], deletes: Sequence[Manifest], counts: Counter[str]
    ) -> Iterator[Files]:
        """Yield the files in `ranges` that may hold a matching row, in order, each with those of `deletes` that apply.

        What was looked at on the way goes into `counts`, under the names of `ScanReport`'s fields.
        """
        skipped = self._pruner.ruled_out(table, [part.manifest for part in ranges])
        scanned = [part for part in ranges if part.manifest.path not in skipped]
        index, delete_counts = self._index(table, deletes if scanned else ())
        counts.update(delete_counts, total_delete_manifests=len(deletes), total_data_manifests=len(ranges))
        counts["total_data_files"] += sum(part.files or 0 for part in ranges)
        counts["miscounted_data_files"] += sum(part.manifest.is_miscounted for part in scanned)

        rows_left = self.query.limit
        for group, entries, pruned in self._read(table, scanned, self._pruner.metrics_of | index.key_ids):
            counts.update(scanned_data_manifests=len(group), skipped_data_files=pruned)
            counts["miscounted_data_files"] += len(entries) - int(entries.numbers("has_exact_count").sum())
            if not entries:
                continue
            tasks = EntryTasks(entries, index, self._pruner)
            if rows_left is not None and not counts["miscounted_data_files"]:
                sure_rows = tasks.sure_rows()
                needed = np.count_nonzero(sure_rows.cumsum() - sure_rows < rows_left)
                if (rows_left := rows_left - int(sure_rows.sum())) <= 0:
                    kept = Entries(entries.batch[:needed], table, entries.spec.spec_id)
                    yield from [self.files_of(kept, index)] if kept else ()
                    return
            yield tasks.files(self.query)

    def entries(self, table: TableView, ranges: Sequence[ManifestRange]) -> list[pa.RecordBatch]:
        """Return all the entries of each range, read so that `find` will have them at hand."""
        return [batch for group in _groups(ranges) for batch in self._read_group(table, group, self._pruner.metrics_of)]

    def matching(
        self, table: TableView, ranges: Sequence[ManifestRange], metrics_of: frozenset[int]
    ) -> Iterator[tuple[Sequence[ManifestRange], Entries, int]]:
        """Read the ranges, of data or of deletes, that the filter does not rule out. See `_read` for the results."""
        skipped = self._pruner.ruled_out(table, [part.manifest for part in ranges])
        scanned = [part for part in ranges if part.manifest.path not in skipped]
        return self._read(table, scanned, self._pruner.metrics_of | metrics_of)

    def files_of(self, entries: Entries, index: DeleteIndex) -> Files:
        return EntryTasks(entries, index, self._pruner).files(self.query)

    def _index(self, table: TableView, manifests: Sequence[Manifest]) -> tuple[DeleteIndex, Counter[str]]:
        """A stream's first load asks for the same delete manifests with each batch."""
        if not manifests:
            return DeleteIndex(table, ()), Counter()
        if self._last_index is None or self._last_index[0] is not manifests:
            skipped = self._pruner.ruled_out(table, manifests)
            scanned = [ManifestRange(manifest) for manifest in manifests if manifest.path not in skipped]
            groups = list(self._read(table, scanned, frozenset()))
            index, pruned = DeleteIndex(table, [entries for _, entries, _ in groups]), sum(n for _, _, n in groups)
            counts = Counter(scanned_delete_manifests=len(scanned), indexed_delete_files=len(index))
            self._last_index = manifests, index, counts + Counter(skipped_delete_files=pruned)
        return self._last_index[1:]

    def _read(
        self, table: TableView, ranges: Sequence[ManifestRange], metrics_of: frozenset[int]
    ) -> Iterator[tuple[Sequence[ManifestRange], Entries, int]]:
        """Yield groups of ranges in order, each with its surviving entries and the number that were pruned."""

        def read(group: Sequence[ManifestRange]) -> list[tuple[Sequence[ManifestRange], Entries, int]]:
            first, results = group[0].manifest, []
            batches = zip(group, self._read_group(table, group, metrics_of), strict=True)
            # Columns differ between writers, and delete manifests have metrics for their own equality keys only.
            for _, pairs in groupby(batches, key=lambda pair: pair[1].schema):
                parts, alike = zip(*pairs, strict=True)
                entries = Entries(alike[0] if len(alike) == 1 else pa.concat_batches(alike), table, first.spec_id)
                kept = self._pruner.data_files(entries) if first.is_data else self._pruner.delete_files(entries)
                results.append((parts, kept, len(entries) - len(kept)))
            return results

        # One more thread than cores keeps them busy; remote manifests need more to hide their latency.
        threads = pa.cpu_count() + (1 if not ranges or is_local(ranges[0].manifest.path) else 6)
        ahead = 4 * threads if self.query.limit is None else 0
        return chain.from_iterable(map_in_order(read, _groups(ranges), threads, ahead))

    def _read_group(
        self, table: TableView, group: Sequence[ManifestRange], metrics_of: frozenset[int]
    ) -> list[pa.RecordBatch]:
        share_of = self.query.share_of if group[0].manifest.is_data else None
        projection = EntryProjection(group[0].added_only, metrics_of, share_of)
        batches = read_entries(table, [part.manifest for part in group], projection, self._cache)
        return [
            batch[part.start : part.stop] if part.start or part.stop is not None else batch
            for part, batch in zip(group, batches, strict=True)
        ]


class EntryTasks:
    """The `FileSource` of some entries. Each `FileScanTask` is made at first use."""

    def __init__(self, entries: Entries, index: DeleteIndex, pruner: Pruner) -> None:
        self.entries = entries
        self._pruner = pruner
        self._deletes: MatchedDeletes | None = index.match(entries) if index else None
        self._made: dict[int, FileScanTask] = {}

    def __getitem__(self, row: int) -> FileScanTask:
        if row not in self._made:
            deletes = self._deletes.of_file(row) if self._deletes else None
            residual = self._pruner.residual(int(self._open_terms[row]))
            self._made.setdefault(row, FileScanTask(self.entries.data_file(row), deletes, residual))
        return self._made[row]

    def paths(self, numbers: Ints) -> list[str]:
        paths: list[str] = self._paths[numbers].tolist()
        return paths

    def delete_files(self, numbers: Ints) -> Iterator[DataFile]:
        return self._deletes.of_files(numbers) if self._deletes else iter(())

    def sure_rows(self) -> Ints:
        """Return each file's rows if it has no deletes and they all match, and otherwise 0."""
        is_sure = (self._open_terms == 0) & (self._deletes.counts == 0 if self._deletes else True)
        rows: Ints = self.entries.numbers("record_count") * is_sure
        return rows

    def files(self, query: Query) -> Files:
        entries, zeros, keys = self.entries, np.zeros(len(self.entries), np.int64), None
        bounds, values = offsets_and_elements(entries.batch["split_offsets"])
        if query.key_positions:
            positions = query.key_positions(entries.spec)
            keys = np.fromiter((tuple(values[at] for at in positions) for values in entries.partitions()), object)
        return Files(
            self,
            sizes=entries.numbers("file_size_in_bytes"),
            rows=entries.numbers("record_count"),
            splittable=zeros == 0,
            offsets=(values.fill_null(-1) if values.null_count else values).to_numpy(),
            offset_counts=bounds[1:] - bounds[:-1],
            delete_counts=self._deletes.counts if self._deletes else zeros,
            delete_bytes=self._deletes.sizes if self._deletes else zeros,
            shares=None if query.share_of is None else entries.batch["selected_share"].to_numpy(),
            keys=keys,
        ).checked()

    @cached_property
    def _paths(self) -> NDArray[np.object_]:
        paths: NDArray[np.object_] = self.entries.batch["file_path"].to_numpy(zero_copy_only=False)
        return paths

    @cached_property
    def _open_terms(self) -> Ints:
        return self._pruner.open_terms(self.entries)


def _groups(ranges: Iterable[ManifestRange]) -> list[Sequence[ManifestRange]]:
    return [
        group
        for _, alike in groupby(ranges, key=lambda part: (part.manifest.spec_id, part.added_only))
        for group in constrained_batches(alike, _GROUP_BYTES, get_len=lambda part: part.manifest.length, strict=False)
    ]
