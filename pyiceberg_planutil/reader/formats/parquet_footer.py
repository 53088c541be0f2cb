"""The footer of a Parquet file."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.row_groups import RowGroups
from pyiceberg_planutil.io.storage import OpenFile, arrow_file
from pyiceberg_planutil.reader.formats.thrift import Struct, next_long_field, read_struct

Span: TypeAlias = tuple[int, int]
"""The start and the end of some bytes."""

_MEMORY_A_STORED_BYTE = 9
_TRAILER_BYTES = 8  # the footer's length and the magic bytes
_WORK_OF_A_VALUE = 2
_PARQUET_MR_BEFORE_1_3 = re.compile(r"parquet-mr(?!-trino| version (1\.([3-9]|\d\d)|[2-9]))")
_PARQUET_MR_OR_ARROW_FROM_12 = re.compile(r"parquet-mr version|parquet-cpp-arrow version (?!(\d|1[01])\.)")


class Footer:
    """A parsed footer, with accessors that raise where PyArrow's own would abort the process."""

    def __init__(self, metadata: pq.FileMetaData, file_size: int) -> None:
        self.metadata = metadata
        self.schema = pq.ParquetSchema(metadata)  # `metadata.schema` would leave a cycle for the collector
        self.memory = _MEMORY_A_STORED_BYTE * metadata.serialized_size
        self.groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.first_rows = [0, *accumulate(group.num_rows for group in self.groups)]
        self._file_size = file_size
        self._vetted = False
        self._stored: bytes | None = None
        self._last_found = 0

    def chunk(self, group: int, leaf: int) -> pq.ColumnChunkMetaData:
        if not self._vetted:
            self._vet()
        return self.groups[group].column(leaf)

    def statistics(self, group: int, leaf: int) -> pq.Statistics | None:
        chunk, column = self.chunk(group, leaf), self.schema.column(leaf)
        if chunk.physical_type != column.physical_type:  # PyArrow would abort the process
            raise ValueError(f"its column {column.path} is {column.physical_type}, but a chunk of it is not")
        return chunk.statistics

    def uncompressed_bytes(self, group: int, leaves: Iterable[int]) -> int:
        return sum(self.chunk(group, leaf).total_uncompressed_size for leaf in leaves)

    def work(self, group: int, leaf: int | None = None) -> int:
        """Return what decoding a row group, or one chunk, costs in bytes. Even a value stored in a bit costs some."""
        if leaf is None:
            size, values = self.groups[group].total_byte_size, self.groups[group].num_rows * len(self.schema)
        else:
            chunk = self.chunk(group, leaf)
            size, values = chunk.total_uncompressed_size, chunk.num_values
        return int(size + _WORK_OF_A_VALUE * values)

    def rows_of(self, group: int) -> range:
        return range(self.first_rows[group], self.first_rows[group + 1])

    @cached_property
    def has_exact_chunk_sizes(self) -> bool:
        """Early releases of parquet-mr left the header of a dictionary page out of a chunk's size (PARQUET-816)."""
        return not _PARQUET_MR_BEFORE_1_3.match(self.metadata.created_by or "")

    @cached_property
    def has_trusted_page_headers(self) -> bool:
        """Few readers use the bounds in page headers, so only those of writers that are known to be right count.

        Before release 12, Arrow gave one page the bounds of a whole dictionary array (GH-34106).
        """
        return bool(_PARQUET_MR_OR_ARROW_FROM_12.match(self.metadata.created_by or ""))

    def index_spans(self, file: OpenFile, group: int, leaf: int) -> tuple[Span | None, Span | None]:
        """Return where a chunk's offset index and its column index lie, which PyArrow does not tell.

        Parsing a whole footer in Python would take longer than reading a page. So the chunk is found by the bytes of
        its size (field 7 of `ColumnMetaData`) and its offset (field 9), and only the rest of it is parsed.
        """
        if self._stored is None:
            end = file.size - _TRAILER_BYTES
            self._stored = file.read(max(end - self.metadata.serialized_size, 0), end).to_pybytes()
        stored, chunk = self._stored, self.chunk(group, leaf)
        mark = next_long_field(chunk.total_compressed_size, 1) + next_long_field(chunk.data_page_offset, 2)
        if (at := stored.find(mark, self._last_found)) < 0 and (at := stored.find(mark)) < 0:
            return None, None
        self._last_found = at  # chunks are mostly asked for in their order
        _, at = read_struct(stored, at + len(mark), field_id=9)
        column_chunk, _ = read_struct(stored, at, field_id=3)
        return self._span_in(column_chunk, 4, 5), self._span_in(column_chunk, 6, 7)

    def _span_in(self, fields: Struct, offset_id: int, length_id: int) -> Span | None:
        match fields.get(offset_id), fields.get(length_id):
            case int(offset), int(length) if 0 < offset < offset + length <= self._file_size:
                return offset, offset + length
        return None

    def groups_holding(self, positions: range) -> list[int]:
        """Return the row groups that hold any of some rows."""
        first = bisect_right(self.first_rows, positions.start) - 1
        end = min(bisect_left(self.first_rows, positions.stop), len(self.groups))
        return [group for group in range(first, end) if self.groups[group].num_rows] if positions else []

    @cached_property
    def row_groups(self) -> RowGroups:
        numbers = self._groups_with_rows()
        rows = [self.groups[group].num_rows for group in numbers]
        return RowGroups(list(map(self._span, numbers)), rows, self._file_size)

    def _span(self, group: int) -> Span:
        start, _ = span(self.chunk(group, 0))
        _, end = span(self.chunk(group, self.metadata.num_columns - 1))
        return start, end

    def _groups_with_rows(self) -> list[int]:
        return [index for index, group in enumerate(self.groups) if group.num_rows]

    def _vet(self) -> None:
        """Raise if any column chunk's metadata is damaged. PyArrow's own accessor would abort the process.

        A pre-buffering reader checks every chunk before it reads, so one is run on a file that has been closed.
        """
        reader, file = pq.ParquetReader(), arrow_file(self._file_size, lambda *_: b"")
        reader.open(file, metadata=self.metadata, pre_buffer=True)
        file.close()
        try:
            next(reader.iter_batches(1, self._groups_with_rows(), use_threads=False), None)
        except (OSError, pa.ArrowInvalid) as error:
            if "closed Python file" not in str(error):
                raise
        self._vetted = True


def span(chunk: pq.ColumnChunkMetaData) -> Span:
    """Return the bytes of a column chunk, from its first page. Writers give 0 for a page that is not there."""
    pages = [offset for offset in (chunk.dictionary_page_offset, chunk.data_page_offset) if offset]
    start = min(pages, default=0)
    return start, start + chunk.total_compressed_size
