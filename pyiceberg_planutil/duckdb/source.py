"""A plan as a PyArrow dataset, to which DuckDB hands its columns and those of its filters that Arrow can apply."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
from pyiceberg.manifest import FileFormat

from pyiceberg_planutil._compat.pyarrow import expression_tree
from pyiceberg_planutil.duckdb.filters import column_names, translate
from pyiceberg_planutil.errors import UnreadableFileError, UnsupportedError
from pyiceberg_planutil.pushdown.placeholder import PLACEHOLDER, batches_with_placeholder, schema_with_placeholder
from pyiceberg_planutil.pushdown.source import Pushdown, Source
from pyiceberg_planutil.reader.dictionaries import as_dictionaries, text_columns, with_dictionaries
from pyiceberg_planutil.reader.formats.parquet import ROWS_WORTH_A_DICTIONARY, ParquetFileReader
from pyiceberg_planutil.reader.opening import TableFiles
from pyiceberg_planutil.scan.plan import ScanPlan


def register_view(plan: ScanPlan, name: str, connection: duckdb.DuckDBPyConnection) -> None:
    rows = connection.from_arrow(PlanDataset(plan))
    connection.register(name, rows.project(f"* EXCLUDE ({PLACEHOLDER.name})"))


class PlanDataset(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """DuckDB knows a dataset by its class, and uses only its schema and its scanner."""

    def __init__(self, plan: ScanPlan) -> None:
        self._source = Source(plan, {})
        self._schema = with_dictionaries(schema_with_placeholder(self._source), _repeating_columns(plan))

    @property
    def schema(self) -> pa.Schema:
        return self._schema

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
        encoded = [field.name for field in self.schema if pa.types.is_dictionary(field.type)]
        for batch in batches_with_placeholder(self.source, self._pushdown(), encoded):
            rows = pa.Table.from_batches([batch])
            if self.expression is not None:
                rows = rows.filter(self.expression)
            for part in rows.select(names).to_batches():
                yield as_dictionaries(part, self.schema) if encoded else part

    def _pushdown(self) -> Pushdown:
        if self.expression is None:
            return Pushdown(columns=self.schema.names)
        if any("\n" in name for name in self.source.fields.column_names):  # which `expression_tree` cannot parse
            return Pushdown()
        tree = expression_tree(self.expression)
        return Pushdown(translate(tree, self.source.fields).may_be_true, [*self.schema.names, *column_names(tree)])


def _repeating_columns(plan: ScanPlan) -> list[str]:
    """Return the columns to give as dictionaries, going by the plan's longest Parquet file.

    DuckDB must know that before a query. It shows them as VARCHAR or BLOB, but takes longer over values that differ.
    """
    tasks, request, names = plan.tasks, plan.request, set(text_columns(plan.schema))
    rows = (tasks.files.rows * tasks.files.have_format(FileFormat.PARQUET))[tasks.splits.files]
    if not names or rows.max(initial=0) < ROWS_WORTH_A_DICTIONARY:
        return []
    longest = next(tasks.keeping(rows == rows.max()).iter_splits()).task.file
    fields = {field.field_id: field for field in request.selected.fields if field.name in names}
    files = TableFiles(request.metadata, request.schema, request.io)
    with (
        suppress(UnreadableFileError, UnsupportedError),  # which a query reports, if it needs the file
        files.open_all([files.whole(longest)], all_columns=False) as [(source, schema)],
        source.file.naming_errors,
    ):
        assert isinstance(source, ParquetFileReader)
        found = source.dictionary_fields(schema.projection("text", list(fields.values()), frozenset(fields)))
        return [field.name for field_id, field in fields.items() if field_id in found]
    return []
