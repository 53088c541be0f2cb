"""Compaction against Java: its groups, the rows that Spark reads afterwards, and races with Spark."""

from contextlib import nullcontext
from pathlib import Path

import pytest
from more_itertools import consume
from py4j.protocol import Py4JJavaError

from conformance.java.answers import to_arrow
from conformance.java.catalog import HadoopCatalog
from conformance.java.files import commit, data_files, delete_keys, equality_deletes
from conformance.java.iterables import as_list
from conformance.java.lineage import check_row_ids, lineage
from conformance.java.streams import SparkStream
from conformance.java.table import LARGE_ROW_GROUPS, SparkTable
from conformance.rows import difference, rows_of
from conformance.tables import RECIPES
from pyiceberg_planutil import CommitConflictError, PlanUtilError, plan_scan
from pyiceberg_planutil.compaction import plan_compaction

BEYOND_SPARK = ("types_beyond_spark", "partitions_beyond_spark", "defaults_beyond_spark", "nanoseconds", "unknown_type")
# Java cannot read these right until they are compacted. Their rows are checked by test_tables.py.
BEYOND_JAVA = ("equality_key_evolution", "odd_split_offsets")
# Spark cannot write position deletes once the source of an old partition field is dropped.
COPY_ON_WRITE = ("evolved_partition_sources",)
REFUSALS = {"extreme_timestamps_orc_v2": "out of range"}  # PyArrow cannot read them


def loaded(table):
    return HadoopCatalog(table).load_table()


def rows(table):
    return rows_of([table.read().expected])


@pytest.fixture(params=RECIPES, ids=lambda recipe: recipe.name)
def recipe(request, spark):
    """A recipe whose table is written: by test_tables.py, if that has run."""
    if not spark.catalog.tableExists((table := request.param.table(spark)).name):
        consume(request.param.steps(table))
    return request.param


def test_java_reads_the_same_rows_and_goes_on(spark, rest, recipe):
    table, kind = recipe.table(spark), recipe.steps.__name__
    has_lineage, generic = loaded(table).format_version == 3, kind in BEYOND_SPARK
    ours = rest.load_table(table.name) if has_lineage else loaded(table)
    if refusal := REFUSALS.get(recipe.name):
        with pytest.raises(PlanUtilError, match=refusal):
            plan_compaction(ours, rewrite_all=True).run()
        return

    def read():
        return rows_of([(table.read_generic() if generic else table.read()).expected])

    before = rows_of([plan_scan(ours.scan()).to_arrow()]) if kind in BEYOND_JAVA else read()
    lineage_before = lineage(table, generic) if has_lineage else None

    snapshot = plan_compaction(ours, rewrite_all=True).run()

    assert not difference(read(), before)
    assert snapshot is None or snapshot.summary["total-delete-files"] == "0"
    assert not any(task.deletes() for task in as_list(table.java.newScan().planFiles()))
    if has_lineage:
        assert lineage(table, generic) == lineage_before
    if recipe.file_format == "parquet" and before:
        check_going_on(table, kind, before, read)
        if has_lineage:
            check_row_ids(table, lineage(table, generic))


def check_going_on(table, kind, before, read):
    """Append a row, delete one, and expire all that came before."""
    ids = sorted({dict(row)["id"] for row in before})
    if kind in BEYOND_SPARK:
        commit(table, data_files(table, [{"id": -1, "token": bytes(16)}]))  # one table requires a token
        delete_keys(table, ["id"], {"id": -1, "token": bytes(16)})
    else:
        table.spark.sql(f"INSERT INTO {table.name} SELECT * FROM {table.name} WHERE id = {ids[0]}")
        if table.version == 1 or kind in COPY_ON_WRITE:
            table.set({"write.delete.mode": "copy-on-write"})
        table.delete(f"id = {ids[-1]}")
        copies = {ids[0]: 2, ids[-1]: 0}
        before = +type(before)({row: count * copies.get(dict(row)["id"], 1) for row, count in before.items()})
    table.java.expireSnapshots().expireOlderThan(2**62).commit()
    assert not difference(read(), before)


OPTIONS = [
    {},
    {"min_input_files": 2},
    {"rewrite_all": True, "max_file_group_size": 5000},
    {"target_file_size": 2500},
    {"target_file_size": 1200, "min_file_size": 0, "max_file_size": 1900},
    {"target_file_size": 4000, "max_file_group_size": 4500, "min_input_files": 3},
    {"min_file_size": 0},
    {"min_file_size": 0, "delete_ratio_threshold": 0.1},
    {"min_file_size": 0, "delete_file_threshold": 2},
    {"row_filter": "id >= 300", "min_input_files": 1},
]


