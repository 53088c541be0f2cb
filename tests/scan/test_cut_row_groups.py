"""With `parallelism`, tasks hold parts of row groups, and follow a filter's matches. Each row is still read once."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyiceberg.types import ListType, LongType

from pyiceberg_planutil import MicroBatchPlanner, UnreadableFileError, merge_splits, plan_changes, plan_scan
from testbed.tables import Layout, schema_of
from tests.support.reading import local

ROWS = 1_000_000
PLAIN = {"use_dictionary": False, "compression": "none"}


def ordered(stop, start=0):
    return pa.table({"id": pa.arange(start, stop), "twice": pa.arange(2 * start, 2 * stop, 2)})


def each_task(plan):
    """Read each task alone, after the journey that it makes to a worker."""
    reader = pickle.loads(pickle.dumps(plan.reader))
    return [reader.read(pickle.loads(pickle.dumps(task))).read_all() for task in plan.tasks]


def ids(*tables):
    return np.concatenate([table["id"].to_numpy() for table in tables])


def assert_each_once(tables, expected):
    np.testing.assert_array_equal(np.sort(ids(*tables)), expected)


def has_cut_row_groups(plan):
    return any(split.start not in split.task.file.split_offsets for task in plan.tasks for split in task.splits)


@pytest.fixture
def pairs(create):
    return create(schema_of(id="long", twice="long"))


@pytest.fixture
def with_deletes(create):
    """One row group of format v3 under a vector and equality deletes, and its live ids."""
    writer = create(schema_of(id="long", twice="long"), version=3)
    writer.append(file := writer.data_file(ordered(ROWS), Layout(options=PLAIN)))
    by_position, by_key = range(0, ROWS, 1001), range(5, ROWS, 997)
    writer.delete(*writer.deletion_vectors({file: by_position}), writer.equality_deletes({"id": by_key}))
    return writer.table, np.setdiff1d(np.arange(ROWS), [*by_position, *by_key])


def test_one_row_group_is_shared_with_its_deletes_positions_and_lineage(with_deletes):
    table, live = with_deletes
    plan = plan_scan(table.scan(selected_fields=("id", "_pos", "_row_id", "twice")), parallelism=4)
    parts = each_task(plan)
    assert [len(part) for part in parts] == pytest.approx([len(live) / 4] * 4, rel=0.1)
    assert_each_once(parts, live)
    assert all(part["id"] == part["_pos"] == part["_row_id"] for part in parts)


def test_counts_shards_skips_and_limits_of_cut_row_groups(with_deletes):
    table, live = with_deletes
    plan = plan_scan(table.scan(), parallelism=5)
    assert has_cut_row_groups(plan)
    in_plan_order = ids(plan.to_arrow())
    assert plan.count() == pickle.loads(pickle.dumps(plan)).count() == len(in_plan_order) == len(live)
    assert_each_once([plan.shard(index, 3).to_arrow() for index in range(3)], live)
    np.testing.assert_array_equal(ids(plan.skip(333_333).to_arrow()), in_plan_order[333_333:])
    np.testing.assert_array_equal(ids(plan.narrow(limit=300_000).to_arrow()), in_plan_order[:300_000])
    assert_each_once(each_task(plan.narrow("id >= 700000")), live[live >= 700_000])
    for seed in (None, 3):
        shards = [plan.shard(index, 3, equal=True, seed=seed).to_arrow() for index in range(3)]
        assert [len(shard) for shard in shards] == [len(live) // 3] * 3
        assert len(np.intersect1d(ids(*shards), live)) == len(live) // 3 * 3


def test_parts_merge_into_the_whole_file_and_only_that_is_counted_by_metadata(pairs):
    pairs.append(file := pairs.data_file(ordered(ROWS), Layout(group_rows=ROWS // 2, options=PLAIN)))
    plan = plan_scan(pairs.table.scan(), parallelism=5)
    assert has_cut_row_groups(plan)
    assert (plan.known_count(), plan.known_count(plan.tasks[:1])) == (ROWS, None)
    shipped = [pickle.loads(pickle.dumps(split)) for task in plan.tasks for split in task.splits]
    [whole] = merge_splits(sorted(shipped, key=lambda split: split.start))
    assert whole.start + whole.length == file.file_size_in_bytes
    assert_each_once([plan.reader.read(whole).read_all()], np.arange(ROWS))


@pytest.mark.parametrize("group_rows", [ROWS // 100, ROWS], ids=["row groups", "pages"])
def test_a_range_of_an_ordered_file_is_shared_by_all_workers(pairs, group_rows):
    layout = Layout(group_rows=group_rows, options=PLAIN)
    pairs.append(*(pairs.data_file(ordered(start + ROWS, start), layout) for start in (0, ROWS)))
    plan = plan_scan(pairs.table.scan("id >= 700000 and id < 1500000"), parallelism=4)
    parts = each_task(plan)
    assert_each_once(parts, np.arange(700_000, 1_500_000))
    assert [len(part) for part in parts] == pytest.approx([200_000] * 4, rel=0.3)
    assert "if the work" not in str(plan.explain())
    assert "if the work lies evenly" in " ".join(str(plan_scan(pairs.table.scan("id >= 700000")).explain()).split())


def test_a_file_that_its_footer_rules_out_is_one_light_split(pairs):
    rows = pa.concat_tables([ordered(ROWS // 2), ordered(2 * ROWS, 3 * ROWS // 2)])
    pairs.append(file := pairs.data_file(rows, Layout(group_rows=ROWS // 2, options=PLAIN)))
    [task] = plan_scan(pairs.table.scan(f"id = {ROWS}"), parallelism=4).tasks
    assert task.weight < file.file_size_in_bytes / 100


def test_a_file_without_offsets_is_shared_by_the_row_groups_in_its_footer(pairs):
    pairs.append(pairs.data_file(ordered(ROWS), Layout(group_rows=ROWS // 4, options=PLAIN), split_offsets=None))
    parts = each_task(plan_scan(pairs.table.scan(), parallelism=4))
    assert [len(part) for part in parts] == [ROWS // 4] * 4
    assert_each_once(parts, np.arange(ROWS))


@pytest.mark.parametrize("shift", [-3, 3, 10**6])
def test_wrong_offsets_give_each_row_once(pairs, shift):
    true_offsets = pairs.data_file(ordered(ROWS), layout := Layout(group_rows=ROWS // 2, options=PLAIN)).split_offsets
    pairs.append(pairs.data_file(ordered(ROWS), layout, split_offsets=[offset + shift for offset in true_offsets]))
    for first in (0, 1):
        assert_each_once(
            each_task(plan_scan(pairs.table.scan(f"id >= {first}"), parallelism=5)), np.arange(first, ROWS)
        )


@pytest.mark.parametrize("file_format", ["orc", "avro"])
def test_other_formats_are_shared_by_stripes_and_blocks(create, file_format):
    writer, noise = create(schema_of(id="long", noise="binary")), np.random.default_rng(0).bytes(50_000)
    layout = Layout(file_format, 20, options={"codec": "null"} if file_format == "avro" else {})
    writer.append(writer.data_file({"id": range(400), "noise": [noise] * 400}, layout))
    parts = each_task(plan_scan(writer.table.scan(selected_fields=("*", "_pos")), parallelism=4))
    assert max(map(len, parts)) <= 120
    assert_each_once(parts, np.arange(400))
    assert all(part["id"] == part["_pos"] for part in parts)


@pytest.mark.parametrize("has_index", [False, True])
def test_lists_are_cut_only_by_an_offset_index_and_explain_names_the_straggler(create, has_index):
    writer = create(schema_of(id="long", items=ListType(9, LongType(), element_required=False)))
    items = pa.ListArray.from_arrays(pa.arange(0, ROWS + 1).cast(pa.int32()), pa.arange(0, ROWS))
    layout = Layout(options={**PLAIN, "write_page_index": has_index})
    writer.append(file := writer.data_file(pa.table({"id": pa.arange(0, ROWS), "items": items}), layout))
    plan = plan_scan(writer.table.scan(), parallelism=4)
    parts, explanation = each_task(plan), plan.explain()
    assert_each_once(parts, np.arange(ROWS))
    assert all(pc.list_flatten(part["items"]) == part["id"] for part in parts)
    assert len(parts) == (4 if has_index else 1)
    assert [finding.title for finding in explanation.findings] == ([] if has_index else ["Workers would stand idle"])
    assert (local(file).name in str(explanation)) != has_index


def test_planning_leaves_a_missing_file_to_the_reader_and_reports_a_damaged_one(pairs):
    pairs.append(file := pairs.data_file(ordered(ROWS), Layout(options=PLAIN)))
    local(file).write_bytes(bytes(file.file_size_in_bytes))
    assert plan_scan(pairs.table.scan(), parallelism=4).tasks  # without a filter, no footer is needed
    with pytest.raises(UnreadableFileError, match=local(file).name):
        plan_scan(pairs.table.scan("id > 5"), parallelism=4)
    local(file).unlink()
    plan = plan_scan(pairs.table.scan("id > 5"), parallelism=4)
    with pytest.raises(UnreadableFileError, match=local(file).name):
        plan.to_arrow()


def test_changes_and_streams_of_cut_row_groups(pairs):
    pairs.append(file := pairs.data_file(ordered(ROWS), Layout(options=PLAIN)))
    gone = [range(0, ROWS, 1001), range(5, ROWS, 2002)]
    pairs.delete(pairs.position_deletes({file: gone[0]}))
    pairs.delete(pairs.equality_deletes({"id": gone[1]}))
    plan = plan_changes(pairs.table, parallelism=12)
    assert has_cut_row_groups(plan)
    changes = pa.concat_tables(each_task(plan))
    for ordinal, expected in enumerate([range(ROWS), *gone]):
        assert_each_once([changes.filter(pc.field("_change_ordinal") == ordinal)], expected)
    assert plan.count() == len(changes)

    with MicroBatchPlanner(pairs.table, parallelism=4) as planner:
        [batch] = planner.batches()
    assert has_cut_row_groups(batch.plan)
    assert_each_once(each_task(batch.plan), np.setdiff1d(np.arange(ROWS), [*gone[0], *gone[1]]))
