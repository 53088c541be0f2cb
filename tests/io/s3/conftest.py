"""One S3 server for all of these tests, because it takes seconds to start. Each test gets its own tables on it."""

import pytest

from testbed.rest import RestServer
from testbed.s3 import FILE_IOS, WAREHOUSE, Keys, s3_properties, s3_server
from testbed.tables import sqlite_catalog


@pytest.fixture(scope="session")
def _server():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(_server):
    _server.reset()
    return _server


@pytest.fixture(params=FILE_IOS)
def storage(request, s3):
    """The properties that reach the server, through each of pyiceberg's FileIOs."""
    return s3_properties(s3.endpoint(), request.param)


@pytest.fixture
def catalog(tmp_path, storage):
    """Puts the tables of `create` and `writer` on S3."""
    with sqlite_catalog(tmp_path, warehouse=WAREHOUSE, **storage) as opened:
        yield opened


@pytest.fixture
def keys(s3):
    return Keys(s3)


@pytest.fixture
def server(catalog, keys):
    """A REST catalog that vends new keys at each load."""
    with RestServer(catalog, planning=None, table_credentials=keys) as server:
        yield server
