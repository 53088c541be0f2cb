"""First-fit bin packing that sees only items and their weights."""

from collections.abc import Callable, Iterable, Iterator
from math import isqrt
from operator import attrgetter
from typing import Generic, TypeVar

from more_itertools import chunked

from pyiceberg_planutil.core.arguments import whole_number

T = TypeVar("T")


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
        weight_func: Callable[[T], int],
        largest_bin_first: bool = False,
    ) -> None:
        if not callable(weight_func):
            raise TypeError(f"weight_func must be callable: {weight_func!r}")
        self._bins = _pack(
            iter(items),
            whole_number("target_weight", target_weight),
            whole_number("lookback", lookback),
            weight_func,
            largest_bin_first,
        )

    def __next__(self) -> list[T]:
        return next(self._bins)


class _Shelf(Generic[T]):
    """A run of open bins, oldest first, that a search can pass over in one step.

    Shelves hold about the square root of the open bins each, so a large lookback stays cheap.
    """

    __slots__ = ("bins", "least_room", "most_room", "rooms")

    def __init__(self, rooms: Iterable[int], bins: Iterable[list[T]]) -> None:
        self.rooms = list(rooms)
        self.bins = list(bins)
        self.least_room = min(self.rooms)
        self.most_room = max(self.rooms)  # an upper bound, tightened when a search fails

    def fit(self, item: T, weight: int) -> bool:
        for index, room in enumerate(self.rooms):
            if room >= weight:
                self.bins[index].append(item)
                self.rooms[index] = room = room - weight
                if room < self.least_room:
                    self.least_room = room
                return True
        self.most_room = max(self.rooms)
        return False

    def open(self, item: T, room: int) -> None:
        self.rooms.append(room)
        self.bins.append([item])
        if room < self.least_room:
            self.least_room = room
        if room > self.most_room:
            self.most_room = room

    def close(self, index: int) -> list[T]:
        del self.rooms[index]
        if self.rooms:
            self.least_room = min(self.rooms)
        return self.bins.pop(index)


_LEAST_ROOM = attrgetter("least_room")
_MIN_SHELF_SIZE = 32


def _pack(
    items: Iterator[T], target: int, lookback: int, weight_func: Callable[[T], int], largest_first: bool
) -> Iterator[list[T]]:
    shelves: list[_Shelf[T]] = []
    shelf_size = _MIN_SHELF_SIZE
    open_bins = 0
    for item in items:
        weight = weight_func(item)
        if weight < 0:
            raise ValueError(f"A weight must be at least 0: {weight!r}")
        for shelf in shelves:
            if weight <= shelf.most_room and shelf.fit(item, weight):
                break
        else:
            open_bins += 1
            if shelves and len(shelves[-1].bins) < shelf_size:
                shelves[-1].open(item, target - weight)
            else:
                shelves.append(_Shelf([target - weight], [[item]]))
                if len(shelves) > 2 * shelf_size:
                    shelf_size = max(isqrt(open_bins), _MIN_SHELF_SIZE)
                    shelves = _reshelve(shelves, shelf_size)
            if open_bins > lookback:
                open_bins -= 1
                shelf = min(shelves, key=_LEAST_ROOM) if largest_first and len(shelves) > 1 else shelves[0]
                yield shelf.close(shelf.rooms.index(shelf.least_room) if largest_first else 0)
                if not shelf.bins:
                    shelves.remove(shelf)
    for shelf in shelves:
        yield from shelf.bins


def _reshelve(shelves: list[_Shelf[T]], size: int) -> list[_Shelf[T]]:
    rooms = chunked((room for shelf in shelves for room in shelf.rooms), size)
    bins = chunked((items for shelf in shelves for items in shelf.bins), size)
    return list(map(_Shelf, rooms, bins))
