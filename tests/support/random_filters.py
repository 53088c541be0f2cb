"""A table of awkward values, and random filters over it in the operators that Ray and Daft share."""

import operator
from datetime import date, datetime, time, timezone
from decimal import Decimal
from math import inf, nan
from uuid import UUID

import pyarrow as pa
from pyiceberg.types import NestedField, StructType

from testbed.tables import Layout, schema_of

NOON = datetime(2024, 5, 1, 12)
MOMENTS = [datetime(2024, 5, 1), NOON, NOON.replace(microsecond=1), datetime(2024, 5, 2)]
FLOATS = [nan, -nan, -inf, -1.5, -0.0, 0.0, 0.1, 1.0, 2.0**24, 2.0**53, inf]
VALUES = {
    "int": [-(2**31), -1, 0, 2, 3, 2**31 - 1],
    "long": [-(2**40), 0, 2, 3, 2**24 + 1],
    "float": FLOATS,
    "double": FLOATS,
    "decimal(9, 2)": [Decimal("-1.25"), Decimal("0.00"), Decimal("1.25"), Decimal("1.26"), Decimal("2.00")],
    "boolean": [False, True],
    "string": ["", "a", "ab", "b", "é", "\U0001f9ca"],
    "binary": [b"", b"a", b"\xff"],
    "fixed[1]": [b"a", b"\xff"],
    "uuid": [UUID(int=1), UUID(int=2**127)],
    "date": [date(1969, 12, 31), date(2024, 5, 1), date(2024, 5, 2)],
    "time": [time(0), time(12), time(12, microsecond=1)],
    "timestamp": MOMENTS,
    "timestamptz": [moment.replace(tzinfo=timezone.utc) for moment in MOMENTS],
    "timestamp_ns": MOMENTS,
}
KINDS = {kind.partition("(")[0].partition("[")[0] + "_col": kind for kind in VALUES}

# Constants of another type than the column's, or beyond what it can hold.
_NUMBERS = [0, 2, 2.0, 2.5, 1e-50, 1e39, 2**24 + 1, 2**31, -(2**40), 2**53 + 1, nan, inf, Decimal("2.5")]
STRANGERS = dict.fromkeys(("int", "long", "float", "double"), _NUMBERS) | {
    "decimal(9, 2)": [2, 1.25, Decimal("1.255"), Decimal("1.250"), Decimal("2"), Decimal("12345678901")],
    "fixed[1]": [b"", b"ab"],
    "date": [NOON],
    "timestamp": [date(2024, 5, 1)],
    "timestamptz": [datetime.fromisoformat("2024-05-01T14:00+02:00"), date(2024, 5, 1)],
}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def column_of(kind, values):
    return pa.array([value and value.bytes for value in values], pa.uuid()) if kind == "uuid" else values


def awkward_table(create, rng, files=12):
    """Make files of one to four rows, so that statistics often decide, partitioned by the string column."""
    inner = StructType(NestedField(100, "int_col", "int"))
    writer = create(schema_of(id="long", struct_col=inner, **KINDS), partition_by=["string_col"], version=3)
    written = []
    for number in range(files):
        ids = range(4 * number, 4 * number + rng.randint(1, 4))
        rows = {name: column_of(kind, rng.choices([None, *VALUES[kind]], k=len(ids))) for name, kind in KINDS.items()}
        rows["string_col"] = rows["string_col"][:1] * len(ids)
        rows["struct_col"] = rng.choices([None, *({"int_col": value} for value in (None, 0, 2, 3))], k=len(ids))
        written.append(writer.data_file({"id": ids, **rows}, Layout(group_rows=2)))
    writer.append(*written)
    return writer.table


def random_filter(rng, col, lit, extras, depth=2):
    """Build a filter with an engine's `col` and `lit`. `extras` are conditions that only this engine has."""
    if depth and rng.random() < 0.5:
        left, right = (random_filter(rng, col, lit, extras, depth - 1) for _ in range(2))
        return rng.choice([left & right, left | right, ~left, ~(left & right), ~(left | right)])
    name, kind = rng.choice(list(KINDS.items()))
    constants = [*VALUES[kind], *STRANGERS.get(kind, ())]
    match rng.randrange(10):
        case 0:
            return rng.choice([col(name).is_null(), ~col(name).is_null(), col("struct_col").is_null()])
        case 1:
            return rng.choice([col("boolean_col"), col("int_col") < col("long_col"), col("id") % 2 == 0, *extras])
        case 2 | 3:
            return col(name).is_in(rng.choices([None, *rng.choice([constants, VALUES[kind]])], k=rng.randrange(9)))
        case 4:
            return rng.choice(COMPARISONS)(lit(rng.choice(constants)), col(name))
    return rng.choice(COMPARISONS)(col(name), lit(rng.choice(constants)))
