"""The order of some rows in memory, by keys of any primitive type, as Java orders them.

NumPy sorts plain integers several times as fast as anything sorts rows. So each key becomes a few digits: unsigned
integers that are compared in turn. As many of their bits as fit go in front of each row's number, and the results are
sorted. Rows that tie go on to the next bits.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyiceberg_planutil.core.files import Ints

Unsigned: TypeAlias = NDArray[np.uint64]
_Digit: TypeAlias = Callable[[pa.Array], Unsigned]
"""Gives one digit of any of a key's values. It orders them only among themselves."""

_UNDECIDED = 255
_TABLE_BITS = 20
_SIGN = np.uint64(2**63)
_SAMPLED_TEXTS = 1000


class Key(NamedTuple):
    """The values of one sort field. Times are integers."""

    values: pa.Array
    ascending: bool = True
    nulls_first: bool = True
    is_uuid: bool = False

    def take(self, rows: Ints) -> "Key":
        return self._replace(values=self.values.take(rows))


def order_of(keys: Sequence[Key]) -> Ints:
    """Return the row numbers in the order of the keys. Equal rows keep their order.

    >>> order_of([Key(pa.array(["b", None, "b", "a"])), Key(pa.array([1, 2, 3, 4]), ascending=False)]).tolist()
    [1, 3, 2, 0]
    """
    sort = _Sort(len(keys[0].values))
    for key in keys:
        for digit_of in _digits(key):
            if sort.is_settled:
                return sort.order
            sort.add(*_narrowed(digit_of(sort.tied_values(key.values))))
    return sort.finished()


def ranges_of(keys: Sequence[Key], bounds: Sequence[Key]) -> NDArray[np.uint8]:
    """Return for each row how many of some sorted bounds are before it, plus how many are not after it.

    So the rows between two bounds share a number, as do those that equal one, and the numbers are in order.
    They must fit in a byte, so there are at most 127 bounds.

    >>> ranges_of([Key(pa.array([1, 5, 7, 9, 10]))], [Key(pa.array([5, 9]))]).tolist()
    [0, 1, 2, 3, 4]
    """
    count = len(bounds[0].values)
    leading = _leading_bits(concatenated_keys([bounds, keys]), _TABLE_BITS)
    # The leading bits decide, by way of a table, unless a bound has the same.
    steps = np.diff(leading[:count], prepend=0, append=2**_TABLE_BITS)
    table = np.repeat(np.arange(0, 2 * count + 1, 2, dtype=np.uint8), steps)
    table[leading[:count]] = _UNDECIDED
    ranges: NDArray[np.uint8] = table[leading[count:]]

    undecided = np.flatnonzero(ranges == _UNDECIDED)
    order = order_of(concatenated_keys([bounds, [key.take(undecided) for key in keys], bounds])) - count
    is_row = (order >= 0) & (order < len(undecided))
    ranges[undecided[order[is_row]]] = np.cumsum(~is_row)[is_row]
    return ranges


def concatenated_keys(parts: Sequence[Sequence[Key]]) -> list[Key]:
    """Join the keys of several sets of rows."""
    return [
        alike[0]._replace(values=pa.concat_arrays([key.values for key in alike])) for alike in zip(*parts, strict=True)
    ]


class _Sort:
    """A sort that is given one digit after another, each for the rows that still tie."""

    def __init__(self, count: int) -> None:
        self.order: Ints = np.arange(count)
        self._tied: Ints | None = None
        """The places in `order` of the rows that tie. None is all, before the first pass."""
        self._start_pass(np.zeros(count, np.uint64), 0)

    @property
    def is_settled(self) -> bool:
        return len(self._bits) <= 1

    def tied_values(self, values: pa.Array) -> pa.Array:
        return values if self._tied is None else values.take(self.order[self._tied])

    def add(self, digit: Unsigned, width: int) -> None:
        while width and not self.is_settled:
            used = min(width, self._room)
            width -= used
            self._room -= used
            self._bits <<= used
            self._bits |= digit >> width if width else digit
            if not self._room:
                digit = digit[self._keep_ties(self._sort())] & (2**width - 1)

    def finished(self) -> Ints:
        self._sort()
        return self.order

    def _start_pass(self, bits: Unsigned, width: int) -> None:
        self._bits = bits
        self._number_width = len(bits).bit_length()
        self._room = 64 - self._number_width - width

    def _sort(self) -> Ints:
        """Sort the tied rows by their bits, and return the order that they are in now."""
        self._bits <<= self._number_width
        self._bits |= np.arange(len(self._bits), dtype=np.uint64)
        self._bits.sort()
        moved: Ints = (self._bits & (2**self._number_width - 1)).view(np.int64)
        if self._tied is None:
            self.order = moved
        else:
            self.order[self._tied] = self.order[self._tied[moved]]
        return moved

    def _keep_ties(self, moved: Ints) -> Ints:
        """Go on with the rows that still tie, whose first bits now number their runs. Return their part of `moved`."""
        bits = self._bits >> self._number_width
        ties_with_last = np.concatenate([[False], bits[1:] == bits[:-1], [False]])
        kept = np.flatnonzero(ties_with_last[:-1] | ties_with_last[1:])
        self._tied = kept if self._tied is None else self._tied[kept]
        self._start_pass(*_narrowed(np.cumsum(~ties_with_last[kept], dtype=np.uint64)))
        return moved[kept]


