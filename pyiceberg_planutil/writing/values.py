"""Converting a caller's Arrow values to a table's types. A value is kept as it is, or refused.

The values decide, not their type: a decimal of 7 fits a `long`, and a null of any type fits any column.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import DOWNCAST_NS_TIMESTAMP_TO_US_ON_WRITE
from pyiceberg.types import GeographyType, GeometryType, IcebergType, ListType, MapType, StringType, StructType
from pyiceberg.utils.config import Config

from pyiceberg_planutil.io.casts import cast_primitive, is_bytes, storage

_EXACT_IN_A_DOUBLE = 2**53
"""From here on, a double stands for several whole numbers."""
_WIDEST_DECIMAL = 76
_CODED_EXTENSIONS = ("arrow.opaque", "pandas.period")
"""Their storage holds codes for the values."""
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType, pa.MapType)
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_FAMILIES = {
    "number": lambda kind: types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind),
    "instant": lambda kind: types.is_timestamp(kind) and kind.tz is not None,
    "local date and time": lambda kind: types.is_timestamp(kind) or types.is_date(kind),
    "time": types.is_time,
    "boolean": types.is_boolean,
    "bytes": lambda kind: not types.is_nested(kind) and is_bytes(kind),
}
"""A value may mean the same in another type of its family, which is the first here that its own type passes."""


def fitted(array: pa.Array, kind: IcebergType, name: str) -> pa.Array:
    """Give a column's primitives the table's types, and its lists and maps a plain form, or raise a `ValueError`.

    A struct keeps the members that it has, in their order. The type of the result does not depend on the values.

    >>> from pyiceberg.types import LongType
    >>> fitted(pa.array([Decimal("7.0"), None]), LongType(), "n").to_pylist()
    [7, None]
    """
    array = _decoded(array)
    plain = storage(array)
    if isinstance(kind, StructType) and types.is_struct(plain.type):
        return _struct(plain, kind, name)
    if isinstance(kind, ListType) and isinstance(plain.type, _LISTS):
        lengths, elements = _lengths_and_elements(plain)
        return lists_of(lengths, fitted(elements, kind.element_type, f"{name}.element"))
    if isinstance(kind, MapType) and isinstance(plain.type, _LISTS) and _holds_entries(plain.type):
        lengths, entries = _lengths_and_elements(plain)
        keys, values = entries.flatten() if types.is_struct(entries.type) else (entries, entries)
        keys, values = fitted(keys, kind.key_type, f"{name}.key"), fitted(values, kind.value_type, f"{name}.value")
        return maps_of(lengths, keys, values, name)
    wanted = schema_to_pyarrow(kind, include_field_ids=False)
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    if not _may_fit(array.type, kind, wanted):
        raise mismatch(name, array.type, kind)
    with refusing(name, kind):
        return _primitive(array, wanted)


def may_hold(kind: IcebergType, given: pa.DataType) -> bool:
    """Tell whether a column may take values of a type. Of nested types, the members are not looked at."""
    given = given.value_type if types.is_dictionary(given) else given
    if given == pa.null() or not kind.is_primitive:
        return bool(given == pa.null() or types.is_nested(given))
    return _may_fit(given, kind, schema_to_pyarrow(kind))


def mismatch(name: str, given: object, kind: IcebergType) -> ValueError:
    return ValueError(f"The column {name} is {given}, but the table's is {kind}")


@contextmanager
def refusing(name: str, kind: IcebergType | None) -> Iterator[None]:
    """Name the column in the error of a conversion."""
    try:
        yield
    except (ValueError, TypeError, ArithmeticError, pa.ArrowNotImplementedError) as error:
        fault = "has no Arrow type" if kind is None else f"does not fit the table's {kind}"
        raise ValueError(f"Cannot write the rows: a value of {name} {fault}: {error}") from None


def structs_of(is_valid: pa.Array, names: Sequence[str], members: Sequence[pa.Array]) -> pa.Array:
    kind = pa.struct(zip(names, (member.type for member in members), strict=True))
    return pa.Array.from_buffers(kind, len(is_valid), [is_valid.buffers()[1]], children=members)


def lists_of(lengths: pa.Array, elements: pa.Array) -> pa.Array:
    """Cut elements into lists. A null length gives a null list."""
    return pa.LargeListArray.from_arrays(_offsets(lengths), elements, mask=lengths.is_null())


def maps_of(lengths: pa.Array, keys: pa.Array, values: pa.Array, name: str) -> pa.Array:
    if keys.null_count:
        raise ValueError(f"Cannot write the rows: a key of {name} is null")
    return pa.MapArray.from_arrays(_offsets(lengths).cast(pa.int32()), keys, values, mask=lengths.is_null())


def _offsets(lengths: pa.Array) -> pa.Array:
    return pa.array(np.append(0, lengths.fill_null(0).to_numpy().cumsum(dtype=np.int64)))


def _decoded(array: pa.Array) -> pa.Array:
    """Undo encodings first, so that a value which no row has is not judged."""
    if types.is_dictionary(array.type):
        return _with_long_offsets(_decoded(array.dictionary)).take(array.indices)
    if types.is_run_end_encoded(array.type):
        return _decoded(pc.run_end_decode(array))
    return array.storage.cast(pa.bool_()) if array.type == pa.bool8() else array


def _with_long_offsets(values: pa.Array) -> pa.Array:
    """Arrow cannot take from views, or more than 2 GiB with short offsets."""
    if values.type in _TEXTS:
        return values.cast(pa.large_string())
    return values.cast(pa.large_binary()) if values.type in (pa.binary(), pa.binary_view()) else values


def _struct(array: pa.StructArray, kind: StructType, name: str) -> pa.Array:
    kinds = {field.name: field.field_type for field in kind.fields}
    # Flattening makes a member null where the struct is, whatever lies there.
    given = list(zip(array.type.names, array.flatten(), strict=True)) or [(kind.fields[0].name, pa.nulls(len(array)))]
    members = [fitted(member, kinds[own], f"{name}.{own}") if own in kinds else member for own, member in given]
    return structs_of(array.is_valid(), [own for own, _ in given], members)


def _holds_entries(lists: pa.DataType) -> bool:
    """Empty lists have elements of the null type."""
    element = lists.field(0).type
    is_pair = types.is_struct(element) and element.names == ["key", "value"]
    return bool(types.is_map(lists) or is_pair or types.is_null(element))


def _lengths_and_elements(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Leave out the elements that a slice or a null list hides. Arrow's Parquet writer refuses the second kind."""
    if types.is_map(array.type):
        as_list, buffers = pa.list_(array.values.type), array.buffers()[:2]
        array = pa.Array.from_buffers(as_list, len(array), buffers, offset=array.offset, children=[array.values])
    return pc.list_value_length(array), array.flatten()


