"""The metrics of a new Parquet file: from its footer, and from its rows where the footer does not tell.

pyiceberg's own count no NaNs, fail on dates past the year 9999, and overlook a row group whose strings were too long
for Parquet to keep their bounds.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import MetricModeTypes, MetricsMode, match_metrics_mode
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import SortOrder
from pyiceberg.utils.decimal import bytes_required
from pyiceberg.utils.truncate import truncate_upper_bound_binary_string, truncate_upper_bound_text_string

from pyiceberg_planutil.expressions.values import FLOAT_TYPES, unscaled
from pyiceberg_planutil.io.casts import storage

logger = logging.getLogger(__name__)

Bounds: TypeAlias = tuple[bytes | None, bytes | None]
Places: TypeAlias = tuple[int, ...] | None
"""Where a column is among the top-level ones and in their structs. None in a list or a map, where it has no metrics."""

_MODES = "write.metadata.metrics"
_DEFAULT_MODE = match_metrics_mode("truncate(16)")
_NO_METRICS = match_metrics_mode("none")
_MOST_INFERRED = 100
_WITHOUT_BOUNDS = (MetricModeTypes.NONE, MetricModeTypes.COUNTS)
_SIGN_BIT = 2**63


class Leaf(NamedTuple):
    """A column of a Parquet file."""

    field_id: int
    kind: types.PrimitiveType
    name: str
    """Its full name in the table."""
    places: Places
    mode: MetricsMode

    @property
    def is_uuid(self) -> bool:
        return isinstance(self.kind, types.UUIDType)

    def values(self, rows: pa.Table) -> pa.ChunkedArray:
        assert self.places is not None
        first, *inner = self.places
        return pc.struct_field(rows[first], inner) if inner else rows[first]


def leaves_of(stored: Schema, schema: Schema, properties: Mapping[str, str], order: SortOrder) -> list[Leaf]:
    """Return the columns of a file's schema in Parquet's order, each with the metrics that the table asks for."""
    found = list(_primitives(stored.fields, ()))
    top_level_first = sorted(found, key=lambda leaf: len(leaf[1] or ()) != 1)
    most_inferred = int(properties.get(f"{_MODES}.max-inferred-column-defaults", _MOST_INFERRED))
    inferred = {
        field.field_id for field, _ in top_level_first[: _MOST_INFERRED if most_inferred < 0 else most_inferred]
    }
    sorted_by = {field.source_id for field in order.fields if field.transform.preserves_order}
    default = _mode(properties, "default", _DEFAULT_MODE)

    def mode_of(field_id: int, name: str) -> MetricsMode:
        mode = default or (_DEFAULT_MODE if field_id in inferred else _NO_METRICS)
        if own := _mode(properties, f"column.{name}", mode):
            return own
        return _DEFAULT_MODE if field_id in sorted_by and mode.type in _WITHOUT_BOUNDS else mode

    leaves = []
    for field, places in found:
        name = schema.find_column_name(field.field_id) or field.name
        mode = _NO_METRICS if places is None else mode_of(field.field_id, name)
        leaves.append(Leaf(field.field_id, cast(types.PrimitiveType, field.field_type), name, places, mode))
    return leaves


def _mode(properties: Mapping[str, str], name: str, fallback: MetricsMode) -> MetricsMode | None:
    """Return the mode that a property gives, if it is set. As in Java, an unknown mode stops no write."""
    key = f"{_MODES}.{name}"
    if key not in properties:
        return None
    try:
        return match_metrics_mode(properties[key])
    except ValueError:
        logger.warning("The table property %s is ignored, as it is no metrics mode: %r", key, properties[key])
        return fallback


class FileMetrics:
    """Gathers the metrics of one file as its row groups are written."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self._leaves = leaves
        self._nans: Counter[int] = Counter()
        self._uuid_nulls: Counter[int] = Counter()
        self._uuid_ends: defaultdict[int, list[bytes]] = defaultdict(list)

    def add(self, rows: pa.Table) -> None:
        """Note what the footer will lack: it counts no NaNs, and is given no statistics of UUIDs."""
        for leaf in self._leaves:
            if leaf.mode.type == MetricModeTypes.NONE:
                continue
            if isinstance(leaf.kind, FLOAT_TYPES):
                self._nans[leaf.field_id] += pc.sum(pc.is_nan(leaf.values(rows)), min_count=0).as_py()
            elif leaf.is_uuid:
                uuids = storage(leaf.values(rows).combine_chunks())
                self._uuid_nulls[leaf.field_id] += uuids.null_count
                self._uuid_ends[leaf.field_id] += filter(None, pc.min_max(uuids).as_py().values())

    def of_file(self, footer: pq.FileMetaData) -> dict[str, Any]:
        """Return the fields of a `DataFile` that describe its rows."""
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        sizes, values, nulls, lower, upper = {}, {}, {}, {}, {}
        for position, leaf in enumerate(self._leaves):
            chunks = [group.column(position) for group in groups]
            sizes[leaf.field_id] = sum(chunk.total_compressed_size for chunk in chunks)
            if leaf.mode.type != MetricModeTypes.NONE:
                values[leaf.field_id] = footer.num_rows
                nulls[leaf.field_id], bounds = self._nulls_and_bounds(leaf, [chunk.statistics for chunk in chunks])
                if leaf.mode.type != MetricModeTypes.COUNTS:
                    lower[leaf.field_id], upper[leaf.field_id] = bounds
        first_chunks = [group.column(0) for group in groups]
        return {
            "record_count": footer.num_rows,
            "split_offsets": [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in first_chunks],
            "column_sizes": sizes,
            "value_counts": values,
            "null_value_counts": _known(nulls),
            "nan_value_counts": dict(self._nans),
            "lower_bounds": _known(lower),
            "upper_bounds": _known(upper),
        }

    def _nulls_and_bounds(self, leaf: Leaf, statistics: Sequence[pq.Statistics | None]) -> tuple[int | None, Bounds]:
        if leaf.is_uuid:
            ends = self._uuid_ends[leaf.field_id]
            return self._uuid_nulls[leaf.field_id], uuid_bounds(min(ends), max(ends)) if ends else (None, None)
        counted = [one for one in statistics if one is not None and one.has_null_count]
        if len(counted) < len(statistics):
            return None, (None, None)
        return sum(one.null_count for one in counted), _bounds(leaf, counted)


