"""Storage credentials that a REST catalog hands out."""

import pickle

import pytest

from pyiceberg_planutil import plan_scan
from testbed.rest import RestServer
from tests.support.reading import numbered, read_tasks


@pytest.mark.parametrize(
    ("planning", "plan_key", "used"),
    [(None, None, "table"), ("completed", None, "table"), ("completed", "plan", "plan"), ("submitted", "plan", "plan")],
)
def test_workers_use_the_vended_credentials(catalog, writer, storage, s3, planning, plan_key, used):
    writer.append(file := writer.data_file(numbered(3)))
    vended = {
        "table_credentials": {"s3.access-key-id": "table"},
        "plan_credentials": plan_key and {"s3.access-key-id": plan_key},
    }
    with RestServer(catalog, planning, **vended) as server:
        plan = plan_scan(server.client(**storage).load_table(writer.table.name()).scan())
    s3.take_requests()
    reader, tasks = pickle.loads(pickle.dumps((plan.reader, list(plan.tasks))))
    assert read_tasks(reader, tasks) == numbered(3).to_pylist()
    assert {(request.path, request.access_key) for request in s3.take_requests()} == {(file.file_path, used)}


def test_each_file_uses_the_longest_prefix_that_it_has(catalog, writer, storage, s3):
    writer.append(*(files := [writer.data_file(numbered(2)), writer.data_file(numbered(3, 2))]))
    keys = {"s3://": "bucket", files[1].file_path[:-10]: "narrow"}
    more = {prefix: {"s3.access-key-id": key} for prefix, key in keys.items()}
    with RestServer(catalog, plan_credentials={"s3.access-key-id": "wide"}, more_plan_credentials=more) as server:
        plan = plan_scan(server.client(**storage).load_table(writer.table.name()).scan())
    s3.take_requests()
    pickled = pickle.dumps((plan.reader, list(plan.tasks)))
    assert server.token.encode() not in pickled
    assert read_tasks(*pickle.loads(pickled)) == numbered(3).to_pylist()
    used = {(request.path, request.access_key) for request in s3.take_requests()}
    assert used == {(files[0].file_path, "wide"), (files[1].file_path, "narrow")}
