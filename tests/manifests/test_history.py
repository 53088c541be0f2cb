"""What each snapshot added, however its writer labelled it, and the row ids that files inherit."""

import json
import pickle

import pytest

from pyiceberg_planutil import HistoryError, MicroBatchPlanner, ReadLimit, plan_changes, plan_scan
from pyiceberg_planutil.core.files import data_sequence_number, v3_field
from testbed.manifests import read_manifest_list
from testbed.tables import ContentFile, schema_of
from tests.manifests.test_other_writers import edited, rewrite
from tests.support.reading import local, numbered


def batches(table, start="earliest", **options):
    """Give the plans of a stream that takes one file at a time."""
    planner = MicroBatchPlanner(table, start=start, **options)
    offset = planner.initial_offset()
    while end := planner.latest_offset(offset, ReadLimit(max_files=1)):
        yield planner.plan(offset, end)
        offset = end


READERS = {
    "changes": lambda table: [plan_changes(table)],
    "incremental scan": lambda table: [plan_scan(table.incremental_append_scan())],
    "stream": batches,
    "stream of changes": lambda table: batches(table, changes=True),
}


@pytest.fixture(params=READERS)
def added_ids(request):
    """Gives the ids that all of a table's history added, in each way of reading them."""
    return lambda table: sorted(n for plan in READERS[request.param](table) for n in plan.to_arrow()["id"].to_pylist())


def relabel(table, snapshot, *, listed=(), entries=()):
    """Change the manifests that a snapshot wrote, in its own list, and their entries."""
    own = [
        m["manifest_path"]
        for m in read_manifest_list(table, snapshot)
        if m["added_snapshot_id"] == snapshot.snapshot_id
    ]
    for path in own:
        rewrite(path, row=lambda row: row.update(entries))
    rewrite(snapshot.manifest_list, row=lambda row: row.update(listed if row["manifest_path"] in own else ()))


AS_EXISTING = {"listed": {"added_files_count": 0, "existing_files_count": 2}, "entries": {"status": 0}}


@pytest.mark.parametrize("kept", [("",), ("operation", "total-"), ("operation",)], ids=["counts", "totals", "bare"])
@pytest.mark.parametrize("labels", [{}, AS_EXISTING], ids=["added", "existing"])
def test_a_first_replace_adds_its_rows(writer, added_ids, kept, labels):
    first = writer.commit("replace", [writer.data_file(numbered(2)), writer.data_file(numbered(4, 2))])
    relabel(writer.table, first, **labels)
    writer.append(numbered(5, 4))

    def trim(metadata):
        snapshot = metadata["snapshots"][0]
        snapshot["summary"] = {name: value for name, value in snapshot["summary"].items() if name.startswith(kept)}

    assert added_ids(edited(writer.table, trim)) == [0, 1, 2, 3, 4]


def test_a_first_replace_with_deletes_gives_the_rows_that_are_left(writer):
    file = writer.data_file(numbered(3))
    writer.commit("replace", [file, writer.position_deletes({file: [1]})])
    assert plan_changes(writer.table).to_arrow()["id"].to_pylist() == [0, 2]


@pytest.mark.parametrize("version", [1, 2])
def test_a_compaction_whose_parent_has_expired_adds_nothing(create, version):
    writer = create(schema_of(id="long", text="string"), version=version)
    old = writer.data_file(numbered(2))
    first = writer.append(old)
    writer.commit("replace", [writer.data_file(numbered(2))], [old])
    writer.table.maintenance.expire_snapshots().by_id(first.snapshot_id).commit()
    assert plan_scan(writer.table.incremental_append_scan()).count() == 0


def test_a_parent_of_minus_one_is_no_parent(writer, added_ids):
    writer.append(numbered(2))
    writer.append(numbered(3, 2))
    table = edited(writer.table, lambda metadata: metadata["snapshots"][0].update({"parent-snapshot-id": -1}))
    assert added_ids(table) == [0, 1, 2]


@pytest.mark.parametrize(
    "labels",
    [
        {"listed": {"added_snapshot_id": 7}},
        {"entries": {"snapshot_id": 7}},
        {"listed": {"added_snapshot_id": 7}, "entries": {"snapshot_id": 7}},
        AS_EXISTING,
    ],
    ids=["manifest", "entries", "both", "existing"],
)
def test_files_that_are_not_labelled_as_their_snapshots(writer, added_ids, labels):
    relabel(writer.table, writer.append(numbered(1), numbered(2, 1)), **labels)
    relabel(writer.table, writer.append(numbered(3, 2), numbered(4, 3)), **labels)
    assert added_ids(writer.table) == [0, 1, 2, 3]


