"""The `planutil` command, in this process where that will do, and in its own for pipes and signals."""

import json
import os
import signal
import subprocess
import sys
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import pyarrow as pa
import pytest
from pyiceberg.types import DoubleType, IntegerType, ListType, MapType, NestedField, StringType, StructType

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, TableCheckpoint, plan_scan
from pyiceberg_planutil.cli import demo, demo_table, main, tail
from pyiceberg_planutil.cli.json_lines import json_lines
from testbed.tables import schema_of
from tests.support.streaming import drain, expire

COMMAND = [sys.executable, "-c", "import sys; from pyiceberg_planutil.cli import main; sys.exit(main())"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def objects(self):
        assert (self.status, self.err) == (0, "")
        return [json.loads(line, parse_constant=pytest.fail) for line in self.out.splitlines()]

    @property
    def ids(self):
        return sorted(row["id"] for row in self.objects)

    @property
    def error(self):
        assert self.status != 0
        [line] = self.err.splitlines()
        return line


@pytest.fixture(autouse=True)
def no_user_configuration(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("PYICEBERG_", "PYTHONUNBUFFERED"))]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def planutil(capsys):
    return lambda *arguments: Result(main(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture
def events(create):
    """`db.events`, with two commits of two rows."""
    writer = create(schema_of(id="long", kind="string"), partition_by=["kind"], name="events")
    writer.append({"id": [1, 2], "kind": ["a", "b"]})
    writer.append({"id": [3, 4], "kind": ["a", "b"]})
    return writer


@pytest.fixture
def where(events, catalog):
    return ["db.events", "--catalog", catalog.name, "--uri", catalog.properties["uri"]]


def test_plan_explains(planutil, where):
    status, out, err = planutil("plan", *where, "-f", "kind = 'a'", "-f", "id > 1", "-c", "id", "--workers", 3)
    assert (status, err) == (0, "")
    for part in ("db.events: 1 task from 1 file", "kind = 'a' AND id > 1", "3 workers"):
        assert part in out


def test_plan_as_json(planutil, where, events):
    [result] = planutil("plan", *where, "--json", "--group-by", "kind", "--columns", " id, ").objects
    plan = plan_scan(events.table.scan(), group_by="kind")
    assert result["report"]["projected_field_names"] == ["id"]
    assert result["report"]["result_data_files"] == 4
    assert [(task["grouping_key"], task["splits"]) for task in result["tasks"]] == [
        (list(task.grouping_key), [{"path": s.path, "start": s.start, "length": s.length} for s in task.splits])
        for task in plan.tasks
    ]


@pytest.mark.parametrize("size", ["64MB", "64 MiB", "67108864", "64m"])
def test_sizes_as_people_type_them(planutil, where, size):
    [result] = planutil("plan", *where, "--json", "--split-size", size).objects
    assert result["report"]["settings"]["split_size"] == {"value": 64 * 2**20, "origin": "argument"}


def test_a_ref_or_a_snapshot(planutil, where, events):
    first = events.table.snapshots()[0].snapshot_id
    events.table.manage_snapshots().create_tag(first, "v1").commit()
    for choice in (["--ref", "v1"], ["--snapshot", first]):
        [result] = planutil("plan", *where, "--json", *choice).objects
        assert (result["report"]["snapshot_id"], result["report"]["result_data_files"]) == (first, 2)


def test_catalog_options_can_come_first(planutil, where):
    assert planutil(*where[1:], "tail", where[0], "--once", "--rows").ids == [1, 2, 3, 4]


def test_the_default_catalog_of_the_configuration_file(events, catalog, tmp_path):
    text = f"default-catalog: {catalog.name}\ncatalog:\n  {catalog.name}:\n    uri: {catalog.properties['uri']}\n"
    (tmp_path / ".pyiceberg.yaml").write_text(text)
    assert subprocess.check_output([*COMMAND, "plan", "db.events"]).startswith(b"db.events: 1 task from 4 files")


def test_a_metadata_file_or_a_folder_with_a_version_hint(planutil, events, tmp_path):
    uri = events.table.metadata_location
    path = Path(uri.removeprefix("file://"))
    assert "version-hint.text" in planutil("plan", path.parent.parent).error
    (path.parent / "version-hint.text").write_text(path.name)
    for name in (uri, path, path.relative_to(tmp_path), path.parent.parent):
        assert planutil("tail", name, "--rows").ids == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("plan", ["--split-size", "lots"], "--split-size must be a size such as"),
        ("plan", ["--lookback", "0"], "--lookback must be at least 1: 0"),
        ("plan", ["--filter", 'kind = "a"'], "take single quotes"),
        ("plan", ["--filter", "id", "=", "1"], "needs quotes"),
        ("plan", ["--filter", "nope = 1"], "nope"),
        ("plan", ["--columns", "no\x1bpe"], r"no\x1bpe"),
        ("plan", ["--ref", "nope"], "--ref must be a branch or tag (main): 'nope'"),
        ("plan", ["--snapshot", "7"], "no snapshot 7"),
        ("plan", ["--snapshot", "7", "--ref", "main"], "not both"),
        ("plan", ["--splitsize", "1"], "--split-size"),
        ("plan", ["--catalog", "other"], "The catalog 'other' has no table 'db.events'"),
        ("plan", ["-p", "novalue"], "KEY=VALUE"),
        ("tail", ["--every", "soon"], "such as 5, 500ms or 2m"),
        ("tail", ["--every", "1", "--once"], "not both"),
        ("tail", ["--start", "yesterday"], "--start must be"),
        ("tail", ["--start", "2024-01-05"], "For UTC, pass --start 2024-01-05T00:00:00Z"),
        (
            "tail",
            ["--start", "start must skip_deletes"],
            "an offset's JSON or a time like 2025-01-31T09:00Z: 'start must skip_",
        ),
        ("tail", ["--max-bytes", "0"], "--max-bytes must be at least 1"),
    ],
)
def test_a_mistake_is_one_line(planutil, where, command, options, message):
    result = planutil(command, *where, *options)
    assert message in result.error
    assert result.out == ""


