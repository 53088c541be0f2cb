"""The code in the manual runs, and the manual names what the package exports."""

import re
import shlex
import subprocess
import sys

import pytest

import pyiceberg_planutil
from pyiceberg_planutil import StreamingOffset
from pyiceberg_planutil.cli import main
from tests.support.manual import ROOT, code_in, sample_table

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
ELSEWHERE = ("engines", "conformance")  # These need a cluster or Spark.


@pytest.mark.parametrize("page", [p for p in PAGES if code_in(p) and p.stem not in ELSEWHERE], ids=lambda p: p.name)
def test_the_code_runs(page, create, tmp_path, monkeypatch):
    table = sample_table(create)
    initial_offset = tmp_path / "spark-checkpoint/sources/0/offsets/0"
    initial_offset.parent.mkdir(parents=True)
    initial_offset.write_text(StreamingOffset(table.metadata.current_snapshot_id, 0).to_json())
    monkeypatch.chdir(tmp_path)

    names = {"table": table}
    for block in code_in(page):
        exec(compile(block, page, "exec"), names)
    assert names.keys() & set(pyiceberg_planutil.__all__)


def test_the_commands_run(create, catalog, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample_table(create)
    text = (ROOT / "docs/cli.md").read_text(encoding="utf-8").partition("## `planutil plan`")[2]
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^(?:\$ )?planutil (.*)", text, re.MULTILINE)]
    assert {command[0] for command in commands} == {"plan", "tail", "status", "compact"}
    for command in commands:
        once = ["--once"] if command[0] == "tail" else []
        assert main([*command, *once, "--catalog", catalog.name, "--uri", catalog.properties["uri"]]) == 0
        assert capsys.readouterr().out


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in pyiceberg_planutil.__all__ if f"`{name}" not in reference] == []


def test_the_word_count_example_counts():
    output = subprocess.check_output([sys.executable, ROOT / "examples/word_count.py", "0.2"], text=True)
    assert re.findall(r"batch (\d): \d+00 new lines", output) == ["0", "1", "2", "3"]
