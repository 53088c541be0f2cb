"""The types in which pandas, Polars and DuckDB hold values, and what an Iceberg column should make of each value."""

import math
import struct
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import strategies as st

DAY = 86_400 * 10**9
UNITS = {"D": DAY, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
REFUSED = object()


class Moment(NamedTuple):
    kind: str
    """`local` or `instant` since 1970, `time` since midnight, or `span`."""
    nanoseconds: int


def integers(low, high):
    edges = [sign * (2**power + step) for power in (0, 24, 31, 53, 63) for step in (-1, 0, 1) for sign in (1, -1)]
    return st.integers(low, high) | st.sampled_from([edge for edge in [*edges, low, high] if low <= edge <= high])


def bits(count, signed=True):
    return integers(-(2 ** (count - 1)), 2 ** (count - 1) - 1) if signed else integers(0, 2**count - 1)


def floats(width, allow_nan=True):
    simple = st.integers(-800, 800).map(lambda eighths: eighths / 8)
    printed = st.integers(-(10**9), 10**9).map(lambda cents: cents / 100) | bits(64).map(float)
    return st.floats(width=width, allow_nan=allow_nan) | simple | (printed if width == 64 else simple)


def decimals(digits, scale):
    most = 10**digits - 1
    whole = integers(-(most // 10**scale), most // 10**scale).map(lambda number: number * 10**scale)
    return (integers(-most, most) | whole).map(lambda unscaled: Decimal(f"{unscaled}e-{scale}"))


def moments(kind, unit, most=2**62):
    if kind == "time":
        counts = st.integers(0, DAY // UNITS[unit] - 1) | st.sampled_from([0, 1000])
    else:
        counts = integers(-most, most) | st.integers(-9999, 9999).map(lambda days: days * DAY // UNITS[unit])
    return counts.map(lambda count: Moment(kind, count * UNITS[unit]))


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4) | st.uuids().map(str)
BYTES = st.binary(max_size=3) | st.binary(min_size=16, max_size=16)
_MICROSECONDS_OF_1000_YEARS = 3 * 10**16


def counts(values, unit):
    return [None if value is None else value.nanoseconds // UNITS[unit] for value in values]


def as_object(value):
    """Give a value as a Python program has it."""
    if not isinstance(value, Moment):
        return value
    zone = timezone.utc if value.kind == "instant" else None
    if value.nanoseconds % 1000:
        return pd.Timestamp(value.nanoseconds, tz=zone)
    moment = datetime(1970, 1, 1, tzinfo=zone) + timedelta(microseconds=value.nanoseconds // 1000)
    if value.kind == "time":
        return moment.time()
    if zone:
        return moment.astimezone(timezone(timedelta(hours=5)))
    return moment.date() if moment.time() == time() and moment.date() > date(1970, 1, 1) else moment


OBJECTS = {
    "numbers": bits(70) | floats(64, allow_nan=False) | decimals(20, 2),
    "times": st.one_of(
        *(moments(kind, "us", _MICROSECONDS_OF_1000_YEARS) for kind in ("local", "instant", "time")),
        moments("local", "ns"),
    ),
    "others": TEXTS | BYTES | st.uuids() | st.booleans(),
}
"""Values of several types, for one column."""


def _pandas_types():
    def of(dtype):
        return lambda values: pd.Series(values, dtype=dtype)

    def of_numpy(dtype):
        """It has no null, so pandas takes another type for a column with one."""
        return lambda values: pd.Series(values, dtype=object if None in values else dtype)

    def of_times(unit, zone):
        def make(values):
            series = pd.Series(np.array(counts(values, unit), f"datetime64[{unit}]"))
            return series.dt.tz_localize(zone) if zone else series

        return make

    for size in 8, 16, 32, 64:
        for name, signed in ("Int", True), ("UInt", False):
            yield f"{name}{size}", bits(size, signed), of(f"{name}{size}")
            yield f"{name.lower()}{size}", bits(size, signed), of_numpy(f"{name.lower()}{size}")
    for size in 16, 32, 64:
        yield f"float{size}", floats(size, allow_nan=False), of(f"float{size}")
    for unit in "s", "ms", "us", "ns":
        yield f"datetime64[{unit}]", moments("local", unit), of_times(unit, None)
        yield f"datetime64[{unit}, UTC]", moments("instant", unit), of_times(unit, "UTC")
    yield "timedelta", moments("span", "us"), lambda values: pd.Series(np.array(counts(values, "us"), "m8[us]"))
    yield "Float64", floats(64, allow_nan=False), of("Float64")
    yield "sparse", floats(64, allow_nan=False), lambda values: of(float)(values).astype("Sparse[float64]")
    yield "boolean", st.booleans(), of("boolean")
    yield "bool", st.booleans(), of_numpy(bool)
    for name in "str", "string[python]", "category":
        yield name, TEXTS, of(name)
    yield "category of UUIDs", st.uuids(), of("category")
    yield "category of numbers", bits(64), lambda values: of("Int64")(values).astype("category")
    yield "Arrow's decimal", decimals(60, 20), of(pd.ArrowDtype(pa.decimal256(60, 20)))
    for name, values in OBJECTS.items():
        yield f"object {name}", values, lambda values: of(object)(list(map(as_object, values)))


def _polars_types():
    def of(dtype):
        return lambda values: pl.Series(values, dtype=dtype)

    def of_times(dtype, unit):
        return lambda values: pl.Series(counts(values, unit), dtype=pl.Int64).cast(dtype)

    for size in 8, 16, 32, 64, 128:
        for name, signed in ("Int", True), ("UInt", False):
            yield f"{name}{size}", bits(size, signed), of(getattr(pl, f"{name}{size}"))
    for size in 16, 32, 64:
        yield f"Float{size}", floats(size), of(getattr(pl, f"Float{size}"))
    for digits, scale in (4, 2), (38, 0), (38, 20):
        yield f"Decimal({digits}, {scale})", decimals(digits, scale), of(pl.Decimal(digits, scale))
    for unit in "ms", "us", "ns":
        yield f"Datetime({unit})", moments("local", unit), of_times(pl.Datetime(unit), unit)
        yield f"Datetime({unit}, Tokyo)", moments("instant", unit), of_times(pl.Datetime(unit, "Asia/Tokyo"), unit)
    yield "Date", moments("local", "D", 2**31 - 1), of_times(pl.Date, "D")
    yield "Time", moments("time", "ns"), of_times(pl.Time, "ns")
    yield "Duration", moments("span", "us"), of_times(pl.Duration("us"), "us")
    yield "Boolean", st.booleans(), of(pl.Boolean)
    yield "String", TEXTS, of(pl.String)
    yield "Categorical", TEXTS, of(pl.Categorical)
    yield "Enum", TEXTS, lambda values: of(pl.Enum(sorted({*values, "unused"} - {None})))(values)
    yield "Binary", BYTES, of(pl.Binary)
    yield "Null", st.none(), of(pl.Null)
    for name, values in OBJECTS.items():
        yield f"Object {name}", values, lambda values: of(pl.Object)(list(map(as_object, values)))


def _duckdb_types():
    """Each has a function from a value to its text."""

    def of_times(unit, ending=""):
        return lambda value: f"{np.datetime64(*counts([value], unit), unit)}{ending}"

    def clock(value):
        return of_times("ns")(value).partition("T")[2]

    for name, size in {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}.items():
        yield name, bits(size), str
        yield f"U{name}", bits(size, signed=False), str
    yield "BIGNUM", bits(130), str
    yield "FLOAT", floats(32), repr
    yield "DOUBLE", floats(64), repr
    for digits, scale in (4, 2), (18, 3), (38, 0), (38, 20):
        yield f"DECIMAL({digits}, {scale})", decimals(digits, scale), "{:f}".format
    for name, unit in {"DATE": "D", "TIMESTAMP_S": "s", "TIMESTAMP_MS": "ms", "TIMESTAMP": "us"}.items():
        yield name, moments("local", unit, _MICROSECONDS_OF_1000_YEARS * 1000 // UNITS[unit]), of_times(unit)
    yield "TIMESTAMP_NS", moments("local", "ns"), of_times("ns")
    yield "TIMESTAMPTZ", moments("instant", "us", _MICROSECONDS_OF_1000_YEARS), of_times("us", "+00")
    yield "TIME", moments("time", "us"), clock
    yield "TIME_NS", moments("time", "ns"), clock
    yield "INTERVAL", moments("span", "s", 10**6), lambda value: f"{value.nanoseconds // 10**9} seconds"
    yield "BOOLEAN", st.booleans(), str
    yield "VARCHAR", TEXTS, str
    yield "JSON", st.sampled_from(["{}", "[1]"]), str
    yield "ENUM('a', 'b')", st.sampled_from("ab"), str
    yield "BLOB", BYTES, lambda value: "".join(f"\\x{byte:02x}" for byte in value)


PANDAS, POLARS, DUCKDB = (
    {name: rest for name, *rest in types()} for types in (_pandas_types, _polars_types, _duckdb_types)
)

NUMBERS = ["int", "long", "float", "double", "decimal(9, 2)", "decimal(38, 0)", "decimal(38, 30)"]
TIMES = {
    "date": ("local", "D"),
    "time": ("time", "us"),
    "timestamp": ("local", "us"),
    "timestamp_ns": ("local", "ns"),
    "timestamptz": ("instant", "us"),
    "timestamptz_ns": ("instant", "ns"),
}
OTHERS = ["boolean", "string", "binary", "fixed[3]", "uuid"]
COLUMN_TYPES = [*NUMBERS, *TIMES, *OTHERS]


def likely_types(value):
    if isinstance(value, Moment):
        return list(TIMES)
    return NUMBERS if type(value) in (int, float, Decimal) else OTHERS


def stored(value, kind):
    """Give what a column should hold for a value, or `REFUSED`. Dates and times are counts, and UUIDs bytes."""
    if value is None:
        return None
    if kind not in likely_types(value):
        return REFUSED
    if kind in TIMES:
        family, unit = TIMES[kind]
        count, rest = divmod(value.nanoseconds, UNITS[unit])
        limit = 2**31 if kind == "date" else 2**63
        return count if family == value.kind and not rest and -limit <= count < limit else REFUSED
    return _number(value, kind) if kind in NUMBERS else _other(value, kind)


def _number(value, kind):
    """Below 2**53 a double stands for the digits that it is printed as. From there on it is no whole number's own."""
    if kind in ("float", "double"):
        double = float(value)
        is_printed_so = abs(double) < 2**53 and Fraction(repr(double)) == Fraction(value)
        if not (double == value or is_printed_so or math.isnan(double)):
            return REFUSED
        is_single = not math.isfinite(double) or (abs(double) < 2**128 - 2**103 and _single(double) == double)
        return double if kind == "double" or is_single else REFUSED
    if isinstance(value, float) and not abs(value) < 2**53:
        return REFUSED
    exact = Fraction(str(value))
    if kind in ("int", "long"):
        limit = 2**31 if kind == "int" else 2**63
        return int(exact) if exact.denominator == 1 and -limit <= exact < limit else REFUSED
    digits, scale = map(int, kind.removeprefix("decimal(").removesuffix(")").split(","))
    unscaled = exact * 10**scale
    return Decimal(f"{unscaled}e-{scale}") if unscaled.denominator == 1 and abs(unscaled) < 10**digits else REFUSED


def _single(double):
    return struct.unpack("f", struct.pack("f", double))[0]


def _other(value, kind):
    if isinstance(value, bool) or kind == "boolean":
        return value if isinstance(value, bool) and kind == "boolean" else REFUSED
    if isinstance(value, UUID):
        return value.bytes if kind in ("uuid", "binary") else REFUSED
    try:
        if isinstance(value, str) and kind == "uuid":
            return UUID(value).bytes
        raw = value.encode() if isinstance(value, str) else value
        size = {"uuid": 16, "fixed[3]": 3}.get(kind, len(raw))
        return REFUSED if len(raw) != size else raw.decode() if kind == "string" else raw
    except ValueError:
        return REFUSED
