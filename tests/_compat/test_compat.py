"""The private names of other libraries that this one uses still do what it expects."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table.update import SetPropertiesUpdate
from pyiceberg.typedef import Record

from pyiceberg_planutil._compat.fsspec import forget_instance, is_buffered_upload, range_fetcher
from pyiceberg_planutil._compat.pyarrow import expression_tree
from pyiceberg_planutil._compat.pyiceberg import (
    arrow_filesystem,
    call_table_endpoint,
    commit_once,
    fsspec_filesystem,
    is_unchanged,
    plans_on_server,
    record_values,
    snapshot_range,
    with_own_client,
)
from testbed.rest import RestServer


def test_record_values():
    assert record_values([Record(1, 2, 3), Record(4, 5, 6)], [2, 0]) == [[3, 6], [1, 4]]


def test_snapshot_range(writer):
    first, second = (writer.append({"id": [number]}).snapshot_id for number in range(2))
    assert snapshot_range(writer.table.incremental_append_scan(from_snapshot_id_exclusive=first)) == (first, second)


def test_is_unchanged(writer, catalog):
    stale = catalog.load_table(writer.table.name())
    assert is_unchanged(stale)
    writer.append({"id": [1]})
    assert not is_unchanged(stale)
    catalog.drop_table(writer.table.name())
    assert not is_unchanged(writer.table)


def test_commit_once(writer, catalog):
    commit_once(writer.table, (SetPropertiesUpdate(updates={"a": "b"}),), ())
    assert writer.table.properties["a"] == catalog.load_table(writer.table.name()).properties["a"] == "b"


def test_the_rest_catalogs_endpoints_and_session(writer, catalog):
    assert not plans_on_server(writer.table.scan())
    with RestServer(catalog) as server:
        table = server.client().load_table(writer.table.name())
        assert plans_on_server(table.scan())
        assert call_table_endpoint(table.catalog, table.name(), "POST", "plan", "{}")["status"] == "completed"


def test_range_fetcher():
    class File(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            return b"abcdef"[start:end]

    assert range_fetcher(File(None, "path", size=6))(1, 3) == b"bc"
    assert range_fetcher(object()) is None


def test_the_filesystems_behind_files(tmp_path):
    by_arrow, by_fsspec = (io.new_input(str(tmp_path)) for io in (PyArrowFileIO(), FsspecFileIO({})))
    filesystem, path = arrow_filesystem(by_arrow)
    assert (filesystem.type_name, path) == ("local", str(tmp_path))
    assert fsspec_filesystem(by_fsspec).isdir(path)
    assert arrow_filesystem(by_fsspec) is fsspec_filesystem(by_arrow) is None


def test_forget_instance():
    kept = MemoryFileSystem(name="mine")
    assert MemoryFileSystem(name="mine") is kept
    forget_instance(kept)
    assert MemoryFileSystem(name="mine") is not kept


def test_is_buffered_upload(tmp_path):
    upload = AbstractBufferedFile(None, "path", "wb")
    assert is_buffered_upload(upload)
    upload.closed = True
    with FsspecFileIO({}).new_output(str(tmp_path / "file")).create() as local:
        assert not is_buffered_upload(local)


def test_with_own_client(catalog):
    assert with_own_client(catalog) is catalog
    hive = pytest.importorskip("pyiceberg.catalog.hive").HiveCatalog("hive", uri="thrift://127.0.0.1:9")  # not opened
    assert with_own_client(hive)._client is not hive._client


def test_dafts_native_forms():
    daft = pytest.importorskip("daft")
    from pyiceberg_planutil._compat.daft import native_schema, pushed_filter, schema_of

    schema = daft.Schema.from_pydict({"a": daft.DataType.int64()})
    assert schema_of(daft.daft.PyRecordBatch.empty(native_schema(schema))) == schema
    assert pushed_filter(daft.daft.PyPushdowns()) is None


def test_expression_tree():
    tree = expression_tree((pc.field("it's", "b") > 1) & pc.field("a").isin([2]))
    assert tree.function == "and_kleene"
    greater, is_in = tree.arguments
    assert greater == ("greater", [("it's", "b"), pa.scalar(1)], None)
    assert (is_in.arguments, is_in.options["value_set"].as_py()) == ([("a",)], [2])