def test_groups_are_javas(spark, subtests):
    table = SparkTable(spark, "db.compaction_groups")
    table.create("part int", properties={"write.delete.granularity": "file"})
    table.insert(range(10), "0")
    table.insert(range(10, 100), "1")
    table.alter("ADD PARTITION FIELD part")
    for first, count in (100, 9), (200, 90), (300, 30), (400, 300), (700, 6), (800, 2):
        table.insert(range(first, first + count), "id % 3")
    table.delete("id BETWEEN 200 AND 240 OR id BETWEEN 400 AND 440")
    table.set({"write.delete.granularity": "partition"})
    table.delete("id BETWEEN 302 AND 325 OR id = 500")
    delete_keys(table, ["id"], {"id": 201, "part": 0})
    table.call("rewrite_manifests", "use_caching => false")  # to one a spec: Java reads them in no fixed order

    for options in OPTIONS:
        with subtests.test(str(options)):
            groups = plan_compaction(loaded(table), **options).groups
            ours = sorted(sorted(task.file.file_path for task in group.tasks) for group in groups)
            assert ours == java_groups(table, **options)
            assert ours


def java_groups(table, row_filter="true", **options):
    iceberg, java = table.iceberg, table.java
    where = iceberg.expressions.ExpressionParser.fromJson(loaded(table).scan(row_filter).row_filter.model_dump_json())
    planner = iceberg.actions.BinPackRewriteFilePlanner(java, where)
    names = {name: name.replace("_", "-") + "-bytes" * name.endswith("size") for name in options}
    planner.init({names[name]: str(value).lower() for name, value in options.items()})
    groups = [as_list(group.fileScanTasks()) for group in as_list(planner.plan().groups())]
    return sorted(sorted(task.file().location() for task in group) for group in groups)


def test_partitions_and_metrics_are_javas(spark):
    table = SparkTable(spark, "db.compaction_transforms")
    table.create("n int, amount decimal(20, 2), text string, moment timestamp, ratio double, s struct<day: date>")
    table.insert(
        range(-20, 20),
        "nullif(id, 0), id * 0.64, repeat(concat('é', id % 3), 10), timestamp_seconds(id * 200), (id + 0.5) / 7,"
        " struct(date_from_unix_date(id))",
    )
    fields = "truncate(10, n)", "bucket(3, amount)", "bucket(2, text)", "hours(moment)", "months(s.day)"
    table.alter(*(f"ADD PARTITION FIELD {field} AS p{number}" for number, field in enumerate(fields)))
    table.set(LARGE_ROW_GROUPS)

    def files():
        columns = (
            "partition, record_count, value_counts, null_value_counts, nan_value_counts, lower_bounds, upper_bounds"
        )
        found = to_arrow(spark.sql(f"SELECT {columns} FROM {table.name}.files")).to_pylist()
        return sorted(str({k: sorted(v) if isinstance(v, list) else v for k, v in row.items()}) for row in found)

    plan_compaction(loaded(table), rewrite_all=True).run()
    ours = files()
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    assert ours == files()


def upsert(table):
    changed = [{"id": 3, "n": -1}]
    commit(table, data_files(table, changed), equality_deletes(table, ["id"], changed))


def copy_on_write(table):
    table.set({"write.delete.mode": "copy-on-write"})
    table.delete("id = 7")


RACES = {
    "append": (lambda t: t.insert(range(100, 110), "0"), None),
    "upsert": (upsert, None),
    "equality_delete": (lambda t: delete_keys(t, ["n"], {"n": 1}), None),
    "schema_change": (
        lambda t: t.alter("ALTER COLUMN n TYPE bigint", "DROP COLUMN pad", "ADD PARTITION FIELD n"),
        None,
    ),
    "rewritten_manifests": (lambda t: t.call("rewrite_manifests"), None),
    "rewritten_deletes": (
        lambda t: t.call("rewrite_position_delete_files", "options => map('rewrite-all', 'true')"),
        None,
    ),
    "position_delete": (lambda t: t.delete("id = 7"), None),
    "update": (lambda t: t.update("n = -1", "id = 7"), None),
    "copy_on_write": (copy_on_write, "no longer in the table"),
    "compaction": (lambda t: t.call("rewrite_data_files", "options => map('rewrite-all', 'true')"), "no longer in"),
}


