"""Sharing weights among workers."""

import heapq
from bisect import insort
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

# A search for even shares gives up after looking at this many trades, and a few more for each weight.
_TRADES = 20_000
_TRADES_A_WEIGHT = 10


def hand_out(weights: Iterable[int], workers: int) -> list[int]:
    """Give each weight, in order, to the worker that is free first, and return who got which.

    >>> hand_out([5, 3, 2, 1], workers=2)
    [0, 1, 1, 0]
    """
    busy: list[tuple[int, int]] = []
    takers = []
    for weight in weights:
        load, worker = (0, len(busy)) if len(busy) < workers else heapq.heappop(busy)
        heapq.heappush(busy, (load + weight, worker))
        takers.append(worker)
    return takers


def worker_loads(weights: Sequence[int], workers: int) -> list[int]:
    """Return the total that each worker gets from `hand_out`, leaving out workers that get nothing.

    >>> worker_loads([5, 3, 2, 1], workers=2)
    [6, 5]
    """
    loads = [0] * min(workers, len(weights))
    for weight, worker in zip(weights, hand_out(weights, workers), strict=True):
        loads[worker] += weight
    return loads


def shard_members(weights: Sequence[int], index: int, count: int) -> list[int]:
    """Return the positions of the weights in one of `count` even shards.

    >>> [shard_members([1, 5, 3, 2], index, count=2) for index in range(2)]
    [[0, 1], [2, 3]]
    """
    heaviest_first = sorted(range(len(weights)), key=lambda position: -weights[position])
    takers = hand_out((max(weights[position], 1) for position in heaviest_first), count)
    return sorted(position for position, taker in zip(heaviest_first, takers, strict=True) if taker == index)


def even_shares(weights: Sequence[int], workers: int) -> list[set[int]]:
    """Hand out weights, then have the busiest worker trade some for lighter ones while that helps. Return positions.

    >>> even_shares([3, 3, 2, 2, 2], workers=2)
    [{2, 3, 4}, {0, 1}]
    """
    shares: list[set[int]] = [set() for _ in range(min(workers, len(weights)))]
    for position, worker in enumerate(hand_out(weights, workers)):
        shares[worker].add(position)
    by_load = sorted((sum(weights[at] for at in share), worker) for worker, share in enumerate(shares))
    tries = iter(range(_TRADES + _TRADES_A_WEIGHT * len(weights)))
    while True:
        most, busiest = by_load.pop()
        trades = (
            (rank, given, taken)
            for rank, (_, other) in enumerate(by_load)
            for given in _handfuls(shares[busiest], fewest=1)
            for taken in _handfuls(shares[other], fewest=0)
        )
        for _, (rank, given, taken) in zip(tries, trades, strict=False):
            relief = sum(weights[at] for at in given) - sum(weights[at] for at in taken)
            if 0 < relief < most - by_load[rank][0]:
                break
        else:
            return shares
        load, other = by_load.pop(rank)
        for worker, new_load in (busiest, most - relief), (other, load + relief):
            shares[worker] ^= {*given, *taken}
            insort(by_load, (new_load, worker))


def _handfuls(share: set[int], fewest: int) -> Iterator[tuple[int, ...]]:
    return (handful for size in range(fewest, 3) for handful in combinations(sorted(share), size))
