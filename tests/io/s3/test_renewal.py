"""Vended keys that expire, from a catalog that gives new ones at each load."""

import gc
import logging
import pickle
import traceback
from io import BytesIO

import pyarrow as pa
import pytest
from s3fs import S3FileSystem

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, UnreadableFileError, append_once, plan_scan
from pyiceberg_planutil.io.catalogs import file_io, reloaded
from pyiceberg_planutil.io.storage import open_file, read_whole, write_whole
from testbed.s3 import s3_properties
from tests.support.streaming import append, drain, ids

with_arrow = pytest.mark.parametrize("storage", ["pyarrow"], indirect=True)


@pytest.fixture
def table(server, storage, writer):
    append(writer, *range(6))
    return server.client(**storage).load_table(writer.table.name())


def used_keys(s3):
    return {request.access_key for request in s3.take_requests()} - {"testbed"}


def test_the_threads_of_a_read_renew_once(table, keys, caplog):
    caplog.set_level(logging.INFO, "pyiceberg_planutil")
    plan = plan_scan(table.scan(), split_size=1)
    keys.expire()
    assert ids(plan) == list(range(6))
    assert len(keys.vended) == 2
    assert [record.event for record in caplog.records if record.name.startswith("pyiceberg_planutil")] == ["renewal"]


def test_an_open_file_and_a_write_go_on(table, keys):
    io, path = file_io(table), f"{table.location()}/file"
    keys.expire()
    write_whole(io, path, BytesIO(b"abcdef"))
    with open_file(io, path) as file:
        keys.expire()
        assert file.read(2, 4).to_pybytes() == b"cd"


def test_a_stream_keeps_its_client_until_the_keys_expire(table, writer, keys, s3, tmp_path):
    with MicroBatchPlanner(table, prefetch=True) as planner:
        batches = planner.batches(ReadLimit(max_files=3), every=0, checkpoint=f"s3://lake/{tmp_path.name}")
        assert drain([next(batches)]) == [[0, 1, 2]]
        batch = next(batches)
        assert used_keys(s3) == {keys.vended[0]}
        keys.expire()
        batch.commit()
        append(writer, 6)
        assert drain([next(batches)]) == [[6]]


@with_arrow
def test_workers_get_the_newest_keys_and_no_login(table, server, keys, s3):
    pickled = pickle.dumps(reloaded(table).io)
    assert server.token.encode() not in pickled
    io = pickle.loads(pickled)
    read_whole(io, table.metadata_location)
    assert used_keys(s3) == {keys.vended[-1]} != {keys.vended[0]}
    keys.expire()
    with pytest.raises(UnreadableFileError, match="expired"):
        read_whole(io, table.metadata_location)


@with_arrow
def test_a_sink_leaves_the_table_as_a_refresh_would(table, keys, made_up):
    names, kind = set(vars(table)), type(table.io)
    keys.expire()
    assert append_once(table, next(made_up), pa.table({"id": [6]}))
    assert (set(vars(table)), type(table.io)) == (names, kind)
    assert table.io.properties["s3.access-key-id"] == keys.vended[-1]


def test_a_lasting_refusal_shows_no_token(table, keys, s3, server, caplog):
    caplog.set_level(logging.INFO, "pyiceberg_planutil")
    server.table_credentials = lambda: (keys(), keys.expire())[0]
    keys.expire()
    with pytest.raises(OSError, match="expired") as caught:
        write_whole(file_io(table), f"{table.location()}/file", BytesIO(b"a"))
    assert len(keys.vended) == 3
    assert "token-of" not in "".join(traceback.format_exception(caught.value)) + caplog.text


@with_arrow
def test_a_catalog_that_is_busy_or_refuses(table, keys, server):
    plan = plan_scan(table.scan())
    keys.expire()
    server.failures = [503]
    assert ids(plan) == list(range(6))
    keys.expire()
    server.failures = [403] * 100
    with pytest.raises(UnreadableFileError, match="asking the catalog for others failed: ForbiddenError"):
        ids(plan)


@with_arrow
def test_a_catalog_that_stays_down_is_named_with_the_refusal(table, keys, server, monkeypatch):
    monkeypatch.setattr("pyiceberg_planutil.io.retries.PATIENCE_SECONDS", 0)
    plan = plan_scan(table.scan())
    keys.expire()
    server.failures = [503] * 1000
    with pytest.raises(UnreadableFileError, match="store refused the credentials, and asking the catalog"):
        plan.to_arrow()


@with_arrow
def test_keys_are_not_given_up_for_those_of_the_environment(table, keys, server, s3):
    server.table_credentials = None
    for name in ("s3.access-key-id", "s3.secret-access-key", "s3.session-token"):
        del table.catalog.properties[name]
    keys.expire()
    s3.take_requests()
    with pytest.raises(UnreadableFileError, match="expired"):
        plan_scan(table.scan())
    assert used_keys(s3) == set(keys.vended)


@with_arrow
def test_the_keys_of_a_server_plan_give_way_to_the_tables(table, keys, server, storage, s3):
    server.planning, server.plan_credentials = "completed", {"s3.access-key-id": "of-the-plan"}
    plan = plan_scan(server.client(**storage).load_table(table.name()).scan())
    s3.expire_credentials("of-the-plan")
    assert ids(plan) == list(range(6))


@with_arrow
def test_the_clients_of_old_keys_are_let_go(table, server, s3):
    catalog = server.client(**s3_properties(s3.endpoint(), "fsspec"))
    counts = []
    for _ in range(3):
        read_whole(catalog.load_table(table.name()).io, table.metadata_location)
        counts.append(len(S3FileSystem._cache))
        gc.collect()
    assert counts[2] <= counts[1]
