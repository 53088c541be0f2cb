"""Writing a stream of rows into Parquet files of about one size."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from math import log
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.schema import Schema, index_by_id, make_compatible_name
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER, SortOrder
from pyiceberg.types import BooleanType, NestedField, UnknownType

from pyiceberg_planutil.arguments import MIB, byte_count
from pyiceberg_planutil.io.casts import storage
from pyiceberg_planutil.io.threads import has_threads_to_spare
from pyiceberg_planutil.writing.columns import changed_fields
from pyiceberg_planutil.writing.encoding import PlainEncoder, ThreadedEncoder
from pyiceberg_planutil.writing.geometry import annotated, annotated_schema
from pyiceberg_planutil.writing.metrics import FileMetrics, Leaf, leaves_of
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.sizes import FileSizes

MOST_BUFFERED = 128 * MIB
"""A row group is in memory until it is written, so it takes no more than this there."""

PROPERTY_PREFIX = "write.parquet."

_SAMPLED_BYTES = 16 * MIB
_SAMPLE_ROWS = 20_000
_FEW_VALUES = 1000  # Below this, a dictionary costs too little to look for repeats.
_MOST_VALUES_AT_A_TIME = 1024  # PyArrow's default
_MOSTLY_DISTINCT = 0.9
_MOST_THREADS = 4
_THREADED_GROUP_BYTES, _THREADED_CHUNK_BYTES = 8 * MIB, MIB // 2
_FULL = 0.97
_SMALLEST_BLOOM_FILTER = 32
_JAVA_LEVELS = {"zstd": 3}  # PyArrow's default is 1


class ParquetFormat:
    """A table's schema and `write.*` properties, as PyArrow's writer takes them. Making one checks them."""

    def __init__(
        self, schema: Schema, properties: Mapping[str, str], sizes: FileSizes, order: SortOrder = UNSORTED_SORT_ORDER
    ) -> None:
        self.schema = _as_stored(schema)
        """The columns that the files hold, and that batches must have."""
        self.arrow_schema = annotated_schema(self.schema)
        self._sizes = sizes
        settings = _Settings(properties)
        self._group_bytes = settings.number("row-group-size-bytes", 128 * MIB)
        self._group_rows = settings.number("row-group-limit", 2**20)
        try:
            self._leaves = leaves_of(self.schema, schema, properties, order)
            self._options = settings.writer_options()
            footer = self._try_out()
            self._by_path = {footer.schema.column(position).path: leaf for position, leaf in enumerate(self._leaves)}
            self._options["write_statistics"] = [p for p, leaf in self._by_path.items() if settings.statistics(leaf)]
            self._encodable = {path: leaf for path, leaf in self._by_path.items() if settings.dictionary(leaf)}
            if blooms := {path: own for path, leaf in self._by_path.items() if (own := settings.bloom_filter(leaf))}:
                self._options["bloom_filter_options"] = blooms
                self._try_out()
        except (ValueError, OSError, pa.ArrowException) as error:
            raise ValueError(f"Cannot write Parquet with the table's schema and write.* properties: {error}") from error

    def write(
        self, batches: Iterable[pa.RecordBatch], files: NewFiles, new_path: Callable[[], str]
    ) -> Iterator[dict[str, Any]]:
        """Write all the rows, and yield for each file the fields of its `DataFile`."""
        rows = _Buffer(batches)
        shrinkage = 1.0  # bytes in a file for each byte in memory, as the last row group had
        while rows.fill(1):
            path, metrics = new_path(), FileMetrics(self._leaves)
            with files.create(path) as sink:
                with closing(self._encoder(sink, rows)) as encoder:
                    while room := self._room(rows, written := sink.tell(), shrinkage):
                        files.raise_if_abandoned()
                        group, size = rows.take(room, self._group_rows)
                        encoder.write(annotated(group, self.arrow_schema))
                        metrics.add(group)
                        shrinkage = (sink.tell() - written) / size
                        del group  # before the next one is taken
                    footer = encoder.finish()
                file_size = sink.tell()
            yield {"file_path": path, "file_size_in_bytes": file_size, **metrics.of_file(footer)}

    def _encoder(self, sink: pa.NativeFile, rows: "_Buffer") -> PlainEncoder | ThreadedEncoder:
        """PyArrow checks the size of a page only between runs of values, so wide rows need short runs."""
        sample = rows.sample()
        rows_in_a_page = self._options["data_page_size"] * len(sample) // max(sample.nbytes, 1)
        run = min(max(rows_in_a_page, 1), _MOST_VALUES_AT_A_TIME)
        encoded = [path for path, leaf in self._encodable.items() if _is_worth_a_dictionary(leaf, sample)]
        options = self._options | {"use_dictionary": encoded, "write_batch_size": run}
        threads = min(pa.cpu_count(), len(self.arrow_schema), _MOST_THREADS)
        if threads > 1 and has_threads_to_spare() and self._has_large_chunks(rows, sample):
            return ThreadedEncoder(sink, self.arrow_schema, options, threads)
        return PlainEncoder(sink, self.arrow_schema, options)

    def _has_large_chunks(self, rows: "_Buffer", sample: pa.Table) -> bool:
        """Tell whether row groups will be worth threads, which add some Python for each column chunk and page."""
        enough = max(_THREADED_GROUP_BYTES, _THREADED_CHUNK_BYTES * len(self._leaves))
        by_rows = self._group_rows * sample.nbytes / len(sample)
        allowed = min(self._group_bytes, self._sizes.target, by_rows, MOST_BUFFERED)
        return bool(allowed >= enough and rows.fill(enough) >= enough)

    def _room(self, rows: "_Buffer", written: int, shrinkage: float) -> float:
        """Return how many bytes of rows the next row group may have, or 0 to end the file."""
        most = min(self._group_bytes / shrinkage, MOST_BUFFERED)
        room_if_stretched = min((self._sizes.stretched - written) / shrinkage, MOST_BUFFERED)
        left = rows.fill(max(room_if_stretched, 1))
        if not left:
            return 0
        if left < room_if_stretched:  # All the remaining rows fit in this file.
            return most
        has_rows = written > len(b"PAR1")
        if has_rows and written >= _FULL * self._sizes.target:
            return 0
        return max(min((self._sizes.target - written) / shrinkage, most), 1)

    def _try_out(self) -> pq.FileMetaData:
        """Write a file of no rows, and return its footer."""
        with pq.ParquetWriter(pa.MockOutputStream(), self.arrow_schema, **self._options) as writer:
            writer.write_table(pa.Table.from_batches([], self.arrow_schema))
        return writer.writer.metadata


class _Settings:
    """A table's `write.parquet.*` properties."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        self._properties = properties

    def text(self, name: str, default: str = "") -> str:
        return str(self._properties.get(PROPERTY_PREFIX + name, default)).lower()

    def number(self, name: str, default: int) -> int:
        key = PROPERTY_PREFIX + name
        return byte_count(f"The table property {key}", self._properties.get(key, default))

    def writer_options(self) -> dict[str, Any]:
        codec = self.text("compression-codec", "zstd").replace("uncompressed", "none")
        level = self.text("compression-level") if codec in ("zstd", "gzip", "brotli") else ""
        return {
            "compression": codec,
            "compression_level": int(level) if level else _JAVA_LEVELS.get(codec),
            "data_page_size": self.number("page-size-bytes", MIB),
            "max_rows_per_page": self.number("page-row-limit", 20_000),
            "dictionary_pagesize_limit": self.number("dict-size-bytes", 2 * MIB),
            "data_page_version": "2.0" if self.text("page-version") == "v2" else "1.0",
            "store_decimal_as_integer": True,
            "store_schema": False,
            "write_page_checksum": True,
            "write_page_index": True,
        }

    def statistics(self, leaf: Leaf) -> bool:
        """Java takes Parquet's bounds of UUIDs for signed, and would skip row groups that match."""
        return not leaf.is_uuid and self.text(f"stats-enabled.column.{leaf.name}", "true") == "true"

    def dictionary(self, leaf: Leaf) -> bool:
        """Java Iceberg 1.9 cannot read a dictionary of UUIDs."""
        default = self._properties.get("parquet.enable.dictionary", "true")
        return not leaf.is_uuid and self.text(f"dict-encoding-enabled.column.{leaf.name}", default) == "true"

    def bloom_filter(self, leaf: Leaf) -> dict[str, float] | None:
        """PyArrow has no cap on a filter's size, so the number of distinct values is capped to what fits."""
        if self.text(f"bloom-filter-enabled.column.{leaf.name}") != "true" or isinstance(leaf.kind, BooleanType):
            return None
        fpp = float(self.text(f"bloom-filter-fpp.column.{leaf.name}", "0.01"))
        most_bytes = max(self.number("bloom-filter-max-bytes", MIB), _SMALLEST_BLOOM_FILTER)
        power_of_two = 2 ** (most_bytes.bit_length() - 1)
        most_values = max(int(-power_of_two * log(1 - fpp ** (1 / 8))), 1)  # Parquet's rule for the size, inverted
        return {"fpp": fpp, "ndv": min(self.number(f"bloom-filter-ndv.column.{leaf.name}", most_values), most_values)}


