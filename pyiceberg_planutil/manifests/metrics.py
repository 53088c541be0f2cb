"""The statistics in manifests and manifest lists, trusted as far as real writers keep them true."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyiceberg.types import BinaryType, FixedType, IcebergType, StringType, UUIDType

from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.expressions.values import decode_bounds
from pyiceberg_planutil.io.casts import cast_primitive
from pyiceberg_planutil.manifests.table import TableView

METRICS = {
    "lower_bounds": pa.binary(),
    "upper_bounds": pa.binary(),
    "value_counts": pa.int64(),
    "null_value_counts": pa.int64(),
    "nan_value_counts": pa.int64(),
}

_ANY_ENDING = pa.scalar(b"\xff" * 64)


class MetricMaps:
    """One metric of some entries: for each, a map from field id to a count or a bound."""

    def __init__(self, maps: pa.Array | None, value_type: pa.DataType, rows: int) -> None:
        self._rows = rows
        if maps is None or maps.null_count == rows or not pa.types.is_list(maps.type):
            self._bounds, keys, values = np.zeros(rows + 1, np.int64), pa.nulls(0), pa.nulls(0)
        else:
            self._bounds = maps.offsets.to_numpy()
            pairs = dict(zip(maps.type.value_type.names, maps.values.flatten(), strict=True))
            keys, values = pairs["key"], pairs["value"]
        self._keys = _numbers(cast_primitive(keys, pa.int32()), -1)
        self._values = cast_primitive(values, value_type)

    @classmethod
    def of_counts(cls, maps: Sequence[Mapping[int, int] | None]) -> "MetricMaps":
        pairs = [list((counts or {}).items()) for counts in maps]
        pair_type = pa.struct({"key": pa.int32(), "value": pa.int64()})
        return cls(pa.array(pairs, pa.list_(pair_type)), pa.int64(), len(maps))

    def look_up(self, field_ids: Sequence[int]) -> list[pa.Array]:
        """Return a column of values for each of some ids, which ascend."""
        found = np.flatnonzero(np.isin(self._keys[: self._bounds[-1]], field_ids, kind="sort"))
        columns = np.searchsorted(field_ids, self._keys[found])
        rows = np.searchsorted(self._bounds, found, "right") - 1
        places = np.full((len(field_ids), self._rows), -1)  # where among all values each column's are, row by row
        places[columns, rows] = found
        values = self._values.take(pa.array(places.ravel(), mask=places.ravel() < 0))
        return [values.slice(number * self._rows, self._rows) for number in range(len(field_ids))]

    def share(self, field_ids: Collection[int]) -> NDArray[np.float64]:
        """Return the share of each map's total that some fields take, or 1 where there is no total."""
        sizes = np.maximum(_numbers(self._values, 0), 0)
        whole, selected = self._totals(sizes), self._totals(sizes * np.isin(self._keys, list(field_ids)))
        return np.where(whole > 0, selected / np.maximum(whole, 1), 1.0)

    def has_value_or_is_empty(self, wanted: Ints) -> Flags:
        """Tell whether each map is empty or holds its `wanted` value."""
        values, lengths = _numbers(self._values, -1), np.diff(self._bounds)
        if not len(values) or (values.take(self._bounds[:-1], mode="clip") == wanted).all():  # usually it is the first
            return np.ones(self._rows, np.bool_)
        matches = self._totals(values[: self._bounds[-1]] == np.repeat(wanted, lengths))
        flags: Flags = (matches > 0) | (lengths == 0)
        return flags

    def _totals(self, values: NDArray[np.generic]) -> Ints:
        return np.diff(np.concatenate([[0], values]).cumsum()[self._bounds])


