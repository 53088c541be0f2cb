"""Tables of a REST catalog, planned by the client or by the server."""

import pickle
from datetime import datetime

import pytest
from pyiceberg.expressions import GreaterThan

from pyiceberg_planutil import PlanUtilError, plan_scan
from pyiceberg_planutil.core.files import v3_field
from testbed.rest import RestServer
from testbed.tables import Layout, schema_of
from tests.support.reading import FINE, column, ids, numbered, read_tasks, rows
from tests.support.samples import ALL, append_as_partitions, arrow_values


@pytest.fixture
def server(catalog):
    with RestServer(catalog) as running:
        yield running


def load(server, writer):
    return server.client().load_table(writer.table.name())


@pytest.mark.parametrize(
    "mode",
    [{"planning": None}, {}, {"residuals": True}, {"page_size": 1}, {"planning": "submitted", "page_size": 2}],
    ids=["client", "completed", "with residuals", "paged", "polled and paged"],
)
def test_filters_and_all_kinds_of_delete(create, catalog, mode):
    writer = create(schema_of(id="long", text="string"), version=3)
    a, b, c = (writer.data_file(numbered(start + 4, start), Layout(group_rows=2)) for start in (0, 10, 20))
    writer.append(a, b, c)
    writer.delete(*writer.deletion_vectors({a: [1], b: [2]}), writer.position_deletes({c: [0]}))
    writer.delete(writer.equality_deletes({"text": ["row 3", "row 23"]}))
    with RestServer(catalog, **mode) as server:
        assert ids(load(server, writer).scan(row_filter="id > 0", selected_fields=("id",))) == [2, 10, 11, 13, 21, 22]
    assert ("plan" in dict(server.calls)) == (server.planning is not None)


def test_the_client_opens_no_manifest_and_still_splits(server, writer):
    writer.append(writer.data_file(numbered(30), Layout(group_rows=10)))
    scan = load(server, writer).scan()
    opened = []
    new_input = scan.io.new_input
    scan.io.new_input = lambda path: opened.append(path) or new_input(path)
    assert len(plan_scan(scan, **FINE).tasks) == 3
    assert opened == []


def test_the_server_is_told_the_snapshot_and_the_filter(server, writer):
    old = writer.append(numbered(3))
    writer.table.update_schema().rename_column("text", "label").commit()
    writer.append({"id": [9], "label": ["row 1"]})
    scan = load(server, writer).scan(snapshot_id=old.snapshot_id, row_filter="text = 'row 1'")
    assert rows(scan) == [{"id": 1, "text": "row 1"}]
    asked = dict(server.calls)["plan"]
    assert (asked["snapshot-id"], asked["use-snapshot-schema"]) == (old.snapshot_id, True)
    assert asked["filter"] == {"type": "eq", "term": "text", "value": "row 1"}


def test_the_server_is_not_asked_for_metadata_columns(server, writer):
    writer.append(numbered(2))
    assert column(load(server, writer).scan(selected_fields=("id", "_pos")), "_pos") == [0, 1]
    assert "_pos" not in dict(server.calls)["plan"].get("select", [])


@pytest.mark.parametrize("kind", ALL)
def test_partition_values_arrive_as_json(server, create, kind):
    writer = create(schema_of(id="long", a=kind), partition_by=["a"], version=3)
    values = arrow_values(kind, [*ALL[kind], None])
    append_as_partitions(writer, values)
    assert plan_scan(load(server, writer).scan()).to_arrow()["a"].to_pylist() == values.to_pylist()


def test_an_empty_table(server, writer):
    assert rows(load(server, writer).scan()) == []


@pytest.mark.parametrize(("planning", "message"), [("failed", "ran out of memory"), ("cancelled", "cancel")])
def test_planning_that_does_not_complete_is_an_error(server, writer, planning, message):
    writer.append(numbered(3))
    server.planning = planning
    with pytest.raises(PlanUtilError, match=message):
        plan_scan(load(server, writer).scan())


def test_tasks_are_read_after_the_catalog_is_gone(catalog, writer):
    writer.append(numbered(3))
    with RestServer(catalog) as server:
        plan = plan_scan(load(server, writer).scan())
    assert read_tasks(*pickle.loads(pickle.dumps((plan.reader, list(plan.tasks))))) == numbered(3).to_pylist()
    assert server.token not in repr(plan) + repr(plan.reader)


@pytest.mark.parametrize(
    ("row_filter", "sent"),
    [
        ("x > 1.5", {"type": "gt", "term": "x", "value": 1.5}),
        ("id = '1'", {"type": "eq", "term": "id", "value": 1}),
        ("id > 2.6", {"type": "gt-eq", "term": "id", "value": 3}),
        (GreaterThan("day", datetime(2024, 1, 2, 10)), {"type": "gt-eq", "term": "day", "value": "2024-01-03"}),
        ("x < 'inf'", None),
    ],
)
def test_literals_are_sent_in_the_json_form_of_their_columns(server, create, row_filter, sent):
    writer = create(schema_of(id="long", x="double", day="date"))
    writer.append({"id": [1]})
    plan_scan(load(server, writer).scan(row_filter))
    assert dict(server.calls)["plan"].get("filter") == sent


def test_an_expired_token_is_renewed(server, writer):
    writer.append(numbered(2))
    scan = server.client(credential="id:secret").load_table(writer.table.name()).scan()
    server.token = "the-next-token"
    assert ids(scan) == [0, 1]


@pytest.mark.parametrize(("planning", "mode"), [(None, "server"), (None, "SERVER"), ("completed", "client")])
def test_a_tables_own_planning_mode_wins(catalog, writer, planning, mode):
    writer.append(numbered(2))
    with RestServer(catalog, planning, table_config={"scan-planning-mode": mode}) as server:
        assert ids(load(server, writer).scan()) == [0, 1]
    assert ("plan" in dict(server.calls)) == (mode != "client")


def test_record_counts_that_the_snapshots_total_contradicts(server, writer):
    writer.append(*(writer.data_file({"id": [number]}, record_count=3) for number in range(3)))
    table = load(server, writer)
    table.current_snapshot().summary["total-records"] = "3"
    assert ids(table.scan()) == [0, 1, 2]


def test_a_servers_plan_has_the_row_ids_weights_and_keys_of_the_clients(server, create):
    writer = create(schema_of(id="long", text="string"), partition_by=["id"], version=3)
    writer.append({"id": [1, 1, 2], "text": ["a", "b", "c"]})
    writer.append({"id": [2, 3], "text": ["d", "e"]})

    def planned(table):
        plan = plan_scan(table.scan(selected_fields=("text",)), group_by="id", weigh="projected", open_file_cost=0)
        splits = ((task.grouping_key, split) for task in plan.tasks for split in task.splits)
        return sorted((v3_field(split.task.file, "first_row_id"), key, split.weight) for key, split in splits)

    on_server = planned(load(server, writer))
    assert [(row_id, key) for row_id, key, _ in on_server] == [(0, (1,)), (2, (2,)), (3, (2,)), (4, (3,))]
    assert on_server == planned(writer.table)