def test_a_table_that_cannot_be_found(planutil, tmp_path):
    assert "No catalog 'default' is configured" in planutil("plan", "db.events").error
    assert "no such file" in planutil("plan", "v1.metadata.json").error
    (tmp_path / "v1.metadata.json").write_text("{")
    assert "not valid Iceberg table metadata (Invalid JSON" in planutil("plan", "v1.metadata.json").error


@pytest.mark.parametrize("uri", ["odd://me:hunter2@db/x", "odd://me:pa@hunter2@db/x", "odd://db/x?password=hunter2"])
def test_no_password_in_an_error_or_its_traceback(planutil, uri):
    assert "odd://" in planutil("plan", "db.events", "--uri", uri).error
    for options in (["--uri", uri], ["--uri", uri, "--verbose"], [uri]):
        assert "hunter2" not in planutil("plan", "db.events", *options).err


def test_tail_prints_a_line_a_batch(planutil, where, events):
    first, second = planutil("tail", *where, "--once", "--start", "earliest", "--max-files", 3).out.splitlines()
    assert first.startswith("batch 0: 3 files, 3 rows, ")
    assert first.endswith("1 file behind")
    assert second.endswith(f"snapshot {events.table.current_snapshot().snapshot_id}, up to date")


def test_tail_prints_its_lines_as_json(planutil, where, events):
    first, last = planutil("tail", *where, "--once", "--json", "--start", "earliest", "--max-files", 3).objects
    assert (first["batch_id"], first["files"], first["rows"], first["behind"]["files"]) == (0, 3, 3, 1)
    assert first["end"] == last["start"]
    assert last["behind"] == {"snapshots": 0, "files": 0, "seconds": 0}


