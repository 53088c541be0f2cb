"""What the tests of this library's writers share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

from pyiceberg.catalog import Catalog

from conformance.java.answers import to_arrow
from conformance.java.table import SparkTable


@contextmanager
def before_our_commit(catalog: Catalog, interfere: Callable[[], object]) -> Iterator[None]:
    """Run `interfere` once, after the writer has loaded the table and before the catalog gets its commit."""
    commit, pending = catalog.commit_table, [interfere]

    def commit_later(*arguments):
        if pending:
            pending.pop()()
        return commit(*arguments)

    with patch.object(catalog, "commit_table", commit_later):
        yield
    assert not pending, "Nothing was committed"


def values_by_id(table: SparkTable, column: str = "n") -> dict[int, object]:
    """Read one column with Spark. No id may be there twice."""
    rows = to_arrow(table.spark.sql(f"SELECT id, {column} FROM {table.name}")).to_pylist()
    values = {row["id"]: row[column] for row in rows}
    assert len(values) == len(rows)
    return values
