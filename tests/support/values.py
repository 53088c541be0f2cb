"""Values of every primitive type as files store them, and what Java makes of them."""

import math
import struct
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
from hypothesis import strategies as st
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.transforms import parse_transform
from pyiceberg.types import TimestampType, UUIDType

_MICROSECONDS = st.integers(-(10**16), 10**16) | st.integers(-2, 2)
_NANOSECONDS = st.integers(-(2**62), 2**62) | st.integers(-1001, 1001)


def _decimals(digits):
    return st.integers(20 - 10**digits, 10**digits - 1).map(lambda unscaled: Decimal(f"{unscaled}e-2"))


KINDS = {
    "boolean": st.booleans(),
    "int": st.integers(9 - 2**31, 2**31 - 1),
    "long": st.integers(9 - 2**63, 2**63 - 1),
    "float": st.floats(width=32) | st.sampled_from([0.0, -0.0, math.nan, -math.nan]),
    "double": st.floats() | st.sampled_from([0.0, -0.0, math.nan, -math.nan]),
    "decimal(9, 2)": _decimals(9),
    "decimal(25, 2)": _decimals(25),
    "date": st.integers(-(10**5), 10**5),
    "time": st.integers(0, 86_400 * 10**6 - 1),
    "timestamp": _MICROSECONDS,
    "timestamptz": _MICROSECONDS,
    "timestamp_ns": _NANOSECONDS,
    "timestamptz_ns": _NANOSECONDS,
    "string": st.text() | st.text("a\ud7ff\uffff\U00010000\U0010ffff", max_size=20) | st.just("z" * 5000),
    "uuid": st.binary(min_size=16, max_size=16) | st.sampled_from([b"\x10" * 16, b"\xf0" * 16, bytes(8) + b"\xff" * 8]),
    "fixed[2]": st.binary(min_size=2, max_size=2),
    "binary": st.binary() | st.just(b"\xff" * 20),
}


def transforms_of(name):
    """Give the transforms of a type. None stands for no transform."""
    found = [None, "identity"]
    if name not in ("boolean", "float", "double"):
        found.append("bucket[3]")
    if name.startswith(("int", "long", "decimal", "string", "binary")):
        found.append("truncate[3]")
    if name.startswith(("date", "timestamp")):
        found += ["year", "month", "day"]
    return [*found, "hour"] if name.startswith("timestamp") else found


def as_array(values, kind):
    return pa.array(values, pa.binary(16) if kind == UUIDType() else schema_to_pyarrow(kind))


def stored_values(column):
    """Give a column's values, with numbers for dates and times, and bytes for UUIDs."""
    if pa.types.is_temporal(column.type):
        return [scalar.value for scalar in column]
    return [value.bytes if isinstance(value, UUID) else value for value in column.to_pylist()]


def transformed(value, transform, kind):
    """Apply a transform by pyiceberg's functions for single values. The spec floors nanoseconds to microseconds."""
    if value is not None and str(kind).endswith("_ns") and transform != "identity":
        value, kind = value // 1000, TimestampType()
    return parse_transform(transform).transform(kind)(value)


def java_key(value, kind):
    """Give a key that orders values as Java does: -0.0 before 0.0, NaN last, and UUIDs as two signed numbers."""
    if isinstance(value, float):
        return (1,) if math.isnan(value) else (0, value, math.copysign(1, value))
    if kind == UUIDType():
        return struct.unpack(">qq", value.bytes if isinstance(value, UUID) else value)
    return value
