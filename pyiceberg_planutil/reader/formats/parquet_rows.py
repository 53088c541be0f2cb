"""Reading only some rows of Parquet row groups, by their pages.

PyArrow cannot be told to skip a page. So it is given the file's own footer, and a view of the file in which each
column chunk holds only the pages that are wanted.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import flatten, map_reduce
from pyroaring import BitMap64

from pyiceberg_planutil.core.balance import hand_out
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.expressions.statistics import may_match
from pyiceberg_planutil.io.storage import OpenFile, arrow_file
from pyiceberg_planutil.io.threads import has_threads_to_spare, map_in_order
from pyiceberg_planutil.reader.batches import BATCH_ROWS, WORST_FIRST_BATCH, batch_bytes, concatenated, expanded_size
from pyiceberg_planutil.reader.formats.parquet_footer import Footer, Span
from pyiceberg_planutil.reader.formats.parquet_pages import ChosenPages, Chunk
from pyiceberg_planutil.reader.formats.parquet_statistics import ordered_columns, page_statistics
from pyiceberg_planutil.reader.projection import Projection


class Column(NamedTuple):
    """The chosen pages of a primitive, a list or a map, by leaf, and the runs of rows that they hold."""

    leaves: dict[int, ChosenPages]
    runs: tuple[range, ...]

    @property
    def size(self) -> int:
        return sum(end - start for pages in self.leaves.values() for start, end in pages.spans)


class PagedGroups:
    """The row groups of one open file. On an object store, each step is fetched for all row groups at once."""

    def __init__(self, file: OpenFile, footer: Footer) -> None:
        self._file = file
        self._footer = footer
        self._chunks: dict[tuple[int, int], Chunk] = {}

    def ruled_out(self, groups: Sequence[int], row_filter: Filter, projection: Projection) -> BitMap64:
        """Return the rows that cannot pass a filter, as far as the bounds of their pages tell."""
        self._prefetch_indexes(groups, projection, with_bounds=True)
        rows = BitMap64()
        for group in groups:
            for run in self._runs_ruled_out(group, row_filter, projection):
                rows.add_range(*run)
        return rows

    def choose(self, wanted: Mapping[int, BitMap64], projection: Projection) -> dict[int, list[Column]]:
        """Find and fetch the pages that hold the wanted rows of each row group."""
        self._prefetch_indexes(wanted, projection, with_bounds=False)
        chosen = {
            group: [self._column(group, leaves, rows) for leaves in projection.leaves_by_column]
            for group, rows in wanted.items()
        }
        every = [pages for columns in chosen.values() for column in columns for pages in column.leaves.values()]
        self._prefetch(pages.likely_spans() for pages in every)
        self._prefetch(pages.spans for pages in every)
        return chosen

    def batches(
        self,
        group: int,
        rows: BitMap64,
        columns: Sequence[Column],
        open_reader: Callable[[pa.NativeFile], pq.ParquetReader],
        threads: int,
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield batches that hold some rows of a row group, each with its first position.

        The columns are shared among up to `threads` readers, which decode side by side while cores are idle.
        """
        budget = batch_bytes(sum(len(column.leaves) for column in columns))
        shares = _even_shares(columns, threads)
        by_reader = [self._cursors(group, share, open_reader, budget) for share in shares]
        cursors = list(flatten(by_reader))
        edges = sorted({edge for column in columns for run in column.runs for edge in (run.start, run.stop)})
        for start, stop in pairwise(edges):  # if one wanted row is between two edges, all columns have these rows
            left = rows & BitMap64(range(start, stop))
            while left:
                most_rows = min(max(budget // sum(cursor.width for cursor in cursors), 1), BATCH_ROWS)
                first = left.min()
                last = left[left.rank(first + most_rows - 1) - 1]
                left.remove_range(first, last + 1)
                read = partial(_read_each, range(first, last + 1), is_last=last == rows.max())
                parts = map_in_order(read, by_reader, len(shares) if has_threads_to_spare() else 1)
                yield first, _side_by_side(list(flatten(parts)))

    def _cursors(
        self,
        group: int,
        columns: Sequence[Column],
        open_reader: Callable[[pa.NativeFile], pq.ParquetReader],
        budget: int,
    ) -> list["_Cursor"]:
        """Return cursors that share one reader, because opening one takes time for every column of the file."""
        spans = {pages.chunk.start: pages.spans for column in columns for pages in column.leaves.values()}
        reader = open_reader(_view(self._file, spans))
        by_runs = map_reduce(columns, lambda column: column.runs)
        return [_Cursor(reader, self._footer, group, alike, budget) for alike in by_runs.values()]

    def _runs_ruled_out(self, group: int, row_filter: Filter, projection: Projection) -> Iterable[tuple[int, int]]:
        """Judge each run of rows in which no column starts a new page."""
        described = {}
        for field_id, column, wanted in ordered_columns(projection):
            chunk = self._chunk(group, column.leaf)
            pages, bounds = chunk.pages, None if chunk.is_repeated else chunk.bounds()
            if bounds and (statistics := page_statistics(self._footer, group, pages, bounds, column, wanted)):
                described[field_id] = pages.first_rows, statistics
        if not described:
            return ()
        edges = sorted({row for first_rows, _ in described.values() for row in first_rows})
        by_run = {
            field_id: statistics.take(pa.array(np.searchsorted(first_rows, edges[:-1], side="right") - 1))
            for field_id, (first_rows, statistics) in described.items()
        }
        may_pass = may_match(row_filter, by_run, len(edges) - 1).to_pylist()
        return compress(pairwise(edges), (not passes for passes in may_pass))

    def _column(self, group: int, leaves: Sequence[int], rows: BitMap64) -> Column:
        """The leaves of a list or map are decoded together, so they skip only to rows at which all start a page."""
        chunks = {leaf: self._chunk(group, leaf) for leaf in leaves}
        edges = sorted(set.intersection(*(set(chunk.pages.first_rows) for chunk in chunks.values())))
        runs: list[range] = []
        for start, stop in pairwise(edges):
            if rows.range_cardinality(start, stop):
                continues_run = runs and runs[-1].stop == start
                runs.append(range(runs.pop().start if continues_run else start, stop))
        return Column({leaf: ChosenPages(chunk, runs) for leaf, chunk in chunks.items()}, tuple(runs))

    def _chunk(self, group: int, leaf: int) -> Chunk:
        if (group, leaf) not in self._chunks:
            self._chunks[group, leaf] = Chunk(self._file, self._footer, group, leaf)
        return self._chunks[group, leaf]

    def _prefetch_indexes(self, groups: Iterable[int], projection: Projection, with_bounds: bool) -> None:
        chunks = (self._chunk(group, leaf) for group in groups for leaf in projection.leaves)
        self._prefetch(chunk.spans_to_find_pages(with_bounds) for chunk in chunks)

    def _prefetch(self, spans: Iterable[Sequence[Span]]) -> None:
        if not self._file.is_direct:
            self._file.prefetch(flatten(spans))


class _Cursor:
    """Decodes, from front to back, some columns whose chosen pages hold the same rows."""

    def __init__(
        self, reader: pq.ParquetReader, footer: Footer, group: int, columns: Sequence[Column], budget: int
    ) -> None:
        leaves = {leaf: pages.chunk for column in columns for leaf, pages in column.leaves.items()}
        self._reader = reader
        self._budget = budget
        self._runs = columns[0].runs
        self._start = partial(reader.iter_batches, row_groups=[group], column_indices=sorted(leaves), use_threads=False)
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._rows_decoded = 0
        group_rows, size = footer.rows_of(group), footer.uncompressed_bytes(group, leaves)
        skips_pages = self._runs != (range(group_rows.start, self._runs[0].stop),)
        self._trusts_index = skips_pages and any(chunk.is_repeated for chunk in leaves.values())
        self._stored_width = 1 + size // len(group_rows)
        self.width = max(size * budget // WORST_FIRST_BATCH, self._stored_width)
        """The bytes to expect of a row. The first batch assumes the worst, and each later one learns from the last."""

    def read(self, positions: range) -> pa.RecordBatch:
        self._skip_to(positions.start)
        parts, left = [], len(positions)
        while left:
            parts.append(self._decode(left))
            left -= len(parts[-1])
        return concatenated(parts)

    def check_end(self) -> None:
        """The page headers of a list or a map may not count rows. Then only decoding shows a wrong offset index."""
        if self._trusts_index:
            self._skip_to(self._runs[-1].stop)
            if any(map(len, self._batches)):
                raise ValueError("a column has more rows in some pages than its offset index says")

    def _skip_to(self, position: int) -> None:
        rows_before = sum(len(range(run.start, min(run.stop, position))) for run in self._runs)
        while left := rows_before - self._rows_decoded:
            self._decode(min(left, max(self._budget // self.width, 1), BATCH_ROWS))

    def _decode(self, most_rows: int) -> pa.RecordBatch:
        if not self._rows_decoded:
            self._batches = self._start(most_rows)
        self._reader.set_batch_size(most_rows)  # other cursors share the reader
        batch = next(self._batches, None)
        if batch is None or not 0 < len(batch) <= most_rows:
            raise EOFError("some pages of a column have fewer rows than they should")
        self._rows_decoded += len(batch)
        self.width = max(expanded_size(batch) // len(batch), self._stored_width)
        return batch


def _even_shares(columns: Sequence[Column], count: int) -> list[list[Column]]:
    """Divide columns into at most `count` shares of about equal bytes."""
    largest_first = sorted(columns, key=lambda column: -column.size)
    takers = hand_out([column.size for column in largest_first], count)
    return list(map_reduce(zip(takers, largest_first, strict=True), itemgetter(0), itemgetter(1)).values())


def _read_each(positions: range, cursors: Sequence[_Cursor], is_last: bool) -> list[pa.RecordBatch]:
    batches = [cursor.read(positions) for cursor in cursors]
    if is_last:
        for cursor in cursors:
            cursor.check_end()
    return batches


def _side_by_side(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    columns = _by_name(pair for batch in batches for pair in zip(batch.schema.names, batch.columns, strict=True))
    return pa.record_batch(columns)


def _by_name(columns: Iterable[tuple[str, pa.Array]]) -> dict[str, pa.Array]:
    """Return named columns. Those that share a name are parts of one struct, and are joined."""
    return dict(map_reduce(columns, itemgetter(0), itemgetter(1), _joined_struct))


def _joined_struct(parts: Sequence[pa.Array]) -> pa.Array:
    if len(parts) == 1:
        return parts[0]
    fields = _by_name((field.name, part.field(field.name)) for part in parts for field in part.type)
    return pa.StructArray.from_arrays(fields.values(), names=list(fields), mask=parts[0].is_null())


def _view(file: OpenFile, spans_by_chunk: Mapping[int, Sequence[Span]]) -> pa.NativeFile:
    """Return a file in which each of some column chunks holds only some of its bytes. Arrow takes that for its end."""
    chunk_starts = sorted(spans_by_chunk)

    def read(position: int, stop: int) -> pa.Buffer | bytes:
        chunk_start = chunk_starts[bisect_right(chunk_starts, position) - 1]
        skipped, size, parts = position - chunk_start, stop - position, []
        for start, end in spans_by_chunk[chunk_start]:
            if wanted := range(start, end)[skipped : skipped + size]:
                parts.append(file.read(wanted.start, wanted.stop))
            skipped, size = max(skipped - (end - start), 0), size - len(wanted)
        return parts[0] if len(parts) == 1 else b"".join(parts)

    return arrow_file(file.size, read)
