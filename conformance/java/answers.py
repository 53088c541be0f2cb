"""The rows that Spark and Java's generic reader give for a read."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.expressions.parser import parse
from pyspark.sql import DataFrame

from conformance.java.iterables import as_list
from conformance.reads import Read

if TYPE_CHECKING:
    from conformance.java.table import SparkTable


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a data frame without passing through Python's dates, which lose years and zones."""
    batches = frame._collect_as_arrow()
    return pa.Table.from_batches(batches) if batches else pa.table({name: [] for name in frame.columns})


def spark_rows(table: SparkTable, read: Read) -> pa.Table:
    """Have Spark test every row itself: Java's pruning mistakes null partitions, defaults and nested nulls."""
    source = f"{table.name} VERSION AS OF {read.at!r}" if read.at else table.name
    opaque = f"array_contains(array({read.where}), true)"
    return to_arrow(table.spark.sql(f"SELECT {', '.join(read.columns)} FROM {source} WHERE {opaque}"))


def generic_rows(table: SparkTable, read: Read) -> pa.Table:
    """Read the head with `IcebergGenerics`, which has the types that Spark lacks, into a plain Parquet file."""
    iceberg, java = table.iceberg, table.java
    schema = java.schema().select(list(read.columns))
    where = parse(read.where) if isinstance(read.where, str) else read.where
    expression = iceberg.expressions.ExpressionParser.fromJson(where.model_dump_json(), java.schema())
    records = iceberg.data.IcebergGenerics.read(java).project(schema).where(expression).build()

    path = table.new_path(".parquet")
    factory = iceberg.data.GenericAppenderFactory(schema)
    appender = factory.newAppender(iceberg.Files.localOutput(str(path)), iceberg.FileFormat.PARQUET)
    appender.addAll(records.iterator())
    appender.close()
    rows = pq.read_table(path)
    for field in as_list(schema.columns()):
        if field.type().toString() == "unknown":  # Always null, and so never written.
            rows = rows.append_column(field.name(), pa.nulls(len(rows)))
    return rows
