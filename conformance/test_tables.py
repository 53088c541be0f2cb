"""Rows, counts, types and tasks against Java's, for every table."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
from daft.exceptions import DaftCoreException
from more_itertools import unique_everseen
from pyiceberg.io.pyarrow import schema_to_pyarrow

from conformance.java.table import SparkTable
from conformance.java.tasks import JavaPlanner
from conformance.readers import READERS, TINY_SPLITS
from conformance.reads import Read
from conformance.recipes import FORMATS
from conformance.rows import difference, rows_of
from conformance.tables import RECIPES
from pyiceberg_planutil import UnreadableFileError, plan_scan, plan_scan_tasks

SPLIT_SETTINGS = (
    {"split_size": 128 << 20, "lookback": 10, "open_file_cost": 4 << 20},
    {"split_size": 9000, "lookback": 2, "open_file_cost": 0},
    {"split_size": 1100, "lookback": 3, "open_file_cost": 250},
)


@pytest.mark.usefixtures("ray")
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_table(spark, subtests, recipe):
    cases = list(recipe.steps(recipe.table(spark)))
    for number, case in enumerate(cases):
        name = f"{number}: {case.read}"
        expected = rows_of([case.expected])
        for reader in READERS:
            with subtests.test(name, reader=reader.__name__), refused_if_marked(case):
                assert not difference(rows_of(reader(case)), expected)
        with subtests.test(name, check="count and types"), refused_if_marked(case):
            check_count_and_types(case)
    for case in unique_everseen(cases, key=lambda case: (case.metadata, case.read.at)):
        if case.java_can_plan:
            with subtests.test(case.metadata, check="tasks"):
                check_tasks(spark, replace(case, read=Read(at=case.read.at)))


def refused_if_marked(case):
    errors = UnreadableFileError, DaftCoreException  # Daft wraps a worker's error in its own.
    return pytest.raises(errors, match=case.refusal) if case.refusal else nullcontext()


def check_count_and_types(case):
    plan = plan_scan(case.scan(), **TINY_SPLITS)
    assert plan.count() == len(case.expected)
    assert plan.to_arrow().schema == plan.schema
    if not case.read.has_metadata_columns:
        assert plan.schema == schema_to_pyarrow(case.scan().projection())


def check_tasks(spark, case):
    java = JavaPlanner(spark, case)
    files, scan = java.files(), case.scan()
    for settings in SPLIT_SETTINGS:
        expected = java.tasks(**settings)
        assert ranges(plan_scan_tasks(files, **settings)) == expected, settings
        assert ranges(plan_scan(scan, **settings).tasks) == expected, settings


def ranges(tasks):
    return [[(split.path, split.start, split.length) for split in task.splits] for task in tasks]


@pytest.mark.parametrize("file_format", FORMATS)
def test_tiny_splits_share_out_the_rows_of_one_file(spark, file_format):
    table = SparkTable(spark, f"db.pieces_{file_format}", file_format)
    table.create("n int")
    table.insert(range(100), "id")

    plan = plan_scan(table.read().scan(), **TINY_SPLITS)

    sizes = [len(plan.reader.read(task).read_all()) for task in plan.tasks]
    assert [size for size in sizes if size] == [25] * 4
