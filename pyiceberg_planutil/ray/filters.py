"""Ray Data's expressions as Iceberg filters. Ray evaluates them with Arrow's kernels."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema
from ray.data.expressions import (
    AliasExpr,
    BinaryExpr,
    ColumnExpr,
    Expr,
    LiteralExpr,
    Operation,
    PyArrowComputeUDFExpr,
    UDFExpr,
    UnaryExpr,
)

from pyiceberg_planutil.expressions.predicates import Op
from pyiceberg_planutil.pushdown.conditions import MIRRORED, UNKNOWN, Column, Condition

_COMPARISONS: dict[Operation, Op] = {
    Operation.EQ: Op.EQ,
    Operation.NE: Op.NE,
    Operation.LT: Op.LT,
    Operation.LE: Op.LE,
    Operation.GT: Op.GT,
    Operation.GE: Op.GE,
}


def translate(expr: Expr, schema: Schema) -> Condition:
    match expr:
        case UnaryExpr(op=Operation.NOT):
            return ~translate(expr.operand, schema)
        case BinaryExpr(op=Operation.AND):
            return translate(expr.left, schema) & translate(expr.right, schema)
        case BinaryExpr(op=Operation.OR):
            return translate(expr.left, schema) | translate(expr.right, schema)
        case BinaryExpr():
            with suppress(pa.ArrowException, OverflowError, TypeError):  # Ray will say what is wrong with the constant.
                return _with_constant(expr, schema)
        case UnaryExpr(op=Operation.IS_NULL | Operation.IS_NOT_NULL) if column := _column(expr.operand, schema):
            return column.is_null() if expr.op is Operation.IS_NULL else ~column.is_null()
        case _ if column := _column(expr, schema):
            return column.is_true()
        case PyArrowComputeUDFExpr(args=[operand]) if column := _column(operand, schema):
            if _is_call(expr, pc.is_nan, arguments=0):
                return column.is_nan()
            if _is_call(expr, pc.starts_with, arguments=1):
                return column.starts_with(*expr.pc_positional)
    return UNKNOWN


def column_names(expr: Expr) -> Iterator[str]:
    """Yield the columns that an expression reads."""
    operands: list[Expr] = []
    match expr:
        case ColumnExpr():
            yield expr.name
        case AliasExpr():
            operands = [expr.expr]
        case UnaryExpr():
            operands = [expr.operand]
        case BinaryExpr():
            operands = [expr.left, expr.right]
        case UDFExpr():
            operands = [*expr.args, *expr.kwargs.values()]
    for operand in operands:
        yield from column_names(operand)


def _with_constant(expr: BinaryExpr, schema: Schema) -> Condition:
    op = _COMPARISONS.get(expr.op)
    if isinstance(expr.right, LiteralExpr) and (column := _column(expr.left, schema)):
        if op:
            return column.compare(op, _scalar(expr.right.value))
        if expr.op in (Operation.IN, Operation.NOT_IN) and isinstance(expr.right.value, list):
            is_in = column.is_in(pa.array(expr.right.value))
            return is_in if expr.op is Operation.IN else ~is_in
    if op and isinstance(expr.left, LiteralExpr) and (column := _column(expr.right, schema)):
        return column.compare(MIRRORED[op], _scalar(expr.left.value))
    return UNKNOWN


def _column(expr: Expr, schema: Schema) -> Column | None:
    if isinstance(expr, ColumnExpr):
        return Column.of(schema, expr.name)
    if isinstance(expr, PyArrowComputeUDFExpr) and _is_call(expr, pc.struct_field, arguments=1):
        struct = _column(expr.args[0], schema)
        return struct.child(*expr.pc_positional) if struct else None
    return None


def _is_call(expr: PyArrowComputeUDFExpr, function: object, arguments: int) -> bool:
    return expr.pc_func is function and len(expr.pc_positional) == arguments and not expr.pc_kwargs


def _scalar(value: Any) -> pa.Scalar:
    return value if isinstance(value, pa.Scalar) else pa.scalar(value)
