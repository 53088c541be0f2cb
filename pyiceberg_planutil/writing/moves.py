"""Where a writer that sorts or divides rows has put each of them.

A row's number counts the rows that were given before it. Its place counts those that were written before it, through
all the new files in turn.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pyiceberg_planutil.io.spill import Spill

PLACES_AT_A_TIME = 2**20
"""Places are put in order in windows of this many rows, or of a multiple."""

_FEW_WINDOWS = 24
_LARGEST_WINDOW = 16


class Moves:
    """Numbers rows before they move, and notes their places afterwards. The notes wait in a spill."""

    def __init__(self, spill: Spill, most_rows: float) -> None:
        self.rows = 0
        """How many were numbered. It stays 0 if the writer keeps the rows in order."""
        self._spill = spill
        self._type = np.dtype(np.uint32 if most_rows < 2**32 else np.int64)
        self._notes: defaultdict[int, list[int]] = defaultdict(list)
        """For each window of row numbers, its batches in the spill."""

    def numbered(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Give the rows their numbers, as a last column."""
        for batch in batches:
            numbers = self._count(self.rows, len(batch))
            self.rows += len(batch)
            yield batch.append_column("number", pa.array(numbers))

    def noted(self, batches: Iterable[pa.RecordBatch], first_place: int) -> Iterator[pa.RecordBatch]:
        """Take the numbers off rows that are written in this order. Several threads may do so at once."""
        for batch in batches:
            last = batch.num_columns - 1
            self._note(batch.column(last).to_numpy(), self._count(first_place, len(batch)))
            first_place += len(batch)
            yield batch.remove_column(last)

    def places(self) -> Iterator[pa.Array]:
        """Yield the places of all the rows, in the order of their numbers."""
        size = self._window_rows
        for window, start in enumerate(range(0, self.rows, size)):
            places = np.empty(min(self.rows - start, size), self._type)
            for notes in map(self._spill.pop, self._notes[window]):
                places[notes["number"].to_numpy() - start] = notes["place"].to_numpy()
            yield pa.array(places)

    @property
    def _window_rows(self) -> int:
        """Small windows fit in the processor's caches, but each batch leaves a note for every window."""
        return PLACES_AT_A_TIME * min(self.rows // (_FEW_WINDOWS * PLACES_AT_A_TIME) + 1, _LARGEST_WINDOW)

    def _count(self, first: int, count: int) -> np.ndarray:
        return np.arange(first, first + count, dtype=self._type)

    def _note(self, numbers: np.ndarray, places: np.ndarray) -> None:
        size = self._window_rows
        windows = (numbers // size).astype(np.min_scalar_type(self.rows // size))
        notes = pa.record_batch({"number": numbers, "place": places}).take(np.argsort(windows, kind="stable"))
        for window, (start, end) in enumerate(pairwise([0, *np.bincount(windows).cumsum().tolist()])):
            if start < end:
                self._notes[window].append(self._spill.add(notes[start:end]))
