"""The commit keeps every row, whatever other writers and the catalog do."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException, ForbiddenError
from pyiceberg.table import StaticTable
from pyiceberg.table.update import SetCurrentSchemaUpdate

from pyiceberg_planutil import (
    CommitConflictError,
    CommitStateUnknownError,
    MicroBatchPlanner,
    RewriteError,
    UnsupportedError,
    plan_scan,
)
from pyiceberg_planutil.compaction import plan_compaction
from testbed.manifests import ADDED, DELETED, EXISTING, read_manifest_list
from testbed.tables import schema_of
from tests.manifests import test_other_writers as other_writers
from tests.support.compaction import data_files, delete_files, entries, fill, ids, local, rewritten, stored_files
from tests.support.hooks import must_run

ALL = list(range(20))
NO_WAIT = {"commit.retry.min-wait-ms": "0"}


@pytest.fixture
def writer(create):
    return create(schema_of(id="long", text="string"), properties=NO_WAIT)


@contextmanager
def refused(table, results, error=CommitConflictError, match=None):
    """The block raises, leaves the table as it was, and removes the results' files and nothing else."""
    location, before = table.refresh().metadata_location, stored_files(table)
    with pytest.raises(error, match=match):
        yield
    assert table.refresh().metadata_location == location
    assert stored_files(table) == before - {local(file.file_path) for result in results for file in result.files}


def around_commits(catalog, *steps):
    """Let each step take one of the catalog's next commits. It gets a function that makes the real one."""
    real, steps = catalog.commit_table, list(map(must_run, steps))

    def commit_table(table, requirements, updates):
        step = steps.pop(0) if steps and requirements else lambda commit: commit()
        return step(lambda: real(table, requirements, updates))

    return patch.object(catalog, "commit_table", commit_table)


def raising(error, after_commit=False):
    def step(commit):
        if after_commit:
            commit()
        raise error

    return step


@pytest.mark.parametrize("version", [1, 2])
def test_one_replace_snapshot_that_streams_pass_over(create, version):
    writer = create(schema_of(id="long"), version=version)
    old, before = fill(writer), stored_files(writer.table)

    snapshot = plan_compaction(writer.table).run()
    writer.append({"id": [20]})

    assert snapshot.summary.operation.value == "replace"
    counts = {"added-data-files": 1, "deleted-data-files": 5, "total-data-files": 1, "total-records": 20}
    assert {name: int(snapshot.summary[name]) for name in counts} == counts
    assert len(writer.table.snapshots()) == 3
    assert sorted(writer.table.scan().to_arrow()["id"].to_pylist()) == [*ALL, 20]
    assert before < stored_files(writer.table)
    assert {entries(writer.table)[file.file_path]["status"] for file in old} == {DELETED}
    with MicroBatchPlanner(writer.table, start="earliest") as stream:
        assert sum(batch.plan.count() for batch in stream.batches()) == 21


def test_nothing_to_do_commits_nothing(writer):
    assert plan_compaction(writer.table).run() is None
    fill(writer, files=4)
    assert plan_compaction(writer.table).run() is None
    assert len(writer.table.refresh().snapshots()) == 1


def test_a_group_with_no_live_row_gets_no_file(writer):
    fill(writer)
    writer.delete(writer.equality_deletes({"id": ALL}))
    plan_compaction(writer.table).run()
    assert writer.live_files() == ids(writer.table) == []


def test_only_the_delete_files_that_apply_to_nothing_are_dropped(writer):
    first, second, third = fill(writer, files=3)
    needed = [writer.position_deletes({first: [0], third: [0]}), writer.equality_deletes({"id": [5, 9]})]
    unbounded = writer.equality_deletes({"id": [6]}, lower_bounds=None, upper_bounds=None)
    writer.delete(*needed, unbounded, writer.position_deletes({second: [0]}), writer.equality_deletes({"id": [1]}))

    plan_compaction(writer.table, row_filter="id < 8", rewrite_all=True).run()

    assert {file.file_path for file in delete_files(writer)} == {file.file_path for file in [*needed, unbounded]}
    assert ids(writer.table) == [2, 3, 7, 10, 11]
    summary = plan_compaction(writer.table, rewrite_all=True).run().summary
    assert delete_files(writer) == []
    assert summary["total-delete-files"] == summary["total-equality-deletes"] == "0"
    assert ids(writer.table) == [2, 3, 7, 10, 11]


