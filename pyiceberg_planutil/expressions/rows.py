"""Filters applied to rows."""

from collections.abc import Callable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil.expressions.predicates import AllOf, Filter, Op, Predicate

_COMPARISONS = {
    Op.EQ: pc.equal,
    Op.NE: pc.not_equal,
    Op.LT: pc.less,
    Op.LE: pc.less_equal,
    Op.GT: pc.greater,
    Op.GE: pc.greater_equal,
}


def matches(row_filter: Filter, column: Callable[[int], pa.Array], count: int) -> pa.Array:
    """Tell which of `count` rows pass. `column` gives the values of a field id."""
    if isinstance(row_filter, Predicate):
        return _passes(row_filter, column(row_filter.field_id))
    if not row_filter.parts:
        return pa.repeat(isinstance(row_filter, AllOf), count)
    join = pc.and_ if isinstance(row_filter, AllOf) else pc.or_
    return reduce(join, (matches(part, column, count) for part in row_filter.parts))


def _passes(predicate: Predicate, values: pa.Array) -> pa.Array:
    if isinstance(values, pa.DictionaryArray):
        return _passes(predicate, values.dictionary).take(values.indices).fill_null(predicate.null_passes)
    result = _ordinary_values_pass(predicate, values)
    if pa.types.is_floating(values.type):
        nans = pc.is_nan(values)
        result = pc.or_(result, nans) if predicate.nan_passes else pc.and_not(result, nans)
    return pc.if_else(values.is_valid(), result, predicate.null_passes) if values.null_count else result


def _ordinary_values_pass(predicate: Predicate, values: pa.Array) -> pa.Array:
    match predicate.op:
        case Op.ANY | Op.NONE:
            return pa.repeat(predicate.op is Op.ANY, len(values))
        case Op.IN:
            return pc.is_in(values, predicate.arrow_literals)
        case Op.STARTS_WITH:
            return pc.starts_with(values, predicate.literals[0])
        case Op.NOT_IN | Op.NOT_STARTS_WITH:
            return pc.invert(_ordinary_values_pass(~predicate, values))
    return _COMPARISONS[predicate.op](values, predicate.arrow_literals[0])