def stored(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_looking_at_a_checkpoint_leaves_its_consumer_running(planutil, where, events):
    batches = MicroBatchPlanner(events.table, start="earliest").batches(ReadLimit(max_files=1), checkpoint="progress")
    next(batches).commit()
    pending = next(batches)
    before = stored("progress")

    lines = planutil("tail", *where, "--once", "--json", "--checkpoint", "progress").objects
    assert [(line["batch_id"], line["files"]) for line in lines] == [(1, 1), (2, 2)]
    [status] = planutil("status", *where, "--checkpoint", "progress", "--json").objects
    assert (status["stream_id"], status["next_batch_id"], status["uncommitted_batches"]) == (pending.stream_id, 1, 1)
    assert status["offset"] == json.loads(pending.start.to_json())
    assert (status["behind"]["snapshots"], status["behind"]["files"], status["error"]) == (1, 3, None)
    assert "1 snapshot, 3 files" in planutil("status", *where, "--checkpoint", "progress").out

    assert stored("progress") == before
    pending.commit()
    assert len(drain(batches)) == 2
    assert "up to date" in planutil("status", *where, "--checkpoint", "progress").out


def test_looking_creates_no_checkpoint(planutil, where):
    assert planutil("tail", *where, "--once", "--checkpoint", "progress").out.startswith("batch 0: 4 files")
    assert "There is no checkpoint" in planutil("status", *where, "--checkpoint", "progress").error
    assert not Path("progress").exists()


def test_the_status_of_a_stream_that_has_lost_its_place(planutil, where, events):
    assert planutil("tail", *where, "--once", "--rows", "--changes", "--checkpoint", "progress").status == 0
    events.append({"id": [5], "kind": ["a"]})
    events.append({"id": [6], "kind": ["a"]})
    expire(events, *events.table.snapshots()[:2])
    [status] = planutil("status", *where, "--checkpoint", "progress", "--json").objects
    assert (status["changes"], status["behind"]["snapshots"], status["behind"]["files"]) == (True, 2, 2)

    expire(events, events.table.snapshots()[0])
    result = planutil("status", *where, "--checkpoint", "progress", "--json")
    status = json.loads(result.out)
    assert (status["next_batch_id"], status["behind"]) == (1, None)
    assert "has expired" in result.error
    assert "has expired" in status["error"]


def test_the_status_of_a_stream_whose_branch_is_gone(planutil, where, events):
    events.append({"id": [5], "kind": ["a"]}, branch="audit")
    drain(MicroBatchPlanner(events.table, branch="audit").batches(checkpoint="progress"))
    events.table.manage_snapshots().remove_branch("audit").commit()
    result = planutil("status", *where, "--checkpoint", "progress", "--json")
    assert json.loads(result.out)["next_batch_id"] == 1
    assert "the branch 'audit', which the table no longer has" in result.error


def test_the_status_of_a_checkpoint_in_a_table(planutil, where, events, create):
    sink = create(events.table.schema(), name="sink").table
    drain(MicroBatchPlanner(events.table).batches(checkpoint=TableCheckpoint(sink, "copy")))
    events.append({"id": [5], "kind": ["a"]})
    [status] = planutil("status", *where, "--sink", "db.sink", "--checkpoint", "copy", "--json").objects
    assert (status["stream_id"], status["next_batch_id"], status["behind"]["files"]) == ("copy", 1, 1)
    assert (
        "no checkpoint named 'other'" in planutil("status", *where, "--sink", "db.sink", "--checkpoint", "other").error
    )


def test_the_status_of_another_tables_checkpoint(planutil, where, writer):
    drain(MicroBatchPlanner(writer.table).batches(checkpoint="progress"))
    assert "belongs to the table with UUID" in planutil("status", *where, "--checkpoint", "progress").error


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("earlier", ["", '{"id":0}\n', '{"id":'])
def test_rows_that_are_appended_to_a_file_start_on_a_line_of_their_own(where, monkeypatch, earlier):
    Path("rows").write_text(earlier)
    with Path("rows").open("a") as output, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        assert main(["tail", *where, "--once", "--rows", "-f", "id = 3", "-c", "id"]) == 0
    *others, last = Path("rows").read_text().splitlines()
    assert (others, json.loads(last)) == (earlier.splitlines(), {"id": 3})


def test_tail_filters_and_selects(planutil, where):
    assert planutil("tail", *where, "--once", "--rows", "-f", "id = 3", "-c", "kind").objects == [{"kind": "a"}]


def test_tail_follows_a_branch(planutil, where, events):
    events.append({"id": [5], "kind": ["a"]}, branch="audit")
    assert 5 in planutil("tail", *where, "--once", "--rows", "--branch", "audit").ids
    assert 5 not in planutil("tail", *where, "--once", "--rows").ids


def test_tail_follows_changes_and_new_columns(planutil, where, events):
    command = "tail", *where, "--once", "--rows", "--checkpoint", "progress"
    assert planutil(*command, "--changes").ids == [1, 2, 3, 4]
    events.delete(events.equality_deletes({"id": [1]}))
    events.table.update_schema().add_column("later", StringType()).commit()
    assert "with --changes" in planutil(*command).error
    [row] = planutil(*command, "--changes", "--follow-schema").objects
    assert (row["id"], row["_change_type"], "later" in row) == (1, "DELETE", False)


def test_tail_resumes_and_names_the_option_that_skips(planutil, where, events):
    command = "tail", *where, "--once", "--rows", "--checkpoint", "progress"
    assert planutil(*command).ids == [1, 2, 3, 4]
    events.delete(events.equality_deletes({"id": [1]}))
    events.append({"id": [5], "kind": ["a"]})
    assert "--skip-deletes" in planutil(*command).error
    assert "--changes and --start '{" in planutil(*command).error
    assert planutil(*command, "--skip-deletes").ids == [5]
    assert planutil(*command).ids == []


def test_a_batch_that_was_not_flushed_comes_again(planutil, where, monkeypatch):
    def full_disk():
        raise OSError("No space left on device")

    command = "tail", *where, "--once", "--rows", "--checkpoint", "progress"
    with monkeypatch.context() as patch:
        patch.setattr(tail, "flush", full_disk)
        assert "No space left" in planutil(*command).error
    assert planutil(*command).ids == [1, 2, 3, 4]


def test_a_closed_pipe_ends_quietly_and_commits_nothing(planutil, where):
    command = ["tail", *where, "--once", "--rows", "--checkpoint", "progress"]
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as closed:
        ended = subprocess.run([*COMMAND, *command], stdout=closed, stderr=subprocess.PIPE, check=False)
    assert (ended.returncode, ended.stderr) == (1, b"")
    assert planutil(*command).ids == [1, 2, 3, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_one_line(where):
    with Path("/dev/full").open("wb") as full:
        ended = subprocess.run([*COMMAND, "tail", *where, "--once"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert "No space left" in Result(ended.returncode, "", ended.stderr).error


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_tail_follows_until_ctrl_c(where, events):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit deafness to it

    command = [*COMMAND, "tail", *where, "--rows", "--every", "100ms", "-f", "id >= 4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=hear_ctrl_c) as process:
        try:
            assert json.loads(process.stdout.readline())["id"] == 4
            events.append({"id": [5], "kind": ["a"]})
            assert json.loads(process.stdout.readline())["id"] == 5
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read().strip(), process.wait()) == (b"", 130)


def test_rows_of_every_type_are_valid_json(planutil, create):
    key = UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
    moment = datetime(2025, 1, 31, 9, 0, 0, 5)
    nanos = StructType(NestedField(101, "at", "timestamp_ns"))
    cases = [
        ("boolean", True, True),
        ("long", 2**63 - 1, 2**63 - 1),
        ("float", 0.1, 0.1),
        ("double", float("nan"), "NaN"),
        ("double", float("-inf"), "-Infinity"),
        ("decimal(38, 10)", Decimal("1E-10"), "0.0000000001"),
        ("string", "é\n\u2028\x1b", "é\n\u2028\x1b"),
        ("binary", b"\x00\xff", "00ff"),
        ("fixed[2]", b"ab", "6162"),
        ("uuid", key.bytes, str(key)),
        ("date", date(1, 2, 3), "0001-02-03"),
        ("time", time(1, 2, 3, 4), "01:02:03.000004"),
        ("timestamp", moment, "2025-01-31T09:00:00.000005"),
        ("timestamptz", moment, "2025-01-31T09:00:00.000005+00:00"),
        ("timestamptz_ns", -1, "1969-12-31T23:59:59.999999999+00:00"),
        ("unknown", None, None),
        (ListType(100, nanos, False), [{"at": 1}, None], [{"at": "1970-01-01T00:00:00.000000001"}, None]),
        (MapType(102, StringType(), 103, DoubleType(), False), {"a": float("inf")}, {"a": "Infinity"}),
        (MapType(104, IntegerType(), 105, StringType(), False), {1: None}, [{"key": 1, "value": None}]),
    ]
    kinds, values, expected = ({f"c{n}": item for n, item in enumerate(side)} for side in zip(*cases, strict=True))
    writer = create(schema_of(**kinds), version=3)
    writer.append({name: [value, None] for name, value in values.items()})
    assert planutil("tail", writer.table.metadata_location, "--rows").objects == [expected, dict.fromkeys(expected)]


@pytest.mark.parametrize(
    "values",
    [
        [1.0, -0.0, 1e15, 1e22, 5e-324, 0.1 + 0.2, None],
        ["", '"', "\\", "a\nb", "\x7f", "\U0001f600", "null", None],
        [[], None, [None], [[], ["a", None]]],
        [],
    ],
)
def test_json_gives_back_the_same_values(values):
    lines = json_lines(pa.record_batch({'a "name"': values}))
    assert repr([json.loads(line)['a "name"'] for line in lines]) == repr(values)
    assert all(line.isascii() and line.decode().removesuffix("\n").isprintable() for line in lines)


def test_json_of_sliced_batches():
    rows = [{"x": None if n % 3 == 0 else [{"y": [n] * (n % 4)}]} for n in range(9000)]
    assert list(map(json.loads, json_lines(pa.RecordBatch.from_pylist(rows)[7:]))) == rows[7:]


@pytest.fixture
def small_demo(monkeypatch):
    monkeypatch.setattr(demo_table, "_DAYS", [[10], [2000], [10, 10]])


@pytest.mark.usefixtures("small_demo")
def test_the_demo_keeps_a_table_to_try(planutil, tmp_path):
    status, out, err = planutil("demo", "--keep", "kept")
    assert (status, err) == (0, "")
    assert "All 2,020 rows equal pyiceberg's" in out
    assert "from 4 files" in planutil("plan", "demo.events", "--uri", "sqlite:///kept/catalog.db").out
    assert "new or empty folder" in planutil("demo", "--keep", "kept").error


@pytest.mark.usefixtures("small_demo")
def test_the_demo_fails_if_the_rows_differ(planutil, monkeypatch):
    monkeypatch.setattr(demo, "plan_scan", lambda scan: plan_scan(scan.filter("amount < 50")))
    assert "differ from pyiceberg's 2,020" in planutil("demo").error


def test_the_demo_says_how_to_install_its_extra(planutil, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    assert "pip install 'pyiceberg-planutil[demo]'" in planutil("demo").error


@pytest.mark.parametrize("command", [[], ["plan"], ["tail"], ["demo"]])
def test_help(planutil, command):
    status, out, _ = planutil(*command, "-h")
    assert status == 0
    assert out.startswith(" ".join(["Usage: planutil", *command]))


def test_a_mistyped_sqlite_uri_creates_no_database(planutil, tmp_path):
    assert "no SQLite database at" in planutil("plan", "db.t", "--uri", f"sqlite:///{tmp_path}/typo.db").error
    assert not (tmp_path / "typo.db").exists()
    (tmp_path / "other.db").touch()
    assert planutil("plan", "db.t", "--uri", f"sqlite:///{tmp_path}/other.db").status == 1
    assert (tmp_path / "other.db").stat().st_size == 0


def test_a_folder_with_no_version_hint_gets_its_newest_metadata_file(planutil, writer):
    for number in range(2):
        writer.append({"id": [number]})
    assert planutil("plan", writer.table.location()).error.endswith(writer.table.metadata_location)
