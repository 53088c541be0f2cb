"""The writers on an object store that throttles, fails and refuses expired keys."""

import traceback

import numpy as np
import pyarrow as pa
import pytest

from pyiceberg_planutil import CommitConflictError, PlanUtilError, RewriteError, append_once, merge_once
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import schema_of
from tests.support.compaction import data_files, fill, ids, rewritten
from tests.support.writing import NO_WAIT, served


def test_a_commit_and_a_conflict(create):
    writer = create(schema_of(id="long", kind="string"), partition_by=["kind"])
    writer.delete(writer.position_deletes({fill(writer, files=2, kind="a b/é")[0]: [0]}))
    (winner, won), (loser, lost) = rewritten(writer.table), rewritten(writer.table)

    winner.commit(won)
    with pytest.raises(CommitConflictError):
        loser.commit(lost)

    assert ids(writer.table) == list(range(1, 8))
    assert len(data_files(writer)) == 1
    assert not writer.table.io.new_input(lost[0].files[0].file_path).exists()


@pytest.fixture
def table(server, storage, writer):
    """Has the ids 0 to 7, and comes from a catalog that vends new keys at each load."""
    fill(writer, files=2)
    return server.client(**storage).load_table(writer.table.name())


def test_keys_expire_before_a_rewrite_and_before_its_commit(table, keys):
    plan = plan_compaction(table, rewrite_all=True)
    keys.expire()
    results = [plan.rewriter.rewrite(group) for group in plan.groups]
    keys.expire()
    assert plan.commit(results)
    assert ids(table) == list(range(8))


def test_a_sink_takes_the_keys_of_its_own_load_and_never_shows_them(table, keys, server, made_up):
    first, second = next(made_up), next(made_up)
    keys.expire()
    assert merge_once(table, first, pa.table({"id": [0, 8]}), "id")
    assert len(table.scan().to_arrow()) == 9

    server.table_credentials = lambda: (keys(), keys.expire())[0]
    keys.expire()
    with pytest.raises(PlanUtilError, match="xpired") as caught:
        append_once(table, second, pa.table({"id": [9]}))
    assert "token-of" not in "".join(traceback.format_exception(caught.value))


def test_throttled_writes_are_repeated(writer, s3, made_up):
    batch = next(made_up)
    for name in "parquet", "avro":
        s3.fail("SlowDown", 3, rf"(PUT|POST) .*\.{name}")
    assert append_once(writer.table, batch, pa.table({"id": [1]}))
    assert ids(writer.table) == [1]


@pytest.mark.parametrize("storage", ["fsspec"], indirect=True)
def test_a_multipart_upload_that_fails_is_aborted(create, s3, made_up):
    table, batch = create(schema_of(blob="binary")).table, next(made_up)
    noise, of_other_tests = np.random.default_rng(0), s3.open_uploads()
    s3.fail("AccessDenied", 100, "partNumber=2")
    with pytest.raises(RewriteError, match="Cannot write the new files"):
        append_once(table, batch, pa.table({"blob": [noise.bytes(2**20) for _ in range(60)]}))
    assert s3.open_uploads() == of_other_tests


@pytest.mark.parametrize("storage", ["pyarrow"], indirect=True)
def test_a_retry_reads_only_what_is_new(create, s3):
    writer, requests = create(schema_of(id="long"), properties=NO_WAIT), []
    for number in range(8):
        writer.append({"id": [number]})

    def overtake():
        requests.append([request for request in s3.take_requests() if not request.path.endswith(".json")])
        if len(requests) < 5:
            writer.append({"id": [100]})
            s3.take_requests()

    plan = plan_compaction(served(writer, meanwhile=overtake), rewrite_all=True)
    plan.run()

    assert ids(writer.table) == [*range(8), *[100] * 4]
    read = [request.path for some in requests[1:] for request in some if request.method == "GET"]
    assert len(read) == len(set(read))
    assert max(len({request.path for request in some}) for some in requests[2:]) <= 4  # two of their commits, and ours
