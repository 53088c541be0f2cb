import json
import random

import pyarrow as pa
import pytest
from pyiceberg.table import FileScanTask

from pyiceberg_planutil import UnsupportedError, plan_scan, plan_scan_tasks
from testbed.tables import ContentFile, Layout, schema_of

TARGET = "read.split.target-size"


def ids(plan):
    return sorted(plan.to_arrow()["id"].to_pylist())


def file_tasks(plan):
    return [split.task for task in plan.tasks for split in task.splits]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_plan_scan_gives_the_tasks_of_the_pure_functions(create, version):
    writer, rng = create(schema_of(id="long"), version=version), random.Random(version)
    for commit in range(4):
        sizes = [rng.randrange(1, 300) for _ in range(20)]
        offsets = [rng.choice([None, [4], list(range(4, size, 70))]) for size in sizes]
        writer.append(*(ContentFile(f"{commit}-{n}", 9, sizes[n], split_offsets=offsets[n]) for n in range(20)))
    scan, settings = writer.table.scan(), {"split_size": 128, "lookback": 3, "open_file_cost": 10}
    assert list(plan_scan(scan, **settings).tasks) == plan_scan_tasks(scan.plan_files(), **settings)


def test_a_splits_task_is_pyicebergs(create):
    writer = create(schema_of(id="long", day="date"), partition_by=["day"])
    writer.append(file := writer.data_file({"id": [1, 2], "day": [19000, 19000]}))
    writer.delete(writer.position_deletes({file: [0]}))
    [ours], [theirs] = file_tasks(plan_scan(writer.table.scan())), writer.table.scan().plan_files()
    assert type(ours) is FileScanTask
    assert ours == theirs
    for name in (
        "content",
        "file_format",
        "partition",
        "record_count",
        "file_size_in_bytes",
        "split_offsets",
        "spec_id",
    ):
        assert getattr(ours.file, name) == getattr(theirs.file, name)


def test_a_setting_comes_from_the_argument_then_the_options_then_the_table(create):
    table = create(schema_of(id="long"), properties={TARGET: "3 KiB", "read.split.planning-lookback": "7"}).table

    def setting(name, options=None, **arguments):
        found = plan_scan(table.scan(options=options or {}), **arguments).report.settings[name]
        return found.value, found.origin

    assert setting("split_size", {TARGET: "2048"}, split_size=1024) == (1024, "argument")
    assert (
        setting("split_size", {TARGET: "2048"}) == setting("split_size", {"split-size": "2k"}) == (2048, "scan option")
    )
    assert setting("split_size") == (3072, "table property")
    assert setting("lookback") == (7, "table property")
    assert setting("open_file_cost") == (4 * 2**20, "default")
    assert setting("open_file_cost", open_file_cost=0) == (0, "argument")


@pytest.mark.parametrize(
    ("name", "value"),
    [(TARGET, "big"), (TARGET, "0"), ("read.split.planning-lookback", "1.5"), ("read.split.open-file-cost", "-1")],
)
def test_a_malformed_table_property_is_named(create, name, value):
    table = create(schema_of(id="long"), properties={name: value}).table
    with pytest.raises(ValueError, match=f"The table property {name} must be .*{value}"):
        plan_scan(table.scan())


@pytest.mark.parametrize(
    ("scan", "settings", "message"),
    [
        ({"selected_fields": ("nope",)}, {}, "nope"),
        ({"selected_fields": ("*", "nope")}, {}, "nope"),
        ({"row_filter": "nope = 1"}, {}, "nope"),
        ({"row_filter": "ID = 1"}, {}, "ID"),
        ({"row_filter": "id like '1%'"}, {}, "prefix filter needs a string"),
        ({"snapshot_id": 5}, {}, "Snapshot not found: 5"),
        ({"limit": -1}, {}, "limit must be at least 0: -1"),
        ({}, {"parallelism": 0}, "parallelism must be at least 1: 0"),
        ({}, {"weigh": "rows"}, "weigh must be 'file' or 'projected': 'rows'"),
    ],
)
def test_bad_arguments_raise_at_the_call_even_on_an_empty_table(writer, scan, settings, message):
    with pytest.raises(ValueError, match=message):
        plan_scan(writer.table.scan(**scan), **settings)


def test_equal_must_be_a_bool(writer):
    with pytest.raises(TypeError, match="equal must be True or False: 'no'"):
        plan_scan(writer.table.scan()).shard(0, 2, equal="no")


def test_a_table_is_not_a_scan(writer):
    with pytest.raises(TypeError, match=r"table\.scan\(\), got Table"):
        plan_scan(writer.table)


def test_a_limit_stops_planning_once_enough_rows_are_sure(writer):
    writer.append(*({"id": [2 * n, 2 * n + 1]} for n in range(10)))
    assert len(file_tasks(plan_scan(writer.table.scan(limit=3)))) == 2
    assert ids(plan_scan(writer.table.scan("id != 0 and id != 2", limit=3))) == [1, 3, 4]


