"""The threads that run a read's jobs."""

import gc
import weakref
from threading import Barrier, Event, get_ident

from pyiceberg_planutil.io import threads
from pyiceberg_planutil.io.threads import Job, Pace, has_threads_to_spare, in_order, map_in_order


def test_cheap_jobs_take_turns_on_the_threads():
    def job():
        both.wait(10)
        yield get_ident()

    both = Barrier(2)
    pace = Pace(threads=2, cheap_jobs=8, budget=1)
    assert len(set(in_order((Job(job()) for _ in range(8)), pace))) == 2


def test_a_job_can_tell_whether_threads_are_idle():
    def ask(_):
        both.wait(10)
        answer = has_threads_to_spare()
        both.wait(10)
        return answer

    both = Barrier(2)
    assert list(map_in_order(ask, range(2), threads=2)) == [False, False]
    assert list(map_in_order(ask, range(2), threads=3)) == [True, True]
    assert has_threads_to_spare()


def test_results_are_freed_without_the_cycle_collector():
    gc.disable()
    try:
        references = [weakref.ref(result) for result in map_in_order(lambda _: Event(), range(4), threads=2)]
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def test_a_stream_can_be_closed_by_a_thread_that_its_work_waits_for(monkeypatch):
    def waiting():
        started.set()
        yield outcomes.append(closed.wait(10))

    monkeypatch.setattr(threads, "_LONGEST_JOIN", 0)
    started, closed, outcomes = Event(), Event(), []
    stream = in_order([Job(iter([1])), Job(waiting())], Pace(threads=2))
    assert next(stream) == 1
    assert started.wait(10)
    stream.close()
    assert outcomes == []
    closed.set()
