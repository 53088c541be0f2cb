"""Forks, exits and a machine's own troubles."""

import os
import subprocess
import sys
import tempfile

import pytest

from pyiceberg_planutil import CheckpointError, HistoryError, MicroBatchPlanner, PlanUtilError, plan_scan
from pyiceberg_planutil.io import decoder
from testbed.tables import Layout
from tests.support.reading import numbered
from tests.support.streaming import append

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork")

_PROLOGUE = """
import os, signal, sys
from pyiceberg.table import StaticTable
table = StaticTable.from_metadata(sys.argv[1])

def in_child(function):
    if not os.fork():
        signal.alarm(30)
        try:
            print(function(), flush=True)
        except Exception as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""


def run(writer, script):
    command = [sys.executable, "-W", "ignore", "-c", _PROLOGUE + script, writer.table.metadata_location]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@forks
@pytest.mark.parametrize("before", ["import pyiceberg_planutil", ""])
def test_a_child_plans_after_its_parent_has_used_datafusion(writer, before):
    append(writer, 1, 2)
    script = f"""
{before}
import datafusion
datafusion.SessionContext().read_avro(table.current_snapshot().manifest_list).collect()
in_child(lambda: __import__("pyiceberg_planutil").plan_scan(table.scan()).count())
"""
    assert run(writer, script) == "2\n"


@forks
def test_a_stream_that_prefetches_raises_in_a_child(writer):
    append(writer, *range(10))
    script = """
from pyiceberg_planutil import MicroBatchPlanner, ReadLimit
batches = MicroBatchPlanner(table, prefetch=True).batches(ReadLimit(max_files=1))
next(batches)
in_child(lambda: list(batches))
print(len(list(batches)))
"""
    error, rest = run(writer, script).splitlines()
    assert "forked child" in error
    assert rest == "9"


@forks
def test_a_child_plans_while_a_thread_of_its_parent_waits_for_a_store(writer):
    append(writer, 1)
    append(writer, 2)
    script = """
import threading
from pyiceberg_planutil import plan_scan

def stuck(path):
    is_waiting.set()
    threading.Event().wait()

slow, is_waiting = StaticTable.from_metadata(sys.argv[1]), threading.Event()
slow.io.new_input = stuck
threading.Thread(target=plan_scan, args=[slow.incremental_append_scan()], daemon=True).start()
is_waiting.wait()
in_child(lambda: plan_scan(table.incremental_append_scan()).count())
os._exit(0)
"""
    assert run(writer, script) == "2\n"


@pytest.mark.parametrize("read", ["to_arrow()", "to_arrow_batch_reader().read_all()"])
@pytest.mark.parametrize("rows", [10, 50_000])
def test_the_main_thread_returns_while_a_daemon_thread_reads(writer, read, rows):
    writer.append(*(writer.data_file(numbered(rows), Layout(group_rows=10_000)) for _ in range(4)))
    script = f"""
import atexit, threading
atexit.register(lambda: print(len(plan_scan(table.scan()).to_arrow())))  # It runs after the library's own handler.
from pyiceberg_planutil import plan_scan

def loop():
    while True:
        plan_scan(table.scan()).{read}
        has_read.set()

has_read = threading.Event()
threading.Thread(target=loop, daemon=True).start()
has_read.wait()
"""
    assert run(writer, script) == f"{4 * rows}\n"


def test_a_stream_that_has_raised_does_not_seem_caught_up(writer):
    append(writer, 1)
    writer.delete(writer.equality_deletes({"id": [1]}))
    batches = MicroBatchPlanner(writer.table, start="earliest").batches()
    next(batches)
    for _ in range(2):
        with pytest.raises(HistoryError):
            next(batches)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files with a path and no name")
def test_a_process_that_is_killed_while_it_plans_leaves_no_temporary_file(writer, tmp_path, monkeypatch):
    append(writer, 1)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    script = """
import datafusion
from pyiceberg_planutil import plan_scan
datafusion.SessionContext.read_avro = lambda *_, **__: os._exit(0)
print(plan_scan(table.scan()))
"""
    assert (run(writer, script), list(temporary.iterdir())) == ("", [])


def test_planning_works_where_a_temporary_file_needs_a_name(writer, tmp_path, monkeypatch):
    append(writer, 1)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(decoder, "_OPEN_FILES", "/absent")
    assert (plan_scan(writer.table.scan()).count(), list(temporary.iterdir())) == (1, [])


def test_a_full_temporary_folder_is_named(writer, monkeypatch):
    def full(**_):
        raise OSError(28, "No space left on device")

    append(writer, 1)
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(PlanUtilError, match=r"^Cannot write in the temporary folder.*No space left"):
        plan_scan(writer.table.scan())


def test_a_checkpoint_in_the_home_of_an_unknown_user(writer):
    with pytest.raises(CheckpointError, match=r"~no-such-user/x.*home"):
        MicroBatchPlanner(writer.table).batches(checkpoint="~no-such-user/x")
