"""Writing a stream of rows into Parquet files of about one size."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io import OutputFile
from pyiceberg.schema import Schema

from pyiceberg_planutil.arguments import MIB, byte_count
from pyiceberg_planutil.compaction.groups import FileSizes
from pyiceberg_planutil.io.casts import storage
from pyiceberg_planutil.writing.metrics import count_nans, file_metrics, leaves_of

MOST_BUFFERED = 128 * MIB
"""A row group is in memory until it is written, so it takes no more than this there."""

_PREFIX = "write.parquet."
_SAMPLE_ROWS = 20_000
_MOST_VALUES_AT_A_TIME = 1024  # PyArrow's default
_MOSTLY_DISTINCT = 0.9
_FULL = 0.97


class ParquetFormat:
    """A table's schema and `write.*` properties, as PyArrow's writer takes them. Making one checks them."""

    def __init__(self, schema: Schema, properties: Mapping[str, str], sizes: FileSizes) -> None:
        own = {name.removeprefix(_PREFIX): value for name, value in properties.items() if name.startswith(_PREFIX)}

        def number(name: str, default: int) -> int:
            return byte_count(f"The table property {_PREFIX}{name}", own.get(name, default))

        self._schema, self._sizes = schema.as_arrow(), sizes
        self._group_bytes, self._group_rows = (
            number("row-group-size-bytes", 128 * MIB),
            number("row-group-limit", 2**20),
        )
        codec = own.get("compression-codec", "zstd").lower().replace("uncompressed", "none")
        level = own.get("compression-level") if codec in ("zstd", "gzip", "brotli") else None
        self._options: dict[str, Any] = {
            "compression": codec,
            "data_page_size": number("page-size-bytes", MIB),
            "max_rows_per_page": number("page-row-limit", 20_000),
            "dictionary_pagesize_limit": number("dict-size-bytes", 2 * MIB),
            "data_page_version": "2.0" if own.get("page-version", "").lower() == "v2" else "1.0",
            "store_decimal_as_integer": True,
            "store_schema": False,
            "write_page_checksum": True,
        }
        try:
            self._leaves = leaves_of(schema, properties)
            self._options["compression_level"] = None if level is None else int(level)
            footer = self._try_out()
            self._paths = [footer.schema.column(position).path for position in range(len(self._leaves))]
            self._options["bloom_filter_options"] = {
                path: {
                    "fpp": float(own.get(f"bloom-filter-fpp.column.{leaf.name}", 0.01)),
                    "ndv": number(f"bloom-filter-ndv.column.{leaf.name}", number("bloom-filter-max-bytes", MIB) // 2),
                }
                for leaf, path in zip(self._leaves, self._paths, strict=True)
                if own.get(f"bloom-filter-enabled.column.{leaf.name}", "").lower() == "true"
                and str(leaf.kind) != "boolean"
            }
            self._try_out()
        except (ValueError, OSError, pa.ArrowException) as error:
            raise ValueError(f"Cannot write Parquet with the table's schema and write.* properties: {error}") from error

    def write(self, batches: Iterable[pa.RecordBatch], new_file: Callable[[], OutputFile]) -> Iterator[dict[str, Any]]:
        """Write all the rows, and yield for each file the fields of its `DataFile`."""
        rows = _Buffer(batches)
        shrinkage = 1.0  # bytes in a file for each byte in memory, as the last row group had
        while rows.fill(1):
            output, nans = new_file(), Counter[int]()
            with closing(output.create(overwrite=True)) as stream:
                sink = stream if isinstance(stream, pa.NativeFile) else pa.PythonFile(stream, mode="w")
                with self._writer(sink, rows.peek(_SAMPLE_ROWS)) as writer:
                    while room := self._room(rows, before := sink.tell(), shrinkage):
                        group, size = rows.take(room, self._group_rows)
                        writer.write_table(group, len(group))
                        nans.update(count_nans(group, self._leaves))
                        shrinkage = (sink.tell() - before) / size
                        del group
                facts = {"file_path": output.location, "file_size_in_bytes": sink.tell()}
            yield facts | file_metrics(writer.writer.metadata, self._leaves, nans)

    def _writer(self, sink: pa.NativeFile, sample: pa.Table) -> pq.ParquetWriter:
        """PyArrow checks the size of a page only between runs of values, so wide rows need short runs."""
        rows_in_a_page = self._options["data_page_size"] * len(sample) // max(sample.nbytes, 1)
        run = min(max(rows_in_a_page, 1), _MOST_VALUES_AT_A_TIME)
        repetitive = self._repetitive(sample)
        return pq.ParquetWriter(sink, self._schema, use_dictionary=repetitive, write_batch_size=run, **self._options)

    def _room(self, rows: "_Buffer", written: int, shrinkage: float) -> float:
        """Return how many bytes of rows the next row group may have, or 0 to end the file."""
        sizes, most = self._sizes, min(self._group_bytes / shrinkage, MOST_BUFFERED)
        stretch = min((sizes.stretched - written) / shrinkage, MOST_BUFFERED)
        if not (left := rows.fill(max(stretch, 1))):
            return 0
        if left < stretch:  # which is all that is left
            return most
        is_full = written > len(b"PAR1") and written >= _FULL * sizes.target
        return 0 if is_full else max(min((sizes.target - written) / shrinkage, most), 1)

    def _repetitive(self, sample: pa.Table) -> list[str]:
        """Return the columns that are worth a dictionary. PyArrow would fill one for each before it gave up."""

        def repeats(values: pa.ChunkedArray) -> bool:
            present = storage(values.combine_chunks()).drop_null()
            return bool(len(present) < _SAMPLE_ROWS // 20 or len(pc.unique(present)) < _MOSTLY_DISTINCT * len(present))

        pairs = zip(self._leaves, self._paths, strict=True)
        return [path for leaf, path in pairs if leaf.places is None or repeats(leaf.values(sample))]

    def _try_out(self) -> pq.FileMetaData:
        with pq.ParquetWriter(pa.MockOutputStream(), self._schema, **self._options) as writer:
            writer.write_table(pa.Table.from_batches([], self._schema))
        return writer.writer.metadata


class _Buffer:
    """Rows that are read ahead, and taken by their size in memory."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._coming = filter(len, batches)
        self._held: deque[tuple[pa.RecordBatch, int]] = deque()
        self._size = 0

    def fill(self, size: float) -> int:
        """Hold at least `size` bytes, or else all that are left, and return how many that is."""
        while self._size < size and (batch := next(self._coming, None)) is not None:
            self._held.append((batch, max(batch.nbytes, 1)))
            self._size += self._held[-1][1]
        return self._size

    def peek(self, count: int) -> pa.Table:
        self.fill(MIB)
        return pa.Table.from_batches(batch for batch, _ in self._held)[:count]

    def take(self, size: float, most_rows: int) -> tuple[pa.Table, int]:
        """Remove about `size` bytes, and at least one row. Return the rows and their size."""
        taken, total = [], 0
        while total < size and most_rows and self.fill(1):
            batch, own = self._held.popleft()
            self._size -= own
            count = min(int((size - total) / own * len(batch)) + 1, most_rows)
            if count < len(batch):
                batch, rest = batch[:count], batch[count:]
                self._held.appendleft((rest, max(rest.nbytes, 1)))
                self._size += self._held[0][1]
                own = max(batch.nbytes, 1)
            taken.append(batch)
            total, most_rows = total + own, most_rows - len(batch)
        return pa.Table.from_batches(taken), total
