"""Decoding a data file once, where several commits of one read have each deleted some of its rows."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import map_reduce
from pyroaring import BitMap64

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.changes.splits import ChangeRead, may_have_rows, taken, task_of
from pyiceberg_planutil.changes.tasks import ChangeScanTask
from pyiceberg_planutil.core.tasks import FileSplit
from pyiceberg_planutil.reader.batches import joined
from pyiceberg_planutil.reader.equality import is_by_equality
from pyiceberg_planutil.reader.formats.base import FileRange, owned_range
from pyiceberg_planutil.reader.opening import FileSchema, TableFiles
from pyiceberg_planutil.reader.positions import load_small_delete_files
from pyiceberg_planutil.reader.projection import Constants
from pyiceberg_planutil.reader.rows import Conversion, Decoded, alike_runs, converted, has_views
from pyiceberg_planutil.reader.selection import Selection
from pyiceberg_planutil.reader.splits import Probes, read_splits

KEPT_BYTES = 64 * MIB
"""The most that one read keeps for later commits. Past that, a file is decoded once for each commit."""


class _KeptRows(NamedTuple):
    """The rows that some tasks want of one range of a file."""

    hits: dict[int, BitMap64]
    """The positions that each task wants, by the task's `id`."""
    parts: list[tuple[Decoded, BitMap64]]
    """The rows of all the tasks, with their positions."""
    conversion: Callable[[Constants], Conversion]
    """Gives the conversion for some values of the change columns."""

    def of(self, task: ChangeScanTask) -> Iterator[Decoded]:
        for part, positions in self.parts:
            if hit := self.hits[id(task)] & positions:
                rows = taken(part.batch, np.searchsorted(positions.to_array(), hit.to_array()))
                conversion = self.conversion(task.change.by_field_id())
                yield part._replace(batch=rows, positions=range(len(rows)), conversion=conversion)


class _Revisited(NamedTuple):
    """A file of which several tasks want some rows."""

    tasks: list[ChangeScanTask]
    lock: Lock
    kept: dict[range, _KeptRows | None]
    """By the bytes that a split owns. None stands for rows that could not be kept."""


class Revisits:
    """Reads changes, on any threads. The first visit to a file of `splits` keeps the rows that the later ones want.

    The selection's filter must not look at the change columns, unless no `splits` are given.
    """

    def __init__(self, files: TableFiles, selection: Selection, splits: Iterable[FileSplit] = ()) -> None:
        self._files = files
        self._selection = selection
        tasks = {id(task): task for task in map(task_of, splits) if not task.is_whole_file}
        by_file = map_reduce(() if selection.needs_positions else tasks.values(), self._file_key)
        revisited = (_Revisited(of_file, Lock(), {}) for of_file in by_file.values() if len(of_file) > 1)
        self._by_task = {id(task): file for file in revisited for task in file.tasks}
        self._kept_bytes = 0
        self._bytes_lock = Lock()

    def read(self, splits: Sequence[FileSplit]) -> Generator[pa.RecordBatch, None, None]:
        """Yield the splits' changed rows, with the change columns. Carry-overs are among them."""
        runs = groupby(filter(may_have_rows, splits), key=lambda split: self._kept_of(split) is not None)
        batches = chain.from_iterable(self._read_run(list(run), is_kept) for is_kept, run in runs)
        yield from joined(batches) if self._by_task and len(splits) > 1 else batches

    def _read_run(self, splits: Sequence[FileSplit], is_kept: bool) -> Iterator[pa.RecordBatch]:
        if not is_kept:
            return read_splits(self._files, self._selection, splits, ChangeRead)
        parts = (part for split in splits if (kept := self._kept_of(split)) for part in kept.of(task_of(split)))
        return converted(alike_runs(parts, len(self._selection.arrow_schema)))

    def _file_key(self, task: ChangeScanTask) -> Hashable:
        return self._files.identity(task.file), task.file.spec_id, repr(task.file.partition)

    def _kept_of(self, split: FileSplit) -> _KeptRows | None:
        task = task_of(split)
        if (file := self._by_task.get(id(task))) is None:
            return None
        owned = owned_range(task.file, split.start, split.length)
        with file.lock:
            if owned not in file.kept:
                file.kept[owned] = self._visit(file.tasks, owned) if self._fits(0) else None
            return file.kept[owned]

    def _visit(self, tasks: Sequence[ChangeScanTask], owned: range) -> _KeptRows | None:
        request = FileRange(tasks[0].file, owned, self._files.identity(tasks[0].file), numbered=True)
        with self._files.open_all([request], self._selection.all_columns) as [opened]:
            return _FirstVisit(self._files, self._selection, tasks[0], opened, Probes()).keep(tasks, self._fits)

    def _fits(self, size: int) -> bool:
        """Count some more bytes as kept, and tell whether all fit."""
        with self._bytes_lock:
            self._kept_bytes += size
            return self._kept_bytes <= KEPT_BYTES


class _FirstVisit(ChangeRead):
    def keep(self, tasks: Sequence[ChangeScanTask], fits: Callable[[int], bool]) -> _KeptRows | None:
        """Decode the rows of all the tasks, or return None if they cannot be kept."""
        hits = self._hits_of(tasks) if self._sections else {}
        self._keep_only(BitMap64().union(*hits.values()))
        parts = []
        for part in super(ChangeRead, self).decoded():
            if has_views(part.batch.schema):
                return None
            if positions := self._hit & BitMap64(part.positions):
                parts.append((self._only(part, positions), positions))
                if not fits(parts[-1][0].batch.get_total_buffer_size()):
                    return None
        conversion = partial(_conversion, self._selection, self._schema, self._constants, self._must_filter)
        return _KeptRows(hits, parts, conversion)

    def _hits_of(self, tasks: Sequence[ChangeScanTask]) -> dict[int, BitMap64]:
        deletes = set().union(*{id(task.delete_files): task.delete_files for task in tasks}.values())
        load_small_delete_files(self._files, deletes)
        by_equality = frozenset(filter(is_by_equality, deletes))
        hit_by_keys = cache(self._hit_by)  # Most commits have the equality deletes of the one before.

        def hits(task: ChangeScanTask) -> BitMap64:
            if task.history:
                return self._rows_by_commit(task.history).get(task.change.ordinal, BitMap64())
            others = task.delete_files - task.cause
            rows = self._hit_by(task.cause) - self._hit_by(others - by_equality)
            return rows - hit_by_keys(by_equality & others) if rows else rows

        return {id(task): hits(task) for task in tasks}


def _conversion(
    selection: Selection, schema: FileSchema, constants: Constants, must_filter: bool, change: Constants
) -> Conversion:
    return Conversion(selection, schema, {**constants, **change}, must_filter)
