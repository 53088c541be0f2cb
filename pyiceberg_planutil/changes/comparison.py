"""Telling which rows are equal, in columns of any type. As in Java, null equals null, NaN equals NaN, and 0.0 does
not equal -0.0.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.io.casts import contains, offsets_and_elements, storage
from pyiceberg_planutil.reader.equality import as_key

_TEXT = pa.large_binary()
_ODD = np.uint64(0x9E3779B97F4A7C15)


def equal_runs(rows: pa.Table) -> tuple[Ints, Ints]:
    """Return the row numbers in an order that brings equal rows together, and the length of each run of those.

    Within a run, rows keep their order.

    >>> [part.tolist() for part in equal_runs(pa.table({"x": [7, 7, None, 7]}))]
    [[0, 1, 3, 2], [3, 1]]
    """
    if not len(rows):
        return np.arange(0), np.arange(0)
    keys = {str(at): pa.chunked_array(as_key(_flat(part)) for part in of.chunks) for at, of in enumerate(rows.columns)}
    numbered = pa.table({**keys, "row": np.arange(len(rows))})
    runs = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])["row_list"]
    return pc.list_flatten(runs).to_numpy(), pc.list_value_length(runs).to_numpy().astype(np.int64)


def equal_rows(left: pa.RecordBatch, right: pa.RecordBatch, at_least: int = 0) -> Flags:
    """Compare two batches row by row. Once fewer than `at_least` rows can be equal, give up and call none so."""
    same = np.ones(len(left), np.bool_)
    for one, other in zip(left.columns, right.columns, strict=True):
        if not contains(one.type, pa.types.is_floating) and one.equals(other):  # Arrow takes -0.0 for 0.0
            continue
        if not (ours := _flat(one)).equals(theirs := _flat(other)):
            both_null = pc.and_(ours.is_null(), theirs.is_null())
            same &= pc.coalesce(pc.equal(ours, theirs), both_null).to_numpy(zero_copy_only=False)
            if np.count_nonzero(same) < at_least:
                return np.zeros_like(same)
    return same


def may_repeat(rows: pa.Table) -> Flags:
    """Tell quickly for each row whether another may equal it. Few that have no equal are flagged."""
    flags = np.ones(len(rows), np.bool_)
    if len(rows):
        order, lengths = _runs_of_hashes(rows.to_batches(), seed=0)
        flags[order] = (lengths > 1).repeat(lengths)
    return flags


def hash_runs(*batches: pa.RecordBatch) -> tuple[Ints, Ints]:
    """Like `equal_runs` on some batches in a row, and much quicker. But rows that differ may share a run."""
    order, lengths = _runs_of_hashes(batches, seed=0)
    return (order, lengths) if 4 * len(lengths) >= len(order) else _runs_of_hashes(batches, seed=1)


def hashes(rows: pa.RecordBatch, seed: int = 0) -> NDArray[np.uint64]:
    """Hash each row. Seed 0 is quick but weak: of text, bytes, lists and maps, it takes only the length."""
    total = np.full(len(rows), seed, np.uint64)
    for column in map(_flat, rows.columns) if seed else chain.from_iterable(map(_outline, rows.columns)):
        numbers = _numbers(column, is_weak=not seed)
        total += (numbers.fill_null(-1) if numbers.null_count else numbers).to_numpy().view(np.uint64)
        total *= _ODD
        total ^= total >> np.uint64(32)
    return total


def _runs_of_hashes(batches: Sequence[pa.RecordBatch], seed: int) -> tuple[Ints, Ints]:
    keys = np.concatenate([hashes(batch, seed) for batch in batches])
    bits = np.uint64(len(keys).bit_length())
    keys = np.sort(keys >> bits << bits | np.arange(len(keys), dtype=np.uint64))  # far quicker than `argsort`
    tops = keys >> bits
    lengths = np.diff(np.flatnonzero(np.concatenate([[True], tops[1:] != tops[:-1], [True]])))
    return (keys ^ tops << bits).view(np.int64), lengths


def _outline(array: pa.Array) -> Iterator[pa.Array]:
    """Yield the primitives of a column that are in no list or map, and the lengths of its lists and maps."""
    if pa.types.is_struct(array.type):
        yield from chain.from_iterable(map(_outline, array.flatten()))
    elif pa.types.is_nested(array.type):
        yield pc.if_else(array.is_valid(), np.diff(offsets_and_elements(array)[0]), None)
    else:
        yield _flat(array)


def _numbers(column: pa.Array, is_weak: bool) -> pa.Array:
    if pa.types.is_primitive(column.type):
        return column.cast(pa.int64(), safe=False)
    if pa.types.is_decimal(column.type):
        column = column.view(pa.binary(column.type.byte_width))
    if is_weak:
        return pc.binary_length(column).cast(pa.int64())
    values = column.cast(_TEXT).to_numpy(zero_copy_only=False)
    return pa.array(np.fromiter(map(hash, values), np.int64, len(values)))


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
