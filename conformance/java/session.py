"""Spark, set up for very many tiny jobs."""

from pathlib import Path

from pyspark.sql import SparkSession

from testbed.spark import start_spark

_SETTINGS = {
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.orc.columnarWriterBatchSize": "25",
    "spark.sql.parquet.int96RebaseModeInWrite": "CORRECTED",
    "spark.sql.optimizer.runtime.rowLevelOperationGroupFilter.enabled": "false",
}


def start_oracle(warehouse: Path) -> SparkSession:
    """Start the session that writes and reads the tables in `warehouse`."""
    return start_spark(warehouse, settings=_SETTINGS)
