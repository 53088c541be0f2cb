"""Turning pyiceberg's expressions into filters, and back.

A literal keeps its exact value, and null passes no comparison, however it is negated. NaN compares as in IEEE 754.
pyiceberg's own `bind` rounds and folds literals, so it is not used.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pyiceberg import expressions as ex
from pyiceberg.expressions import BooleanExpression, parser
from pyiceberg.expressions.literals import Literal
from pyiceberg.schema import Schema
from pyiceberg.types import BinaryType, NestedField, StringType

from pyiceberg_planutil.errors import LimitExceededError
from pyiceberg_planutil.expressions.columns import FieldFinder, columns_of
from pyiceberg_planutil.expressions.literals import neighbours, to_literal
from pyiceberg_planutil.expressions.predicates import EVERYTHING, NOTHING, AllOf, Filter, Op, Predicate, all_of, any_of
from pyiceberg_planutil.expressions.values import FLOAT_TYPES

OPERATORS: dict[Any, Op] = {
    ex.EqualTo: Op.EQ,
    ex.NotEqualTo: Op.NE,
    ex.LessThan: Op.LT,
    ex.LessThanOrEqual: Op.LE,
    ex.GreaterThan: Op.GT,
    ex.GreaterThanOrEqual: Op.GE,
    ex.In: Op.IN,
    ex.NotIn: Op.NOT_IN,
    ex.StartsWith: Op.STARTS_WITH,
    ex.NotStartsWith: Op.NOT_STARTS_WITH,
}
_EXPRESSIONS = {op: kind for kind, op in OPERATORS.items()}
_METADATA_NAMES = ("_file", "_pos", "_row_id", "_last_updated_sequence_number")


def parse(row_filter: str | BooleanExpression) -> BooleanExpression:
    """Parse a filter if it is text."""
    if not isinstance(row_filter, str):
        return row_filter
    try:
        return parser.parse(row_filter)
    except Exception as error:
        place = f" at character {error.col}" if hasattr(error, "col") else f" ({error})"
        raise ValueError(
            f"Cannot parse the filter{place}: {row_filter[:120]}. Text, dates and numbers such as 'inf' or '1e9' take"
            " single quotes, as in: kind = 'click' AND day >= '2025-01-31'. The values of an IN must be all"
            " quoted, all whole or all with a point, and null is found by IS NULL."
        ) from error


def bind(expression: BooleanExpression, schema: Schema, case_sensitive: bool = True) -> Filter:
    """Resolve an expression's columns and literals against a schema."""
    if isinstance(expression, ex.AlwaysTrue):
        return EVERYTHING
    try:
        return _Binder(schema, case_sensitive).bind(expression, negated=False)
    except RecursionError:
        raise LimitExceededError("The filter alternates AND, OR and NOT too deeply for Python's stack") from None


class _Binder:
    """Pushes each NOT down into the predicates, by De Morgan's laws."""

    def __init__(self, schema: Schema, case_sensitive: bool) -> None:
        self._schema = schema
        self._columns = columns_of(schema.fields)
        self._find_field = FieldFinder(schema, case_sensitive)

    def bind(self, node: BooleanExpression, negated: bool) -> Filter:
        while isinstance(node, ex.Not):
            node, negated = node.child, not negated
        if isinstance(node, ex.And):
            parts = (self.bind(part, negated) for part in operands(node, ex.And))
            return any_of(parts) if negated else all_of(parts)
        if isinstance(node, ex.Or):
            parts = (self.bind(part, negated) for part in operands(node, ex.Or))
            return all_of(parts) if negated else any_of(parts)
        if isinstance(node, ex.AlwaysTrue | ex.AlwaysFalse):
            constant = EVERYTHING if isinstance(node, ex.AlwaysTrue) else NOTHING
            return ~constant if negated else constant
        if not isinstance(node, ex.UnboundPredicate) or not isinstance(node.term, ex.Reference):
            raise TypeError(f"row_filter must be a string or an unbound pyiceberg expression: {node!r}")
        field = self._field(node.term.name)
        if isinstance(node, ex.IsNull | ex.NotNull):
            nulls = is_null(field) if self._columns[field.field_id].can_be_null else NOTHING
            passing = nulls if isinstance(node, ex.IsNull) else ~nulls
            return ~passing if negated else passing
        predicate = _predicate(node, field)
        return negate(predicate) if negated else predicate

    def _field(self, name: str) -> NestedField:
        if name in _METADATA_NAMES and name not in self._schema.column_names:
            raise ValueError(f"A scan's filter cannot use the metadata column {name}: select it, and filter the result")
        field = self._find_field(name)
        if field.field_id not in self._columns:
            raise ValueError(f"A filter cannot look inside a list or a map: {name}")
        return field


