"""DuckDB as the judge of what a filter means."""

from decimal import Decimal

import duckdb
import pyarrow as pa
from pyiceberg import expressions as ex
from pyiceberg.expressions.literals import DateLiteral, TimestampLiteral

_DUCKDB = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
_DUCKDB.execute("PRAGMA disable_optimizer")  # or it hands the filter to PyArrow
_OPERATORS = {
    ex.EqualTo: "=",
    ex.NotEqualTo: "!=",
    ex.LessThan: "<",
    ex.LessThanOrEqual: "<=",
    ex.GreaterThan: ">",
    ex.GreaterThanOrEqual: ">=",
    ex.In: "IN",
    ex.NotIn: "NOT IN",
    ex.StartsWith: "^@",
}


def matching(rows: pa.Table, row_filter: ex.BooleanExpression) -> list[int]:
    """Give the numbers of the rows that pass. A field of a struct is named like `home.city`."""
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    query = _DUCKDB.from_arrow(rows).select(f"({_sql(row_filter, rows.schema)}) AS passes")
    return [number for number, (passes,) in enumerate(query.fetchall()) if passes]


def _sql(node, schema):
    if isinstance(node, ex.AlwaysTrue | ex.AlwaysFalse):
        return str(node.root)
    if isinstance(node, ex.Not | ex.NotNull | ex.NotNaN | ex.NotStartsWith):
        return f"NOT ({_sql(~node, schema)})"
    if isinstance(node, ex.And | ex.Or):
        return f"({_sql(node.left, schema)}) {type(node).__name__} ({_sql(node.right, schema)})"
    is_float = pa.types.is_floating(schema.field(node.term.name).type)
    column = f'"{node.term.name}"' + "::DOUBLE" * is_float
    if isinstance(node, ex.UnaryPredicate):
        return f"{column} IS NULL" if isinstance(node, ex.IsNull) else f"isnan({column})"
    literals = node.literals if isinstance(node, ex.SetPredicate) else [node.literal]
    test = f"{column} {_OPERATORS[type(node)]} ({', '.join(_literal(literal, is_float) for literal in literals)})"
    is_above = isinstance(node, ex.GreaterThan | ex.GreaterThanOrEqual)
    return f"{test} AND NOT isnan({column})" if is_float and is_above else test  # DuckDB puts NaN above all


def _literal(literal, is_float):
    value = literal.value
    if isinstance(literal, DateLiteral | TimestampLiteral):
        return f"DATE '1970-01-01' + {value}" if isinstance(literal, DateLiteral) else f"make_timestamp({value})"
    if is_float:
        return f"'{value}'::DOUBLE"
    return f"'{value}'" if isinstance(value, str) else f"{value:f}" if isinstance(value, Decimal) else str(value)
