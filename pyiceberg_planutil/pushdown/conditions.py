"""Filters that keep every row that an engine's condition might keep.

The engine still applies its own condition, so a translation may pass too many rows but never too few. That must
survive negation, so a condition is translated twice: for the rows where it may be true, and where it may be false.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Context
from math import isnan
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types
from pyiceberg.expressions.literals import Literal, literal
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, StringType, StructType

from pyiceberg_planutil.expressions.binding import compare, is_nan, is_null, negate
from pyiceberg_planutil.expressions.literals import neighbours
from pyiceberg_planutil.expressions.predicates import EVERYTHING, NOTHING, Filter, Op, Predicate, all_of, any_of
from pyiceberg_planutil.expressions.values import FLOAT_TYPES
from pyiceberg_planutil.reader.selection import METADATA_COLUMNS

MIRRORED = {Op.EQ: Op.EQ, Op.NE: Op.NE, Op.LT: Op.GT, Op.LE: Op.GE, Op.GT: Op.LT, Op.GE: Op.LE}
"""What each comparison becomes when its sides change places."""

_WHOLE_DOUBLES = 2**53  # below it, a double holds every integer
_DOUBLE_DIGITS = 15
_EXACT = Context(prec=100)  # rounds no decimal that a column can hold
_LARGE = {pa.string().id: pa.large_string(), pa.binary().id: pa.large_binary()}


@dataclass(frozen=True)
class Condition:
    may_be_true: Filter
    may_be_false: Filter

    @classmethod
    def exactly(cls, predicate: Predicate) -> "Condition":
        return cls(predicate, negate(predicate))

    def __invert__(self) -> "Condition":
        return Condition(self.may_be_false, self.may_be_true)

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(all_of([self.may_be_true, other.may_be_true]), any_of([self.may_be_false, other.may_be_false]))

    def __or__(self, other: "Condition") -> "Condition":
        return ~(~self & ~other)


UNKNOWN = Condition(EVERYTHING, EVERYTHING)
"""The translation of whatever has no better one."""


class Column(NamedTuple):
    """A column of the table that an engine's expression names."""

    field: NestedField

    @classmethod
    def of(cls, parent: Schema | StructType, name: object) -> "Column | None":
        """Return the named field of a schema or a struct. A metadata column cannot prune, so it is not found."""
        for field in parent.fields:
            if field.name == name and field not in METADATA_COLUMNS:
                return cls(field)
        return None

    def child(self, name: object) -> "Column | None":
        return Column.of(kind, name) if isinstance(kind := self.field.field_type, StructType) else None

    def is_null(self) -> Condition:
        return Condition.exactly(is_null(self.field))

    def is_true(self) -> Condition:
        return self.compare(Op.EQ, pa.scalar(True))

    def is_nan(self) -> Condition:
        return Condition.exactly(is_nan(self.field)) if isinstance(self.field.field_type, FLOAT_TYPES) else UNKNOWN

    def starts_with(self, prefix: object) -> Condition:
        if not isinstance(prefix, str) or not isinstance(self.field.field_type, StringType):
            return UNKNOWN
        return Condition.exactly(compare(self.field, Op.STARTS_WITH, [literal(prefix)]))

    def compare(self, op: Op, value: pa.Scalar, nan_is_ordered: bool = False) -> Condition:
        """Translate `column op value`. `nan_is_ordered` says that the engine sorts NaNs among the numbers."""
        if (constant := _literal(self._arrow_type, value)) is None:
            return UNKNOWN
        if not isinstance(self.field.field_type, FLOAT_TYPES):
            return Condition.exactly(compare(self.field, op, [constant]))
        if op is Op.NE:
            return ~self.compare(Op.EQ, value)
        may_be_true = replace(self._may_hold(op, constant), nan_passes=nan_is_ordered and op is not Op.EQ)
        may_be_false = replace(self._may_hold(~op, constant), nan_passes=True)
        return Condition(may_be_true, may_be_false)

    def is_in(self, values: Iterable[pa.Scalar]) -> Condition:
        """Translate a test for membership, in which a null may or may not equal a null."""
        arrow_type = self._arrow_type
        constants = []
        nulls: Filter = NOTHING
        for value in values:
            if not value.is_valid:
                nulls = is_null(self.field)
            elif (constant := _literal(arrow_type, value)) is None:
                return UNKNOWN
            else:
                constants.append(constant)
        if isinstance(self.field.field_type, FLOAT_TYPES):
            near = (literal(value) for constant in constants for value in neighbours(constant, self.field))
            return Condition(any_of([compare(self.field, Op.IN, near), nulls]), EVERYTHING)
        is_member = compare(self.field, Op.IN, constants)
        return Condition(any_of([is_member, nulls]), ~is_member)

    @property
    def _arrow_type(self) -> pa.DataType:
        return schema_to_pyarrow(self.field.field_type)

    def _may_hold(self, op: Op, constant: Literal[Any]) -> Predicate:
        """Compare floats. An engine may round the constant to the column's type, and may tell the two zeros apart."""
        below, above = neighbours(constant, self.field)
        if below == above and below != 0:
            return compare(self.field, op, [constant])
        if op is Op.NE:
            return negate(is_null(self.field))
        if op is Op.EQ:
            return compare(self.field, Op.IN, [literal(below), literal(above)])
        if op in (Op.LT, Op.LE):
            return compare(self.field, Op.LE, [literal(above)])
        return compare(self.field, Op.GE, [literal(below)])


def _literal(column: pa.DataType, value: pa.Scalar) -> Literal[Any] | None:
    """Return a constant as a literal, or None if an engine might cast it, or the column, to another value.

    >>> [_literal(pa.int64(), pa.scalar(value)) for value in (2, 2.0, 2.5, "2")]
    [LongLiteral(2), DoubleLiteral(2.0), None, None]
    """
    kind = value.type
    if not value.is_valid or types.is_nested(column):
        return None
    is_number = types.is_signed_integer(kind) or types.is_float64(kind)
    if types.is_integer(column) and is_number:
        is_safe = types.is_integer(kind) or (value.as_py().is_integer() and abs(value.as_py()) < _WHOLE_DOUBLES)
    elif types.is_floating(column):
        is_safe = (is_number or types.is_float32(kind)) and not isnan(value.as_py())
    elif types.is_decimal(column) and types.is_decimal(kind):
        unscaled = value.as_py().scaleb(column.scale, _EXACT)
        is_safe = unscaled == unscaled.to_integral_value()
    elif types.is_decimal(column):
        is_safe = types.is_signed_integer(kind) and column.precision <= _DOUBLE_DIGITS
    elif types.is_timestamp(column) and types.is_timestamp(kind):
        is_safe = column.unit == kind.unit == "us" and (column.tz is None) == (kind.tz is None)
    else:
        is_safe = column == _LARGE.get(kind.id, kind)
    return literal(value.as_py()) if is_safe else None
