"""A month in the life of a keyed copy, beside two other writers, a compactor, Java's upkeep and kills.

Each day Spark or DuckDB changes the source, while one process follows it and another compacts both tables. A compaction
is rewritten on one day and committed on the next, so it always meets new deletes.
"""

import random
import time
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from py4j.protocol import Py4JJavaError
from pyiceberg.manifest import ManifestContent
from tenacity import Retrying, retry_if_exception, stop_after_attempt

from conformance.java.iterables import as_list
from conformance.java.lineage import check_row_ids, lineage
from conformance.java.table import LARGE_ROW_GROUPS, SparkTable
from conformance.month import FATES, Program
from conformance.writers import values_by_id
from pyiceberg_planutil import plan_scan
from testbed.duckdb_iceberg import DuckDBError, duckdb_on

DAYS = 30
KEPT_DAYS = 5  # A copier that was killed needs snapshots of up to four days before.
COPIER_KILLS = {day: [fate] for day, fate in zip([3, 12, 23], FATES, strict=True)}
COMPACTOR_KILLS = {day: [fate] for day, fate in zip([6, 11, 21], FATES, strict=True)}


def has_lost_a_race(error):
    reasons = "ValidationException", "CommitFailedException"
    return isinstance(error, Py4JJavaError | DuckDBError) and any(reason in str(error) for reason in reasons)


AGAIN_AFTER_A_RACE = Retrying(retry=retry_if_exception(has_lost_a_race), stop=stop_after_attempt(3), reraise=True)


class Source:
    """Changes a table at random through either engine, and knows its rows."""

    def __init__(self, table, duck):
        table.create("n int", properties=LARGE_ROW_GROUPS)
        table.insert(range(100), "0")
        table.insert(range(100, 200), "0")
        self.rows = dict.fromkeys(range(200), 0)
        self._name, self._engines = table.name, [duck, table.spark]
        # DuckDB 1.5.5 drops the other vectors of a Puffin file that Spark has shared, so in v3 it never follows Spark.
        self._days_a_turn = 2 if table.version == 2 else DAYS // 2
        self._chance, self._new_ids = random.Random(table.version), count(200)

    def change(self, day):
        """The engines and the statements take turns, so that each statement meets each job of the compactor."""
        engine, kind = self._engines[day // self._days_a_turn % 2], ["merge", "update", "delete"][day % 3]
        ids = self._chance.sample(sorted(self.rows), 12)
        if kind == "merge":
            ids += [next(self._new_ids) for _ in range(12)]
        listed, values = ", ".join(map(str, ids)), ", ".join(f"({id_})" for id_ in ids)
        statement = {
            "merge": f"MERGE INTO {self._name} old USING (SELECT * FROM (VALUES {values}) ids(id)) new"
            f" ON old.id = new.id WHEN MATCHED THEN UPDATE SET n = {day}"
            f" WHEN NOT MATCHED THEN INSERT (id, pad, n) VALUES (new.id, '.', {day})",
            "update": f"UPDATE {self._name} SET n = {day} WHERE id IN ({listed})",
            "delete": f"DELETE FROM {self._name} WHERE id IN ({listed})",
        }[kind]
        AGAIN_AFTER_A_RACE(engine.sql, statement)
        self.rows |= dict.fromkeys(ids, day)
        for id_ in ids if kind == "delete" else ():
            del self.rows[id_]


def remove_orphans(table, older_than):
    actions = table.iceberg.spark.actions.SparkActions.get(table.spark._jsparkSession)
    return len(as_list(actions.deleteOrphanFiles(table.java).olderThan(older_than).execute().orphanFileLocations()))


def check_rows(table, rest, duck, expected):
    ours = plan_scan(rest.load_table(table.name).scan()).to_arrow().sort_by("id")
    assert list(zip(ours["id"].to_pylist(), ours["n"].to_pylist(), strict=True)) == sorted(expected.items())
    assert duck.sql(f"SELECT id, n FROM {table.name} ORDER BY id") == sorted(expected.items())
    assert values_by_id(table) == expected


def check_bounded(table, rest):
    """Without compaction and upkeep, a month would leave several times as many files."""
    ours = rest.load_table(table.name)
    live = Counter()  # DuckDB's summaries count too many delete files.
    for manifest in ours.current_snapshot().manifests(ours.io):
        live[manifest.content] += manifest.added_files_count + manifest.existing_files_count
    assert live[ManifestContent.DATA] <= 12
    assert live[ManifestContent.DELETES] <= 12
    stored = Counter(path.suffix for path in Path(ours.location()).rglob("*"))
    assert 0 < stored[".parquet"] + stored[".puffin"] <= 60
    assert stored[".avro"] <= 70


@pytest.mark.parametrize("version", [2, 3])
def test_a_month_in_the_life(spark, rest, version):
    tables = original, copy = [SparkTable(spark, f"db.month_{name}_v{version}", version=version) for name in ("a", "b")]
    copy.create("n int", "bucket(2, id)", LARGE_ROW_GROUPS)
    copy.alter("WRITE ORDERED BY n")
    mornings, orphans = [], 0
    with duckdb_on(rest) as duck:
        source, names = Source(original, duck), (original.name, copy.name)
        with closing(Program(rest, *names)) as copier, closing(Program(rest, *names)) as compactor:
            for day in range(DAYS):
                mornings.append(time.time_ns() // 10**6)
                copier.fates += COPIER_KILLS.get(day, [])
                compactor.fates += COMPACTOR_KILLS.get(day, [])
                copier.begin("follow")
                compactor.begin("replace" if day % 2 else "rewrite")
                source.change(day)
                for table in tables if day % KEPT_DAYS == KEPT_DAYS - 1 else ():
                    table.java.expireSnapshots().expireOlderThan(mornings[-KEPT_DAYS]).commit()
                if day % 10 == 9:
                    orphans += sum(remove_orphans(table, mornings[-KEPT_DAYS]) for table in tables)
                copier.wait()
                compactor.wait()
                if day % 10 == 9:
                    copier.begin("follow")
                    copier.wait()
                    for table in tables:
                        check_rows(table, rest, duck, source.rows)
                        check_bounded(table, rest)

    assert copier.fates == compactor.fates == []
    assert orphans
    if version == 3:
        check_row_ids(copy, lineage(copy))
