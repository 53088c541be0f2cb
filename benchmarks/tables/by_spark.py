"""Tables that Spark itself wrote, and changed with its own UPDATE, DELETE and MERGE."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.table import StaticTable

from benchmarks import tables
from benchmarks.tables import rows

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_SETTINGS = {
    "spark.driver.memory": "4g",
    "spark.sql.shuffle.partitions": "200",  # Spark's default, which decides the order of the rows that it writes
    "spark.sql.files.openCostInBytes": "128m",  # so that each file of the source becomes a file of the table
}

# Keys are even, so each statement changes about 1% of the rows, in every page of every file.
UPDATE = "UPDATE db.t SET price = price + 1 WHERE key % 200 = 0"
DELETE = "DELETE FROM db.t WHERE key % 200 = 0"
DELETE_A_TENTH = "DELETE FROM db.t WHERE key % 20 = 0"
MERGE = """
    MERGE INTO db.t old
    USING (SELECT id * 110 AS id, id * 2 AS key, 1.5D AS price, 'merged' AS kind, 'text' AS text FROM range(100000)) new
    ON old.id = new.id
    WHEN MATCHED AND new.key % 20 = 0 THEN DELETE
    WHEN MATCHED THEN UPDATE SET price = new.price
    WHEN NOT MATCHED THEN INSERT *
"""


@dataclass(frozen=True)
class Loaded:
    """Millions of rows, from a Parquet file for each million. With `file_bytes`, Spark cuts them into small files."""

    millions: int
    partitioned: bool = False
    version: int = 2
    file_bytes: int | None = None
    make_rows: Callable[[np.ndarray], pa.Table] = rows.events

    def __call__(self, folder: Path, location: str) -> str:
        with _spark(folder) as spark, TemporaryDirectory(dir=folder) as source:
            for number, ids in enumerate(np.split(np.arange(self.millions * 10**6), self.millions)):
                pq.write_table(self.make_rows(ids), f"{source}/{number}.parquet")
            partitioning = "PARTITIONED BY (kind)" if self.partitioned else ""
            loaded = spark.read.parquet(source)
            columns = ", ".join(map(" ".join, loaded.dtypes))
            spark.sql(
                f"CREATE TABLE db.t ({columns}) USING iceberg"
                f" {partitioning} TBLPROPERTIES ('format-version' = '{self.version}')"
            )
            options = {"target-file-size-bytes": str(self.file_bytes)} if self.file_bytes else {}
            loaded.writeTo("db.t").options(**options).append()
        return _latest_metadata(folder)


@dataclass(frozen=True)
class Changed:
    """Another table after one statement. It shares that table's files."""

    base: str
    statement: str
    mode: Literal["copy-on-write", "merge-on-read"]

    def __call__(self, folder: Path, location: str) -> str:
        metadata = StaticTable.from_metadata(tables.location(self.base)).metadata
        modes = {f"write.{kind}.mode": self.mode for kind in ("update", "delete", "merge")}
        tables.write_copy(metadata, folder / "db" / "t", properties=metadata.properties | modes)
        with _spark(folder) as spark:
            spark.sql(self.statement)
        return _latest_metadata(folder)


@contextmanager
def _spark(warehouse: Path) -> Iterator["SparkSession"]:
    from testbed.spark import start_spark

    with start_spark(warehouse, settings=_SETTINGS) as spark:
        yield spark


def _latest_metadata(warehouse: Path) -> str:
    folder = warehouse / "db" / "t" / "metadata"
    version = (folder / "version-hint.text").read_text()
    return (folder / f"v{version}.metadata.json").as_uri()
