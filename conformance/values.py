"""Seeded rows of every primitive type, with the values at which Java and Arrow are likeliest to disagree."""

from collections.abc import Callable
from decimal import Decimal
from random import Random
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa

from conformance.java.files import add_columns
from conformance.java.table import LARGE_ROW_GROUPS, SparkTable

ROWS = 24
NAN = float("nan")
_DAY = 86_400 * 10**6
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # of the years 1 and 9999
_HOUR_NS = 3600 * 10**9


class Column(NamedTuple):
    type_name: str
    arrow_type: pa.DataType
    edges: list[Any]
    draw: Callable[[Random], Any]
    literal: Callable[[Any], Any] = lambda value: value
    """Gives what py4j must pass for Java to make a literal of the value."""
    order: Callable[[Any], Any] = lambda value: value
    """Gives a key that sorts as Java's expressions compare."""


def _integers(type_name: str, arrow_type: pa.DataType) -> Column:
    limit = 2 ** (arrow_type.bit_width - 1)
    edges = [-limit + 10, -11, -10, -1, 0, 10, limit - 1]  # Below these, truncate[10] wraps around.
    return Column(type_name, arrow_type, edges, lambda random: random.randrange(edges[0], limit))


def _floats(type_name: str, arrow_type: pa.DataType) -> Column:
    edges = [NAN, -NAN, -0.0, 0.0, 2.0**-149, -(2.0**127)]
    return Column(
        type_name,
        arrow_type,
        edges,
        lambda random: random.randrange(-(10**6), 10**6) / 64,
        order=lambda value: (value, not np.signbit(value)),
    )


def _decimals(precision: int, scale: int) -> Column:
    def scaled(unscaled: int) -> Decimal:
        return Decimal(f"{unscaled}E-{scale}")

    most = 10**precision - 1
    edges = [scaled(unscaled) for unscaled in (-most + 9, -129, -128, -1, 0, 127, 128, most)]
    kind = pa.decimal128(precision, scale)
    return Column(f"decimal({precision}, {scale})", kind, edges, lambda random: scaled(random.randrange(-most, most)))


def _timestamps(type_name: str, unit: str, zone: str | None) -> Column:
    if unit == "us":
        edges = [_FIRST_DAY * _DAY, -_DAY - 1, -_DAY, -1, 0, _DAY - 1, (_LAST_DAY + 1) * _DAY - 1]
    else:
        edges = [-9 * 10**18 - 1, -_HOUR_NS - 1, -1001, -1000, -999, -1, 0, 999, _HOUR_NS - 1, 9 * 10**18 + 1]
    return Column(
        type_name,
        pa.timestamp(unit, zone),
        edges,
        lambda random: random.randrange(edges[0], edges[-1]),
        lambda value: str(np.datetime64(value, unit)) + ("+00:00" if zone else ""),
    )


def _signed_halves(uuid: bytes) -> tuple[int, int]:
    return int.from_bytes(uuid[:8], "big", signed=True), int.from_bytes(uuid[8:], "big", signed=True)


COLUMNS = {
    "flag": Column("boolean", pa.bool_(), [], lambda random: random.random() < 0.5),
    "narrow": _integers("int", pa.int32()),
    "wide": _integers("long", pa.int64()),
    "single": _floats("float", pa.float32()),
    "ratio": _floats("double", pa.float64()),
    "small": _decimals(9, 2),
    "medium": _decimals(18, 0),
    "large": _decimals(38, 10),
    "day": Column(
        "date",
        pa.date32(),
        [_FIRST_DAY, -366, -365, -1, 0, 31, _LAST_DAY],
        lambda random: random.randrange(_FIRST_DAY, _LAST_DAY),
    ),
    "clock": Column(
        "time",
        pa.time64("us"),
        [0, _DAY - 1],
        lambda random: random.randrange(_DAY),
        lambda value: str(np.datetime64(value, "us")).partition("T")[2],
    ),
    "wall": _timestamps("timestamp", "us", None),
    "moment": _timestamps("timestamptz", "us", "UTC"),
    "wall_ns": _timestamps("timestamp_ns", "ns", None),
    "moment_ns": _timestamps("timestamptz_ns", "ns", "UTC"),
    "text": Column(
        "string",
        pa.string(),
        ["", "a/b=c", "\uffff", "😀" * 17, "\U0010ffff" * 17, "a" * 15 + "\ud7ffz", "a" * 15 + "\U0010ffffz"],
        lambda random: "".join(random.choices("aZ é\ue000😀", k=random.randrange(20))),
    ),
    "blob": Column(
        "binary",
        pa.binary(),
        [b"", b"\0", b"\x7f", b"\x80", b"\xff" * 17, b"\1" + b"\xff" * 17],
        lambda random: random.randbytes(random.randrange(20)),
    ),
    "code": Column("fixed[3]", pa.binary(3), [bytes(3), b"\xff" * 3], lambda random: random.randbytes(3)),
    "token": Column(
        "uuid",
        pa.uuid(),
        [bytes([first] * 8 + [second] * 8) for first in (0x10, 0xF0) for second in (0x10, 0xF0)],
        lambda random: random.randbytes(16),
        lambda value: str(UUID(bytes=value)),
        _signed_halves,
    ),
}


def seeded_rows(seed: int) -> list[dict[str, Any]]:
    """Give each column its edge values, two nulls and random values, in a random order. Times are integers."""
    random, rows = Random(seed), [{"id": id_} for id_ in range(ROWS)]
    for name, column in COLUMNS.items():
        values = [*column.edges, None, None]
        values += [column.draw(random) for _ in range(ROWS - len(values))]
        random.shuffle(values)
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows


def as_arrow(rows: list[dict[str, Any]]) -> pa.Table:
    schema = pa.schema({"id": pa.int64()} | {name: column.arrow_type for name, column in COLUMNS.items()})
    return pa.Table.from_pylist(rows, schema)


def create_with_every_type(table: SparkTable) -> None:
    """The table must be of format v3."""
    table.create("n int", properties=LARGE_ROW_GROUPS)
    add_columns(table, **{name: column.type_name for name, column in COLUMNS.items()})
