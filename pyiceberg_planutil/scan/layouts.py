"""Reading a Parquet file's `Layout` from its footer."""

from collections.abc import Iterator
from itertools import compress

from pyiceberg.table import FileScanTask
from pyroaring import BitMap64

from pyiceberg_planutil.core.files import usable_offsets
from pyiceberg_planutil.core.layout import Layout
from pyiceberg_planutil.errors import UnreadableFileError
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter
from pyiceberg_planutil.expressions.statistics import may_match
from pyiceberg_planutil.reader.candidates import rows_in
from pyiceberg_planutil.reader.formats.base import overlap
from pyiceberg_planutil.reader.formats.parquet import ParquetFileReader
from pyiceberg_planutil.reader.opening import FileSchema, TableFiles
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.selection import Selection

_MOST_JUDGED_BY_PAGES = 4


class LayoutReader:
    def __init__(self, request: ScanRequest, is_remote: bool) -> None:
        self._files = TableFiles(request.metadata, request.schema, request.io)
        self._selection = Selection.of(request.metadata, request.schema, request.selected, request.row_filter)
        self._is_remote = is_remote

    def read(self, task: FileScanTask) -> Layout | None:
        """Return None for a missing file, which reading will report.

        Any other failure is raised: it may pass, and another process would then plan other tasks.
        """
        try:
            with self._files.open_all([self._files.whole(task.file)], all_columns=False) as [(source, schema)]:
                assert isinstance(source, ParquetFileReader)
                with source.file.naming_errors:
                    return self._layout(source, schema)
        except UnreadableFileError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                return None
            raise

    def _layout(self, source: ParquetFileReader, schema: FileSchema) -> Layout:
        file, row_groups = source.request.file, source.footer.row_groups
        can_be_cut = row_groups.can_be_cut(file) and self._finds_pages(source, schema)
        recorded = range(next(iter(usable_offsets(file)), 0), file.file_size_in_bytes)
        runs = self._matching_rows(source, schema, by_pages=can_be_cut)
        matching = (overlap(part, recorded) for run in runs for part in row_groups.bytes_of(run))
        return Layout(list(filter(None, matching)), can_be_cut)

    def _matching_rows(self, source: ParquetFileReader, schema: FileSchema, by_pages: bool) -> Iterator[range]:
        """Yield the runs of rows that statistics do not rule out.

        Pages are judged only if few row groups are in doubt, as at the ends of a range in an ordered file.
        """
        row_filter, keys = self._selection.row_filter, self._selection.filter_keys
        if row_filter == EVERYTHING:
            return map(source.rows_of, source.sections)
        projection = schema.projection(keys.signature, keys.fields)
        statistics, sections = source.statistics(projection), source.sections

        def that_may_match(wanted: Filter) -> list[int]:
            if not statistics:
                return list(sections)
            return list(compress(sections, may_match(wanted, statistics, len(sections)).to_pylist()))

        may_pass = that_may_match(row_filter)
        in_doubt = sorted(set(may_pass).intersection(that_may_match(~row_filter)))
        if not by_pages or len(in_doubt) > _MOST_JUDGED_BY_PAGES:
            return map(source.rows_of, may_pass)
        return _runs(rows_in(source, may_pass) - source.rows_ruled_out(in_doubt, row_filter, projection))

    def _finds_pages(self, source: ParquetFileReader, schema: FileSchema) -> bool:
        """Tell whether a reader can start inside a row group without fetching or decoding all that comes before."""
        footer, leaves = source.footer, schema.projection("filtered", self._selection.filtered_fields).leaves
        need_an_index = [leaf for leaf in leaves if self._is_remote or footer.schema.column(leaf).max_repetition_level]
        chunks = (footer.chunk(group, leaf) for group in source.sections[:1] for leaf in need_an_index)
        return all(chunk.has_offset_index for chunk in chunks)


def _runs(rows: BitMap64) -> Iterator[range]:
    """Yield the runs of consecutive positions.

    >>> list(_runs(BitMap64([1, 2, 3, 7])))
    [range(1, 4), range(7, 8)]
    """
    gaps = rows.flip(0, rows.max() + 2) if rows else rows
    passed = 0
    while passed < len(rows):
        start = rows[passed]
        stop = gaps[gaps.rank(start)]
        yield range(start, stop)
        passed += stop - start
