"""Telling which rows are equal, in columns of any type. As in Java, null equals null, NaN equals NaN, and 0.0 does
not equal -0.0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from pyiceberg_planutil.core.files import Flags, Ints, firsts_of
from pyiceberg_planutil.io.casts import contains, offsets_and_elements, storage
from pyiceberg_planutil.reader.equality import as_key

MIXER = np.uint64(0x9E3779B97F4A7C15)
"""Multiplying by it spreads a number over the high bits. Stored fingerprints depend on it."""

_TEXT = pa.large_binary()
_LONGEST_MEAN_RUN = 4


@dataclass(frozen=True)
class Equality:
    """Compares rows by all their columns but some last ones."""

    ignored_columns: int = 0

    def by_row(self, left: pa.RecordBatch, right: pa.RecordBatch, at_least: int = 0) -> Flags:
        """Compare two batches row by row. Once fewer than `at_least` rows can be equal, give up and call none so."""
        same = np.ones(len(left), np.bool_)
        for one, other in zip(self._compared(left).columns, self._compared(right).columns, strict=True):
            if not contains(one.type, pa.types.is_floating) and one.equals(other):  # Arrow takes -0.0 for 0.0
                continue
            ours, theirs = _flat(one), _flat(other)
            if not ours.equals(theirs):
                both_null = pc.and_(ours.is_null(), theirs.is_null())
                same &= pc.coalesce(pc.equal(ours, theirs), both_null).to_numpy(zero_copy_only=False)
                if np.count_nonzero(same) < at_least:
                    return np.zeros_like(same)
        return same

    def pairs(self, left: pa.RecordBatch, right: pa.RecordBatch) -> tuple[Ints, Ints]:
        """Return the row numbers of pairs of equal rows, in the order of `right`. Rows that repeat may be missed.

        >>> left, right = pa.record_batch({"x": [7, 8, 9]}), pa.record_batch({"x": [9, 5, 7]})
        >>> [numbers.tolist() for numbers in Equality().pairs(left, right)]
        [[2, 0], [0, 2]]
        """
        order, lengths = self.hash_runs(left, right)
        firsts = firsts_of(lengths)
        in_left, in_right = order[firsts], order[firsts + lengths - 1] - len(left)
        is_pair = (in_left < len(left)) & (in_right >= 0)
        partners = np.full(len(right), -1)
        partners[in_right[is_pair]] = in_left[is_pair]
        in_right = np.flatnonzero(partners >= 0)
        in_left = partners[in_right]
        same = self.by_row(left.take(in_left), right if len(in_right) == len(right) else right.take(in_right))
        return in_left[same], in_right[same]

    def runs(self, rows: pa.RecordBatch) -> tuple[Ints, Ints]:
        """Return the `equal_runs` of a batch."""
        return equal_runs(pa.table(self._compared(rows)))

    def hash_runs(self, *batches: pa.RecordBatch) -> tuple[Ints, Ints]:
        """Like `runs` on some batches in a row, and much quicker. But rows that differ may share a run."""
        compared = list(map(self._compared, batches))
        order, lengths = _runs_of_hashes(compared, seed=0)
        is_too_weak = len(order) > _LONGEST_MEAN_RUN * len(lengths)
        return _runs_of_hashes(compared, seed=1) if is_too_weak else (order, lengths)

    def hashes(self, rows: pa.RecordBatch, seed: int = 0) -> NDArray[np.uint64]:
        """Hash each row. Seed 0 is quick but weak: of text, bytes, lists and maps, it takes only the length."""
        return _hashes(self._compared(rows), seed)

    def _compared(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows.select(range(rows.num_columns - self.ignored_columns)) if self.ignored_columns else rows


def equal_runs(rows: pa.Table) -> tuple[Ints, Ints]:
    """Return the row numbers in an order that brings equal rows together, and the length of each run of those.

    Within a run, rows keep their order.

    >>> [part.tolist() for part in equal_runs(pa.table({"x": [7, 7, None, 7]}))]
    [[0, 1, 3, 2], [3, 1]]
    """
    if not len(rows):
        return np.arange(0), np.arange(0)
    keys = {
        str(number): pa.chunked_array(as_key(_flat(chunk)) for chunk in column.chunks)
        for number, column in enumerate(rows.columns)
    }
    numbered = pa.table({**keys, "row": np.arange(len(rows))})
    runs = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])["row_list"]
    return pc.list_flatten(runs).to_numpy(), pc.list_value_length(runs).to_numpy().astype(np.int64)


def may_repeat(rows: pa.Table) -> Flags:
    """Tell quickly for each row whether another may equal it. Few that have no equal are flagged."""
    flags = np.ones(len(rows), np.bool_)
    if len(rows):
        order, lengths = _runs_of_hashes(rows.to_batches(), seed=0)
        flags[order] = (lengths > 1).repeat(lengths)
    return flags


def _hashes(rows: pa.RecordBatch, seed: int) -> NDArray[np.uint64]:
    total = np.full(len(rows), seed, np.uint64)
    columns = map(_flat, rows.columns) if seed else chain.from_iterable(map(_outline, rows.columns))
    for column in columns:
        numbers = _numbers(column, seed)
        if numbers.null_count:
            numbers = numbers.fill_null(-1)
        total += numbers.to_numpy().view(np.uint64)
        total *= MIXER
        total ^= total >> np.uint64(32)
    return total


def _runs_of_hashes(batches: Sequence[pa.RecordBatch], seed: int) -> tuple[Ints, Ints]:
    """Sort numbers whose high bits are a row's hash and whose low bits are its number: far quicker than `argsort`."""
    hashes = np.concatenate([_hashes(batch, seed) for batch in batches])
    number_mask = np.uint64(2 ** len(hashes).bit_length() - 1)
    hash_bits, row_numbers = hashes & ~number_mask, np.arange(len(hashes), dtype=np.uint64)
    keys = np.sort(hash_bits | row_numbers)
    sorted_hashes = keys & ~number_mask
    is_boundary = np.concatenate([[True], sorted_hashes[1:] != sorted_hashes[:-1], [True]])
    return (keys & number_mask).view(np.int64), np.diff(np.flatnonzero(is_boundary))


