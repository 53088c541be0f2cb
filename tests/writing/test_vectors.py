"""Each deletion vector has a Puffin file of its own, and no commit removes only some vectors of a shared file."""

import pyarrow as pa
import pytest

from pyiceberg_planutil import MicroBatchPlanner, UnreadableFileError, merge_once, plan_changes
from pyiceberg_planutil.compaction import plan_compaction
from testbed.lying import COMMIT_LIES
from testbed.tables import schema_of
from tests.support.compaction import delete_files, ids, local, stored_files
from tests.support.writing import NO_WAIT, at_call, named_files, served


@pytest.fixture
def writer(create):
    return create(schema_of(id="long"), version=3, properties=NO_WAIT)


def three_files(writer):
    files = [writer.data_file({"id": range(first, first + 4)}) for first in (0, 10, 20)]
    writer.append(*files)
    return files


def share_a_file(writer, files):
    """Delete the first row of each file, as Spark does."""
    vectors = writer.deletion_vectors({file: [0] for file in files})
    writer.delete(*vectors)
    return vectors


def vector_paths(writer):
    writer.table.refresh()
    return [vector.file_path for vector in delete_files(writer)]


@pytest.fixture(params=["merge", "compaction"])
def prepare(request, made_up):
    """Takes a table, and gives a function that removes the first file's vector, with the ids that the file keeps."""

    def prepare(table):
        if request.param == "compaction":
            return plan_compaction(table, row_filter="id < 10", rewrite_all=True).run, [1, 2, 3]
        batch, rows = next(made_up), pa.table({"id": [1], "_change_type": ["DELETE"], "_change_ordinal": [0]})
        return lambda: merge_once(table, batch, rows, "id"), [2, 3]

    return prepare


def test_a_merge_writes_a_file_for_each_vector(writer, made_up):
    three_files(writer)
    merge_once(served(writer), next(made_up), pa.table({"id": [0, 10, 20]}), "id")
    assert len(set(vector_paths(writer))) == 3
    assert len(writer.table.scan().to_arrow()) == 12


@pytest.mark.parametrize("lie", ["honest", *COMMIT_LIES])
def test_the_other_vectors_of_a_shared_file_are_moved(writer, prepare, lie):
    shared = share_a_file(writer, three_files(writer))[0].file_path
    commit, kept = prepare(served(writer, commits=[lie]))
    commit()

    paths = vector_paths(writer)
    assert len(set(paths) - {shared}) == len(paths)
    assert named_files(writer.table) <= stored_files(writer.table)
    local(shared).unlink()  # as Java's expiry does
    assert ids(writer.table) == [*kept, 11, 12, 13, 21, 22, 23]
    assert sorted(writer.table.scan().to_arrow()["id"].to_pylist()) == ids(writer.table)


def test_a_file_that_loses_no_vector_stays(writer, prepare):
    first, *others = three_files(writer)
    share_a_file(writer, [first])
    shared = share_a_file(writer, others)[0].file_path
    commit, _ = prepare(served(writer))
    commit()
    assert vector_paths(writer).count(shared) == 2


def test_the_summary_counts_moved_vectors(writer, prepare):
    share_a_file(writer, three_files(writer))
    commit, _ = prepare(served(writer))
    commit()

    summary, vectors = writer.table.refresh().current_snapshot().summary, delete_files(writer)
    assert (summary["removed-dvs"], summary["added-dvs"]) == ("3", str(len(vectors)))
    assert summary["total-delete-files"] == str(len(vectors))
    assert summary["total-position-deletes"] == str(sum(vector.record_count for vector in vectors))


@pytest.mark.parametrize("carry_overs", [False, True])
def test_a_move_changes_no_row(writer, prepare, carry_overs):
    share_a_file(writer, three_files(writer))
    before = writer.table.current_snapshot().snapshot_id
    stream = MicroBatchPlanner(writer.table, changes=True, start="latest")
    start = stream.initial_offset()
    commit, kept = prepare(served(writer))
    commit()

    deleted = [] if 1 in kept else [1]
    changes = plan_changes(writer.table.refresh(), from_snapshot_id_exclusive=before, carry_overs=carry_overs)
    assert changes.to_arrow()["id"].to_pylist() == deleted
    assert stream.plan(start, stream.latest_offset(start) or start).to_arrow()["id"].to_pylist() == deleted


def test_a_retry_moves_only_the_vectors_that_are_still_live(writer, prepare):
    files = three_files(writer)
    vectors = share_a_file(writer, files)

    def replace_a_vector():
        writer.commit("delete", writer.deletion_vectors({files[1]: [0, 1]}), [vectors[1]])

    commit, kept = prepare(served(writer, meanwhile=at_call(2, replace_a_vector)))
    commit()

    assert vectors[0].file_path not in vector_paths(writer)
    assert ids(writer.table) == [*kept, 12, 13, 21, 22, 23]
    assert stored_files(writer.table) == named_files(writer.table)


def test_a_moved_vector_still_applies_to_a_file_that_is_newer_than_a_compaction(writer):
    first, *_ = three_files(writer)
    [old] = share_a_file(writer, [first])
    plan = plan_compaction(served(writer), row_filter="id < 10", rewrite_all=True)
    writer.append(newer := writer.data_file({"id": [30, 31]}))
    writer.commit("delete", writer.deletion_vectors({first: [0], newer: [0]}), [old])
    plan.run()
    assert ids(writer.table)[-2:] == [23, 31]


def test_a_shared_file_that_is_cut_short_stops_the_commit(writer, prepare):
    last = share_a_file(writer, three_files(writer))[-1]
    path = local(last.file_path)
    path.write_bytes(path.read_bytes()[: last.content_offset + 1])
    commit, _ = prepare(served(writer))
    with pytest.raises(UnreadableFileError, match="ends beyond the file"):
        commit()
    assert len(writer.table.refresh().snapshots()) == 2