def _may_fit(given: pa.DataType, kind: IcebergType, wanted: pa.DataType) -> bool:
    if getattr(given, "extension_name", None) in _CODED_EXTENSIONS:
        return False
    given = getattr(given, "storage_type", given)
    if isinstance(kind, StringType) and types.is_fixed_size_binary(given):
        return False  # It may be a UUID, whose bytes are not its text.
    if isinstance(kind, GeometryType | GeographyType) and given in _TEXTS:
        return False
    family = _family(given)
    return family is not None and family == _family(getattr(wanted, "storage_type", wanted))


def _family(kind: pa.DataType) -> str | None:
    return next((family for family, is_of in _FAMILIES.items() if is_of(kind)), None)


def _primitive(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    plain = storage(array)
    if types.is_floating(wanted):
        return array if array.type == wanted else cast_primitive(_as_doubles(plain), wanted)
    if types.is_floating(plain.type):
        return _from_doubles(plain.cast(pa.float64()), wanted)
    if types.is_decimal(plain.type) or types.is_decimal(wanted):
        return _from_exact(plain, wanted)
    if types.is_time(plain.type):
        plain.validate(full=True)  # DuckDB has 24:00, on which Java fails.
    if getattr(plain.type, "unit", None) == "ns" and getattr(wanted, "unit", None) == "us":
        _refuse_lost_nanoseconds(plain)
    return cast_primitive(array, wanted)


def _as_doubles(numbers: pa.Array) -> pa.Array:
    if not types.is_decimal(numbers.type):
        with suppress(pa.ArrowInvalid):  # Arrow refuses every integer past 2**53, though some are exact.
            return numbers.cast(pa.float64())
    return _each(numbers, _as_double, pa.float64())


def _as_double(number: int | Decimal) -> float:
    """A double also stands for the digits that it is printed as: 0.1 fits one, and 0.10000000000000000001 does not."""
    double = float(number)
    if double != number and not (abs(double) < _EXACT_IN_A_DOUBLE and Decimal(repr(double)) == number):
        raise ValueError(f"{number} would be rounded")
    return double


def _from_doubles(doubles: pa.Array, wanted: pa.DataType) -> pa.Array:
    if not pc.all(pc.is_finite(doubles)).as_py():
        raise ValueError("it is NaN or infinite")
    if (largest := pc.max(pc.abs(doubles)).as_py()) >= _EXACT_IN_A_DOUBLE:
        raise ValueError(
            f"it is a float as large as {largest}, so it may have been rounded. pandas makes floats of integers with"
            " nulls, but for to_pandas(types_mapper=pandas.ArrowDtype). If the floats are exact, cast them"
        )
    if types.is_integer(wanted):
        return doubles.cast(wanted)
    return _each(doubles, lambda double: _as_decimal(double, wanted), wanted)


def _as_decimal(double: float, wanted: pa.DataType) -> Decimal:
    printed = Decimal(repr(double).removesuffix(".0"))
    is_too_fine = -int(printed.as_tuple().exponent) > wanted.scale
    if is_too_fine or (printed and printed.adjusted() >= wanted.precision - wanted.scale):
        raise ValueError(f"{double} has too many digits")
    return printed


def _from_exact(numbers: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Convert decimals or integers. Arrow can overlook an overflow as it adds decimal places, so it is checked."""
    if numbers.type != wanted:
        wide = numbers.cast(pa.decimal256(_WIDEST_DECIMAL, getattr(numbers.type, "scale", 0)))
        numbers = wide.cast(wanted)
        if types.is_decimal(wanted) and not numbers.cast(wide.type).equals(wide):
            raise ValueError("it has too many digits")
    numbers.validate(full=True)  # DuckDB gives 39 digits as 38.
    return numbers


def _each(values: pa.Array, convert: Callable[[Any], Any], wanted: pa.DataType) -> pa.Array:
    """Convert in Python, where Arrow would round."""
    return pa.array([None if value is None else convert(value) for value in values.to_pylist()], wanted)


def _refuse_lost_nanoseconds(times: pa.Array) -> None:
    nanoseconds = times.view(pa.int64())
    is_lost = pc.not_equal(pc.multiply(pc.divide(nanoseconds, 1000), 1000), nanoseconds)
    if is_lost.true_count and not Config().get_bool(DOWNCAST_NS_TIMESTAMP_TO_US_ON_WRITE):
        raise ValueError(
            "it has nanoseconds, and the table keeps microseconds. Round it, or set pyiceberg's"
            f" {DOWNCAST_NS_TIMESTAMP_TO_US_ON_WRITE}"
        )
