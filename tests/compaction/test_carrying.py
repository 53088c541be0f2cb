"""Position deletes that arrive during a compaction are carried over to its new files."""

import pickle
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.transforms import IdentityTransform

from pyiceberg_planutil import MicroBatchPlanner, UnreadableFileError, merge_once, plan_changes, plan_scan
from pyiceberg_planutil.compaction import places, plan_compaction
from pyiceberg_planutil.reader.positions import DELETES
from pyiceberg_planutil.writing import moves, sorting
from testbed.tables import Layout, TableWriter, schema_of, sqlite_catalog
from tests.support.compaction import data_files, delete_files, entries, fill, ids, local, rewritten, stored_files
from tests.support.writing import NO_WAIT, at_call, before_commits, edit_metadata, named_files, read, served

ALL = list(range(20))
LINEAGE = "id", "_row_id", "_last_updated_sequence_number"
versions = pytest.mark.parametrize("version", [2, 3])


def delete_rows(writer, positions):
    """Delete as Spark does: in v3, a file's new vector takes in its old one."""
    writer.table.refresh()
    if writer.table.format_version == 2:
        return writer.delete(*(writer.position_deletes({file: own}) for file, own in positions.items()))
    live = plan_scan(writer.table.scan(selected_fields=("_file", "_pos"))).to_arrow().to_pylist()
    live = {(row["_file"], row["_pos"]) for row in live}
    whole = {
        file: {at for at in range(file.record_count) if (file.file_path, at) not in live} | set(own)
        for file, own in positions.items()
    }
    paths = {file.file_path for file in positions}
    older = [file for file in delete_files(writer) if file.referenced_data_file in paths]
    return writer.commit("delete", writer.deletion_vectors(whole), older)


def sort_by(table, name):
    table.update_sort_order().desc(name, IdentityTransform()).commit()


def shuffled(writer, files, rows):
    """Append files whose `id` tells where a row lies, and whose `key` is random."""
    rng = np.random.default_rng(0)
    numbers = np.arange(files * rows).reshape(files, rows)
    written = [writer.data_file({"id": own, "key": rng.integers(50, size=rows)}) for own in numbers]
    writer.append(*written)
    return written


@settings(max_examples=12)
@given(
    rng=st.randoms(use_true_random=True),
    version=st.sampled_from([2, 3]),
    is_sorted=st.booleans(),
    changes_spec=st.booleans(),
)
def test_the_rows_stay_the_same_whatever_was_deleted_when(rng, version, is_sorted, changes_spec):
    rows, gone = 90, set()
    with (
        TemporaryDirectory() as folder,
        sqlite_catalog(Path(folder)) as catalog,
        patch.multiple(places, PLACES_AT_A_TIME=32, _MOST_ROWS_IN_A_RESULT=rng.choice([0, 1000])),
        patch.multiple(moves, PLACES_AT_A_TIME=32, _FEW_WINDOWS=4),
        patch.multiple(sorting, _RUN_BYTES=500, MEMORY_BYTES=1000, _MOST_RANGES=4),
    ):
        writer = TableWriter.create(catalog, schema_of(id="long", key="long"), version=version, properties=NO_WAIT)
        files = [
            writer.data_file(
                {"id": range(first, first + rows), "key": rng.choices(range(9), k=rows)},
                Layout(rng.choice(["parquet", "orc", "avro"]), group_rows=40),
            )
            for first in range(0, 4 * rows, rows)
        ]
        writer.append(*files)

        def delete_some():
            if rng.random() < 0.3:
                keys = rng.sample(range(4 * rows), 20)
                writer.table.refresh()
                writer.delete(writer.equality_deletes({"id": keys}))
                gone.update(keys)
            chosen = {number: rng.sample(range(rows), rng.choice([1, 9, rows])) for number in rng.sample(range(4), 2)}
            delete_rows(writer, {files[number]: own for number, own in chosen.items()})
            gone.update(number * rows + at for number, own in chosen.items() for at in own)

        delete_some()
        if is_sorted:
            sort_by(writer.table, "key")
        if changes_spec:
            writer.table.update_spec().add_field("id", "bucket[3]").commit()
        options = {"target_file_size": rng.choice([700, 10**6]), "max_file_group_size": rng.choice([5000, 10**6])}
        plan = plan_compaction(served(writer, meanwhile=at_call(2, delete_some)), rewrite_all=True, **options)
        results = [pickle.loads(pickle.dumps(plan.rewriter.rewrite(group))) for group in plan.groups]
        delete_some()

        plan.commit(results)

        assert ids(writer.table) == sorted(set(range(4 * rows)) - gone)
        assert not {file.file_path for file in files} & {file.file_path for file in data_files(writer)}
        assert not [path for path in stored_files(writer.table) if path.suffix == ".tmp"]


