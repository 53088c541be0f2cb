"""Sharing weights among workers."""

import heapq
from collections.abc import Iterable, Sequence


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
