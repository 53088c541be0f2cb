"""Finding the data files of a scan in its manifests."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyiceberg.manifest import DataFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.files import Files, Ints
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter
from pyiceberg_planutil.io.casts import offsets_and_elements
from pyiceberg_planutil.io.storage import is_local
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.deletes import DeleteIndex, MatchedDeletes
from pyiceberg_planutil.manifests.entries import EntryCache
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.pruning import Pruner
from pyiceberg_planutil.manifests.ranges import ManifestRange, Matches, RangeReader, grouped
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.manifests.workers import ManifestExecutor, checked_executor, executor_for, read_on_executor

__all__ = ["EntryTasks", "FileFinder", "ManifestRange", "Query"]

# One more thread than cores keeps them busy; remote manifests need more to hide their latency.
_SPARE_THREADS, _SPARE_REMOTE_THREADS = 1, 6
_GROUPS_AHEAD_A_THREAD = 4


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
    has_residuals: bool = True
    """Without them `files_of` takes all rows for matches, which spares writing a long filter as an expression."""

    def grouping_keys(self, spec: PartitionSpec, partitions: Iterable[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
        """Yield the grouping key of each of some partitions of one spec."""
        positions = self.key_positions(spec) if self.key_positions else ()
        return (tuple(values[at] for at in positions) for values in partitions)


class _IndexedDeletes(NamedTuple):
    manifests: Sequence[Manifest]
    files: DeleteIndex
    counts: Counter[str]


class FileFinder:
    """Finds the files for one query. It can be used again, on later versions of the table too.

    Manifests are read on threads, or on `executor`. Delete files are matched here, so each manifest is decoded once.
    """

    def __init__(self, query: Query, cache: EntryCache, executor: ManifestExecutor = None) -> None:
        self.query = query
        self._cache = cache
        self._executor = checked_executor(executor)
        self._pruner = Pruner(query.row_filter, query.schema)
        self._last_deletes: _IndexedDeletes | None = None

    def find(
        self, table: TableView, ranges: Sequence[ManifestRange], deletes: Sequence[Manifest], counts: Counter[str]
    ) -> Generator[Files, None, None]:
        """Yield the files in `ranges` that may hold a matching row, in order, each with those of `deletes` that apply.

        What was looked at on the way goes into `counts`, under the names of `ScanReport`'s fields.
        """
        scanned = self._not_ruled_out(table, ranges)
        _, index, delete_counts = self._indexed(table, deletes if scanned else ())
        counts.update(delete_counts, total_delete_manifests=len(deletes), total_data_manifests=len(ranges))
        counts["total_data_files"] += sum(part.files or 0 for part in ranges)
        counts["miscounted_data_files"] += sum(part.manifest.is_miscounted for part in scanned)

        rows_left = self.query.limit
        with closing(self._read(table, scanned, self._pruner.metrics_of | index.key_ids)) as found:
            for group, entries, pruned, _ in found:
                counts.update(scanned_data_manifests=len(group), skipped_data_files=pruned)
                counts["miscounted_data_files"] += len(entries) - int(entries.numbers("has_exact_count").sum())
                if not entries:
                    continue
                tasks = EntryTasks(entries, index, self._pruner)
                if rows_left is not None and not counts["miscounted_data_files"]:
                    sure_rows = tasks.sure_rows()
                    if int(sure_rows.sum()) >= rows_left:
                        if needed := _enough_for(entries, sure_rows, rows_left):
                            yield self.files_of(needed, index)
                        return
                    rows_left -= int(sure_rows.sum())
                yield tasks.files(self.query)

    def entries(self, table: TableView, ranges: Sequence[ManifestRange]) -> list[pa.RecordBatch]:
        """Return all the entries of each range, and leave them in the cache in the form that `find` needs."""
        reader = self._reader(table, self._pruner.metrics_of)
        return [batch for group in grouped(ranges) for batch in reader.entries(group)]

    def matches(
        self, table: TableView, ranges: Sequence[ManifestRange], metrics_of: frozenset[int]
    ) -> Generator[Matches, None, None]:
        """Yield, in order, the entries of data manifests or of delete manifests that the filter does not rule out."""
        return self._read(table, self._not_ruled_out(table, ranges), self._pruner.metrics_of | metrics_of)

    def files_of(self, entries: Entries, index: DeleteIndex) -> Files:
        pruner = self._pruner if self.query.has_residuals else Pruner(EVERYTHING, self.query.schema)
        return EntryTasks(entries, index, pruner).files(self.query)

    def _not_ruled_out(self, table: TableView, ranges: Sequence[ManifestRange]) -> list[ManifestRange]:
        skipped = self._pruner.ruled_out(table, [part.manifest for part in ranges])
        return [part for part in ranges if part.manifest.path not in skipped]

    def _indexed(self, table: TableView, manifests: Sequence[Manifest]) -> _IndexedDeletes:
        """Index delete manifests. The last index is kept, as a stream's first load asks for it with each batch."""
        if not manifests:
            return _IndexedDeletes(manifests, DeleteIndex(table, ()), Counter())
        if self._last_deletes is None or self._last_deletes.manifests is not manifests:
            scanned = self._not_ruled_out(table, list(map(ManifestRange, manifests)))
            found = list(self._read(table, scanned, frozenset()))
            index = DeleteIndex(table, [matches.entries for matches in found])
            counts = Counter(
                scanned_delete_manifests=len(scanned),
                indexed_delete_files=len(index),
                skipped_delete_files=sum(matches.pruned for matches in found),
            )
            self._last_deletes = _IndexedDeletes(manifests, index, counts)
        return self._last_deletes

    def _reader(self, table: TableView, metrics_of: frozenset[int]) -> RangeReader:
        return RangeReader(table, self._pruner, metrics_of, self.query.share_of, self._cache)

    def _read(
        self, table: TableView, ranges: Sequence[ManifestRange], metrics_of: frozenset[int]
    ) -> Generator[Matches, None, None]:
        if not ranges:
            return
        reader, may_stop_early = self._reader(table, metrics_of), self.query.limit is not None
        if executor := executor_for(self._executor, ranges):
            yield from read_on_executor(executor, reader, grouped(ranges), may_stop_early)
            return
        threads = pa.cpu_count() + (_SPARE_THREADS if is_local(ranges[0].manifest.path) else _SPARE_REMOTE_THREADS)
        ahead = 0 if may_stop_early else _GROUPS_AHEAD_A_THREAD * threads
        for of_group in map_in_order(reader.matches, grouped(ranges), threads, ahead):
            yield from of_group


def _enough_for(entries: Entries, sure_rows: Ints, limit: int) -> Entries:
    """Return the first entries, up to the one with which their sure rows reach a limit."""
    rows_before = sure_rows.cumsum() - sure_rows
    needed = np.count_nonzero(rows_before < limit)
    return Entries(entries.batch[:needed], entries.table, entries.spec.spec_id)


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
        is_sure = self._open_terms == 0
        if self._deletes:
            is_sure &= self._deletes.counts == 0
        rows: Ints = self.entries.numbers("record_count") * is_sure
        return rows

    def files(self, query: Query) -> Files:
        entries = self.entries
        bounds, offsets = offsets_and_elements(entries.batch["split_offsets"])
        zeros = np.zeros(len(entries), np.int64)
        keys = None
        if query.key_positions:
            keys = np.fromiter(query.grouping_keys(entries.spec, entries.partitions()), object)
        return Files(
            self,
            sizes=entries.numbers("file_size_in_bytes"),
            rows=entries.numbers("record_count"),
            formats=entries.batch["file_format"].to_numpy(),
            offsets=(offsets.fill_null(-1) if offsets.null_count else offsets).to_numpy(),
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
