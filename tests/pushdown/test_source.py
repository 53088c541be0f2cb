"""What both engines share, and what they check before anything runs."""

import pickle
import sys
from importlib import import_module
from importlib.util import find_spec

import pyarrow as pa
import pytest
from pyiceberg.expressions import GreaterThanOrEqual
from pyiceberg.types import NestedField, StructType

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.expressions.binding import bind
from pyiceberg_planutil.pushdown.source import Pushdown, Source
from pyiceberg_planutil.reader.batches import joined
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.reading import numbered


@pytest.fixture(params=[engine for engine in ("ray", "daft") if find_spec(engine)])
def engine(request):
    return request.param


def test_a_missing_engine_gives_the_install_command(engine, monkeypatch):
    monkeypatch.delitem(sys.modules, f"pyiceberg_planutil.{engine}", raising=False)
    for name in (engine, f"{engine}.data"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"pip install 'pyiceberg-planutil\[{engine}\]'"):
        import_module(f"pyiceberg_planutil.{engine}")


def test_bad_arguments_raise_at_the_call(engine, writer):
    read_iceberg, table = import_module(f"pyiceberg_planutil.{engine}").read_iceberg, writer.table
    with pytest.raises(TypeError, match="a ScanPlan, got str"):
        read_iceberg("db.table")
    with pytest.raises(TypeError, match="Unknown setting 'where'"):
        read_iceberg(table, where="id = 1")
    with pytest.raises(ValueError, match="split_size"):
        read_iceberg(table, split_size=0)
    with pytest.raises(ValueError, match="nope"):
        read_iceberg(table.scan("nope = 1"))
    with pytest.raises(TypeError, match="already split"):
        read_iceberg(plan_scan(table.scan()), split_size=1)


@pytest.mark.parametrize(
    ("properties", "settings", "workers", "tasks"),
    [
        ({}, {}, None, 1),
        ({}, {}, 4, 4),
        ({}, {"parallelism": 2}, 4, 2),
        ({}, {"open_file_cost": "64MB"}, None, 20),
        ({"read.split.open-file-cost": str(2**25)}, {}, None, 10),
        ({"read.split.target-size": str(2**21)}, {}, None, 5),
    ],
)
def test_settings_and_table_properties_win_over_the_engines_defaults(create, properties, settings, workers, tasks):
    writer = create(schema_of(id="long"), properties=properties)
    writer.append(*({"id": [number]} for number in range(40)))
    assert len(Source(writer.table, settings).plan(Pushdown(), workers).tasks) == tasks


def test_a_limit_and_a_filter_reach_the_planner(writer):
    writer.append(*(numbered(at + 10, at) for at in range(0, 50, 10)))
    source = Source(writer.table, {})
    for pushdown, files in [(Pushdown(limit=15), 2), (Pushdown(bind(GreaterThanOrEqual("id", 40), source.fields)), 1)]:
        assert sum(len(task.splits) for task in source.plan(pushdown, None).tasks) == files


def test_selecting_a_struct_keeps_the_scans_choice_of_its_fields(create):
    writer = create(schema_of(id="long", point=StructType(NestedField(10, "x", "int"), NestedField(11, "y", "int"))))
    writer.append({"id": [1], "point": [{"x": 2, "y": 3}]})
    plan = Source(writer.table.scan(selected_fields=("id", "point.y")), {}).plan(Pushdown(columns=["point"]), None)
    assert plan.to_arrow().to_pylist() == [{"point": {"y": 3}}]


def test_estimates_are_of_decoded_and_projected_bytes(writer):
    writer.append(numbered(20_000))
    source = Source(writer.table, {})
    for columns, error in [(["id"], 1.02), (["text"], 2), (["id", "text"], 2)]:  # Only fixed widths are known.
        plan = source.plan(Pushdown(columns=columns), None)
        for estimate in (source.decoded_bytes(plan, plan.tasks), source.unplanned_bytes(plan.schema)):
            assert 1 / error < estimate / plan.to_arrow().nbytes < error


def test_a_source_travels_without_its_catalog(tmp_path):
    with sqlite_catalog(tmp_path, token="the-login") as catalog:
        writer = TableWriter.create(catalog, schema_of(id="long", text="string"))
        writer.append(numbered(3))
        pickled = pickle.dumps(Source(writer.table, {}))
    assert b"the-login" not in pickled
    assert pickle.loads(pickled).plan(Pushdown(), None).count() == 3


def test_small_batches_are_joined_and_large_ones_left_alone():
    small, large = (pa.record_batch({"id": pa.arange(0, rows)}) for rows in (1000, 2**20))
    *runs, last = joined([small] * 600 + [large])
    assert [len(run) for run in runs] == [131_000] * 4 + [76_000]
    assert last is large
