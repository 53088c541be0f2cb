"""Tables on S3 behind a REST catalog: remote signing on Ray, and many writers at once."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pyarrow as pa
import pytest
import ray as ray_core

from pyiceberg_planutil import FileWriter, append_once, plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.ray import RayExecutor, read_iceberg
from testbed.rest import RestServer
from testbed.s3 import WAREHOUSE, s3_properties, s3_server
from testbed.signer import Signer
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.streaming import append, ids
from tests.support.writing import before_commits


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def writer(s3, tmp_path):
    s3.reset()
    with sqlite_catalog(tmp_path, warehouse=WAREHOUSE, **s3_properties(s3.endpoint())) as catalog:
        yield TableWriter.create(catalog, schema_of(id="long"))


@pytest.mark.parametrize(("kind", "planning"), [("lakekeeper", None), ("nessie", "completed")])
def test_workers_sign_through_an_expiry(ray, s3, writer, new_batch, kind, planning):
    append(writer, 0, 1, 2)
    s3.refuse_unsigned()
    with RestServer(writer.table.catalog, planning, signer=Signer(kind, s3.endpoint())) as server:
        login = {"auth": server.oauth2()} if kind == "nessie" else {"credential": "id:made-up-client-secret"}
        table = server.client(**login).load_table(writer.table.name())

        dataset, file_writer = read_iceberg(table.scan()), ray_core.put(FileWriter(table))
        plan = plan_compaction(table, rewrite_all=True)
        rewriter = ray_core.put(plan.rewriter)
        server.expire()

        assert sorted(row["id"] for row in dataset.take_all()) == [0, 1, 2]
        rewrite = ray_core.remote(lambda rewriter, group: rewriter.rewrite(group))
        assert plan.commit(ray_core.get([rewrite.remote(rewriter, group) for group in plan.groups]))
        write = ray_core.remote(lambda file_writer: file_writer.write(pa.table({"id": [3]})))
        assert append_once(table, new_batch(), ray_core.get(write.remote(file_writer)))

        plan = plan_compaction(table, rewrite_all=True)
        server.expire()
        with RayExecutor() as executor:
            assert plan.run(executor)
        assert ids(plan_scan(table.scan())) == [0, 1, 2, 3]


def test_eight_appenders_lose_no_batch_with_default_settings(s3, writer, new_batch):
    s3.set_latency(0.02)
    batches = [new_batch() for _ in range(16)]
    first_race = Barrier(8, timeout=120)
    with RestServer(writer.table.catalog, planning=None) as server:

        def append_one(number):
            table = server.client(**s3_properties(s3.endpoint())).load_table(writer.table.name())
            if number < first_race.parties:
                before_commits(table, first_race.wait)
            return append_once(table, batches[number], pa.table({"id": [number]}))

        with ThreadPoolExecutor(8) as appenders:
            assert all(appenders.map(append_one, range(16)))
        assert sum(name == "commit" for name, _ in server.calls) > 16
    assert ids(plan_scan(writer.table.refresh().scan())) == list(range(16))
