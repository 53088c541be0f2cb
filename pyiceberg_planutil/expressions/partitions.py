"""Filters on rows turned into filters on partition values."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.transforms import BucketTransform, IdentityTransform, TimeTransform, TruncateTransform
from pyiceberg.types import IcebergType, IntegerType, LongType
from pyiceberg.utils.decimal import decimal_to_unscaled, unscaled_to_decimal

from pyiceberg_planutil.expressions.predicates import EVERYTHING, AllOf, Filter, Op, Predicate, all_of, any_of
from pyiceberg_planutil.expressions.values import MOST_DIGITS

_BITS: dict[IcebergType, tuple[int, ...]] = {IntegerType(): (32,), LongType(): (32, 64)}
"""The sizes in which a column's values may have been written: a long may have been promoted from an int."""


def on_partitions(row_filter: Filter, spec: PartitionSpec) -> Filter:
    """Return a filter, by partition field id, that passes every partition that can hold a matching row."""
    if isinstance(row_filter, Predicate):
        return all_of(_project(row_filter, field) for field in spec.fields_by_source_id(row_filter.field_id))
    join = all_of if isinstance(row_filter, AllOf) else any_of
    return join(on_partitions(part, spec) for part in row_filter.parts)


def _project(predicate: Predicate, field: PartitionField) -> Filter:
    transform = field.transform
    if isinstance(transform, IdentityTransform):
        return replace(predicate, field_id=field.field_id)
    known = isinstance(transform, BucketTransform | TruncateTransform | TimeTransform)
    if not known or not transform.can_transform(predicate.field_type):
        return EVERYTHING  # a void field says nothing about the rows

    op, literals = _loosen(predicate, transform)
    try:
        literals = tuple(set(map(transform.transform(predicate.field_type), literals)))
    except (OverflowError, ValueError):  # a date that Python's calendar does not reach
        op, literals = Op.ANY, ()
    if isinstance(transform, TimeTransform):
        op, literals = _with_late_partitions(op, literals)
    if isinstance(transform, TruncateTransform) and any(_is_out_of_range(v, predicate.field_type) for v in literals):
        op, literals = Op.ANY, ()
    result_type = transform.result_type(predicate.field_type)
    projected = Predicate(field.field_id, result_type, op, literals, predicate.null_passes)
    if isinstance(transform, TruncateTransform):
        return any_of([projected, *_wrapped_partitions(projected, transform.width)])
    return projected


def _with_late_partitions(op: Op, literals: tuple[int, ...]) -> tuple[Op, tuple[int, ...]]:
    """Before 1970, some writers (old Java, and pyiceberg in a day's last second) put rows one partition late."""
    late = tuple(value + 1 for value in literals if value < 0)
    if late and op is Op.LE:
        return op, late
    if late and op in (Op.EQ, Op.IN):
        return Op.IN, literals + late
    return op, literals


def _wrapped_partitions(projected: Predicate, width: int) -> Iterator[Predicate]:
    """Java's truncation of the least integers overflows to a large value. Yield that if they may pass."""
    for bits in _BITS.get(projected.field_type, ()):
        least = -(2 ** (bits - 1))
        truncated = least - least % width
        if projected.op is Op.LE:
            passes = truncated <= projected.literals[0]
        else:
            passes = projected.op in (Op.EQ, Op.IN) and truncated in projected.literals
        if passes and truncated < least:
            yield replace(projected, op=Op.EQ, literals=(truncated + 2**bits,))


def _loosen(predicate: Predicate, transform: Any) -> tuple[Op, tuple[Any, ...]]:
    """Return a condition that every passing value meets and that still holds once both sides are transformed."""
    op, literals = predicate.op, predicate.literals
    if op in (Op.NONE, Op.EQ, Op.IN):
        return op, literals
    if isinstance(transform, BucketTransform):
        return Op.ANY, ()
    match op:
        case Op.LE | Op.GE | Op.STARTS_WITH:
            return op, literals
        case Op.LT:
            return Op.LE, (_neighbour(literals[0], -1),)
        case Op.GT:
            return Op.GE, (_neighbour(literals[0], +1),)
        case Op.NOT_STARTS_WITH if len(literals[0]) <= transform.width:
            return op, literals
    return Op.ANY, ()


def _neighbour(value: Any, step: int) -> Any:
    """Return the next value in one direction, or the value itself if its type has no next one."""
    if isinstance(value, Decimal):
        scale = -int(value.as_tuple().exponent)
        return unscaled_to_decimal(decimal_to_unscaled(value) + step, scale)
    has_next = isinstance(value, int) and LongType.min <= value + step <= LongType.max
    return value + step if has_next else value


def _is_out_of_range(truncated: Any, field_type: IcebergType) -> bool:
    """Tell whether truncation left the type's range, where writers disagree on the result."""
    if isinstance(field_type, IntegerType | LongType):
        return bool(truncated < field_type.min)
    return isinstance(truncated, Decimal) and abs(decimal_to_unscaled(truncated)) >= 10**MOST_DIGITS
