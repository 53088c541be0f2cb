"""First-fit bin packing, by the rules of Java Iceberg's `BinPacking`. It sees only items and their weights."""

from collections.abc import Callable, Iterable, Iterator
from math import isqrt
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from pyiceberg_planutil.arguments import flag, whole_number

T = TypeVar("T")

_MIN_BLOCK_SIZE = 32
_LARGEST_LOOKBACK_FOR_BLOCK_SIZE = 2**16


def pack(
    weighed: Iterable[tuple[T, float]], target: int, lookback: int, largest_first: bool = True
) -> Iterator[list[T]]:
    """Put each item into the oldest open bin with room, and close a bin whenever more than `lookback` are open.

    >>> list(pack(zip("abcde", [6, 5, 4, 3, 2]), target=10, lookback=2))
    [['a', 'c'], ['b', 'd', 'e']]

    This loop runs for every split of a plan, so it makes no call that it can avoid.
    """
    block_size = max(_MIN_BLOCK_SIZE, isqrt(min(lookback, _LARGEST_LOOKBACK_FOR_BLOCK_SIZE)))
    newest = _Block[T]()
    blocks, open_bins = [newest], 0
    for item, weight in weighed:
        for block in blocks:
            if weight < block.too_heavy:
                at, rooms = 0, block.rooms
                for room in rooms:
                    if weight <= room:
                        rooms[at] = room = room - weight
                        block.bins[at].append(item)
                        break
                    at += 1  # noqa: SIM113 (a tenth quicker than `enumerate`)
                else:  # no bin of this block has room
                    block.too_heavy = weight if block is newest else max(rooms) + 1
                    continue
                if room < block.least_room:
                    block.least_room = room
                break
        else:  # no block has room, so open a bin
            if len(newest.bins) == block_size:
                newest = _Block()
                blocks.append(newest)
            room = target - weight
            if room >= newest.too_heavy:
                newest.too_heavy = room + 1
            if room < newest.least_room or not newest.bins:
                newest.least_room = room
            newest.rooms.append(room)
            newest.bins.append([item])
            if open_bins < lookback:
                open_bins += 1
                continue

            # Too many are open, so close the fullest or the oldest.
            block = min(blocks, key=_least_room) if largest_first and len(blocks) > 1 else blocks[0]
            at = block.rooms.index(block.least_room) if largest_first else 0
            del block.rooms[at]
            yield block.bins.pop(at)
            if not block.rooms:
                blocks.remove(block)
                newest = blocks[-1]
            elif largest_first:
                block.least_room = min(block.rooms)
    for block in blocks:
        yield from block.bins


class _Block(Generic[T]):
    """Some consecutive open bins, which a search can pass over in one step. That keeps a large lookback cheap."""

    __slots__ = ("bins", "least_room", "rooms", "too_heavy")

    def __init__(self) -> None:
        self.bins: list[list[T]] = []
        self.rooms: list[float] = []
        self.too_heavy: float = 0  # no bin has room for this weight; a search that fails may lower it
        self.least_room: float = 0


_least_room = attrgetter("least_room")


class PackingIterator(Iterator[list[T]]):
    """Lazily pack items into bins of at most `target_weight`; only a lone item can exceed it.

    An item goes into the oldest open bin with room. When more than `lookback` bins are open, the oldest leaves, or
    the heaviest with `largest_bin_first`. At the end the rest leave, oldest first.

    >>> list(PackingIterator([6, 5, 4, 3, 2], target_weight=10, lookback=2, weight_func=int))
    [[6, 4], [5, 3, 2]]
    """

    def __init__(
        self,
        items: Iterable[T],
        target_weight: int,
        lookback: int,
        weight_func: Callable[[T], float],
        largest_bin_first: bool = False,
    ) -> None:
        if not callable(weight_func):
            raise TypeError(f"weight_func must be callable: {weight_func!r}")
        target, lookback = whole_number("target_weight", target_weight), whole_number("lookback", lookback)
        largest_first = flag("largest_bin_first", largest_bin_first)
        self._bins = pack(_weighed(iter(items), weight_func), target, lookback, largest_first)

    def __next__(self) -> list[T]:
        return next(self._bins)


def _weighed(items: Iterator[T], weight_func: Callable[[T], float]) -> Iterator[tuple[T, float]]:
    for item in items:
        weight = weight_func(item)
        if type(weight) is not int and isinstance(weight, np.generic):
            weight = weight.item()  # NumPy's own numbers would wrap around, or round, when subtracted
        if not weight >= 0:  # NaN too
            raise ValueError(f"A weight must be at least 0: {weight!r}")
        yield item, weight