def test_carried_entries_stay_exact(create):
    writer = create(schema_of(id="long", x="double", price="decimal(9, 2)"), partition_by=["x"])
    files = [writer.data_file({"id": [n], "x": [x]}) for n, x in enumerate([0.1, -0.0, float("nan"), None, 2.0])]
    added = writer.append(*files)
    deletes = [writer.position_deletes({file: [9]}, referenced_data_file=file.file_path) for file in files]
    deleted = writer.delete(*deletes)
    before = entries(writer.table)

    snapshot = plan_compaction(writer.table, row_filter="id = 4", rewrite_all=True).run()

    after = entries(writer.table)
    for commit, own in (added, files), (deleted, deletes):
        for file in own:
            entry, is_gone = after.pop(file.file_path), file is own[-1]
            assert repr(entry["data_file"]) == repr(before[file.file_path]["data_file"])
            assert entry["status"] == (DELETED if is_gone else EXISTING)
            assert entry["snapshot_id"] == (snapshot if is_gone else commit).snapshot_id
            assert entry["sequence_number"] == entry["file_sequence_number"] == commit.sequence_number
    [new] = after.values()
    assert (new["status"], new["sequence_number"], new["file_sequence_number"]) == (ADDED, 2, None)
    listed = read_manifest_list(writer.table, snapshot)
    assert [(row["sequence_number"], row["min_sequence_number"]) for row in listed] == [(3, 2), (3, 2), (3, 1)]


@pytest.mark.parametrize("form", other_writers.FORMS)
def test_manifests_in_another_avro_form_are_carried(create, form):
    writer = create(schema_of(id="long", a="int", b="int"), partition_by=["a", "b"])
    files = writer.data_files({"id": [1, 2, 3, 4], "a": [1, 1, 2, 2], "b": [2, 2, 1, 1]})
    writer.append(*files)
    writer.delete(*(writer.equality_deletes({"id": [2, 4]}, like=file) for file in files))
    for path in other_writers.manifests(writer.table):
        other_writers.rewrite(path, other_writers.FORMS[form])
    if form in ("another order", "no field ids"):
        other_writers.rewrite(writer.table.current_snapshot().manifest_list, other_writers.FORMS[form])

    summary = plan_compaction(writer.table, row_filter="a = 1", rewrite_all=True).run().summary

    assert (summary["deleted-data-files"], summary["removed-delete-files"]) == ("1", "1")
    assert ids(writer.table) == [1, 3]
    assert plan_scan(writer.table.scan("a = 2 AND b = 1")).to_arrow()["id"].to_pylist() == [3]


def test_a_v1_list_without_counts_gets_them_in_v2(create):
    writer = create(schema_of(id="long"), version=1)
    fill(writer)
    writer.append({"id": [20]})

    def uncount(row):
        row.update({name: None for name in row if name.endswith("_count")})

    other_writers.rewrite(writer.table.current_snapshot().manifest_list, row=uncount)
    writer.table.transaction().upgrade_table_version(2).commit_transaction()

    snapshot = plan_compaction(writer.table, row_filter="id = 20", rewrite_all=True).run()

    assert [row["existing_rows_count"] for row in read_manifest_list(writer.table, snapshot)] == [0, 0, 20]
    assert ids(writer.table) == [*ALL, 20]


def test_manifests_that_lose_no_file_are_kept_as_they_are(writer):
    fill(writer, files=1)
    [kept] = read_manifest_list(writer.table, writer.table.current_snapshot())
    writer.append({"id": [100]})
    for _ in range(2):
        snapshot = plan_compaction(writer.table, row_filter="id = 100", rewrite_all=True).run()
        assert read_manifest_list(writer.table, snapshot)[2:] == [kept]


