"""Running the code in the manual."""

import re
from pathlib import Path

from testbed.tables import schema_of

ROOT = Path(__file__).parents[2]


def code_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def sample_table(create):
    """Give what the manual calls `table`."""
    writer = create(schema_of(id="long", day="int", kind="string", text="string"), partition_by=["day"], name="events")
    writer.append({"id": [1, 2, 3], "day": [19, 20, 21], "kind": ["click"] * 3, "text": ["a", "b", None]})
    return writer.table
