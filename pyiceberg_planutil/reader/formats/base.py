"""What the readers of the three file formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyroaring import BitMap64

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import EVERY_POSITION, usable_offsets
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.io.cache import Cache
from pyiceberg_planutil.io.storage import OpenFile
from pyiceberg_planutil.reader.layout import FileColumn, from_arrow
from pyiceberg_planutil.reader.projection import Projection

FOOTERS: Cache[Any] = Cache(256 * MIB, size_of=lambda footer: footer.memory)

EVERY_BYTE = range(2**62)

_USUAL_PAGE_ROWS = 20_000
_FEWEST_PAGES, _MOST_PAGES = 16, 1024
_MOST_PAGES_NEEDED = 0.8


class FileRange(NamedTuple):
    """The part of a file to read."""

    file: DataFile
    owned: range
    """The bytes of the split. It reads the sections that lie in them."""
    identity: Hashable
    """A cache key for the file's content."""
    numbered: bool = False
    """Whether positions must count from the start of the file. Some formats pay extra for that."""
    positions: range = EVERY_POSITION
    """The rows that are wanted. Others may be decoded too."""

    @property
    def is_whole_file(self) -> bool:
        return self.owned.start == 0 and self.owned.stop > self.file.file_size_in_bytes


class FormatReader(ABC):
    """An open file, as sections (row groups, stripes or runs of blocks). Each row has one owner."""

    sections: Sequence[int]
    """The sections that the request owns, whole or in part."""

    def __init__(self, file: OpenFile, request: FileRange) -> None:
        self.file = file
        self.request = request
        self.positions = request.positions
        """The rows of its sections that are wanted. A Parquet split may own only a part of a row group."""

    @property
    @abstractmethod
    def schema_key(self) -> Hashable:
        """Equal for files that have the same `layout`."""

    @abstractmethod
    def layout(self) -> FileColumn:
        """Return the file's columns, as the children of one struct."""

    @abstractmethod
    def batches(
        self, sections: Sequence[int], projection: Projection, rows: BitMap64 | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield the columns that a projection needs, in batches bounded in bytes, each with its first position.

        Rows that are not among `positions`, or not among `rows` if it is given, may be left out.
        """

    def statistics(self, projection: Projection) -> Mapping[int, Statistics]:
        """Describe a projection's primitives in each owned section, by field id."""
        return {}

    def not_ruled_out(self, sections: Sequence[int], row_filter: Filter, projection: Projection) -> Container[int]:
        """Return the sections that may hold a match, as far as the file's bloom filters tell."""
        return set(sections)

    def holding(self, sections: Sequence[int], positions: BitMap64) -> Sequence[int]:
        """Return the sections that may hold any of some rows. Reading only those must not renumber the rows."""
        return sections

    def rows_ruled_out(self, sections: Sequence[int], row_filter: Filter, projection: Projection) -> BitMap64:
        """Return rows of some sections that cannot pass a filter, as far as the bounds of their pages tell."""
        return BitMap64()

    def rows_of(self, section: int) -> range:
        """Return positions that include a section's. They are exact in a format that rules rows out, or is probed."""
        return EVERY_POSITION

    def prepare_probes(
        self, sections: Sequence[int], projection: Projection, rows: BitMap64 | None, has_deletes: bool
    ) -> Sequence[int]:
        """Return the sections in which a look at the filter's columns could save reading the others, or the deletes."""
        return ()

    def skips_pages(self, section: int, rows: BitMap64) -> bool:
        """Tell whether some rows of a section are quicker to read than all of it."""
        return False


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def is_sparse(rows: BitMap64, among: range) -> bool:
    """Tell whether enough pages among some positions would hold none of the `rows`, if pages had the usual length.

    >>> is_sparse(BitMap64(range(500)), range(1000)), is_sparse(BitMap64(range(0, 1000, 50)), range(1000))
    (True, False)
    """
    step = max(min(_USUAL_PAGE_ROWS, len(among) // _FEWEST_PAGES), len(among) // _MOST_PAGES, 1)
    is_needed = [rows.range_cardinality(start, min(start + step, among.stop)) > 0 for start in among[::step]]
    return sum(is_needed) <= _MOST_PAGES_NEEDED * len(is_needed)


def arrow_layout(schema: pa.Schema) -> FileColumn:
    return from_arrow(pa.field("", pa.struct(schema)), count())


def owned_range(file: DataFile, start: int, length: int) -> range:
    """Return the bytes whose sections a split reads.

    The first split also owns all before it and the last all after it, so that a row group has exactly one owner
    whatever the recorded offsets and size say.
    """
    end, size = start + length, file.file_size_in_bytes
    first_offset = next(iter(usable_offsets(file)), 0)
    if size <= 0:
        return EVERY_BYTE
    if length == 0 or end <= first_offset or start >= size:
        return range(0)
    is_first, is_last = start <= first_offset, end >= size
    return range(0 if is_first else start, EVERY_BYTE.stop if is_last else end)
