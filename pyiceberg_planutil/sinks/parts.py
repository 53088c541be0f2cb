"""Dividing a large merge into parts that fit in memory, by the hash of the key.

All the rows of a key, given or old, fall into one part, so each part is decided by itself.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from math import ceil

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.changes.comparison import Equality
from pyiceberg_planutil.core.files import Ints
from pyiceberg_planutil.io.spill import Buckets, Spill
from pyiceberg_planutil.reader.batches import concatenated
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.keys import comparable

PART_BYTES = 128 * MIB
"""About what it takes to decide one part. A merge that needs up to twice as much is not divided."""

_BYTES_TO_DECIDE_A_ROW = 160
_MOST_REDIVISIONS = 2  # No division helps with the rows of one key.
_RUN_BYTES = 16 * MIB


class PartTooLargeError(Exception):
    """A part's old rows do not fit in memory. Nothing tells that before they are read."""

    def __init__(self, needed_bytes: float) -> None:
        self.needed_bytes = needed_bytes


class Parts:
    """Divides batches that begin with the columns of the key."""

    def __init__(self, given: GivenChanges, spill: Spill, old_rows_need: Sequence[float] = ()) -> None:
        """`old_rows_need` has the estimate of each earlier division that proved too coarse."""
        compared_bytes = given.key_bytes if given.are_upserts else given.size_bytes
        needed = _BYTES_TO_DECIDE_A_ROW * len(given) + given.key_bytes + compared_bytes + sum(old_rows_need)
        self.count = ceil(needed / PART_BYTES) if needed > 2 * PART_BYTES else 1
        self._given, self._spill, self._old_rows_need = given, spill, old_rows_need
        self._divided: dict[Hashable, Buckets] = {}

    def check_room(self, rows: int, value_bytes: float, share: float) -> None:
        """Raise if the old rows of a part are too large already, when a share of them has been looked through."""
        needed = _BYTES_TO_DECIDE_A_ROW * rows + 2 * value_bytes
        if needed > 2 * PART_BYTES and len(self._old_rows_need) < _MOST_REDIVISIONS:
            raise PartTooLargeError(needed / share * self.count)

    def finer(self, error: PartTooLargeError) -> "Parts":
        return Parts(self._given, self._spill, [*self._old_rows_need, error.needed_bytes])

    def rows(self, name: Hashable, read: Callable[[], Iterable[pa.RecordBatch]], part: int) -> Iterator[pa.RecordBatch]:
        """Yield one part of some rows, in their order. If there are several parts, a name's rows are read only once."""
        if self.count == 1:
            return iter(read())
        if name not in self._divided:
            self._divided[name] = self.buckets()
            self.divide(read(), self._divided[name])
        return self._divided[name].batches(part)

    def buckets(self) -> Buckets:
        return Buckets(self._spill, self.count)

    def divide(self, batches: Iterable[pa.RecordBatch], buckets: Buckets) -> None:
        for run in constrained_batches(batches, _RUN_BYTES, get_len=lambda batch: batch.nbytes, strict=False):
            rows = concatenated(run)
            buckets.add(rows, self._part_of(rows.columns[: len(self._given.key_ids)]))

    def _part_of(self, keys: Sequence[pa.Array]) -> Ints:
        if self.count == 1:
            return np.zeros(len(keys[0]), np.int64)
        hashes = Equality().hashes(comparable(keys), seed=1)  # of every byte, so that like keys spread too
        parts: Ints = (hashes.view(np.int64) & 0xFFFFFFFF) * self.count >> 32
        return parts
