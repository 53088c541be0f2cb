"""Reads, sinks, checkpoints and compaction on GCS, through each of pyiceberg's FileIOs."""

import traceback
from io import BytesIO
from uuid import uuid4

import pytest

from conformance.stores import check_reading_and_compacting, check_resuming_and_taking_over
from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, UnreadableFileError, merge_once, plan_scan
from pyiceberg_planutil.io.storage import delete, open_file, write_whole
from testbed.gcs import WAREHOUSE, gcs_properties, gcs_server
from testbed.rest import RestServer
from testbed.s3 import FILE_IOS
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.streaming import append, ids


@pytest.fixture(scope="module")
def gcs():
    with gcs_server() as started:
        yield started


@pytest.fixture(params=FILE_IOS)
def storage(request, gcs, monkeypatch):
    monkeypatch.setattr("gcsfs.retry.is_retriable", lambda _: False)  # It tries a refused token for half a minute.
    return gcs_properties(gcs.endpoint(), request.param)


@pytest.fixture
def catalog(storage, tmp_path):
    with sqlite_catalog(tmp_path, warehouse=WAREHOUSE, **storage) as catalog:
        yield catalog


@pytest.fixture
def writer(catalog):
    return TableWriter.create(catalog, schema_of(id="long"))


def test_every_format_is_read_and_compacted(writer):
    check_reading_and_compacting(writer)


def test_a_checkpoint_is_resumed_and_taken_over(writer):
    check_resuming_and_taking_over(writer, f"{writer.table.location()}/_progress")


def test_a_copy_goes_on_when_its_vended_tokens_expire(writer, catalog, storage, gcs):
    tokens = []

    def vend():
        tokens.append(uuid4().hex)
        return {"gcs.oauth2.token": tokens[-1]}

    append(writer, 1, 2)
    sink = TableWriter.create(catalog, schema_of(id="long"))
    with RestServer(catalog, planning=None, table_credentials=vend) as server:
        source, copy = (server.client(**storage).load_table(one.table.name()) for one in (writer, sink))
        for batch in MicroBatchPlanner(source).batches(ReadLimit(1)):
            for token in tokens:
                gcs.expire(token)
            assert merge_once(copy, batch, batch.plan, key="id")
    assert ids(plan_scan(sink.table.refresh().scan())) == [1, 2]


def test_a_refusal_is_called_one_and_shows_no_token(writer, catalog, storage, gcs):
    append(writer, 1)
    gcs.expire(token := uuid4().hex)
    with RestServer(catalog, planning=None, table_credentials={"gcs.oauth2.token": token}) as server:
        scan = server.client(**storage).load_table(writer.table.name()).scan()
        with pytest.raises(UnreadableFileError, match="the store refused") as caught:
            plan_scan(scan)
    assert token not in "".join(traceback.format_exception(caught.value))


def test_a_missing_file_is_called_missing(writer):
    writer.append(file := writer.data_file({"id": [1]}))
    for _ in range(2):
        delete(writer.table.io, file.file_path)
    with pytest.raises(UnreadableFileError) as caught:
        ids(plan_scan(writer.table.scan()))
    assert isinstance(caught.value.__cause__, FileNotFoundError)


def test_closing_a_file_makes_no_request(writer, gcs):
    write_whole(writer.table.io, path := f"{writer.table.location()}/file", BytesIO(bytes(range(256)) * 100_000))
    with open_file(writer.table.io, path) as file:
        assert file.read(258, 260).to_pybytes() == bytes([2, 3])
        assert gcs.take_downloads()[-1][1] == "bytes=258-259"
    assert gcs.take_downloads() == []


def test_a_small_file_is_downloaded_once(writer, gcs):
    append(writer, 1)
    plan = plan_scan(writer.table.scan())
    gcs.take_downloads()
    assert ids(plan) == [1]
    assert len(gcs.take_downloads()) == 1
