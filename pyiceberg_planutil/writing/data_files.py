"""Rows in, data files out, in any process. Compaction and the sinks all write through `DataFileWriter`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, chain
from typing import Any, cast
from uuid import UUID, uuid4

import pyarrow as pa
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import UnknownTransform
from pyiceberg.typedef import Record
from pyiceberg.types import NestedField, StructType

from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.catalogs import file_io
from pyiceberg_planutil.io.faults import redact
from pyiceberg_planutil.io.spill import spilling
from pyiceberg_planutil.io.storage import REMOTE_THREADS, is_local
from pyiceberg_planutil.io.threads import Job, Pace, in_order, on_this_thread
from pyiceberg_planutil.reader.selection import LINEAGE_COLUMNS
from pyiceberg_planutil.writing.checks import require_writable
from pyiceberg_planutil.writing.columns import Converter, GivenColumns
from pyiceberg_planutil.writing.moves import Moves
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.parquet import MOST_BUFFERED, ParquetFormat
from pyiceberg_planutil.writing.partitions import Partition, by_partition, folder_key
from pyiceberg_planutil.writing.rows import ArrowStream, GivenRows
from pyiceberg_planutil.writing.sizes import FileSizes
from pyiceberg_planutil.writing.sorting import sorted_rows

_MOST_LARGE_PARTITIONS_AT_ONCE = 4


class FileWriter:
    """Writes rows as data files of a table, for `append_once` to commit. It is picklable, and needs no catalog.

    It has the table's schema and partition spec as they were when it was made. Its pickle holds the table's storage
    credentials.
    """

    def __init__(self, table: Table) -> None:
        if not isinstance(table, Table):
            raise TypeError(f"Expected a pyiceberg Table, got {type(table).__name__}")
        require_writable(table)
        self._writer = DataFileWriter(table.metadata)
        self._io = file_io(table)

    def write(self, rows: ArrowStream) -> list[DataFile]:
        """Write any Arrow stream whose columns have the table's names. If that fails, the new files are removed."""
        schema = self._writer.schema
        with GivenRows(rows, schema) as given, NewFiles(self._io) as files:
            convert = GivenColumns(given, schema, schema.fields)
            return self._writer.write(map(convert, given), files)

    def __repr__(self) -> str:
        return f"FileWriter(columns={len(self._writer.schema.fields)})"


