"""Arrow rows as JSON, with nothing lost. Values are spelt as in Iceberg's own JSON wherever that has a spelling."""

import json
from decimal import Decimal
from math import isfinite
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil.io.casts import offsets_and_elements

_TEXT = pa.large_string()


def json_lines(batch: pa.RecordBatch) -> list[bytes]:
    r"""Return a line with an object for each row.

    >>> json_lines(pa.record_batch({"x": [float("nan")], "at": pa.array([1], pa.timestamp("ns", "UTC"))}))
    [b'{"x":"NaN","at":"1970-01-01T00:00:00.000000001+00:00"}\n']
    """
    lines: list[bytes] = _joined(_json(batch.to_struct_array()), "\n").cast(pa.large_binary()).to_pylist()
    return lines


def plain(value: Any) -> Any:
    """Return a single value in a form that JSON has."""
    if isinstance(value, float):
        return value if isfinite(value) else json.dumps(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal):
        return format(value, "f")
    return str(value) if isinstance(value, UUID) else value


def _json(array: pa.Array) -> pa.Array:
    """Return the JSON text of each value."""
    kind = array.type
    if pa.types.is_struct(kind):
        texts = _objects(array)
    elif pa.types.is_nested(kind):
        texts = _collections(array)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        texts = array.cast(_TEXT)
    elif pa.types.is_floating(kind):
        texts = _floats(array)
    elif pa.types.is_temporal(kind):
        texts = _joined('"', _iso_8601(array), '"')
    else:
        texts = _dumped(array.to_pylist())
    return pc.if_else(array.is_valid(), texts, "null") if array.null_count else texts


def _objects(array: pa.StructArray) -> pa.Array:
    parts = [pa.repeat(pa.scalar("{", _TEXT), len(array))]
    for number, (name, values) in enumerate(zip(array.type.names, array.flatten(), strict=True)):
        comma = "," if number else ""
        parts += [f"{comma}{json.dumps(name)}:", _json(values)]
    return _joined(*parts, "}")


def _collections(array: pa.ListArray | pa.LargeListArray) -> pa.Array:
    """A map is a list of entries, which becomes an object if its keys are strings."""
    offsets, items = offsets_and_elements(array)
    if pa.types.is_map(array.type) and array.type.key_type in (pa.string(), pa.large_string()):
        keys, values = map(_json, items.flatten())
        start, texts, end = "{", _joined(keys, ":", values), "}"
    else:
        start, texts, end = "[", _json(items), "]"
    lists = pa.LargeListArray.from_arrays(offsets, texts)
    return _joined(start, pc.binary_join(lists, pa.scalar(",", _TEXT)), end)


def _floats(array: pa.Array) -> pa.Array:
    """Arrow writes the fewest digits that give the value back, but no point in a whole number."""
    texts = pc.replace_substring_regex(array.cast(_TEXT), r"^-?\d+$", r"\0.0")
    is_special = pc.invert(pc.is_finite(array)).fill_null(False)
    names = [plain(value) for value in array.filter(is_special).to_pylist()]
    return pc.replace_with_mask(texts, is_special, _dumped(names))


def _dumped(values: list[Any]) -> pa.Array:
    """The text is ASCII, so that a row can neither steer a terminal nor hold what some take for a line break."""
    lines = json.dumps(values, separators=("\n", ":"), default=plain)[1:-1]
    return pc.split_pattern(pa.array([lines], _TEXT), "\n").values[: len(values)]


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*(pa.scalar(p, _TEXT) if isinstance(p, str) else p for p in (*parts, "")))


def _iso_8601(array: pa.Array) -> pa.Array:
    """Arrow writes the text, since Python's types hold neither nanoseconds nor years after 9999."""
    if not pa.types.is_timestamp(array.type):
        return array.cast(_TEXT)
    text = pc.replace_substring(array.cast(pa.timestamp(array.type.unit)).cast(_TEXT), " ", "T")
    return _joined(text, "+00:00") if array.type.tz else text