@versions
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_merge_at_any_time_lets_the_compaction_commit(create, made_up, version, is_sorted):
    for call in range(3):  # during the rewrite, before the load, and before the commit
        writer = create(schema_of(id="long", text="string"), version=version, properties=NO_WAIT)
        fill(writer, text="old")
        if is_sorted:
            sort_by(writer.table, "id")
        merged = []

        def merge(writer=writer, merged=merged):
            if not merged:
                merged.append(merge_once(served(writer), next(made_up), pa.table({"id": [6], "text": ["new"]}), "id"))

        plan = plan_compaction(served(writer, meanwhile=at_call(call, merge)) if call else served(writer))
        snapshot = plan.run(progress=lambda _, call=call, merge=merge: call or merge())

        assert merged == [True]
        assert dict(read(writer.table)) == dict.fromkeys(ALL, "old") | {6: "new"}
        assert ids(writer.table) == ALL
        totals = [snapshot.summary[f"total-{what}"] for what in ("data-files", "delete-files", "position-deletes")]
        assert totals == ["2", "1", "1"]
        assert stored_files(writer.table) == named_files(writer.table)


@versions
def test_a_merge_that_loses_the_race_finds_its_rows_beside_the_carried_deletes(create, made_up, version):
    writer = create(schema_of(id="long", text="string"), version=version, properties=NO_WAIT)
    files = fill(writer, text="old")
    sort_by(writer.table, "id")
    plan, results = rewritten(served(writer))
    delete_rows(writer, {files[0]: [0]})

    table = served(writer, meanwhile=at_call(2, lambda: plan.commit(results)))
    merge_once(table, next(made_up), pa.table({"id": [1], "text": ["new"]}), "id")

    assert [snapshot.summary.operation.value for snapshot in table.snapshots()[-2:]] == ["replace", "overwrite"]
    assert (ids(writer.table), read(writer.table, "id", where="text = 'new'")) == (ALL[1:], [(1,)])
    assert [file.record_count for file in delete_files(writer)] == [2]


@versions
def test_changes_streams_and_lineage_see_no_row_change(create, version):
    writer = create(schema_of(id="long"), version=version)
    files = fill(writer)
    sort_by(writer.table, "id")
    plan, results = rewritten(served(writer))
    delete_rows(writer, {files[0]: [1], files[4]: [3]})
    columns = LINEAGE if version == 3 else ["id"]
    before = read(writer.table, *columns)

    plan.commit(results)

    assert read(writer.table, *columns) == before
    assert plan_scan(writer.table.scan()).count() == 18
    delete_rows(writer, {data_files(writer)[0]: [0, 1]})  # the first of them is gone already
    expected = Counter([*(("INSERT", n) for n in ALL), ("DELETE", 1), ("DELETE", 19), ("DELETE", 18)])

    def counted(rows):
        return Counter(zip(rows["_change_type"].to_pylist(), rows["id"].to_pylist(), strict=True))

    assert counted(plan_changes(writer.table).to_arrow()) == expected
    with MicroBatchPlanner(writer.table, start="earliest", changes=True) as stream:
        assert sum((counted(batch.plan.to_arrow()) for batch in stream.batches()), Counter()) == expected


def test_carried_deletes_have_the_sequence_number_of_the_commit(create):
    """Java passes over a delete file with the number 0, which the data has after an upgrade."""
    writer = create(schema_of(id="long"), version=1)
    files = fill(writer)
    plan, results = rewritten(writer.table)
    writer.table.transaction().upgrade_table_version(2).commit_transaction()
    delete_rows(writer, {files[1]: [0]})

    snapshot = plan.commit(results)

    [new], [carried] = data_files(writer), delete_files(writer)
    assert (new.sequence_number, carried.sequence_number) == (0, snapshot.sequence_number)
    assert entries(writer.table)[carried.file_path]["data_file"]["referenced_data_file"] == new.file_path
    assert ids(writer.table) == [number for number in ALL if number != 4]


@versions
def test_retries_write_only_what_is_new_and_leave_nothing(create, version):
    writer = create(schema_of(id="long"), version=version, properties=NO_WAIT)
    files, sent = fill(writer), []
    steps = iter([{files[0]: [0], files[1]: [0]}, {files[1]: [1]}, None, {files[1]: [2]}, None, {files[2]: [0]}])

    def meanwhile():
        """Others commit before the first load, and then before each of three commits."""
        sent.append({path for path in stored_files(writer.table) if "-deletes." in path.name})
        if positions := next(steps, None):
            delete_rows(writer, positions)

    plan_compaction(served(writer, meanwhile=meanwhile), rewrite_all=True, max_file_group_size=1).run()

    assert ids(writer.table) == [number for number in ALL if number not in (0, 4, 5, 6, 8)]
    assert len(sent[-1]) == 1 + 3 + 1  # once for the first file, thrice for the second, once for the third
    assert sorted(file.record_count for file in delete_files(writer)) == [1, 1, 3]
    assert stored_files(writer.table) == named_files(writer.table)