def _as_stored(schema: Schema) -> Schema:
    """As Java does, leave out columns of the unknown type, and spell names as Avro allows unless two would clash."""
    names = {field.name for field in index_by_id(schema).values()}
    may_rename = len(set(map(make_compatible_name, names))) == len(names)

    def stored(field: NestedField) -> NestedField | None:
        if isinstance(field.field_type, UnknownType):
            return None
        return field.model_copy(update={"name": make_compatible_name(field.name)}) if may_rename else field

    return Schema(*changed_fields(schema.fields, stored))


def _is_worth_a_dictionary(leaf: Leaf, sample: pa.Table) -> bool:
    """PyArrow would fill a dictionary for each column before it gave up on one whose values do not repeat."""
    if leaf.places is None or len(sample) < _FEW_VALUES:
        return True
    present = storage(leaf.values(sample).combine_chunks()).drop_null()
    return bool(len(present) < _FEW_VALUES or len(pc.unique(present)) < _MOSTLY_DISTINCT * len(present))


class _Buffer:
    """Rows that are read ahead, and taken by their size in memory."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._coming = filter(len, batches)
        self._held: deque[tuple[pa.RecordBatch, int]] = deque()
        self._size = 0

    def fill(self, size: float) -> int:
        """Hold at least `size` bytes, or else all that are left, and return how many that is."""
        while self._size < size and (batch := next(self._coming, None)) is not None:
            self._held.append(self._counted(batch))
        return self._size

    def sample(self) -> pa.Table:
        """Return the first rows. Of a small file it is only a share, so that looking at it costs little."""
        self.fill(_SAMPLED_BYTES)
        held = pa.Table.from_batches(batch for batch, _ in self._held)
        return held[: min(max(len(held) // 8, _FEW_VALUES), _SAMPLE_ROWS)]

    def take(self, size: float, most_rows: int) -> tuple[pa.Table, int]:
        """Remove about `size` bytes, and at least one row. Return the rows and their size."""
        taken, total = [], 0
        while total < size and most_rows and self.fill(1):
            batch, batch_size = self._held.popleft()
            self._size -= batch_size
            count = min(int((size - total) / batch_size * len(batch)) + 1, most_rows)
            if count < len(batch):
                self._held.appendleft(self._counted(batch[count:]))
                batch = batch[:count]
                batch_size = max(batch.nbytes, 1)
            taken.append(batch)
            total += batch_size
            most_rows -= len(batch)
        return pa.Table.from_batches(taken), total

    def _counted(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
        size = max(batch.nbytes, 1)
        self._size += size
        return batch, size