class DataFileWriter:
    """Writes batches that have a table's current schema, under its current partition spec."""

    def __init__(
        self,
        metadata: TableMetadata,
        sizes: FileSizes | None = None,
        *,
        sorts: bool = False,
        keeps_lineage: bool = False,
    ) -> None:
        """With `sorts`, files follow the table's sort order. With `keeps_lineage`, rows end in the lineage columns."""
        self.schema = Schema(*metadata.schema().fields, *LINEAGE_COLUMNS) if keeps_lineage else metadata.schema()
        self.spec = metadata.spec()
        self.sort_order = metadata.sort_order() if sorts and metadata.sort_order().fields else None
        if self.sort_order and any(isinstance(f.transform, UnknownTransform) for f in self.sort_order.fields):
            raise UnsupportedError("The table's sort order has an unknown transform")
        self._table_uuid = metadata.table_uuid
        self.locations = Locations(metadata)
        sizes = sizes or FileSizes.of(metadata.properties)
        self._format = ParquetFormat(self.schema, metadata.properties, sizes, metadata.sort_order())

    def write(
        self,
        batches: Iterable[pa.RecordBatch],
        files: NewFiles,
        partition: Partition | None = None,
        moves: Moves | None = None,
    ) -> list[DataFile]:
        """Write all the rows. `partition` is the one that they are all in, if that is known.

        The files hold the rows in the order in which they were given, or else `moves` learns where each has gone.
        """
        stored = self._as_stored(batches)
        if self.spec.is_unpartitioned():
            partition = (None,) * len(self.spec.fields)
        if partition is not None and self.sort_order is None:
            return list(self._write_partition(partition, stored, files))

        def written(partition: Partition, rows: Iterable[pa.RecordBatch], first_place: int) -> Iterator[DataFile]:
            if self.sort_order is not None:
                rows = sorted_rows(rows, self.sort_order, self._format.schema)
            return self._write_partition(partition, moves.noted(rows, first_place) if moves else rows, files)

        stored = moves.numbered(stored) if moves else stored
        if partition is not None:
            return list(written(partition, stored, 0))
        with spilling() as spill:
            divided = by_partition(stored, self.spec, self._format.schema, spill)
            first_places = accumulate((rows.record_count for rows in divided), initial=0)
            jobs = [
                Job(written(rows.partition, map(spill.pop, rows.batches), first_place), rows.size_bytes)
                for rows, first_place in zip(divided, first_places, strict=False)
            ]
            is_serial = len(jobs) <= 1 or self.sort_order is not None  # each sort takes memory of its own
            with closing(on_this_thread(jobs) if is_serial else in_order(jobs, self._pace())) as new_files:
                return list(new_files)

    def _as_stored(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        batches = filter(len, batches)
        if (first := next(batches, None)) is not None:
            convert = Converter(first.schema, self.schema, self._format.schema.fields)
            yield from map(convert, chain([first], batches))

    def _write_partition(
        self, partition: Partition, batches: Iterable[pa.RecordBatch], files: NewFiles
    ) -> Iterator[DataFile]:
        order = self.sort_order
        new_path = partial(self.locations.data_file, folder_key(self.spec, self.schema, partition), ".parquet")
        for facts in self._format.write(batches, files, new_path):
            sort_order_id = None if order is None else order.order_id
            file = content_file(self.spec.spec_id, partition, sort_order_id=sort_order_id, **facts)
            file.table_uuid = self._table_uuid
            yield file

    def _pace(self) -> Pace:
        """Small partitions wait mostly for an object store, so many are written at once."""
        cores = pa.cpu_count()
        threads = cores if self.locations.is_local else REMOTE_THREADS
        large = min(cores, _MOST_LARGE_PARTITIONS_AT_ONCE)
        return Pace(large, cheap_jobs=2 * threads, budget=MOST_BUFFERED, cheap_threads=threads)


class Locations:
    """Names new files as the table's `write.*` properties ask."""

    def __init__(self, metadata: TableMetadata) -> None:
        own = {name: value for name, value in metadata.properties.items() if name.startswith("write.")}
        self._provider = load_location_provider(metadata.location, own)
        self.is_local = is_local(self._provider.data_path)

    def data_file(self, partition: Any, suffix: str) -> str:
        return self._provider.new_data_location(f"{uuid4()}{suffix}", partition)

    def metadata_file(self, prefix: str, suffix: str) -> str:
        return self._provider.new_metadata_location(f"{prefix}{uuid4()}{suffix}")


class WrittenFile(DataFile):
    """A file that this library wrote. Its metrics list all its columns."""

    table_uuid: UUID | None = None
    """That of the table whose field ids a data file has."""


def content_file(spec_id: int, partition: Sequence[Any], **fields: Any) -> WrittenFile:
    """Make a `DataFile` with the fields of format v3. By default it is a Parquet file of data."""
    fields = {"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET} | fields
    file = cast(WrittenFile, WrittenFile.from_args(3, partition=Record(*partition), **fields))
    file.spec_id = spec_id
    return file


def is_of_another_table(file: DataFile, metadata: TableMetadata) -> bool:
    """Tell whether a `FileWriter` of another table wrote a file, whose field ids would mean other columns."""
    return isinstance(file, WrittenFile) and file.table_uuid != metadata.table_uuid


def check_required_columns(files: Iterable[DataFile], schema: Schema) -> None:
    """Refuse a new data file that lacks values of a required column. That may be newer than the file."""
    required = list(_never_null(schema.fields))
    for file in files:
        if file.content != DataFileContent.DATA:
            continue
        nulls = file.null_value_counts or {}
        lists_its_columns = isinstance(file, WrittenFile)  # Another writer's metrics may leave some out.
        for field in required:
            is_absent = lists_its_columns and field.field_id not in file.column_sizes
            if nulls.get(field.field_id) or (is_absent and field.initial_default is None):
                raise ValueError(
                    f"The table requires the column {schema.find_column_name(field.field_id)}, but the new file"
                    f" {redact(file.file_path, {})} lacks values for it. Write the rows again under the current schema"
                )


def _never_null(fields: Iterable[NestedField]) -> Iterator[NestedField]:
    """Yield the required primitive fields that are in no list, map or optional struct."""
    for field in fields:
        if field.required and isinstance(field.field_type, StructType):
            yield from _never_null(field.field_type.fields)
        elif field.required and field.field_type.is_primitive:
            yield field
