"""DuckDB with its Iceberg extension, as another writer of a REST catalog's tables.

    with duckdb_on(catalog) as duck:
        duck.sql("DELETE FROM db.events WHERE id = 1")

The extension is packaged for an older DuckDB than the library needs, so that one has a folder and a process of its own.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FOLDER = Path(sys.prefix, "duckdb-iceberg")  # where `make conformance` installs it


class DuckDBError(Exception):
    pass


class DuckDB:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        """Run a statement, and give its rows."""
        _send(self._process.stdin, query)
        answer = pickle.load(self._process.stdout)
        if isinstance(answer, str):
            raise DuckDBError(answer)
        return answer


@contextmanager
def duckdb_on(catalog: Any) -> Iterator[DuckDB]:
    """Start DuckDB with a REST catalog as its default, so that tables have the names that they have in pyiceberg."""
    if not FOLDER.exists():
        raise FileNotFoundError(f"{FOLDER} is missing: `make conformance` installs it")
    paths = os.pathsep.join(map(str, [FOLDER, Path(__file__).parents[1]]))
    command, pipe = [sys.executable, "-m", __name__, catalog.properties["uri"]], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | {"PYTHONPATH": paths}) as process:
        try:
            yield DuckDB(process)
        finally:
            process.kill()


def connect(uri: str) -> Any:
    """Connect in a process that has `FOLDER` first on its path."""
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    for name in "avro", "httpfs", "iceberg":
        connection.load_extension(str(next(FOLDER.rglob(f"{name}.duckdb_extension"))))
    access = "AUTHORIZATION_TYPE 'none', ACCESS_DELEGATION_MODE 'none'"
    connection.execute(f"ATTACH '' AS lake (TYPE iceberg, ENDPOINT '{uri}', {access})")
    connection.execute("USE lake.db; SET enable_progress_bar = false")
    connection.execute("SET preserve_insertion_order = false")  # or it refuses tables that size their row groups
    return connection


def _send(pipe: Any, message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _serve(uri: str) -> None:
    connection = connect(uri)
    while sys.stdin.buffer.peek(1):
        query = pickle.load(sys.stdin.buffer)
        try:
            answer = connection.execute(query).fetchall()
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        _send(sys.stdout.buffer, answer)


if __name__ == "__main__":
    _serve(sys.argv[1])
