"""`TaskReader`: tasks in, Arrow batches out, in any process."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import pyarrow as pa
from more_itertools import constrained_batches, peekable
from pyiceberg.table import BaseScan

from pyiceberg_planutil.core.arguments import MIB
from pyiceberg_planutil.core.ranges import usable_offsets
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit, checked_splits, new_split
from pyiceberg_planutil.files.storage import REMOTE_THREADS, is_local
from pyiceberg_planutil.files.threads import Job, Pace, in_order
from pyiceberg_planutil.reading.batches import joined
from pyiceberg_planutil.reading.opening import TableFiles
from pyiceberg_planutil.reading.request import ScanRequest
from pyiceberg_planutil.reading.selection import Selection
from pyiceberg_planutil.reading.splits import read_split

# A thread's job is about this many bytes of a file, or a run of small local files.
_JOB_BYTES = 16 * MIB
_LOCAL_FILES_IN_A_JOB = 16
# How much decoded data a job may hold for a consumer that is not ready, and how much all jobs may fetch.
_READ_AHEAD = 64 * MIB
_FETCH_BUDGET = 128 * MIB


class TaskReader:
    """Reads tasks into Arrow. It is small and picklable, and needs no catalog.

    Get one from `ScanPlan.reader` or `TaskReader.for_scan`. Its pickle holds the table's `FileIO`, and so whatever
    credentials that has.
    """

    def __init__(self, files: TableFiles, selection: Selection, limit: int | None) -> None:
        self._files = files
        self._selection = selection
        self._limit = limit

    @classmethod
    def for_scan(cls, scan: BaseScan) -> "TaskReader":
        """Return a reader that applies a scan's columns, filter and limit to tasks from the pure functions."""
        return cls.for_request(ScanRequest.of(scan))

    @classmethod
    def for_request(cls, request: ScanRequest) -> "TaskReader":
        selection = Selection.of(request.metadata, request.schema, request.selected, request.row_filter.whole)
        return cls(TableFiles(request.metadata, request.io), selection, request.limit)

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of every batch."""
        return self._selection.arrow_schema

    def read(self, task: CombinedFileScanTask | FileSplit) -> pa.RecordBatchReader:
        """Stream the live, matching rows of a task or of one split, up to the scan's limit."""
        return self.read_splits(checked_splits(task.splits if isinstance(task, CombinedFileScanTask) else [task]))

    def read_splits(self, splits: Iterable[FileSplit], read_ahead: float = _READ_AHEAD) -> pa.RecordBatchReader:
        """Stream splits in order, on `pyarrow.cpu_count()` threads, and on more while they wait for the network."""
        return pa.RecordBatchReader.from_batches(self.schema, _Unforgetting(self._batches(splits, read_ahead)))

    def _batches(self, splits: Iterable[FileSplit], read_ahead: float) -> Iterator[pa.RecordBatch]:
        pieces = peekable(piece for split in splits for piece in _cut(split))
        if not pieces or self._limit == 0:
            return
        local, cores = is_local(pieces.peek().path), pa.cpu_count()
        most_files = _LOCAL_FILES_IN_A_JOB if local and self._limit is None else 1
        runs = constrained_batches(pieces, _JOB_BYTES, most_files, get_len=lambda piece: piece.length, strict=False)
        jobs = peekable(Job(self._read_run(run), cost=sum(piece.length for piece in run)) for run in runs)
        if not jobs[1:2] or (local and (cores == 1 or self._limit is not None)):
            batches = (batch for job in jobs for batch in job.results)
        else:
            pace = Pace(cores + cores // 4, 0 if local else REMOTE_THREADS, _FETCH_BUDGET, read_ahead)
            batches = in_order(jobs, pace, size_of=pa.RecordBatch.get_total_buffer_size)
        with closing(batches):
            yield from batches if self._limit is None else _first_rows(batches, self._limit)

    def _read_run(self, pieces: Sequence[FileSplit]) -> Iterator[pa.RecordBatch]:
        batches = (batch for piece in pieces for batch in read_split(self._files, self._selection, piece))
        return joined(batches) if len(pieces) > 1 else batches

    def __repr__(self) -> str:
        return f"TaskReader(columns={len(self.schema)})"


class _Unforgetting(Iterator[pa.RecordBatch]):
    """Raises again after an error. A generator would seem to have ended, and a retry would get a short read."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._ending: BaseException | None = None

    def __next__(self) -> pa.RecordBatch:
        if self._ending:
            raise self._ending
        try:
            return next(self._batches)
        except BaseException as ending:
            self._ending = None if isinstance(ending, StopIteration) else ending
            raise


def _cut(split: FileSplit) -> Iterator[FileSplit]:
    """Cut a large split into pieces of about `_JOB_BYTES`, at the file's offsets if it has some."""
    start, end = split.start, split.start + split.length
    if split.length >= 2 * _JOB_BYTES:
        step = max(_JOB_BYTES, split.length // 1024)
        for offset in usable_offsets(split.planned) or range(start, end, step):
            if start + _JOB_BYTES <= offset < end:
                yield new_split((split.planned, start, offset - start, 0))
                start = offset
    yield new_split((split.planned, start, end - start, 0))


def _first_rows(batches: Iterable[pa.RecordBatch], limit: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch.slice(0, min(limit, len(batch)))
        limit -= len(batch)
        if limit <= 0:
            return
