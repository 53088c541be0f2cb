"""Micro-batches against Spark Structured Streaming."""

import json
from collections import Counter
from itertools import pairwise
from uuid import uuid4

import pytest
from pyiceberg.utils.datetime import micros_to_timestamptz

from conformance.java.files import data_files
from conformance.java.streams import SparkStream
from conformance.java.table import SparkTable
from conformance.rows import difference, rows_of
from pyiceberg_planutil import CheckpointError, MicroBatchPlanner, ReadLimit, StreamingOffset

SKIPS = {"streaming-skip-delete-snapshots": True, "streaming-skip-overwrite-snapshots": True}
TWO_FILES = {"streaming-max-files-per-micro-batch": 2}


@pytest.fixture
def table(spark):
    table = SparkTable(spark, f"db.stream_{uuid4().hex}")
    table.create("part int", "part")
    return table


def append(table, ids, files):
    """Append the rows and return them."""
    table.insert(ids, f"id % {files}")
    return rows_of([table.read(f"id >= {ids.start} AND id < {ids.stop}").expected])


def write_history(table):
    """Write appends with a compaction, a delete and an overwrite between them; return the appended rows."""
    rows = append(table, range(90), files=3) + append(table, range(100, 110), files=1)
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    rows += append(table, range(200, 400), files=4)
    table.delete("id % 10 = 0")
    table.update("pad = 'updated'", "id % 10 = 1")
    return rows + append(table, range(400, 430), files=3)


def planner_for(table, **settings):
    return MicroBatchPlanner(table.read().table(), skip_deletes=True, skip_overwrites=True, **settings)


def drain(planner, limit):
    with planner:
        return [rows_of([batch.plan.to_arrow()]) for batch in planner.batches(limit=limit)]


def resume(stream, **options):
    start = StreamingOffset.from_spark_checkpoint(str(stream.checkpoint), **options)
    return sum(drain(planner_for(stream.table, start=start), ReadLimit(max_files=3)), Counter())


def assert_same_batches(stream):
    offsets = [StreamingOffset.from_json(text) for text in stream.offsets()]
    assert [json.loads(offset.to_json()) for offset in offsets] == [json.loads(text) for text in stream.offsets()]
    with planner_for(stream.table, start="earliest") as planner:
        for (start, end), expected in zip(pairwise(offsets), stream.batches.values(), strict=True):
            assert not difference(rows_of([planner.plan(start, end).to_arrow()]), expected), (start, end)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (TWO_FILES, ReadLimit(max_files=2)),
        ({"streaming-max-rows-per-micro-batch": 60}, ReadLimit(max_rows=60)),
        ({}, ReadLimit()),
    ],
    ids=["files", "rows", "unlimited"],
)
def test_sparks_offsets_give_sparks_rows(table, tmp_path, options, limit):
    appended = write_history(table)
    stream = SparkStream(table, tmp_path, SKIPS | options)
    stream.catch_up()
    assert not difference(stream.rows(), appended)

    assert_same_batches(stream)
    # Left to choose its own offsets, the planner cuts the same batches, less Spark's empty ones.
    assert drain(planner_for(table, start="earliest"), limit) == [rows for rows in stream.batches.values() if rows]


@pytest.mark.parametrize("crash_at", [0, 1, 2, None], ids=["no commit", "mid snapshot", "between", "caught up"])
def test_resuming_from_sparks_checkpoint_gives_each_row_once(table, tmp_path, crash_at):
    appended = write_history(table)
    stream = SparkStream(table, tmp_path, SKIPS | TWO_FILES)
    stream.catch_up(crash_at)
    assert crash_at in (None, len(stream.batches))
    appended += append(table, range(500, 520), files=2)

    if crash_at is not None:
        with pytest.raises(CheckpointError, match=f"began batch {crash_at}"):
            resume(stream)
    assert not difference(stream.rows() + resume(stream, uncommitted="read"), appended)


def test_resuming_from_a_checkpoint_of_an_empty_table(table, tmp_path):
    stream = SparkStream(table, tmp_path, {})
    stream.catch_up()
    appended = append(table, range(20), files=2) + append(table, range(20, 40), files=2)

    assert not difference(resume(stream), appended)


def test_positions_in_merged_manifests_have_sparks_gaps(table, tmp_path):
    """The last commit merges one manifest for each of two specs: 2 added files on 3 existing, in both."""
    table.set({"commit.manifest.min-count-to-merge": 2})
    held_back = []
    for start, change in (0, "ADD PARTITION FIELD pad"), (100, "DROP PARTITION FIELD pad"):
        append(table, range(start, start + 30), files=3)
        held_back += data_files(table, [{"id": start + 50 + part, "part": part} for part in range(2)])
        table.alter(change)
    commit = table.java.newAppend()
    for file in held_back:
        commit.appendFile(file)
    commit.commit()
    stream = SparkStream(table, tmp_path, {"streaming-max-files-per-micro-batch": 1})

    stream.catch_up(crash_at=9)

    assert [json.loads(text)["position"] for text in stream.offsets()[-3:]] == [1, 5, 6]
    assert_same_batches(stream)
    assert not difference(stream.rows() + resume(stream, uncommitted="read"), rows_of([table.read().expected]))


@pytest.mark.parametrize("milliseconds_later", [0, 1])
def test_a_start_time_picks_sparks_first_snapshot(table, tmp_path, milliseconds_later):
    append(table, range(10), files=1)
    append(table, range(10, 20), files=1)
    start = table.java.currentSnapshot().timestampMillis() + milliseconds_later
    append(table, range(20, 30), files=1)
    stream = SparkStream(table, tmp_path, {"stream-from-timestamp": start})

    stream.catch_up()

    assert stream.rows().total() == 20 - 10 * milliseconds_later
    assert drain(planner_for(table, start=micros_to_timestamptz(start * 1000)), ReadLimit()) == [stream.rows()]
