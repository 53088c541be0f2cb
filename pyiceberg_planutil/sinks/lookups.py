"""Telling which rows have one of some keys, and which key each has. Any thread may ask."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import pyarrow as pa

from pyiceberg_planutil.changes.comparison import MIXER, Equality
from pyiceberg_planutil.core.files import Ints
from pyiceberg_planutil.sinks.keys import comparable, is_one_number, key_hashes

_SAMPLED_KEYS = 10_000
_SLOTS_A_KEY = 16
_FEWEST_SLOT_BITS, _MOST_SLOT_BITS = 20, 26


class _Sieve:
    """Lets through the numbers that it was given, and some others. Its size is bounded, so those grow with the keys."""

    def __init__(self, key_count: int) -> None:
        self._bits = min(max((_SLOTS_A_KEY * key_count).bit_length(), _FEWEST_SLOT_BITS), _MOST_SLOT_BITS)
        self._is_taken = np.zeros(2**self._bits, np.bool_)

    def add(self, numbers: Ints) -> None:
        self._is_taken[self._slots(numbers)] = True

    def passing(self, numbers: Ints) -> Ints:
        """Return the places of the numbers that pass."""
        return np.flatnonzero(self._is_taken.take(self._slots(numbers)))

    def _slots(self, numbers: Ints) -> Ints:
        slots = numbers.view(np.uint64) * MIXER
        slots >>= np.uint64(64 - self._bits)
        return slots.view(np.int64)


class KeySieve:
    """Lets through the rows that have one of any number of keys, and some others."""

    def __init__(self, key_count: int) -> None:
        self._sieve = _Sieve(key_count)
        self._seed: int | None = None

    def add(self, columns: Sequence[pa.Array]) -> None:
        """The first keys show whether quick hashes tell enough of them apart."""
        keys = comparable(columns)
        if self._seed is None and len(keys):
            quick, full = (len(np.unique(key_hashes(keys[:_SAMPLED_KEYS], seed))) for seed in (0, 1))
            self._seed = 0 if quick == full else 1
        self._sieve.add(key_hashes(keys, self._seed or 0))

    def passing(self, columns: Sequence[pa.Array]) -> Ints:
        return self._sieve.passing(key_hashes(comparable(columns), self._seed or 0))


class KeyLookup:
    """Searches for the hashes of distinct keys. It takes the first seed that gives each key a hash of its own."""

    def __init__(self, keys: Sequence[pa.Array]) -> None:
        self._keys = comparable(keys)
        self._sieve: _Sieve | None = None
        for seed in count():
            hashes = key_hashes(self._keys, seed)
            self._seed, self._order = seed, np.argsort(hashes, kind="stable")  # quick, as they come nearly in order
            self._sorted = hashes[self._order]
            if _are_rising(self._sorted):
                break

    def find(self, columns: Sequence[pa.Array]) -> tuple[Ints, Ints]:
        """Return the rows that have a key, and the place of each one's key.

        >>> lookup = KeyLookup([pa.array([7, 0, 3])])
        >>> [[part.tolist() for part in lookup.find([pa.array(rows)])] for rows in ([3, 4, 7], [0, None, 7])]
        [[[0, 2], [2, 0]], [[0, 2], [1, 0]]]
        """
        keys = comparable(columns)
        hashes = key_hashes(keys, self._seed)
        if not len(hashes) or not len(self._sorted):
            return np.arange(0), np.arange(0)
        rows, places = self._among_rising(hashes) if _are_rising(hashes) else self._among_any(hashes)
        if is_one_number(keys) and not keys[0].null_count:
            return rows, places
        is_equal = Equality().by_row(keys.take(rows), self._keys.take(places))
        return rows[is_equal], places[is_equal]

    def _among_rising(self, hashes: Ints) -> tuple[Ints, Ints]:
        """Search for the keys among the rows, which are usually more."""
        within = slice(self._sorted.searchsorted(hashes[0]), self._sorted.searchsorted(hashes[-1], side="right"))
        rows = hashes.searchsorted(self._sorted[within])
        is_match = hashes[rows] == self._sorted[within]
        return rows[is_match], self._order[within][is_match]

    def _among_any(self, hashes: Ints) -> tuple[Ints, Ints]:
        if self._sieve is None:
            sieve = _Sieve(len(self._sorted))
            sieve.add(self._sorted)
            self._sieve = sieve
        rows = self._sieve.passing(hashes)
        rows = rows[np.argsort(hashes[rows])]  # Searching in order keeps the keys in the processor's caches.
        found = self._sorted.searchsorted(hashes[rows]).clip(max=len(self._sorted) - 1)
        is_match = self._sorted[found] == hashes[rows]
        return rows[is_match], self._order[found[is_match]]


def _are_rising(numbers: Ints) -> bool:
    return bool((numbers[:-1] < numbers[1:]).all())
