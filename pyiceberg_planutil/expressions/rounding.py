"""Filters by which pyiceberg's own planning drops files that hold matching rows.

It rounds a literal to its column's type, and it takes `NOT x > 1` for `x <= 1`, which NaN fails.
"""

import operator
from collections.abc import Iterator
from typing import Any

from pyiceberg import expressions as ex
from pyiceberg.expressions import BooleanExpression
from pyiceberg.expressions.literals import Literal
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField

from pyiceberg_planutil.expressions.binding import OPERATORS, literals_of
from pyiceberg_planutil.expressions.columns import FieldFinder
from pyiceberg_planutil.expressions.literals import neighbours, to_literal
from pyiceberg_planutil.expressions.predicates import Op
from pyiceberg_planutil.expressions.values import FLOAT_TYPES

_RANGES = {Op.LT: operator.lt, Op.LE: operator.le, Op.GT: operator.gt, Op.GE: operator.ge}
_SYMBOLS = {Op.LT: "<", Op.LE: "<=", Op.GT: ">", Op.GE: ">="}
_OTHER_WAY = "or use plan_scan(scan) and its reader"


def check_pyiceberg_keeps_matches(expression: BooleanExpression, schema: Schema, case_sensitive: bool) -> None:
    """Raise if `plan_files()` could drop a row that passes an expression. The error shows what to write instead."""
    find_field = FieldFinder(schema, case_sensitive)
    for node, negated in _comparisons(expression):
        name = node.term.name
        field = find_field(name)
        op = ~OPERATORS[type(node)] if negated else OPERATORS[type(node)]
        if negated and op in _RANGES and isinstance(field.field_type, FLOAT_TYPES):
            raise ValueError(
                f"pyiceberg's plan_files() drops the NaNs that pass a negated comparison of {name}."
                f" Write ({name} {_SYMBOLS[op]} {node.literal.value} OR {name} IS NAN), {_OTHER_WAY}."
            )
        for literal in literals_of(node):
            if remedy := _remedy_for_rounding(name, field, op, literal):
                raise ValueError(
                    f"pyiceberg's plan_files() rounds a literal of the filter to the type of {name}"
                    f" ({field.field_type}), and so drops matching rows. {remedy}, {_OTHER_WAY}."
                )


def _comparisons(expression: BooleanExpression) -> Iterator[tuple[Any, bool]]:
    """Yield each predicate that has literals, and whether it is negated."""
    pending = [(expression, False)]
    while pending:
        node, negated = pending.pop()
        if isinstance(node, ex.Not):
            pending.append((node.child, not negated))
        elif isinstance(node, ex.And | ex.Or):
            pending += [(node.right, negated), (node.left, negated)]
        elif type(node) in OPERATORS:
            yield node, negated


def _remedy_for_rounding(name: str, field: NestedField, op: Op, literal: Literal[Any]) -> str | None:
    """Return what to write for `name op literal`, if its rounded literal rules out a value that passes."""
    below, above = neighbours(literal, field)
    if below is None or above is None or below == above:
        return None
    try:
        rounded = literal.to(field.field_type).value
    except (TypeError, ValueError):
        return None  # `plan_files()` raises too
    if op in (Op.NE, Op.NOT_IN) and rounded in (below, above):
        return f"Leave out {literal.value}, which no value of {name} equals"
    if op in _RANGES:
        symbol, nearest = ("<=", below) if op in (Op.LT, Op.LE) else (">=", above)
        if not _RANGES[op](nearest, rounded):
            value = to_literal(nearest, field.field_type).value
            shown = repr(value) if isinstance(value, str) else value
            return f"Write {name} {symbol} {shown}"
    return None
