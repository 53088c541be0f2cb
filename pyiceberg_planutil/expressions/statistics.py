"""The one evaluator of filters over statistics. It prunes manifests, files and row groups alike."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.types import IcebergType

from pyiceberg_planutil.expressions.predicates import AllOf, Filter, Op, Predicate
from pyiceberg_planutil.expressions.values import FLOAT_TYPES, ordered_array, ordered_type


@dataclass(frozen=True)
class Statistics:
    """What is known of one column in each of several containers of rows.

    Bounds have the column's ordered type and are null where unknown. The flags are never null.
    """

    lower: pa.Array
    upper: pa.Array
    may_have_values: pa.Array  # other than null and NaN
    may_have_nulls: pa.Array
    may_have_nans: pa.Array

    @classmethod
    def of_constants(cls, values: pa.Array, iceberg_type: IcebergType) -> "Statistics":
        """Describe containers in which the column has a single value."""
        values = ordered_array(values, iceberg_type)
        nans = pc.is_nan(values).fill_null(False) if isinstance(iceberg_type, FLOAT_TYPES) else _all(False, len(values))
        return cls(values, values, pc.and_not(values.is_valid(), nans), values.is_null(), nans)

    def take(self, containers: pa.Array) -> "Statistics":
        return Statistics(*(column.take(containers) for column in vars(self).values()))

    def without_impossible_bounds(self) -> "Statistics":
        """Forget both bounds where the lower is above the upper, or either is NaN."""
        is_possible = pc.less_equal(self.lower, self.upper)
        if pa.types.is_floating(self.lower.type):
            is_possible = pc.and_not_kleene(is_possible, pc.or_kleene(pc.is_nan(self.lower), pc.is_nan(self.upper)))
        if not is_possible.false_count:
            return self
        lower, upper = (pc.if_else(is_possible.fill_null(True), bound, None) for bound in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper)


def may_match(row_filter: Filter, columns: Mapping[int, Statistics], count: int) -> pa.Array:
    """Tell which of `count` containers may hold a row that passes. A column without statistics may hold anything."""
    if isinstance(row_filter, Predicate):
        statistics = columns.get(row_filter.field_id)
        return _all(True, count) if statistics is None else _predicate_may_match(row_filter, statistics)
    if not row_filter.parts:
        return _all(isinstance(row_filter, AllOf), count)
    join = pc.and_ if isinstance(row_filter, AllOf) else pc.or_
    return reduce(join, (may_match(part, columns, count) for part in row_filter.parts))


def _predicate_may_match(predicate: Predicate, column: Statistics) -> pa.Array:
    if predicate.op is Op.NONE:
        result = _all(False, len(column.may_have_values))
    elif predicate.op is Op.ANY:
        result = column.may_have_values
    else:
        within_bounds = _range_may_match(predicate, column.lower, column.upper).fill_null(True)
        result = pc.and_(column.may_have_values, within_bounds)
    if predicate.null_passes:
        result = pc.or_(result, column.may_have_nulls)
    if predicate.nan_passes and isinstance(predicate.field_type, FLOAT_TYPES):
        result = pc.or_(result, column.may_have_nans)
    return result


def _range_may_match(predicate: Predicate, lower: pa.Array, upper: pa.Array) -> pa.Array:
    """Tell whether a value between the bounds can pass; null where the bounds do not say."""
    literals = predicate.ordered_literals
    arrow_type = ordered_type(predicate.field_type)
    if predicate.op is Op.IN:
        return _holds_any(literals, lower, upper)
    if predicate.op is Op.NOT_IN:
        excluded = pc.is_in(lower, ordered_array(predicate.arrow_literals, predicate.field_type))
        return pc.invert(pc.and_(pc.equal(lower, upper), excluded))

    literal = pa.scalar(literals[0], arrow_type)
    if predicate.op in (Op.STARTS_WITH, Op.NOT_STARTS_WITH):
        lower, upper = (pc.binary_slice(bound, 0, len(literals[0])) for bound in (lower, upper))
    match predicate.op:
        case Op.LT:
            return pc.less(lower, literal)
        case Op.LE:
            return pc.less_equal(lower, literal)
        case Op.GT:
            return pc.greater(upper, literal)
        case Op.GE:
            return pc.greater_equal(upper, literal)
        case Op.EQ | Op.STARTS_WITH:
            return pc.and_kleene(pc.less_equal(lower, literal), pc.greater_equal(upper, literal))
        case _:  # NE and NOT_STARTS_WITH fail only where both bounds are the literal
            return pc.or_kleene(pc.not_equal(lower, literal), pc.not_equal(upper, literal))


def _holds_any(literals: list[Any], lower: pa.Array, upper: pa.Array) -> pa.Array:
    """Tell whether any of some sorted literals lies between the bounds. Only bounds that overlap them are searched."""
    if not literals:
        return _all(False, len(lower))
    least, greatest = pa.array([literals[0], literals[-1]], lower.type)
    overlaps = pc.and_kleene(pc.less_equal(lower, greatest), pc.greater_equal(upper, least)).fill_null(True)
    lows, highs = lower.fill_null(least).filter(overlaps), upper.fill_null(greatest).filter(overlaps)
    bounds = zip(lows.to_pylist(), highs.to_pylist(), strict=True)
    holds = pa.array([literals[bisect_left(literals, low)] <= high for low, high in bounds], pa.bool_())
    return pc.replace_with_mask(overlaps, overlaps, holds)


def _all(value: bool, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(value, pa.bool_()), count)
