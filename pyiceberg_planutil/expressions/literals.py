"""Reading a filter's literals, in the forms that people type, as values of their column's type."""

import math
import re
from datetime import date, time
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
from pyiceberg import types
from pyiceberg.expressions import literals as lit
from pyiceberg.types import IcebergType, NestedField

from pyiceberg_planutil.expressions.values import FLOAT_TYPES, NANOSECOND_TYPES, TIMESTAMP_TYPES

_DAY = 86_400
_EPOCH = date(1970, 1, 1)
_MICROS = 10**6
_NANOS = 10**9
_LONGEST_SHOWN = 100
_LARGEST_EXPONENT = 400  # beyond every type

_ZONED = (types.TimestamptzType, types.TimestamptzNanoType)
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,18}))?)?"
_DATE = r"(?P<year>\d{4})(?:(?P<mark>[-/])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)|(?P<month_and_day>\d{4}))"
_ZONE = r"Z|UTC|(?P<sign>[+-])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>[0-5]\d))?"
_MOMENT = re.compile(rf"{_DATE}(?:(?:T| +)(?P<clock>{_CLOCK}))? *(?P<zone>{_ZONE})?", re.IGNORECASE)
_FORMS: dict[type | tuple[type, ...], str] = {
    types.BooleanType: "true or false",
    (types.IntegerType, types.LongType, types.DecimalType, *FLOAT_TYPES): "a number, such as 12 or 1.5",
    types.DateType: "a date, such as '2024-01-31'",
    types.TimeType: "a time, such as '12:30:00'",
    _ZONED: "a time with its zone, such as '2024-01-31 12:30:00Z' or '2024-01-31 00:00+02:00'",
    TIMESTAMP_TYPES: "a time with no zone, such as '2024-01-31' or '2024-01-31 12:30:00'",
    types.UUIDType: "a UUID, such as 'f79c3e09-677c-4bbd-a479-3f349cb785e7'",
    types.StringType: "text in single quotes",
    types.BinaryType: "bytes, or text in single quotes",
    types.FixedType: "bytes of the column's length",
}


def neighbours(literal: lit.Literal[Any], field: NestedField) -> tuple[Any, Any]:
    """Return the column's greatest value that is at most the literal, and its least that is at least the literal.

    They are equal if the column can hold the literal, and None where there is no such value. Dates and times are
    whole numbers, as in pyiceberg.

    >>> [neighbours(lit.literal(value), NestedField(1, "i", "int")) for value in (2, 2.6, "3e9")]
    [(2, 2), (2, 3), (2147483647, None)]
    """
    try:
        return _neighbours(literal, field.field_type)
    except (ValueError, ArithmeticError):
        form = next((form for kinds, form in _FORMS.items() if isinstance(field.field_type, kinds)), None)
        remedy = f"give {form}" if form else "only IS NULL and IS NOT NULL apply to it"
        raise ValueError(f"Cannot compare {field.name} ({field.field_type}) with {_shown(literal)}: {remedy}") from None


def to_literal(value: Any, kind: IcebergType) -> lit.Literal[Any]:
    """Return the literal that stands for a column's value, in Iceberg's JSON form wherever that has one."""
    if isinstance(kind, (types.DateType, *TIMESTAMP_TYPES)):
        return _moment_literal(value, kind)
    if isinstance(kind, types.TimeType):
        return lit.StringLiteral(str(np.datetime64(value, "us")).partition("T")[2].removesuffix(".000000"))
    if isinstance(kind, types.UUIDType):
        return lit.StringLiteral(str(UUID(bytes=value)))
    return lit.literal(value)


def _moment_literal(value: int, kind: IcebergType) -> lit.Literal[Any]:
    """Return a date or a timestamp as ISO text, or as a number if it lies outside the years 1 to 9999."""
    if isinstance(kind, types.DateType):
        text = str(np.datetime64(value, "D"))
    else:
        text = str(np.datetime64(value, "ns" if isinstance(kind, NANOSECOND_TYPES) else "us"))
    if not re.match(r"(?!0000)\d{4}-", text):
        return lit.DateLiteral(value) if isinstance(kind, types.DateType) else lit.TimestampLiteral(value)
    text = re.sub(r"\.0+$", "", text)
    return lit.StringLiteral(f"{text}+00:00" if isinstance(kind, _ZONED) else text)


def _neighbours(literal: lit.Literal[Any], kind: IcebergType) -> tuple[Any, Any]:
    match kind:
        case types.IntegerType() | types.LongType():
            number = _number(literal)
            return _whole(number if isinstance(number, int) else _fraction(number), kind.min, kind.max)
        case types.DecimalType():
            return _decimals(_number(literal), kind)
        case types.FloatType() | types.DoubleType():
            return _floats(_number(literal), np.float32 if isinstance(kind, types.FloatType) else np.float64)
        case types.DateType():
            return _whole(_seconds(literal, zoned=False) / _DAY, types.IntegerType.min, types.IntegerType.max)
        case types.TimeType():
            micros = literal.value if isinstance(literal, lit.TimeLiteral) else _clock(_text(literal)) * _MICROS
            return _whole(micros, 0, _DAY * _MICROS - 1)
        case _ if isinstance(kind, TIMESTAMP_TYPES):
            ticks_a_second = _NANOS if isinstance(kind, NANOSECOND_TYPES) else _MICROS
            ticks = _seconds(literal, zoned=isinstance(kind, _ZONED)) * ticks_a_second
            return _whole(ticks, types.LongType.min + 1, types.LongType.max)  # NumPy takes the least for "not a time"
    value = _verbatim(literal, kind)
    return value, value


