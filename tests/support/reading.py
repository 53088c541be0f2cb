"""Ways to read a scan that check the whole read, the read in splits and the count against one another."""

import multiprocessing
from pathlib import Path

import pyarrow as pa
from pyiceberg.table import StaticTable

from pyiceberg_planutil import plan_scan
from testbed.tables import ContentFile

FINE = {"split_size": 200, "open_file_cost": 0}
"""Settings that cut even a small file into many tasks."""

START_METHODS = sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})


def read_tasks(reader, tasks) -> list[dict]:
    """Read each task alone, as workers would."""
    return [row for task in tasks for row in reader.read(task).read_all().to_pylist()]


def rows(scan) -> list[dict]:
    """Give the scan's rows, by `id` if it is selected, once every way to read them agrees."""
    whole, cut = plan_scan(scan), plan_scan(scan, **FINE)
    table = whole.to_arrow()
    table.validate(full=True)
    assert table.schema == whole.schema == cut.schema
    found = table.to_pylist()
    assert sorted(map(repr, read_tasks(cut.reader, cut.tasks))) == sorted(map(repr, found))
    assert whole.count() == cut.count() == len(found)
    return sorted(found, key=lambda row: (row.get("id") is None, row.get("id")))


def column(scan, name: str) -> list:
    return [row[name] for row in rows(scan)]


def ids(scan) -> list:
    return column(scan, "id")


def ids_without_catalog(metadata_location: str) -> list:
    """Plan and read the ids above 0."""
    return ids(StaticTable.from_metadata(metadata_location).scan(row_filter="id > 0"))


def in_child(method: str, function, *arguments):
    """Call a function in another process. A hang or an abort there is a `multiprocessing.TimeoutError` here."""
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(function, arguments).get(timeout=30)


def numbered(stop: int, start: int = 0) -> pa.Table:
    """Give rows for the `writer` fixture."""
    return pa.table({"id": range(start, stop), "text": [f"row {number}" for number in range(start, stop)]})


def local(file: ContentFile | str) -> Path:
    """Give the place on disk of a table's file."""
    return Path(getattr(file, "file_path", file).removeprefix("file://"))