@versions
@pytest.mark.parametrize("deletes_another", [False, True])
def test_a_delete_that_is_rolled_back_between_attempts_is_not_carried(create, version, deletes_another):
    writer = create(schema_of(id="long"), version=version, properties=NO_WAIT)
    files, start = fill(writer), writer.table.current_snapshot().snapshot_id

    def roll_back():
        writer.table.manage_snapshots().rollback_to_snapshot(start).commit()
        if deletes_another:
            delete_rows(writer, {files[0]: [1]})

    plan = plan_compaction(served(writer, meanwhile=at_call(2, roll_back)))
    delete_rows(writer, {files[0]: [0]})
    plan.run()

    assert ids(writer.table) == [number for number in ALL if number != 1 or not deletes_another]
    assert len(data_files(writer)) == 1


@versions
@pytest.mark.parametrize("has_equality_deletes", [False, True])
def test_expiry_may_delete_the_delete_files_that_the_rewrite_read(create, made_up, version, has_equality_deletes):
    writer = create(schema_of(id="long", text="string"), version=version)
    fill(writer, text="old")
    merge_once(served(writer), next(made_up), pa.table({"id": [0], "text": ["new"]}), "id")
    writer.table.refresh()
    [applied] = delete_files(writer)
    if has_equality_deletes:
        writer.delete(writer.equality_deletes({"id": [2]}))
    plan, results = rewritten(served(writer))
    merge_once(served(writer), next(made_up), pa.table({"id": [1], "text": ["new"]}), "id")
    local(applied.file_path).unlink()
    DELETES.clear()  # as when a worker has read it

    plan.commit(results)

    assert ids(writer.table) == [number for number in ALL if number != 2 or not has_equality_deletes]
    assert read(writer.table, "id", where="text = 'new'") == [(0,), (1,)]


def test_a_delete_file_stays_if_the_vector_that_hid_it_is_rolled_back_between_attempts(create):
    writer = create(schema_of(id="long"), properties=NO_WAIT)
    files = fill(writer)
    writer.delete(writer.position_deletes({files[0]: [0], files[4]: [3]}))
    edit_metadata(writer.table, format_version=3, next_row_id=0)
    writer.table.refresh()
    start = writer.append({"id": [20]}).snapshot_id

    def roll_back():
        writer.table.manage_snapshots().rollback_to_snapshot(start).commit()

    left = before_commits(table := served(writer), roll_back)
    plan, results = rewritten(table, row_filter="id < 16", rewrite_all=True)
    writer.delete(*writer.deletion_vectors({files[4]: [2, 3]}))
    plan.commit(results)

    assert (left, ids(writer.table)) == ([], [*ALL[1:-1], 20])


def test_a_delete_file_that_other_data_files_need_stays(create):
    writer = create(schema_of(id="long"))
    files = fill(writer)
    plan, results = rewritten(writer.table, row_filter="id < 16")
    writer.delete(shared := writer.position_deletes({files[0]: [0, 99], files[4]: [3]}))

    plan.commit(results)

    assert ids(writer.table) == ALL[1:-1]
    assert shared.file_path in {file.file_path for file in delete_files(writer)}


def test_an_upgrade_to_v3_meanwhile_makes_the_carried_deletes_a_vector(create):
    writer = create(schema_of(id="long"))
    files = fill(writer)
    plan, results = rewritten(served(writer))
    delete_rows(writer, {files[0]: [0]})
    edit_metadata(writer.table, format_version=3, next_row_id=0)

    plan.commit(results)

    assert ids(writer.table) == ALL[1:]
    assert [file.file_format for file in delete_files(writer)] == ["PUFFIN"]


def test_a_long_list_of_places_is_a_file_until_the_commit(create):
    writer = create(schema_of(id="long", key="long"))
    files = shuffled(writer, files=3, rows=5000)
    sort_by(writer.table, "key")
    before = stored_files(writer.table)
    given_up = plan_compaction(writer.table, rewrite_all=True)
    with patch.object(given_up, "commit", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        given_up.run()
    assert stored_files(writer.table) == before

    plan, [result] = rewritten(writer.table)
    assert len(pickle.dumps(result)) < 15_000
    [listed] = stored_files(writer.table) - before - {local(file.file_path) for file in result.files}
    delete_rows(writer, {files[1]: [7]})
    content = listed.read_bytes()
    listed.write_bytes(content[:100] + bytes([content[100] ^ 1]) + content[101:])
    with pytest.raises(UnreadableFileError, match="checksum"):
        plan.commit([result])
    listed.write_bytes(content)
    plan.commit([result])

    assert ids(writer.table) == [number for number in range(15_000) if number != 5007]
    assert stored_files(writer.table) == named_files(writer.table)


@versions
def test_a_merge_is_carried_over_to_files_that_another_process_has_sorted(create, made_up, version):
    writer = create(schema_of(id="long", text="string"), version=version, properties=NO_WAIT)
    fill(writer, text="old")
    sort_by(writer.table, "id")
    plan = plan_compaction(served(writer))
    merge_once(served(writer), next(made_up), pa.table({"id": [6], "text": ["new"]}), "id")

    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert plan.run(executor).summary["added-position-deletes"] == "1"

    assert sorted(read(writer.table)) == [(number, "new" if number == 6 else "old") for number in ALL]