def test_an_incremental_scan_reads_only_what_appends_added(writer):
    files = [writer.data_file({"id": [number]}) for number in range(5)]
    first = writer.append(files[0])
    writer.append(files[1], manifests=[files[:2]])
    writer.commit("overwrite", [files[2]], [files[1]])
    last = writer.append(files[3])
    writer.append(files[4])
    scan = writer.table.incremental_append_scan
    between = scan(from_snapshot_id_exclusive=first.snapshot_id, to_snapshot_id_inclusive=last.snapshot_id)
    assert ids(plan_scan(between)) == sorted(between.to_arrow()["id"].to_pylist()) == [1, 3]
    assert ids(plan_scan(scan())) == [0, 1, 3, 4]
    assert ids(plan_scan(scan(row_filter="id > 0").from_snapshot_id_inclusive(first.snapshot_id))) == [1, 3, 4]
    with pytest.raises(ValueError, match="not a parent ancestor"):
        plan_scan(scan(from_snapshot_id_exclusive=12345))


def test_equality_deletes_attach_only_where_their_keys_can_be(writer):
    writer.append({"id": [1, 5]}, {"id": [10, 15]}, {"id": [20, None]})
    writer.delete(writer.equality_deletes({"id": [12, 13]}), writer.equality_deletes({"id": [None]}))
    assert [len(task.delete_files) for task in file_tasks(plan_scan(writer.table.scan()))] == [0, 1, 1]


def test_a_second_plan_reads_only_the_new_manifest(writer):
    writer.append({"id": [1]})
    plan_scan(writer.table.scan())
    [old] = writer.table.current_snapshot().manifests(writer.table.io)
    writer.append({"id": [2]})
    writer.table.io.delete(old.manifest_path)
    assert ids(plan_scan(writer.table.scan())) == [1, 2]


def test_an_unknown_file_format_is_refused_by_name(writer):
    writer.append(ContentFile("a.lance", 1, 1, "LANCE"))
    with pytest.raises(UnsupportedError, match=r"LANCE is not supported: a\.lance"):
        plan_scan(writer.table.scan())


def test_a_narrowed_plan_keeps_its_tasks_and_counts_its_own_rows(writer):
    writer.append({"id": range(10), "text": list("abcdefghij")})
    plan = plan_scan(writer.table.scan())
    narrow = plan.narrow("id >= 6", ["text"], limit=3)
    assert narrow.tasks == plan.tasks
    assert narrow.to_arrow().to_pydict() == {"text": ["g", "h", "i"]}
    assert (plan.known_count(), narrow.known_count(), narrow.count()) == (10, None, 3)
    with pytest.raises(ValueError, match="after a limit"):
        narrow.narrow("id = 7")


def test_the_report_counts_what_planning_saw(create):
    writer = create(schema_of(id="long", kind="string"), partition_by=["kind"], version=3, name="events")
    writer.append({"id": [1], "kind": ["other"]})
    files = [
        writer.data_file({"id": range(low, low + 4), "kind": ["a"] * 4}, Layout(group_rows=2)) for low in (0, 4, 8)
    ]
    writer.append(*files)
    deletes = [*writer.deletion_vectors({files[1]: [0]}), writer.position_deletes({files[2]: [0]})]
    deletes.append(writer.equality_deletes({"id": [6, 9]}, like=files[0]))
    snapshot = writer.delete(*deletes)

    plan = plan_scan(writer.table.scan("kind = 'a' and id >= 4"), split_size=1)
    report = json.loads(json.dumps(plan.report.to_dict()))
    expected = {
        "table_name": "db.events",
        "snapshot_id": snapshot.snapshot_id,
        "total_data_manifests": 2,
        "skipped_data_manifests": 1,
        "scanned_delete_manifests": 1,
        "total_data_files": 4,
        "skipped_data_files": 1,
        "result_data_files": 2,
        "result_delete_files": 3,
        "dvs": 1,
        "positional_delete_files": 1,
        "equality_delete_files": 1,
        "total_file_size_in_bytes": sum(file.file_size_in_bytes for file in files[1:]),
        "total_records": 8,
        "splits": 4,
        "tasks": 4,
    }
    assert {name: report[name] for name in expected} == expected
    assert report["task_weights"]["max"] == max(task.weight for task in plan.tasks)
    assert repr(plan) == f"ScanPlan(tasks=4, splits=4, snapshot_id={snapshot.snapshot_id})"


def test_one_dictionary_column_can_be_named_alone(writer):
    writer.append({"id": [1], "text": ["a"]})
    plan = plan_scan(writer.table.scan())
    assert plan.to_arrow("text").schema.types == [pa.int64(), pa.dictionary(pa.int32(), pa.large_string())]
    assert plan.to_arrow_batch_reader("text").read_all() == plan.to_arrow(["text"])
    with pytest.raises(ValueError, match=r"dictionary_columns must name selected columns \(id, text\): 'txt'"):
        plan.to_arrow(["txt"])
