"""Tables, and a way to run the examples, for the tests of the engines."""

import subprocess
import sys

import duckdb
from pyiceberg.io.pyarrow import PyArrowFileIO

from testbed.tables import Layout, schema_of
from tests.support.manual import ROOT
from tests.support.reading import local, numbered


def with_deletes(create):
    """Give a table of three files, one in each format, with all three kinds of deletes, and its live ids."""
    writer = create(schema_of(id="long", text="string"), version=3)
    formats = {0: "parquet", 100: "orc", 200: "avro"}
    files = [writer.data_file(numbered(at + 100, at), Layout(kind, group_rows=20)) for at, kind in formats.items()]
    writer.append(*files)
    writer.delete(writer.position_deletes({files[0]: [5]}), *writer.deletion_vectors({files[1]: [50]}))
    writer.delete(writer.equality_deletes({"id": [250]}))
    return writer.table, sorted({*range(300)} - {5, 150, 250})


def days(create):
    """Give a table of a file for each of the days 0 to 3, and those files."""
    writer = create(schema_of(id="long", day="int", text="string"), partition_by=["day"])
    files = writer.data_files({"id": range(8), "day": [n // 2 for n in range(8)], "text": [*"abcdefg", None]})
    writer.append(*files)
    return writer.table, files


def remove(files):
    for file in files:
        local(file).unlink()


def with_unreadable_text(writer):
    """Give a scan of the ids 0 and 1 that fails if it reads `text`, which it takes for a number."""
    writer.append(numbered(2))
    wrong = schema_of(id="long", text="long").model_copy(update={"schema_id": writer.table.schema().schema_id})
    scan = writer.table.scan()
    scan.table_metadata = scan.table_metadata.model_copy(update={"schemas": [wrong]})
    return scan


def connect_duckdb():
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def manifest_for_each_partition(create, count):
    writer = create(schema_of(id="long", part="int"), partition_by=["part"])
    for part in range(count):
        writer.append({"id": [2 * part, 2 * part + 1], "part": [part, part]})
    return writer


def watch_manifests(monkeypatch):
    """Give a list that gets the path of each manifest that this process opens."""
    opened, new_input = [], PyArrowFileIO.new_input

    def watched(io, location):
        if "/metadata/" in location and location.endswith(".avro") and "/snap-" not in location:
            opened.append(location)
        return new_input(io, location)

    monkeypatch.setattr(PyArrowFileIO, "new_input", watched)
    return opened


def python(*arguments):
    """Run Python in the project's folder, and give what it prints."""
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
