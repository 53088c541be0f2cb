"""Real catalogs on loopback. Each is a context manager that gives a pyiceberg catalog with a namespace `db`.

    with postgres(folder) as catalog:
        table = catalog.create_table("db.events", schema)
        attach(spark, catalog)  # Spark now knows the table as `postgres.db.events`

Tables lie in `folder`. Java's REST handlers and Hive's metastore need a JDK, and PostgreSQL its server programs.
"""

import logging
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyspark
from moto.server import ThreadedMotoServer
from pyiceberg.catalog import Catalog, load_catalog
from pyspark.sql import SparkSession

from testbed.spark import iceberg_jar

_SOURCES = Path(__file__).with_name("java")


@contextmanager
def java_rest(folder: Path) -> Iterator[Catalog]:
    """Java Iceberg's own REST handlers, over a Hadoop catalog. They take commits in format v3."""
    arguments = ["org.apache.iceberg.rest.RestServer", "type=hadoop", f"warehouse={folder}"]
    with _java_server("RestServer.java", arguments) as port:
        yield _connected("rest", type="rest", uri=f"http://127.0.0.1:{port}")


@contextmanager
def hive(folder: Path) -> Iterator[Catalog]:
    """Hive 2's metastore, with its database in memory."""
    settings = {
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:hms;create=true",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": folder.as_uri(),
    }
    client = {"hive.hive2-compatible": "true", "lock-check-min-wait-time": "0.02", "lock-check-max-wait-time": "0.5"}
    arguments = [*(f"-D{name}={value}" for name, value in settings.items()), "HiveMetastore"]
    with _java_server("HiveMetastore.java", arguments) as port:
        yield _connected("hive", type="hive", uri=f"thrift://127.0.0.1:{port}", **client)


@contextmanager
def postgres(folder: Path) -> Iterator[Catalog]:
    """A SQL catalog in a new PostgreSQL cluster."""
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    user, port = "postgres" if os.geteuid() == 0 else None, _free_port()  # The server refuses to run as root.
    with TemporaryDirectory() as cluster:
        if user:
            shutil.chown(cluster, user)
        run = partial(subprocess.run, check=True, user=user, cwd=cluster, stdout=subprocess.DEVNULL)
        run([programs / "initdb", "--no-sync", "--auth=trust", "--username=postgres", cluster])
        options = f"-c listen_addresses=127.0.0.1 -c port={port} -c unix_socket_directories= -c fsync=off"
        run([programs / "pg_ctl", "start", "-D", cluster, "-l", "log", "-o", options])
        uri = f"postgresql+psycopg2://postgres@127.0.0.1:{port}/postgres"
        try:
            with _connected("postgres", type="sql", uri=uri, warehouse=folder.as_uri()) as catalog:
                yield catalog
        finally:
            run([programs / "pg_ctl", "stop", "-D", cluster, "--mode=immediate"])


@contextmanager
def glue(folder: Path) -> Iterator[Catalog]:
    """moto's Glue. It ignores a table's version, so it cannot judge a race inside one commit."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    access = {
        "glue.endpoint": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "glue.region": "us-east-1",
        "glue.access-key-id": "testbed",
        "glue.secret-access-key": "made-up-secret-key",
    }
    try:
        yield _connected("glue", type="glue", warehouse=folder.as_uri(), **access)
    finally:
        server.stop()


def attach(spark: SparkSession, catalog: Catalog) -> None:
    """Let Spark use one of these catalogs, other than Glue, under the catalog's own name."""
    settings = {"type": catalog.properties["type"], "uri": catalog.properties["uri"], "cache-enabled": "false"}
    if settings["type"] == "sql":
        settings |= {
            "type": "jdbc",
            "uri": f"jdbc:postgresql://{settings['uri'].partition('@')[2]}",
            "warehouse": catalog.properties["warehouse"],
            "jdbc.user": "postgres",
            "jdbc.schema-version": "V1",
        }
    spark.conf.set(f"spark.sql.catalog.{catalog.name}", "org.apache.iceberg.spark.SparkCatalog")
    for name, value in settings.items():
        spark.conf.set(f"spark.sql.catalog.{catalog.name}.{name}", value)


def _connected(name: str, **properties: str) -> Catalog:
    catalog = load_catalog(name, **properties)
    catalog.create_namespace_if_not_exists("db")
    return catalog


@contextmanager
def _java_server(source: str, arguments: Sequence[str]) -> Iterator[int]:
    """Compile a server and run it, and give the port that it prints."""
    with TemporaryDirectory() as scratch:
        classes = os.pathsep.join([scratch, str(iceberg_jar()), f"{Path(pyspark.__file__).parent}/jars/*"])
        subprocess.run(["javac", "-proc:none", "-cp", classes, "-d", scratch, _SOURCES / source], check=True)
        command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classes, *arguments]
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                yield next(int(line.split()[1]) for line in server.stdout if line.startswith(b"port "))
            finally:
                server.kill()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
