"""Which rows have one of some keys, and which key each has. Any thread may ask."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pyiceberg_planutil.core.files import Ints

_ODD = np.uint64(0x9E3779B97F4A7C15)
_SLOTS_A_KEY = 16
_MOST_SLOT_BITS = 25
_LONGEST_TABLE_IN_ROWS = 8


class NumberLookup:
    """For a key of one integer column, which is how times and floats are compared too."""

    def __init__(self, keys: pa.Array) -> None:
        numbers = _longs(keys)
        self._order = np.argsort(numbers)
        self._sorted = numbers[self._order]
        self._slot_bits = min((_SLOTS_A_KEY * len(keys)).bit_length(), _MOST_SLOT_BITS)
        self._is_taken: NDArray[np.bool_] | None = None

    def find(self, column: pa.Array) -> tuple[Ints, Ints]:
        """Return the rows that have a key, in order, and the place of each one's key.

        >>> lookup = NumberLookup(pa.array([7, 2**40, 3]))
        >>> [[part.tolist() for part in lookup.find(pa.array(rows))] for rows in ([3, 4, None, 7], [2**40, 0, 7])]
        [[[0, 3], [2, 0]], [[0, 2], [1, 0]]]
        """
        if column.null_count:
            valid = np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))
            rows, keys = self.find(column.drop_null())
            return valid[rows], keys
        numbers = _longs(column)
        least, greatest = (int(numbers.min()), int(numbers.max())) if len(numbers) else (0, -1)
        within = slice(self._sorted.searchsorted(least), self._sorted.searchsorted(greatest, side="right"))
        keys, places = self._sorted[within], self._order[within]
        if not len(keys):
            return places, places
        if greatest - least < _LONGEST_TABLE_IN_ROWS * len(numbers):
            table = np.full(greatest - least + 1, -1, np.int32)
            table[keys - least] = np.arange(len(keys))
            found = table.take(numbers - least)
            rows = np.flatnonzero(found >= 0)
            return rows, places[found[rows]]
        rows = self._candidates(numbers)
        rows = rows[np.argsort(numbers[rows])]  # Searching in order keeps the keys in the processor's caches.
        found = keys.searchsorted(numbers[rows]).clip(max=len(keys) - 1)
        is_match = keys[found] == numbers[rows]
        rows, found = rows[is_match], found[is_match]
        in_order = np.argsort(rows)
        return rows[in_order], places[found[in_order]]

    def _candidates(self, numbers: Ints) -> Ints:
        """Return the rows whose hash is that of a key."""
        if self._is_taken is None:
            is_taken = np.zeros(2**self._slot_bits, np.bool_)
            is_taken[self._slots(self._sorted)] = True
            self._is_taken = is_taken
        return np.flatnonzero(self._is_taken.take(self._slots(numbers)))

    def _slots(self, numbers: Ints) -> Ints:
        slots = numbers.view(np.uint64) * _ODD
        slots >>= np.uint64(64 - self._slot_bits)
        return slots.view(np.int64)


def is_one_number(keys: pa.Table) -> bool:
    return bool(keys.num_columns == 1 and pa.types.is_integer(keys.schema.types[0]))


def joined(rows: pa.Table, keys: pa.Table, names: Sequence[str]) -> tuple[Ints, Ints]:
    """Do what `NumberLookup.find` does, for any key. It passes over all the keys, so give it many rows at once."""
    numbered = rows.select(names).append_column("row", pa.arange(0, len(rows)))
    placed = keys.append_column("key", pa.arange(0, len(keys)))
    pairs = numbered.join(placed, names, join_type="inner").select(["row", "key"])
    found, places = pairs["row"].to_numpy(), pairs["key"].to_numpy()
    in_order = np.argsort(found, kind="stable")
    return found[in_order], places[in_order]


def _longs(column: pa.Array) -> Ints:
    numbers: Ints = column.to_numpy().astype(np.int64, copy=False)
    return numbers