def _outline(array: pa.Array) -> Iterator[pa.Array]:
    """Yield the primitives of a column that are in no list or map, and the lengths of its lists and maps."""
    if pa.types.is_struct(array.type):
        yield from chain.from_iterable(map(_outline, array.flatten()))
    elif pa.types.is_nested(array.type):
        yield pc.if_else(array.is_valid(), np.diff(offsets_and_elements(array)[0]), None)
    else:
        yield _flat(array)


def _numbers(column: pa.Array, seed: int) -> pa.Array:
    """Return a long for each value of a `_flat` column. Equal values get equal longs."""
    if pa.types.is_primitive(column.type):
        return column.cast(pa.int64(), safe=False)
    if pa.types.is_decimal(column.type):
        column = column.view(pa.binary(column.type.byte_width))
    if not seed:
        return pc.binary_length(column).cast(pa.int64())
    values = column.cast(_TEXT).fill_null(b"").to_numpy(zero_copy_only=False)
    return pa.array(np.fromiter(map(xxh3_64_intdigest, values, repeat(seed)), np.uint64, len(values)).view(np.int64))


def _flat(array: pa.Array) -> pa.Array:
    """Return a column that is not nested, and has equal bytes where `array` has equal values."""
    array = storage(array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)
    kind = array.type
    if pa.types.is_null(kind):
        return array.cast(pa.int8())
    if pa.types.is_struct(kind):
        members = [_delimited(member) for member in array.flatten()]
        return pc.if_else(array.is_valid(), _joined(pa.repeat(_text(""), len(array)), *members), None)
    if pa.types.is_nested(kind):
        offsets, elements = offsets_and_elements(array)
        lists = pa.LargeListArray.from_arrays(pa.array(offsets), _delimited(elements), mask=array.is_null())
        return pc.binary_join(lists, _text(""))
    return as_key(array) if pa.types.is_floating(kind) or pa.types.is_temporal(kind) else array


def _delimited(array: pa.Array) -> pa.Array:
    """Write values as bytes that tell where they end, so that they can be joined.

    >>> _delimited(pa.array([[1, None], [], None])).to_pylist()
    [b'4:1:1-', b'0:', b'-']
    """
    flat = _flat(array)
    is_number = pa.types.is_primitive(flat.type) or pa.types.is_decimal(flat.type)
    data = (flat.cast(pa.large_string()) if is_number else flat).cast(_TEXT)
    return _joined(pc.binary_length(data).cast(pa.large_string()).cast(_TEXT), _text(":"), data).fill_null(_text("-"))


def _joined(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _text(""))


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text.encode(), _TEXT)
