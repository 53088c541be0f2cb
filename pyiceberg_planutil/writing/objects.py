"""Reading a data frame's column of Python objects by the table's type.

Arrow would guess one type from the first values and force the others into it: a time of day is dropped after a date,
and a time zone after a naive time. It also cannot tell a map from a list or a struct.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from more_itertools import map_reduce
from pyiceberg.types import IcebergType, ListType, MapType, StructType

from pyiceberg_planutil.expressions.values import FLOAT_TYPES
from pyiceberg_planutil.writing.values import fitted, lists_of, maps_of, mismatch, refusing, structs_of

_SEQUENCES = (list, tuple, np.ndarray, set, frozenset)


class ObjectReader:
    """Turns Python values into an Arrow array that `fitted` takes, or raises a `ValueError` that names the column."""

    def __init__(self, is_missing: Callable[[Any], Any] | None = None) -> None:
        """`is_missing` marks in an array of objects those that stand for null, besides None: `pandas.isna`."""
        self._is_missing = is_missing

    def column(self, values: Sequence[Any], kind: IcebergType | None, name: str) -> pa.Array:
        """Read a column. Its `kind` is None if the table lacks it."""
        return self._read(self._with_nulls(values), kind, name)

    def _inner(self, values: Sequence[Any], kind: IcebergType | None, name: str) -> pa.Array:
        """Inside a list or a dict None can stand for null, so a NaN that fits is a value."""
        return self._read(self._with_nulls(values, keeps_nan=isinstance(kind, FLOAT_TYPES)), kind, name)

    def _with_nulls(self, values: Any, keeps_nan: bool = False) -> Sequence[Any]:
        if self._is_missing is None:
            return list(values)
        objects = np.fromiter(values, object, len(values))
        missing = np.flatnonzero(self._is_missing(objects)).tolist()
        objects[[at for at in missing if not (keeps_nan and isinstance(objects[at], float | np.floating))]] = None
        listed: list[Any] = objects.tolist()
        return listed

    def _read(self, values: Sequence[Any], kind: IcebergType | None, name: str) -> pa.Array:
        if kind is None:
            with refusing(name, None):
                return _whole(pa.array(values))
        if isinstance(kind, StructType):
            return self._structs(values, kind, name)
        if isinstance(kind, ListType):
            return self._lists(values, kind, name)
        return self._maps(values, kind, name) if isinstance(kind, MapType) else _primitives(values, kind, name)

    def _structs(self, values: Sequence[Any], kind: StructType, name: str) -> pa.Array:
        kinds = {field.name: field.field_type for field in kind.fields}
        names = list(dict.fromkeys(chain.from_iterable(_present(values, Mapping, kind, name))))
        members = [
            self._inner(
                [None if value is None else value.get(own) for value in values], kinds.get(own), f"{name}.{own}"
            )
            for own in names
        ]
        return structs_of(pa.array([value is not None for value in values], pa.bool_()), list(map(str, names)), members)

    def _lists(self, values: Sequence[Any], kind: ListType, name: str) -> pa.Array:
        lists, inner_name = _present(values, _SEQUENCES, kind, name), f"{name}.element"
        if _are_arrays_of_numbers(lists):
            numbers = pa.array(np.concatenate(lists), from_pandas=self._is_missing is not None)
            return lists_of(_lengths(values), numbers)
        elements = list(chain.from_iterable(map(self._elements, lists)))
        return lists_of(_lengths(values), self._inner(elements, kind.element_type, inner_name))

    def _elements(self, values: Any) -> Any:
        """A NumPy array of floats has only NaN for null, unless it has a mask."""
        if isinstance(values, np.ma.MaskedArray):
            return [None if value is np.ma.masked else value for value in values]
        return self._with_nulls(values) if isinstance(values, np.ndarray) and values.dtype.kind == "f" else values

    def _maps(self, values: Sequence[Any], kind: MapType, name: str) -> pa.Array:
        maps = _present(values, (Mapping, *_SEQUENCES), kind, name)
        entries = chain.from_iterable(one.items() if isinstance(one, Mapping) else one for one in maps)
        pairs = [_pair(entry, kind, name) for entry in entries]
        keys = self._inner([key for key, _ in pairs], kind.key_type, f"{name}.key")
        items = self._inner([item for _, item in pairs], kind.value_type, f"{name}.value")
        return maps_of(_lengths(values), keys, items, name)


def _present(values: Sequence[Any], allowed: Any, kind: IcebergType, name: str) -> list[Any]:
    present = [value for value in values if value is not None]
    for own in set(map(type, present)):
        if not issubclass(own, allowed):
            raise mismatch(name, own.__name__, kind)
    return present


def _lengths(values: Sequence[Any]) -> pa.Array:
    return pa.array([None if value is None else len(value) for value in values], pa.int64())


def _are_arrays_of_numbers(lists: Sequence[Any]) -> bool:
    dtypes = {one.dtype if type(one) is np.ndarray and one.ndim == 1 else np.dtype(object) for one in lists}
    return len(dtypes) == 1 and dtypes.pop().char in "bhilqBHILQefd"


def _pair(entry: Any, kind: MapType, name: str) -> tuple[Any, Any]:
    if isinstance(entry, Mapping) and entry.keys() == {"key", "value"}:
        return entry["key"], entry["value"]
    if not isinstance(entry, list | tuple | np.ndarray) or len(entry) != 2:
        raise mismatch(name, f"a list of {type(entry).__name__}", kind)
    return entry[0], entry[1]


def _primitives(values: Sequence[Any], kind: IcebergType, name: str) -> pa.Array:
    """Convert the values of each Python type by themselves, and put them back in order."""
    classes = set(map(type, values)) - {type(None)}
    if len(classes) <= 1 and not any(issubclass(own, datetime | time | np.datetime64) for own in classes):
        return _alike(values, kind, name)
    places = list(map_reduce(range(len(values)), lambda at: _likeness(values[at])).values())
    parts = [_alike([values[at] for at in own], kind, name) for own in places]
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(places)))


def _likeness(value: Any) -> tuple[Any, ...]:
    is_naive = getattr(value, "tzinfo", None) is None
    return type(value), is_naive, getattr(value, "unit", None), getattr(value, "dtype", None)


def _alike(values: Sequence[Any], kind: IcebergType, name: str) -> pa.Array:
    with refusing(name, kind):
        array = _whole(_as_arrow(values, next((value for value in values if value is not None), None)))
    return fitted(array, kind, name)


def _as_arrow(values: Sequence[Any], first: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(first, time) and first.tzinfo is not None:
        raise ValueError(f"{first} has a time zone")
    if isinstance(first, datetime):  # pandas' subclass has a unit
        return pa.array(values, pa.timestamp(getattr(first, "unit", "us"), None if first.tzinfo is None else "UTC"))
    if isinstance(first, np.datetime64):
        return pa.array(np.array(values, first.dtype))
    try:
        return pa.array(values)
    except OverflowError:  # of an integer that no long holds
        return pa.array([None if value is None else Decimal(value) for value in values])


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Arrow gives more than 2 GiB of texts or bytes in chunks."""
    if isinstance(array, pa.Array):
        return array
    return array.cast(pa.large_string() if array.type == pa.string() else pa.large_binary()).combine_chunks()