def unbind(row_filter: Filter, schema: Schema) -> BooleanExpression:
    """Return an expression that means what a filter means. It has no NOT, and literals that its columns can hold."""
    if isinstance(row_filter, Predicate):
        return _unbind_predicate(row_filter, schema)
    parts = (unbind(part, schema) for part in row_filter.parts)
    # `And` and `Or` need two operands, and drop those that decide nothing.
    if isinstance(row_filter, AllOf):
        return ex.And(ex.AlwaysTrue(), ex.AlwaysTrue(), *parts)
    return ex.Or(ex.AlwaysFalse(), ex.AlwaysFalse(), *parts)


def _unbind_predicate(predicate: Predicate, schema: Schema) -> BooleanExpression:
    term = ex.Reference(schema.find_column_name(predicate.field_id) or "")
    op, kind = predicate.op, predicate.field_type
    literals = [to_literal(value, kind) for value in predicate.literals]
    expression: BooleanExpression
    if op is Op.ANY:
        expression = ex.NotNull(term=term)
    elif op is Op.NONE:
        expression = ex.AlwaysFalse()
    else:
        expression = _EXPRESSIONS[op](term, literals if op in (Op.IN, Op.NOT_IN) else literals[0])
    if isinstance(kind, FLOAT_TYPES):
        passes_nan_already = op in (Op.ANY, Op.NE, Op.NOT_IN)
        if predicate.nan_passes and not passes_nan_already:
            expression |= ex.IsNaN(term=term)
        elif passes_nan_already and not predicate.nan_passes:
            expression &= ex.NotNaN(term=term)
    return expression | ex.IsNull(term=term) if predicate.null_passes else expression


def operands(expression: BooleanExpression, junction: type[ex.And | ex.Or]) -> Iterator[BooleanExpression]:
    """Yield the operands of a chain of `And`s or of `Or`s, however long."""
    pending = [expression]
    while pending:
        top = pending.pop()
        if isinstance(top, junction):
            pending += top.right, top.left
        else:
            yield top


def negate(predicate: Predicate) -> Predicate:
    """Return SQL's NOT of a predicate, which null does not pass either."""
    return replace(~predicate, null_passes=False)


def is_null(field: NestedField) -> Predicate:
    return Predicate(field.field_id, field.field_type, Op.NONE, null_passes=True)


def is_nan(field: NestedField) -> Predicate:
    return Predicate(field.field_id, field.field_type, Op.NONE, nan_passes=True)


def compare(field: NestedField, op: Op, literals: Iterable[Literal[Any]]) -> Predicate:
    """Return the predicate `field op literals`, in terms of values that the column can hold."""
    if op in (Op.NE, Op.NOT_IN, Op.NOT_STARTS_WITH):
        return negate(compare(field, ~op, literals))
    if op is Op.STARTS_WITH and not isinstance(field.field_type, StringType | BinaryType):
        raise ValueError(f"A prefix filter needs a string or binary column: {field.name} is {field.field_type}")
    pairs = [neighbours(literal, field) for literal in literals]
    values = tuple(sorted({below for below, above in pairs if below is not None and below == above}))
    if op in (Op.EQ, Op.IN):
        op = {0: Op.NONE, 1: Op.EQ}.get(len(values), Op.IN)
    elif not values:
        op, values = _nearest_range(op, *pairs[0])
    return Predicate(field.field_id, field.field_type, op, values)


def _nearest_range(op: Op, below: Any, above: Any) -> tuple[Op, tuple[Any, ...]]:
    """Restate a comparison with a literal that its column cannot hold, by the values just below and above that."""
    is_less = op in (Op.LT, Op.LE)
    passing, failing = (below, above) if is_less else (above, below)
    if passing is None:
        return Op.NONE, ()
    if failing is None:
        return Op.ANY, ()
    return (Op.LE if is_less else Op.GE), (passing,)


def literals_of(node: Any) -> Iterable[Literal[Any]]:
    """Return the literals of one of pyiceberg's comparisons."""
    return node.literals if isinstance(node, ex.SetPredicate) else [node.literal]


def _predicate(node: Any, field: NestedField) -> Predicate:
    if isinstance(node, ex.IsNaN | ex.NotNaN):
        return is_nan(field) if isinstance(node, ex.IsNaN) else negate(is_nan(field))
    return compare(field, OPERATORS[type(node)], literals_of(node))
