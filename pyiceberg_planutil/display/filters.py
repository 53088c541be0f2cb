"""Filters, as people read them."""

from heapq import nsmallest
from typing import Any

from pyiceberg import expressions as ex
from pyiceberg.expressions import AlwaysTrue, BooleanExpression
from pyiceberg.expressions.literals import DateLiteral, TimestampLiteral
from pyiceberg.schema import Schema
from pyiceberg.utils.datetime import to_human_day, to_human_timestamp

from pyiceberg_planutil.display.words import listed, shortened
from pyiceberg_planutil.expressions.binding import operands, unbind
from pyiceberg_planutil.expressions.predicates import Filter

_MOST_VALUES = 5
_MOST_TERMS = 6
_DEEPEST = 3
_LONGEST_VALUE = 40

_OPERATORS: dict[type, str] = {
    ex.IsNull: "IS NULL",
    ex.NotNull: "IS NOT NULL",
    ex.IsNaN: "IS NAN",
    ex.NotNaN: "IS NOT NAN",
    ex.EqualTo: "=",
    ex.NotEqualTo: "!=",
    ex.LessThan: "<",
    ex.LessThanOrEqual: "<=",
    ex.GreaterThan: ">",
    ex.GreaterThanOrEqual: ">=",
    ex.In: "IN",
    ex.NotIn: "NOT IN",
    ex.StartsWith: "LIKE",
    ex.NotStartsWith: "NOT LIKE",
}


def filter_detail(row_filter: Filter, schema: Schema) -> str:
    """Return a filter for the details of a page, or nothing if it passes every row."""
    expression = unbind(row_filter, schema)
    return "" if isinstance(expression, AlwaysTrue) else shortened(describe_filter(expression), 300)


def describe_filter(expression: BooleanExpression, depth: int = 0) -> str:
    """Return a filter as text, leaving out the bulk of a large one.

    >>> describe_filter(ex.And(ex.In("id", range(10_000)), ex.Or(ex.IsNull("kind"), ex.StartsWith("kind", "cl"))))
    "id IN (0, 1, 2, 3, 4, ... 9,995 more) AND (kind IS NULL OR kind LIKE 'cl%')"
    """
    if isinstance(expression, ex.UnboundPredicate):
        return _predicate(expression)
    if depth > _DEEPEST:
        return "(...)"
    if isinstance(expression, ex.And | ex.Or):
        terms = list(operands(expression, type(expression)))
        texts = [describe_filter(term, depth + 1) for term in terms[:_MOST_TERMS]]
        if len(terms) > _MOST_TERMS:
            texts.append(f"... {len(terms) - _MOST_TERMS:,} more")
        text = f" {type(expression).__name__.upper()} ".join(texts)
        return f"({text})" if depth else text
    return "true" if isinstance(expression, ex.AlwaysTrue) else "false"


def _predicate(predicate: Any) -> str:
    start = f"{predicate.term.name} {_OPERATORS[type(predicate)]}"
    if isinstance(predicate, ex.SetPredicate):
        first = nsmallest(_MOST_VALUES, predicate.literals, key=lambda literal: (type(literal).__name__, literal.value))
        return f"{start} ({listed(list(map(_literal, first)), _MOST_VALUES, len(predicate.literals))})"
    if isinstance(predicate, ex.StartsWith | ex.NotStartsWith):
        unclosed = _literal(predicate.literal)[:-1]
        return f"{start} {unclosed}%'"
    return f"{start} {_literal(predicate.literal)}" if isinstance(predicate, ex.LiteralPredicate) else start


def _literal(literal: Any) -> str:
    value = literal.value
    if isinstance(literal, DateLiteral):
        return _quoted(to_human_day(value))
    if isinstance(literal, TimestampLiteral):
        return _quoted(to_human_timestamp(value))
    if isinstance(value, bytes):
        return f"X{_quoted(value.hex())}"
    return _quoted(value) if isinstance(value, str) else str(value).lower()


def _quoted(text: str) -> str:
    escaped = shortened(text, _LONGEST_VALUE).replace("'", "''")
    return f"'{escaped}'"
