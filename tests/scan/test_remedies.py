"""Each remedy of `explain()`, applied as it is worded, ends its finding."""

import random
import re

import pyarrow as pa
import pytest
from pyiceberg.transforms import IdentityTransform, TruncateTransform

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.cli import main
from testbed.tables import Layout, schema_of

MIB = 2**20


def remedies(table, row_filter="true", workers=None, **settings):
    findings = plan_scan(table.refresh().scan(row_filter), **settings).explain(workers).findings
    return [finding.remedy for finding in findings]


@pytest.fixture
def follow(catalog):
    """Set the table property and run the command that a remedy names."""

    def follow(table, remedy):
        if setting := re.search(r"table property (\S+) to (\w+)", remedy):
            table.transaction().set_properties({setting[1]: setting[2]}).commit_transaction()
        if command := re.search(r"planutil (compact[ \w-]*)", remedy):
            where = [".".join(table.name()), "--catalog", catalog.name, "--uri", catalog.properties["uri"]]
            assert main([*command[1].split(), *where]) == 0

    return follow


def with_one_row_group(create, mib, **recorded):
    writer, noise = create(schema_of(noise="binary")), random.Random(0)
    rows = {"noise": [noise.randbytes(MIB // 16) for _ in range(16 * mib)]}
    layout = Layout(options={"write_statistics": False})
    writer.append(writer.data_file(rows, layout, lower_bounds=None, upper_bounds=None, **recorded))
    return writer.table


def test_small_files(writer, follow):
    writer.append(*({"id": [number]} for number in range(100)))
    [remedy] = remedies(writer.table)
    follow(writer.table, remedy)
    assert remedies(writer.table) == []


def test_partitions_that_are_too_fine(create, follow):
    writer = create(schema_of(day="int"), partition_by=["day"])
    writer.append({"day": range(100)})
    [remedy] = remedies(writer.table)
    assert "coarser partition spec" in remedy
    with writer.table.update_spec() as update:
        update.remove_field("day").add_field("day", TruncateTransform(50), "period")
    follow(writer.table, remedy)
    assert remedies(writer.table) == []


def test_deletes(writer, follow):
    writer.append(file := writer.data_file({"id": range(1000)}))
    writer.delete(writer.equality_deletes({"id": [8]}), *(writer.position_deletes({file: [at]}) for at in range(4)))
    [remedy] = remedies(writer.table)
    follow(writer.table, remedy)
    assert remedies(writer.table) == []


def test_a_row_group_above_the_split_size(create, follow):
    table = with_one_row_group(create, mib=8)
    [remedy] = remedies(table, split_size="2MB")
    follow(table, remedy)
    assert remedies(table, split_size="2MB") == []


def test_a_row_group_that_leaves_workers_idle(create, follow):
    table = with_one_row_group(create, mib=48)
    assert remedies(table, workers=4) == ["Plan with parallelism set to 4."]
    assert remedies(table, parallelism=4) == []


def test_a_row_group_that_cannot_be_cut(create, follow):
    table = with_one_row_group(create, mib=48, split_offsets=None)
    [remedy] = remedies(table, parallelism=4)
    follow(table, remedy)
    assert remedy.endswith("Then plan with parallelism set to 4.")
    weights = [task.size_bytes for task in plan_scan(table.refresh().scan(), parallelism=4).tasks]
    assert max(weights) < 16 * MIB
    assert remedies(table, parallelism=4) == []


def test_small_manifests(writer, follow):
    files = [writer.data_file({"id": [number]}, file_size_in_bytes=100 * MIB) for number in range(100)]
    writer.commit("append", files, manifests=[[file] for file in files])
    [remedy] = remedies(writer.table)
    follow(writer.table, remedy)
    writer.table.append(pa.table({"id": [100]}))
    assert remedies(writer.table) == []


def test_a_filter_that_pruned_nothing(create):
    writer = create(schema_of(id="long", day="int"), partition_by=["day"])
    writer.append({"id": [0, 100] * 10, "day": [day // 2 for day in range(20)]})
    [remedy] = remedies(writer.table, "id = 0")
    assert "Also filter on a partition column (day), or sort the table by id" in remedy
    assert remedies(writer.table, "id = 0 AND day = 3") == []
    rows = plan_scan(writer.table.scan()).to_arrow().sort_by("id")
    writer.commit("replace", [*writer.data_files(rows[:10]), *writer.data_files(rows[10:])], writer.live_files())
    assert remedies(writer.table, "id = 0") == []


def sorted_by(writer, *columns):
    with writer.table.update_sort_order() as update:
        for column in columns:
            update.asc(column, IdentityTransform())
    return writer


def titles(table, row_filter):
    return [finding.title for finding in plan_scan(table.scan(row_filter)).explain().findings]


def test_files_that_overlap_in_the_sort_order(create, follow):
    writer = sorted_by(create(schema_of(id="long", day="int"), partition_by=["day"]), "day", "id")
    for day in range(2):
        writer.append(*({"id": range(start, 600, 6), "day": [day] * 100} for start in range(6)))
    writer.append({"id": [900], "day": [0]})
    [finding] = plan_scan(writer.table.scan("id >= 100 and id < 110")).explain().findings
    assert "sorted by id, but 12 of the 12 files to read overlap" in finding.evidence
    assert titles(writer.table, "id >= 0") == titles(writer.table, "id != 900") == []
    follow(writer.table, finding.remedy)
    assert remedies(writer.table, "id >= 100 and id < 110") == []


def test_sorting_by_the_remedy_makes_the_filter_prune(create, follow):
    rng = random.Random(0)
    writer = create(schema_of(id="long", noise="binary"), properties={"write.target-file-size-bytes": str(MIB // 4)})
    for start in range(12):
        writer.append({"id": range(start, 24_000, 12), "noise": [rng.randbytes(128) for _ in range(2000)]})
    [unsorted] = remedies(writer.table, "id = 5000")
    assert "make that its sort order" in unsorted
    [overlapping] = remedies(sorted_by(writer, "id").table, "id = 5000")
    follow(writer.table, overlapping)
    report = plan_scan(writer.table.refresh().scan("id = 5000")).report
    assert report.result_data_files == 1
    assert report.total_data_files >= 10


def test_files_of_different_partitions_or_with_one_shared_value_do_not_overlap(create):
    writer = sorted_by(create(schema_of(id="long", day="int"), partition_by=["day"]), "id")
    writer.append(*({"id": ids, "day": [day] * 2} for day in range(10) for ids in ([0, 5], [5, 9], [20, 30])))
    assert titles(writer.table, "id = 5") == []


@pytest.mark.parametrize(("prefix", "overlap"), [("", True), ("a prefix longer than a bound ", False)])
def test_text_overlaps_only_if_its_bounds_can_tell(writer, prefix, overlap):
    sorted_by(writer, "text").append(*({"text": [f"{prefix}a", f"{prefix}z"]} for _ in range(10)))
    assert ("Files overlap in the sort order" in titles(writer.table, f"text = '{prefix}m'")) == overlap
