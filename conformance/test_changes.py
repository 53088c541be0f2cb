"""Changes, against Spark's changelog view and, where Spark has none, the differences of its snapshots."""

from itertools import combinations, pairwise

import pyarrow.compute as pc
import pytest

from conformance.java.answers import to_arrow
from conformance.java.files import commit, data_files, equality_deletes
from conformance.java.table import MERGE_ON_READ, SparkTable
from conformance.rows import difference, rows_of
from pyiceberg_planutil import net_changes, pair_updates, plan_changes

CHANGE_COLUMNS = ["_change_type", "_change_ordinal", "_commit_snapshot_id"]


def history(table: SparkTable, *more) -> list[int]:
    """Make commits of every kind, and give their ids."""
    merge = (
        f"MERGE INTO {table.name} old USING ({table.select(range(50, 70), 'id % 2 AS part, array(id / 4) AS xs')}) new"
        " ON old.id = new.id WHEN MATCHED AND old.id % 3 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET *"
        " WHEN NOT MATCHED THEN INSERT *"
    )
    snapshots = []
    for change in (
        lambda: table.insert(range(60), "id % 2, array(id / 2)"),
        lambda: table.update("pad = 'updated'", "id % 5 = 0"),
        lambda: table.delete("id % 7 = 0"),
        lambda: table.spark.sql(merge),
        lambda: table.call("rewrite_data_files", "options => map('rewrite-all', 'true')"),
        lambda: (table.alter("DROP PARTITION FIELD part"), table.update("pad = '.'", "id % 10 = 0")),
        *more,
    ):
        change()
        snapshots.append(table.snapshot_id)
    return snapshots


@pytest.mark.parametrize(("file_format", "version"), [("parquet", 1), ("orc", 2), ("parquet", 3)])
def test_copy_on_write_gives_sparks_view(spark, file_format, version):
    table = SparkTable(spark, f"db.changes_copied_v{version}", file_format, version)
    table.create("part int, xs array<double>", "part", dict.fromkeys(MERGE_ON_READ, "copy-on-write"))
    snapshots = history(table, lambda: table.insert(range(0, 60, 7), "id % 2, array(id / 2)"))
    ours = table.read().table()

    for start, end in [(None, snapshots[-1]), *combinations(snapshots[::3], 2)]:
        bounds = f"'end-snapshot-id', '{end}'" + (f", 'start-snapshot-id', '{start}'" if start else "")
        between = {"from_snapshot_id_exclusive": start, "to_snapshot_id_inclusive": end}
        changes, raw = (plan_changes(ours, **between, carry_overs=keep).to_arrow() for keep in (False, True))
        views = {}
        for arguments in "compute_updates => false", "net_changes => true", "identifier_columns => array('id')":
            table.call("create_changelog_view", f"options => map({bounds})", "changelog_view => 'changes'", arguments)
            views[arguments] = to_arrow(spark.table("changes"))
        plain, net, paired = views.values()
        for name, found, expected in (
            ("plain", changes, plain),
            ("paired", pair_updates(changes, "id"), paired),
            ("paired from carry-overs", pair_updates(raw, "id"), paired),
            ("net from carry-overs", net_changes(raw), net),
            # Spark labels a net change with the last commit that carried the row over.
            ("net", net_changes(changes).drop_columns(CHANGE_COLUMNS[1:]), net.drop_columns(CHANGE_COLUMNS[1:])),
        ):
            assert not difference(rows_of([found]), rows_of([expected])), (between, name)
    everything = plan_changes(ours, carry_overs=True).to_arrow()
    assert not difference(rows_of([everything]), rows_of([to_arrow(spark.table(f"{table.name}.changes"))]))


@pytest.mark.parametrize(
    ("file_format", "version", "granularity"),
    [("parquet", 2, "file"), ("avro", 2, "partition"), ("parquet", 3, "file")],
)
def test_merge_on_read_gives_the_differences_of_sparks_snapshots(spark, file_format, version, granularity):
    table = SparkTable(spark, f"db.changes_merged_{granularity}_v{version}", file_format, version)
    table.create("part int, xs array<double>", "part", {"write.delete.granularity": granularity})

    def upsert():
        new = [{"id": 1, "part": 1, "xs": [0.5]}, {"id": 2, "part": 0, "xs": []}]
        commit(table, data_files(table, new), equality_deletes(table, ["id"], [{"id": key} for key in range(9)]))

    snapshots = history(table, upsert, lambda: table.delete("id % 4 = 1"))
    changes = plan_changes(table.read().table()).to_arrow()
    rows = [rows_of([]), *(rows_of([table.read(at=snapshot).expected]) for snapshot in snapshots)]
    for snapshot, (before, after) in zip(snapshots, pairwise(rows), strict=True):
        own = changes.filter(pc.field("_commit_snapshot_id") == snapshot)
        for change_type, expected in ("DELETE", before - after), ("INSERT", after - before):
            found = own.filter(pc.field("_change_type") == change_type).drop_columns(CHANGE_COLUMNS)
            assert not difference(rows_of([found]), expected), (snapshots.index(snapshot), change_type)


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_row_ids_pair_sparks_updates_also_after_an_upgrade(spark, mode):
    table = SparkTable(spark, f"db.changes_lineage_{mode.replace('-', '_')}")
    table.create("part int", "part", dict.fromkeys(MERGE_ON_READ, mode))
    table.insert(range(60), "id % 2")
    table.delete("id = 1")
    table.set({"format-version": 3})
    snapshots = [table.snapshot_id]
    for change in (
        lambda: table.update("pad = 'first'", "id IN (10, 11)"),
        lambda: table.update("pad = 'second', part = 1 - part", "id % 5 = 0"),
        lambda: table.delete("id % 7 = 0"),
        lambda: table.call("rewrite_data_files", "options => map('rewrite-all', 'true')"),
        lambda: table.update("pad = 'third'", "id % 3 = 0"),
    ):
        change()
        snapshots.append(table.snapshot_id)
    columns = ("id", "pad", "part", "_row_id", "_last_updated_sequence_number")
    ours = table.read().table()
    changes = plan_changes(ours, from_snapshot_id_exclusive=snapshots[0], selected_fields=columns).to_arrow()

    upgrade = changes.filter(pc.field("_change_ordinal") == 0).sort_by(
        [("_change_type", "ascending"), ("id", "ascending")]
    )
    assert upgrade["id"].to_pylist() == [10, 11, 10, 11]
    assert upgrade["_row_id"].is_null().to_pylist() == [True, True, False, False]
    rows = [rows_of([table.read(columns=columns, at=snapshot).expected]) for snapshot in snapshots[1:]]
    for snapshot, (before, after) in zip(snapshots[2:], pairwise(rows), strict=True):
        own = changes.filter(pc.field("_commit_snapshot_id") == snapshot)
        for change_type, expected in ("DELETE", before - after), ("INSERT", after - before):
            found = own.filter(pc.field("_change_type") == change_type).drop_columns(CHANGE_COLUMNS)
            assert not difference(rows_of([found]), expected), (snapshots.index(snapshot), change_type)
    later = changes.filter(pc.field("_change_ordinal") > 0)
    assert pair_updates(later, "_row_id") == pair_updates(later, "id")
    assert "UPDATE_AFTER" in pair_updates(later, "_row_id")["_change_type"].to_pylist()
