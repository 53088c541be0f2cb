"""Catalogs that sign each request, for clients that have no keys."""

import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pyarrow as pa
import pytest

from pyiceberg_planutil import (
    CommitConflictError,
    FileWriter,
    MicroBatchPlanner,
    ReadLimit,
    UnreadableFileError,
    append_once,
    merge_once,
    plan_scan,
)
from pyiceberg_planutil.compaction import plan_compaction
from testbed.rest import RestServer
from testbed.s3 import s3_properties
from testbed.signer import ACCESS_KEY, SIGNERS, Signer
from testbed.tables import schema_of
from tests.support.reading import in_child, read_tasks
from tests.support.streaming import append, drain, ids

with_nessie = pytest.mark.parametrize("server", ["nessie"], indirect=True)


@pytest.fixture
def storage(s3):
    """Those of the catalog behind the server."""
    return s3_properties(s3.endpoint())


@pytest.fixture(params=SIGNERS)
def server(request, catalog, s3):
    s3.refuse_unsigned()
    with RestServer(catalog, planning=None, signer=Signer(request.param, s3.endpoint())) as server:
        yield server
    assert {request.access_key for request in s3.take_requests()} == {"testbed", ACCESS_KEY}


@pytest.fixture
def client(server):
    return server.client(credential="id:made-up-client-secret")


@pytest.fixture
def table(client, writer):
    append(writer, 0, 1, 2)
    return client.load_table(writer.table.name())


def test_a_read_goes_on_through_an_expiry(table, server):
    plan = plan_scan(table.scan())
    server.expire()
    assert ids(plan) == [0, 1, 2]


@with_nessie
def test_a_stream_into_another_table(table, client, server, create):
    sink = client.load_table(create(schema_of(id="long", text="string")).table.name())
    for batch in MicroBatchPlanner(table).batches(ReadLimit(max_files=1)):
        if batch.batch_id == 2:
            server.expire()
            assert merge_once(sink, batch, batch.plan, key="id")
        else:
            assert append_once(sink, batch, batch.plan)
    assert ids(plan_scan(sink.scan())) == [0, 1, 2]


@pytest.mark.parametrize("server", ["lakekeeper"], indirect=True)
def test_a_checkpoint_in_the_table(table, server):
    def batches():
        return MicroBatchPlanner(table).batches(ReadLimit(max_files=2), checkpoint=f"{table.location()}/_checkpoint")

    batch = next(batches())
    server.expire()
    batch.commit()
    assert [len(rows) for rows in drain(batches())] == [1]


def test_a_compaction_goes_on_through_an_expiry(table, server):
    plan = plan_compaction(table, rewrite_all=True)
    server.expire()
    assert plan.run()
    assert ids(plan_scan(table.scan())) == [0, 1, 2]


def test_the_files_of_a_conflict_are_removed(table, writer):
    plan = plan_compaction(table, rewrite_all=True)
    result = plan.rewriter.rewrite(plan.groups[0])
    plan_compaction(writer.table, rewrite_all=True).run()
    with pytest.raises(CommitConflictError):
        plan.commit([result])
    assert [writer.table.io.new_input(file.file_path).exists() for file in result.files] == [False]


def test_every_request_of_many_new_threads_is_signed(table):
    plan, together = plan_scan(table.scan(), split_size=1), Barrier(24)

    def read(_):
        together.wait()
        return read_tasks(plan.reader, plan.tasks[:1])

    with ThreadPoolExecutor(24) as threads:
        assert [len(rows) for rows in threads.map(read, range(24))] == [1] * 24


@with_nessie
@pytest.mark.parametrize("login", ["credential", "oauth2"])
def test_pickles_work_through_an_expiry(table, server, login, made_up):
    if login == "oauth2":
        table = server.client(auth=server.oauth2()).load_table(table.name())
    plan, compaction = plan_scan(table.scan()), plan_compaction(table, rewrite_all=True)
    pickled = pickle.dumps((plan.reader, FileWriter(table), compaction.rewriter))

    server.calls.clear()
    assert len(read_tasks(pickle.loads(pickled)[0], plan.tasks)) == 3
    assert {name for name, _ in server.calls} == {"sign"}

    server.expire()
    reader, file_writer, rewriter = pickle.loads(pickled)
    assert len(read_tasks(reader, plan.tasks)) == 3
    assert compaction.commit(map(rewriter.rewrite, compaction.groups))
    assert append_once(table, next(made_up), file_writer.write(pa.table({"id": [3]})))
    assert ids(plan_scan(table.scan())) == [0, 1, 2, 3]


@with_nessie
def test_a_forked_child_renews(table, server):
    plan = plan_scan(table.scan())
    assert ids(plan) == [0, 1, 2]
    server.expire()
    assert len(in_child("fork", read_tasks, plan.reader, list(plan.tasks))) == 3


def test_a_missing_file_is_called_missing(table, writer):
    plan = plan_scan(table.scan())
    writer.table.io.delete(plan.tasks[0].splits[0].path)
    with pytest.raises(UnreadableFileError) as caught:
        ids(plan)
    assert isinstance(caught.value.__cause__, FileNotFoundError)


@with_nessie
def test_a_login_that_cannot_be_renewed_is_named_and_not_shown(table, server):
    table = server.client().load_table(table.name())
    plan, secrets = plan_scan(table.scan()), [server.token, table.io.properties["s3.signer.endpoint"]]
    server.expire()
    with pytest.raises(UnreadableFileError, match="asking the catalog for others failed: Unauthorized") as caught:
        ids(plan)
    assert not any(secret in "".join(traceback.format_exception(caught.value)) for secret in secrets)