@pytest.mark.parametrize("is_race", [False, True])
def test_manifests_from_before_an_upgrade(create, is_race):
    writer = create(schema_of(id="long"), version=1)
    files = fill(writer)
    early = rewritten(writer.table, row_filter="id < 8")
    writer.table.transaction().upgrade_table_version(2).commit_transaction()
    writer.delete(writer.equality_deletes({"id": [0, 19]}))

    plan, results = early if is_race else rewritten(writer.table, row_filter="id < 8")
    plan.commit(results)

    entry = entries(writer.table)[files[-1].file_path]
    assert (entry["sequence_number"], entry["file_sequence_number"], entry["data_file"]["content"]) == (0, 0, 0)
    assert ids(writer.table) == ALL[1:-1]


def test_a_branch_is_compacted_alone_and_keeps_its_retention(writer):
    fill(writer)
    main = writer.table.current_snapshot().snapshot_id
    writer.table.manage_snapshots().create_branch(main, "audit", 10**9, 10**8, 7).create_tag(main, "tag").commit()
    writer.append({"id": [20]}, branch="audit")
    before = writer.table.refs()["audit"]

    snapshot = plan_compaction(writer.table, branch="audit").run()

    assert writer.table.refs()["audit"] == before.model_copy(update={"snapshot_id": snapshot.snapshot_id})
    assert writer.table.current_snapshot().snapshot_id == main
    assert ids(writer.table, "audit") == [*ALL, 20]
    with pytest.raises(ValueError, match=r"branch must be one of the table's \(audit, main\): 'tag'"):
        plan_compaction(writer.table, branch="tag")


def test_groups_can_be_committed_a_few_at_a_time(writer):
    fill(writer)
    writer.delete(writer.equality_deletes({"id": [0, 19]}))
    plan, results = rewritten(writer.table, max_file_group_size=1)
    for some in results[:2], results[2:]:
        plan.commit(some)
        assert ids(writer.table) == ALL[1:-1]
    assert delete_files(writer) == []


# Other writers


def test_an_append_and_an_upsert_go_on(writer):
    fill(writer, text="old")
    plan, results = rewritten(writer.table)
    writer.append({"id": [20], "text": ["new"]})
    writer.commit("overwrite", [writer.equality_deletes({"id": [3]}), writer.data_file({"id": [3], "text": ["new"]})])
    writer.table.maintenance.expire_snapshots().by_ids([s.snapshot_id for s in writer.table.snapshots()[:-1]]).commit()

    plan.commit(results)

    assert ids(writer.table) == [*ALL, 20]
    assert sorted(plan_scan(writer.table.scan("text = 'new'")).to_arrow()["id"].to_pylist()) == [3, 20]


def test_position_deletes_that_remove_no_more_rows_go_on(writer):
    *files, other = fill(writer)
    writer.delete(old := writer.position_deletes({files[0]: [0]}))
    plan, results = rewritten(writer.table, row_filter="id < 16")
    writer.commit("replace", [writer.position_deletes({files[0]: [0]})], [old])
    writer.delete(writer.position_deletes({other: [3]}, lower_bounds=None, upper_bounds=None))

    plan.commit(results)

    assert ids(writer.table) == ALL[1:-1]


def roll_back(writer, files):
    writer.table.manage_snapshots().rollback_to_snapshot(writer.table.snapshots()[0].snapshot_id).commit()


def add_again(writer, files):
    writer.delete(files[0])
    writer.append(files[0])


CONFLICTS = {
    "no longer in the table": lambda writer, files: writer.delete(files[1]),
    "is no longer in": lambda writer, files: plan_compaction(writer.table).run(),
    "is no longer": lambda writer, files: writer.table.delete("id = 9"),
    "listed twice": lambda writer, files: writer.append(files[0]),
    "removed and added again": add_again,
}


@pytest.mark.parametrize("reason", CONFLICTS)
def test_a_conflict_leaves_the_table_as_it_was(writer, reason):
    files = fill(writer)
    plan, results = rewritten(writer.table)
    CONFLICTS[reason](writer, files)
    with refused(writer.table, results, match=reason):
        plan.commit(results)


@pytest.mark.parametrize("reason", ["lost a position delete", "equality deletes that were applied"])
def test_a_delete_that_is_rolled_back_conflicts(writer, reason):
    files = fill(writer)
    is_by_position = "position" in reason
    writer.delete(writer.position_deletes({files[0]: [0]}) if is_by_position else writer.equality_deletes({"id": [0]}))
    plan, results = rewritten(writer.table)
    roll_back(writer, files)
    with refused(writer.table, results, match=reason):
        plan.commit(results)


