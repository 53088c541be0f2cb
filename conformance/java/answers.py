"""The rows that Spark and Java's generic reader give for a read."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.java_gateway import JavaObject, JavaPackage
from pyiceberg.expressions.parser import parse
from pyspark.sql import DataFrame, SparkSession

from conformance.java.iterables import as_list
from conformance.reads import Read


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a data frame without passing through Python's dates, which lose years and zones."""
    batches = frame._collect_as_arrow()
    return pa.Table.from_batches(batches) if batches else pa.table({name: [] for name in frame.columns})


def spark_rows(spark: SparkSession, table: str, read: Read) -> pa.Table:
    """Have Spark test every row itself: Java's pruning mistakes null partitions, defaults and nested nulls."""
    source = f"{table} VERSION AS OF {read.at!r}" if read.at else table
    opaque = f"array_contains(array({read.where}), true)"
    return to_arrow(spark.sql(f"SELECT {', '.join(read.columns)} FROM {source} WHERE {opaque}"))


def generic_rows(iceberg: JavaPackage, java: JavaObject, read: Read, path: Path) -> pa.Table:
    """Read the head with `IcebergGenerics`, which has the types that Spark lacks, into a plain Parquet file."""
    metadata = iceberg.MetadataColumns
    extra = [metadata.metadataColumn(java, name) for name in read.columns if metadata.isMetadataColumn(name)]
    fields = [*as_list(java.schema().select(list(read.columns)).columns()), *extra]
    schema = iceberg.types.Types.StructType.of(fields).asSchema()
    where = parse(read.where) if isinstance(read.where, str) else read.where
    expression = iceberg.expressions.ExpressionParser.fromJson(where.model_dump_json(), java.schema())
    records = iceberg.data.IcebergGenerics.read(java).project(schema).where(expression).build()

    factory = iceberg.data.GenericAppenderFactory(schema)
    appender = factory.newAppender(iceberg.Files.localOutput(str(path)), iceberg.FileFormat.PARQUET)
    appender.addAll(records.iterator())
    appender.close()
    rows = pq.read_table(path)
    for field in as_list(schema.columns()):
        if field.type().toString() == "unknown":  # Always null, and so never written.
            rows = rows.append_column(field.name(), pa.nulls(len(rows)))
    return rows
