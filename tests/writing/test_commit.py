"""The one commit, through each operation: what each answer of a catalog leads to."""

import json
import logging
import subprocess
import sys
import time
from functools import partial
from unittest.mock import Mock

import pyarrow as pa
import pytest
from botocore.exceptions import ClientError
from pyiceberg.exceptions import BadRequestError, CommitFailedException, CommitStateUnknownException, ForbiddenError
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil import (
    CommitConflictError,
    CommitStateUnknownError,
    MicroBatchPlanner,
    PlanUtilError,
    ReadLimit,
    UnsupportedError,
    append_once,
    merge_once,
    plan_changes,
    plan_scan,
)
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.writing.answers import Answer
from pyiceberg_planutil.writing.commit import Commit
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.retrying import Retries
from testbed.lying import COMMIT_LIES, LyingCatalog
from testbed.manifests import read_manifest_list
from testbed.rest import RestServer
from testbed.tables import schema_of
from tests.support.compaction import data_files, fill, ids, local, stored_files
from tests.support.hooks import must_run
from tests.support.streaming import expire
from tests.support.writing import (
    NO_WAIT,
    at_call,
    before_commits,
    commit_metadata,
    named_files,
    read,
    served,
)

OLD = list(range(8))


def one(number):
    return pa.table({"id": [number]})


@pytest.fixture
def writer(create):
    writer = create(schema_of(id="long"), properties=NO_WAIT)
    fill(writer, files=2)
    return writer


@pytest.fixture(params=["append", "merge", "compaction"])
def prepare(request, made_up):
    """Takes a table, and gives a function that commits to it, with the ids that the table then has."""

    def prepare(table):
        batch = next(made_up)
        if request.param == "append":
            return lambda: append_once(table, batch, one(8)), [*OLD, 8]
        if request.param == "merge":
            return lambda: merge_once(table, batch, pa.table({"id": [0, 8]}), "id"), [*OLD, 8]
        return plan_compaction(table, rewrite_all=True).run, OLD

    return prepare


def is_whole(table):
    return named_files(table.refresh()) <= stored_files(table)


@pytest.mark.parametrize("lie", COMMIT_LIES)
def test_after_any_lie_it_commits_once(writer, prepare, lie):
    commit, expected = prepare(served(writer, commits=[lie], loads=["honest", "stale"]))
    assert commit()
    assert (ids(writer.table), len(writer.table.snapshots())) == (expected, 2)
    assert is_whole(writer.table)


@pytest.mark.parametrize("then", ["stale", "expired"])
def test_a_commit_that_is_sent_twice_and_not_seen_again_keeps_its_files(writer, catalog, prepare, then):
    def append_and_expire():
        writer.table.refresh()
        writer.append(one(9))
        expire(writer, *writer.table.snapshots()[:-1], keep_links=False)

    writer.table.transaction().set_properties({"commit.retry.num-retries": "4"}).commit_transaction()
    lies = {"loads": ["stale"] * 20} if then == "stale" else {"on_landing": append_and_expire}
    commit, expected = prepare(served(writer, commits=["lands_and_conflicts"], **lies))
    if then == "stale":
        with pytest.raises(CommitConflictError):
            commit()
    else:
        assert commit()
    assert ids(writer.table) == expected + [9] * (then == "expired")
    assert is_whole(writer.table)


def test_a_commit_that_arrives_after_its_caller_gave_up_is_whole(writer, catalog, prepare):
    lying = LyingCatalog(catalog, commits=["drops"] * 4 + ["lands_late"])
    commit, expected = prepare(lying.table(writer.table.name()))
    with pytest.raises(CommitStateUnknownError, match="safe to try again"):
        commit()
    lying.deliver()
    commit()
    assert (ids(writer.table), len(writer.table.snapshots())) == (expected, 2)


@pytest.mark.parametrize("branch", ["main", "other"])
def test_a_lost_race_leaves_no_file(writer, prepare, branch):
    commit, expected = prepare(served(writer, meanwhile=at_call(2, lambda: writer.append(one(9), branch=branch))))
    assert commit()
    assert ids(writer.table) == expected + [9] * (branch == "main")
    assert stored_files(writer.table) == named_files(writer.table)


