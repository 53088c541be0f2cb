"""Reading the rows that commits inserted and deleted."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyroaring import BitMap64

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.changes.carry_overs import without_carry_overs
from pyiceberg_planutil.changes.request import ChangeRequest
from pyiceberg_planutil.changes.tasks import DELETE, INSERT, ChangeScanTask
from pyiceberg_planutil.core.tasks import PIECE_BYTES, FileSplit
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.threads import Job, Pace, Unforgetting, in_order
from pyiceberg_planutil.reader.formats.base import arrow_layout
from pyiceberg_planutil.reader.opening import FileSchema, TableFiles
from pyiceberg_planutil.reader.projection import Constants
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.rows import Conversion, Decoded, converted, has_views
from pyiceberg_planutil.reader.scheduling import READ_AHEAD, first_rows, scheduled, total_length
from pyiceberg_planutil.reader.selection import Selection
from pyiceberg_planutil.reader.splits import SplitRead, read_splits

_READ_AHEAD_OF_A_SIDE = 16 * MIB


class WholeRows(NamedTuple):
    """What reads the columns that decide carry-overs. `TableFiles` keeps the projections of only one selection."""

    files: TableFiles
    selection: Selection


class ChangeReader(TaskReader):
    """Reads the tasks of a plan of changes, in commit order."""

    def __init__(self, request: ChangeRequest) -> None:
        super().__init__(request)
        self._whole_rows = WholeRows(
            TableFiles(request.metadata, request.schema, request.io),
            Selection.of(request.metadata, request.schema, request.compared, request.data_filter),
        )

    def batches(self, splits: Iterable[FileSplit], read_ahead: float = READ_AHEAD) -> Iterator[pa.RecordBatch]:
        return Unforgetting(self._limited(self._changes(splits, read_ahead)))

    def _limited(self, changes: Generator[pa.RecordBatch, None, None]) -> Generator[pa.RecordBatch, None, None]:
        if self._limit != 0:
            with closing(changes):
                yield from changes if self._limit is None else first_rows(changes, self._limit)

    def _changes(self, splits: Iterable[FileSplit], read_ahead: float) -> Generator[pa.RecordBatch, None, None]:
        selection, whole_rows = self._selection, self._whole_rows
        for is_compared, run in groupby(sorted(splits, key=_place), key=lambda split: bool(_task(split).comparison)):
            if is_compared:  # small comparisons run side by side, and a large one alone
                groups = (list(group) for _, group in groupby(run, key=_place))
                jobs = (Job(_compared(selection, whole_rows, group), total_length(group)) for group in groups)
                cores = pa.cpu_count()
                pace = Pace(1, cheap_jobs=cores, budget=cores * PIECE_BYTES, cheap_threads=cores, read_ahead=read_ahead)
                yield from in_order(jobs, pace, size_of=pa.RecordBatch.get_total_buffer_size)
            else:
                yield from scheduled(partial(_read, self._files, selection), run, self._limit, read_ahead)


def _task(split: FileSplit) -> ChangeScanTask:
    if not isinstance(task := split.task, ChangeScanTask):
        raise TypeError(f"The reader of a plan of changes takes only that plan's splits: {split!r}")
    return task


def _place(split: FileSplit) -> tuple[int, int]:
    task = _task(split)
    return task.change.ordinal, task.comparison.number if task.comparison else -1


def _compared(
    selection: Selection, whole_rows: WholeRows, splits: Sequence[FileSplit]
) -> Generator[pa.RecordBatch, None, None]:
    task = _task(splits[0])
    if task.comparison and len(splits) != task.comparison.files:
        raise ValueError(
            f"Carry-overs can be left out only if {task.comparison.files} splits of snapshot {task.change.snapshot_id}"
            f" are read together, and {len(splits)} were given. Read whole tasks, or plan with carry_overs=True."
        )

    def side(change_type: str) -> Generator[pa.RecordBatch, None, None]:
        own = (split for split in splits if _task(split).change.change_type == change_type)
        return scheduled(partial(_read, *whole_rows), own, None, _READ_AHEAD_OF_A_SIDE)

    # What is left is filtered and projected as if it were a file.
    schema = FileSchema(arrow_layout(schema_to_pyarrow(Schema(*whole_rows.selection.fields))))
    naming = naming_file(f"the changes of snapshot {task.change.snapshot_id}", whole_rows.files.io.properties)
    with closing(side(DELETE)) as deleted, closing(side(INSERT)) as inserted:
        for change_type, rows in without_carry_overs(deleted, inserted):
            constants = task.change._replace(change_type=change_type).by_field_id()
            conversion = Conversion(
                selection, schema, constants, selection.row_filter != whole_rows.selection.row_filter
            )
            yield from converted([[Decoded(rows, range(len(rows)), None, conversion, naming)]])


class _ChangeRead(SplitRead):
    """Adds the change columns, and where delete files are the cause of the change, keeps only the rows they hit."""

    _task: ChangeScanTask

    def _file_constants(self) -> Constants:
        return {**super()._file_constants(), **self._task.change.by_field_id()}

    def find_deleted_rows(self) -> None:
        if not self._task.cause:
            super().find_deleted_rows()
        elif self._sections:
            self._keep_only(self._rows_hit_by(self._task.cause) or BitMap64())
            if self._sections and (earlier := self._rows_hit_by(self.delete_files - self._task.cause)):
                self._keep_only(self._hit - earlier)

    def decoded(self) -> Iterator[Decoded]:
        if not self._task.cause:
            yield from super().decoded()
            return
        for part in super().decoded():
            if hit := self._hit & BitMap64(part.positions):
                yield _only(part, hit)

    def _keep_only(self, rows: BitMap64) -> None:
        self._hit, self._sections = rows, self._source.holding(self._sections, rows) if rows else ()
        self._end = min(self._end, rows.max() + 1 if rows else 0)


def _only(part: Decoded, positions: BitMap64) -> Decoded:
    if has_views(part.batch.schema) or not part.batch.num_columns:
        return part._replace(deleted=BitMap64(part.positions) - positions)
    rows = np.frombuffer(positions.to_array(), np.int64) - part.positions.start
    return part._replace(batch=part.batch.take(rows), positions=range(len(rows)))


_read = partial(read_splits, read=_ChangeRead)
