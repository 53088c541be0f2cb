"""A range of many commits is planned and read as a whole, and gives what its commits give one by one."""

import pickle
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil import plan_changes, plan_scan
from pyiceberg_planutil.changes import revisits
from testbed.tables import Layout, schema_of
from tests.support.changes import listed, rows, with_each_kind_of_commit
from tests.support.reading import FINE


def scanned_changes(table):
    """Give the differences between the scans of all snapshots, as `listed` does."""
    before, changes = Counter(), []
    for ordinal, snapshot in enumerate(table.snapshots()):
        after = Counter(plan_scan(table.scan(snapshot_id=snapshot.snapshot_id)).to_arrow()["text"].to_pylist())
        changes += [f"{ordinal}-{text}" for text in (before - after).elements()]
        changes += [f"{ordinal}+{text}" for text in (after - before).elements()]
        before = after
    return sorted(changes)


@pytest.mark.parametrize("settings", [{}, {"carry_overs": True, **FINE}])
def test_upserts_and_other_deletes_pile_up_on_the_same_files(create, file_format, settings):
    rng, layout = random.Random(0), Layout(file_format, group_rows=10)
    writer, keys = create(schema_of(id="long", text="string")), [None, *range(39)]
    writer.append(first := writer.data_file({"id": keys * 2, "text": [f"row {n}" for n in range(80)]}, layout))
    for number in range(12):
        ids = rng.choices(keys, k=6)
        data = writer.data_file({"id": ids, "text": [f"{number} {n}" for n in range(6)]}, layout)
        if number % 4 == 1:
            writer.append(data)
        elif number % 4 == 2:
            by_text = writer.equality_deletes({"text": [f"row {rng.randrange(80)}", f"{number - 1} 0"]})
            writer.delete(by_text, writer.position_deletes({first: rng.sample(range(80), 9)}))
        else:
            writer.commit(
                "overwrite", [data, writer.equality_deletes({"id": ids}), writer.position_deletes({data: [0]})]
            )

    expected, plan = scanned_changes(writer.table), plan_changes(writer.table, **settings)
    assert listed(plan.to_arrow(), "text") == listed(plan.to_arrow(), "text") == expected
    shipped = (pickle.loads(pickle.dumps(task)) for task in plan.tasks)
    assert listed(pa.concat_tables(plan.reader.read(task).read_all() for task in shipped), "text") == expected
    start = writer.table.snapshots()[4].snapshot_id
    later = plan_changes(writer.table, from_snapshot_id_exclusive=start, row_filter="text >= 'row 4'", **settings)
    whole = plan.narrow("text >= 'row 4' AND _change_ordinal > 4").to_arrow()
    assert sorted(later.to_arrow()["text"].to_pylist()) == sorted(whole["text"].to_pylist()) != []


def test_files_come_and_go_and_come_back(writer):
    def file(*texts):
        return writer.data_file({"id": [ord(text) for text in texts], "text": texts})

    writer.append(one := file("a", "b", "c"), two := file("d", "e"))
    writer.delete(keys := writer.equality_deletes({"id": [ord("a"), ord("d")]}))
    writer.delete(positions := writer.position_deletes({one: [0, 1]}))
    writer.commit("overwrite", [three := file("a", "f")], [keys, two])
    writer.commit("overwrite", [two], [positions])
    writer.delete(keys)
    writer.commit("overwrite", [positions], [three, keys])
    writer.delete(two)
    assert listed(plan_changes(writer.table).to_arrow(), "text") == scanned_changes(writer.table)


@pytest.mark.parametrize(("version", "partition_by"), [(2, ["part"]), (3, []), (3, ["part"])])
def test_a_random_history(create, version, partition_by):
    rng, positions = random.Random(version), defaultdict(set)
    writer = create(schema_of(id="long", part="int", text="string"), version=version, partition_by=partition_by)
    for number in range(14):
        live, added, removed = writer.live_files(), [], []
        data = [file for file in live if not file.content]
        if not data or rng.random() < 0.6:
            texts = [f"{number} {row}" for row in range(5)]
            added.append(writer.data_file({"id": rng.sample(range(12), 5), "part": [number % 2] * 5, "text": texts}))
        if data and rng.random() < 0.5:
            added.append(writer.equality_deletes({"id": rng.sample(range(12), 2)}, like=rng.choice([None, *data])))
        if data and rng.random() < 0.4:
            file = rng.choice(data)
            positions[file.file_path].add(rng.randrange(5))
            hit = {file: sorted(positions[file.file_path])}
            added += writer.deletion_vectors(hit) if version == 3 else [writer.position_deletes(hit)]
            removed += [vector for vector in live if vector.referenced_data_file == file.file_path]
        if data and rng.random() < 0.3:
            removed.append(rng.choice([file for file in live if file.file_format != "PUFFIN"]))
        is_append = not removed and not any(file.content for file in added)
        writer.commit("append" if is_append else "overwrite", added, removed)
    assert listed(plan_changes(writer.table).to_arrow(), "text") == scanned_changes(writer.table)


