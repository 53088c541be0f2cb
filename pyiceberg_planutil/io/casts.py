"""From the Arrow type in which a file holds a primitive to the table's, and looking inside Arrow's types."""

from collections.abc import Callable
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

_ANY_INTEGER = pa.decimal128(20, 0)
_TIME_UNITS = {"s": "second", "ms": "millisecond", "us": "microsecond", "ns": "nanosecond"}


def storage(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def wrap(array: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    return arrow_type.wrap_array(array) if isinstance(arrow_type, pa.BaseExtensionType) else array


def cast_primitive(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Convert without changing any value, or raise. Only nanoseconds are cut down to the table's precision."""
    if array.type == wanted:
        return array
    array, target = storage(array), getattr(wanted, "storage_type", wanted)
    source = array.type
    if types.is_dictionary(source):
        return wrap(storage(cast_primitive(array.dictionary, wanted)).take(array.indices), wanted)
    if types.is_union(source):  # of Avro's
        children = [storage(cast_primitive(array.field(at), wanted)) for at in range(source.num_fields)]
        child_starts = pc.cumulative_sum(pa.array([0, *map(len, children)]))
        indices = pc.add(child_starts.take(array.type_codes), array.offsets)
        return wrap(pa.concat_arrays(children).take(indices), wanted)
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)

    if isinstance(wanted, pa.UuidType) and _is_text(source):
        array = pa.array([text if text is None else UUID(text).bytes for text in array.to_pylist()], target)
    elif types.is_decimal(target) and is_bytes(source) and not _is_text(source):
        numbers = (raw if raw is None else int.from_bytes(raw, "big", signed=True) for raw in array.to_pylist())
        array = pa.array([n if n is None else Decimal(f"{n}e{-target.scale}") for n in numbers], target)
    elif types.is_null(target) or is_bytes(source) != is_bytes(target):
        raise ValueError(f"it holds {source} where the schema in use has {target}")
    elif _narrows(source, target):
        narrow = array.cast(target, safe=False)
        has_changed = pc.not_equal(narrow.cast(source), array)
        is_not_nan = pc.equal(array, array)
        if pc.and_(has_changed, is_not_nan).true_count:
            raise pa.ArrowInvalid(f"a {source} would change as a {target}")
        array = narrow
    elif _drops_nanoseconds(source, target):
        naive = array.view(pa.timestamp("ns")) if types.is_timestamp(source) else array
        array = pc.floor_temporal(naive, unit=_TIME_UNITS[target.unit])
    elif types.is_integer(source) and types.is_decimal(target):
        array = array.cast(_ANY_INTEGER)  # Arrow would judge by the integer's type, and not by its value.
    elif types.is_integer(source) and types.is_temporal(target):
        array = array.cast(_integer_like(target))
    elif types.is_temporal(source) and types.is_integer(target):
        array = array.view(_integer_like(source))
    return wrap(array.cast(target), wanted)


def _narrows(source: pa.DataType, target: pa.DataType) -> bool:
    """Tell whether this undoes a promotion that Arrow would undo by rounding."""
    return bool(
        (source == pa.float64() and target == pa.float32()) or (types.is_timestamp(source) and types.is_date(target))
    )


def _drops_nanoseconds(source: pa.DataType, target: pa.DataType) -> bool:
    return getattr(source, "unit", None) == "ns" and getattr(target, "unit", "ns") != "ns"


def _integer_like(arrow_type: pa.DataType) -> pa.DataType:
    return pa.int32() if arrow_type.bit_width == 32 else pa.int64()


def _is_text(arrow_type: pa.DataType) -> bool:
    return "string" in str(arrow_type)


def is_bytes(arrow_type: pa.DataType) -> bool:
    return _is_text(arrow_type) or "binary" in str(arrow_type)


def contains(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    """Tell whether a type, or any type inside it, passes a test."""
    fields = range(kind.num_fields)
    return test(kind) or (bool(fields) and any(contains(kind.field(at).type, test) for at in fields))


def offsets_and_elements(array: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """Return the offsets of lists, counted from 0, and their elements. Those of a map are its entries."""
    if not isinstance(array, pa.ListArray | pa.LargeListArray):  # Arrow's cast damages elements of the null type
        array = array.cast(pa.large_list(array.type.value_field))
    offsets = array.offsets.to_numpy().astype(np.int64) if len(array) else np.zeros(1, np.int64)
    return offsets - offsets[0], array.values[offsets[0] : offsets[-1]]
