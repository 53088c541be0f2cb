"""A plan converts to pandas, Polars and DuckDB as a pyiceberg scan does."""

import sys

import pytest
from polars.testing import assert_frame_equal

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.polars import scan_iceberg
from tests.support.engines import connect_duckdb, days, remove
from tests.support.reading import numbered


@pytest.fixture
def connection():
    with connect_duckdb() as opened:
        yield opened


def test_a_plan_gives_what_its_scan_gives(create, connection):
    scan = days(create)[0].scan("id > 0", ("id", "text"))
    plan = plan_scan(scan)
    assert plan.to_pandas().equals(scan.to_pandas())
    assert plan.to_pandas(categories=["text"]).dtypes.equals(scan.to_pandas(categories=["text"]).dtypes)
    for rows in plan.to_arrow(("text",)), plan.to_arrow_batch_reader(("text",)).read_all():
        assert rows.to_pandas()["text"].dtype == "category"
        assert rows.to_pylist() == plan.to_arrow().to_pylist()
    assert_frame_equal(plan.to_polars(), scan.to_polars())
    assert plan.to_duckdb("ours", connection) is scan.to_duckdb("theirs", connection)
    ours, theirs = connection.table("ours"), connection.table("theirs")
    assert (ours.types, ours.fetchall()) == (theirs.types, theirs.fetchall())
    assert connection.sql("SELECT count(*) FROM ours a JOIN ours b USING (id)").fetchall() == [(7,)]


@pytest.mark.parametrize("extra", ["pandas", "polars", "duckdb", "ray"])
def test_a_missing_package_gives_the_install_command(writer, monkeypatch, extra):
    plan = plan_scan(writer.table.scan())
    for name in extra, f"{extra}.data":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"pip install 'pyiceberg-planutil\[{extra}\]'"):
        getattr(plan, f"to_{extra}")(*["t"] * (extra == "duckdb"))


def test_narrow_still_reads_when_the_manifests_are_gone(create):
    table, _ = days(create)
    plan = plan_scan(table.scan())
    remove(manifest.manifest_path for manifest in table.current_snapshot().manifests(table.io))
    assert plan.narrow("text = 'h' OR id = 7").count() == 1


def test_keywords_choose_the_rows(writer):
    old = writer.append(numbered(3))
    writer.table.manage_snapshots().create_tag(old.snapshot_id, "old").commit()
    writer.append(numbered(5, 3))
    writer.append(numbered(9, 8), branch="side")

    def ids(source=writer.table, **keywords):
        return sorted(scan_iceberg(source, **keywords).collect()["id"])

    assert ids(snapshot_id=old.snapshot_id) == ids(tag="old") == [0, 1, 2]
    assert ids(branch="side", row_filter="id > 3") == [4, 8]
    assert ids(writer.table.scan("id > 1"), row_filter="ID < 4", scan_kwargs={"case_sensitive": False}) == [2, 3]
    assert scan_iceberg(writer.table, selected_fields=("text",)).collect_schema().names() == ["text"]
    with pytest.raises(ValueError, match="only one of branch and tag"):
        ids(branch="side", tag="old")
    with pytest.raises(TypeError, match="give row_filter to its planner"):
        ids(plan_scan(writer.table.scan()), row_filter="id = 1")
