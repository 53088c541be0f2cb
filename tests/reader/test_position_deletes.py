"""Position delete files and deletion vectors."""

from dataclasses import replace

import pytest

from pyiceberg_planutil import TaskReader, plan_scan, plan_scan_tasks
from testbed.tables import Layout, schema_of
from tests.support.reading import ids, local, numbered, read_tasks


@pytest.fixture(params=["delete file", "deletion vector"])
def writer(request, create):
    return create(schema_of(id="long", text="string"), version=2 if request.param == "delete file" else 3)


@pytest.fixture
def v2(create):
    return create(schema_of(id="long", text="string"))


def deletes(writer, positions):
    """Write the positions as the table's format version asks."""
    v3 = writer.table.format_version == 3
    return writer.deletion_vectors(positions) if v3 else [writer.position_deletes(positions)]


def test_the_deletes_of_a_small_file_are_not_read_if_no_row_matches(writer):
    odd, even = (writer.data_file({"id": range(first, 9, 2), "text": ["a"] * (5 - first)}) for first in (1, 0))
    writer.append(odd, even)
    writer.delete(*deletes(writer, {odd: [1]}), *(unwanted := deletes(writer, {even: [0]})))
    local(unwanted[0]).unlink()
    assert plan_scan(writer.table.scan("id IN (3, 5)")).to_arrow()["id"].to_pylist() == [5]


def test_positions_count_from_the_start_of_the_file(writer, file_format):
    writer.append(file := writer.data_file(numbered(300), Layout(file_format, 100)))
    writer.delete(*deletes(writer, {file: [250]}))
    assert ids(writer.table.scan()) == [n for n in range(300) if n != 250]
    assert ids(writer.table.scan(row_filter="id >= 200")) == [n for n in range(200, 300) if n != 250]


def test_positions_count_across_a_pruned_group_in_the_middle(writer, file_format):
    writer.append(file := writer.data_file(numbered(30), Layout(file_format, 10)))
    writer.delete(*deletes(writer, {file: [0, 9, 10, 19, 20, 29]}))
    assert ids(writer.table.scan(row_filter="id < 3 or id > 26")) == [1, 2, 27, 28]


def test_each_data_file_gets_only_its_own_positions(writer):
    a, b, c = (writer.data_file(numbered(start + 3, start)) for start in (0, 10, 20))
    writer.append(a, b, c)
    writer.delete(*deletes(writer, {a: [0], b: [2]}))
    assert ids(writer.table.scan()) == [1, 2, 10, 11, 20, 21, 22]


def test_whole_groups_and_files_can_be_deleted(writer, file_format):
    a, b = (writer.data_file(numbered(start + 9, start), Layout(file_format, 3)) for start in (0, 10))
    writer.append(a, b)
    writer.delete(*deletes(writer, {a: range(9), b: range(3, 9)}))
    assert ids(writer.table.scan()) == [10, 11, 12]


def test_positions_past_the_end_of_the_file_delete_nothing(v2):
    v2.append(file := v2.data_file(numbered(3)))
    v2.delete(v2.position_deletes({file: [1, 3, 2**32, 2**40 + 2]}))
    assert ids(v2.table.scan()) == [0, 2]


def test_sparse_dense_and_consecutive_positions_in_a_long_file(writer):
    gone = {*range(0, 65_536, 997), *range(65_536, 131_072, 2), *range(140_000, 199_999)}
    writer.append(file := writer.data_file({"id": range(200_000)}, Layout(group_rows=150_000)))
    writer.delete(*deletes(writer, {file: sorted(gone)}))
    plan = plan_scan(writer.table.scan(selected_fields=("id",)), split_size=100_000)
    assert plan.to_arrow()["id"].to_pylist() == [n for n in range(200_000) if n not in gone]
    assert plan.count() == 200_000 - len(gone)


def test_positions_apply_to_data_of_the_same_commit(writer):
    file = writer.data_file(numbered(3))
    writer.commit("overwrite", [file, *deletes(writer, {file: [1]})])
    assert ids(writer.table.scan()) == [0, 2]


def test_a_snapshot_before_the_delete_keeps_the_rows(writer):
    before = writer.append(file := writer.data_file(numbered(3)))
    writer.delete(*deletes(writer, {file: [1]}))
    assert ids(writer.table.scan(snapshot_id=before.snapshot_id)) == [0, 1, 2]


def test_a_removed_delete_no_longer_applies(writer):
    writer.append(file := writer.data_file(numbered(3)))
    writer.delete(*(old := deletes(writer, {file: [0]})))
    writer.commit("replace", deletes(writer, {file: [2]}), old)
    assert ids(writer.table.scan()) == [0, 1]


def test_deletes_outlive_a_change_of_spec(writer):
    writer.append(old := writer.data_file(numbered(3)))
    writer.table.update_spec().add_identity("text").commit()
    writer.append(new := writer.data_file({"id": [10, 11], "text": [None, None]}))
    writer.delete(*deletes(writer, {old: [0]}), *deletes(writer, {new: [1]}))
    assert ids(writer.table.scan()) == [1, 2, 10]


def test_delete_files_of_every_format_overlap_and_repeat(v2, file_format):
    v2.append(file := v2.data_file(numbered(8)))
    v2.delete(v2.position_deletes({file: [0, 1, 1, 5]}, Layout(file_format, 2)))
    v2.delete(v2.position_deletes({file: [5, 7]}, Layout(file_format), referenced_data_file=file.file_path))
    assert ids(v2.table.scan()) == [2, 3, 4, 6]


@pytest.mark.parametrize("keep", [0, 16])
def test_a_delete_file_with_absent_or_truncated_path_bounds_still_applies(v2, keep):
    v2.append(a := v2.data_file(numbered(2)), v2.data_file(numbered(4, 2)))
    prefix = a.file_path[:keep].encode()
    bounds = {"lower_bounds": {2147483546: prefix}, "upper_bounds": {2147483546: prefix + b"~"}}
    v2.delete(replace(v2.position_deletes({a: [0]}), **bounds if keep else dict.fromkeys(bounds)))
    assert ids(v2.table.scan()) == [1, 2, 3]


def test_a_vector_replaces_older_position_delete_files_for_its_data_file_only(create):
    writer = create(schema_of(id="long", text="string"), version=3)
    writer.append(a := writer.data_file(numbered(3)), b := writer.data_file(numbered(13, 10)))
    writer.delete(writer.position_deletes({a: [0], b: [0]}))
    writer.delete(*writer.deletion_vectors({a: [1]}))
    assert ids(writer.table.scan()) == [0, 2, 11, 12]


def test_vectors_apply_to_tasks_from_pyicebergs_own_plan_which_lack_their_offsets(create):
    writer = create(schema_of(id="long", text="string"), version=3)
    writer.append(a := writer.data_file(numbered(3)), b := writer.data_file(numbered(13, 10)))
    writer.delete(*writer.deletion_vectors({a: [0], b: [2]}))
    scan = writer.table.scan()
    found = read_tasks(TaskReader.for_scan(scan), plan_scan_tasks(scan.plan_files()))
    assert sorted(row["id"] for row in found) == [1, 2, 10, 11]
