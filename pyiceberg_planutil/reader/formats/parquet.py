"""Parquet files, in row groups. Where few of a row group's rows are wanted, only their pages are read."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import split_when
from pyroaring import BitMap64

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.core.files import EVERY_POSITION
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.io.storage import OpenFile, is_local
from pyiceberg_planutil.io.threads import has_threads_to_spare
from pyiceberg_planutil.reader.batches import (
    BATCH_ROWS,
    WORST_FIRST_BATCH,
    batch_bytes,
    bounded,
    expanded_size,
    without_columns,
)
from pyiceberg_planutil.reader.formats.base import FOOTERS, FileRange, FormatReader, arrow_layout, is_sparse, overlap
from pyiceberg_planutil.reader.formats.parquet_bloom import groups_that_may_match
from pyiceberg_planutil.reader.formats.parquet_footer import Footer, Span, span
from pyiceberg_planutil.reader.formats.parquet_rows import Column, PagedGroups
from pyiceberg_planutil.reader.formats.parquet_statistics import row_group_statistics
from pyiceberg_planutil.reader.formats.thrift import read_struct
from pyiceberg_planutil.reader.layout import FileColumn
from pyiceberg_planutil.reader.projection import Projection

TAIL_BYTES = 64 * KIB  # what Arrow reads in the hope that it holds the footer
ROWS_WORTH_A_DICTIONARY = 100_000  # in each row group

_SMALLEST_PROBED = 64 * KIB
_SMALLEST_PAGED = 512 * KIB  # of `Footer.work`
_LOOKUP_COST = 32 * KIB  # as many bytes take as long to decode
_REQUEST_COST = 512 * KIB
_COLUMN_WORTH_A_THREAD = 512 * KIB
_FEW_ROWS = 4096
_MANY_COLUMNS = 32
_ROWS_WORTH_WIDENING = 300_000
_BYTES_AN_INDEX = 3  # data pages that take less for each value hold indices, and few plain values if any
_LARGEST_DICTIONARY = 2 * MIB  # Arrow copies it for each batch
_DICTIONARY_HEADER_BYTES = 64
_REPEATS_IF_KEPT, _REPEATS_IF_EXPANDED = 8, 32  # Arrow hashes a dictionary's values, so they must repeat this often
_MOST_NULLS_IF_EXPANDED = 0.05
_LARGEST_SHORT_OFFSET = 2**31 - 1
_LARGEST_UNBUFFERED = 4 * MIB
_VIEW_BUFFER = 256 * KIB
_ENCRYPTED_MAGIC = b"PARE"


class _Options(NamedTuple):
    """How Arrow is to decode."""

    dictionaries: list[int] | None = None
    """The leaves to keep as dictionaries."""
    int96_unit: str = "us"


_USUAL = _Options()


class ParquetFileReader(FormatReader):
    def __init__(self, file: OpenFile, request: FileRange) -> None:
        super().__init__(file, request)
        if request.is_whole_file:
            self.footer = self._read_footer()
        else:
            self.footer = FOOTERS.get((request.identity, file.size), self._read_footer)
            owned = self.footer.row_groups.owned_rows(request.file, request.owned)
            self.positions = overlap(owned, self.positions)
        self.sections = self.footer.groups_holding(self.positions)

    @property
    def schema_key(self) -> Hashable:
        """Parquet schemas compare only their leaves, but their text has the whole tree with its field ids."""
        tree = repr(self.footer.schema).partition("\n")[2]  # the first line is the object's address
        return tree, (self.footer.metadata.metadata or {}).get(b"ARROW:schema")

    def layout(self) -> FileColumn:
        return arrow_layout(self._reader.schema_arrow)

    def statistics(self, projection: Projection) -> Mapping[int, Statistics]:
        if len(self.footer.groups) == 1 and not self._has_pages_worth_finding(0):
            return {}  # Planning has seen the file's metrics, and filtering few rows costs less than judging them.
        return row_group_statistics(self.footer, self.sections, projection)

    def not_ruled_out(self, sections: Sequence[int], row_filter: Filter, projection: Projection) -> set[int]:
        cost = _LOOKUP_COST if is_local(self.request.file.file_path) else _REQUEST_COST
        return groups_that_may_match(self.file, self.footer, sections, row_filter, projection, cost)

    def holding(self, sections: Sequence[int], positions: BitMap64) -> Sequence[int]:
        owned = {index: overlap(self.rows_of(index), self.positions) for index in sections}
        return [index for index, rows in owned.items() if positions.range_cardinality(rows.start, rows.stop)]

    def rows_ruled_out(self, sections: Sequence[int], row_filter: Filter, projection: Projection) -> BitMap64:
        paged = list(filter(self._has_pages_worth_finding, sections))
        return self._pages.ruled_out(paged, row_filter, projection) if paged else BitMap64()

    def rows_of(self, section: int) -> range:
        return self.footer.rows_of(section)

    def prepare_probes(
        self, sections: Sequence[int], projection: Projection, rows: BitMap64 | None, has_deletes: bool
    ) -> list[int]:
        if has_deletes and self.file.is_direct and len(sections) == 1:
            return list(sections)  # However small it is, opening a delete file takes longer.
        smallest = _SMALLEST_PROBED if self.file.is_direct else _REQUEST_COST
        probed = [index for index in sections if self.footer.groups[index].total_byte_size >= smallest]
        if not self.file.is_direct:
            self._fetch(probed, projection, self._sparse_rows(probed, rows))
        return probed

    def skips_pages(self, section: int, rows: BitMap64) -> bool:
        return self._has_pages_worth_finding(section) and is_sparse(rows, self.rows_of(section))

    def batches(
        self, sections: Sequence[int], projection: Projection, rows: BitMap64 | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        if not projection.leaves:
            yield from self._batches_without_columns(sections)
            return
        sparse = self._sparse_rows(sections, rows)
        columns = self._fetch(sections, projection, sparse)
        options = self._reader_options(sections, sparse, projection)
        last_row = min(rows.max(), self.positions.stop - 1) if rows else self.positions.stop - 1
        open_reader = partial(self._open, self.footer.metadata, options)
        for run in split_when(sections, lambda one, other: other != one + 1 or one in sparse or other in sparse):
            if run[0] in sparse:
                [group] = run
                threads = self._threads_for(group, sparse[group])
                batches = self._pages.batches(group, sparse[group], columns[group], open_reader, threads)
            else:
                batches = self._whole_groups(self._reader if options == _USUAL else open_reader(), run, projection)
            for position, batch in batches:
                yield from bounded(position, batch)
                if position + len(batch) > last_row:
                    return

    def dictionary_fields(self, projection: Projection) -> set[int | None]:
        """Return the ids of the fields that the first row group would give as dictionaries. This decodes no page."""
        first, texts = self.sections[:1], projection.top_level_text
        if not self.file.is_direct:
            self.file.prefetch(self._first_header(group, column.leaf) for group in first for column in texts)
        leaves = self._dictionary_leaves(first, sum(len(self.rows_of(group)) for group in first), projection)
        return {column.field_id for column in texts if column.leaf in leaves}

    def _batches_without_columns(self, sections: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
        for run in split_when(sections, lambda one, other: other != one + 1):
            rows = overlap(range(self.rows_of(run[0]).start, self.rows_of(run[-1]).stop), self.positions)
            for position in rows[::BATCH_ROWS]:
                yield position, without_columns(min(BATCH_ROWS, rows.stop - position))

    def _whole_groups(
        self, reader: pq.ParquetReader, run: list[int], projection: Projection
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        position, end = self.footer.first_rows[run[0]], self.footer.first_rows[run[-1] + 1]
        for batch in self._decode(reader, run, projection, end - position):
            yield position, batch
            position += len(batch)
        if position != end:
            raise EOFError(f"its row groups end at row {position:,} instead of {end:,}")

    def _sparse_rows(self, sections: Sequence[int], rows: BitMap64 | None) -> dict[int, BitMap64]:
        """Return the wanted rows of each row group that is quicker to read by its pages."""
        if rows is None and self.positions == EVERY_POSITION:
            return {}
        sparse = {}
        for section in filter(self._has_pages_worth_finding, sections):
            wanted = BitMap64(overlap(self.rows_of(section), self.positions))
            if rows is not None:
                wanted &= rows
            if wanted and is_sparse(wanted, self.rows_of(section)):
                sparse[section] = wanted
        return sparse

    def _has_pages_worth_finding(self, section: int) -> bool:
        return self.footer.work(section) >= _SMALLEST_PAGED and self.footer.has_exact_chunk_sizes

    def _fetch(
        self, sections: Sequence[int], projection: Projection, sparse: Mapping[int, BitMap64]
    ) -> dict[int, list[Column]]:
        """Fetch what some row groups need, and return the pages that were chosen of the sparse ones."""
        if not self.file.is_direct:
            whole = (group for group in sections if group not in sparse)
            self.file.prefetch(span(self.footer.chunk(group, leaf)) for group in whole for leaf in projection.leaves)
        return self._pages.choose(sparse, projection) if sparse else {}

    @cached_property
    def _pages(self) -> PagedGroups:
        return PagedGroups(self.file, self.footer)

    def _decode(
        self, reader: pq.ParquetReader, run: list[int], projection: Projection, rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Decode in batches of a useful size.

        The footer does not tell how far dictionary-encoded values expand, only that no row is larger than its
        row group. So the first batch assumes the worst, and each later one learns from the one before.
        Rows may widen at any point, so no batch is longer than a row group, unless those are tiny.
        """
        leaves = sorted(projection.leaves)
        groups = [self.footer.groups[index] for index in run]
        largest_group = max(1, *(group.total_byte_size for group in groups))
        most_rows = min(max(_FEW_ROWS, *(group.num_rows for group in groups)), BATCH_ROWS)
        first_rows = min(WORST_FIRST_BATCH // largest_group, most_rows)
        is_short_and_wide = len(run) == 1 and rows <= _FEW_ROWS and len(leaves) >= _MANY_COLUMNS
        if is_short_and_wide and first_rows < rows:  # each batch costs much here, so a closer bound is worth finding
            widest_row = self.footer.uncompressed_bytes(run[0], projection.unbounded_leaves)
            first_rows = min(WORST_FIRST_BATCH // max(widest_row, 1), most_rows)
        if rows <= first_rows:  # one batch, in fewer calls
            yield from reader.read_row_groups(run, leaves, self._wants_threads(largest_group)).to_batches()
            return

        budget = batch_bytes(len(leaves))
        stored_width = 1
        if largest_group * len(groups) > budget:
            stored_width += self.footer.uncompressed_bytes(run[0], leaves) // groups[0].num_rows
        first_rows = max(min(first_rows, budget // stored_width), 1)
        for batch in reader.iter_batches(first_rows, run, leaves, self._wants_threads(largest_group)):
            yield batch
            rows -= len(batch)
            if rows <= 0:
                return
            width = max(expanded_size(batch) // max(len(batch), 1), stored_width)
            reader.set_batch_size(min(max(budget // width, 1), most_rows))
            reader.set_use_threads(self._wants_threads(largest_group))

    def _wants_threads(self, group_bytes: int) -> bool:
        """Decoding large columns side by side pays if cores would be idle otherwise."""
        is_large = group_bytes >= _COLUMN_WORTH_A_THREAD * len(self.footer.schema)
        return is_large and self.file.is_direct and pa.cpu_count() > 1 and has_threads_to_spare()

    def _threads_for(self, group: int, rows: BitMap64) -> int:
        wanted_bytes = self.footer.groups[group].total_byte_size * len(rows) // len(self.rows_of(group))
        return pa.cpu_count() if self._wants_threads(wanted_bytes) else 1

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
        footer = Footer(self._reader.metadata, self.file.size)
        rows, total = footer.first_rows[-1], footer.metadata.num_rows  # some old writers give 0 for the total
        if total and rows not in (total, self.request.file.record_count):
            raise EOFError(f"its row groups hold {rows:,} of its {total:,} rows")
        return footer

    @cached_property
    def _reader(self) -> pq.ParquetReader:
        return self._open(self.footer.metadata)

    def _reader_options(
        self, sections: Sequence[int], sparse: Mapping[int, BitMap64], projection: Projection
    ) -> _Options:
        columns = map(self.footer.schema.column, projection.nanosecond_leaves)
        in_nanos = any(column.physical_type == "INT96" for column in columns)
        rows = sum(len(sparse[index] if index in sparse else self.rows_of(index)) for index in sections)
        return _Options(self._dictionary_leaves(sections, rows, projection) or None, "ns" if in_nanos else "us")

    def _dictionary_leaves(self, sections: Sequence[int], rows: int, projection: Projection) -> list[int]:
        """Return the text columns to decode as dictionaries, where some rows of some row groups are wanted.

        Beside a dictionary, Arrow gives all other text 32-bit offsets. Widening those takes more rows to pay off.
        """
        texts, kept = projection.top_level_text, projection.dictionaries
        if rows < ROWS_WORTH_A_DICTIONARY * len(sections):
            return []
        if any(self.footer.groups[index].total_byte_size > _LARGEST_SHORT_OFFSET for index in sections):
            return []
        chosen = [
            column
            for column in texts
            if all(self._repeats(index, column.leaf, column.field_id in kept) for index in sections)
        ]
        is_worth_widening = rows >= _ROWS_WORTH_WIDENING * len(sections) or any(one.field_id in kept for one in chosen)
        return [column.leaf for column in chosen] if is_worth_widening or len(chosen) == len(texts) else []

    def _repeats(self, group: int, leaf: int, is_kept: bool) -> bool:
        """Tell whether a chunk is quicker to read as a dictionary, which is then either kept or expanded."""
        chunk = self.footer.chunk(group, leaf)
        size, index_bytes = chunk.total_uncompressed_size, _BYTES_AN_INDEX * chunk.num_values
        is_delta = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
        if chunk.physical_type != "BYTE_ARRAY" or is_delta or size > index_bytes + _LARGEST_DICTIONARY:
            return False
        statistics = None if is_kept else self.footer.statistics(group, leaf)
        if statistics and (statistics.null_count or 0) > _MOST_NULLS_IF_EXPANDED * chunk.num_values:
            return False
        match read_struct(self.file.read(*self._first_header(group, leaf)).to_pybytes())[0]:
            case {2: int(page_bytes), 7: {1: int(distinct)}} if size - index_bytes < page_bytes <= _LARGEST_DICTIONARY:
                return bool(chunk.num_values >= distinct * (_REPEATS_IF_KEPT if is_kept else _REPEATS_IF_EXPANDED))
        return False

    def _first_header(self, group: int, leaf: int) -> Span:
        start, _ = span(self.footer.chunk(group, leaf))
        return start, start + _DICTIONARY_HEADER_BYTES

    def _open(
        self, metadata: pq.FileMetaData | None, options: _Options = _USUAL, view: pa.NativeFile | None = None
    ) -> pq.ParquetReader:
        """Only a buffered reader accepts that a chunk ends early, as it does in a view of some pages."""
        is_buffered = view is not None or (self.file.is_direct and self.file.size > _LARGEST_UNBUFFERED)
        reader = pq.ParquetReader()
        reader.open(
            self.file.for_arrow() if view is None else view,
            metadata=metadata,
            read_dictionary=options.dictionaries,
            binary_type=None if options.dictionaries else pa.large_binary(),  # a type would undo the dictionary
            list_type=pa.LargeListType,
            buffer_size=(MIB if view is None else _VIEW_BUFFER) if is_buffered else 0,
            pre_buffer=False,
            coerce_int96_timestamp_unit=options.int96_unit,
            page_checksum_verification=True,
        )
        return reader
