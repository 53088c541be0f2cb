"""Copies of a table that a side may change. A copy has its own metadata, and shares the table's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pyiceberg.table import Table
from pyiceberg.table.sorting import SortField, SortOrder
from pyiceberg.transforms import IdentityTransform

from benchmarks import tables
from benchmarks.job import Job


def scratch() -> TemporaryDirectory[str]:
    """A folder on the disk that holds the tables."""
    return TemporaryDirectory(dir=tables.ROOT, prefix="scratch-")


def copy_metadata(job: Job, folder: Path, properties: dict[str, str] | None = None) -> str:
    """Copy the job's table into `folder`. With the option `sort_by`, the copy is sorted by those columns."""
    metadata = job.table().metadata
    changes: dict[str, object] = {"properties": metadata.properties | (properties or {})}
    if columns := job.options.get("sort_by"):
        fields = (SortField(metadata.schema().find_field(name).field_id, IdentityTransform()) for name in columns)
        order = SortOrder(*fields, order_id=1)
        changes |= {"sort_orders": [*metadata.sort_orders, order], "default_sort_order_id": order.order_id}
    return tables.write_copy(metadata, folder, **changes)


@contextmanager
def copy_in_catalog(job: Job) -> Iterator[Table]:
    """Give a copy in a SQLite catalog, or with the option `rest` in Java's REST catalog, which format v3 needs."""
    with scratch() as name:
        folder = Path(name)
        location = copy_metadata(job, folder / "db" / "copy")
        if job.options.get("rest"):
            from testbed.catalogs import java_rest

            with java_rest(folder) as catalog:
                table = catalog.load_table("db.copy")
                table.transaction().set_properties(comment="A server's first commit is slow").commit_transaction()
                yield table
        else:
            from testbed.tables import sqlite_catalog

            with sqlite_catalog(folder) as catalog:
                yield catalog.register_table("db.copy", location)
