"""Reading a plan of changes: in commit order, and without carry-overs where the plan says to compare files."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby

import pyarrow as pa
from more_itertools import partition
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.changes.alignment import Batches, Chunk, RemovedFiles, aligned
from pyiceberg_planutil.changes.carry_overs import without_carry_overs
from pyiceberg_planutil.changes.comparison import Equality
from pyiceberg_planutil.changes.request import ChangeRequest
from pyiceberg_planutil.changes.revisits import Revisits
from pyiceberg_planutil.changes.splits import may_have_rows, task_of
from pyiceberg_planutil.changes.tasks import DELETE
from pyiceberg_planutil.core.files import v3_field
from pyiceberg_planutil.core.tasks import FileSplit
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.storage import threads_for
from pyiceberg_planutil.io.threads import Job, Pace, Unforgetting, in_order
from pyiceberg_planutil.reader.batches import BATCH_ROWS
from pyiceberg_planutil.reader.formats.base import arrow_layout
from pyiceberg_planutil.reader.opening import FileSchema, TableFiles
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.rows import Conversion, Decoded, converted
from pyiceberg_planutil.reader.scheduling import READ_AHEAD, first_rows, scheduled, total_length
from pyiceberg_planutil.reader.selection import Selection

_READ_AHEAD_OF_A_SIDE = 16 * MIB
_SMALL_COMPARISON = 64 * MIB


class ChangeReader(TaskReader):
    """Reads the tasks of a plan of changes, in commit order."""

    def __init__(self, request: ChangeRequest) -> None:
        super().__init__(request)
        self._comparer = _Comparer(request, self._selection)
        self._filters_changes = request.row_filter != request.data_filter

    def batches(self, splits: Iterable[FileSplit], read_ahead: float = READ_AHEAD) -> Iterator[pa.RecordBatch]:
        return Unforgetting(self._limited(self._changes(splits, read_ahead)))

    def _limited(self, changes: Batches) -> Batches:
        if self._limit != 0:
            with closing(changes):
                yield from changes if self._limit is None else first_rows(changes, self._limit)

    def _changes(self, splits: Iterable[FileSplit], read_ahead: float) -> Batches:
        in_commit_order = sorted(splits, key=_place)
        loose, compared = partition(_is_compared, in_commit_order)
        selected = Revisits(self._files, self._selection, () if self._filters_changes else loose)
        whole_rows = self._comparer.revisits(compared)
        for is_compared, run in groupby(in_commit_order, key=_is_compared):
            if is_compared:
                yield from self._compared(run, whole_rows, read_ahead)
            else:
                yield from scheduled(selected.read, run, self._limit, read_ahead)

    def _compared(self, splits: Iterable[FileSplit], source: Revisits, read_ahead: float) -> Batches:
        """Run small comparisons side by side. A large one runs alone, and has threads of its own."""
        groups = (list(group) for _, group in groupby(splits, key=_place))
        jobs = (Job(self._comparer.changes(group, source), cost=total_length(group)) for group in groups)
        cores = pa.cpu_count()
        pace = Pace(1, cheap_jobs=cores, budget=cores * _SMALL_COMPARISON, cheap_threads=cores, read_ahead=read_ahead)
        return in_order(jobs, pace, size_of=pa.RecordBatch.get_total_buffer_size)


def _is_compared(split: FileSplit) -> bool:
    return task_of(split).comparison is not None


def _place(split: FileSplit) -> tuple[int, int]:
    task = task_of(split)
    return task.change.ordinal, task.comparison.number if task.comparison else -1


class _Comparer:
    """Reads all the columns that decide carry-overs, and gives the selected columns of the rows that are none."""

    def __init__(self, request: ChangeRequest, selection: Selection) -> None:
        self._selection = selection
        # `TableFiles` keeps the projections of only one selection.
        self._files = TableFiles(request.metadata, request.schema, request.io)
        columns = Schema(*request.compared.fields, *request.compared_lineage)
        self._whole_rows = Selection.of(request.metadata, request.schema, columns, request.data_filter)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_layout"}

    def revisits(self, splits: Iterable[FileSplit]) -> Revisits:
        """Return what reads the compared columns, for all the comparisons of one read."""
        return Revisits(self._files, self._whole_rows, splits)

    def changes(self, splits: Sequence[FileSplit], source: Revisits) -> Batches:
        """Yield the changes of all the splits of one `Comparison`."""
        task = task_of(splits[0])
        if task.comparison and len(splits) != task.comparison.files:
            raise ValueError(
                f"Carry-overs can be left out only if {task.comparison.files} splits of snapshot"
                f" {task.change.snapshot_id} are read together, and {len(splits)} were given. Read whole tasks, or plan"
                " with carry_overs=True."
            )
        splits = list(filter(may_have_rows, splits))
        equality = self._equality(splits)
        must_filter = self._selection.row_filter != self._whole_rows.row_filter
        name = f"the changes of snapshot {task.change.snapshot_id}"
        naming = naming_file(name, self._files.io.properties)
        chunks = _chunks(source, splits, equality)
        most_rows = sum(task_of(split).file.record_count for split in splits)
        with closing(chunks), closing(without_carry_overs(chunks, equality, most_rows)) as left:
            for change_type, rows in left:
                constants = task.change._replace(change_type=change_type).by_field_id()
                conversion = Conversion(self._selection, self._layout, constants, must_filter)
                yield from converted([[Decoded(rows, range(len(rows)), None, conversion, name, naming)]])

    @cached_property
    def _layout(self) -> FileSchema:
        """The rows that are left are filtered and projected as if they were a file with this layout."""
        return FileSchema(arrow_layout(schema_to_pyarrow(Schema(*self._whole_rows.stored_fields))))

    def _equality(self, splits: Sequence[FileSplit]) -> Equality:
        """Lineage counts only if all rows have it: the first commit in format v3 gives ids to rows that it copies."""
        lineage_columns = len(self._whole_rows.lineage_fields)
        if lineage_columns and any(v3_field(task_of(split).file, "first_row_id") is None for split in splits):
            return Equality(ignored_columns=lineage_columns)
        return Equality()


def _chunks(source: Revisits, splits: Sequence[FileSplit], equality: Equality) -> Generator[Chunk, None, None]:
    deleted = [split for split in splits if task_of(split).change.change_type == DELETE]
    inserted = [split for split in splits if task_of(split).change.change_type != DELETE]
    removed = [split for split in deleted if task_of(split).is_whole_file]
    order_matters = len(removed) > 1 and sum(task_of(split).file.record_count for split in removed) > BATCH_ROWS
    if order_matters:
        deleted = [split for split in deleted if not task_of(split).is_whole_file]
    read = partial(scheduled, source.read, limit=None, read_ahead=_READ_AHEAD_OF_A_SIDE)
    waiting = RemovedFiles(removed if order_matters else [], read, partial(_first_batches, source), equality)
    return aligned(read(deleted), waiting, read(inserted), equality)


def _first_batches(source: Revisits, splits: Sequence[FileSplit]) -> Iterator[pa.RecordBatch | None]:
    def first_batch(split: FileSplit) -> Iterator[pa.RecordBatch | None]:
        with closing(source.read([split])) as batches:
            first = next(filter(len, batches), None)
        yield first

    threads = threads_for(splits[0].path)
    pace = Pace(pa.cpu_count(), cheap_jobs=threads, cheap_threads=threads, budget=_SMALL_COMPARISON)
    return in_order((Job(first_batch(split), cost=split.length) for split in splits), pace)
