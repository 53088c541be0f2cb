"""Write what Spark cannot, as Flink does: through Java's generic writers."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import map_reduce
from py4j.java_gateway import JavaObject
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema

from conformance.java.iterables import as_list
from conformance.java.table import SparkTable

Row = dict[str, Any]


def data_files(table: SparkTable, rows: Sequence[Row]) -> list[JavaObject]:
    """Write one data file for each partition that the rows fall in."""
    factory = _factory(table, [], None)
    padded = [{"pad": table.pad} | row for row in rows]
    return [writer.toDataFile() for writer in _write(table, factory.newDataWriter, padded, ["*"])]


def equality_deletes(
    table: SparkTable, keys: Sequence[str], rows: Sequence[Row], whole_rows: bool = False
) -> list[JavaObject]:
    """Write one file of equality deletes for each partition that the rows fall in. Absent columns are null."""
    schema = table.java.schema()
    columns = ["*"] if whole_rows else list(keys)
    factory = _factory(table, [schema.findField(key).fieldId() for key in keys], schema.select(columns))
    return [writer.toDeleteFile() for writer in _write(table, factory.newEqDeleteWriter, rows, columns)]


def position_deletes_with_rows(table: SparkTable, positions: Sequence[int]) -> JavaObject:
    """Write position deletes that carry the deleted rows, for an unpartitioned table of one file."""
    iceberg, java = table.iceberg, table.java
    (task,) = as_list(java.newScan().planFiles())
    records = as_list(iceberg.data.IcebergGenerics.read(java).build())
    writer = _open(table, _factory(table, [], java.schema()).newPosDeleteWriter, None)
    for position in positions:
        writer.write(iceberg.deletes.PositionDelete.create().set(task.file().location(), position, records[position]))
    writer.close()
    return writer.toDeleteFile()


def commit(table: SparkTable, data: Sequence[JavaObject] = (), deletes: Sequence[JavaObject] = ()) -> None:
    """Add the files in one snapshot, so that all have one sequence number."""
    delta = table.java.newRowDelta()
    for file in data:
        delta.addRows(file)
    for file in deletes:
        delta.addDeletes(file)
    delta.commit()


def delete_keys(table: SparkTable, keys: Sequence[str], *rows: Row, whole_rows: bool = False) -> None:
    commit(table, deletes=equality_deletes(table, keys, rows, whole_rows))


def add_columns(table: SparkTable, **types: str) -> None:
    """Add primitive columns by Iceberg's names for their types."""
    update = table.java.updateSchema()
    for name, type_name in types.items():
        update.addColumn(name, table.iceberg.types.Types.fromPrimitiveString(type_name))
    update.commit()


def _factory(table: SparkTable, key_ids: list[int], deleted_rows: JavaObject | None) -> JavaObject:
    """`deleted_rows` is the schema of the rows in delete files."""
    gateway, java = table.spark.sparkContext._gateway, table.java
    ids = gateway.new_array(gateway.jvm.int, len(key_ids))
    for index, key_id in enumerate(key_ids):
        ids[index] = key_id
    factory = table.iceberg.data.GenericAppenderFactory(java.schema(), java.spec(), ids, deleted_rows, deleted_rows)
    return factory.setAll(java.properties())


def _write(
    table: SparkTable, new_writer: Callable[..., JavaObject], rows: Sequence[Row], columns: list[str]
) -> list[JavaObject]:
    """Write the given columns of the rows, and return each partition's closed writer."""
    iceberg, java, staged = table.iceberg, table.java, _stage(table, rows)
    wrapper = iceberg.data.InternalRecordWrapper(java.schema().asStruct())
    key = iceberg.PartitionKey(java.spec(), java.schema())

    def partition(record: JavaObject) -> JavaObject:
        key.partition(wrapper.wrap(record))
        return key.copy()

    whole, projected = (iceberg.data.IcebergGenerics.read(staged).select(names).build() for names in (["*"], columns))
    pairs = zip(map(partition, as_list(whole)), as_list(projected), strict=True)
    writers = []
    for group in map_reduce(pairs, lambda pair: pair[0].toPath()).values():
        writer = _open(table, new_writer, group[0][0] if java.spec().isPartitioned() else None)
        for _, record in group:
            writer.write(record)
        writer.close()
        writers.append(writer)
    return writers


def _open(table: SparkTable, new_writer: Callable[..., JavaObject], partition: JavaObject | None) -> JavaObject:
    output = table.java.io().newOutputFile(str(table.new_path(f".{table.file_format}")))
    encrypted = table.iceberg.encryption.EncryptionUtil.plainAsEncryptedOutput(output)
    return new_writer(encrypted, table.iceberg.FileFormat.fromString(table.file_format), partition)


def _stage(table: SparkTable, rows: Sequence[Row]) -> JavaObject:
    """Hand rows to Java as a one-file table: py4j cannot tell an int from a long or a float from a double."""
    iceberg, location = table.iceberg, table.new_path()
    staged = iceberg.hadoop.HadoopTables(table.spark._jsc.hadoopConfiguration()).create(
        table.java.schema(), iceberg.PartitionSpec.unpartitioned(), {"format-version": "3"}, str(location)
    )
    schema = schema_to_pyarrow(Schema.model_validate_json(iceberg.SchemaParser.toJson(staged.schema())))
    path = location / "rows.parquet"
    stored = pa.schema(field for field in schema if field.type != pa.null())
    pq.write_table(pa.Table.from_pylist(rows, stored), path)
    file = iceberg.DataFiles.builder(staged.spec()).withPath(str(path)).withRecordCount(len(rows))
    staged.newFastAppend().appendFile(file.withFileSizeInBytes(path.stat().st_size).build()).commit()
    return staged
