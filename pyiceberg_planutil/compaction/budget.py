"""The one budget for the sorts of a process: two large ones run at a time, whatever plans and threads they are of."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue

import pyarrow as pa

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.io.waits import pause

_LARGE_SORTS_AT_ONCE = 2
_LARGE_IN_FILES, _LARGE_IN_MEMORY = 8 * MIB, 24 * MIB
_LOOK_SECONDS = 0.1

_free_turns: dict[int, SimpleQueue[None]] = {}  # by process, because a fork lacks the threads that would give them back


class SortTurn:
    """A block around one group's rewrite. A small group needs no turn, since it mostly waits for the store."""

    def __init__(self, size_in_files: int) -> None:
        self._size_in_files = size_in_files
        self._taken_from: SimpleQueue[None] | None = None

    def __enter__(self) -> "SortTurn":
        return self

    def __exit__(self, *_: object) -> None:
        if self._taken_from is not None:
            self._taken_from.put(None)

    def paced(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Wait for a turn before the first batch, or else as soon as the rows turn out to be large."""
        if self._size_in_files > _LARGE_IN_FILES:
            self._wait()
        size = 0
        for batch in batches:
            size += batch.get_total_buffer_size()
            if size > _LARGE_IN_MEMORY:
                self._wait()
            yield batch

    def _wait(self) -> None:
        while self._taken_from is None:
            if not pause(0):
                raise CancelledError
            turns = _turns_of_this_process()
            with suppress(Empty):
                turns.get(timeout=_LOOK_SECONDS)
                self._taken_from = turns


def _turns_of_this_process() -> SimpleQueue[None]:
    turns: SimpleQueue[None] = SimpleQueue()
    for _ in range(_LARGE_SORTS_AT_ONCE):
        turns.put(None)
    return _free_turns.setdefault(os.getpid(), turns)
