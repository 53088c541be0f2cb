"""Parquet files, in row groups."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from more_itertools import consecutive_groups
from pyroaring import BitMap64

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.io.storage import OpenFile
from pyiceberg_planutil.io.threads import has_threads_to_spare
from pyiceberg_planutil.reader.batches import BATCH_ROWS, batch_bytes, bounded
from pyiceberg_planutil.reader.formats.base import FOOTERS, FileRange, FormatReader, arrow_layout
from pyiceberg_planutil.reader.formats.parquet_bloom import groups_that_may_match
from pyiceberg_planutil.reader.formats.parquet_footer import Footer, span
from pyiceberg_planutil.reader.formats.parquet_statistics import row_group_statistics
from pyiceberg_planutil.reader.layout import FileColumn
from pyiceberg_planutil.reader.projection import Projection

TAIL_BYTES = 64 * KIB  # what Arrow reads in the hope that it holds the footer

_SMALLEST_PROBED = 64 * KIB
_LOOKUP_COST = 32 * KIB  # as many bytes take as long to decode
_REQUEST_COST = 512 * KIB
_COLUMN_WORTH_A_THREAD = 512 * KIB
_FEW_ROWS = 4096
_MANY_COLUMNS = 32
_ROWS_WORTH_A_DICTIONARY = 100_000
_SHORT_TEXT = 64
_TEXT_TYPES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_WORST_FIRST_BATCH = 256 * MIB
_BYTES_AN_INDEX = 3  # a chunk that takes less for each value is made of a small dictionary and indices into it
_OFFSET_BYTES = 4
_LARGEST_UNBUFFERED = 4 * MIB
_ENCRYPTED_MAGIC = b"PARE"


class ParquetFileReader(FormatReader):
    def __init__(self, file: OpenFile, request: FileRange) -> None:
        super().__init__(file, request)
        if request.is_whole_file:
            self._footer = self._read_footer()
        else:
            self._footer = FOOTERS.get((request.identity, file.size), self._read_footer)
            owned = self._footer.row_groups.owned_rows(request.file, request.owned)
            self.positions = range(max(owned.start, self.positions.start), min(owned.stop, self.positions.stop))
        self.sections = self._footer.groups_holding(self.positions)

    @property
    def schema_key(self) -> Hashable:
        """Parquet schemas compare only their leaves, but their text has the whole tree with its field ids."""
        tree = repr(self._footer.schema).partition("\n")[2]  # the first line is the object's address
        return tree, (self._footer.metadata.metadata or {}).get(b"ARROW:schema")

    def layout(self) -> FileColumn:
        return arrow_layout(self._reader.schema_arrow)

    def statistics(self, projection: Projection) -> Mapping[int, Statistics]:
        if len(self._footer.groups) == 1:
            return {}  # they say no more than the file's metrics, which planning has seen
        return row_group_statistics(self._footer, self.sections, projection)

    def not_ruled_out(self, sections: Sequence[int], row_filter: Filter, projection: Projection) -> set[int]:
        cost = _LOOKUP_COST if self.file.is_direct else _REQUEST_COST
        return groups_that_may_match(self.file, self._footer, sections, row_filter, projection, cost)

    def holding(self, sections: Sequence[int], positions: BitMap64) -> Sequence[int]:
        firsts = self._footer.first_rows
        return [index for index in sections if positions.range_cardinality(firsts[index], firsts[index + 1])]

    def prepare_probes(self, sections: Sequence[int], projection: Projection) -> set[int]:
        smallest = _SMALLEST_PROBED if self.file.is_direct else _REQUEST_COST
        probed = [index for index in sections if self._footer.groups[index].total_byte_size >= smallest]
        self._prefetch(probed, projection)
        return set(probed)

    def batches(self, sections: Sequence[int], projection: Projection) -> Iterator[tuple[int, pa.RecordBatch]]:
        self._prefetch(sections, projection)
        reader = self._reader_for(sections, projection)
        for run in map(list, consecutive_groups(sections)):
            position, end = self._footer.first_rows[run[0]], self._footer.first_rows[run[-1] + 1]
            for batch in self._decode(reader, run, projection, end - position):
                yield from bounded(position, batch)
                position += len(batch)
            if position != end:
                raise EOFError(f"its row groups end at row {position:,} instead of {end:,}")

    def _prefetch(self, sections: Sequence[int], projection: Projection) -> None:
        if not self.file.is_direct:
            chunks = (self._footer.chunk(group, leaf) for group in sections for leaf in projection.leaves)
            self.file.prefetch(map(span, chunks))

    def _decode(
        self, reader: pq.ParquetReader, run: list[int], projection: Projection, rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Decode in batches of a useful size.

        The footer does not tell how far dictionary-encoded values expand, only that no row is larger than its
        row group. So the first batch assumes the worst, and each later one learns from the one before.
        Rows may widen at any point, so no batch is longer than a row group, unless those are tiny.
        """
        leaves = sorted(projection.leaves)
        groups = [self._footer.groups[index] for index in run]
        largest_group = max(1, *(group.total_byte_size for group in groups))
        most_rows = min(max(_FEW_ROWS, *(group.num_rows for group in groups)), BATCH_ROWS)
        first_rows = min(_WORST_FIRST_BATCH // largest_group, most_rows)
        is_short_and_wide = len(run) == 1 and rows <= _FEW_ROWS and len(leaves) >= _MANY_COLUMNS
        if is_short_and_wide and first_rows < rows:  # each batch costs much here, so a closer bound is worth finding
            widest_row = self._footer.uncompressed_bytes(run[0], projection.unbounded_leaves)
            first_rows = min(_WORST_FIRST_BATCH // max(widest_row, 1), most_rows)
        if rows <= first_rows:  # one batch, in fewer calls
            yield from reader.read_row_groups(run, leaves, self._wants_threads(largest_group)).to_batches()
            return

        budget = batch_bytes(len(leaves))
        stored_width = 1
        if largest_group * len(groups) > budget:
            stored_width += self._footer.uncompressed_bytes(run[0], leaves) // groups[0].num_rows
        first_rows = max(min(first_rows, budget // stored_width), 1)
        for batch in reader.iter_batches(first_rows, run, leaves, self._wants_threads(largest_group)):
            yield batch
            rows -= len(batch)
            if rows <= 0:
                return
            width = max(_expanded_size(batch) // max(len(batch), 1), stored_width)
            reader.set_batch_size(min(max(budget // width, 1), most_rows))
            reader.set_use_threads(self._wants_threads(largest_group))

    def _wants_threads(self, group_bytes: int) -> bool:
        """Decoding large columns side by side pays if cores would be idle otherwise."""
        is_large = group_bytes >= _COLUMN_WORTH_A_THREAD * len(self._footer.schema)
        return is_large and self.file.is_direct and pa.cpu_count() > 1 and has_threads_to_spare()

    def _read_footer(self) -> Footer:
        if not self.file.is_direct:
            self.file.prefetch([(max(self.file.size - TAIL_BYTES, 0), self.file.size)])
        try:
            self._reader = self._open(metadata=None)
        except (OSError, pa.ArrowException):
            magic = self.file.read(max(self.file.size - len(_ENCRYPTED_MAGIC), 0), self.file.size)
            if magic.to_pybytes() == _ENCRYPTED_MAGIC:
                raise UnsupportedError(f"Encrypted files are not supported: {self.request.file.file_path}") from None
            raise
        return Footer(self._reader.metadata, self.file.size)

    @cached_property
    def _reader(self) -> pq.ParquetReader:
        return self._open(self._footer.metadata)

    def _reader_for(self, sections: Sequence[int], projection: Projection) -> pq.ParquetReader:
        """Return the usual reader, or one that is set up for dictionaries or for INT96 times in nanoseconds."""
        dictionaries = self._dictionary_leaves(sections, projection)
        columns = map(self._footer.schema.column, projection.nanosecond_leaves)
        in_nanos = any(column.physical_type == "INT96" for column in columns)
        if dictionaries or in_nanos:
            return self._open(self._footer.metadata, dictionaries, "ns" if in_nanos else "us")
        return self._reader

    def _dictionary_leaves(self, sections: Sequence[int], projection: Projection) -> list[int] | None:
        """Return all the text columns or none: beside a dictionary, Arrow reads strings in a type that needs a copy."""
        if sum(self._footer.groups[index].num_rows for index in sections) < _ROWS_WORTH_A_DICTIONARY:
            return None
        texts = [column.leaf for column in projection.top_level_text]
        return texts if all(self._is_best_as_dictionary(leaf, sections) for leaf in texts) else None

    def _is_best_as_dictionary(self, leaf: int, sections: Sequence[int]) -> bool:
        """Few distinct strings are quicker to read as a dictionary and expand afterwards, once rows are filtered."""
        for index in sections:
            if self._footer.groups[index].num_rows < _FEW_ROWS:
                return False
            chunk = self._footer.chunk(index, leaf)
            is_small = chunk.total_uncompressed_size < _BYTES_AN_INDEX * chunk.num_values
            is_delta = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
            if chunk.physical_type != "BYTE_ARRAY" or is_delta or not is_small:
                return False
        return True

    def _open(
        self, metadata: pq.FileMetaData | None, dictionaries: list[int] | None = None, int96_unit: str = "us"
    ) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(
            self.file.for_arrow(),
            metadata=metadata,
            read_dictionary=dictionaries,
            binary_type=None if dictionaries else pa.large_binary(),  # asking for a type would undo the dictionary
            list_type=pa.LargeListType,
            buffer_size=MIB if self.file.is_direct and self.file.size > _LARGEST_UNBUFFERED else 0,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        )
        return reader


def _expanded_size(batch: pa.RecordBatch) -> int:
    """Return the bytes of a batch once its dictionaries are decoded."""
    size: int = batch.get_total_buffer_size()
    for position, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind) and kind.value_type in _TEXT_TYPES:
            column = batch.column(position)
            lengths = pc.binary_length(column.dictionary)
            if (longest := pc.max(lengths).as_py() or 0) <= _SHORT_TEXT:
                size += (longest + _OFFSET_BYTES) * len(batch)
            else:
                size += pc.sum(lengths.take(column.indices), min_count=0).as_py()
    return size
