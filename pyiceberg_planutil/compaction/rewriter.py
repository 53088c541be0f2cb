"""`Rewriter`: a group of files in, new data files out, in any process."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any
from uuid import uuid4

import pyarrow as pa
from more_itertools import consume
from pyiceberg.io import FileIO, OutputFile
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionKey, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask
from pyiceberg.table.locations import load_location_provider
from pyiceberg.typedef import Record

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.compaction.groups import FileGroup, FileSizes, Partition
from pyiceberg_planutil.core.tasks import FileSplit
from pyiceberg_planutil.errors import PlanUtilError, RewriteError
from pyiceberg_planutil.io.faults import describe, redact, without_secrets
from pyiceberg_planutil.io.storage import threads_for, without_catalog_access
from pyiceberg_planutil.io.threads import Prefetch, map_in_order
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.writing.parquet import MOST_BUFFERED, ParquetFormat
from pyiceberg_planutil.writing.partitions import by_partition

logger = logging.getLogger(__name__)

_READ_AHEAD = 8 * MIB
_LONGEST_FOLDER_NAME = 255


@dataclass(frozen=True, repr=False, eq=False)
class RewriteResult:
    """What became of a group. Its files are no part of the table until the plan commits them."""

    group: FileGroup
    files: tuple[DataFile, ...]
    rows_read: int
    plan_id: str

    def __repr__(self) -> str:
        return f"RewriteResult(files={len(self.files)}, rows_read={self.rows_read})"


class Rewriter:
    """Rewrites the groups of one plan. It is small and picklable, and needs no catalog.

    Its pickle holds the table's `FileIO`, and so whatever credentials that has.
    """

    def __init__(self, request: ScanRequest, sizes: FileSizes) -> None:
        metadata = request.metadata
        self.plan_id = str(uuid4())
        self._io = request.io
        self._schema, self._spec = request.schema, metadata.spec()
        self._reader = TaskReader(request)
        self._format = ParquetFormat(request.schema, metadata.properties, sizes)
        own = {name: value for name, value in metadata.properties.items() if name.startswith("write.")}
        self._locations = load_location_provider(metadata.location, own)

    def rewrite(self, group: FileGroup, on_rows: Callable[[int], object] = lambda _: None) -> RewriteResult:
        """Write a group's live rows into new files. If that fails, it removes them.

        `on_rows` hears how many rows each batch has, and may raise to stop the work.
        """
        if not isinstance(group, FileGroup):
            raise TypeError(f"Expected one of the plan's groups, got {type(group).__name__}")
        made: list[str] = []
        rows_read = 0

        def counted(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            nonlocal rows_read
            for batch in batches:
                rows_read += len(batch)
                on_rows(len(batch))
                yield batch

        splits = (FileSplit(task, 0, max(task.file.file_size_in_bytes, 0)) for task in group.tasks)
        batches = self._reader.batches(splits, _READ_AHEAD)
        try:
            # Reading goes on while a row group is being written.
            with (
                closing(Prefetch(batches, pa.RecordBatch.get_total_buffer_size, MOST_BUFFERED // 2)) as ahead,
                writing(self._io),
            ):
                files = tuple(
                    self._data_file(partition, facts)
                    for partition, rows in self._partitioned(group, counted(ahead))
                    for facts in self._format.write(rows, partial(self._new_file, partition, made))
                )
            check_counts(result := RewriteResult(group, files, rows_read, self.plan_id))
        except BaseException:
            remove(self._io, made)
            raise
        return result

    def _partitioned(
        self, group: FileGroup, batches: Iterator[pa.RecordBatch]
    ) -> Iterable[tuple[Partition, Iterator[pa.RecordBatch]]]:
        known = group.partition_in(self._spec)
        return by_partition(batches, self._spec, self._schema) if known is None else [(known, batches)]

    def _new_file(self, partition: Partition, made: list[str]) -> OutputFile:
        key = _KnownKey(self._spec, self._schema, partition)
        made.append(self._locations.new_data_location(f"{uuid4()}.parquet", key if key.names_folders() else None))
        return self._io.new_output(made[-1])

    def _data_file(self, partition: Partition, facts: dict[str, Any]) -> DataFile:
        file = DataFile.from_args(
            content=DataFileContent.DATA, file_format=FileFormat.PARQUET, partition=Record(*partition), **facts
        )
        file.spec_id = self._spec.spec_id
        return file

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_io": without_catalog_access(self._io)}

    def __repr__(self) -> str:
        return f"Rewriter(columns={len(self._reader.schema)})"


class _KnownKey(PartitionKey):
    """pyiceberg's own key works its values out again, and refuses a spec with two fields of one column."""

    def __init__(self, spec: PartitionSpec, schema: Schema, values: Partition) -> None:
        super().__init__([], spec, schema)
        vars(self)["partition"] = Record(*values)

    def names_folders(self) -> bool:
        """Folders are only for people. A value that cannot name one, such as a long text, does without."""
        with suppress(OverflowError, ValueError):
            return 0 < max(map(len, self.to_path().split("/"))) <= _LONGEST_FOLDER_NAME
        return False


def check_counts(result: RewriteResult) -> None:
    """Raise unless the rows written are the rows read, and those are as many as the manifests allow."""
    tasks, read = result.group.tasks, result.rows_read
    if (written := sum(file.record_count for file in result.files)) != read:
        raise RewriteError(f"A group's new files hold {written:,} rows, but {read:,} were read")
    least = sum(map(_fewest_rows, tasks))
    most = sum(task.file.record_count if task.file.record_count > 0 else inf for task in tasks)  # some record none
    if not least <= read <= most:
        limit = f"no fewer than {least:,}" if read < least else f"no more than {most:,}"
        raise RewriteError(
            f"Read {read:,} rows from the group that starts with {redact(tasks[0].file.file_path, {})}, but its"
            f" manifests allow {limit}: a file is not the one that was committed, or its record count is wrong"
        )


def _fewest_rows(task: FileScanTask) -> int:
    if any(d.content != DataFileContent.POSITION_DELETES or d.record_count <= 0 for d in task.delete_files):
        return 0
    return max(task.file.record_count - sum(delete.record_count for delete in task.delete_files), 0)


@contextmanager
def writing(io: FileIO) -> Iterator[None]:
    """Raise any failure of the block as a `RewriteError` that holds no credential."""
    try:
        yield
    except PlanUtilError:
        raise
    except Exception as error:
        cause = without_secrets(error, io.properties)
        raise RewriteError(f"Cannot write the new files: {describe(cause)}") from cause


def remove(io: FileIO, paths: Iterable[str]) -> None:
    """Remove files that no snapshot names. One that stays does no harm, so a failure is only logged."""

    def remove_one(path: str) -> None:
        try:
            io.delete(path)
        except FileNotFoundError:
            pass
        except Exception as error:
            logger.warning("%s", redact(f"Could not remove the unused file {path}: {describe(error)}", io.properties))

    if paths := list(paths):
        consume(map_in_order(remove_one, paths, threads_for(paths[0])))
