"""Random rows and filters for any schema. A row is plain values by field id, so that no name is part of it."""

import os
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
from hypothesis import settings
from pyiceberg import expressions as ex
from pyiceberg.schema import Schema
from pyiceberg.types import ListType, MapType, NestedField, StructType

INF = float("inf")
VALUES = {
    "int": [-3, 0, 1, 2, 3],
    "long": [-3, 0, 1, 2, 3, 2**40],
    "float": [-1.5, -0.0, 0.0, 2.0, INF, float("nan")],
    "double": [-1.5, -0.0, 0.0, 0.1, 2.0, INF, float("nan")],
    "decimal(3, 2)": [Decimal("-1.50"), Decimal("0.00"), Decimal("2.05")],
    "decimal(9, 2)": [Decimal("-1.50"), Decimal("0.00"), Decimal("2.05"), Decimal("1000.00")],
    "string": ["", "a", "ab", "b", "é", "a" * 20],
    "date": [date(1969, 12, 31), date(2024, 1, 2), date(2024, 1, 3)],
}
PROMOTIONS = {"int": "long", "float": "double", "decimal(3, 2)": "decimal(9, 2)"}
_NUMBERS = [-3, 0, 2, -1.5, 0.1, 2.6, Decimal("2.05"), Decimal("2.049"), 3_000_000_000]
_LITERALS = {"string": VALUES["string"], "date": [*VALUES["date"], datetime(2024, 1, 2, 10)]}
_COMPARISONS = [ex.EqualTo, ex.NotEqualTo, ex.LessThan, ex.LessThanOrEqual, ex.GreaterThan, ex.GreaterThanOrEqual]


def histories(count, steps, **others):
    """Give a state machine's settings. `make test` takes half the histories; `make models` takes more, and longer."""
    if times := int(os.environ.get("MORE_HISTORIES", 0)):
        return settings(max_examples=count * times, stateful_step_count=max(steps, 8), **others)
    return settings(max_examples=count // 2, stateful_step_count=steps, **others)


def random_value(rng, kind, nullable=True):
    if nullable and rng.random() < 0.2:
        return None
    if isinstance(kind, StructType):
        return {field.field_id: random_value(rng, field.field_type) for field in kind.fields}
    if isinstance(kind, ListType):
        return [random_value(rng, kind.element_type) for _ in range(rng.randrange(3))]
    if isinstance(kind, MapType):
        return [(key, random_value(rng, kind.value_type)) for key in "kl"[: rng.randrange(3)]]
    return rng.choice(VALUES[str(kind)])


def named(value, kind):
    """Give a value the names of a type. It is null in the fields that it was written without."""
    if value is None or kind.is_primitive:
        return value
    if isinstance(kind, StructType):
        return {field.name: named(value.get(field.field_id), field.field_type) for field in kind.fields}
    if isinstance(kind, ListType):
        return [named(element, kind.element_type) for element in value]
    return [(key, named(item, kind.value_type)) for key, item in value]


def fits(value, kind):
    """Tell whether a type holds a value that may have been written after a promotion."""
    if value is None:
        return True
    if isinstance(kind, StructType):
        return all(fits(value.get(field.field_id), field.field_type) for field in kind.fields)
    if isinstance(kind, ListType):
        return all(fits(element, kind.element_type) for element in value)
    if isinstance(kind, MapType):
        return all(fits(item, kind.value_type) for _, item in value)
    return str(kind) not in PROMOTIONS or repr(value) in map(repr, VALUES[str(kind)])


def as_arrow(rows, schema):
    return pa.Table.from_pylist([named(row, schema.as_struct()) for row in rows], schema.as_arrow())


def rebuilt(schema, name=lambda field: field.name, primitive=lambda kind: kind):
    """Give a schema other names, or other primitive types."""

    def field(old):
        return NestedField(old.field_id, name(old), kind(old.field_type))

    def kind(old):
        if isinstance(old, StructType):
            return StructType(*map(field, old.fields))
        if isinstance(old, ListType):
            return ListType(old.element_id, kind(old.element_type), False)
        if isinstance(old, MapType):
            return MapType(old.key_id, old.key_type, old.value_id, kind(old.value_type), False)
        return primitive(old)

    return Schema(*map(field, schema.fields))


def members(kind, path=()):
    """Yield the path and the field of every member of every struct, also inside lists and maps."""
    if isinstance(kind, StructType):
        for field in kind.fields:
            yield (*path, field.name), field
            yield from members(field.field_type, (*path, field.name))
    elif isinstance(kind, ListType):
        yield from members(kind.element_type, (*path, "element"))
    elif isinstance(kind, MapType):
        yield from members(kind.value_type, (*path, "value"))


def plain_columns(schema):
    """Give the primitives outside lists and maps, by their dotted names."""
    outside = (pair for pair in members(schema.as_struct()) if not {"element", "value"} & set(pair[0]))
    return {".".join(path): field for path, field in outside if field.field_type.is_primitive}


def random_filter(rng, schema, depth=2):
    if depth and rng.random() < 0.5:
        left, right = (random_filter(rng, schema, depth - 1) for _ in range(2))
        return rng.choice([ex.And(left, right), ex.Or(left, right), ex.Not(ex.Or(left, right)), ex.Not(left)])
    name, field = rng.choice(list(plain_columns(schema).items()))
    kind = str(field.field_type)
    is_float = kind in ("float", "double")
    literals = _LITERALS.get(kind, _NUMBERS + [-0.0, INF] * is_float)
    comparisons = _COMPARISONS + [ex.StartsWith, ex.NotStartsWith] * (kind == "string")
    return rng.choice(
        [
            *(rng.choice(comparisons)(name, rng.choice(literals)) for _ in range(2)),
            rng.choice([ex.In, ex.NotIn])(name, rng.sample(literals, 2)),
            rng.choice([ex.IsNull, ex.NotNull] + [ex.IsNaN, ex.NotNaN] * is_float)(name),
        ]
    )