def test_a_commit_opens_only_the_files_in_which_it_deletes_rows(writer, monkeypatch):
    commits = 30
    for number in range(commits):  # The bounds of all the files overlap, and each commit replaces one row.
        ids = [-1 - number, 0, 1 + number]
        writer.commit(
            "overwrite", [writer.data_file(rows(*ids, text=str(number))), writer.equality_deletes({"id": ids})]
        )
    opened, new_input = [], PyArrowFileIO.new_input
    monkeypatch.setattr(PyArrowFileIO, "new_input", lambda io, path: opened.append(path) or new_input(io, path))
    monkeypatch.setattr(pa, "cpu_count", lambda: 1)
    assert len(plan_changes(writer.table).to_arrow()) == 4 * commits - 1
    assert len(opened) < 9 * commits


def with_replaced_deletes(create, version, layout):
    """Each commit updates three rows of one file, and replaces the file's deletes as a merge does."""
    writer, rng = create(schema_of(id="long", text="string"), version=version), random.Random(0)
    writer.append(first := writer.data_file({"id": range(60), "text": [f"row {n}" for n in range(60)]}, layout))
    order, deletes = rng.sample(range(60), 60), []
    for number in range(1, 7):
        gone = {first: sorted(order[: 3 * number])}
        old, deletes = deletes, writer.deletion_vectors(gone) if version == 3 else [writer.position_deletes(gone)]
        ids = order[3 * number - 3 : 3 * number]
        data = writer.data_file({"id": ids, "text": [f"row {ids[0]}", f"new {ids[1]}", f"new {ids[2]}"]})
        keys = [writer.equality_deletes({"id": [order[0], order[3 * number + 1]]})] if number == 3 else []
        writer.commit("overwrite", [data, *deletes, *keys], old)
    return writer.table, first


@pytest.mark.parametrize(("version", "carry_overs"), [(2, False), (2, True), (3, False)])
def test_a_file_that_many_commits_delete_from_is_opened_once(create, monkeypatch, version, carry_overs):
    table, first = with_replaced_deletes(create, version, Layout())
    plan = plan_changes(table, from_snapshot_id_exclusive=table.snapshots()[0].snapshot_id, carry_overs=carry_overs)
    opened, new_input = [], PyArrowFileIO.new_input
    monkeypatch.setattr(PyArrowFileIO, "new_input", lambda io, path: opened.append(path) or new_input(io, path))
    changes = plan.to_arrow()
    assert opened.count(first.file_path) == 1
    assert plan.count() == len(changes) == (37 if carry_overs else 25)


@pytest.mark.parametrize("room", [0, 500, 2**20])
def test_changes_are_the_same_however_many_rows_can_be_kept(create, file_format, monkeypatch, room):
    table, _ = with_replaced_deletes(create, 2, Layout(file_format, group_rows=10))
    monkeypatch.setattr(revisits, "KEPT_BYTES", room)
    assert listed(plan_changes(table).to_arrow(), "text") == scanned_changes(table)
    plan = plan_changes(table, carry_overs=True, **FINE)
    every = plan.to_arrow()
    assert plan.to_arrow(dictionary_columns="text").to_pylist() == every.to_pylist()
    later = every.filter(pc.field("_change_ordinal") > 2)
    assert listed(plan.narrow("_change_ordinal > 2").to_arrow(), "text") == listed(later, "text") != []
    assert listed(plan.narrow("id < 30").to_arrow(), "text") == listed(every.filter(pc.field("id") < 30), "text")


def test_an_executor_plans_the_same_changes(writer):
    expected, calls = with_each_kind_of_commit(writer), []

    class Watched(ThreadPoolExecutor):
        def submit(self, *arguments, **options):
            calls.append(arguments)
            return super().submit(*arguments, **options)

    with Watched(2) as executor:
        plan = plan_changes(writer.table, executor=executor)
    assert calls
    assert listed(plan.to_arrow()) == expected
    assert list(plan.tasks.iter_splits()) == list(plan_changes(writer.table).tasks.iter_splits())
