"""Copies of a table that a side may change. A copy has its own metadata, and shares the table's files."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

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
    if job.properties:  # The table is on S3, so its new files go there too.
        changes["location"] = f"{metadata.location}/{uuid4()}"
    if columns := job.options.get("sort_by"):
        fields = (SortField(metadata.schema().find_field(name).field_id, IdentityTransform()) for name in columns)
        order = SortOrder(*fields, order_id=1)
        changes |= {"sort_orders": [*metadata.sort_orders, order], "default_sort_order_id": order.order_id}
    return tables.write_copy(metadata, folder, **changes)


@contextmanager
def copy_in_catalog(job: Job) -> Iterator[Table]:
    """Give a copy in a SQLite catalog. Format v3 needs the option `rest` or `served`.

    `rest` is Java's REST catalog. `served` is a REST server in front of SQLite, which can also reach S3.
    """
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

            with sqlite_catalog(folder, **job.properties) as catalog:
                table = catalog.register_table("db.copy", location)
                with _served(table, job) if job.options.get("served") else nullcontext(table) as table:
                    yield table


@contextmanager
def _served(table: Table, job: Job) -> Iterator[Table]:
    from testbed.rest import RestServer

    with RestServer(table.catalog, planning=None) as server:
        yield server.client(**job.properties).load_table(table.name())
