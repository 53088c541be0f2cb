"""The footer of a Parquet file."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.row_groups import RowGroups

_MEMORY_A_STORED_BYTE = 8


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

    def _span(self, group: int) -> tuple[int, int]:
        start, _ = span(self.chunk(group, 0))
        _, end = span(self.chunk(group, self.metadata.num_columns - 1))
        return start, end

    def _groups_with_rows(self) -> list[int]:
        return [index for index, group in enumerate(self.groups) if group.num_rows]

    def _vet(self) -> None:
        """Raise if any column chunk's metadata is damaged. PyArrow's own accessor would abort the process.

        A pre-buffering reader checks every chunk before it reads, so one is run on a file that has been closed.
        """
        reader, file = pq.ParquetReader(), pa.PythonFile(_NoData(self._file_size), mode="r")
        reader.open(file, metadata=self.metadata, pre_buffer=True)
        file.close()
        try:
            next(reader.iter_batches(1, self._groups_with_rows(), use_threads=False), None)
        except (OSError, pa.ArrowInvalid) as error:
            if "closed Python file" not in str(error):
                raise
        self._vetted = True


def span(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Return the bytes of a column chunk, from its first page. Writers give 0 for a page that is not there."""
    pages = [offset for offset in (chunk.dictionary_page_offset, chunk.data_page_offset) if offset]
    start = min(pages, default=0)
    return start, start + chunk.total_compressed_size


class _NoData:
    """A file that has a size and cannot be read."""

    closed = False

    def __init__(self, size: int) -> None:
        self._size = size

    def seek(self, *_: int) -> None:
        pass

    def tell(self) -> int:
        return self._size

    def close(self) -> None:
        self.closed = True
