"""Filters in the one form that every evaluator here takes.

A filter is a tree of `AllOf` and `AnyOf` over `Predicate`s, with no negation and no third truth value: each predicate
says outright whether null and NaN pass. So every filter has an exact complement, and "do all rows match?" is "can no
row match the complement?".
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, TypeAlias

import pyarrow as pa
from pyiceberg.types import IcebergType

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.expressions.values import FLOAT_TYPES, arrow_values, ordered_value


class Op(Enum):
    """What a predicate asks of values that are neither null nor NaN. Opposites have opposite signs."""

    ANY, NONE = 1, -1
    EQ, NE = 2, -2
    LT, GE = 3, -3
    LE, GT = 4, -4
    IN, NOT_IN = 5, -5
    STARTS_WITH, NOT_STARTS_WITH = 6, -6

    def __invert__(self) -> "Op":
        return Op(-self.value)


@dataclass(frozen=True, eq=False)
class Predicate:
    """A condition on one column. Its literals are values of the column's type."""

    field_id: int
    field_type: IcebergType
    op: Op
    literals: tuple[Any, ...] = ()
    null_passes: bool = False
    nan_passes: bool = False

    def __invert__(self) -> "Predicate":
        return self._complement

    @cached_property
    def ordered_literals(self) -> list[Any]:
        """The literals in ascending order, in the form that bounds have."""
        return sorted(map(ordered_value, self.literals))

    @cached_property
    def arrow_literals(self) -> pa.Array:
        """The literals in the form that rows have. A zero comes with both its signs, which Arrow's sets tell apart."""
        zeros = (0.0, -0.0) if isinstance(self.field_type, FLOAT_TYPES) and 0 in self.literals else ()
        return arrow_values([*self.literals, *zeros], self.field_type)

    @cached_property
    def _complement(self) -> "Predicate":
        return replace(self, op=~self.op, null_passes=not self.null_passes, nan_passes=not self.nan_passes)


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Filter", ...]

    def __invert__(self) -> "AnyOf":
        return AnyOf(tuple(~part for part in self.parts))


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Filter", ...]

    def __invert__(self) -> AllOf:
        return AllOf(tuple(~part for part in self.parts))


Filter: TypeAlias = Predicate | AllOf | AnyOf

EVERYTHING = AllOf(())
NOTHING = AnyOf(())


def all_of(parts: Iterable[Filter]) -> Filter:
    """Join filters with AND, dropping those that decide nothing."""
    flat = tuple(inner for part in parts for inner in terms(part))
    if NOTHING in flat:
        return NOTHING
    return flat[0] if len(flat) == 1 else AllOf(flat)


def any_of(parts: Iterable[Filter]) -> Filter:
    """Join filters with OR, dropping those that decide nothing."""
    flat = tuple(inner for part in parts for inner in _alternatives(part))
    if EVERYTHING in flat:
        return EVERYTHING
    return flat[0] if len(flat) == 1 else AnyOf(flat)


def terms(row_filter: Filter) -> tuple[Filter, ...]:
    """Return the operands of a filter's outermost AND."""
    return row_filter.parts if isinstance(row_filter, AllOf) else (row_filter,)


def _alternatives(row_filter: Filter) -> tuple[Filter, ...]:
    """Return the operands of a filter's outermost OR."""
    return row_filter.parts if isinstance(row_filter, AnyOf) else (row_filter,)


def leaves(row_filter: Filter) -> Iterator[Predicate]:
    if isinstance(row_filter, Predicate):
        yield row_filter
    else:
        for part in row_filter.parts:
            yield from leaves(part)


def filtered_fields(row_filter: Filter) -> dict[int, IcebergType]:
    """Return the type of each column that a filter looks at, by field id."""
    return {predicate.field_id: predicate.field_type for predicate in leaves(row_filter)}