def uuid_bounds(least: bytes, most: bytes) -> Bounds:
    """Return bounds for the UUIDs in a range of bytes that also hold for Java, which compares two signed halves.

    >>> [bound and bound.hex()[:18] for bound in uuid_bounds(b"\\1" * 16, b"\\2" * 16)]
    ['010101010101010001', '020202020202020302']
    >>> uuid_bounds(b"\\x10" * 16, b"\\xf0" * 16)
    (None, None)
    """
    if least[:8] == most[:8] and (least[8] < 0x80) == (most[8] < 0x80):
        return least, most
    # The second halves may be in either order, so the bounds step past the first halves.
    below, above = int.from_bytes(least[:8], "big") - 1, int.from_bytes(most[:8], "big") + 1
    if below // _SIGN_BIT != above // _SIGN_BIT:
        return None, None
    return below.to_bytes(8, "big") + least[8:], above.to_bytes(8, "big") + most[8:]


def _known(by_field_id: Mapping[int, Any]) -> dict[int, Any]:
    return {field_id: value for field_id, value in by_field_id.items() if value is not None}


def _primitives(fields: Sequence[types.NestedField], outer: Places) -> Iterator[tuple[types.NestedField, Places]]:
    for position, field in enumerate(fields):
        places = None if outer is None else (*outer, position)
        match kind := field.field_type:
            case types.StructType():
                yield from _primitives(kind.fields, places)
            case types.ListType():
                yield from _primitives([kind.element_field], None)
            case types.MapType():
                yield from _primitives([kind.key_field, kind.value_field], None)
            case types.UnknownType():
                yield field, None
            case _:
                yield field, places


def _bounds(leaf: Leaf, statistics: Sequence[pq.Statistics]) -> Bounds:
    """A row group has no bounds if it holds only nulls and NaNs, or if they were too long to keep."""
    bounded = [one for one in statistics if one.has_min_max]
    lacks_some = any(one.num_values and not one.has_min_max for one in statistics)
    if not bounded or (lacks_some and not isinstance(leaf.kind, FLOAT_TYPES)):
        return None, None
    if isinstance(leaf.kind, types.GeometryType | types.GeographyType):  # whose bounds are points, not bytes
        return None, None
    lows, highs = [one.min_raw for one in bounded], [one.max_raw for one in bounded]
    if isinstance(leaf.kind, types.DecimalType):
        return _decimal_bytes(min(map(_unscaled, lows))), _decimal_bytes(max(map(_unscaled, highs)))
    least, most, length = min(lows), max(highs), leaf.mode.length
    if isinstance(leaf.kind, types.StringType):
        return _text_bounds(least, most, length)
    if isinstance(leaf.kind, types.BinaryType):
        return least[:length], truncate_upper_bound_binary_string(most, length)
    return to_bytes(leaf.kind, least), to_bytes(leaf.kind, most)


def _text_bounds(least: bytes, most: bytes, length: int | None) -> Bounds:
    with suppress(UnicodeError):  # The text is not UTF-8, or rounding it up gives a surrogate.
        upper = truncate_upper_bound_text_string(most.decode(), length)
        return least.decode()[:length].encode(), None if upper is None else upper.encode()
    return None, None


def _unscaled(decimal: bytes | int) -> int:
    return decimal if isinstance(decimal, int) else unscaled(decimal) or 0


def _decimal_bytes(number: int) -> bytes:
    return number.to_bytes(bytes_required(number), "big", signed=True)