def _leading_bits(keys: Sequence[Key], room: int) -> Ints:
    bits = np.zeros(len(keys[0].values), np.uint64)
    for key in keys:
        for digit_of in _digits(key):
            if room:
                digit, width = _narrowed(digit_of(key.values))
                used = min(width, room)
                bits <<= used
                bits |= digit >> (width - used)
                room -= used
    return bits.view(np.int64)


def _narrowed(digit: Unsigned) -> tuple[Unsigned, int]:
    """Return a digit that counts from 0, and how many bits it has."""
    if not len(digit):
        return digit, 0
    digit = digit - digit.min()
    return digit, int(digit.max()).bit_length()


def _digits(key: Key) -> Iterator[_Digit]:
    if key.values.null_count:
        yield partial(_of_nulls, key.nulls_first)
    for digit_of in _ascending_digits(key):
        yield partial(_of_values, digit_of, key.ascending)


def _of_nulls(nulls_first: bool, values: pa.Array) -> Unsigned:
    is_late = values.is_valid() if nulls_first else values.is_null()
    digit: Unsigned = is_late.to_numpy(zero_copy_only=False).astype(np.uint64)
    return digit


def _of_values(digit_of: _Digit, ascending: bool, values: pa.Array) -> Unsigned:
    """All nulls get one value, and one that does not widen the digit."""
    if not values.null_count:
        return digit_of(values) if ascending else ~digit_of(values)
    digit = np.zeros(len(values), np.uint64)
    if values.null_count < len(values):
        is_valid = values.is_valid().to_numpy(zero_copy_only=False)
        digit[is_valid], _ = _narrowed(_of_values(digit_of, ascending, values.drop_null()))
    return digit


def _ascending_digits(key: Key) -> Sequence[_Digit]:
    kind = key.values.type
    if key.is_uuid:  # Java compares one as two signed longs.
        return [lambda values: _half(values, ">u8", 0) ^ _SIGN, lambda values: _half(values, ">u8", 1) ^ _SIGN]
    if pa.types.is_decimal(kind):
        return [lambda values: _half(values, "<u8", 1) ^ _SIGN, lambda values: _half(values, "<u8", 0)]
    if pa.types.is_floating(kind):
        return [_of_floats]
    if pa.types.is_primitive(kind):
        return [_of_integers]
    sample = key.values[:_SAMPLED_TEXTS]
    repeats_often = 2 * len(sample.unique()) < len(sample)
    return [_ranks] if repeats_often else [_first_distinct_bytes, _ranks]


def _of_integers(values: pa.Array) -> Unsigned:
    digit: Unsigned = values.cast(pa.int64()).to_numpy().view(np.uint64) ^ _SIGN
    return digit


def _of_floats(values: pa.Array) -> Unsigned:
    """Every NaN is last, whatever its sign, and -0.0 is before 0.0."""
    numbers = values.cast(pa.float64()).to_numpy()
    bits = numbers.view(np.uint64)
    digit: Unsigned = np.where(np.signbit(numbers), ~bits, bits | _SIGN)
    digit[np.isnan(numbers)] = 2**64 - 1
    return digit


def _half(values: pa.Array, stored_as: str, half: int) -> Unsigned:
    """Return the first or the second 8 bytes of values that have 16."""
    halves = np.frombuffer(values.buffers()[1], stored_as, 2 * len(values), 16 * values.offset)
    return halves[half::2].astype(np.uint64)


def _first_distinct_bytes(values: pa.Array) -> Unsigned:
    """Return the 8 bytes after those that all the values share. That tells most texts apart, and is quick."""
    values = values.cast(pa.large_binary())
    shared = _shared_bytes(values)
    _, offset_buffer, data = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(values) + 1, 8 * values.offset)
    padded = np.concatenate([np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], np.zeros(8, np.uint8)])
    from_each_byte = np.ndarray(len(padded) - 7, ">u8", padded, strides=(1,))
    words = from_each_byte[offsets[:-1] + (shared - offsets[0])].astype(np.uint64)
    bits_of_others = (8 * np.maximum(shared + 8 - np.diff(offsets), 0)).view(np.uint64)
    digit: Unsigned = words >> bits_of_others << bits_of_others
    return digit


def _shared_bytes(values: pa.Array) -> int:
    least, greatest = (np.frombuffer(extreme.as_py(), np.uint8) for extreme in pc.min_max(values).values())
    length = min(len(least), len(greatest))
    return int(np.append(least[:length] != greatest[:length], True).argmax())


def _ranks(values: pa.Array) -> Unsigned:
    """Arrow orders text by its bytes, which is by code point, as Iceberg does."""
    encoded = values.dictionary_encode()
    ranks: Unsigned = pc.rank(encoded.dictionary).take(encoded.indices).to_numpy()
    return ranks
