"""The code in the manual runs, and the manual names what the package exports."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import pyiceberg_planutil
from pyiceberg_planutil import StreamingOffset
from testbed.tables import schema_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_in(p) and p.stem not in ("engines", "conformance")], ids=lambda page: page.name
)
def test_the_code_runs(page, create, tmp_path, monkeypatch):
    """The pages left out need a cluster or Spark, and run with those tests."""
    writer = create(schema_of(id="long", day="int", kind="string", text="string"), partition_by=["day"])
    snapshot = writer.append({"id": [1, 2, 3], "day": [19, 20, 21], "kind": ["click"] * 3, "text": ["a", "b", None]})
    initial_offset = tmp_path / "spark-checkpoint/sources/0/offsets/0"
    initial_offset.parent.mkdir(parents=True)
    initial_offset.write_text(StreamingOffset(snapshot.snapshot_id, 0).to_json())
    monkeypatch.chdir(tmp_path)

    names = {"table": writer.table}
    for block in code_in(page):
        exec(compile(block, page, "exec"), names)
    assert names.keys() & set(pyiceberg_planutil.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in pyiceberg_planutil.__all__ if f"`{name}" not in reference] == []


def test_the_word_count_example_counts():
    output = subprocess.check_output([sys.executable, ROOT / "examples/word_count.py", "0.2"], text=True)
    assert re.findall(r"batch (\d): \d+00 new lines", output) == ["0", "1", "2", "3"]
