"""Fixtures for all tests. Each test gets its own catalog and tables."""

from functools import partial
from itertools import count

import pytest

from pyiceberg_planutil import SourceBatch
from testbed.tables import FORMATS, TableWriter, schema_of, sqlite_catalog
from tests.support import hooks


@pytest.fixture(autouse=True)
def _every_hook_runs():
    hooks.waiting.clear()
    yield
    assert not hooks.waiting, "The test never reached these hooks, so it did not test what it says"


@pytest.fixture
def monkeypatch():
    with hooks.CheckedPatch.context() as patch:
        yield patch


@pytest.fixture
def catalog(tmp_path):
    """A SQLite catalog with a namespace `db`, which can also commit v3 tables."""
    with sqlite_catalog(tmp_path) as opened:
        yield opened


@pytest.fixture
def create(catalog):
    """`create(schema, partition_by=..., version=..., properties=...)` gives the `TableWriter` of a new table."""
    return partial(TableWriter.create, catalog)


@pytest.fixture
def writer(create):
    """The writer of an empty, unpartitioned v2 table with a long `id` and a string `text`."""
    return create(schema_of(id="long", text="string"))


@pytest.fixture(params=FORMATS)
def file_format(request):
    """Runs the test for Parquet, ORC and Avro."""
    return request.param


@pytest.fixture
def made_up():
    """An iterator of batches, for tests that make up their rows."""
    return (SourceBatch("made-up", number) for number in count())
