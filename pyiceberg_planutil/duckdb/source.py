"""A plan as a PyArrow dataset, to which DuckDB hands its columns and those of its filters that Arrow can apply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
from pyiceberg.schema import Schema

from pyiceberg_planutil._compat.pyarrow import Call, expression_tree
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Op, all_of
from pyiceberg_planutil.pushdown.conditions import UNKNOWN, Column, Condition
from pyiceberg_planutil.pushdown.source import Pushdown, Source
from pyiceberg_planutil.scan.plan import ScanPlan

_COMPARISONS = {
    "equal": Op.EQ,
    "not_equal": Op.NE,
    "less": Op.LT,
    "less_equal": Op.LE,
    "greater": Op.GT,
    "greater_equal": Op.GE,
}


def register_view(plan: ScanPlan, name: str, connection: duckdb.DuckDBPyConnection) -> None:
    connection.register(name, PlanDataset(plan))


class PlanDataset(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """DuckDB knows a dataset by its class, and uses only its schema and its scanner."""

    def __init__(self, plan: ScanPlan) -> None:
        self._source = Source(plan, {})

    @property
    def schema(self) -> pa.Schema:
        return self._source.schema

    def scanner(self, columns: Sequence[str] | None = None, filter: pc.Expression | None = None) -> "_Scanner":
        return _Scanner(self._source, columns or self.schema.names, filter)


@dataclass(frozen=True)
class _Scanner:
    source: Source
    columns: Sequence[str]
    expression: pc.Expression | None

    def to_reader(self) -> pa.RecordBatchReader:
        schema = pa.schema(map(self.source.schema.field, self.columns))
        return pa.RecordBatchReader.from_batches(schema, self._batches())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        pushdown, fields = Pushdown(columns=self.columns), self.source.fields
        if self.expression is not None and any("\n" in name for name in fields.column_names):
            pushdown = Pushdown(EVERYTHING)
        elif self.expression is not None:
            tree = expression_tree(self.expression)
            pushdown = Pushdown(translate(tree, fields).may_be_true, [*self.columns, *_column_names(tree)])
        for batch in self.source.plan(pushdown, workers=None).to_arrow_batch_reader():
            rows = pa.Table.from_batches([batch])
            yield from (
                (rows if self.expression is None else rows.filter(self.expression)).select(self.columns).to_batches()
            )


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
        case Call(name, [operand, pa.Scalar() as value]) if name in _COMPARISONS and (
            column := _column(operand, schema)
        ):
            return column.compare(_COMPARISONS[name], value)
    return UNKNOWN


def _column(tree: Any, schema: Schema) -> Column | None:
    if type(tree) is not tuple:
        return None
    return reduce(lambda parent, name: parent and parent.child(name), tree[1:], Column.of(schema, tree[0]))


def _column_names(tree: Any) -> Iterator[str]:
    if isinstance(tree, Call):
        for argument in tree.arguments:
            yield from _column_names(argument)
    elif isinstance(tree, tuple):
        yield tree[0]
