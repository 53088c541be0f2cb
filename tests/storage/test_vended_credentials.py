"""Storage credentials that a REST catalog hands out."""

import pickle

import pytest

from pyiceberg_planutil import plan_scan
from testbed.rest import RestServer
from tests.reading.support import numbered, read_tasks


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
