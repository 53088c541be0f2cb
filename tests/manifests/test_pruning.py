"""No file with a matching row is pruned, and pyiceberg prunes no more wherever it is right."""

import pickle
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg import expressions as ex

from pyiceberg_planutil import plan_scan
from testbed.tables import ContentFile, TableWriter, schema_of, sqlite_catalog
from tests.support import sql

SCHEMA = schema_of(n="int", x="double", s="string", d="decimal(9, 2)", day="date", at="timestamp", b="boolean")
VALUES = {
    "n": [-(2**31) + 8, -5, -1, 0, 1, 4, 5, 2**31 - 1],
    "x": [float("-inf"), -1.5, -0.0, 0.0, 2.0],
    "s": ["", "a", "ab", "abc", "b", "é", "a" * 20],
    "d": [Decimal(text) for text in ("-1.28", "-0.01", "0.00", "0.05", "1.28")],
    "day": [date(1969, 12, 31), date(1970, 1, 1), date(2024, 1, 31), date(2024, 2, 1)],
    "at": [datetime(1969, 12, 31, 23, 59, 59), datetime(1970, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 1, 1)],
    "b": [False, True],
}
PARTITION_FIELDS = [
    *((name, "identity") for name in VALUES),
    *((name, transform) for name in "nsd" for transform in ("bucket[3]", "truncate[2]")),
    *(("day", transform) for transform in ("year", "month", "day", "bucket[2]")),
    *(("at", transform) for transform in ("year", "month", "day", "hour")),
]
COMPARISONS = [ex.EqualTo, ex.NotEqualTo, ex.LessThan, ex.LessThanOrEqual, ex.GreaterThan, ex.GreaterThanOrEqual]


def build(kinds, *arguments):
    return st.builds(lambda kind, *values: kind(*values), st.sampled_from(kinds), *arguments)


def predicates(name):
    column, value = st.just(name), st.sampled_from(VALUES[name])
    return st.one_of(
        build(COMPARISONS + [ex.StartsWith, ex.NotStartsWith] * (name == "s"), column, value),
        build([ex.In, ex.NotIn], column, st.sets(value, min_size=2)),
        build([ex.IsNull, ex.NotNull] + [ex.IsNaN, ex.NotNaN] * (name == "x"), column),
    )


def filters(names):
    return st.recursive(
        st.sampled_from(names).flatmap(predicates),
        lambda inner: build([ex.Not], inner) | build([ex.And, ex.Or], inner, inner),
        max_leaves=3,
    )


rows = st.fixed_dictionaries(
    {name: st.sampled_from([*values, None, *([float("nan")] * (name == "x"))]) for name, values in VALUES.items()}
)
commits = st.lists(st.lists(rows, min_size=1, max_size=4), min_size=1, max_size=4)
specs = st.lists(st.sampled_from(PARTITION_FIELDS), max_size=2, unique_by=lambda field: field[0])


def planned_files(plan):
    return {split.path: split.task for task in plan.tasks for split in task.splits}


@settings(max_examples=60)
@given(specs, commits, st.sampled_from([1, 2, 3]), st.data())
def test_pruning_is_safe_and_at_least_as_sharp_as_pyicebergs(spec, commits, version, data):
    with TemporaryDirectory() as folder, sqlite_catalog(Path(folder)) as catalog:
        writer, contents = TableWriter.create(catalog, SCHEMA, partition_by=spec, version=version), {}
        for commit in commits:
            parts = writer.partitioned(pa.Table.from_pylist(commit, SCHEMA.as_arrow()))
            files = list(map(writer.data_file, parts))
            contents |= {file.file_path: part for file, part in zip(files, parts, strict=True)}
            writer.append(*files)

        for _ in range(8):
            row_filter = data.draw(filters([*VALUES, *(name for name, _ in spec * 4)]))

            def matching(path, expression=row_filter):
                return sql.matching(contents[path], expression)

            scan = writer.table.scan(row_filter)
            ours, needed = planned_files(plan_scan(scan)), {path for path in contents if matching(path)}
            assert needed <= ours.keys()
            assert all(len(matching(path, task.residual)) == len(matching(path)) for path, task in ours.items())
            doubted = {path for path in contents if "name='s'" in repr(row_filter) and may_be_cut(contents[path]["s"])}
            assert ours.keys() - needed - doubted <= kept_by_pyiceberg(scan)


def may_be_cut(texts):
    """An upper bound that is empty or long bounds only a prefix, because some writers cut without rounding up."""
    return max(texts.drop_null().to_pylist(), default=None) in ("", "a" * 20)


def kept_by_pyiceberg(scan):
    """`plan_files` prunes the same way, but then raises where a residual compares a null partition value."""
    manifests = scan.update(row_filter=spelt_out(scan.row_filter))._plan_manifest_entries()
    return {entry.data_file.file_path for entries in manifests for entry in entries}


