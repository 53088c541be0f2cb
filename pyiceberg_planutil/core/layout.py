"""Where the work lies in one file."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from pyiceberg_planutil._compat.python import cached_property


@dataclass(frozen=True)
class Layout:
    """What a file's footer adds to its manifest entry. It decides only how the file is shared, never what is read.

    >>> layout = Layout([range(10, 20), range(50, 60)], can_be_cut=True)
    >>> layout.matching_before(55), layout.byte_after(15)
    (15, 55)
    """

    matching: Sequence[range]
    """The bytes that statistics do not rule out, in order. No range is empty, or spans two row groups."""
    can_be_cut: bool
    """Whether a part of a row group can be read at a part of the cost."""

    def matching_before(self, byte: int) -> int:
        """Count the matching bytes before a byte."""
        passed = bisect_left(self.matching, byte, key=lambda part: part.stop)
        inside = max(byte - self.matching[passed].start, 0) if passed < len(self.matching) else 0
        return self.totals[passed] + inside

    def byte_after(self, count: int) -> int:
        """Return the matching byte that has `count` others before it."""
        passed = bisect_right(self.totals, count) - 1
        return self.matching[passed].start + count - self.totals[passed]

    @cached_property
    def totals(self) -> list[int]:
        """The matching bytes before each range, and after the last."""
        return [0, *accumulate(map(len, self.matching))]
