"""Where the pages of a Parquet column chunk lie, which rows they hold, and what bounds they record.

The numbers in the patterns are the field ids of parquet.thrift.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import add, index, itemgetter
from typing import Any, NamedTuple, TypeAlias

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.io.storage import OpenFile
from pyiceberg_planutil.reader.formats.parquet_footer import Footer, Span, span
from pyiceberg_planutil.reader.formats.thrift import Struct, read_struct

SMALLEST_PAGED_CHUNK = 128 * KIB
"""A chunk with less `Footer.work` is decoded as quickly as its pages are found."""

_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_DICTIONARY_ENCODINGS = (2, 8)
_HEADER_SIZES = (256, 16 * KIB, MIB, 16 * MIB)  # bounds can make a header long, up to Arrow's limit
_SMALL_DICTIONARY = 256 * KIB

Bounds: TypeAlias = tuple[Any, Any, Any]
"""A lower bound, an upper bound and a number of nulls, as a file records them. Each may be None, or damaged."""


class _Header(NamedTuple):
    page_size: int
    """With the header."""
    rows: int | None
    """None where the page does not tell."""
    is_dictionary: bool = False
    uses_dictionary: bool = False
    statistics: Struct | None = None


class Pages(NamedTuple):
    """The data pages of a chunk, or one for all if they cannot be told apart. Each list also has the end."""

    offsets: list[int]
    first_rows: list[int]


class Chunk:
    """One column in one row group. Its pages are found by its offset index, or else by their headers."""

    def __init__(self, file: OpenFile, footer: Footer, group: int, leaf: int) -> None:
        self._file = file
        self._metadata = metadata = footer.chunk(group, leaf)
        self.start, self.end = span(metadata)
        self.rows = footer.rows_of(group)
        self.is_repeated = footer.schema.column(leaf).max_repetition_level > 0
        """Whether it is in a list or a map. Only an offset index shows that such pages start with a row."""
        self._is_large = footer.work(group, leaf) >= SMALLEST_PAGED_CHUNK
        self._offset_index = self._column_index = None
        if self._is_large and metadata.has_offset_index:
            self._offset_index, self._column_index = footer.index_spans(file, group, leaf)
        self._trusts_headers = footer.has_trusted_page_headers
        self._headers: dict[int, _Header | None] = {}

    @property
    def is_indexed(self) -> bool:
        return self._indexed is not None

    def spans_to_find_pages(self, with_bounds: bool) -> list[Span]:
        """Return the bytes that `pages`, and `bounds` if wanted, will read."""
        if self._offset_index is None:
            return [(self.start, self.end)] if self._is_large else []
        return [self._offset_index, *([self._column_index] if with_bounds and self._column_index else [])]

    @cached_property
    def pages(self) -> Pages:
        return self._indexed or self._walked() or Pages([self.start, self.end], [self.rows.start, self.rows.stop])

    def bounds(self) -> list[Bounds] | None:
        """Return what the column index, or else the headers, record of each page."""
        offsets = self.pages.offsets
        count = len(offsets) - 1
        if count == 1 or not (self._indexed or self._trusts_headers):
            return None
        if not self._indexed:
            return [_bounds_in(self._headers.get(start), end - start) for start, end in pairwise(offsets)]
        match read_struct(self._read(*self._column_index))[0] if self._column_index else {}:
            case {1: list(is_all_null), 2: list(lowers), 3: list(uppers)} as fields:
                null_counts = fields.get(5) if isinstance(fields.get(5), list) else [None] * count
                columns: list[Any] = [is_all_null, lowers, uppers, null_counts]
                if all(len(column) == count for column in columns):
                    by_page = zip(*columns, strict=True)
                    return [(None, None, nulls) if empty else (low, up, nulls) for empty, low, up, nulls in by_page]
        return None

    def _walked(self) -> Pages | None:
        """Go from header to header, to the end: no checksum covers their counts of rows, so only the sum checks them.

        A chunk with a page that cannot be counted is left to the decoder.
        """
        if self.is_repeated or not self._is_large:
            return None
        if not self._file.is_direct:
            self._file.prefetch([(self.start, self.end)])
        at, row = self.start, self.rows.start
        if (first := self.header(at, self.end)) and first.is_dictionary:
            at += first.page_size
        offsets, first_rows = [], []
        while at < self.end:
            header = self.header(at, self.end)
            if header is None or header.rows is None:
                return None
            if header.rows:
                offsets.append(at)
                first_rows.append(row)
            at, row = at + header.page_size, row + header.rows
        if row != self.rows.stop:
            counts = f"{row - self.rows.start:,} of its row group's {len(self.rows):,} rows"
            raise ValueError(f"the page headers of the column at byte {self.start:,} count {counts}")
        return Pages([*offsets, self.end], [*first_rows, row])

    @cached_property
    def _indexed(self) -> Pages | None:
        """The pages in the offset index, if they fill the chunk without a gap and their rows ascend."""
        locations = read_struct(self._read(*self._offset_index))[0].get(1, []) if self._offset_index else []
        try:
            offsets, sizes, first_rows = (list(map(index, map(itemgetter(key), locations))) for key in (1, 2, 3))
        except (TypeError, LookupError):
            return None
        if not offsets or min(sizes) <= 0:
            return None
        pages = Pages([*offsets, self.end], [*(self.rows.start + row for row in first_rows), self.rows.stop])
        ends = list(map(add, offsets, sizes))
        first_page = self._metadata.data_page_offset  # some writers give the dictionary's offset here
        starts_right = offsets[0] == first_page or first_page == self.start < offsets[0]
        rows_ascend = first_rows[0] == 0 and pages.first_rows == sorted(set(pages.first_rows))
        return pages if starts_right and rows_ascend and ends == pages.offsets[1:] else None

    def header(self, at: int, end: int) -> _Header | None:
        """Return the header of the page at an offset, unless it is damaged or of another kind of page."""
        if at not in self._headers:
            for most_bytes in _HEADER_SIZES:
                fields, size = read_struct(self._read(at, min(at + most_bytes, end)))
                if fields:
                    break
            self._headers[at] = self._parsed(fields, size)
        return self._headers[at]

    def _parsed(self, fields: Struct, header_size: int) -> _Header | None:
        try:
            kind, size = fields[1], header_size + fields[3]
            if kind == _DICTIONARY_PAGE:
                header = _Header(size, rows=None, is_dictionary=True)
            elif kind == _DATA_PAGE:
                page = fields[5]
                rows = None if self.is_repeated else index(page[1])
                header = _Header(size, rows, False, page[2] in _DICTIONARY_ENCODINGS, page.get(5))
            elif kind == _DATA_PAGE_V2:
                page = fields[8]
                rows = index(page[3 if self.is_repeated else 1])
                header = _Header(size, rows, False, page[4] in _DICTIONARY_ENCODINGS, page.get(8))
            else:
                return None
        except (LookupError, TypeError, AttributeError):
            return None
        return header if size >= header_size and (header.rows or 0) >= 0 else None

    def _read(self, start: int, end: int) -> bytes:
        content: bytes = self._file.read(start, end).to_pybytes()
        return content


def _bounds_in(header: _Header | None, page_size: int) -> Bounds:
    """The fields `min` and `max` are left alone: writers have ordered them in several ways."""
    if header is None or header.page_size != page_size or not isinstance(header.statistics, dict):
        return None, None, None
    return header.statistics.get(6), header.statistics.get(5), header.statistics.get(3)


class ChosenPages:
    """The pages of a chunk that hold some runs of rows. Each run starts and stops where pages do."""

    def __init__(self, chunk: Chunk, runs: Iterable[range]) -> None:
        self.chunk = chunk
        self._pages = pages = chunk.pages
        firsts = pages.first_rows
        self._numbers = [range(bisect_left(firsts, run.start), bisect_left(firsts, run.stop)) for run in runs]
        self._data = [(pages.offsets[numbers.start], pages.offsets[numbers.stop]) for numbers in self._numbers]
        self._dictionary = chunk.start, pages.offsets[0]

    def likely_spans(self) -> Sequence[Span]:
        """Return the bytes to fetch first. A large dictionary has often overflowed, and then later pages lack it."""
        start, end = self._dictionary
        is_worth_it = end - start <= _SMALL_DICTIONARY or self._numbers[0].start == 0
        return [self._dictionary, *self._data] if is_worth_it and start < end else self._data

    @cached_property
    def spans(self) -> Sequence[Span]:
        """The bytes to decode: the dictionary if a page may use it, and the pages."""
        uses_dictionary = [self._may_use_dictionary(number) for numbers in self._numbers for number in numbers]
        start, end = self._dictionary
        return [self._dictionary, *self._data] if start < end and any(uses_dictionary) else self._data

    def _may_use_dictionary(self, number: int) -> bool:
        """Also raise if a page is not as the offset index says, because its rows would get the wrong positions."""
        start, end = self._pages.offsets[number : number + 2]
        rows = self._pages.first_rows[number + 1] - self._pages.first_rows[number]
        header = self.chunk.header(start, end)
        if header and not header.is_dictionary and header.page_size == end - start and header.rows in (None, rows):
            return header.uses_dictionary
        if self.chunk.is_indexed:
            raise ValueError(f"the page at byte {start:,} is not as its offset index says")
        return True
