"""`planutil compact --ray`."""

import json

from pyiceberg_planutil.cli import main
from pyiceberg_planutil.ray import RayExecutor
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.streaming import append


def test_the_groups_are_rewritten_on_ray(ray, tmp_path, capsys, monkeypatch):
    submitted, submit = [], RayExecutor.submit
    monkeypatch.setattr(RayExecutor, "submit", lambda *call: submitted.append(call) or submit(*call))
    with sqlite_catalog(tmp_path) as catalog:
        writer = TableWriter.create(catalog, schema_of(id="long"), name="events")
        append(writer, *range(5))
        where = ["db.events", "--catalog", catalog.name, "--uri", catalog.properties["uri"]]
        assert main(["compact", *where, "--ray", "--json"]) == 0
        assert submitted
        assert json.loads(capsys.readouterr().out)["added_data_files"] == 1
        assert sorted(writer.table.refresh().scan().to_arrow()["id"].to_pylist()) == list(range(5))
