"""A stream whose source and sink are in one Hive metastore, whose client is not safe for threads."""

import socket
from uuid import uuid4

import pyarrow as pa
import pytest
from thrift.transport.TSocket import TSocket

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, append_once, plan_scan
from tests.support.streaming import drain, ids

SCHEMA = pa.schema({"id": pa.int64()})


@pytest.fixture
def create(hive):
    return lambda: hive.create_table(f"db.t{uuid4().hex}", SCHEMA)


def test_prefetch_beside_a_sink_and_the_callers_own_calls(create):
    source, sink = create(), create()
    with source.transaction() as transaction:
        for number in range(20):
            transaction.append(pa.table({"id": [number]}))
    with MicroBatchPlanner(source, start="earliest", prefetch=True) as planner:
        for batch in planner.batches(ReadLimit(max_files=1), every=0):
            assert append_once(sink, batch, batch.plan.to_arrow())
            source.refresh()
            if not batch.behind.files:
                break
    assert ids(plan_scan(sink.refresh().scan())) == list(range(20))


def test_a_dropped_connection_is_tried_again(create, monkeypatch):
    source, drops, connect = create(), [1, 2], TSocket.open
    planner = MicroBatchPlanner(source)
    source.append(pa.table({"id": [1]}))

    def connect_and_drop(transport):
        connect(transport)
        if drops:
            drops.pop()
            transport.handle.shutdown(socket.SHUT_RD)

    monkeypatch.setattr(TSocket, "open", connect_and_drop)
    assert drain(planner.batches()) == [[1]]
    assert not drops
