"""`_row_id` and `_last_updated_sequence_number`: stored values first, and inherited ones in place of nulls."""

import json
import pickle

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField

from pyiceberg_planutil import MicroBatchPlanner, TaskReader, UnsupportedError, plan_scan, plan_scan_tasks
from pyiceberg_planutil.polars import scan_iceberg
from testbed.rest import RestServer
from testbed.tables import ContentFile, Layout, schema_of
from tests.support.reading import FINE, local, numbered, read_tasks, rows

ROW_ID, LAST_UPDATED = "_row_id", "_last_updated_sequence_number"
LINEAGE = ("id", ROW_ID, LAST_UPDATED)


@pytest.fixture
def v3(create):
    return create(schema_of(id="long", text="string"), version=3)


def lineage(table, row_filter="true", **options):
    return [tuple(row.values()) for row in rows(table.scan(row_filter, LINEAGE, **options))]


def file_with_lineage(writer, layout, columns):
    schema = Schema(
        writer.table.schema().find_field("id"),
        NestedField(2147483540, ROW_ID, "long"),
        NestedField(2147483539, LAST_UPDATED, "long"),
    )
    data = pa.table(dict(zip(LINEAGE, columns, strict=True)), schema=schema_to_pyarrow(schema))
    content, facts = layout.encode(data, schema)
    return ContentFile(writer.put(content, layout.format), len(data), len(content), layout.format.upper(), **facts)


def test_rows_inherit_by_position_under_splits_filters_and_deletes(v3, file_format):
    files = [v3.data_file(numbered(at + 40, at), Layout(file_format, group_rows=7)) for at in (0, 40, 80)]
    v3.append(*files[:2])
    v3.append(files[2])
    v3.delete(v3.equality_deletes({"id": [100]}))
    assert lineage(v3.table) == [(n, n, 1 if n < 80 else 2) for n in range(120) if n != 100]

    v3.delete(*v3.deletion_vectors({files[1]: [0, 38]}))
    assert lineage(v3.table, "id > 76 AND id < 82") == [(77, 77, 1), (79, 79, 1), (80, 80, 2), (81, 81, 2)]
    plan = plan_scan(v3.table.scan(selected_fields=(ROW_ID,)), **FINE)
    reader, tasks = pickle.loads(pickle.dumps((plan.reader, plan.tasks)))
    assert sorted(row[ROW_ID] for row in read_tasks(reader, tasks)) == sorted({*range(120)} - {40, 78, 100})


def test_stored_values_come_before_inherited_ones(v3, file_format):
    v3.append(numbered(3))
    columns = [10, 11, 12, 13], [900, None, 902, None], [None, None, 1, 1]
    v3.append(file_with_lineage(v3, Layout(file_format, group_rows=2), columns))
    assert lineage(v3.table, "id > 1") == [(2, 2, 1), (10, 900, 2), (11, 4, 2), (12, 902, 1), (13, 6, 1)]
    assert lineage(v3.table, "id = 11 OR id = 12") == [(11, 4, 2), (12, 902, 1)]
    assert plan_scan(v3.table.scan()).to_arrow().column_names == ["id", "text"]


def test_small_files_that_are_joined_keep_their_own_lineage(v3):
    for number in range(6):
        v3.append(numbered(2 * number + 2, 2 * number))
    assert lineage(v3.table) == [(n, n, n // 2 + 1) for n in range(12)]


def test_an_upgraded_table_has_lineage_from_its_next_commit(writer):
    old = writer.append(numbered(2))
    metadata = local(writer.table.metadata_location)  # pyiceberg cannot upgrade a table to v3
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"format-version": 3, "next-row-id": 0}))
    writer.table.refresh()
    assert lineage(writer.table) == [(0, None, None), (1, None, None)]

    writer.append(numbered(3, 2))
    assert lineage(writer.table) == [(0, 1, 1), (1, 2, 1), (2, 0, 2)]
    assert lineage(writer.table, snapshot_id=old.snapshot_id) == [(0, None, None), (1, None, None)]


