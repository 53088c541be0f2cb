"""Between pyiceberg's expressions and filters.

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
    columns = {} if isinstance(expression, ex.AlwaysTrue) else columns_of(schema.fields)
    find_field = FieldFinder(schema, case_sensitive)

    def visit(node: BooleanExpression, negated: bool) -> Filter:
        while isinstance(node, ex.Not):
            node, negated = node.child, not negated
        if isinstance(node, ex.And | ex.Or):
            join = all_of if isinstance(node, ex.And) != negated else any_of
            return join(visit(part, negated) for part in operands(node, type(node)))
        if isinstance(node, ex.AlwaysTrue | ex.AlwaysFalse):
            return EVERYTHING if isinstance(node, ex.AlwaysTrue) != negated else NOTHING
        if not isinstance(node, ex.UnboundPredicate) or not isinstance(node.term, ex.Reference):
            raise TypeError(f"row_filter must be a string or an unbound pyiceberg expression: {node!r}")
        if node.term.name in _METADATA_NAMES and node.term.name not in schema.column_names:
            raise ValueError(
                f"A scan's filter cannot use the metadata column {node.term.name}: select it, and filter the result"
            )
        field = find_field(node.term.name)
        if field.field_id not in columns:
            raise ValueError(f"A filter cannot look inside a list or a map: {node.term.name}")
        if isinstance(node, ex.IsNull | ex.NotNull):
            nulls = is_null(field) if columns[field.field_id].can_be_null else NOTHING
            return nulls if isinstance(node, ex.IsNull) != negated else ~nulls
        return negate(_predicate(node, field)) if negated else _predicate(node, field)

    try:
        return visit(expression, False)
    except RecursionError:
        raise LimitExceededError("The filter alternates AND, OR and NOT too deeply for Python's stack") from None


def unbind(row_filter: Filter, schema: Schema) -> BooleanExpression:
    """Return an expression that means what a filter means. It has no NOT, and literals that its columns can hold."""
    if not isinstance(row_filter, Predicate):
        parts = (unbind(part, schema) for part in row_filter.parts)
        true, false = ex.AlwaysTrue(), ex.AlwaysFalse()
        return ex.And(true, true, *parts) if isinstance(row_filter, AllOf) else ex.Or(false, false, *parts)
    term = ex.Reference(schema.find_column_name(row_filter.field_id) or "")
    op, kind = row_filter.op, row_filter.field_type
    literals = [to_literal(value, kind) for value in row_filter.literals]
    values: BooleanExpression
    if op in (Op.ANY, Op.NONE):
        values = ex.NotNull(term=term) if op is Op.ANY else ex.AlwaysFalse()
    else:
        values = _EXPRESSIONS[op](term, literals if op in (Op.IN, Op.NOT_IN) else literals[0])
    if isinstance(kind, FLOAT_TYPES) and row_filter.nan_passes != (op in (Op.ANY, Op.NE, Op.NOT_IN)):
        values = values | ex.IsNaN(term=term) if row_filter.nan_passes else values & ex.NotNaN(term=term)
    return values | ex.IsNull(term=term) if row_filter.null_passes else values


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
        op = Op.IN if len(values) > 1 else Op.EQ if values else Op.NONE
    elif not values:
        is_less = op in (Op.LT, Op.LE)
        inside, outside = pairs[0] if is_less else pairs[0][::-1]
        if inside is None or outside is None:
            op = Op.NONE if inside is None else Op.ANY
        else:
            op, values = Op.LE if is_less else Op.GE, (inside,)
    return Predicate(field.field_id, field.field_type, op, values)


def _predicate(node: Any, field: NestedField) -> Predicate:
    if isinstance(node, ex.IsNaN | ex.NotNaN):
        return is_nan(field) if isinstance(node, ex.IsNaN) else negate(is_nan(field))
    return compare(field, OPERATORS[type(node)], node.literals if isinstance(node, ex.SetPredicate) else [node.literal])
