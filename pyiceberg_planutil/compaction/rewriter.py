"""`Rewriter`: a group of files in, new data files out, in any process."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from math import inf

import pyarrow as pa
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import FileScanTask

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.compaction.budget import SortTurn
from pyiceberg_planutil.compaction.groups import FileGroup
from pyiceberg_planutil.compaction.places import NotingReader, RowMap, store_places
from pyiceberg_planutil.errors import RewriteError
from pyiceberg_planutil.expressions.predicates import EVERYTHING
from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.io.spill import spilling
from pyiceberg_planutil.io.threads import Prefetch
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.writing.data_files import DataFileWriter
from pyiceberg_planutil.writing.moves import Moves
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.parquet import MOST_BUFFERED
from pyiceberg_planutil.writing.sizes import FileSizes

_MOVES_IN_MEMORY = 16 * MIB


@dataclass(frozen=True, repr=False, eq=False)
class RewriteResult:
    """What became of a group. Its files are no part of the table until the plan commits them."""

    group: FileGroup
    files: tuple[DataFile, ...]
    rows_read: int
    plan_id: str
    row_map: RowMap
    """Where each row has gone, for the deletes that arrive before the commit."""

    @property
    def paths(self) -> list[str]:
        """All that the rewrite has left in the table's storage."""
        return [*(file.file_path for file in self.files), *self.row_map.paths]

    def __repr__(self) -> str:
        return f"RewriteResult(files={len(self.files)}, rows_read={self.rows_read})"


class Rewriter:
    """Rewrites the groups of one plan. It is small and picklable, and needs no catalog.

    Its pickle holds the table's `FileIO`, and so whatever credentials that has.
    """

    def __init__(self, request: ScanRequest, sizes: FileSizes, plan_id: str) -> None:
        self.plan_id = plan_id
        self._io = request.io
        keeps_lineage = request.metadata.format_version >= 3
        self._writer = DataFileWriter(request.metadata, sizes, sorts=True, keeps_lineage=keeps_lineage)
        self._reader = NotingReader(replace(request, selected=self._writer.schema, row_filter=EVERYTHING))

    def rewrite(self, group: FileGroup, on_rows: Callable[[int], object] = lambda _: None) -> RewriteResult:
        """Write a group's live rows into new files. If that fails, it removes them.

        `on_rows` hears how many rows each batch has, and may raise to stop the work.
        """
        if not isinstance(group, FileGroup):
            raise TypeError(f"Expected one of the plan's groups, got {type(group).__name__}")
        with NewFiles(self._io) as files:
            return self.rewrite_into(files, group, on_rows)

    def rewrite_into(self, files: NewFiles, group: FileGroup, on_rows: Callable[[int], object]) -> RewriteResult:
        rows_read = 0

        def counted(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            nonlocal rows_read
            for batch in batches:
                rows_read += len(batch)
                on_rows(len(batch))
                yield batch

        row_map = RowMap.empty(group.tasks)
        with self._reading(group, row_map) as batches, spilling(_MOVES_IN_MEMORY) as spill:
            moves = Moves(spill, _most_rows(group))
            written = self._writer.write(counted(batches), files, group.partition_in(self._writer.spec), moves)
            places = store_places(moves, files, self._writer.locations)
        result = RewriteResult(group, tuple(written), rows_read, self.plan_id, row_map._replace(places=places))
        check_counts(result)
        return result

    @contextmanager
    def _reading(self, group: FileGroup, row_map: RowMap) -> Iterator[Iterable[pa.RecordBatch]]:
        batches = self._reader.noted_batches(group.tasks, row_map)
        if self._writer.sort_order is None:  # Reading goes on while a row group is being written.
            with closing(Prefetch(batches, pa.RecordBatch.get_total_buffer_size, MOST_BUFFERED // 2)) as ahead:
                yield ahead
        else:
            with SortTurn(group.size_bytes) as turn, closing(batches):
                yield turn.paced(batches)

    def __repr__(self) -> str:
        return f"Rewriter(columns={len(self._reader.schema)})"


def check_counts(result: RewriteResult) -> None:
    """Raise unless the rows written are the rows read, and those are as many as the manifests allow."""
    tasks, read = result.group.tasks, result.rows_read
    if (written := sum(file.record_count for file in result.files)) != read:
        raise RewriteError(f"A group's new files hold {written:,} rows, but {read:,} were read")
    if (mapped := sum(map(len, result.row_map.read.values()))) != read:
        raise RewriteError(f"A rewrite noted the positions of {mapped:,} rows, but {read:,} were read")
    least, most = sum(map(_fewest_rows, tasks)), _most_rows(result.group)
    if not least <= read <= most:
        limit = f"no fewer than {least:,}" if read < least else f"no more than {most:,}"
        raise RewriteError(
            f"Read {read:,} rows from the group that starts with {redact(tasks[0].file.file_path, {})}, but its"
            f" manifests allow {limit}: a file is not the one that was committed, or its record count is wrong"
        )


def _most_rows(group: FileGroup) -> float:
    """Some writers record no count."""
    return sum(task.file.record_count if task.file.record_count > 0 else inf for task in group.tasks)


def _fewest_rows(task: FileScanTask) -> int:
    if any(d.content != DataFileContent.POSITION_DELETES or d.record_count <= 0 for d in task.delete_files):
        return 0
    return max(task.file.record_count - sum(delete.record_count for delete in task.delete_files), 0)
