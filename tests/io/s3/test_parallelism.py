"""What planning and reading with `parallelism` fetch from S3."""

import numpy as np
import pyarrow as pa
import pytest

from pyiceberg_planutil import plan_scan
from testbed.rest import RestServer
from testbed.tables import Layout, schema_of

ROWS = 2_000_000


@pytest.mark.parametrize("has_index", [False, True])
def test_a_row_group_is_cut_only_if_its_parts_can_be_fetched_alone(create, s3, has_index):
    writer = create(schema_of(id="long", noise="long"))
    rows = pa.table({"id": pa.arange(0, ROWS), "noise": pa.arange(0, ROWS)})
    options = {"use_dictionary": False, "compression": "none", "write_page_index": has_index}
    writer.append(file := writer.data_file(rows, Layout(group_rows=ROWS, options=options)))

    def fetched():
        gets = (request for request in s3.take_requests() if request.method == "GET")
        return sum(request.size for request in gets if request.path == file.file_path) / file.file_size_in_bytes

    s3.take_requests()
    plan = plan_scan(writer.table.scan("id >= 1000"), parallelism=3)
    assert 0 < fetched() < 0.01
    assert len(plan.tasks) == (3 if has_index else 1)
    ids = np.concatenate([plan.reader.read(task).read_all()["id"].to_numpy() for task in plan.tasks])
    np.testing.assert_array_equal(np.sort(ids), np.arange(1000, ROWS))
    assert fetched() < 1.15


def test_footers_are_read_with_the_keys_that_came_with_a_servers_plan(catalog, writer, storage, s3):
    writer.append(writer.data_file({"id": range(3)}, record_count=10**8, split_offsets=None))
    with RestServer(catalog, "completed", plan_credentials={"s3.access-key-id": "plan"}) as server:
        table = server.client(**storage).load_table(writer.table.name())
        s3.take_requests()
        plan_scan(table.scan(), parallelism=3)
    assert {request.access_key for request in s3.take_requests() if request.path.endswith(".parquet")} == {"plan"}
