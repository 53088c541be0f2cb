"""What a stream that runs for weeks meets: expiry, workers, and someone who wants to know how it is doing."""

import logging
import pickle
from copy import copy
from datetime import datetime, timedelta, timezone

import pytest

from pyiceberg_planutil import CheckpointError, HistoryError, MicroBatchPlanner, ReadLimit
from tests.support.streaming import append, compact, drain, expire, ids


def after(snapshot, milliseconds):
    return datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(milliseconds=snapshot.timestamp_ms + milliseconds)


@pytest.fixture
def resume(writer, tmp_path):
    return lambda **options: drain(MicroBatchPlanner(writer.table, **options).batches(checkpoint=tmp_path / "progress"))


@pytest.mark.parametrize("name", ["changes", "follow_schema", "skip_deletes", "skip_overwrites", "prefetch"])
def test_text_is_no_flag(writer, name):
    with pytest.raises(TypeError, match=f"{name} must be True or False: 'no'"):
        MicroBatchPlanner(writer.table, **{name: "no"})


class TestAStartTime:
    def test_skipped_commits_after_it_may_expire(self, writer, resume):
        first = append(writer, 1)
        assert resume(start=after(first, 1)) == []
        compacted = compact(writer)
        assert resume() == []
        append(writer, 2)
        expire(writer, first, compacted)
        assert resume() == [[2]]

    def test_commits_before_it_may_expire(self, writer, resume):
        first = append(writer, 1)
        assert resume(start=after(first, 10_000)) == []
        early = append(writer, 2, timestamp_ms=first.timestamp_ms + 5000)
        assert resume() == []
        append(writer, 3, timestamp_ms=first.timestamp_ms + 20_000)
        expire(writer, first, early)
        assert resume() == [[3]]

    def test_a_commit_that_was_never_seen_may_not(self, writer, resume):
        first = append(writer, 1)
        assert resume(start=after(first, 1)) == []
        unseen = append(writer, 2)
        append(writer, 3)
        expire(writer, first, unseen)
        with pytest.raises(HistoryError, match="have expired"):
            resume()


@pytest.mark.parametrize("is_tagged", [False, True])
def test_a_tag_protects_a_stream_of_changes_from_expiry_by_age(writer, resume, is_tagged):
    table = writer.table
    append(writer, 1)
    last = append(writer, 2)
    assert resume(changes=True) == [[1, 2]]
    if is_tagged:
        table.manage_snapshots().create_tag(last.snapshot_id, "reader").commit()
    writer.commit("delete", [], writer.live_files()[:1], timestamp_ms=last.timestamp_ms + 10_000)
    table.maintenance.expire_snapshots().older_than(after(last, 5000)).commit()
    if is_tagged:
        assert len(resume(changes=True)[0]) == 1
    else:
        with pytest.raises(HistoryError):
            resume(changes=True)


@pytest.mark.parametrize("start", ["snapshot", "earliest"])
def test_a_stream_with_files_left_is_behind_in_time(writer, start):
    append(writer, 1, 2)
    first, last = MicroBatchPlanner(writer.table, start=start).batches(ReadLimit(max_files=1))
    assert first.behind.seconds > 0
    assert last.behind.seconds == 0


def test_a_pickled_batch_reads_but_does_not_commit(writer, tmp_path, resume):
    append(writer, 1)
    [batch] = MicroBatchPlanner(writer.table).batches(checkpoint=tmp_path / "progress")
    sent = pickle.loads(pickle.dumps(batch))
    assert (sent, sent.stream_id, sent.span, ids(sent.plan)) == (batch, batch.stream_id, batch.span, [1])
    with pytest.raises(CheckpointError, match="pickled copy of batch 0"):
        sent.commit()
    copy(batch).commit()
    assert resume() == []


def test_batches_and_commits_are_logged_with_their_figures(writer, resume, caplog):
    append(writer, 1, 2)
    caplog.set_level(logging.INFO, "pyiceberg_planutil")
    resume()
    batch, commit = caplog.records
    assert (batch.levelname, batch.event, batch.batch_id, batch.files, batch.rows) == ("INFO", "batch", 0, 2, 2)
    assert (commit.event, commit.stream_id, commit.batch_id) == ("checkpoint", batch.stream_id, 0)
