"""Daft's expressions as Iceberg filters. Daft orders floats totally: -NaN, -inf, -0.0, 0.0, inf, NaN."""

from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
from daft import DataType, Expression
from daft.expressions import ExpressionsProjection, ExpressionVisitor
from daft.recordbatch import RecordBatch
from pyiceberg.schema import Schema

from pyiceberg_planutil.expressions.predicates import Op
from pyiceberg_planutil.pushdown.conditions import MIRRORED, UNKNOWN, Column, Condition

_COMPARISONS: dict[str, Op] = {
    "equal": Op.EQ,
    "not_equal": Op.NE,
    "less_than": Op.LT,
    "less_than_or_equal": Op.LE,
    "greater_than": Op.GT,
    "greater_than_or_equal": Op.GE,
}


def translate(expr: Expression, schema: Schema) -> Condition:
    match _node(expr):
        case "not", [operand]:
            return ~translate(operand, schema)
        case "and", [left, right]:
            return translate(left, schema) & translate(right, schema)
        case "or", [left, right]:
            return translate(left, schema) | translate(right, schema)
        case "col", _ if column := _column(expr, schema):
            return column.is_true()
        case ("is_null" | "not_null") as name, [operand] if column := _column(operand, schema):
            return column.is_null() if name == "is_null" else ~column.is_null()
        case "is_in", [operand, items] if (column := _column(operand, schema)) and all(map(_is_constant, items)):
            return column.is_in(_values(items))
        case "between", [operand, lower, upper]:
            return _compare(Op.GE, operand, lower, schema) & _compare(Op.LE, operand, upper, schema)
        case name, [left, right] if name in _COMPARISONS:
            return _compare(_COMPARISONS[name], left, right, schema)
    return UNKNOWN


def _compare(op: Op, left: Expression, right: Expression, schema: Schema) -> Condition:
    if _is_constant(left):
        op, left, right = MIRRORED[op], right, left
    if (column := _column(left, schema)) and _is_constant(right):
        return column.compare(op, _values([right])[0], nan_is_ordered=True)
    return UNKNOWN


def _column(expr: Expression, schema: Schema) -> Column | None:
    node = _node(expr)
    return Column.of(schema, *node.operands) if node.name == "col" else None


def _is_constant(expr: Expression) -> bool:
    node = _node(expr)
    return node.name == "lit" or (node.name == "cast" and _is_constant(*node.operands))


def _values(constants: list[Expression]) -> list[pa.Scalar]:
    """Have Daft evaluate constants. A visitor gets them as Python values, which have lost their type."""
    numbered = ExpressionsProjection([constant.alias(str(number)) for number, constant in enumerate(constants)])
    row = RecordBatch.from_pydict({"row": [0]}).eval_expression_list(numbered).to_arrow_table()
    return [column[0] for column in row.columns]


class _Node(NamedTuple):
    """The outermost operation of an expression."""

    name: str
    operands: list[Any]


def _node(expr: Expression) -> _Node:
    with suppress(ValueError):  # Daft's way to say that a visitor cannot see this kind of expression
        return _Outermost().visit(expr)
    return _Node("hidden", [])


class _Outermost(ExpressionVisitor[_Node]):
    def visit_col(self, name: str) -> _Node:
        return _Node("col", [name])

    def visit_lit(self, value: Any) -> _Node:
        return _Node("lit", [value])

    def visit_alias(self, expr: Expression, alias: str) -> _Node:
        return _node(expr)

    def visit_cast(self, expr: Expression, dtype: DataType) -> _Node:
        return _Node("cast", [expr])

    def visit_coalesce(self, args: list[Expression]) -> _Node:
        return _Node("coalesce", args)

    def visit_function(self, name: str, args: list[Expression]) -> _Node:
        return _Node(name, args)