@pytest.mark.parametrize("scope", ["old", "new", "all"])
def test_an_equality_delete_while_rows_change_spec(create, scope):
    writer = create(schema_of(id="long", kind="string", n="uuid"), partition_by=["kind"])
    files = fill(writer, kind="a", n=bytes(16))
    writer.table.update_spec().remove_field("kind").add_identity("n").commit()
    plan, results = rewritten(writer.table)
    like = {"old": files[0], "new": writer.data_file({"id": [0], "n": [bytes(16)]}), "all": None}[scope]
    writer.delete(writer.equality_deletes({"id": [0]}, like=like))

    if scope == "all":
        plan.commit(results)
    else:
        with refused(writer.table, results, match="rows move from or to"):
            plan.commit(results)
    assert ids(writer.table) == (ALL if scope == "new" else ALL[1:])


@pytest.mark.parametrize("use", ["schema", "delete"])
def test_a_dropped_column_that_is_used_again_conflicts(writer, use):
    fill(writer, text="a")
    delete = writer.equality_deletes({"text": ["a"]})
    writer.table.update_schema().delete_column("text").commit()
    plan, results = rewritten(writer.table)
    if use == "schema":
        writer.table.catalog.commit_table(writer.table, (), (SetCurrentSchemaUpdate(schema_id=0),))
    else:
        writer.delete(delete)
    with refused(writer.table, results, match="dropped field 2"):
        plan.commit(results)


def test_a_branch_that_is_gone_conflicts(writer):
    fill(writer)
    writer.append({"id": [20]}, branch="audit")
    plan, results = rewritten(writer.table, branch="audit")
    writer.table.manage_snapshots().remove_branch("audit").commit()
    with refused(writer.table, results, match="no longer has the branch"):
        plan.commit(results)


def test_a_writer_that_began_before_the_compaction_cannot_undo_it(writer, catalog):
    fill(writer)
    late = catalog.load_table(writer.table.name()).transaction()
    late.append(pa.table({"id": [20], "text": ["a"]}))
    plan_compaction(writer.table).run()
    late.commit_transaction()
    assert ids(writer.table) == [*ALL, 20]


def test_a_file_that_is_listed_twice_is_left_alone(writer):
    writer.append(fill(writer)[0])
    plan_compaction(writer.table, rewrite_all=True).run()
    assert ids(writer.table) == sorted(ALL + ALL[:4])
    assert len(data_files(writer)) == 3


# The catalog


def test_each_attempt_looks_for_conflicts(writer, catalog):
    files = fill(writer)
    plan, results = rewritten(writer.table)

    def overtaken(commit):
        writer.delete(files[0])
        return commit()

    with around_commits(catalog, overtaken), pytest.raises(CommitConflictError, match="no longer in the table"):
        plan.commit(results)
    assert ids(writer.table) == ALL[4:]


@pytest.mark.parametrize(
    ("answer", "error"), [(CommitFailedException(), CommitConflictError), (ForbiddenError("no"), ForbiddenError)]
)
def test_refused_results_can_be_committed_later(writer, catalog, answer, error):
    writer.table.transaction().set_properties({"commit.retry.num-retries": "0"}).commit_transaction()
    fill(writer)
    plan, results = rewritten(writer.table)
    with around_commits(catalog, raising(answer)), pytest.raises(error):
        plan.commit(results)
    plan.commit(results)
    assert (ids(writer.table), len(data_files(writer))) == (ALL, 1)


@pytest.mark.parametrize("error", [CommitStateUnknownException(), CommitFailedException(), TimeoutError()])
def test_a_commit_whose_answer_is_lost_is_found(writer, catalog, error):
    fill(writer)
    plan, results = rewritten(writer.table)
    with around_commits(catalog, raising(error, after_commit=True)):
        snapshot = plan.commit(results)
    assert ids(writer.table) == ALL
    assert writer.table.current_snapshot() == snapshot


