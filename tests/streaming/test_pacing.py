"""Triggers, prefetch, closing and retries."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import islice
from unittest.mock import Mock

import pytest
from pyiceberg.exceptions import RESTError, TooManyRequestsError
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, UnreadableFileError
from pyiceberg_planutil.io import retries, waits
from pyiceberg_planutil.streaming import runner
from tests.support.streaming import append, compact, drain, ids

ONE_FILE = ReadLimit(max_files=1)
both_ways = pytest.mark.parametrize("prefetch", [False, True])


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("planutil")]


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    gc.collect()
    assert our_threads() == []


@pytest.fixture
def fail_reads(monkeypatch):
    """`fail_reads(path, times)` makes opening a file fail, and gives the list of the failures so far."""

    def arm(path, times):
        real, failures = PyArrowFileIO.new_input, []

        def new_input(io, location):
            if location == path and len(failures) < times:
                failures.append(location)
                raise ConnectionResetError("dropped")
            return real(io, location)

        monkeypatch.setattr(PyArrowFileIO, "new_input", new_input)
        return failures

    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0)
    return arm


@pytest.mark.parametrize("every", [5, "5s", "5000 MS", timedelta(seconds=5)])
def test_the_interval_runs_from_start_to_start(writer, monkeypatch, every):
    def wait(_, seconds):
        clock[0] += max(seconds, 0)

    append(writer, 1, 2, 3, 4)
    clock, starts = [0], []
    monkeypatch.setattr(runner, "monotonic", lambda: clock[0])
    monkeypatch.setattr(waits.Latch, "wait", wait)
    for work, _ in zip((2, 7, 1, 0), MicroBatchPlanner(writer.table).batches(ONE_FILE, every=every), strict=False):
        starts.append(clock[0])
        clock[0] += work
    assert starts == [0, 5, 12, 17]


@both_ways
def test_available_now_stops_at_what_was_there(writer, prefetch):
    append(writer, 1, 2)
    planner = MicroBatchPlanner(writer.table, prefetch=prefetch)
    batches = planner.batches(ONE_FILE)
    append(writer, 3)
    assert planner.latest_offset(planner.initial_offset()).snapshot_id == writer.table.metadata.current_snapshot_id
    assert drain(batches) == [[1], [2]]


@both_ways
def test_a_trigger_goes_on_polling(writer, prefetch):
    with MicroBatchPlanner(writer.table, prefetch=prefetch) as planner:
        batches = planner.batches(every=0.01)
        for number in range(3):
            append(writer, number)
            assert ids(next(batches).plan) == [number]
    assert list(batches) == []


@pytest.mark.parametrize("every", [None, 0])
def test_prefetched_batches_equal_the_synchronous_ones(writer, every):
    for low in range(0, 15, 3):
        append(writer, low, low + 1, low + 2)
        compact(writer)

    def batches(prefetch):
        with MicroBatchPlanner(writer.table, start="earliest", prefetch=prefetch) as planner:
            return [(batch, batch.plan.tasks) for batch in islice(planner.batches(ReadLimit(2), every), 8)]

    assert batches(prefetch=True) == batches(prefetch=False)


@both_ways
def test_a_batch_below_the_limit_takes_all_that_came_before_it_was_asked_for(writer, prefetch):
    append(writer, 0)
    with MicroBatchPlanner(writer.table, prefetch=prefetch) as planner:
        batches = planner.batches(ReadLimit(max_files=9), every=0)
        next(batches)
        for number in (1, 2, 3):
            append(writer, number)
        assert ids(next(batches).plan) == [1, 2, 3]


@pytest.mark.parametrize("error", [TooManyRequestsError("slow down"), RESTError("RESTError 408: timeout"), OSError()])
def test_a_passing_catalog_error_is_retried(writer, catalog, monkeypatch, error):
    planner = MicroBatchPlanner(writer.table)
    append(writer, 1)
    monkeypatch.setattr(catalog, "load_table", Mock(side_effect=[error, writer.table]))
    assert drain(planner.batches()) == [[1]]


@pytest.mark.parametrize(("most_files", "ahead"), [(100_000, 4), (4, 2)])
def test_prefetching_is_bounded(writer, monkeypatch, caplog, most_files, ahead):
    append(writer, *range(20))
    monkeypatch.setattr(runner, "MAX_FILES_AHEAD", most_files)
    caplog.set_level("DEBUG", "pyiceberg_planutil")
    with MicroBatchPlanner(writer.table, prefetch=True) as planner:
        batches = planner.batches(ReadLimit(max_files=2))
        next(batches)
        for thread in our_threads():  # It ends once it has paused.
            thread.join()
        assert caplog.text.count("Planned 2 files") == 1 + ahead
        assert len(list(batches)) == 9


@both_ways
def test_close_from_another_thread_ends_a_long_wait(writer, prefetch):
    append(writer, 1)
    planner = MicroBatchPlanner(writer.table, prefetch=prefetch)
    batches = planner.batches(every=3600)
    next(batches)
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, batches)
        planner.close()
        assert our_threads() == []
        assert rest.result() == []
    with pytest.raises(ValueError, match="closed"):
        planner.batches()


@both_ways
def test_an_abandoned_stream_stops_its_thread(writer, prefetch):
    append(writer, *range(10))
    planner = MicroBatchPlanner(writer.table, prefetch=prefetch)
    assert ids(next(planner.batches(ONE_FILE, every=0)).plan) == [0]
    assert our_threads() == []


@both_ways
def test_a_passing_fault_is_retried(writer, fail_reads, prefetch):
    append(writer, 1)
    failures = fail_reads(append(writer, 2).manifest_list, times=2)
    assert drain(MicroBatchPlanner(writer.table, prefetch=prefetch, start="latest").batches()) == []
    assert len(failures) == 2


@both_ways
def test_a_lasting_fault_reaches_the_caller_and_nothing_is_skipped(writer, fail_reads, tmp_path, prefetch, monkeypatch):
    snapshots = [append(writer, number) for number in range(3)]
    path = snapshots[1].manifests(writer.table.io)[0].manifest_path
    fail_reads(path, times=10**6)
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)

    def batches():
        return MicroBatchPlanner(writer.table, start="earliest", prefetch=prefetch).batches(
            ONE_FILE, None, tmp_path / "c"
        )

    failing = batches()
    assert drain(islice(failing, 1)) == [[0]]
    with pytest.raises(UnreadableFileError, match=path):
        next(failing)
    monkeypatch.undo()
    assert drain(batches()) == [[1], [2]]
