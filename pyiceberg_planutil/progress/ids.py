"""A set of batch ids, in bounded room."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from math import inf

MOST_RANGES = 500

_RANGE = re.compile(r"(-?\d+)-(-?\d+)")


@dataclass(frozen=True)
class BatchIds:
    """Ranges of consecutive ids, in order. Beyond `MOST_RANGES`, the lowest are forgotten.

    >>> ids = BatchIds.parse("0-4,7-7")
    >>> str(ids.adding(5)), str(ids.adding(5).adding(6)), 7 in ids, 6 in ids
    ('0-5,7-7', '0-7', True, False)
    """

    ranges: tuple[tuple[int, int], ...] = ()
    """The first and the last id of each."""
    forgotten: int | None = None
    """Up to this id, nothing is known of those that are in no range."""

    @classmethod
    def parse(cls, text: str, forgotten: int | None = None) -> "BatchIds":
        if _RANGE.sub("", text).strip(", "):
            raise ValueError(f"these are not ranges of ids: {text[:100]!r}")
        return cls(tuple((int(first), int(last)) for first, last in _RANGE.findall(text)), forgotten)

    def __str__(self) -> str:
        return ",".join(f"{first}-{last}" for first, last in self.ranges)

    def __contains__(self, batch_id: int) -> bool:
        after = bisect_right(self.ranges, (batch_id, inf))
        return after > 0 and batch_id <= self.ranges[after - 1][1]

    @property
    def highest(self) -> int | None:
        return self.ranges[-1][1] if self.ranges else None

    @property
    def count(self) -> int:
        return sum(last - first + 1 for first, last in self.ranges)

    def has_forgotten(self, batch_id: int) -> bool:
        return self.forgotten is not None and batch_id <= self.forgotten

    def adding(self, batch_id: int) -> "BatchIds":
        """Add an id that is not there."""
        at = bisect_right(self.ranges, (batch_id, inf))
        before, after = list(self.ranges[:at]), list(self.ranges[at:])
        first = before.pop()[0] if before and before[-1][1] == batch_id - 1 else batch_id
        last = after.pop(0)[1] if after and after[0][0] == batch_id + 1 else batch_id
        ranges = (*before, (first, last), *after)
        if len(ranges) > MOST_RANGES:
            return BatchIds(ranges[1:], forgotten=ranges[0][1])
        return BatchIds(ranges, self.forgotten)

    def keeping(self, highest: int, removed: set[int]) -> "BatchIds":
        """Keep the ids up to `highest`, but for some.

        >>> str(BatchIds.parse("0-9").keeping(5, removed={0, 3}))
        '1-2,4-5'
        """
        kept = []
        for first, last in self.ranges:
            last = min(last, highest)
            for cut in [*sorted(cut for cut in removed if first <= cut <= last), last + 1]:
                if first < cut:
                    kept.append((first, cut - 1))
                first = cut + 1
        return BatchIds(tuple(kept), self.forgotten)
