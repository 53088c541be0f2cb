"""Reading the rows of one data file that one commit inserted or deleted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from more_itertools import map_reduce, partition
from pyiceberg.manifest import DataFile
from pyroaring import BitMap64

from pyiceberg_planutil.changes.comparison import equal_runs
from pyiceberg_planutil.changes.tasks import ChangeScanTask, DeleteHistory
from pyiceberg_planutil.core.files import Ints, firsts_of
from pyiceberg_planutil.core.tasks import FileSplit
from pyiceberg_planutil.reader.batches import without_columns
from pyiceberg_planutil.reader.equality import deleted_keys, is_by_equality, semi_join
from pyiceberg_planutil.reader.formats.base import owned_range
from pyiceberg_planutil.reader.positions import deleted_positions, to_bitmap
from pyiceberg_planutil.reader.projection import Constants
from pyiceberg_planutil.reader.rows import Decoded, has_views
from pyiceberg_planutil.reader.splits import SplitRead


def task_of(split: FileSplit) -> ChangeScanTask:
    if not isinstance(task := split.task, ChangeScanTask):
        raise TypeError(f"The reader of a plan of changes takes only that plan's splits: {split!r}")
    return task


def may_have_rows(split: FileSplit) -> bool:
    """Tell whether a split is worth opening. Reading it for another commit may have shown that it is not."""
    task = task_of(split)
    if task.history is None:
        return True
    known = task.history.deleted_rows.get(owned_range(task.file, split.start, split.length))
    return known is None or task.change.ordinal in known


def taken(batch: pa.RecordBatch, rows: Ints) -> pa.RecordBatch:
    """Take some rows. Arrow would give none of a batch that has no columns."""
    return batch.take(rows) if batch.num_columns else without_columns(len(rows))


class ChangeRead(SplitRead):
    """Adds the change columns, and where delete files are the cause of the change, keeps only the rows they hit."""

    _task: ChangeScanTask

    def _file_constants(self) -> Constants:
        return {**super()._file_constants(), **self._task.change.by_field_id()}

    def find_deleted_rows(self) -> None:
        task = self._task
        if task.is_whole_file:
            super().find_deleted_rows()
        elif self._sections and task.history:
            self._keep_only(self._rows_by_commit(task.history).get(task.change.ordinal, BitMap64()))
        elif self._sections:
            self._keep_only(self._hit_by(task.cause))
            for others in partition(is_by_equality, self.delete_files - task.cause):  # Positions may spare the keys.
                if self._sections:
                    self._keep_only(self._hit - self._hit_by(others))

    def decoded(self) -> Iterator[Decoded]:
        for part in super().decoded():
            if self._task.is_whole_file:
                yield part
            elif hit := self._hit & BitMap64(part.positions):
                yield self._only(part, hit)

    def _hit_by(self, delete_files: Iterable[DataFile]) -> BitMap64:
        return self._rows_hit_by(delete_files) or BitMap64()

    def _keep_only(self, rows: BitMap64) -> None:
        self._hit = rows
        self._rows = rows if self._rows is None else self._rows & rows
        self._sections = self._source.holding(self._sections, self._rows) if self._rows else ()

    def _only(self, part: Decoded, positions: BitMap64) -> Decoded:
        """Taking a few rows is quicker than deleting all the others, but it loses their positions."""
        if self._selection.needs_positions or has_views(part.batch.schema):
            return part._replace(deleted=BitMap64(part.positions) - positions)
        rows = np.frombuffer(positions.to_array(), np.int64) - part.positions.start
        return part._replace(batch=taken(part.batch, rows), positions=range(len(rows)))

    def _rows_by_commit(self, history: DeleteHistory) -> dict[int, BitMap64]:
        """Return the positions that each commit was the first to delete, for the commits that deleted any."""
        owned = self._source.request.owned
        if owned not in history.deleted_rows:
            hits: defaultdict[int, BitMap64] = defaultdict(BitMap64)
            with self._source.file.naming_errors:
                for ordinal, positions in self._hits(history):
                    hits[ordinal] |= positions
            first_hits, gone = {}, BitMap64()
            for ordinal in sorted(hits):
                if newly_gone := hits[ordinal] - gone:
                    first_hits[ordinal] = newly_gone
                    gone |= newly_gone
            history.deleted_rows[owned] = first_hits
        return history.deleted_rows[owned]

    def _hits(self, history: DeleteHistory) -> Iterator[tuple[int, BitMap64]]:
        """Yield ordinals, and positions that their commits hit. Every first hit is among them."""
        by_position, by_equality = partition(is_by_equality, history.added_at)
        for ordinal, deletes in map_reduce(by_position, history.added_at.__getitem__).items():
            for positions in deleted_positions(self._files, deletes, self._task.file):
                yield ordinal, positions
        yield from self._hits_by_key(by_equality, history)

    def _hits_by_key(self, deletes: Iterable[DataFile], history: DeleteHistory) -> Iterator[tuple[int, BitMap64]]:
        for alike, keys, rows, positions in self._key_chunks(deletes, self._source.sections):
            tables = deleted_keys(self._files, alike, keys, rows.schema)
            ordinals = np.repeat([history.added_at[delete] for delete in alike], list(map(len, tables)))
            matched, deleted_at = _first_matches(rows, pa.concat_tables(tables).combine_chunks(), ordinals)
            order = np.argsort(deleted_at)
            in_order = positions.take(matched[order])
            distinct, firsts, counts = np.unique(deleted_at[order], return_index=True, return_counts=True)
            for ordinal, first, count in zip(distinct.tolist(), firsts.tolist(), counts.tolist(), strict=True):
                yield ordinal, to_bitmap(in_order.slice(first, count))


def _first_matches(rows: pa.Table, deleted: pa.Table, ordinals: Ints) -> tuple[Ints, Ints]:
    """Return the numbers of the rows that equal some deleted keys, and for each the least of those keys' ordinals.

    >>> rows, deleted = pa.table({"0": [7, 8, 9]}), pa.table({"0": [9, 5, 9]})
    >>> [part.tolist() for part in _first_matches(rows, deleted, np.array([4, 1, 2]))]
    [[2], [2]]
    """
    matched = semi_join(rows, deleted).to_numpy()
    if not len(matched):
        return matched, matched
    matched_keys = rows.take(matched)
    matching = semi_join(deleted, matched_keys).to_numpy()
    order, lengths = equal_runs(pa.concat_tables([matched_keys, deleted.take(matching)]))
    both = np.append(np.full(len(matched), ordinals.max()), ordinals[matching])
    both[order] = np.minimum.reduceat(both[order], firsts_of(lengths)).repeat(lengths)
    return matched, both[: len(matched)]
