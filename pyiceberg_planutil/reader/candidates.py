"""Where in an open file a filter's matches may lie, as far as can be told without decoding a value."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from pyiceberg.manifest import FileFormat
from pyroaring import BitMap64

from pyiceberg_planutil.core.tasks import FileSplit
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.expressions.statistics import may_match
from pyiceberg_planutil.reader.formats.base import FileRange, FormatReader, overlap, owned_range
from pyiceberg_planutil.reader.formats.parquet import ParquetFileReader
from pyiceberg_planutil.reader.formats.parquet_footer import Footer
from pyiceberg_planutil.reader.opening import TableFiles
from pyiceberg_planutil.reader.projection import Projection
from pyiceberg_planutil.reader.selection import Selection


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
    sections, in_doubt = _sections_that_may_match(source, row_filter, projection)
    if not (ruled_out := source.rows_ruled_out(in_doubt, row_filter, projection)):
        return Candidates(sections, in_doubt, rows=None)
    rows = rows_in(source, sections) - ruled_out
    return Candidates(source.holding(sections, rows), source.holding(in_doubt, rows), rows)


def splits_that_may_match(files: TableFiles, selection: Selection, splits: Sequence[FileSplit]) -> list[FileSplit]:
    """Return those of some adjacent splits of one file that its statistics and bloom filters do not rule out."""
    file, start = splits[0].task.file, splits[0].start
    if file.file_format != FileFormat.PARQUET:
        return list(splits)
    owned = owned_range(file, start, splits[-1].start + splits[-1].length - start)
    with files.open_all([FileRange(file, owned, files.identity(file))], all_columns=False) as [(source, schema)]:
        assert isinstance(source, ParquetFileReader)
        keys = selection.filter_keys
        with source.file.naming_errors:
            projection = schema.projection(keys.signature, keys.fields)
            kept, _ = _sections_that_may_match(source, selection.row_filter, projection)
            ruled_out = set(source.sections).difference(kept)
            return [split for split in splits if not ruled_out.issuperset(_groups_of(split, source.footer))]


def _groups_of(split: FileSplit, footer: Footer) -> list[int]:
    file = split.task.file
    return footer.groups_holding(footer.row_groups.owned_rows(file, owned_range(file, split.start, split.length)))


def rows_in(source: FormatReader, sections: Iterable[int]) -> BitMap64:
    """Return the wanted positions in some sections of a Parquet file."""
    rows = BitMap64()
    for section in sections:
        wanted = overlap(source.rows_of(section), source.positions)
        rows.add_range(wanted.start, wanted.stop)
    return rows


def _sections_that_may_match(
    source: FormatReader, row_filter: Filter, projection: Projection
) -> tuple[Sequence[int], Sequence[int]]:
    """Return the sections that may hold a row that passes, and those of them that may hold one that fails."""
    sections = may_pass = may_fail = source.sections
    if statistics := source.statistics(projection):
        may_pass = list(compress(sections, may_match(row_filter, statistics, len(sections)).to_pylist()))
        if not may_pass:
            return (), ()
        may_fail = list(compress(sections, may_match(~row_filter, statistics, len(sections)).to_pylist()))
    not_ruled_out = source.not_ruled_out(may_pass, row_filter, projection)
    kept = [section for section in may_pass if section in not_ruled_out]
    return kept, sorted(set(kept).intersection(may_fail))