def test_metadata_columns_come_last_in_one_order(v3):
    v3.append(numbered(1))
    plan = plan_scan(v3.table.scan(selected_fields=(LAST_UPDATED, "_ROW_ID", "_pos", "*"), case_sensitive=False))
    assert plan.to_arrow().to_pylist() == [{"id": 0, "text": "row 0", "_pos": 0, ROW_ID: 0, LAST_UPDATED: 1}]
    assert plan.schema.names == ["id", "text", "_pos", ROW_ID, LAST_UPDATED]


def test_streams_and_incremental_scans_have_lineage(v3):
    first = v3.append(numbered(2))
    v3.append(numbered(4, 2))
    scan = v3.table.incremental_append_scan(selected_fields=LINEAGE, from_snapshot_id_exclusive=first.snapshot_id)
    assert [tuple(row.values()) for row in rows(scan)] == [(2, 2, 2), (3, 3, 2)]
    for options in {"start": "earliest"}, {"start": "snapshot"}, {"follow_schema": True}:
        batches = MicroBatchPlanner(v3.table, selected_fields=LINEAGE, **options).batches()
        streamed = [tuple(row.values()) for batch in batches for row in batch.plan.to_arrow().to_pylist()]
        assert sorted(streamed) == lineage(v3.table)


def test_engines_filter_by_lineage(v3):
    v3.append(numbered(3))
    v3.append(numbered(6, 3))
    scan = v3.table.scan(selected_fields=LINEAGE)
    frame = scan_iceberg(scan).filter(pl.col(LAST_UPDATED) > 1, pl.col(ROW_ID) != 4).select("id")
    assert frame.collect().rows() == [(3,), (5,)]
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        plan_scan(scan).to_duckdb("t", connection)
        assert connection.sql("SELECT id FROM t WHERE _row_id = 4").fetchall() == [(4,)]


@pytest.mark.parametrize("name", [ROW_ID, LAST_UPDATED])
def test_what_cannot_have_lineage_is_refused(v3, writer, name):
    v3.append(numbered(3))
    with pytest.raises(ValueError, match=f"{name} needs a table of format version 3: this one has version 2"):
        plan_scan(writer.table.scan(selected_fields=(name,)))
    with pytest.raises(ValueError, match="needs a table of format version 3"):
        plan_scan(writer.table.scan()).narrow(selected_fields=(name,))
    with pytest.raises(ValueError, match=f"cannot use the metadata column {name}"):
        plan_scan(v3.table.scan(f"{name} > 1"))

    [task] = plan_scan_tasks(v3.table.scan().plan_files())
    with pytest.raises(UnsupportedError, match=r"Use plan_scan\(scan\)"):
        TaskReader.for_scan(v3.table.scan(selected_fields=(name,))).read(task).read_all()


def test_a_catalog_that_plans_scans_gives_no_sequence_numbers(v3, catalog):
    v3.append(numbered(3))
    with RestServer(catalog) as server:
        scan = server.client().load_table(v3.table.name()).scan(selected_fields=LINEAGE)
        with pytest.raises(UnsupportedError, match=r"scan\.update\(catalog=None\)"):
            rows(scan)
        assert [row[ROW_ID] for row in rows(scan.update(catalog=None))] == [0, 1, 2]


def test_a_pickled_split_of_a_file_with_many_row_groups_inherits_too(v3):
    v3.append(v3.data_file(numbered(20), Layout(group_rows=5)))
    plan = plan_scan(v3.table.scan(selected_fields=LINEAGE), **FINE)
    shipped = pickle.loads(pickle.dumps(plan.tasks[-1]))
    assert [tuple(row.values()) for row in read_tasks(plan.reader, [shipped])] == [(n, n, 1) for n in range(15, 20)]
