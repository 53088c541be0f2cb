"""A plan as a PyArrow dataset, to which DuckDB hands its columns and those of its filters that Arrow can apply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from pyiceberg_planutil._compat.pyarrow import expression_tree
from pyiceberg_planutil.duckdb.filters import column_names, translate
from pyiceberg_planutil.pushdown.placeholder import PLACEHOLDER, batches_with_placeholder, schema_with_placeholder
from pyiceberg_planutil.pushdown.source import Pushdown, Source
from pyiceberg_planutil.scan.plan import ScanPlan


def register_view(plan: ScanPlan, name: str, connection: duckdb.DuckDBPyConnection) -> None:
    rows = connection.from_arrow(PlanDataset(plan))
    connection.register(name, rows.project(f"* EXCLUDE ({PLACEHOLDER.name})"))


class PlanDataset(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """DuckDB knows a dataset by its class, and uses only its schema and its scanner."""

    def __init__(self, plan: ScanPlan) -> None:
        self._source = Source(plan, {})

    @property
    def schema(self) -> pa.Schema:
        return schema_with_placeholder(self._source)

    def scanner(self, columns: Sequence[str] | None = None, filter: pc.Expression | None = None) -> "_Scanner":
        schema = self.schema
        return _Scanner(self._source, pa.schema(map(schema.field, columns)) if columns else schema, filter)


@dataclass(frozen=True)
class _Scanner:
    source: Source
    schema: pa.Schema
    expression: pc.Expression | None

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        names = self.schema.names
        for batch in batches_with_placeholder(self.source, self._pushdown()):
            rows = pa.Table.from_batches([batch])
            if self.expression is not None:
                rows = rows.filter(self.expression)
            yield from rows.select(names).to_batches()

    def _pushdown(self) -> Pushdown:
        if self.expression is None:
            return Pushdown(columns=self.schema.names)
        if any("\n" in name for name in self.source.fields.column_names):  # which `expression_tree` cannot parse
            return Pushdown()
        tree = expression_tree(self.expression)
        return Pushdown(translate(tree, self.source.fields).may_be_true, [*self.schema.names, *column_names(tree)])
