"""The writers on real catalogs, with Spark as the other writer."""

import json
import time
from contextlib import contextmanager
from unittest.mock import patch
from uuid import uuid4

import boto3
import pyarrow as pa
import pytest
from moto.core import enable_iam_authentication
from pyiceberg.catalog import load_catalog
from sqlalchemy import NullPool, create_engine, text

from conformance.java.streams import SparkStream
from conformance.java.table import SparkTable
from conformance.rows import rows_of
from conformance.writers import before_our_commit, values_by_id
from pyiceberg_planutil import (
    MicroBatchPlanner,
    PlanUtilError,
    SourceBatch,
    TableCheckpoint,
    UnsupportedError,
    append_once,
    merge_once,
)
from pyiceberg_planutil.compaction import plan_compaction
from testbed import catalogs

SCHEMA = pa.schema({"id": pa.int64(), "n": pa.int32()})


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with catalogs.postgres(tmp_path_factory.mktemp("postgres")) as catalog:
        yield catalog


@pytest.fixture(scope="module")
def glue(tmp_path_factory):
    with catalogs.glue(tmp_path_factory.mktemp("glue")) as catalog:
        yield catalog


@pytest.fixture(params=["rest", "postgres", "hive"])
def catalog(request, spark):
    started = request.getfixturevalue(request.param)
    catalogs.attach(spark, started)
    return started


def created_by_spark(spark, catalog, version=2, properties=None):
    """Give a new table as Spark has it, and as pyiceberg has it."""
    name = f"db.t{uuid4().hex}"
    table = SparkTable(spark, f"{catalog.name}.{name}", version=version)
    table.create("n int", "bucket(2, id)", properties)
    return table, catalog.load_table(name)


def rows(ids, n):
    return pa.table({"id": list(ids), "n": [n] * len(ids)}, SCHEMA)


