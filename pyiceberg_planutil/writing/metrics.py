"""The metrics of a new Parquet file, from its footer.

pyiceberg's own count no NaNs, fail on dates past the year 9999, and overlook a row group whose strings were too long
for Parquet to keep their bounds.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import MetricModeTypes, MetricsMode, match_metrics_mode
from pyiceberg.schema import Schema
from pyiceberg.utils.decimal import bytes_required
from pyiceberg.utils.truncate import truncate_upper_bound_binary_string, truncate_upper_bound_text_string

from pyiceberg_planutil.expressions.values import FLOAT_TYPES, unscaled

_MODES = "write.metadata.metrics"
_DEFAULT_MODE = "truncate(16)"
_MOST_INFERRED = 100


class Leaf(NamedTuple):
    """A column of a Parquet file."""

    field_id: int
    kind: types.PrimitiveType
    name: str
    places: tuple[int, ...] | None
    """Where it is among the columns and in their structs. None in a list or a map, where it has no metrics."""
    mode: MetricsMode

    def values(self, rows: pa.Table) -> pa.ChunkedArray:
        assert self.places is not None
        first, *inner = self.places
        return pc.struct_field(rows[first], inner) if inner else rows[first]


def leaves_of(schema: Schema, properties: Mapping[str, str]) -> list[Leaf]:
    """Return a schema's columns in Parquet's order, each with the metrics that the table asks for."""
    inferred = int(properties.get(f"{_MODES}.max-inferred-column-defaults", _MOST_INFERRED))
    found = list(_primitives(schema.fields, ()))
    leaves = []
    for rank, (field, places) in enumerate(sorted(found, key=lambda leaf: len(leaf[1] or ()) != 1)):  # top level first
        name = schema.find_column_name(field.field_id) or field.name
        default = properties.get(f"{_MODES}.default", _DEFAULT_MODE if rank < inferred else "none")
        mode = match_metrics_mode("none" if places is None else properties.get(f"{_MODES}.column.{name}", default))
        leaves.append(Leaf(field.field_id, cast(types.PrimitiveType, field.field_type), name, places, mode))
    by_id = {leaf.field_id: leaf for leaf in leaves}
    return [by_id[field.field_id] for field, _ in found]


def count_nans(rows: pa.Table, leaves: Sequence[Leaf]) -> dict[int, int]:
    floats = (leaf for leaf in leaves if isinstance(leaf.kind, FLOAT_TYPES) and leaf.mode.type != MetricModeTypes.NONE)
    return {leaf.field_id: pc.sum(pc.is_nan(leaf.values(rows)), min_count=0).as_py() for leaf in floats}


def file_metrics(footer: pq.FileMetaData, leaves: Sequence[Leaf], nans: Counter[int]) -> dict[str, Any]:
    """Return the fields of a `DataFile` that describe its rows."""
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    sizes, values, nulls, lower, upper = {}, {}, {}, {}, {}
    for position, leaf in enumerate(leaves):
        chunks = [group.column(position) for group in groups]
        sizes[leaf.field_id] = sum(chunk.total_compressed_size for chunk in chunks)
        if leaf.mode.type == MetricModeTypes.NONE:
            continue
        values[leaf.field_id] = footer.num_rows
        statistics = [chunk.statistics for chunk in chunks]
        if all(one is not None and one.has_null_count for one in statistics):
            nulls[leaf.field_id] = sum(one.null_count for one in statistics)
            if leaf.mode.type != MetricModeTypes.COUNTS:
                with suppress(UnicodeError):  # then there is no bound
                    lower[leaf.field_id], upper[leaf.field_id] = _bounds(leaf, statistics)
    return {
        "record_count": footer.num_rows,
        "split_offsets": [
            group.column(0).dictionary_page_offset or group.column(0).data_page_offset for group in groups
        ],
        "column_sizes": sizes,
        "value_counts": values,
        "null_value_counts": nulls,
        "nan_value_counts": dict(nans),
        "lower_bounds": {field_id: bound for field_id, bound in lower.items() if bound is not None},
        "upper_bounds": {field_id: bound for field_id, bound in upper.items() if bound is not None},
    }


def _primitives(
    fields: Sequence[types.NestedField], outer: tuple[int, ...] | None
) -> Iterator[tuple[types.NestedField, tuple[int, ...] | None]]:
    for position, field in enumerate(fields):
        places = None if outer is None else (*outer, position)
        match kind := field.field_type:
            case types.StructType():
                yield from _primitives(kind.fields, places)
            case types.ListType():
                yield from _primitives([kind.element_field], None)
            case types.MapType():
                yield from _primitives([kind.key_field, kind.value_field], None)
            case _:
                yield field, places


def _bounds(leaf: Leaf, statistics: Sequence[pq.Statistics]) -> tuple[bytes | None, bytes | None]:
    """A row group has no bounds if it holds only nulls and NaNs, or if they were too long to keep."""
    ends = [end for one in statistics if one.has_min_max for end in (one.min_raw, one.max_raw)]
    is_partial = any(one.num_values and not one.has_min_max for one in statistics)
    if not ends or (is_partial and not isinstance(leaf.kind, FLOAT_TYPES)):
        return None, None
    if isinstance(leaf.kind, types.DecimalType):
        numbers = [unscaled(end) or 0 if isinstance(end, bytes) else end for end in ends]
        return _decimal_bytes(min(numbers)), _decimal_bytes(max(numbers))
    least, most, length = min(ends[::2]), max(ends[1::2]), leaf.mode.length
    if isinstance(leaf.kind, types.StringType):
        text = truncate_upper_bound_text_string(most.decode(), length)
        return least.decode()[:length].encode(), None if text is None else text.encode()
    if isinstance(leaf.kind, types.BinaryType):
        return least[:length], truncate_upper_bound_binary_string(most, length)
    return to_bytes(leaf.kind, least), to_bytes(leaf.kind, most)


def _decimal_bytes(number: int) -> bytes:
    return number.to_bytes(bytes_required(number), "big", signed=True)
