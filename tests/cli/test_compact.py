"""`planutil compact`."""

import json
import signal
from contextlib import contextmanager

import pytest

from pyiceberg_planutil.cli import main
from pyiceberg_planutil.compaction import CompactionPlan
from pyiceberg_planutil.errors import RewriteError
from testbed.tables import schema_of
from tests.support.compaction import data_files, fill, ids, stored_files


@pytest.fixture
def writer(create):
    writer = create(schema_of(id="long"), name="events")
    writer.delete(writer.position_deletes({fill(writer)[0]: [0]}))
    return writer


@pytest.fixture
def compact(writer, catalog, capsys):
    where = ["compact", "db.events", "--catalog", catalog.name, "--uri", catalog.properties["uri"]]
    return lambda *options: (main([*where, *options]), *capsys.readouterr())


def test_a_dry_run_then_a_run_then_nothing_to_do(compact, writer):
    before = stored_files(writer.table)
    status, out, err = compact("--dry-run", "--target-file-size", "64 mb")
    assert (status, err, stored_files(writer.table)) == (0, "", before)
    assert all(part in out for part in ("db.events: 5 files", "64 MiB a file", "about 1 file"))

    status, out, err = compact()
    assert (status, err, ids(writer.table)) == (0, "", list(range(1, 20)))
    assert out.startswith("Replaced 5 data files and 1 delete file (")
    assert str(writer.table.current_snapshot().snapshot_id) in out

    assert compact()[1].startswith("db.events: nothing to compact")


def test_json(compact, writer):
    planned, done, idle = (json.loads(compact("--json", *options)[1]) for options in (["--dry-run"], [], []))
    assert (planned["dry_run"], planned["planned_files"], planned["snapshot_id"]) == (True, 5, None)
    assert (done["removed_data_files"], done["removed_delete_files"], done["added_data_files"]) == (5, 1, 1)
    assert done["snapshot_id"] == writer.table.refresh().current_snapshot().snapshot_id
    assert (idle["planned_files"], idle["snapshot_id"]) == (0, None)
    assert planned.keys() == done.keys() == idle.keys()


def test_sigterm_removes_the_new_files(compact, writer, monkeypatch):
    @contextmanager
    def working(_):
        yield lambda text: text.endswith("100%") and signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("pyiceberg_planutil.cli.compact.working", working)
    before, handler = stored_files(writer.table), signal.getsignal(signal.SIGTERM)
    assert compact()[0] == 130
    assert (stored_files(writer.table), signal.getsignal(signal.SIGTERM)) == (before, handler)


def test_a_failure_removes_the_new_files(compact, writer, monkeypatch):
    def refuse(*_):
        raise RewriteError("It failed before the commit")

    monkeypatch.setattr(CompactionPlan, "commit", refuse)
    before = stored_files(writer.table)
    assert compact() == (1, "", "planutil: It failed before the commit\n")
    assert stored_files(writer.table) == before


def test_the_filter_chooses_files_and_keeps_all_their_rows(compact, writer):
    compact("--filter", "id = 2", "--delete-file-threshold", "1")
    assert sorted(file.record_count for file in data_files(writer)) == [3, 4, 4, 4, 4]
    assert ids(writer.table) == list(range(1, 20))


@pytest.mark.parametrize(
    "option", ["--target-file-size=huge", "--min-file-size=1g", "--delete-ratio-threshold=30", "--branch=none"]
)
def test_an_error_names_the_option(compact, option):
    status, out, err = compact(option)
    assert (status, out) == (1, "")
    assert err.startswith(f"planutil: {option.partition('=')[0]} must")


def test_a_terminal_sees_progress(compact, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "Rewriting 5 files: 100%" in compact()[2]
