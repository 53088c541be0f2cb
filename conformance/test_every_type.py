"""Rows of every type that this library writes, against Java's partitions, planning and sort orders."""

from functools import reduce
from itertools import cycle, pairwise, product

import pytest
from more_itertools import chunked

from conformance.java.iterables import as_list
from conformance.java.table import SparkTable
from conformance.rows import difference, rows_of
from conformance.values import COLUMNS, ROWS, as_arrow, create_with_every_type, seeded_rows
from pyiceberg_planutil import FileWriter, append_once, merge_once
from pyiceberg_planutil.compaction import plan_compaction

SEEDED = seeded_rows(seed=1)
TIMESTAMPS = ["wall", "moment", "wall_ns", "moment_ns"]
NUMBERS = ["narrow", "wide", "small", "medium", "large"]
# For each transform: its columns, with its argument for each.
TRANSFORMS = {
    "none": {},
    "ref": dict.fromkeys(COLUMNS, ()),  # identity
    "bucket": {name: (1009,) for name in COLUMNS if name not in ("flag", "single", "ratio")},
    "truncate": dict.fromkeys(NUMBERS, (10,)) | {"text": (2,), "blob": (2,)},
    "year": dict.fromkeys(["day", *TIMESTAMPS], ()),
    "month": dict.fromkeys(["day", *TIMESTAMPS], ()),
    "day": dict.fromkeys(["day", *TIMESTAMPS], ()),
    "hour": dict.fromkeys(TIMESTAMPS, ()),
}
# Java 1.10's generic reader cannot take the others from an identity partition.
READABLE_FROM_PARTITIONS = [name for name in COLUMNS if name not in ("wall_ns", "moment_ns", "code")]


def term(table, transform, name):
    return getattr(table.iceberg.expressions.Expressions, transform)(name, *TRANSFORMS[transform][name])


def check_rows(table, columns):
    read, written = table.read_generic(columns=("id", *columns)).expected, as_arrow(SEEDED).select(["id", *columns])
    assert not difference(rows_of([read]), rows_of([written]))


def stored_records(table, java, path):
    """Read a file in the form that Java's transforms and comparators take."""
    reader = table.iceberg.InternalData.read(table.iceberg.FileFormat.PARQUET, java.io().newInputFile(path))
    return as_list(reader.project(java.schema()).build())


@pytest.fixture(scope="module")
def filters(spark):
    """For each row, Java's filters that it passes. Each tests every column, so that any one could prune its file."""
    java = spark._jvm.org.apache.iceberg.expressions.Expressions
    build = {name: getattr(java, name) for name in ("isNull", "isNaN", "equal", "lessThan", "greaterThan", "and")}

    def predicates(row, comparison):
        for name, column in COLUMNS.items():
            value = row[name]
            if value is None or value != value:
                yield build["isNull" if value is None else "isNaN"](name)
                continue
            comparable = {column.order(r[name]): r[name] for r in SEEDED if r[name] is not None and r[name] == r[name]}
            own = column.order(value)
            nearest = {
                "equal": own,
                "lessThan": min((key for key in comparable if key > own), default=None),
                "greaterThan": max((key for key in comparable if key < own), default=None),
            }[comparison]
            if nearest is not None:
                yield build[comparison](name, column.literal(comparable[nearest]))

    comparisons = "equal", "lessThan", "greaterThan"
    return {row["id"]: [reduce(build["and"], predicates(row, each)) for each in comparisons] for row in SEEDED}


def partitioned_by(spark, name, transform):
    table = SparkTable(spark, f"db.{name}_by_{transform}", version=3)
    create_with_every_type(table)
    update = table.java.updateSpec()
    for column in TRANSFORMS[transform]:
        update.addField(term(table, transform, column))
    update.commit()
    return table


def check_partitions_and_pruning(table, filters):
    java = table.java
    files = {task.file().location(): task.file() for task in as_list(java.newScan().planFiles())}
    key = table.iceberg.PartitionKey(java.spec(), java.schema())
    comparator = table.iceberg.types.Comparators.forType(java.spec().partitionType())
    path_by_id = {}
    for path, file in files.items():
        for record in stored_records(table, java, path):
            key.partition(record)
            assert comparator.compare(key, file.partition()) == 0, (key.toString(), file.partition().toString())
            path_by_id[record.getField("id")] = path
    assert len(path_by_id) == ROWS
    for id_, path in path_by_id.items():
        for where in filters[id_]:
            planned = [task.file().location() for task in as_list(java.newScan().filter(where).planFiles())]
            assert path in planned, where.toString()
            assert len(planned) < len(files)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_partitions_are_javas_and_java_prunes_no_file_that_has_a_row(spark, rest, new_batch, filters, transform):
    table = partitioned_by(spark, "every_type", transform)
    ours = rest.load_table(table.name)

    for rows in chunked(SEEDED, 3):  # few to a manifest, so that its bounds prune too
        append_once(ours, new_batch(), FileWriter(ours).write(as_arrow(rows)))

    check_partitions_and_pruning(table, filters)
    check_rows(table, READABLE_FROM_PARTITIONS if transform == "ref" else COLUMNS)


def test_identity_partitions_outlive_a_merge_and_a_compaction(spark, rest, new_batch, filters):
    table = partitioned_by(spark, "every_type_merged", "ref")
    ours = rest.load_table(table.name)
    append_once(ours, new_batch(), as_arrow(SEEDED))

    merge_once(ours, new_batch(), as_arrow(SEEDED[::2]), key="id")

    check_rows(table, READABLE_FROM_PARTITIONS)
    java = table.java
    for row in SEEDED[::2]:  # Java prunes delete files by their partitions too.
        tasks = as_list(java.newScan().filter(filters[row["id"]][0]).planFiles())
        assert sorted(len(task.deletes()) for task in tasks) == [0, 1]

    plan_compaction(ours, delete_file_threshold=1).run()

    check_partitions_and_pruning(table, filters)
    check_rows(table, READABLE_FROM_PARTITIONS)


def test_compaction_sorts_as_java_does(spark, rest, new_batch, subtests):
    table = SparkTable(spark, "db.every_type_sorted", version=3)
    create_with_every_type(table)
    append_once(rest.load_table(table.name), new_batch(), as_arrow(SEEDED))
    iceberg = table.iceberg
    fields = [("ref", name) for name in COLUMNS]
    fields += [("bucket", "token"), ("bucket", "wall_ns"), ("truncate", "text"), ("truncate", "small")]
    fields += [("year", "day"), ("month", "wall"), ("day", "moment_ns"), ("hour", "moment")]
    ways = cycle(product(["asc", "desc"], ["NULLS_FIRST", "NULLS_LAST"]))

    for (transform, name), (direction, nulls) in zip(fields, ways, strict=False):
        with subtests.test(f"{transform}({name}) {direction} {nulls}"):
            replace = table.java.replaceSortOrder()
            getattr(replace, direction)(term(table, transform, name), iceberg.NullOrder.valueOf(nulls))
            replace.desc(iceberg.expressions.Expressions.ref("id"), iceberg.NullOrder.NULLS_LAST).commit()

            plan_compaction(rest.load_table(table.name), rewrite_all=True).run()

            java = table.java
            (task,) = as_list(java.newScan().planFiles())
            assert task.file().sortOrderId() == java.sortOrder().orderId()
            records = stored_records(table, java, task.file().location())
            comparator = iceberg.SortOrderComparators.forSchema(java.schema(), java.sortOrder())
            assert len(records) == ROWS
            for first, second in pairwise(records):
                assert comparator.compare(first, second) < 0
    check_rows(table, COLUMNS)
