"""Dividing a large merge into parts that fit in memory, by the hash of the key.

All the rows of a key, given or old, fall into one part, so each part is decided by itself.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from math import ceil

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import Ints
from pyiceberg_planutil.io.spill import Buckets, Spill
from pyiceberg_planutil.reader.batches import concatenated
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.keys import comparable, full_hashes

PART_BYTES = 256 * MIB

_BYTES_TO_DECIDE_A_ROW = 160
_RUN_BYTES = 16 * MIB


class Parts:
    """Divides batches that begin with the columns of the key."""

    def __init__(self, given: GivenChanges, spill: Spill) -> None:
        self.count = max(ceil((given.size_bytes + _BYTES_TO_DECIDE_A_ROW * len(given)) / PART_BYTES), 1)
        self._key_count = len(given.key_ids)
        self._spill = spill
        self._divided: dict[Hashable, Buckets] = {}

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
            buckets.add(rows, self._part_of(rows.columns[: self._key_count]))

    def _part_of(self, keys: Sequence[pa.Array]) -> Ints:
        if self.count == 1:
            return np.zeros(len(keys[0]), np.int64)
        parts: Ints = (full_hashes(comparable(keys)) & 0xFFFFFFFF) * self.count >> 32
        return parts