def file_statistics(entries: pa.RecordBatch, field_id: int, field_type: IcebergType, truncation: int) -> Statistics:
    """Describe one column in each of the entries' files, from the columns named like `lower_bounds.7`."""
    lower, upper, values, nulls, nans = (entries[f"{name}.{field_id}"] for name in METRICS)
    value_counts, null_counts, nan_counts = (_numbers(counts, -1) for counts in (values, nulls, nans))
    nulls_and_nans = np.maximum(null_counts, 0) + np.maximum(nan_counts, 0)
    # Some writers count neither as values nor as nulls the rows in which a struct around the column is null.
    # Others count no null as a value, so that both counts can be equal by chance.
    is_partial = (value_counts >= 0) & (value_counts != entries["record_count"].to_numpy())
    only_nulls_and_nans = (value_counts == nulls_and_nans) & (nulls_and_nans > 0) & ~is_partial
    only_nulls = (value_counts == null_counts) & (null_counts > 0) & ~is_partial
    has_bounds = pc.or_(lower.is_valid(), upper.is_valid())
    statistics = Statistics(
        lower,
        upper,
        may_have_values=pc.or_(pa.array(~only_nulls_and_nans), has_bounds),
        may_have_nulls=pa.array((null_counts != 0) | is_partial),
        may_have_nans=pa.array((nan_counts != 0) & ~only_nulls),
    )
    has_one_row_group: pa.Array | bool = False
    if isinstance(field_type, UUIDType):  # no other type needs to know
        has_one_row_group = pc.equal(pc.list_value_length(entries["split_offsets"]), 1).fill_null(False)
    return _with_trusted_bounds(statistics, field_type, truncation, one_order=has_one_row_group)


def summary_statistics(summaries: Mapping[str, pa.Array], field_type: IcebergType, table: TableView) -> Statistics:
    """Describe one partition field in each of some manifests. Bounds may be absent although there are values."""
    count = len(next(iter(summaries.values())))

    def column(name: str, arrow_type: pa.DataType) -> pa.Array:
        return cast_primitive(summaries.get(name, pa.nulls(count)), arrow_type)

    statistics = Statistics(
        column("lower_bound", pa.binary()),
        column("upper_bound", pa.binary()),
        may_have_values=pa.repeat(True, count),
        may_have_nulls=pc.or_(column("contains_null", pa.bool_()).fill_null(True), table.has_imported_files),
        may_have_nans=column("contains_nan", pa.bool_()).fill_null(True),
    )
    return _with_trusted_bounds(statistics, field_type, table.shortest_truncation, one_order=True)


def with_any_ending(upper: pa.Array, truncation: int) -> pa.Array:
    """Raise the upper bounds that may have been cut. Some writers cut them without rounding them up."""
    lengths = pc.binary_length(upper)
    may_be_cut = pc.or_(pc.greater_equal(lengths, truncation), pc.equal(lengths, 0))
    if not may_be_cut.true_count:
        return upper
    return pc.if_else(may_be_cut, pc.binary_join_element_wise(upper, _ANY_ENDING, b""), upper)


def _with_trusted_bounds(
    serialized: Statistics, field_type: IcebergType, truncation: int, one_order: pa.Array | bool
) -> Statistics:
    lower, upper = (decode_bounds(bound, field_type) for bound in (serialized.lower, serialized.upper))
    if isinstance(field_type, StringType | BinaryType | FixedType):
        upper = with_any_ending(upper, truncation)
    elif isinstance(field_type, UUIDType):
        lower, upper = _in_either_order(lower, upper, one_order)
    return replace(serialized, lower=lower, upper=upper).without_impossible_bounds()


def _in_either_order(lower: pa.Array, upper: pa.Array, one_order: pa.Array | bool) -> tuple[pa.Array, pa.Array]:
    """Keep only the UUID bounds that hold whichever order their writer used.

    The spec orders UUIDs as unsigned bytes; Java compares two signed halves. Across a Parquet file's row groups it
    even mixes the two, which leaves `one_order` false: then only a lower bound below 0x80 and an upper one above
    it are sure.
    """
    lower, upper = (pc.if_else(pc.equal(pc.binary_length(bound), 16), bound, None) for bound in (lower, upper))
    sign = pa.scalar(b"\x80")
    ordered = pc.and_(pc.less_equal(lower, upper).fill_null(False), one_order)
    lower_prefix, upper_prefix = pc.binary_slice(lower, 0, 8), pc.binary_slice(upper, 0, 8)
    second_half_is_sure = pc.and_(ordered, pc.equal(lower_prefix, upper_prefix))
    lower = pc.if_else(second_half_is_sure, lower, lower_prefix)
    upper = pc.if_else(second_half_is_sure, upper, pc.binary_join_element_wise(upper_prefix, b"\xff" * 8, b""))
    return (
        pc.if_else(pc.or_(ordered, pc.less(lower, sign)), lower, None),
        pc.if_else(pc.or_(ordered, pc.greater_equal(upper, sign)), upper, None),
    )


def _numbers(array: pa.Array, for_null: int) -> Ints:
    numbers: Ints = (array.fill_null(for_null) if array.null_count else array).to_numpy()
    return numbers