def small_files(spark, name, version=2):
    table = SparkTable(spark, f"db.compaction_{name}", version=version)
    table.create("n int")
    for first in 0, 20:
        table.insert(range(first, first + 20), "id % 4")
    return table


@pytest.mark.parametrize("race", RACES)
def test_spark_commits_first(spark, race):
    table, (change, conflict) = small_files(spark, race), RACES[race]
    table.delete("id = 1")
    plan = plan_compaction(loaded(table), rewrite_all=True)
    results = [plan.rewriter.rewrite(group) for group in plan.groups]
    change(table)
    expected = rows(table)

    with pytest.raises(CommitConflictError, match=conflict) if conflict else nullcontext():
        plan.commit(results)

    assert not difference(rows(table), expected)
    assert Path(results[0].files[0].file_path).exists() != bool(conflict)


def merge_manifests(table):
    table.set({"commit.manifest.min-count-to-merge": 2})
    table.insert(range(100, 110), "0")


V3_RACES = {name: RACES[name] for name in ("append", "equality_delete", "position_delete", "update")} | {
    "merged_manifests": (merge_manifests, None),
    # In Iceberg 1.10, Spark's procedure forgets the files' first row ids, so that every row gets a new id.
    "renumbered_rows": (lambda t: t.call("rewrite_manifests"), "row ids"),
}


@pytest.mark.parametrize("race", V3_RACES)
def test_spark_commits_first_in_format_v3(spark, rest, race):
    table, (change, conflict) = small_files(spark, f"{race}_v3", version=3), V3_RACES[race]
    table.delete("id = 1")
    plan = plan_compaction(rest.load_table(table.name), rewrite_all=True)
    results = [plan.rewriter.rewrite(group) for group in plan.groups]
    change(table)
    expected = lineage(table)

    with pytest.raises(CommitConflictError, match=conflict) if conflict else nullcontext():
        plan.commit(results)

    assert lineage(table) == expected


def test_a_vector_outlives_another_in_its_puffin_file(spark, rest):
    table = small_files(spark, "shared_puffin", version=3)
    table.delete("id IN (1, 21)")
    assert spark.sql(f"SELECT count(DISTINCT file_path), count(*) FROM {table.name}.delete_files").first() == (1, 2)
    expected = lineage(table)

    plan_compaction(rest.load_table(table.name), row_filter="id < 20", rewrite_all=True).run()

    assert spark.table(f"{table.name}.delete_files").count() == 1
    assert lineage(table) == expected


def test_the_first_commit_after_an_upgrade_gives_every_row_an_id(spark, rest):
    table = small_files(spark, "upgraded")
    table.delete("id IN (1, 21)")
    table.set({"format-version": 3})
    expected = rows(table)

    plan_compaction(rest.load_table(table.name), row_filter="id < 20", rewrite_all=True).run()

    assert rows(table) == expected
    table.insert(range(40, 60), "0")
    check_row_ids(table, lineage(table))


def test_java_sees_that_the_files_of_its_own_change_are_gone(spark):
    table = small_files(spark, "first")
    java = table.java
    file = as_list(java.newScan().planFiles())[0].file()
    delta = java.newRowDelta().validateFromSnapshot(table.snapshot_id).validateDataFilesExist([file.location()])
    delta.addDeletes(equality_deletes(table, ["id"], [{"id": 1}])[0])

    plan_compaction(loaded(table), rewrite_all=True).run()

    with pytest.raises(Py4JJavaError, match="missing data files"):
        delta.commit()


def test_carried_entries_outlive_an_upgrade_a_stream_and_expiry(spark, tmp_path):
    table = small_files(spark, "carried", version=1)
    table.call("rewrite_manifests")
    table.set({"format-version": 2})
    table.insert(range(40, 60), "0")
    stream = SparkStream(table, tmp_path, {})
    plan = plan_compaction(loaded(table), row_filter="id < 20", rewrite_all=True)

    def entries():
        columns = "snapshot_id, sequence_number, file_sequence_number, data_file"
        query = f"SELECT {columns} FROM {table.name}.entries WHERE status < 2"
        return rows_of([to_arrow(spark.sql(query).where("data_file.upper_bounds[1] > X'14'"))])

    before, expected = entries(), rows(table)
    plan.run()

    assert len(before) == 2
    assert entries() == before
    stream.catch_up()
    assert stream.rows() == expected
    table.insert(range(0), "0")  # a file goes when the snapshot that removed it expires
    table.java.expireSnapshots().expireOlderThan(2**62).commit()
    assert rows(table) == expected
    assert not Path(plan.groups[0].tasks[0].file.file_path).exists()
