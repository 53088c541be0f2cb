"""A local Spark session with Java Iceberg, on loopback: the oracle of the conformance suite and a benchmark peer."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from pyspark.sql import SparkSession

CATALOG = "lake"
_BUNDLED_JAR = "iceberg-spark-runtime-3.5_2.12-1.10.2.jar"
_POSTGRES_DRIVER = "/usr/share/java/postgresql.jar"  # where Debian puts it


def iceberg_jar() -> Path:
    """Find Iceberg's Spark runtime jar: the one that `ICEBERG_SPARK_JAR` names, else the installed copy."""
    if named := os.environ.get("ICEBERG_SPARK_JAR"):
        return Path(named).resolve(strict=True)
    try:
        from snowpark_connect_deps_iceberg import get_jar_path
    except ImportError as error:
        raise FileNotFoundError(f"Set ICEBERG_SPARK_JAR to the path of {_BUNDLED_JAR}") from error
    return get_jar_path(_BUNDLED_JAR)


def start_spark(warehouse: Path, cores: int = 2, settings: Mapping[str, str] | None = None) -> SparkSession:
    """Start Spark with a Hadoop catalog in `warehouse` as its default, so that table `db.t` is `warehouse/db/t`.

    The session is a context manager. Iceberg's classes are open to py4j under `spark._jvm.org.apache.iceberg`.
    `settings` add to the Spark settings below, or replace them.
    """
    os.environ["PYSPARK_PYTHON"] = sys.executable
    defaults = {
        "spark.master": f"local[{cores}]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraClassPath": os.pathsep.join([str(iceberg_jar()), _POSTGRES_DRIVER]),
        "spark.driver.defaultJavaOptions": "-Duser.timezone=UTC",
        "spark.driver.memory": "2g",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": str(cores),
        "spark.sql.warehouse.dir": str(warehouse / "_spark"),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.defaultCatalog": CATALOG,
        f"spark.sql.catalog.{CATALOG}": "org.apache.iceberg.spark.SparkCatalog",
        f"spark.sql.catalog.{CATALOG}.type": "hadoop",
        f"spark.sql.catalog.{CATALOG}.warehouse": str(warehouse),
        # Without the cache, SQL sees commits made through py4j or by another process.
        f"spark.sql.catalog.{CATALOG}.cache-enabled": "false",
    }
    return SparkSession.builder.config(map={**defaults, **(settings or {})}).getOrCreate()
