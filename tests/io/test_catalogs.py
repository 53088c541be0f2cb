"""Catalogs that fail, leave snapshots out, or have tables that pyiceberg cannot load."""

import json
from pathlib import Path

import pytest
from pyiceberg.exceptions import ForbiddenError

from pyiceberg_planutil import MicroBatchPlanner, UnsupportedError, plan_changes, plan_scan
from pyiceberg_planutil.cli import main
from pyiceberg_planutil.io import retries
from pyiceberg_planutil.io.catalogs import reloaded
from testbed.rest import RestServer
from tests.support.streaming import append, drain, ids


@pytest.fixture
def server(catalog):
    with RestServer(catalog, planning=None) as server:
        yield server


def test_a_load_waits_out_passing_errors_only(writer, server, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0)
    table = server.client().load_table(writer.table.name())
    snapshot = append(writer, 1)
    server.failures = [408, 429, 500, 502, 503, 504]
    fresh = reloaded(table)
    assert (fresh.current_snapshot(), table.current_snapshot()) == (snapshot, None)
    assert fresh.catalog is table.catalog
    server.failures = [403]
    with pytest.raises(ForbiddenError):
        reloaded(table)


def test_closing_ends_a_stream_that_waits_to_start(writer, server, monkeypatch):
    append(writer, 1)
    planner = MicroBatchPlanner(server.client().load_table(writer.table.name()))
    server.failures = [503] * 1000
    monkeypatch.setattr(retries.logger, "info", lambda *_, **__: planner.close())
    assert list(planner.batches()) == []


class TestOnlyReferencedSnapshots:
    @pytest.fixture
    def table(self, writer, server):
        for number in range(5):
            append(writer, number)
        table = server.client(**{"snapshot-loading-mode": "refs"}).load_table(writer.table.name())
        assert len(table.snapshots()) == 1
        return table

    @pytest.mark.parametrize("changes", [False, True])
    def test_a_stream_gets_every_commit(self, table, writer, tmp_path, changes):
        def batches():
            return MicroBatchPlanner(table, start="earliest", changes=changes).batches(checkpoint=tmp_path / "progress")

        assert drain(batches()) == [[0, 1, 2, 3, 4]]
        append(writer, 5)
        append(writer, 6)
        assert drain(batches()) == [[5, 6]]
        assert len(table.refresh().snapshots()) == 1

    def test_latest_is_the_version_that_was_given(self, table, writer):
        append(writer, 5)
        append(writer, 6)
        assert drain(MicroBatchPlanner(table, start="latest").batches()) == [[5, 6]]

    def test_changes_end_at_the_version_that_was_given(self, table, writer):
        append(writer, 5)
        assert ids(plan_changes(table)) == [0, 1, 2, 3, 4]

    def test_the_command_plans_an_older_snapshot(self, table, writer, capsys):
        properties = [f"--property={name}={value}" for name, value in table.catalog.properties.items()]
        second = writer.table.snapshots()[1].snapshot_id
        assert main(["plan", ".".join(table.name()), f"--snapshot={second}", "--json", *properties]) == 0
        [task] = json.loads(capsys.readouterr().out)["tasks"]
        assert len(task["splits"]) == 2

    def test_an_incremental_scan_names_the_setting(self, table):
        with pytest.raises(UnsupportedError, match="snapshot-loading-mode=refs"):
            plan_scan(table.incremental_append_scan())


@pytest.mark.parametrize("through_rest", [False, True])
def test_a_variant_column_that_is_added_under_a_stream(writer, server, through_rest, monkeypatch):
    table = server.client().load_table(writer.table.name()) if through_rest else writer.table
    batches = MicroBatchPlanner(table).batches(every=0)
    append(writer, 1)
    path = Path(writer.table.metadata_location.removeprefix("file://"))
    metadata = json.loads(path.read_text())
    metadata["schemas"][0]["fields"].append({"id": 3, "name": "payload", "type": "variant", "required": False})
    path.write_text(json.dumps(metadata))
    if through_rest:
        monkeypatch.setattr(server.catalog, "load_table", lambda _: writer.table)
    with pytest.raises(UnsupportedError, match="the column payload of type variant"):
        next(batches)
