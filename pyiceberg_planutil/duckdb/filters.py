"""The Arrow expressions into which DuckDB turns its filters, as Iceberg filters."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyiceberg.schema import Schema

from pyiceberg_planutil._compat.pyarrow import Call
from pyiceberg_planutil.expressions.predicates import Op, all_of
from pyiceberg_planutil.pushdown.conditions import UNKNOWN, Column, Condition

_COMPARISONS = {
    "equal": Op.EQ,
    "not_equal": Op.NE,
    "less": Op.LT,
    "less_equal": Op.LE,
    "greater": Op.GT,
    "greater_equal": Op.GE,
}


def translate(tree: Any, schema: Schema) -> Condition:
    match tree:
        case Call("invert", [operand]):
            return ~translate(operand, schema)
        case Call("and_kleene", [left, right]):
            return translate(left, schema) & translate(right, schema)
        case Call("or_kleene", [left, right]):
            return translate(left, schema) | translate(right, schema)
        case Call("if_else", [test, then, pa.Scalar(is_valid=False)]):
            guard, inner = translate(test, schema).may_be_true, translate(then, schema)
            return Condition(all_of([guard, inner.may_be_true]), all_of([guard, inner.may_be_false]))
        case Call("is_valid", [operand]) if column := _column(operand, schema):
            return ~column.is_null()
        case Call("is_null", [operand], options) if (column := _column(operand, schema)) and options:
            return UNKNOWN if options["nan_is_null"].as_py() else column.is_null()
        case Call("is_in", [operand], options) if (column := _column(operand, schema)) and options:
            return column.is_in(options["value_set"].values)
        case Call(name, [operand, pa.Scalar() as value]) if name in _COMPARISONS:
            column = _column(operand, schema)
            return column.compare(_COMPARISONS[name], value) if column else UNKNOWN
    return UNKNOWN


def column_names(tree: Any) -> Iterator[str]:
    """Yield the names of the top-level columns that an expression looks at."""
    if isinstance(tree, Call):
        for argument in tree.arguments:
            yield from column_names(argument)
    elif isinstance(tree, tuple):
        yield tree[0]


def _column(tree: Any, schema: Schema) -> Column | None:
    """Return the column that a path of names leads to. A `Call` is a tuple too, but no path."""
    if type(tree) is not tuple:
        return None
    column = Column.of(schema, tree[0])
    for name in tree[1:]:
        column = column.child(name) if column else None
    return column
