"""A table in Spark's catalog, with short ways to write it and to ask Java for its rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from py4j.java_gateway import JavaObject, JavaPackage
from pyspark.sql import SparkSession

from conformance.java.answers import generic_rows, spark_rows
from conformance.reads import Case, Read

MERGE_ON_READ = {f"write.{operation}.mode": "merge-on-read" for operation in ("delete", "update", "merge")}

# Row groups and stripes of 25 rows. Avro's blocks are fixed at 64 kB, so there the `pad` column fills them.
_SMALL_PIECES = {
    "write.parquet.row-group-size-bytes": 1,
    "write.parquet.row-group-check-min-record-count": 25,
    "write.parquet.row-group-check-max-record-count": 25,
    "write.orc.vectorized.batch-size": 25,
    "orc.stripe.row.count": 25,
}
LARGE_ROW_GROUPS = {"write.parquet.row-group-size-bytes": 10**6}


@dataclass
class SparkTable:
    """A table whose first columns are always `id` and `pad`."""

    spark: SparkSession
    name: str
    file_format: str = "parquet"
    version: int = 2

    @property
    def iceberg(self) -> JavaPackage:
        return self.spark._jvm.org.apache.iceberg

    @property
    def java(self) -> JavaObject:
        """Java's `Table`, freshly loaded."""
        return self.iceberg.spark.Spark3Util.loadIcebergTable(self.spark._jsparkSession, self.name)

    @property
    def metadata(self) -> str:
        return self.java.operations().current().metadataFileLocation()

    @property
    def snapshot_id(self) -> int:
        return self.java.currentSnapshot().snapshotId()

    @property
    def pad(self) -> str:
        return "." * (2600 if self.file_format == "avro" else 1)

    def new_path(self, suffix: str = "") -> Path:
        """Name a new file or folder inside the table's own."""
        return Path(self.java.location(), f"{uuid4()}{suffix}")

    def create(self, columns: str, partitioned_by: str = "", properties: dict[str, Any] | None = None) -> None:
        layout = {"format-version": self.version, "write.format.default": self.file_format}
        partitioning = f"PARTITIONED BY ({partitioned_by})" if partitioned_by else ""
        self.spark.sql(
            f"CREATE TABLE {self.name} (id bigint, pad string, {columns}) USING iceberg {partitioning}"
            f" TBLPROPERTIES ({_pairs(layout | _SMALL_PIECES | MERGE_ON_READ | (properties or {}))})"
        )

    def set(self, properties: dict[str, Any]) -> None:
        self.alter(f"SET TBLPROPERTIES ({_pairs(properties)})")

    def alter(self, *changes: str) -> None:
        for change in changes:
            self.spark.sql(f"ALTER TABLE {self.name} {change}")

    def select(self, ids: range, values: str) -> str:
        """Give the query for one row an id; `values` are SQL expressions of `id` for the other columns."""
        return f"SELECT id, '{self.pad}' AS pad, {values} FROM range({ids.start}, {ids.stop}, {ids.step}, 1)"

    def insert(self, ids: range, values: str, branch: str | None = None) -> None:
        target = f"{self.name}.branch_{branch}" if branch else self.name
        self.spark.sql(f"INSERT INTO {target} {self.select(ids, values)}")

    def delete(self, where: str) -> None:
        self.spark.sql(f"DELETE FROM {self.name} WHERE {where}")

    def update(self, assignment: str, where: str) -> None:
        self.spark.sql(f"UPDATE {self.name} SET {assignment} WHERE {where}")

    def call(self, procedure: str, *arguments: str) -> None:
        system = ".".join([*self.name.split(".")[:-2], "system"])  # of the table's own catalog
        self.spark.sql(f"CALL {system}.{procedure}({', '.join([f'table => {self.name!r}', *arguments])})")

    def read(self, *question: Any, sql: str | None = None, **named: Any) -> Case:
        """Put a `Read` to Spark. `sql` is its filter in Spark's words, where those are not pyiceberg's."""
        read = Read(*question, **named)
        return Case(self.metadata, read, spark_rows(self.spark, self.name, replace(read, where=sql or read.where)))

    def read_generic(self, *question: Any, same_as: str | None = None, **named: Any) -> Case:
        """Put a `Read` to Java's generic reader. `same_as` picks the same rows, where Java cannot run the filter."""
        read = Read(*question, **named)
        asked = replace(read, where=same_as or read.where)
        return Case(self.metadata, read, generic_rows(self.iceberg, self.java, asked, self.new_path(".parquet")))

    def unchanged(self, case: Case, java_can_plan: bool = True) -> Case:
        """Carry an earlier answer over a change that keeps the rows, but after which Java cannot be trusted."""
        return replace(case, metadata=self.metadata, java_can_plan=java_can_plan)


def _pairs(properties: dict[str, Any]) -> str:
    return ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
