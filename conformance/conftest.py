"""The processes that the suite shares. Each test writes its own table."""

from uuid import uuid4

import pytest

from conformance.java.session import start_oracle
from pyiceberg_planutil import SourceBatch
from testbed import catalogs
from testbed.ray import local_ray


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def spark(warehouse):
    with start_oracle(warehouse) as session:
        yield session


@pytest.fixture(scope="session")
def rest(warehouse):
    """Java's REST handlers, which serve the tables of Spark's own catalog under the same names."""
    with catalogs.java_rest(warehouse) as catalog:
        yield catalog


@pytest.fixture(scope="session")
def hive(tmp_path_factory):
    with catalogs.hive(tmp_path_factory.mktemp("hive")) as catalog:
        yield catalog


@pytest.fixture(scope="session")
def ray():
    with local_ray():
        yield


@pytest.fixture(scope="session")
def new_batch():
    """Each call gives the first batch of a new stream, so a sink has not seen it."""
    return lambda: SourceBatch(uuid4().hex, 0)


def pytest_collection_modifyitems(items):
    """Compaction changes the tables that other tests have written, so it comes last."""
    items.sort(key=lambda item: item.path.name == "test_compaction.py")
