"""Scans of the appends between two snapshots, against Spark's."""

from itertools import combinations

from conformance.java.answers import to_arrow
from conformance.java.table import SparkTable
from conformance.rows import difference, rows_of
from pyiceberg_planutil import plan_scan


def test_every_range_of_snapshots_gives_sparks_rows(spark):
    table = SparkTable(spark, "db.incremental")
    table.create("part int", "part", {"commit.manifest.min-count-to-merge": 2})
    snapshots = []
    for change in (
        lambda: table.insert(range(60), "id % 2"),
        lambda: table.insert(range(60, 120), "id % 2"),
        lambda: table.update("pad = 'updated'", "id % 5 = 0"),
        lambda: table.call("rewrite_data_files", "options => map('rewrite-all', 'true')"),
        lambda: table.insert(range(120, 180), "id % 3"),
    ):
        change()
        snapshots.append(table.snapshot_id)
    ours = table.read().table()

    for start, end in combinations(snapshots, 2):
        frame = spark.read.options(**{"start-snapshot-id": start, "end-snapshot-id": end}).table(table.name)
        scan = ours.incremental_append_scan(from_snapshot_id_exclusive=start, to_snapshot_id_inclusive=end)
        assert not difference(rows_of([plan_scan(scan).to_arrow()]), rows_of([to_arrow(frame)])), (start, end)
