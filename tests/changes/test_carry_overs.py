"""Carry-overs are left out whatever the types, the order and the number of the rows."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyiceberg.schema import Schema

from pyiceberg_planutil.changes import counting
from pyiceberg_planutil.changes.alignment import RemovedFiles, aligned
from pyiceberg_planutil.changes.carry_overs import without_carry_overs
from pyiceberg_planutil.changes.comparison import Equality
from pyiceberg_planutil.reader import batches
from testbed.tables import Layout, schema_of
from tests.evolving import model
from tests.evolving.test_evolving_table import SCHEMA
from tests.support.changes import last_commit, listed
from tests.support.samples import ALL, NAMES, WIDE, arrow_values


@pytest.fixture(params=["in memory", "on disk"])
def memory(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(counting, "MEMORY_BYTES", 5000)
        monkeypatch.setattr(batches, "JOINED_BYTES", 1)


def changes_of(deleted, inserted, removed=(), equality=Equality()):  # noqa: B008
    """`removed` are files, each a list of batches."""

    def read(files):
        return (batch for file in files for batch in file)

    waiting = RemovedFiles(removed, read, lambda files: [file[0] for file in files], equality)
    chunks = aligned(read([deleted]), waiting, read([inserted]), equality)
    return without_carry_overs(chunks, equality)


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
    files = [old[start : start + 60].to_batches(25) for start in rng.sample(range(0, 300, 60), 5)]
    deleted, removed = (old.to_batches(70), []) if seed % 3 else (files[0], files[1:])
    for change_type, rows in changes_of(deleted, new.to_batches(rng.randint(9, 90)), removed):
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
    assert [kind for kind, _ in changes_of([both[:1]], [both[1:]])] == ["DELETE", "INSERT"]


@pytest.mark.parametrize("distinct", [True, False])
def test_memory_does_not_grow_with_the_rows(monkeypatch, distinct):
    monkeypatch.setattr(counting, "MEMORY_BYTES", 2**20)
    monkeypatch.setattr(batches, "JOINED_BYTES", 1)
    monkeypatch.setattr(pa, "cpu_count", lambda: 2)
    baseline, held = pa.total_allocated_bytes(), []

    def side(order, sign):
        for start in order:
            held.append(pa.total_allocated_bytes() - baseline)
            numbers = pa.array(np.arange(start, start + 5000) if distinct else np.full(5000, sign)).cast(pa.string())
            yield pa.record_batch({"text": pc.utf8_lpad(numbers, 100)})

    starts, count = range(0, 200_000, 5000), 0  # 20 MB a side
    for _, rows in changes_of(side(starts, -1), side(starts[:0:-1], 1)):
        count += len(rows)
        held.append(pa.total_allocated_bytes() - baseline - rows.get_total_buffer_size())
    assert count == (5000 if distinct else 395_000)
    assert max(held) < 8 * 2**20


@pytest.mark.usefixtures("memory")
def test_a_row_that_is_left_keeps_an_ignored_column_of_its_own_side():
    values = np.arange(600) % 200
    old = pa.table({"x": np.append(values, range(100)), "side": pa.repeat("DELETE", 700)})
    new = pa.table({"x": np.append(values[::-1], range(100, 200)), "side": pa.repeat("INSERT", 700)})
    changes = changes_of(old.to_batches(50), new.to_batches(50), equality=Equality(ignored_columns=1))
    found = sorted((row["x"], row["side"], change_type) for change_type, rows in changes for row in rows.to_pylist())
    assert found == [(x, *["DELETE" if x < 100 else "INSERT"] * 2) for x in range(200)]


@pytest.mark.parametrize("edit", ["update", "delete", "insert", "halve"])
@pytest.mark.parametrize("key", ["number", "text"])
def test_files_that_a_writer_joins_in_any_order_need_no_temporary_file(create, monkeypatch, edit, key):
    rng, files, count = np.random.default_rng(0), 6, 30_000
    ids = rng.permutation(files * count)  # so that the files' bounds say nothing
    is_hit = ids % (2 if edit == "halve" else 100) == 0

    def rows(numbers):
        return {"id": numbers if key == "number" else pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 8)}

    writer = create(schema_of(id="long" if key == "number" else "string"))
    layout = Layout(group_rows=7000)
    writer.append(*(old := [writer.data_file(rows(part), layout) for part in np.split(ids, files)]))
    order = np.arange(len(ids)).reshape(files, count)[[4, 1, 5, 0, 3, 2]].ravel()
    copied, is_hit = ids[order], is_hit[order]
    if edit == "update":
        copied = np.where(is_hit, copied + len(ids), copied)
    elif edit == "insert":
        copied = np.insert(copied, np.flatnonzero(is_hit), copied[is_hit] + len(ids))
    else:
        copied = copied[~is_hit]
    writer.commit("overwrite", [writer.data_file(rows(part), layout) for part in np.split(copied, [50_000])], old)

    expected = is_hit.sum() * (2 if edit == "update" else 1)
    monkeypatch.setattr(batches, "JOINED_BYTES", 1)
    monkeypatch.setattr(counting, "MEMORY_BYTES", 100 * (expected + 10_000))
    monkeypatch.setattr(counting, "spilling", None)
    assert len(last_commit(writer).to_arrow()) == expected
    if key == "number" and edit != "insert":  # A filter leaves most files with no rows.
        assert last_commit(writer, row_filter="id IN (100, 101)").to_arrow()["id"].to_pylist() == [100]
