"""Polars' expressions as Iceberg filters. Polars puts NaN above all numbers.

Polars shows an expression's operands but not its operation. So each known operation is built again on those operands,
and compared with the expression.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import polars as pl
import pyarrow as pa
from pyiceberg.schema import Schema

from pyiceberg_planutil.expressions.predicates import Op
from pyiceberg_planutil.pushdown.conditions import MIRRORED, UNKNOWN, Column, Condition

_COMPARISONS = {
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
}
_BETWEEN = {"both": (Op.GE, Op.LE), "left": (Op.GE, Op.LT), "right": (Op.GT, Op.LE), "none": (Op.GT, Op.LT)}


def translate(expr: pl.Expr, schema: Schema) -> Condition:
    if column := _column(expr, schema):
        return column.is_true()
    operands = expr.meta.pop()[::-1]

    def is_made_by(operation: Callable[..., pl.Expr], *more: Any) -> bool:
        return expr.meta.eq(operation(*operands, *more))

    match operands:
        case [operand] if is_made_by(pl.Expr.not_):
            return ~translate(operand, schema)
        case [operand] if column := _column(operand, schema):
            if is_made_by(pl.Expr.is_null):
                return column.is_null()
            if is_made_by(pl.Expr.is_not_null):
                return ~column.is_null()
            if is_made_by(pl.Expr.is_nan):
                return column.is_nan()
        case [left, right] if is_made_by(operator.and_):
            return translate(left, schema) & translate(right, schema)
        case [left, right] if is_made_by(operator.or_):
            return translate(left, schema) | translate(right, schema)
        case [left, right]:
            for op, comparison in _COMPARISONS.items():
                if is_made_by(comparison):
                    return _compare(op, left, right, schema)
            if (column := _column(left, schema)) and (constant := _constant(right)) is not None:
                if isinstance(constant, pa.ListScalar) and constant.is_valid and is_made_by(pl.Expr.is_in):
                    return column.is_in(constant.values)
                if is_made_by(lambda text, prefix: text.str.starts_with(prefix)):
                    return column.starts_with(constant.as_py())
        case [operand, lower, upper]:
            for closed, (above, below) in _BETWEEN.items():
                if is_made_by(pl.Expr.is_between, closed):
                    return _compare(above, operand, lower, schema) & _compare(below, operand, upper, schema)
    return UNKNOWN


def _compare(op: Op, left: pl.Expr, right: pl.Expr, schema: Schema) -> Condition:
    if left.meta.is_literal():
        op, left, right = MIRRORED[op], right, left
    if (column := _column(left, schema)) and (constant := _constant(right)) is not None:
        return column.compare(op, constant, nan_is_ordered=True)
    return UNKNOWN


def _column(expr: pl.Expr, schema: Schema) -> Column | None:
    name = expr.meta.output_name(raise_if_undetermined=False)
    if expr.meta.is_column():
        return Column.of(schema, name)
    match expr.meta.pop():
        case [operand] if name is not None and expr.meta.eq(operand.struct.field(name)):
            struct = _column(operand, schema)
            return struct.child(name) if struct else None
    return None


def _constant(expr: pl.Expr) -> pa.Scalar | None:
    with suppress(pa.ArrowException):  # Arrow has no integers of 128 bits
        if expr.meta.is_literal() and len(values := pl.select(expr).to_series()) == 1:
            return values.to_arrow()[0]
    return None
