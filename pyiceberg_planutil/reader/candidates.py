"""Where in an open file a filter's matches may lie, as far as can be told without decoding a value."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from pyroaring import BitMap64

from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.expressions.statistics import may_match
from pyiceberg_planutil.reader.formats.base import FormatReader, overlap
from pyiceberg_planutil.reader.projection import Projection


class Candidates(NamedTuple):
    sections: Sequence[int]
    """The sections that may hold a match."""
    in_doubt: Sequence[int]
    """Those of them that may also hold a row that fails."""
    rows: BitMap64 | None
    """The positions in them that may match, unless all may."""


def candidates(source: FormatReader, row_filter: Filter, projection: Projection) -> Candidates:
    """Rule sections out by their statistics and then by bloom filters, and rows by the bounds of their pages.

    `projection` has the filter's columns.
    """
    may_pass, may_fail = _judged_by_statistics(source, row_filter, projection)
    not_ruled_out = source.not_ruled_out(may_pass, row_filter, projection)
    sections = [section for section in may_pass if section in not_ruled_out]
    in_doubt = [section for section in sections if section in may_fail]
    if not (ruled_out := source.rows_ruled_out(in_doubt, row_filter, projection)):
        return Candidates(sections, in_doubt, rows=None)
    rows = rows_in(source, sections) - ruled_out
    return Candidates(source.holding(sections, rows), source.holding(in_doubt, rows), rows)


def rows_in(source: FormatReader, sections: Iterable[int]) -> BitMap64:
    """Return the wanted positions in some sections of a Parquet file."""
    rows = BitMap64()
    for section in sections:
        wanted = overlap(source.rows_of(section), source.positions)
        rows.add_range(wanted.start, wanted.stop)
    return rows


def _judged_by_statistics(
    source: FormatReader, row_filter: Filter, projection: Projection
) -> tuple[Sequence[int], set[int]]:
    """Return the sections that may hold a row that passes the filter, and those that may hold one that fails."""
    sections = source.sections
    if not (statistics := source.statistics(projection)):
        return sections, set(sections)
    may_pass = may_match(row_filter, statistics, len(sections)).to_pylist()
    if not any(may_pass):
        return (), set()
    may_fail = may_match(~row_filter, statistics, len(sections)).to_pylist()
    return list(compress(sections, may_pass)), set(compress(sections, may_fail))
