"""Reading byte ranges of data files: which sections to decode, and which of their rows are deleted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import constrained_batches, first, map_reduce, partition
from pyiceberg.manifest import DataFile
from pyiceberg.table import FileScanTask
from pyroaring import BitMap64

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import EVERY_POSITION, positions_of
from pyiceberg_planutil.core.tasks import FileSplit
from pyiceberg_planutil.errors import UnreadableFileError
from pyiceberg_planutil.expressions.predicates import EVERYTHING
from pyiceberg_planutil.reader.batches import joined
from pyiceberg_planutil.reader.candidates import candidates, rows_in
from pyiceberg_planutil.reader.equality import forgotten_columns, is_by_equality, key_table, matching_rows
from pyiceberg_planutil.reader.formats.base import FileRange, is_sparse, overlap, owned_range
from pyiceberg_planutil.reader.lineage import Lineage
from pyiceberg_planutil.reader.opening import SMALL_FILE, Opened, TableFiles
from pyiceberg_planutil.reader.positions import deleted_positions, load_small_delete_files, to_bitmap
from pyiceberg_planutil.reader.projection import Constants, Projection
from pyiceberg_planutil.reader.rows import Conversion, Decoded, alike_runs, converted
from pyiceberg_planutil.reader.selection import Keys, Selection

_KEY_CHUNK_BYTES = 64 * MIB
_GROUP_BYTES = 2 * MIB
_MOST_FAILURES_IN_A_ROW = 4
_FEWEST_PROBED_ROWS = 64_000
_MOST_LISTED_MATCHES = 256
_POSITION_BYTES = 16  # of a row whose keys are matched


def read_splits(
    files: TableFiles, selection: Selection, splits: Sequence[FileSplit], read: "type[SplitRead] | None" = None
) -> Iterator[pa.RecordBatch]:
    """Yield the live, matching rows. Those of several splits are joined into batches of a useful size."""
    decoded = _decoded(files, selection, splits, read or SplitRead)
    if len(splits) == 1:  # nothing is held back, so that a limit stops the decoding
        yield from converted([part] for part in decoded)
    else:
        yield from joined(converted(alike_runs(decoded, len(selection.arrow_schema))))


def read_by_file(
    files: TableFiles, selection: Selection, splits: Sequence[FileSplit]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield the same rows in batches that are each of one file, with its path."""
    for part in _decoded(files, selection, splits, SplitRead):
        for batch in converted([[part]]):
            yield part.path, batch


def _decoded(
    files: TableFiles, selection: Selection, splits: Iterable[FileSplit], kind: "type[SplitRead]"
) -> Iterator[Decoded]:
    """Open small files in groups, and take each step for a whole group before the next.

    Decoding drives all other code out of the processor's caches, so that the steps around it take over twice as long
    for one file at a time.
    """
    probes = Probes()
    with_tasks = ((split, split.task) for split in splits)
    for group in constrained_batches(with_tasks, _GROUP_BYTES, get_len=_room_in_a_group, strict=False):
        requests = [_request(files, selection, split, task) for split, task in group]
        with files.open_all(requests, selection.all_columns) as opened:
            tasks = (task for _, task in group)
            reads = [kind(files, selection, task, file, probes) for task, file in zip(tasks, opened, strict=True)]
            if len(reads) > 1:
                load_small_delete_files(files, (delete for read in reads for delete in read.delete_files))
            for read in reads:
                read.find_deleted_rows()
            for read in reads:
                yield from read.decoded()


def _room_in_a_group(split_and_task: tuple[FileSplit, FileScanTask]) -> int:
    """Return a small file's size. Any other keeps its handle open, so it fills a group by itself."""
    size = split_and_task[1].file.file_size_in_bytes
    return size if 0 < size <= SMALL_FILE else _GROUP_BYTES


