"""Carry-overs are left out whatever the types, the order and the number of the rows."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyiceberg.schema import Schema

from pyiceberg_planutil.changes import carry_overs
from pyiceberg_planutil.reader import batches
from testbed.tables import Layout
from tests.evolving import model
from tests.evolving.test_evolving_table import SCHEMA
from tests.support.changes import last_commit, listed
from tests.support.samples import ALL, NAMES, WIDE, arrow_values


@pytest.fixture(params=["in memory", "on disk"])
def memory(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(carry_overs, "MEMORY_BYTES", 5000)
        monkeypatch.setattr(carry_overs, "_BUCKET_BITS", 2)
        monkeypatch.setattr(batches, "JOINED_BYTES", 1)


def texts(rows):
    return Counter(map(repr, rows.to_pylist()))


@pytest.mark.usefixtures("memory")
@pytest.mark.parametrize("seed", range(12))
def test_what_is_left_is_the_difference_of_two_multisets(seed):
    rng = random.Random(seed)
    schema = Schema(*rng.sample(SCHEMA.fields, rng.choice([1, 2, len(SCHEMA.fields)])))
    old = [model.random_value(rng, schema.as_struct(), False) for _ in range(300)]
    edits = [lambda row: [], lambda row: [row, row], lambda row: [model.random_value(rng, schema.as_struct(), False)]]
    edits = rng.choice([edits, edits[:1], edits[2:]])
    new = [kept for row in old for kept in (rng.choice(edits)(row) if rng.random() < 0.1 else [row])]
    if seed % 2:
        rng.shuffle(new)
    old, new = (model.as_arrow(rows, schema) for rows in (old, new))

    found = {"DELETE": Counter(), "INSERT": Counter()}
    for change_type, rows in carry_overs.without_carry_overs(old.to_batches(70), new.to_batches(rng.randint(9, 90))):
        found[change_type] += texts(rows)
    assert found == {"DELETE": texts(old) - texts(new), "INSERT": texts(new) - texts(old)}


@pytest.mark.usefixtures("memory")
def test_a_difference_in_a_column_of_any_type_counts(create):
    def table(raised):
        """Row `n` has the higher value in column `n` if `raised`, and all other values are the lower."""
        columns = {
            NAMES[kind]: arrow_values(kind, [values[raised and row == at] for row in range(len(ALL) + 9)])
            for at, (kind, values) in enumerate(ALL.items())
        }
        return pa.table({"id": range(len(ALL) + 9), **columns})

    writer = create(WIDE, version=3)
    writer.append(old := writer.data_file(table(False), Layout(group_rows=5)))
    writer.commit("overwrite", [writer.data_file(table(True)[::-1])], [old])
    changes = last_commit(writer, selected_fields="id").to_arrow()
    assert listed(changes) == sorted(f"0{sign}{number}" for sign in "+-" for number in range(len(ALL)))


@pytest.mark.parametrize(
    ("old", "new"),
    [(["a", "bc"], ["ab", "c"]), (["-"], [None]), ([], None), ([[1], []], [[], [1]]), ([0.0], [-0.0])],
)
def test_lists_that_look_alike_differ(old, new):
    both = pa.record_batch({"x": [old, new]})
    assert [kind for kind, _ in carry_overs.without_carry_overs([both[:1]], [both[1:]])] == ["DELETE", "INSERT"]


@pytest.mark.parametrize("distinct", [True, False])
def test_memory_does_not_grow_with_the_rows(monkeypatch, distinct):
    monkeypatch.setattr(carry_overs, "MEMORY_BYTES", 2**20)
    monkeypatch.setattr(batches, "JOINED_BYTES", 1)
    baseline, held = pa.total_allocated_bytes(), []

    def side(order, sign):
        for start in order:
            held.append(pa.total_allocated_bytes() - baseline)
            numbers = pa.array(np.arange(start, start + 5000) if distinct else np.full(5000, sign)).cast(pa.string())
            yield pa.record_batch({"text": pc.utf8_lpad(numbers, 100)})

    starts, count = range(0, 200_000, 5000), 0  # 20 MB a side
    for _, rows in carry_overs.without_carry_overs(side(starts, -1), side(starts[:0:-1], 1)):
        count += len(rows)
        held.append(pa.total_allocated_bytes() - baseline - rows.get_total_buffer_size())
    assert count == (5000 if distinct else 395_000)
    assert max(held) < 8 * 2**20
