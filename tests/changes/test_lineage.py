"""Row lineage in changes. The conformance suite compares it with Spark's."""

import json
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pyiceberg_planutil import MicroBatchPlanner, pair_updates, plan_changes
from pyiceberg_planutil.reader.selection import LINEAGE_COLUMNS
from testbed.tables import schema_of
from tests.support.changes import last_commit
from tests.support.reading import local

LINEAGE = [column.name for column in LINEAGE_COLUMNS]
SELECTED = ["*", *LINEAGE]


def copied(writer, texts, row_ids, sequence_numbers):
    """Write a file that stores its rows' lineage, as a rewrite does."""
    file = writer.data_file({"text": texts})
    rows = pq.read_table(local(file))
    for column, values in zip(LINEAGE_COLUMNS, [row_ids, sequence_numbers], strict=True):
        field = pa.field(column.name, pa.int64(), metadata={"PARQUET:field_id": str(column.field_id)})
        rows = rows.append_column(field, pa.array(values, pa.int64()))
    pq.write_table(rows, local(file))
    return replace(file, file_size_in_bytes=local(file).stat().st_size, split_offsets=None)


def described(rows):
    return sorted(((r["_change_type"], r["text"], *map(r.get, LINEAGE)) for r in rows.to_pylist()), key=repr)


@pytest.fixture
def updated(create):
    """A table with no key. One row is updated by copy-on-write, and then one by a vector."""
    writer = create(schema_of(text="string"), version=3)
    writer.append(first := writer.data_file({"text": ["a", "a", "b", "c"]}))
    writer.commit("overwrite", [second := copied(writer, ["a", "x", "b", "c"], range(4), [1, None, 1, 1])], [first])
    writer.commit("overwrite", [*writer.deletion_vectors({second: [3]}), copied(writer, ["y"], [3], [None])])
    return writer


UPDATES = [
    ("UPDATE_AFTER", "x", 1, 2),
    ("UPDATE_AFTER", "y", 3, 3),
    ("UPDATE_BEFORE", "a", 1, 1),
    ("UPDATE_BEFORE", "c", 3, 1),
]
LOADED = [("INSERT", text, row_id, 1) for row_id, text in enumerate("aabc")]


@pytest.mark.parametrize("carry_overs", [False, True])
def test_row_ids_pair_the_updates_of_a_table_with_no_key(updated, carry_overs):
    changes = plan_changes(updated.table, selected_fields=SELECTED, carry_overs=carry_overs).to_arrow()
    assert changes.column_names[-2:] == LINEAGE
    assert described(pair_updates(changes, key="_row_id")) == LOADED + UPDATES


@pytest.mark.parametrize("follow_schema", [False, True])
def test_a_stream_of_changes_has_lineage(updated, follow_schema):
    options = {"start": "earliest", "selected_fields": SELECTED, "follow_schema": follow_schema}
    with MicroBatchPlanner(updated.table, changes=True, **options) as planner:
        [batch] = planner.batches()
        assert described(pair_updates(batch.plan.to_arrow(), key="_row_id")) == LOADED + UPDATES


def test_a_rows_id_is_that_of_its_place_in_its_file(create):
    writer = create(schema_of(text="string"), version=3)
    writer.append(writer.data_file({"text": ["a"]}), file := writer.data_file({"text": ["b", "c", "d"]}))
    writer.delete(*writer.deletion_vectors({file: [2]}))
    assert described(last_commit(writer, selected_fields=SELECTED).to_arrow()) == [("DELETE", "d", 3, 1)]


def test_a_copy_with_a_new_id_is_a_change_only_if_ids_are_selected(create):
    writer = create(schema_of(text="string"), version=3)
    writer.append(old := writer.data_file({"text": ["a"]}))
    writer.commit("overwrite", [writer.data_file({"text": ["a"]})], [old])
    assert last_commit(writer).count() == 0
    plan = last_commit(writer, selected_fields=["text", "_row_id"])
    assert described(plan.to_arrow()) == [("DELETE", "a", 0, None), ("INSERT", "a", 1, None)]
    assert plan.count() == len(plan.narrow(selected_fields=["text"]).to_arrow()) == 2


def test_rows_that_get_their_first_ids_are_no_change(create):
    writer = create(schema_of(text="string"))
    writer.append(
        old := writer.data_file({"text": ["a", "b", "c"]}), kept := writer.data_file({"text": ["k", "l", "m"]})
    )
    writer.delete(positions := writer.position_deletes({kept: [0]}))
    metadata = Path(writer.table.metadata_location.removeprefix("file://"))
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"format-version": 3, "next-row-id": 0}))
    writer.table.refresh()
    vectors = writer.deletion_vectors({kept: [0, 1]})
    writer.commit("overwrite", [writer.data_file({"text": ["a", "x"]}), *vectors], [old, positions])
    writer.commit("delete", writer.deletion_vectors({kept: [0, 1, 2]}), vectors)

    changes = plan_changes(writer.table, selected_fields=SELECTED, row_filter="_change_ordinal > 0").to_arrow()
    without_ids = [("DELETE", text, None, None) for text in "bckl"]
    assert described(pair_updates(changes, "_row_id")) == [*without_ids, ("DELETE", "m", 4, 1), ("INSERT", "x", 1, 3)]


def test_lineage_needs_format_v3(writer):
    with pytest.raises(ValueError, match="format version 3"):
        plan_changes(writer.table, selected_fields=SELECTED)