def spelt_out(node, negated=False):
    """Say the same with no NOT, and with what null and NaN do, which pyiceberg's pruning does not work out."""
    if isinstance(node, ex.Not):
        return spelt_out(node.child, not negated)
    if isinstance(node, ex.And | ex.Or):
        join = ex.And if isinstance(node, ex.And) != negated else ex.Or
        return join(spelt_out(node.left, negated), spelt_out(node.right, negated))
    plain = ~node if negated else node
    if isinstance(node, ex.UnaryPredicate):
        return plain
    nan_passes = node.term.name == "x" and isinstance(node, ex.NotEqualTo | ex.NotIn) != negated
    return ex.NotNull(node.term) & (plain | ex.IsNaN(node.term) if nan_passes else plain)


def test_the_residual_keeps_only_what_a_file_may_fail(create):
    writer = create(schema_of(id="long", kind="string"), partition_by=["kind"])
    writer.append({"id": [1, 9, 7, 8, 9], "kind": ["a", "a", "b", "b", "c"]})
    tasks = planned_files(plan_scan(writer.table.scan("kind in ('a', 'b') and id > 5"))).values()
    assert {task.file.partition[0]: task.residual for task in tasks} == {
        "a": ex.GreaterThan("id", 5),
        "b": ex.AlwaysTrue(),
    }


def test_manifests_are_pruned_without_being_opened(create):
    writer = create(schema_of(id="long"), partition_by=["id"])
    for number in range(5):
        writer.append({"id": [number]})
    manifests = writer.table.current_snapshot().manifests(writer.table.io)
    for manifest in manifests[1:]:
        writer.table.io.delete(manifest.manifest_path)
    plan = plan_scan(writer.table.scan("id >= 4"))
    assert plan.to_arrow()["id"].to_pylist() == [4]
    assert (plan.report.scanned_data_manifests, plan.report.skipped_data_manifests) == (1, 4)


def test_a_long_in_list_prunes(writer):
    writer.append(*({"id": [low, low + 5]} for low in (0, 10, 20)))
    assert len(planned_files(plan_scan(writer.table.scan(ex.In("id", [7, 12, *range(100, 10_000)]))))) == 1


def test_a_long_chain_of_ors_binds_and_pickles(writer):
    writer.append({"id": [3, 5000]}, {"id": [-1]})
    chain = ex.AlwaysFalse()
    for number in range(2000):
        chain = ex.Or(chain, ex.EqualTo("id", number))
    plan = plan_scan(writer.table.scan(chain))
    reader, task = pickle.loads(pickle.dumps((plan.reader, plan.tasks[0])))
    assert reader.read(task).read_all()["id"].to_pylist() == [3]


def test_a_row_that_its_writer_put_one_partition_late_is_found(create):
    writer = create(schema_of(at="timestamp"), partition_by=[("at", "day")])
    times = [datetime(1969, 12, 30, 23, 59, 59, 500_000), datetime(1969, 12, 31, 5)]
    writer.append(writer.data_file({"at": times}, partition=(-1,)))
    for operator in ("<", ">="):
        plan = plan_scan(writer.table.scan(f"at {operator} '1969-12-31T00:00:00'"))
        assert plan.count() == len(plan.to_arrow()) == 1


@pytest.mark.parametrize("row_filter", ["price < 1000.00", "price in (1.00, 1000.00)"])
def test_a_decimal_literal_may_be_wider_than_its_column(create, row_filter):
    writer = create(schema_of(price="decimal(5, 2)"))
    writer.append({"price": [Decimal("1.00"), None]})
    assert len(plan_scan(writer.table.scan(row_filter)).to_arrow()) == 1


@pytest.mark.parametrize(
    ("lower", "upper", "row_groups", "wanted", "kept"),
    [
        (0x10, 0x70, 1, 0xF0, False),
        (0x80, 0x70, 1, 0xF0, True),
        # Java compares the row groups' unsigned bounds as signed: [10, f0] and [20, 70] give [10, 70].
        (0x10, 0x70, 2, 0xF0, True),
        (0x10, 0x70, 2, 0x05, False),
    ],
)
def test_uuid_bounds_prune_only_where_they_hold_in_either_order(create, lower, upper, row_groups, wanted, kept):
    writer = create(schema_of(key="uuid"))
    bounds = {"lower_bounds": {1: bytes([lower] * 16)}, "upper_bounds": {1: bytes([upper] * 16)}}
    writer.append(ContentFile("a.parquet", 9, 99, split_offsets=[4, 50][:row_groups], **bounds))
    assert bool(plan_scan(writer.table.scan(ex.EqualTo("key", UUID(bytes=bytes([wanted] * 16))))).tasks) == kept
