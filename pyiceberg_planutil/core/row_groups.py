"""Which rows of a Parquet file a range of bytes owns. Ranges that cover the file once own each row once."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from pyiceberg.manifest import DataFile

from pyiceberg_planutil.core.files import divided_up, usable_offsets


class RowGroups:
    """The row groups of a file that have rows, from the first and last byte and the number of rows of each.

    A row group's rows count as lying evenly over its bytes, up to where the next begins. That is so only in a file
    whose first split offset is right. The splits of any other file start at arbitrary bytes, and there a row group
    belongs to the split that holds its midpoint, as in Java.

    >>> groups = RowGroups([(4, 104), (104, 190)], rows=[50, 10], file_size=204)
    >>> [groups.position_at(byte) for byte in (0, 4, 54, 104, 154, 204)]
    [0, 0, 25, 50, 55, 60]
    """

    def __init__(self, spans: Sequence[tuple[int, int]], rows: Sequence[int], file_size: int) -> None:
        # Each list ascends even if a footer is out of order, so that a later byte never has an earlier position.
        self._starts = list(accumulate([*(start for start, _ in spans), file_size], max))
        self._midpoints = list(accumulate(((start + end) // 2 for start, end in spans), max))
        self._first_rows = [0, *accumulate(rows)]

    def owned_rows(self, file: DataFile, owned: range) -> range:
        """Return the positions of the rows that belong to some bytes."""
        if self.can_be_cut(file):
            return range(self.position_at(owned.start), self.position_at(owned.stop))
        first, last = bisect_left(self._midpoints, owned.start), bisect_left(self._midpoints, owned.stop)
        return range(self._first_rows[first], self._first_rows[last])

    def can_be_cut(self, file: DataFile) -> bool:
        """Only the first offset is looked at, because a pickled split may lack the others."""
        return list(usable_offsets(file)[:1]) == self._starts[:1]

    def position_at(self, byte: int) -> int:
        """Return how many rows lie before a byte."""
        if byte <= self._starts[0]:
            return 0
        if byte >= self._starts[-1]:
            return self._first_rows[-1]
        group = bisect_right(self._starts, byte) - 1
        start, end = self._starts[group : group + 2]
        first, last = self._first_rows[group : group + 2]
        return first + (last - first) * (byte - start) // (end - start)

    def bytes_of(self, positions: range) -> list[range]:
        """Return the bytes over which some rows lie, as a range for each row group."""
        first, end = bisect_right(self._first_rows, positions.start) - 1, bisect_left(self._first_rows, positions.stop)
        return [
            range(self._byte(group, positions.start), self._byte(group, positions.stop)) for group in range(first, end)
        ]

    def _byte(self, group: int, position: int) -> int:
        """Return where a row lies, or the nearest end of a row group that does not have it."""
        start, end = self._starts[group : group + 2]
        first, last = self._first_rows[group : group + 2]
        return start + divided_up((end - start) * (min(max(position, first), last) - first), last - first)