@pytest.fixture
def server(catalog):
    with RestServer(catalog, planning=None) as server:
        yield server


def answering(server, table, *statuses):
    """Have the server answer the next commits with some HTTP statuses."""
    before_commits(table, *(must_run(partial(server.failures.append, status)) for status in statuses))


def test_a_busy_catalog_is_tried_again(writer, server, prepare):
    commit, expected = prepare(table := server.client().load_table(writer.table.name()))
    answering(server, table, 503, 429, 408, 500)
    assert commit()
    assert ids(writer.table) == expected


@pytest.mark.parametrize("status", [404, 422, 501])
def test_a_refusal_is_called_one_and_the_work_can_be_committed_later(writer, server, prepare, status):
    commit, expected = prepare(table := server.client().load_table(writer.table.name()))
    answering(server, table, status)
    with pytest.raises(Exception, match="The catalog refused the commit") as error:
        commit()
    assert not isinstance(error.value, CommitStateUnknownError)
    assert commit()
    assert ids(writer.table) == expected


@pytest.mark.parametrize("status", [400, 409])
def test_many_lost_races_are_tried_again(writer, server, prepare, status):
    server.lost_race_status = status
    commit, expected = prepare(table := server.client().load_table(writer.table.name()))
    others = before_commits(table, *[lambda: writer.append(one(9))] * 6)
    assert commit()
    assert (others, ids(writer.table)) == ([], expected + [9] * 6)
    assert stored_files(writer.table) == named_files(writer.table)


@pytest.mark.parametrize(("limit", "attempts"), [({"num-retries": "2"}, 3), ({"total-timeout-ms": "0"}, 1)])
def test_the_table_limits_the_attempts(writer, made_up, limit, attempts):
    writer.table.transaction().set_properties({f"commit.retry.{k}": v for k, v in limit.items()}).commit_transaction()
    others = before_commits(table := served(writer), *[lambda: writer.append(one(9))] * 5)
    with pytest.raises(CommitConflictError, match="safe to try again"):
        append_once(table, next(made_up), one(8))
    assert len(others) == 5 - attempts


