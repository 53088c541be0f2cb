"""`TaskReader`: tasks in, Arrow batches out, in any process."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import starmap

import pyarrow as pa
from pyiceberg.table import BaseScan

from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit, checked_splits
from pyiceberg_planutil.expressions.predicates import EVERYTHING
from pyiceberg_planutil.expressions.rounding import check_pyiceberg_keeps_matches
from pyiceberg_planutil.io.threads import Unforgetting
from pyiceberg_planutil.reader.candidates import splits_that_may_match
from pyiceberg_planutil.reader.opening import TableFiles
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.scheduling import READ_AHEAD, scheduled
from pyiceberg_planutil.reader.selection import Selection
from pyiceberg_planutil.reader.splits import read_by_file, read_splits


class TaskReader:
    """Reads tasks into Arrow. It is small and picklable, and needs no catalog.

    Get one from `ScanPlan.reader` or `TaskReader.for_scan`. Its pickle holds the table's `FileIO`, and so whatever
    credentials that has.
    """

    def __init__(self, request: ScanRequest) -> None:
        self._files = TableFiles(request.metadata, request.schema, request.io)
        self._selection = Selection.of(request.metadata, request.schema, request.selected, request.row_filter)
        self._limit = request.limit

    @classmethod
    def for_scan(cls, scan: BaseScan) -> "TaskReader":
        """Return a reader that applies a scan's columns, filter and limit to tasks from the pure functions.

        Those tasks usually come from `scan.plan_files()`, so a filter that pyiceberg takes too narrowly is an error.
        """
        request = ScanRequest.of(scan)
        check_pyiceberg_keeps_matches(scan.row_filter, request.schema, scan.case_sensitive)
        return cls(request)

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of every batch."""
        return self._selection.arrow_schema

    def read(self, task: CombinedFileScanTask | FileSplit) -> pa.RecordBatchReader:
        """Stream the live, matching rows of a task or of one split, up to the scan's limit."""
        return self.read_splits(checked_splits(task.splits if isinstance(task, CombinedFileScanTask) else [task]))

    def read_splits(self, splits: Iterable[FileSplit]) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, self.batches(splits))

    def batches(self, splits: Iterable[FileSplit], read_ahead: float = READ_AHEAD) -> Iterator[pa.RecordBatch]:
        """Stream splits in order, on `pyarrow.cpu_count()` threads, and on more while they wait for the network."""
        return self._scheduled(partial(read_splits, self._files, self._selection), splits, read_ahead)

    def keeping_dictionaries(self, names: Container[str]) -> "TaskReader":
        """Return a reader whose `batches` may have some columns of text or bytes encoded, as their files have."""
        field_ids = frozenset(field.field_id for field in self._selection.fields if field.name in names)
        if not field_ids:
            return self
        reader = copy(self)
        reader._selection = replace(self._selection, dictionaries=field_ids)
        return reader

    def mapped(
        self, function: Callable[[str, pa.RecordBatch], pa.RecordBatch], splits: Iterable[FileSplit]
    ) -> Iterator[pa.RecordBatch]:
        """Stream what a function makes of each batch and its file's path. It runs on the threads that read."""
        return self._scheduled(
            lambda run: starmap(function, read_by_file(self._files, self._selection, run)), splits, READ_AHEAD
        )

    def _scheduled(
        self,
        read_run: Callable[[Sequence[FileSplit]], Iterator[pa.RecordBatch]],
        splits: Iterable[FileSplit],
        read_ahead: float,
    ) -> Iterator[pa.RecordBatch]:
        files, selection = self._files, self._selection
        screen = None if selection.row_filter == EVERYTHING else partial(splits_that_may_match, files, selection)
        return Unforgetting(scheduled(read_run, splits, self._limit, read_ahead, screen=screen))

    def __repr__(self) -> str:
        return f"TaskReader(columns={len(self.schema)})"
