"""The footer of a Parquet file."""

from bisect import bisect_left
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from pyiceberg_planutil._compat.python import cached_property


class Footer:
    def __init__(self, metadata: pq.FileMetaData, file_size: int) -> None:
        self.metadata = metadata
        self.schema = pq.ParquetSchema(metadata)  # `metadata.schema` would leave a cycle for the collector
        self.memory = 8 * metadata.serialized_size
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

    def owned_groups(self, owned: range) -> list[int]:
        """Return the row groups whose midpoints lie in a range of bytes."""
        start, stop = (bisect_left(self._midpoints, (bound, 0)) for bound in (owned.start, owned.stop))
        return sorted(index for _, index in self._midpoints[start:stop])

    @cached_property
    def _midpoints(self) -> list[tuple[int, int]]:
        last = self.metadata.num_columns - 1
        filled = (index for index, group in enumerate(self.groups) if group.num_rows)
        return sorted(((span(self.chunk(at, 0))[0] + span(self.chunk(at, last))[1]) // 2, at) for at in filled)

    def _vet(self) -> None:
        """Raise if any column chunk's metadata is damaged. PyArrow's own accessor would abort the process.

        A pre-buffering reader checks every chunk before it reads, so one is run on a file that has been closed.
        """
        reader, file = pq.ParquetReader(), pa.PythonFile(_NoData(self._file_size), mode="r")
        reader.open(file, metadata=self.metadata, pre_buffer=True)
        file.close()
        filled = [index for index, group in enumerate(self.groups) if group.num_rows]
        try:
            next(reader.iter_batches(1, filled, use_threads=False), None)
        except (OSError, pa.ArrowInvalid) as error:
            if "closed Python file" not in str(error):
                raise
        self._vetted = True


def span(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Return the bytes of a column chunk, from its first page. Writers give 0 for a page that is not there."""
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset or 2**62)
    return start, start + chunk.total_compressed_size


class _NoData:
    closed = False

    def __init__(self, size: int) -> None:
        self._size = size

    def seek(self, *_: int) -> None:
        pass

    def tell(self) -> int:
        return self._size

    def close(self) -> None:
        self.closed = True
