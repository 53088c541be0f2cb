"""The one budget for all the sorts of a process: the larger they are, the fewer run at a time."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

import pyarrow as pa

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.io.waits import pause


class _Size(NamedTuple):
    """The sorts whose rows take more than some bytes in memory, and how many of them may run."""

    above: int
    at_once: int


_SIZES = (_Size(24 * MIB, at_once=3), _Size(96 * MIB, at_once=1))  # Smaller ones mostly wait for the store.
_USUAL_EXPANSION = 3  # from Parquet to Arrow
_LOOK_SECONDS = 0.1

_free_turns: dict[tuple[int, _Size], SimpleQueue[None]] = {}
"""By process, because a fork lacks the threads that would give turns back."""


class SortTurn:
    """A block around one group's rewrite, which holds the turns that its sort has taken."""

    def __init__(self, size_in_files: int) -> None:
        self._expected = _USUAL_EXPANSION * size_in_files
        self._held: dict[_Size, SimpleQueue[None]] = {}

    def __enter__(self) -> "SortTurn":
        return self

    def __exit__(self, *_: object) -> None:
        for turns in self._held.values():
            turns.put(None)

    def paced(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Wait for a turn before the first batch, and for another if the rows turn out larger than expected."""
        self._wait_for(self._expected)
        total = 0
        for batch in batches:
            total += batch.get_total_buffer_size()
            self._wait_for(max(total, self._expected))
            yield batch

    def _wait_for(self, total: int) -> None:
        """Turns are taken only for ever larger sizes, so no two sorts wait for each other."""
        size = max((size for size in _SIZES if total > size.above), default=None)
        while size is not None and size not in self._held:
            if not pause(0):
                raise CancelledError
            turns = _turns_for(size)
            with suppress(Empty):
                turns.get(timeout=_LOOK_SECONDS)
                self._held[size] = turns


def _turns_for(size: _Size) -> SimpleQueue[None]:
    turns: SimpleQueue[None] = SimpleQueue()
    for _ in range(size.at_once):
        turns.put(None)
    return _free_turns.setdefault((os.getpid(), size), turns)
