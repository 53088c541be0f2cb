"""Batches that come from no Iceberg stream: their ids, their state, and the record that a table keeps of them."""

import json
import random
from datetime import datetime, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyiceberg_planutil import CheckpointError, FileWriter, LimitExceededError, SourceBatch, append_once, merge_once
from pyiceberg_planutil.progress import ids
from testbed.tables import schema_of
from tests.support.engines import python
from tests.support.streaming import expire
from tests.support.writing import NO_WAIT, at_call, read, served


@pytest.fixture
def sink(create):
    return create(schema_of(id="long"), properties=NO_WAIT)


@pytest.fixture(params=["append", "merge"])
def write(request):
    """Writes a row that has the batch's id."""

    def write(table, number, state=None, stream="log"):
        batch, rows = SourceBatch(stream, number, state), pa.table({"id": [number]})
        return append_once(table, batch, rows) if request.param == "append" else merge_once(table, batch, rows, "id")

    return write


def held(sink):
    return sorted(number for (number,) in read(sink.table, "id"))


def roll_back(sink, snapshot):
    sink.table.refresh().manage_snapshots().rollback_to_snapshot(snapshot.snapshot_id).commit()


def test_the_last_batch_is_read_back_from_the_catalog(sink, catalog, write):
    stale = catalog.load_table(sink.table.name())
    assert SourceBatch.last(stale, "log") is None
    assert [write(sink.table, number, f"at {number}") for number in (-5, 7, 7, -5)] == [True, True, False, False]
    sink.append({"id": [100]})
    expire(sink, *sink.table.snapshots()[:-1], keep_links=False)
    assert SourceBatch.last(stale, "log") == SourceBatch("log", 7, "at 7")
    assert not write(sink.table, 7, "at 7")


def test_days_may_be_appended_in_any_order(sink):
    days = [20261230, 20270101, 20261231, 20250615, 20270102]
    for expected in True, False:
        for day in days:
            assert append_once(sink.table, SourceBatch("days", day, str(day)), pa.table({"id": [day]})) == expected
    assert (held(sink), SourceBatch.last(sink.table, "days").state) == (sorted(days), "20270102")


def test_a_stream_id_may_be_any_text(sink, write):
    names = ["", "a", "A", "a.batch-ids", "a b/0,é\n\0", "\ud800", "x" * 5000, "x" * 5001, "my-secret-key"]
    assert [write(sink.table, number, name, name) for number, name in enumerate(names)] == [True] * len(names)
    assert [SourceBatch.last(sink.table, name) for name in names] == [SourceBatch(n, names.index(n), n) for n in names]
    assert all(name.isascii() and len(name) < 256 for name in sink.table.properties)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((1, 1), TypeError, "stream_id must be text"),
        (("s", "1"), TypeError, "batch_id must be an integer"),
        (("s", True), TypeError, "batch_id must be an integer"),
        (("s", 2**63), ValueError, "64 bits"),
        (("s", 1, {"p": 1}), TypeError, "json.dumps"),
        (("s", 1, "é" * 32_769), LimitExceededError, "65,536 bytes"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        SourceBatch(*arguments)


def test_an_id_from_numpy_and_the_largest_state(sink, write):
    assert write(sink.table, np.int64(3), state := "é" * 32_768)
    assert SourceBatch.last(sink.table, "log") == SourceBatch("log", 3, state)
    assert max(map(len, sink.table.properties.values())) <= 32_672, "Hive takes no more"
    assert write(sink.table, 4, "short")
    assert SourceBatch.last(sink.table, "log").state == "short"


def test_the_loser_of_a_race_must_seek_again(sink, write):
    table = served(sink, meanwhile=at_call(2, lambda: write(sink.table, 1, "up to 10")))
    with pytest.raises(CheckpointError, match=r"another state.*SourceBatch.last"):
        write(table, 1, "up to 15")
    assert (held(sink), SourceBatch.last(table, "log").state) == ([1], "up to 10")


def test_the_record_is_bounded_and_never_guesses(sink, monkeypatch):
    monkeypatch.setattr(ids, "MOST_RANGES", 3)
    sizes = []
    for number in range(100, 130, 2):
        append_once(sink.table, SourceBatch("log", number), pa.table({"id": [number]}))
        sizes.append(len(json.dumps(sink.table.properties)))
    assert max(sizes[4:]) - min(sizes[4:]) <= 1
    for number in 99, 100, 121:
        with pytest.raises(CheckpointError, match="can no longer tell"):
            append_once(sink.table, SourceBatch("log", number), pa.table({"id": [number]}))
    assert [append_once(sink.table, SourceBatch("log", n), pa.table({"id": [n]})) for n in (123, 124)] == [True, False]


@given(st.lists(st.integers(-30, 30), unique=True))
def test_ids_are_those_that_were_added_or_else_forgotten(numbers):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ids, "MOST_RANGES", 4)
        known, added = ids.BatchIds(), set()
        for number in numbers:
            if not known.has_forgotten(number):
                known = known.adding(number)
                known, added = ids.BatchIds.parse(str(known), known.forgotten), added | {number}
    assert len(known.ranges) <= 4
    for number in range(-31, 32):
        assert (number in known) == (number in added) or (number not in known and known.has_forgotten(number))