def _request(files: TableFiles, selection: Selection, split: FileSplit, task: FileScanTask) -> FileRange:
    positions = positions_of(task)
    has_position_deletes = not all(map(is_by_equality, task.delete_files))
    numbered = selection.needs_positions or has_position_deletes or positions != EVERY_POSITION
    owned = owned_range(task.file, split.start, split.length)
    return FileRange(task.file, owned, files.identity(task.file), numbered, positions)


class Probes:
    """A probe decodes only the filter's columns of a row group. Probing stops once several in a row saved nothing."""

    def __init__(self) -> None:
        self._failures = 0

    @property
    def may_pay(self) -> bool:
        return self._failures < _MOST_FAILURES_IN_A_ROW

    def note(self, has_paid: bool) -> None:
        self._failures = 0 if has_paid else self._failures + 1


class _Sections(NamedTuple):
    """What to read of a split."""

    numbers: Sequence[int]
    must_filter: bool
    """Whether they may hold rows that fail the filter."""
    rows: BitMap64 | None = None
    """The rows that may pass it, unless any may."""


class SplitRead:
    """One split's read: the constructor chooses its sections, then `find_deleted_rows`, then `decoded`."""

    def __init__(
        self, files: TableFiles, selection: Selection, task: FileScanTask, opened: Opened, probes: Probes
    ) -> None:
        self._files = files
        self._selection = selection
        self._source, self._schema = opened
        self._task = task
        self._lineage = Lineage.of(task.file, selection.lineage_fields)
        with self._source.file.naming_errors:
            self._constants = self._file_constants()
            self._sections, self._must_filter, self._rows = self._sections_to_read(probes)
        self._deleted: BitMap64 | None = None
        self.delete_files = task.delete_files if self._sections else set()

    def find_deleted_rows(self) -> None:
        if self.delete_files:
            self._deleted = self._rows_hit_by(self.delete_files)

    def decoded(self) -> Iterator[Decoded]:
        if not self._sections:
            return
        with (naming := self._source.file.naming_errors):
            conversion = Conversion(self._selection, self._schema, self._constants, self._must_filter)
            wanted, path = self._source.positions, self._task.file.file_path
            for start, batch in self._source.batches(self._sections, conversion.needed, self._rows):
                stop = start + len(batch)
                if positions := overlap(range(start, stop), wanted):
                    is_whole = len(positions) == len(batch)
                    rows = batch if is_whole else batch.slice(positions.start - start, len(positions))
                    yield Decoded(rows, positions, self._deleted, conversion, path, naming, self._lineage)
                if stop >= wanted.stop:
                    return

    def _file_constants(self) -> Constants:
        return self._files.constants(self._task.file)

    def _sections_to_read(self, probes: Probes) -> _Sections:
        """Rule rows out by statistics and bloom filters, and then by a probe of the filter's columns."""
        source, row_filter = self._source, self._selection.row_filter
        if row_filter == EVERYTHING or not source.sections:
            return _Sections(source.sections, must_filter=False)
        keys = self._selection.filter_keys
        projection = self._schema.projection(keys.signature, keys.fields)

        sections, in_doubt, rows = candidates(source, row_filter, projection)
        if in_doubt and probes.may_pay and self._reads_more_than(projection.leaves):
            for section in source.prepare_probes(in_doubt, projection, rows, bool(self._task.delete_files)):
                rows = rows_in(source, sections) if rows is None else rows
                rows -= self._probe(section, projection, rows)
                probes.note(has_paid=not source.holding([section], rows) or source.skips_pages(section, rows))
        if rows is not None:
            sections = source.holding(sections, rows)
        return _Sections(sections, must_filter=not set(in_doubt).isdisjoint(sections), rows=rows)

    def _probe(self, section: int, projection: Projection, rows: BitMap64) -> BitMap64:
        """Return rows of a section that fail the filter. The probe stops once matches seem to be in every page."""
        conversion = Conversion(self._selection, self._schema, self._constants, must_filter=True)
        probed, matching = BitMap64(), BitMap64()
        for start, batch in self._source.batches([section], projection, rows):
            stop = start + len(batch)
            probed.add_range(start, stop)
            matching |= _true_positions(conversion.matches(batch), start)
            if matching and len(probed) >= _FEWEST_PROBED_ROWS and not is_sparse(matching, range(probed.min(), stop)):
                break
        return probed - matching

    def _rows_hit_by(self, delete_files: Iterable[DataFile]) -> BitMap64 | None:
        """Return the positions of the rows that some delete files remove."""
        deletes = sorted(delete_files, key=attrgetter("file_path"))
        by_position, by_equality = partition(is_by_equality, deletes)
        with self._source.file.naming_errors:
            found = [*deleted_positions(self._files, by_position, self._task.file), *self._equal_rows(by_equality)]
        return BitMap64.union(*found) if len(found) > 1 else first(found, None)

    def _equal_rows(self, deletes: Iterable[DataFile]) -> Iterator[BitMap64]:
        """Yield the positions of the rows that equality deletes remove."""
        for alike, keys, rows, positions in self._key_chunks(deletes, self._sections, self._rows):
            for matched in matching_rows(self._files, alike, keys, rows):
                yield to_bitmap(positions.take(matched))

    def _key_chunks(
        self, deletes: Iterable[DataFile], sections: Sequence[int], wanted: BitMap64 | None = None
    ) -> Iterator[tuple[list[DataFile], Keys, pa.Table, pa.Array]]:
        """Yield delete files that share their key columns, with those columns of some rows and the rows' positions."""
        by_key_columns = map_reduce(deletes, lambda delete: tuple(sorted(delete.equality_ids or ())))
        for field_ids, alike in by_key_columns.items():
            keys = self._keys_of(alike[0], field_ids)
            projection = self._schema.projection(keys.signature, keys.fields)
            for chunk in _chunks(self._source.batches(sections, projection, wanted)):
                projected = (projection.apply(batch, self._constants) for _, batch in chunk)
                rows = pa.concat_tables(key_table(keys.values(arrays)) for arrays in projected)
                positions = pa.concat_arrays([pa.arange(start, start + len(batch)) for start, batch in chunk])
                yield alike, keys, rows, positions

    def _keys_of(self, delete: DataFile, field_ids: Sequence[int]) -> Keys:
        if not field_ids:
            raise UnreadableFileError(delete.file_path, "its manifest entry names no equality fields")
        known = self._selection.columns
        if forgotten := [field_id for field_id in field_ids if field_id not in known]:
            return Keys(field_ids, {**known, **forgotten_columns(self._files, delete, forgotten)})
        return self._selection.keys(field_ids)

    def _reads_more_than(self, leaves: Mapping[int, Any]) -> bool:
        selected = self._schema.projection("selected", self._selection.stored_fields, self._selection.dictionaries)
        return any(leaf not in leaves for leaf in selected.leaves)


def _true_positions(mask: pa.Array, start: int) -> BitMap64:
    """Return where a mask that starts at a position is true, or if that is often, all from the first to the last."""
    found = pc.indices_nonzero(mask)
    if len(found) > _MOST_LISTED_MATCHES:
        return BitMap64(range(start + found[0].as_py(), start + found[-1].as_py() + 1))
    return BitMap64(start + index for index in found.to_pylist())


def _chunks(batches: Iterator[tuple[int, pa.RecordBatch]]) -> Iterator[tuple[tuple[int, pa.RecordBatch], ...]]:
    """Gather batches, because matching has a fixed cost for each set of keys."""

    def size_of(start_and_batch: tuple[int, pa.RecordBatch]) -> int:
        _, batch = start_and_batch
        return int(batch.nbytes) + _POSITION_BYTES * len(batch)

    return constrained_batches(batches, _KEY_CHUNK_BYTES, get_len=size_of, strict=False)
