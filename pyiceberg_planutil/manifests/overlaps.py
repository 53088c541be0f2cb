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

    def only(self, dimension: int) -> "Boxes":
        return Boxes(*(array[dimension, None] for array in self))

    def overlap(self, others: "Boxes") -> Flags:
        """Tell whether each of these (a row) overlaps each of the others (a column) in every dimension."""
        lower, upper, flags = (array[:, :, None] for array in self)
        other_lower, other_upper, other_flags = (array[:, None, :] for array in others)
        ranges_overlap = (lower <= other_upper) & (other_lower <= upper)
        share_a_flag = (flags & other_flags) != 0
        pairs: Flags = (ranges_overlap | share_a_flag).all(axis=0)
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
        hull_and_core = _hull_and_core(own)
        may_meet_some, meets_all = hull_and_core.overlap(others.take(possible))
        certain = (*certain, possible[meets_all])
        possible = possible[may_meet_some & ~meets_all]
        if len(members) * len(possible) <= _PAIRS_AT_ONCE:
            yield Group(members, certain, possible)
            continue
        in_doubt = others.take(possible)
        worst = np.argmax([_doubt(hull_and_core, in_doubt, dimension) for dimension in range(len(own.lower))])
        order = np.lexsort((own.upper[worst], own.lower[worst], own.flags[worst]))
        for half in np.array_split(members[order], 2):
            pending.append(Group(half, certain, possible))


def _hull_and_core(boxes: Boxes) -> Boxes:
    """Return two boxes. What misses the first overlaps none of `boxes`; what overlaps the second overlaps them all."""
    hull = boxes.lower.min(axis=1), boxes.upper.max(axis=1), np.bitwise_or.reduce(boxes.flags, axis=1)
    core = boxes.lower.max(axis=1), boxes.upper.min(axis=1), np.bitwise_and.reduce(boxes.flags, axis=1)
    return Boxes(*(np.stack(pair, axis=1) for pair in zip(hull, core, strict=True)))


def _doubt(hull_and_core: Boxes, others: Boxes, dimension: int) -> int:
    """Count the others that one dimension leaves in doubt."""
    _, meets_all = hull_and_core.only(dimension).overlap(others.only(dimension))
    return int(np.count_nonzero(~meets_all))