def _verbatim(literal: lit.Literal[Any], kind: IcebergType) -> Any:
    """Return the value of a literal for a type that holds every literal of its kind."""
    match kind, literal.value:
        case (types.BooleanType(), bool() as value) | (types.BinaryType(), bytes() as value):
            return value
        case types.BooleanType(), str() as text if text.strip().lower() in ("true", "false"):
            return text.strip().lower() == "true"
        case types.StringType(), str() as text:
            return text.encode().decode()  # this raises for a lone surrogate
        case types.UUIDType(), str() | bytes() as value:
            return (UUID(value.strip()) if isinstance(value, str) else UUID(bytes=value)).bytes
        case types.BinaryType() | types.FixedType(), str() as text:
            return _verbatim(lit.BinaryLiteral(text.encode()), kind)
        case types.FixedType() as fixed, bytes() as value if len(value) == len(fixed):
            return value
    raise ValueError


def _number(literal: lit.Literal[Any]) -> int | float | Decimal:
    if isinstance(literal, lit.LongLiteral | lit.DoubleLiteral | lit.FloatLiteral | lit.DecimalLiteral):
        return literal.value
    text = _text(literal)
    return int(text) if re.fullmatch(r"[+-]?\d+", text) else Decimal(text)


def _fraction(number: float | Decimal) -> Fraction:
    """Return a number exactly, unless it is too large or too small for any column to tell."""
    if (exact := Decimal(number)).is_nan():
        raise ValueError
    if exact.is_infinite() or (exact and abs(exact.adjusted()) > _LARGEST_EXPONENT):
        size = Fraction(10) ** (-_LARGEST_EXPONENT if exact.adjusted() < 0 else _LARGEST_EXPONENT)
        return -size if exact < 0 else size
    return Fraction(exact)


def _whole(number: int | Fraction, least: int, most: int) -> tuple[int | None, int | None]:
    """Return a number's neighbours among the integers from `least` to `most`."""
    if least <= number <= most:
        return math.floor(number), math.ceil(number)
    return (None, least) if number < least else (most, None)


def _decimals(number: int | float | Decimal, kind: types.DecimalType) -> tuple[Decimal | None, Decimal | None]:
    """Return a number's neighbours in a decimal type. A Python float stands for the digits that were typed for it."""
    unscaled = _fraction(Decimal(str(number))) * 10**kind.scale
    most = 10**kind.precision - 1

    def scaled(whole: int | None) -> Decimal | None:
        return None if whole is None else Decimal(f"{whole}e{-kind.scale}")

    below, above = _whole(unscaled, -most, most)
    return scaled(below), scaled(above)


def _floats(number: int | float | Decimal, precision: type[np.floating[Any]]) -> tuple[float | None, float | None]:
    """Return a number's neighbours among floats. As in SQL, one with a fraction stands for the nearest double."""
    exact = number if isinstance(number, int) else float(number)
    if isinstance(exact, float) and math.isnan(exact):
        return None, None
    with np.errstate(over="ignore", under="ignore"):
        nearest = precision(float(Decimal(exact)))  # through Decimal, a huge integer becomes infinity and no error
        if float(nearest) > exact:
            return float(np.nextafter(nearest, precision(-math.inf))), float(nearest)
        if float(nearest) < exact:
            return float(nearest), float(np.nextafter(nearest, precision(math.inf)))
    return float(nearest), float(nearest)


def _seconds(literal: lit.Literal[Any], zoned: bool) -> Fraction:
    """Return the seconds since 1970. pyiceberg does not keep whether a Python `datetime` had a zone."""
    if isinstance(literal, lit.TimestampLiteral):
        return Fraction(literal.value, _MICROS)
    if isinstance(literal, lit.DateLiteral) and not zoned:
        return Fraction(literal.value * _DAY)
    found = _MOMENT.fullmatch(_text(literal))
    if not found or bool(found["zone"]) != zoned:
        raise ValueError
    month = found["month"] or found["month_and_day"][:2]
    day = found["day"] or found["month_and_day"][2:]
    days = (date(int(found["year"]), int(month), int(day)) - _EPOCH).days
    local_seconds = days * _DAY + _clock(found["clock"] or "0:00")
    if not found["sign"]:
        return local_seconds
    offset = _clock(f"{found['zone_hours']}:{found['zone_minutes'] or '00'}")
    return local_seconds - offset if found["sign"] == "+" else local_seconds + offset


def _clock(text: str) -> Fraction:
    """Return the seconds since midnight."""
    if not (found := re.fullmatch(_CLOCK, text)):
        raise ValueError
    hour, minute, second, fraction = found.groups(default="0")
    clock = time(int(hour), int(minute), int(second))  # this checks their ranges
    return clock.hour * 3600 + clock.minute * 60 + clock.second + Fraction(f"0.{fraction}")


def _text(literal: lit.Literal[Any]) -> str:
    if not isinstance(literal, lit.StringLiteral):
        raise ValueError
    return literal.value.strip()


def _shown(literal: lit.Literal[Any]) -> str:
    if isinstance(literal, lit.DateLiteral | lit.TimeLiteral | lit.TimestampLiteral):
        return f"a {type(literal).__name__.removesuffix('Literal').lower()}"
    text = repr(literal.value) if isinstance(literal.value, str | bytes) else str(literal.value)
    return text[:_LONGEST_SHOWN]