@pytest.mark.parametrize("expires", [False, True])
def test_a_rollback_takes_the_record_back(sink, write, expires):
    for number in 1, 2, 3:
        write(sink.table, number, f"at {number}")
    first, *lost = sink.table.snapshots()
    roll_back(sink, first)
    if expires:
        expire(sink, *lost, keep_links=False)

    with pytest.raises(CheckpointError, match=r"rolled back.*SourceBatch.last"):
        write(sink.table, 4, "at 4")
    assert SourceBatch.last(sink.table, "log") == SourceBatch("log", 1, "at 1")
    assert [write(sink.table, number, f"at {number}") for number in (1, 2, 3, 4)] == [False, True, True, True]
    assert held(sink) == [1, 2, 3, 4]


@pytest.mark.parametrize("version", [1, 2])
def test_a_rollback_to_before_the_stream_leaves_no_record(create, version):
    sink = create(schema_of(id="long"), version=version)
    before = sink.append({"id": [0]})
    append_once(sink.table, batch := SourceBatch("log", 1), rows := pa.table({"id": [1]}))
    roll_back(sink, before)
    assert SourceBatch.last(sink.table, "log") is None
    assert (append_once(sink.table, batch, rows), held(sink)) == (True, [0, 1])


@pytest.mark.parametrize("expires", [False, True])
def test_a_lower_id_that_a_rollback_took_is_never_skipped(sink, expires):
    def append(number):
        return append_once(sink.table, SourceBatch("days", number), pa.table({"id": [number]}))

    assert [append(number) for number in (1, 3, 2)] == [True] * 3
    _, kept, lost = sink.table.snapshots()
    roll_back(sink, kept)
    if expires:
        expire(sink, lost)
        with pytest.raises(CheckpointError, match="can no longer tell"):
            append(2)
    else:
        assert [append(number) for number in (1, 2, 3)] == [False, True, False]


def test_a_rollback_to_where_the_record_has_expired_is_an_error(sink, write):
    write(sink.table, 1)
    other = sink.append({"id": [0]})
    write(sink.table, 2)
    roll_back(sink, other)
    expire(sink, sink.table.snapshots()[0])
    with pytest.raises(CheckpointError, match=r"has lost batch 2.*new stream_id"):
        SourceBatch.last(sink.table, "log")


def test_merges_go_in_order_unless_a_version_decides(create):
    table = create(schema_of(id="long", at="long")).table
    merge_once(table, SourceBatch("log", 2), pa.table({"id": [1], "at": [20]}), "id")
    late = SourceBatch("log", 1), pa.table({"id": [1, 2], "at": [10, 10]})
    with pytest.raises(CheckpointError, match=r"in order.*version="):
        merge_once(table, *late, "id")
    assert merge_once(table, *late, "id", version="at")
    assert read(table) == [(1, 20), (2, 10)]


class TestASecondCallForABatch:
    @pytest.fixture(params=["append", "merge", "files"])
    def call(self, request, create):
        table = create(schema_of(id="long", text="string", at="timestamptz")).table

        def call(rows):
            if request.param == "merge":
                return merge_once(table, SourceBatch("log", 1), rows, "id")
            given = FileWriter(table).write(rows) if request.param == "files" else rows
            return append_once(table, SourceBatch("log", 1), given)

        return call

    @pytest.mark.parametrize(
        "other", [{"id": [1, 2, 3]}, {"id": [0, 3]}, {"id": [1, 2], "text": ["one two three", "b"]}], ids=str
    )
    def test_is_refused_if_it_has_other_rows(self, call, other):
        assert call(pa.table({"id": [1, 2]}))
        with pytest.raises(CheckpointError, match="with other rows"):
            call(pa.table(other))

    def test_is_skipped_if_it_has_the_same_in_another_form_and_order(self, call):
        columns = {"id": list(range(300)), "text": [None, "", "a", "eight by", "more than sixteen bytes"] * 60}
        assert call(pa.table(columns | {"at": [datetime(2027, 1, 1, tzinfo=timezone.utc)] * 300}))
        rows = pa.table(columns | {"at": [datetime(2027, 1, 2, tzinfo=timezone.utc)] * 300})
        shuffled = rows.take(random.Random(0).sample(range(300), 300))
        in_chunks = pa.Table.from_batches(shuffled.to_batches(7))
        assert not any(map(call, [in_chunks, pl.from_arrow(shuffled), pd.DataFrame(shuffled.to_pydict()), rows[:0]]))


def test_chunks_of_texts_that_have_the_same_characters_differ(create):
    table, batch = create(schema_of(at="string")).table, SourceBatch("log", 1)
    append_once(table, batch, pa.table({"at": ["2024-01-12T00:00:00"]}))
    with pytest.raises(CheckpointError, match="with other rows"):
        append_once(table, batch, pa.table({"at": ["2024-01-21T00:00:00"]}))


def test_a_reader_that_was_written_is_skipped_when_it_comes_again(sink):
    reader = pa.table({"id": [1]}).to_reader()
    assert [append_once(sink.table, SourceBatch("log", 1), reader) for _ in range(2)] == [True, False]


def test_the_example_of_a_log_survives_a_kill_and_a_second_consumer():
    assert python("examples/consume_a_log.py").splitlines()[-1] == "300 events, each once: True"


def test_the_example_of_late_events():
    assert python("examples/late_events.py").splitlines() == ["{1: 'Ada Lovelace', 3: 'Grace'}"] * 2