@pytest.mark.parametrize(
    ("answer", "errors"),
    [
        (TimeoutError(), [CommitStateUnknownError, CommitStateUnknownError]),
        (KeyboardInterrupt(), [KeyboardInterrupt, ForbiddenError]),
    ],
)
def test_after_an_unknown_outcome_nothing_is_removed(writer, catalog, answer, errors):
    fill(writer)
    plan, results = rewritten(writer.table)
    delayed = []

    def on_its_way(commit):
        delayed.append(commit)
        raise answer

    refusals = [raising(ForbiddenError()) for error in errors if error is not KeyboardInterrupt]
    with around_commits(catalog, on_its_way, *refusals):
        for error in errors:
            with pytest.raises(error):
                plan.commit(results)
    delayed[0]()

    assert ids(writer.table) == ALL
    assert len(data_files(writer)) == 1


def test_results_that_were_committed_are_never_removed(writer):
    fill(writer)
    plan, results = rewritten(writer.table)
    unaware = plan_compaction(writer.table)
    unaware.rewriter = plan.rewriter  # as a copy of the plan in another process would be
    snapshot = plan.commit(results)
    plan_compaction(writer.table.refresh(), rewrite_all=True).run()

    for again in plan, unaware:
        with refused(writer.table, []):
            again.commit(results)
    assert len(writer.table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()) == 20


KILLED = """
import os, signal, sys
from pathlib import Path
from pyiceberg.io.pyarrow import PyArrowFile
from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import sqlite_catalog

def dying(function):
    def call(*arguments, **named):
        global calls_left
        result = function(*arguments, **named)
        if (calls_left := calls_left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    return call

def in_a_child(work):
    if not (child := os.fork()):
        work(sqlite_catalog(Path(sys.argv[1])).load_table(sys.argv[2]))
        sys.stdout.flush()
        os._exit(0)
    return os.waitpid(child, 0)[1]

def compact(table):
    PyArrowFile.create, table.catalog.commit_table = dying(PyArrowFile.create), dying(table.catalog.commit_table)
    plan_compaction(table).run()

for calls_left in range(1, 20):
    status = in_a_child(compact)
    in_a_child(lambda t: print(status, len(t.snapshots()), sorted(t.scan().to_arrow()["id"].to_pylist())))
    if not status:
        break
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It forks")
def test_a_kill_at_each_write_leaves_the_table_whole(writer, tmp_path):
    writer.delete(writer.position_deletes({fill(writer)[0]: [0]}))
    output = subprocess.check_output([sys.executable, "-c", KILLED, tmp_path, ".".join(writer.table.name())], text=True)
    # A data file, three manifests, their list and the table's metadata come before the commit.
    assert output.splitlines() == [f"{head} {ALL[1:]}" for head in [*["9 2"] * 6, "9 3", "0 3"]]


# Results and tables that must not be committed


def test_results_are_checked(writer):
    fill(writer)
    plan, [result] = rewritten(writer.table)
    with refused(writer.table, [], ValueError, "same group"):
        plan.commit([result, result])
    with refused(writer.table, [], ValueError, "another plan"):
        plan_compaction(writer.table).commit([result])
    with refused(writer.table, [], TypeError, "got FileGroup"):
        plan.commit(plan.groups)
    with refused(writer.table, [], RewriteError, "hold 0 rows, but 20 were read"):
        plan.commit([replace(result, files=())])
    path = local(result.files[0].file_path)
    path.write_bytes(path.read_bytes()[:-1])
    with refused(writer.table, [], RewriteError, "Cannot commit the new file"):
        plan.commit([result])


def test_what_cannot_be_written_is_refused_before_any_work(create, writer):
    with pytest.raises(UnsupportedError, match=r"format version 3.*REST"):
        plan_compaction(create(schema_of(id="long"), version=3).table)
    with pytest.raises(UnsupportedError, match="encryption"):
        plan_compaction(create(schema_of(id="long"), properties={"encryption.key-id": "key"}).table)
    fill(writer)
    with refused(writer.table, [], UnsupportedError, "from a catalog"):
        plan_compaction(StaticTable.from_metadata(writer.table.metadata_location)).run()
    writer.append(writer.data_file({"id": [1]}, key_metadata=b"key"))
    with pytest.raises(UnsupportedError, match="encryption"):
        plan_compaction(writer.table)
