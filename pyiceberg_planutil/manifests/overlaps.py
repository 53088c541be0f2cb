"""Which boxes of one set overlap which of another, without looking at every pair."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyiceberg_planutil.core.files import Flags, Ints

_PAIRS_AT_ONCE = 2**15


class Boxes(NamedTuple):
    """Arrays with a row for each dimension and a column for each box.

    Two boxes overlap in a dimension if their ranges do, or if they share a flag there.
    """

    lower: Ints
    upper: Ints
    flags: Ints

    def take(self, which: Ints) -> "Boxes":
        return Boxes(*(array[:, which] for array in self))

    def overlap(self, others: "Boxes") -> Flags:
        """Tell whether each of these (a row) overlaps each of the others (a column) in every dimension."""
        lower, upper, flags = (array[:, :, None] for array in self)
        other_lower, other_upper, other_flags = (array[:, None, :] for array in others)
        pairs: Flags = (((lower <= other_upper) & (other_lower <= upper)) | (flags & other_flags != 0)).all(axis=0)
        return pairs


class Group(NamedTuple):
    """Some boxes, the others that overlap them all, and the others that may overlap some of them."""

    members: Ints
    certain: tuple[Ints, ...]
    possible: Ints


def group_by_overlap(boxes: Boxes, others: Boxes) -> Iterator[Group]:
    """Halve the boxes until few pairs are in doubt. Others that overlap all of a half, or none, are settled there."""
    pending = [Group(np.arange(boxes.lower.shape[1]), (), np.arange(others.lower.shape[1]))]
    while pending:
        members, certain, possible = pending.pop()
        own = boxes.take(members)
        hull_and_core = Boxes(
            np.stack([own.lower.min(axis=1), own.lower.max(axis=1)], axis=1),
            np.stack([own.upper.max(axis=1), own.upper.min(axis=1)], axis=1),
            np.stack([join.reduce(own.flags, axis=1) for join in (np.bitwise_or, np.bitwise_and)], axis=1),
        )
        meets_some, meets_all = hull_and_core.overlap(others.take(possible))
        certain, possible = (*certain, possible[meets_all]), possible[meets_some & ~meets_all]
        if len(members) * len(possible) <= _PAIRS_AT_ONCE:
            yield Group(members, certain, possible)
            continue
        doubts = [_doubt(hull_and_core, others.take(possible), at) for at in range(len(own.lower))]
        lower, upper, flags = (array[np.argmax(doubts)] for array in own)
        pending += (
            Group(half, certain, possible) for half in np.array_split(members[np.lexsort((upper, lower, flags))], 2)
        )


def _doubt(hull_and_core: Boxes, others: Boxes, dimension: int) -> int:
    """Count the others that one dimension leaves in doubt."""
    line, other_lines = (Boxes(*(array[dimension, None] for array in boxes)) for boxes in (hull_and_core, others))
    return int(np.count_nonzero(~line.overlap(other_lines)[1]))
