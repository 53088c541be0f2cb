"""`plan.explain()`: its figures, its findings and its renderings."""

import io
import re
import subprocess
import sys
from dataclasses import replace
from datetime import date
from functools import partial, reduce
from xml.etree import ElementTree

import pytest
from pyiceberg import expressions as ex
from pyiceberg.expressions import parser
from rich.console import Console

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, plan_changes, plan_scan
from pyiceberg_planutil.display.filters import describe_filter
from testbed.tables import ContentFile, schema_of

MIB = 2**20


def phantom(name, mib, groups=1, **recorded):
    """A file that exists only in a manifest."""
    size = int(mib * MIB)
    return ContentFile(f"/data/{name}.parquet", 1000, size, split_offsets=range(0, size, size // groups), **recorded)


def phantoms(count, mib, **recorded):
    return [phantom(number, mib, **recorded) for number in range(count)]


def explain(writer, *scan, workers=None, **settings):
    return plan_scan(writer.table.scan(*scan), **settings).explain(workers)


def titles(explanation):
    return [finding.title for finding in explanation.findings]


def figures(explanation):
    """The text with no bars, and single spaces."""
    return " ".join(re.sub("[■#]", "", str(explanation)).split())


def html_text(explanation):
    root = ElementTree.fromstring(explanation._repr_html_())
    assert {element.tag for element in root.iter()} == {"div"}
    return " ".join(root.itertext())


@pytest.fixture
def by_day(create):
    """Three commits, one for each day, of four files with ids 0 to 3."""
    writer = create(schema_of(id="long", day="int"), partition_by=["day"])
    for day in range(3):
        writer.append(*({"id": [number], "day": [day]} for number in range(4)))
    return writer


def test_the_funnel_counts_each_step(by_day):
    text = figures(explain(by_day, "day >= 1 and id = 3"))
    assert "Filter day >= 1 AND id = 3" in text
    assert "2 of 3 manifests opened Before pruning 12 files After manifest pruning 8 files" in text
    assert "After file pruning 2 files" in text


def test_a_shard_does_not_pass_other_shards_files_off_as_pruned(by_day):
    plan = plan_scan(by_day.table.scan("day >= 1"), split_size=1)
    assert "After file pruning 8 files In this shard 4 files" in figures(plan.shard(0, 2).explain())
    assert "After file pruning 8 files In this shard 2 files" in figures(plan.shard(0, 2).shard(1, 2).explain())
    assert "In this shard 0 files There is nothing to read." in figures(plan.shard(9, 10).explain())


def test_a_limit_is_not_taken_for_pruning(by_day):
    text = figures(plan_scan(by_day.table.scan(limit=2)).explain())
    assert "Limit 2 rows" in text
    assert "Before pruning 12 files After filter and limit 2 files" in text


def test_a_micro_batch_speaks_of_its_own_files(by_day):
    with MicroBatchPlanner(by_day.table, row_filter="id = 0", start="earliest") as planner:
        text = figures(next(planner.batches(ReadLimit(max_files=6))).plan.explain())
    assert "Before pruning 6 files" in text
    assert "After file pruning 2 files" in text


def test_an_empty_table(writer):
    explanation = explain(writer, "id = 1")
    assert "0 tasks Snapshot none" in figures(explanation)
    assert html_text(explanation).endswith("There is nothing to read.")
    assert explanation.findings == ()


def test_the_histogram_has_every_task_once(writer):
    writer.append(phantom("a", 128), phantom("b", 120), phantom("c", 80), phantom("d", 150))
    bins = "64 MiB to 80 MiB 1 task 80 MiB to 112 MiB 0 tasks 112 MiB to 128 MiB 2 tasks 128 MiB to 150 MiB 1 task"
    assert f"heaviest 150 MiB {bins} Worker" in figures(explain(writer))


def test_balance_beside_whole_files(writer):
    writer.append(phantom("large", 1024, groups=8))
    text = figures(explain(writer))
    assert "of 8 workers Whole files (1) 1 GiB in 1 file, workers 12% busy" in text
    assert "These tasks (8) 128 MiB in 1 file, workers 100% busy" in text
    assert "of 2 workers" in figures(explain(writer, parallelism=2))
    assert "These tasks (8) 256 MiB" in figures(explain(writer, workers=4))


def test_small_row_groups_do_not_tilt_the_balance(writer):
    writer.append(phantom("fine", 16, groups=16))
    assert "(1) 16 MiB in 1 file, workers 100% busy These tasks (1) 16 MiB" in figures(explain(writer, workers=1))


def test_the_busiest_worker_is_shown_with_the_bytes_that_it_reads(writer):
    writer.append(*phantoms(64, 1 / 64))
    assert "These tasks (2) 1 MiB in 64 files" in figures(explain(writer, workers=1))


@pytest.mark.parametrize("settings", [{"workers": 4}, {"parallelism": 4}])
def test_parallelism_is_no_remedy_for_one_stripe(writer, settings):
    writer.append(phantom("lump", 48, file_format="ORC"))
    explanation = explain(writer, **settings)
    [finding] = explanation.findings
    assert "busy 25% of the time. One worker must read a stripe of 48 MiB" in finding.evidence
    assert finding.remedy.startswith(f"Set the table property write.orc.stripe-size-bytes to {12 * MIB} ")
    assert "Straggler One task takes 4.0 times the share of each of 4 workers." in figures(explanation)


def test_one_row_group_among_small_files_is_named_until_parallelism_cuts_it(writer):
    writer.append(replace(phantom("lump", 27), record_count=10**6), *phantoms(30, 0.1))
    assert "It reads 27 MiB of lump.parquet." in figures(explain(writer))
    assert "These tasks (2) 29.5 MiB in 26 files, workers 13% busy" in figures(explain(writer))
    [finding] = explain(writer, workers=8).findings
    assert finding.remedy == "Plan with parallelism set to 8."
    assert titles(explain(writer, parallelism=8)) == []
    assert "Straggler" not in figures(explain(writer, parallelism=8))


def test_the_balance_counts_rows_as_well_as_bytes(writer):
    writer.append(replace(phantom("dense", 100), record_count=10**9), phantom("plain", 100))
    assert "These tasks (2) 100 MiB in 1 file, workers 51% busy" in figures(explain(writer, workers=2))


def test_workers_must_be_positive(writer):
    with pytest.raises(ValueError, match="workers must be at least 1: 0"):
        explain(writer, workers=0)


def test_a_healthy_table_has_no_finding(writer):
    writer.append(*phantoms(120, 256, groups=2), phantom("small", 1))
    assert figures(explain(writer, workers=16)).endswith("No fault found in the table's layout.")


def test_many_small_files(writer):
    writer.append(*phantoms(120, 0.5), phantom("large", 100))
    [finding] = explain(writer).findings
    assert finding.evidence.startswith("120 of 121 files are under 4 MiB (their median is 512 KiB)")


def test_many_small_manifests(writer):
    for file in phantoms(100, 100):
        writer.append(file)
    [finding] = explain(writer).findings
    assert finding.evidence == "Planning opened 100 manifests, with about 1 file in each."


def test_deletes_piling_up(writer):
    writer.append(file := writer.data_file({"id": range(9)}))
    writer.delete(*(writer.position_deletes({file: [position]}) for position in range(4)))
    assert titles(explain(writer)) == []
    writer.delete(writer.equality_deletes({"id": [8]}))
    assert titles(explain(writer)) == ["Deletes are piling up"]
    assert "Deletes 4 position delete files, 1 equality delete file" in figures(explain(writer))


def test_a_file_that_cannot_be_split(writer):
    writer.append(phantom("lump", 1024), phantom("fine", 1024, groups=8))
    [finding] = explain(writer, workers=8).findings
    assert finding.title == "1 file cannot be split to 128 MiB"
    assert "row group of 1 GiB in lump.parquet" in finding.evidence


def test_idle_workers_and_their_remedy(writer):
    writer.append(phantom("one", 256, groups=16))
    assert titles(explain(writer)) == []
    assert titles(explain(writer, workers=16)) == ["Workers would stand idle"]
    assert titles(explain(writer, workers=16, parallelism=16)) == []


def test_a_filter_that_pruned_nothing(create):
    writer = create(schema_of(id="long", day="int"), partition_by=["day"])
    writer.append({"id": [0, 100] * 10, "day": [day // 2 for day in range(20)]})
    [finding] = explain(writer, "id = 50").findings
    assert "partition column (day), or sort the table by id" in finding.remedy
    assert titles(explain(writer, "id >= 0")) == []  # every row matches
    assert titles(plan_scan(writer.table.scan()).narrow("id = 50").explain()) == []  # it had no chance to prune


@pytest.mark.parametrize("settings", [{}, {"parallelism": 8}])
def test_compared_files_are_not_taken_for_row_groups(writer, settings):
    first = writer.append(old := phantom("old", 1024, groups=16))
    writer.commit("overwrite", [phantom("new", 1024, groups=16)], [old])
    plan = partial(plan_changes, writer.table, from_snapshot_id_exclusive=first.snapshot_id, **settings)
    [finding] = plan().explain(8).findings
    assert finding.evidence.startswith("One worker must compare 2 files (2 GiB)")
    assert "carry_overs=True need not compare them. But it gives more rows" in finding.remedy
    assert titles(plan(carry_overs=True).explain(8)) == []


@pytest.mark.parametrize(
    ("files", "title"),
    [
        ([phantom("lump", 1024)], "1 file cannot be split to 128 MiB"),
        ([phantom("lump", 48, file_format="ORC")], "Workers would stand idle"),
        (phantoms(100, 100), "Many small manifests"),
        (phantoms(256, 0.5), "Many small files"),
    ],
)
def test_a_plan_of_changes_is_not_told_to_rewrite_the_table(writer, files, title):
    writer.commit("append", files, manifests=[[file] for file in files])
    findings = plan_changes(writer.table).explain(2).findings
    assert findings[0].title == title
    for finding in findings:
        assert "only later commits" in finding.remedy
        assert not re.search("compact|rewrite|merge", finding.remedy)


def test_a_plan_of_changes_is_not_told_to_sort_or_to_fold_deletes(writer):
    writer.append(*({"id": [0, 100]} for _ in range(10)))
    writer.delete(*(writer.equality_deletes({"id": [key]}) for key in range(5)))
    assert titles(explain(writer, "id = 50")) == ["The filter pruned nothing", "Deletes are piling up"]
    assert titles(plan_changes(writer.table, row_filter="id = 50").explain()) == []


def test_users_text_stays_text(create):
    name = "<b>[red]x[/oops]:smile:&\x1b[2J\n\u202e"
    shown = r"<b>[red]x[/oops]:smile:&\x1b[2J\n\u202e"
    writer = create(schema_of(**{name: "string"}), name="<i>[bold]\x07")
    writer.append(phantom("<img>[link=x]\x1b", 1024))
    explanation = explain(writer, ex.NotEqualTo(name, "</div>\x9b"))
    console = Console(file=io.StringIO(), width=100)
    console.print(explanation)
    for text in (str(explanation), console.file.getvalue(), html_text(explanation)):
        assert text.replace("\n", "").isprintable()
        for part in (rf"{shown} != '</div>\x9b'", r"db.<i>[bold]\x07", r"<img>[link=x]\x1b.parquet"):
            assert part in text


def test_it_prints_nothing_and_its_repr_is_plain(by_day, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    explanation = explain(by_day)
    assert repr(explanation) == str(explanation)
    assert "\x1b" not in repr(explanation)
    assert capsys.readouterr() == ("", "")


def test_it_fits_a_narrow_terminal_without_unicode(by_day, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    monkeypatch.setenv("COLUMNS", "60")
    text = str(explain(by_day, "day = 1"))
    assert text.isascii()
    assert "# 12 files" in text
    assert max(map(len, text.splitlines())) <= 60


def test_planning_does_not_load_the_renderers():
    code = "import sys; from pyiceberg_planutil import plan_scan; print(any('scan.explain' in m for m in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    "text",
    [
        "a = 'it''s' AND (b < 1.5 OR c IS NOT NULL)",
        "a IN (1, 2, 3) AND b != true",
        "a NOT IN ('x', 'y') OR b LIKE 'pre%' OR c IS NAN",
    ],
)
def test_a_filter_reads_as_it_was_typed(text):
    assert describe_filter(parser.parse(text)) == text


def test_literals_that_are_stored_as_numbers_or_bytes():
    both = ex.And(ex.EqualTo("day", date(2025, 1, 31)), ex.EqualTo("key", b"\x00\xff"))
    assert describe_filter(both) == "day = '2025-01-31' AND key = X'00ff'"


@pytest.mark.parametrize(
    ("large", "ending"),
    [
        (ex.In("id", range(10_000)), "4, ... 9,995 more)"),
        (reduce(ex.Or, (ex.EqualTo("id", number) for number in range(2000))), "id = 5 OR ... 1,994 more"),
    ],
)
def test_a_large_filter_is_cut(writer, large, ending):
    assert f"{ending} Columns" in figures(explain(writer, large))
