"""Compare rows by value, whatever their order and whichever Arrow types hold them."""

from collections import Counter
from collections.abc import Hashable, Iterable
from textwrap import shorten

import pyarrow as pa

Batches = Iterable[pa.RecordBatch | pa.Table]
Rows = Counter[tuple[tuple[str, Hashable], ...]]

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def rows_of(batches: Batches) -> Rows:
    """Count each distinct row, as (column name, value) pairs."""
    rows: Rows = Counter()
    for batch in batches:
        columns = [[(name, _value(cell)) for cell in batch[name]] for name in sorted(batch.schema.names)]
        rows.update(zip(*columns, strict=True))
    return rows


def difference(actual: Rows, expected: Rows) -> str:
    """Say how two bags of rows differ; an empty string if they do not."""
    sides = {"missing": expected - actual, "unexpected": actual - expected}
    return "\n".join(
        f"{rows.total()} rows {side}, such as {_show(rows)}" for side, rows in sides.items() if rows.total()
    )


def _show(rows: Rows) -> str:
    first = min(map(dict, rows), key=lambda row: (str(row.get("id")), str(row)))
    return ", ".join(f"{name}={shorten(repr(value), 200)}" for name, value in first.items())


def _value(cell: pa.Scalar) -> Hashable:
    """Give a value that keeps NaN equal to itself, -0.0 apart from 0.0, and null apart from empty."""
    if not cell.is_valid:
        return None
    match cell:
        case pa.ExtensionScalar() | pa.DictionaryScalar():
            return _value(cell.value)
        case pa.StructScalar():
            return tuple((name, _value(field)) for name, field in cell.items())
        case pa.ListScalar():  # Maps too: they are lists of entries.
            return tuple(map(_value, cell.values))
        case pa.TimestampScalar() | pa.Time64Scalar():
            return cell.value * _NANOSECONDS[cell.type.unit]
        case pa.Date32Scalar():
            return cell.value
        case pa.FloatScalar() | pa.DoubleScalar():
            return repr(cell.as_py())
        case _:
            return cell.as_py()