def test_files_that_cannot_be_told_from_older_ones_are_an_error(writer, added_ids):
    old, new = writer.data_file(numbered(1)), writer.data_file(numbered(2, 1))
    writer.append(old)
    relabel(writer.table, writer.append(new, manifests=[[new, old]]), **AS_EXISTING)
    with pytest.raises(HistoryError, match="added 1 data files by its summary"):
        added_ids(writer.table)


@pytest.mark.parametrize("added_ids", ["incremental scan", "stream"], indirect=True)
@pytest.mark.parametrize("stored_id", [-5, 5])
def test_an_append_whose_id_is_no_long(writer, added_ids, stored_id):
    table = writer.table
    huge = 2**64 - 5
    snapshot = writer.append({"id": [1], "text": ["a"]}, snapshot_id=stored_id).model_copy(update={"snapshot_id": huge})
    refs = {"main": table.refs()["main"].model_copy(update={"snapshot_id": huge})}
    table.metadata = table.metadata.model_copy(
        update={"snapshots": [snapshot], "current_snapshot_id": huge, "refs": refs}
    )
    assert added_ids(table) == [1]


def test_merged_manifests_give_each_file_once(writer, added_ids):
    a, b, c, d, e = (writer.data_file(numbered(n + 1, n)) for n in range(5))
    writer.append(a)
    writer.append(b)
    writer.append(c, d, manifests=[[c, a, d]])
    writer.append(e, manifests=[[b, e]])
    assert added_ids(writer.table) == [0, 1, 2, 3, 4]


def lineage(*plans):
    """Give the first row id and the data sequence number of each planned file, as a worker gets them."""
    files = [
        split.task.file for plan in plans for task in pickle.loads(pickle.dumps(plan.tasks)) for split in task.splits
    ]
    return {file.file_path: (v3_field(file, "first_row_id"), data_sequence_number(file)) for file in files}


def test_files_inherit_row_ids_before_any_filter_or_limit(create):
    writer = create(schema_of(id="long"), partition_by=["id"], version=3)
    a, b, c, d, e = (ContentFile(name, 10, 99, spec_id=1, partition=(n,)) for n, name in enumerate("abcde"))
    writer.append(a, b, c)
    writer.append(d, e)
    expected = {"a": (0, 1), "b": (10, 1), "c": (20, 1), "d": (30, 2), "e": (40, 2)}
    assert lineage(plan_scan(writer.table.scan())) == expected
    assert lineage(plan_scan(writer.table.scan("id = 2 or id = 4"))) == {"c": (20, 1), "e": (40, 2)}
    assert lineage(*batches(writer.table)) == lineage(*batches(writer.table, "snapshot")) == expected


def test_only_live_entries_without_a_row_id_take_up_row_ids(create):
    writer = create(schema_of(id="long"), version=3)
    kept, gone, a, b = (ContentFile(name, 10, 99) for name in ("kept", "gone", "a", "b"))
    writer.append(kept, gone)
    merged = writer.commit("overwrite", [a, b], [gone], manifests=[[gone, a, kept, b]])
    [manifest] = read_manifest_list(writer.table, merged)
    written = {"kept": 0}
    rewrite(
        manifest["manifest_path"],
        row=lambda row: row["data_file"].update(first_row_id=written.get(row["data_file"]["file_path"])),
    )
    assert lineage(plan_scan(writer.table.scan())) == {"kept": (0, 1), "a": (20, 2), "b": (30, 2)}


def test_files_get_row_ids_with_the_first_commit_after_an_upgrade(writer):
    table = writer.table
    before = writer.append(ContentFile("old", 10, 99))
    assert lineage(plan_scan(table.scan())) == {"old": (None, 1)}
    path = local(table.metadata_location)  # pyiceberg cannot upgrade to v3
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format-version": 3, "next-row-id": 0}))
    table.refresh()
    writer.append(ContentFile("new", 5, 99))
    assert lineage(plan_scan(table.scan())) == {"new": (0, 2), "old": (5, 1)}
    assert lineage(plan_scan(table.scan(snapshot_id=before.snapshot_id))) == {"old": (None, 1)}
    assert lineage(*batches(table)) == {"old": (None, 1), "new": (0, 2)}