def test_each_writer_commits_after_spark(spark, catalog, new_batch):
    table, ours = created_by_spark(spark, catalog)

    batch = new_batch()
    with before_our_commit(catalog, lambda: table.insert(range(10), "0")):
        assert append_once(ours, batch, rows(range(10, 20), 1))
    model = dict.fromkeys(range(10), 0) | dict.fromkeys(range(10, 20), 1)
    assert values_by_id(table) == model

    with before_our_commit(catalog, lambda: table.update("n = 2", "id IN (1, 2, 11)")):
        assert merge_once(ours, new_batch(), rows([1, 3, 11, 20], 3), key="id")
    model |= {2: 2} | dict.fromkeys([1, 3, 11, 20], 3)
    assert values_by_id(table) == model

    with before_our_commit(catalog, lambda: table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")):
        assert merge_once(ours, new_batch(), rows([1, 4], 4), key="id")
    model |= {1: 4, 4: 4}
    assert values_by_id(table) == model

    with before_our_commit(catalog, lambda: table.insert(range(30, 40), "5")):
        assert plan_compaction(ours, rewrite_all=True).run()
    model |= dict.fromkeys(range(30, 40), 5)
    assert values_by_id(table) == model

    with before_our_commit(catalog, lambda: table.delete("id = 5")):
        assert plan_compaction(ours, rewrite_all=True).run().summary["added-position-deletes"] == "1"
    del model[5]
    assert values_by_id(table) == model

    table.java.expireSnapshots().expireOlderThan(2**62).commit()
    assert not append_once(ours, batch, rows(range(10, 20), 1))
    assert values_by_id(table) == model


@pytest.mark.parametrize("kind", ["rest", "postgres", "hive", "glue"])
def test_a_sink_keeps_its_record_and_follows_a_schema(request, kind):
    catalog = request.getfixturevalue(kind)
    source, copy = (catalog.create_table(f"db.t{uuid4().hex}", SCHEMA) for _ in range(2))
    earlier = catalog.load_table(copy.name())

    def sync():
        planner = MicroBatchPlanner(source, changes=True)
        for batch in planner.batches(checkpoint=TableCheckpoint(copy, "A copy")):
            merge_once(copy, batch, batch.plan, key="id", follow_schema=True)

    source.append(rows([1, 2], 0))
    sync()
    source.update_schema().rename_column("n", "m").commit()
    source.delete("id = 1")
    with stale_once(catalog, earlier):
        sync()
    assert copy.scan().to_arrow().to_pylist() == [{"id": 2, "m": 0}]

    assert append_once(copy, largest := SourceBatch("é/" * 500, 7, "x" * 65_536), [])
    assert SourceBatch.last(copy, largest.stream_id) == largest


@contextmanager
def stale_once(catalog, earlier):
    """Answer the next load of a table with an earlier version."""
    load, pending = type(catalog).load_table, [earlier]

    def load_table(self, identifier):
        return pending.pop() if pending and identifier == earlier.name() else load(self, identifier)

    with patch.object(type(catalog), "load_table", load_table):
        yield
    assert not pending


@pytest.mark.parametrize("catalog", ["postgres", "hive"], indirect=True)
def test_format_v3_is_refused_where_pyiceberg_cannot_store_it(spark, catalog, new_batch):
    table, ours = created_by_spark(spark, catalog, version=3)
    metadata = table.metadata
    for write in (
        lambda: append_once(ours, new_batch(), rows([1], 0)),
        lambda: merge_once(ours, new_batch(), rows([1], 0), key="id"),
        lambda: plan_compaction(ours),
    ):
        with pytest.raises(UnsupportedError, match="needs a REST catalog"):
            write()
    assert table.metadata == metadata


@pytest.mark.parametrize("version", [1, 2, 3])
def test_sparks_stream_over_a_sink_gives_every_row(spark, rest, new_batch, tmp_path, version):
    table = SparkTable(spark, f"db.streamed_sink_v{version}", version=version)
    table.create("n int", "bucket(2, id)", {"commit.manifest.min-count-to-merge": 3})
    ours = rest.load_table(table.name)
    following = SparkStream(table, tmp_path / "following", {})
    for number in range(7):
        append_once(ours, new_batch(), rows(range(number * 10, number * 10 + 10), number))
        if number == 3:
            following.catch_up()
    assert len(ours.current_snapshot().manifests(ours.io)) <= 3

    expected = rows_of([table.read().expected])
    assert expected.total() == 70
    for stream in following, SparkStream(table, tmp_path / "late", {"streaming-max-files-per-micro-batch": 3}):
        stream.catch_up()
        assert stream.rows() == expected


def let_the_connection_time_out(catalog):
    """Have PostgreSQL close the connection in a catalog's pool for being idle, and wait until it has."""
    with catalog.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as idle:
        process = idle.scalar(text("SELECT pg_backend_pid()"))
        idle.execute(text("SET idle_session_timeout = '100ms'"))
    watcher = create_engine(catalog.engine.url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
    with watcher.connect() as connection:
        while connection.scalar(text(f"SELECT count(*) FROM pg_stat_activity WHERE pid = {process}")):
            time.sleep(0.02)


def test_a_compaction_commits_after_postgres_has_closed_its_idle_connection(postgres, caplog):
    name = f"db.t{uuid4().hex}"
    created = postgres.create_table(name, SCHEMA)
    for ids in range(5), range(5, 10):
        created.append(rows(ids, 0))

    with load_catalog(postgres.name, **postgres.properties) as catalog, caplog.at_level("INFO", "pyiceberg_planutil"):
        plan = plan_compaction(catalog.load_table(name), rewrite_all=True)
        results = [plan.rewriter.rewrite(group) for group in plan.groups]
        let_the_connection_time_out(catalog)  # before the load that a commit begins with
        with before_our_commit(catalog, lambda: let_the_connection_time_out(catalog)):
            snapshot = plan.commit(results)

    assert [record.event for record in caplog.records if hasattr(record, "event")] == ["retry", "retry", "commit"]
    assert created.refresh().current_snapshot().snapshot_id == snapshot.snapshot_id
    assert created.scan().to_arrow().sort_by("id") == rows(range(10), 0)


def test_each_writer_commits_after_pyiceberg_on_glue(spark, glue, new_batch):
    ours = glue.create_table("db.written", SCHEMA)

    def other_writer(ids):
        return before_our_commit(glue, lambda: glue.load_table("db.written").append(rows(ids, 0)))

    with other_writer([0, 1]):
        assert append_once(ours, new_batch(), rows([2, 3], 1))
    with other_writer([4, 5]):
        assert merge_once(ours, new_batch(), rows([0, 2, 4], 2), key="id")
    with other_writer([6]):
        assert plan_compaction(ours, rewrite_all=True).run()

    read = spark.read.format("iceberg").load(glue.load_table("db.written").metadata_location)
    assert sorted(map(tuple, read.collect())) == list(enumerate([2, 0, 2, 1, 2, 0, 0]))


def read_only(glue):
    """Open the catalog as a user whom moto's IAM allows only to read."""
    settings = glue.properties
    iam = boto3.client(
        "iam",
        endpoint_url=settings["glue.endpoint"],
        region_name=settings["glue.region"],
        aws_access_key_id=settings["glue.access-key-id"],
        aws_secret_access_key=settings["glue.secret-access-key"],
    )
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "glue:Get*", "Resource": "*"}]}
    iam.create_user(UserName="reader")
    iam.put_user_policy(UserName="reader", PolicyName="read", PolicyDocument=json.dumps(policy))
    key = iam.create_access_key(UserName="reader")["AccessKey"]
    keys = {"glue.access-key-id": key["AccessKeyId"], "glue.secret-access-key": key["SecretAccessKey"]}
    return load_catalog(glue.name, **settings | keys)


def test_a_commit_that_glue_denies_is_a_refusal(glue, new_batch):
    created = glue.create_table("db.denied", SCHEMA)
    created.append(rows([1], 0))
    ours = read_only(glue).load_table("db.denied")
    for write in (
        lambda: append_once(ours, new_batch(), rows([2], 0)),
        lambda: merge_once(ours, new_batch(), rows([1], 1), key="id"),
        lambda: plan_compaction(ours, rewrite_all=True).run(),
    ):
        with enable_iam_authentication(), pytest.raises(PlanUtilError, match=r"refused the commit.*UpdateTable"):
            write()
    assert glue.load_table("db.denied").metadata_location == created.metadata_location