def test_the_waits_stay_short_only_while_others_commit():
    def longest_wait(versions):
        retries = Retries({})
        return max(retries.wait_after(Answer.LOST_RACE, version, seconds=0.1) for version in versions)

    assert 0.5 < longest_wait(range(100)) < 2
    assert 30 < longest_wait(version // 2 for version in range(200)) <= 60


def test_a_catalog_that_always_reports_a_conflict_is_given_up(writer, made_up):
    answers = iter([CommitFailedException("busy")] * 20)
    with pytest.raises(CommitConflictError, match=r"did not change.*busy"):
        append_once(served(writer, commits=answers), next(made_up), one(8))
    assert len(list(answers)) == 11


def test_a_denial_on_a_busy_table_is_no_lost_race(writer, made_up):
    table = served(writer, commits=[ForbiddenError("no")], meanwhile=lambda: writer.append(one(9)))
    with pytest.raises(ForbiddenError):
        append_once(table, next(made_up), one(8))


def test_an_upgrade_to_v3_between_load_and_commit(writer, server, prepare):
    commit, expected = prepare(table := server.client().load_table(writer.table.name()))
    upgrades = before_commits(table, lambda: commit_metadata(writer.table, format_version=3, next_row_id=0))
    assert commit()
    assert (upgrades, ids(writer.table)) == ([], expected)
    assert len({row_id for (row_id,) in read(writer.table, "_row_id")} - {None}) == len(expected)
    added = plan_scan(writer.table.scan()).tasks[0].splits
    assert {delete.file_format.value for split in added for delete in split.task.delete_files} <= {"PUFFIN"}


def restore(table, location):
    table.catalog.drop_table(table.name())
    table.catalog.register_table(table.name(), location)


@pytest.mark.parametrize("through_rest", [False, True])
def test_a_table_that_is_restored_gets_the_lost_batch_again(writer, server, made_up, through_rest):
    table = server.client().load_table(writer.table.name()) if through_rest else writer.table
    writer.table.transaction().set_properties(
        {"write.metadata.delete-after-commit.enabled": "true"}
    ).commit_transaction()
    first, lost, later = (next(made_up) for _ in range(3))
    append_once(table, first, one(8))
    backup = table.metadata_location
    append_once(table, lost, one(9))
    restore(writer.table, backup)
    assert [append_once(table, *call) for call in ((first, one(8)), (lost, one(9)), (later, one(10)))] == [0, 1, 1]
    assert ids(writer.table) == [*OLD, 8, 9, 10]


def test_a_stale_load_is_not_taken_for_a_restore(writer, made_up):
    first, second = next(made_up), next(made_up)
    table = served(writer, loads=["stale"] * 20)
    calls = (first, one(8)), (first, one(8)), (second, one(9))
    assert [append_once(table, *call) for call in calls] == [True, False, True]
    assert (ids(writer.table), len(writer.table.snapshots())) == ([*OLD, 8, 9], 3)


def test_an_older_load_that_is_not_confirmed_names_the_restore(writer, made_up):
    backup, batch = writer.table.metadata_location, next(made_up)
    table = served(writer, commits=["honest", BadRequestError("No updates")])
    append_once(table, batch, one(8))
    restore(writer.table, backup)
    with pytest.raises(PlanUtilError, match=r"If the table was restored, call table\.refresh"):
        append_once(table, batch, one(8))
    assert append_once(table.refresh(), batch, one(8))
    assert ids(writer.table) == [*OLD, 8]


def test_a_file_that_is_not_in_the_table_cannot_be_removed(writer):
    present, absent = (task.file for task in writer.table.scan().plan_files())
    writer.commit("delete", [], [file for file in writer.live_files() if file.file_path == absent.file_path])
    with pytest.raises(CommitConflictError, match=local(absent.file_path).name):
        Commit(writer.table, "main").run(lambda _: FileChanges(Operation.DELETE, removed=[present, absent]))
    assert len(ids(writer.table)) == 4


def test_equality_deletes_are_not_committed_without_their_key(writer):
    file = DataFile.from_args(content=DataFileContent.EQUALITY_DELETES, file_path="keys.parquet", equality_ids=[1])
    file.spec_id = 0
    with pytest.raises(UnsupportedError, match="equality_ids"):
        Commit(writer.table, "main").run(lambda _: FileChanges(Operation.DELETE, added=[file]))


def without_retries(table):
    table.transaction().set_properties({"commit.retry.num-retries": "0"}).commit_transaction()


def test_a_last_attempt_that_lands_is_found(writer, made_up):
    without_retries(writer.table)
    assert append_once(served(writer, commits=["lands_and_times_out"]), next(made_up), one(8))


def test_an_error_after_an_unknown_outcome_leaves_it_unknown(writer, made_up):
    denial = at_call(3, Mock(side_effect=ForbiddenError("no")))
    table = served(writer, commits=[CommitStateUnknownException("maybe")], meanwhile=denial)
    with pytest.raises(CommitStateUnknownError, match="ForbiddenError"):
        append_once(table, next(made_up), one(8))


def test_a_race_lost_to_another_branch_is_not_in_doubt(writer, made_up):
    without_retries(writer.table)
    table = served(writer, meanwhile=at_call(2, lambda: writer.append(one(9), branch="other")))
    with pytest.raises(CommitConflictError):
        append_once(table, next(made_up), one(8))


def test_a_catalog_that_answers_for_an_earlier_attempt_keeps_its_files(writer, made_up):
    table, sent = served(writer), []
    commit_table = table.catalog.commit_table

    def take_the_first_late(*arguments):
        sent.append(arguments)
        if len(sent) == 1:
            raise TimeoutError
        return commit_table(*sent[0])

    table.catalog.commit_table = take_the_first_late
    assert append_once(table, next(made_up), one(8))
    assert (len(sent), ids(writer.table)) == (2, [*OLD, 8])


def test_a_table_that_is_created_anew_gets_nothing_of_the_old_ones(create, catalog, made_up):
    writer = create(schema_of(id="long"), properties=NO_WAIT)
    name = writer.table.name()

    def create_anew():
        catalog.drop_table(name)
        catalog.create_table(name, schema_of(other="string"))

    with pytest.raises(ValueError, match="UUID"):
        append_once(served(writer, meanwhile=at_call(2, create_anew)), next(made_up), one(8))
    assert catalog.load_table(name).snapshots() == []


def test_glue_denies_access(writer, prepare):
    denial = {"Error": {"Code": "AccessDeniedException"}, "ResponseMetadata": {"HTTPStatusCode": 400}}
    commit, _ = prepare(served(writer, commits=[ClientError(denial, "UpdateTable")]))
    with pytest.raises(PlanUtilError, match=r"refused the commit.*AccessDenied"):
        commit()


def test_a_second_run_rewrites_nothing_that_is_finished(writer):
    plan = plan_compaction(served(writer, commits=[ForbiddenError("no")]), rewrite_all=True)
    with pytest.raises(ForbiddenError):
        plan.run()
    for file in data_files(writer):
        local(file.file_path).write_bytes(b"")
    plan.run()
    assert ids(writer.table) == OLD


def test_the_groups_that_do_not_conflict_are_committed(create):
    writer = create(schema_of(id="long"))
    files = fill(writer, files=8)
    plan = plan_compaction(served(writer), rewrite_all=True, max_file_group_size=1)
    writer.delete(files[3])

    with pytest.raises(CommitConflictError, match=r"Cannot commit 1 of 8 groups.*The others are in snapshot"):
        plan.run()

    assert ids(writer.table) == [number for number in range(32) if number // 4 != 3]
    assert writer.table.current_snapshot().summary["deleted-data-files"] == "7"
    assert stored_files(writer.table) == named_files(writer.table)


@pytest.mark.parametrize("is_set", ["before", "meanwhile"])
@pytest.mark.parametrize("through_rest", [False, True])
def test_the_branch_keeps_its_retention(writer, server, prepare, through_rest, is_set):
    head = writer.table.current_snapshot().snapshot_id
    main = {"snapshot-id": head, "type": "branch", "min-snapshots-to-keep": 7, "max-snapshot-age-ms": 10**9}
    table = server.client().load_table(writer.table.name()) if through_rest else served(writer)
    changes = before_commits(table, lambda: commit_metadata(writer.table, refs={"main": main}))
    if is_set == "before":
        changes.pop()()
    commit, expected = prepare(table)
    assert commit()
    assert (changes, ids(writer.table)) == ([], expected)
    is_set_again = through_rest and is_set == "meanwhile"
    assert len(writer.table.history()) == 2 + is_set_again
    ref = writer.table.refresh().refs()["main"]
    assert (ref.min_snapshots_to_keep, ref.max_snapshot_age_ms) == (7, 10**9)


def test_times_run_forwards_after_a_writer_whose_clock_is_ahead(writer, prepare):
    ahead = time.time_ns() // 10**6 + 300_000
    writer.append(one(9), timestamp_ms=ahead)
    prepare(writer.table)[0]()
    metadata = writer.table.refresh().metadata
    assert metadata.last_updated_ms >= metadata.snapshot_log[-1].timestamp_ms > ahead


def test_a_commit_is_logged(writer, prepare, caplog):
    caplog.set_level(logging.INFO, "pyiceberg_planutil")
    prepare(served(writer, commits=["conflicts"]))[0]()
    retry, commit = (record for record in caplog.records if record.name.endswith("commit"))
    assert (retry.event, retry.attempt, commit.event, commit.attempts) == ("retry", 1, "commit", 2)
    assert commit.snapshot_id == writer.table.refresh().current_snapshot().snapshot_id


def test_format_v3_is_refused_where_pyiceberg_could_not_store_it(create, prepare):
    writer = create(schema_of(id="long"), version=3)
    fill(writer)
    before = stored_files(writer.table)
    with pytest.raises(UnsupportedError, match="needs a REST catalog"):
        prepare(writer.table)[0]()
    assert stored_files(writer.table) == before


def test_row_ids_are_assigned_again_on_a_retry(create, made_up):
    writer = create(schema_of(id="long"), version=3, properties=NO_WAIT)
    table = served(writer, meanwhile=at_call(2, lambda: writer.append({"id": [0, 1]}, branch="other")))
    append_once(table, next(made_up), pa.table({"id": [5, 6]}))
    assert read(table, "id", "_row_id") == [(5, 2), (6, 3)]
    assert table.metadata.next_row_id == 4


@pytest.mark.parametrize("version", [1, 2, 3])
def test_manifests_are_merged_and_every_reader_still_gets_each_commit(create, made_up, version):
    writer = create(schema_of(id="long"), version=version, properties={"commit.manifest.min-count-to-merge": "4"})
    table = served(writer)
    for number in range(12):
        append_once(table, next(made_up), one(number))

    assert max(len(read_manifest_list(table, snapshot)) for snapshot in table.snapshots()) <= 4
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == list(range(12))
    changes = plan_changes(table).to_arrow().to_pylist()
    assert sorted((row["id"], row["_change_ordinal"]) for row in changes) == [(n, n) for n in range(12)]
    assert sum(batch.plan.count() for batch in MicroBatchPlanner(table, start="earliest").batches()) == 12
    if version == 3:
        lineage = read(table, "id", "_row_id", "_last_updated_sequence_number")
        assert len({row_id for _, row_id, _ in lineage}) == 12
        assert all(last_updated == number + 1 for number, _, last_updated in lineage)


def test_merging_can_be_turned_off(create, made_up):
    properties = {"commit.manifest.min-count-to-merge": "2", "commit.manifest-merge.enabled": "false"}
    table = create(schema_of(id="long"), properties=properties).table
    for number in range(5):
        append_once(table, next(made_up), one(number))
    assert len(read_manifest_list(table, table.current_snapshot())) == 5


def test_partitions_are_summarised_up_to_the_tables_limit(create, made_up):
    properties = {"write.summary.partition-limit": "2"}
    table = create(schema_of(id="long"), partition_by=["id"], properties=properties).table
    for rows in [1, 2], [1, 2, 3]:
        append_once(table, next(made_up), pa.table({"id": rows}))
    few, many = (snapshot.summary for snapshot in table.snapshots())
    assert "added-records=1" in few["partitions.id=2"]
    assert (many["partitions.id=2"], many["changed-partition-count"]) == (None, "3")


def test_a_stream_goes_on_from_the_record_that_an_earlier_release_left(create):
    source, sink = create(schema_of(id="long")), create(schema_of(id="long"))
    fill(source, files=2)
    first, second = MicroBatchPlanner(source.table).batches(ReadLimit(max_files=1))
    ends = [[0, is_end, 1, first.end.snapshot_id, int(is_end), True] for is_end in (False, True)]
    prefix = f"planutil.stream.{first.stream_id}"
    record = {f"{prefix}.batch-ids": "0-0", f"{prefix}.offsets": json.dumps(ends)}
    sink.table.transaction().set_properties(record).commit_transaction()

    assert [append_once(sink.table, batch, batch.plan) for batch in (first, second)] == [False, True]
    assert sink.table.properties[f"{prefix}.batch-ids"] == "0-1"


AFTER_MAIN = """
import sys, threading
from pathlib import Path
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import sqlite_catalog

def compact():
    threading.main_thread().join()
    plan_compaction(table, rewrite_all=True, max_file_group_size=1).run()

table = sqlite_catalog(Path(sys.argv[1])).load_table(sys.argv[2])
threading.Thread(target=compact).start()
"""


def test_a_run_on_a_thread_that_outlives_the_main_one(writer, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", AFTER_MAIN, tmp_path, ".".join(writer.table.name())], capture_output=True
    )
    assert done.stderr.decode() == ""
    assert writer.table.refresh().current_snapshot().summary.operation.value == "replace"


def test_an_error_in_progress_is_raised_as_it_is(writer):
    with pytest.raises(ZeroDivisionError):
        plan_compaction(writer.table, rewrite_all=True).run(progress=lambda _: 1 / 0)
    assert stored_files(writer.table) == named_files(writer.table)
