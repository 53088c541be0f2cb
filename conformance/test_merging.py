"""Tables that `merge_once` and `append_once` have written, as other engines read them and Spark goes on with them."""

import pyarrow as pa
import pytest
from more_itertools import all_unique
from py4j.protocol import Py4JJavaError

from conformance.java.files import data_files, delete_keys
from conformance.java.iterables import as_list
from conformance.java.lineage import check_row_ids, lineage
from conformance.java.table import SparkTable
from conformance.peers.readers import CONTESTANTS
from conformance.rows import difference, rows_of
from conformance.writers import before_our_commit, values_by_id
from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, append_once, merge_once


def changes(inserts, deletes=()):
    """Give the changes of one commit."""
    kinds = {"INSERT": inserts, "DELETE": deletes}
    rows = [row | {"_change_type": kind, "_change_ordinal": 0} for kind, rows in kinds.items() for row in rows]
    return pa.Table.from_pylist(rows)


def upserts(ids, n):
    return pa.table({"id": list(ids), "n": pa.array([n] * len(ids), pa.int32())})


def delete_files_per_data_file(table):
    tasks = as_list(table.java.newScan().planFiles())
    return [[delete.format().name() for delete in as_list(task.deletes())] for task in tasks]


def spark_merges(table, ids, values):
    table.spark.sql(
        f"MERGE INTO {table.name} old USING ({table.select(ids, values)}) new ON old.id = new.id"
        " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )


@pytest.mark.parametrize("granularity", ["file", "partition"])
def test_every_engine_reads_a_merged_table_and_spark_goes_on(spark, rest, new_batch, subtests, granularity):
    table = SparkTable(spark, f"db.merged_beside_{granularity}_deletes")
    table.create("shop string, part int, n int", "part", {"write.delete.granularity": granularity})
    table.insert(range(60), "'a', id % 3, 0")
    table.insert(range(60), "'b', id % 3, 0")
    table.delete("id % 7 = 0")

    def row(id_, shop, part, n):
        return {"id": id_, "pad": table.pad, "shop": shop, "part": part, "n": n}

    model = {(id_, shop): row(id_, shop, id_ % 3, 0) for id_ in range(60) for shop in "ab" if id_ % 7}

    def check_model(readers):
        case, expected = table.read(), rows_of([pa.Table.from_pylist(list(model.values()))])
        assert not difference(rows_of([case.expected]), expected)
        for name, reader in readers.items():
            with subtests.test(reader=name):
                assert not difference(rows_of(reader(case)), expected)

    for n, ids in enumerate([range(0, 70, 2), range(0, 70, 3)], start=1):
        inserts = [row(id_, "a", [0, 1, 2, 3, None][(id_ + n) % 5], n) for id_ in ids]  # most change their partition
        deletes = [row(id_, "b", id_ % 3, 0) for id_ in ids]
        assert merge_once(rest.load_table(table.name), new_batch(), changes(inserts, deletes), key=["id", "shop"])
        model |= {(new["id"], "a"): new for new in inserts}
        for old in deletes:
            model.pop((old["id"], "b"), None)
    check_model(CONTESTANTS)
    if granularity == "file":
        assert max(map(len, delete_files_per_data_file(table))) == 1

    table.delete("shop = 'b' AND id < 30")
    spark_merges(table, range(30), "'a' AS shop, 1 AS part, 9 AS n")
    model = {key: value for key, value in model.items() if key[0] >= 30}
    model |= {(id_, "a"): row(id_, "a", 1, 9) for id_ in range(30)}
    check_model({})
    table.call("rewrite_position_delete_files", "options => map('rewrite-all', 'true')")
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    table.java.expireSnapshots().expireOlderThan(2**62).commit()
    check_model(CONTESTANTS)


@pytest.mark.parametrize("version", [2, 3])
def test_a_keyed_copy_of_a_table_that_spark_changes(spark, rest, version):
    source, copy = (SparkTable(spark, f"db.keyed_{name}_v{version}", version=version) for name in ("source", "copy"))
    source.create("n int")
    copy.create("n int", "bucket(2, n)")
    source.insert(range(40), "id")
    source.update("n = n + 1", "id % 3 = 0")
    source.delete("id % 4 = 0")
    spark_merges(source, range(30, 50), "-1 AS n")

    planner = MicroBatchPlanner(rest.load_table(source.name), changes=True, start="earliest")
    for batch in planner.batches(ReadLimit(max_files=2)):
        merge_once(rest.load_table(copy.name), batch, batch.plan, key="id")

    assert copy.spark.table(f"{copy.name}.delete_files").count()
    assert values_by_id(copy) == values_by_id(source)


def test_a_merge_beside_equality_deletes_and_an_old_partition_spec(spark, rest, new_batch):
    table = SparkTable(spark, "db.merged_beside_equality_deletes", "orc")
    table.create("n int", "n")
    table.insert(range(20), "0")
    delete_keys(table, ["id"], {"id": 1, "n": 0}, {"id": 2, "n": 0})
    table.alter("REPLACE PARTITION FIELD n WITH bucket(2, id)")

    merge_once(rest.load_table(table.name), new_batch(), upserts([2, 3], 1), key="id")

    assert values_by_id(table) == {id_: 0 for id_ in range(20) if id_ != 1} | {2: 1, 3: 1}


@pytest.mark.parametrize(("version", "granularity"), [(3, "file"), (2, "file"), (2, "partition")])
def test_one_vector_takes_in_earlier_deletes_and_rows_keep_their_ids(spark, rest, new_batch, version, granularity):
    table = SparkTable(spark, f"db.merged_from_v{version}_{granularity}", version=version)
    table.create("n int", "bucket(2, id)", {"write.delete.granularity": granularity})
    table.insert(range(20), "0")
    table.insert(range(20, 40), "0")
    table.delete("id % 5 = 0")
    table.set({"format-version": 3})
    table.insert(range(40, 42), "0")  # gives the rows of an upgraded table their ids
    model = values_by_id(table)

    for n, ids in enumerate([[*range(1, 12), 50], [1, 2, 21, 50, 51]], start=1):
        before = {row.id: row for row in lineage(table)}
        merge_once(rest.load_table(table.name), new_batch(), upserts(ids, n), key="id")

        model |= dict.fromkeys(ids, n)
        assert values_by_id(table) == model
        after, sequence_number = lineage(table), table.java.currentSnapshot().sequenceNumber()
        check_row_ids(table, after)
        for row in after:
            assert row.row_id == before.get(row.id, row).row_id
            assert row.last_updated == (sequence_number if row.id in ids else before[row.id].last_updated)
    assert ["PUFFIN"] in delete_files_per_data_file(table)
    deletes = spark.table(f"{table.name}.delete_files").collect()
    assert all_unique(file.referenced_data_file for file in deletes if file.file_format == "PUFFIN")
    summary = table.java.currentSnapshot().summary()
    assert int(summary["total-delete-files"]) == len(deletes)
    assert int(summary["total-position-deletes"]) == sum(file.record_count for file in deletes)
    table.java.expireSnapshots().expireOlderThan(2**62).commit()
    case = table.read()
    for name in "pyiceberg", "polars":  # Daft reads no vectors.
        assert not difference(rows_of(CONTESTANTS[name](case)), rows_of([case.expected])), name

    spark_merges(table, range(1, 4), "9 AS n")
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    assert values_by_id(table) == model | {1: 9, 2: 9, 3: 9}
    assert [row.row_id for row in lineage(table)] == [row.row_id for row in after]


def test_a_merge_is_the_first_commit_after_an_upgrade(spark, rest, new_batch):
    table = SparkTable(spark, "db.merged_after_an_upgrade")
    table.create("n int")
    table.insert(range(20), "0")
    table.delete("id = 0")
    table.set({"format-version": 3})

    merge_once(rest.load_table(table.name), new_batch(), upserts([1, 20], 1), key="id")

    assert values_by_id(table) == dict.fromkeys(range(1, 20), 0) | {1: 1, 20: 1}
    assert sorted(delete_files_per_data_file(table)) == [[], ["PUFFIN"]]
    table.insert(range(30, 40), "0")
    check_row_ids(table, lineage(table))


def test_a_merge_that_loses_to_spark_takes_in_its_vector_and_its_row_ids(spark, rest, new_batch):
    table = SparkTable(spark, "db.merged_after_spark_v3", version=3)
    table.create("n int")
    table.insert(range(20), "0")
    row_ids = {}

    def spark_writes():
        table.delete("id IN (1, 5)")
        table.insert(range(20, 22), "0")
        row_ids.update((row.id, row.row_id) for row in lineage(table))

    with before_our_commit(rest, spark_writes):
        merge_once(rest.load_table(table.name), new_batch(), upserts([1, 2, 20], 1), key="id")

    assert values_by_id(table) == {id_: 0 for id_ in range(22) if id_ != 5} | {1: 1, 2: 1, 20: 1}
    after = lineage(table)
    check_row_ids(table, after)
    assert {row.id: row.row_id for row in after if row.id != 1} == row_ids


@pytest.mark.parametrize("version", [2, 3])
def test_javas_compaction_sees_a_merge_that_came_first(spark, rest, new_batch, version):
    """Otherwise its new file would bring the old row back."""
    table = SparkTable(spark, f"db.merged_before_java_v{version}", version=version)
    table.create("n int")
    table.insert(range(1), "0")
    java = table.java
    (task,) = as_list(java.newScan().planFiles())
    rewrite = java.newRewrite().validateFromSnapshot(table.snapshot_id).deleteFile(task.file())
    rewrite.addFile(data_files(table, [{"id": 0, "n": 0}])[0])

    merge_once(rest.load_table(table.name), new_batch(), upserts([0], 1), key="id")

    with pytest.raises(Py4JJavaError, match="delete for replaced data file"):
        rewrite.commit()


@pytest.mark.parametrize("branch", ["main", "other"])
def test_an_append_assigns_row_ids_again_after_sparks_commit(spark, rest, new_batch, branch):
    table = SparkTable(spark, f"db.appended_after_spark_on_{branch}", version=3)
    table.create("n int", "bucket(3, id)", {"commit.manifest.min-count-to-merge": 2})
    append_once(rest.load_table(table.name), new_batch(), upserts(range(10), 0))
    table.alter("CREATE BRANCH other")
    first = lineage(table)
    assert sorted(row.row_id for row in first) == list(range(10))

    with before_our_commit(rest, lambda: table.insert(range(10, 20), "0", branch)):
        append_once(rest.load_table(table.name), new_batch(), upserts(range(20, 30), 0))

    table.insert(range(30, 40), "0")
    after = lineage(table)
    check_row_ids(table, after)
    assert after[:10] == first
    assert {row.last_updated for row in after if 20 <= row.id < 30} == {3}
    sparks = table.read("id >= 10 AND id < 20", ("_row_id",), at=branch).expected["_row_id"].to_pylist()
    assert max(sparks) < min(row.row_id for row in after if row.id >= 20)
