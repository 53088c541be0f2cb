"""Throttling, server errors and broken connections that outlast the S3 clients' own retries."""

import logging
from io import BytesIO

import pytest
from pyiceberg.io import load_file_io
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil import MicroBatchPlanner, UnreadableFileError, plan_scan
from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.io import retries
from pyiceberg_planutil.io.storage import delete, read_whole, write_whole
from tests.support.streaming import append, drain, ids


@pytest.fixture(autouse=True)
def impatient_clients(monkeypatch):
    """The clients' own retries take seconds."""
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0)


@pytest.fixture
def storage(storage):
    return storage | {"s3.retry-strategy-impl": "testbed.s3.NoRetries", "s3.access-key-id": "impatient"}


@pytest.fixture
def outage(s3, caplog):
    """`outage(kind, matching)` fails requests until this library has begun to wait. It gives the list of retries."""
    caplog.set_level(logging.INFO, retries.logger.name)
    logged = []

    def end(record):
        s3.end_failures()
        logged.append(record)

    def begin(kind, matching, after=0):
        logged.clear()
        s3.fail(kind, 10**6, matching, after)
        return logged

    retries.logger.addFilter(end)
    yield begin
    retries.logger.removeFilter(end)


@pytest.mark.parametrize(
    ("kind", "matching"), [("SlowDown", "HEAD"), ("InternalError", "GET .*avro"), ("reset", "GET .*parquet")]
)
def test_a_scan_goes_on(writer, outage, kind, matching):
    append(writer, 1, 2)
    logged = outage(kind, matching)
    assert ids(plan_scan(writer.table.scan())) == [1, 2]
    assert logged


def test_a_stream_and_its_checkpoint_go_on(writer, outage, tmp_path):
    checkpoint = f"s3://lake/{tmp_path.name}"
    for number, (kind, matching) in enumerate([("SlowDown", "list-type"), ("reset", "(PUT|POST) .*json")]):
        append(writer, number)
        logged = outage(kind, matching)
        assert drain(MicroBatchPlanner(writer.table).batches(checkpoint=checkpoint)) == [[number]]
        assert logged


def test_a_denial_is_not_waited_out(writer, outage):
    append(writer, 1)
    logged = outage("AccessDenied", "parquet")
    with pytest.raises(UnreadableFileError, match="refused"):
        ids(plan_scan(writer.table.scan()))
    assert not logged


def assert_aborted(io, path, s3):
    """Arrow has no way to abort an upload."""
    assert isinstance(io, PyArrowFileIO) or path.removeprefix("s3://lake/") not in s3.open_uploads()


class TestWrites:
    CONTENT = bytes(range(256)) * (12 * MIB // 256)

    @pytest.fixture
    def io(self, storage, monkeypatch):
        io = load_file_io(storage)
        if hasattr(io, "get_fs"):
            monkeypatch.setattr(io.get_fs("s3"), "default_block_size", 5 * MIB)
        return io

    @pytest.fixture
    def path(self, tmp_path):
        return f"s3://lake/{tmp_path.name}/file"

    def test_a_failed_part_is_aborted_and_the_file_written_again(self, io, path, outage, s3):
        logged = outage("InternalError", "partNumber=2")
        write_whole(io, path, BytesIO(self.CONTENT))
        assert logged
        assert read_whole(io, path) == self.CONTENT
        assert_aborted(io, path, s3)

    def test_a_refused_part_leaves_nothing(self, io, path, s3):
        s3.fail("AccessDenied", 10**6, "partNumber=2")
        with pytest.raises(OSError, match="as the test asked"):
            write_whole(io, path, BytesIO(self.CONTENT))
        assert not io.new_input(path).exists()
        assert_aborted(io, path, s3)

    def test_ctrl_c_leaves_nothing(self, io, path, s3):
        class Interrupted(BytesIO):
            def read(self, size):
                if self.tell():
                    raise KeyboardInterrupt
                return super().read(size)

        with pytest.raises(KeyboardInterrupt):
            write_whole(io, path, Interrupted(self.CONTENT))
        assert not io.new_input(path).exists()
        assert_aborted(io, path, s3)

    def test_deleting_twice_is_no_error(self, io, path):
        write_whole(io, path, BytesIO(b"a"))
        delete(io, path)
        delete(io, path)
        assert not io.new_input(path).exists()
