"""Compaction puts rows in the table's sort order."""

import os
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Event, get_ident
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.table.sorting import NullOrder, SortDirection, SortField, SortOrder
from pyiceberg.transforms import IdentityTransform, parse_transform
from pyiceberg.types import NestedField, StructType

from pyiceberg_planutil.compaction import budget, plan_compaction
from pyiceberg_planutil.writing import sorting
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.compaction import data_files, entries, rows_in
from tests.support.values import KINDS, as_array, java_key, transformed, transforms_of
from tests.support.writing import read, served


def sort_by(table, name):
    table.update_sort_order().asc(name, IdentityTransform()).commit()


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=5)
@given(data=st.data(), ascending=st.booleans(), null_order=st.sampled_from(NullOrder))
def test_rows_are_in_javas_order(name, data, ascending, null_order):
    values = data.draw(st.lists(KINDS[name], min_size=6, max_size=12)) + [None] * 2
    transform = data.draw(st.sampled_from(transforms_of(name))) or "identity"
    with TemporaryDirectory() as folder, sqlite_catalog(Path(folder)) as catalog:
        writer = TableWriter.create(catalog, schema_of(id="long", x=name), version=3)
        kind = writer.table.schema().find_type("x")
        writer.append({"id": range(len(values)), "x": as_array(values, kind)})
        with writer.table.update_sort_order() as update:
            (update.asc if ascending else update.desc)("x", parse_transform(transform), null_order)
            update.asc("id", IdentityTransform())

        plan_compaction(served(writer), rewrite_all=True).run()

        [file] = data_files(writer)
        found = rows_in(file)["id"].to_pylist()
    result_type = parse_transform(transform).result_type(kind)
    *present, null, other_null = range(len(values))
    keys = {at: java_key(transformed(values[at], transform, kind), result_type) for at in present}
    in_order, nulls = sorted(present, key=keys.get, reverse=not ascending), [null, other_null]
    assert found == (nulls + in_order if null_order == NullOrder.NULLS_FIRST else in_order + nulls)


def skewed(rng, pool, count):
    """Draw values: all alike, mostly alike, or evenly."""
    weights = rng.choice([[1] + [0] * (len(pool) - 1), [0.2**rank for rank in range(len(pool))], None])
    return rng.choices(pool, weights, k=count)


@settings(max_examples=40)
@given(data=st.data(), rng=st.randoms(use_true_random=True), count=st.integers(1, 400))
def test_any_keys_are_sorted_in_a_budget_that_always_spills(data, rng, count):
    names = data.draw(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=3))
    schema = schema_of(**{f"x{at}": name for at, name in enumerate(names)}, pad="binary", id="long")
    columns, fields, expected = [], [], list(range(count))
    for name, field in zip(names, schema.fields, strict=False):
        pool = data.draw(st.lists(KINDS[name] | st.none(), min_size=1, max_size=30))
        if name == "string":  # which differ only after a long start, or only in their length
            start = rng.choice(["", "https://example.test/"])
            pool = [text and start + text + "\0" * rng.randrange(2) for text in pool]
        columns.append(skewed(rng, pool, count))
        direction, null_order = rng.choice(list(SortDirection)), rng.choice(list(NullOrder))
        fields.append(SortField(field.field_id, IdentityTransform(), direction, null_order))
    for values, field in reversed(list(zip(columns, fields, strict=True))):
        kind = schema.find_type(field.source_id)
        nulls, present = (
            [at for at in expected if values[at] is None],
            [at for at in expected if values[at] is not None],
        )
        present.sort(key=lambda at: java_key(values[at], kind), reverse=field.direction == SortDirection.DESC)
        expected = nulls + present if field.null_order == NullOrder.NULLS_FIRST else present + nulls
    arrays = [as_array(values, field.field_type) for values, field in zip(columns, schema.fields, strict=False)]
    pads = [bytes(size) for size in rng.choices([0, 30, 9000], [90, 9, 1], k=count)]
    rows = pa.record_batch([*arrays, pa.array(pads), pa.arange(0, count)], names=schema.column_names)
    arrival = rng.choice([expected, expected[::-1], range(count)])  # the first rows may be unlike the rest
    rows = rows.take(pa.array(arrival))

    with patch.multiple(sorting, MEMORY_BYTES=0, _RUN_BYTES=rng.choice([200, 2000]), _MOST_RANGES=rng.choice([2, 64])):
        batches = sorting.sorted_rows(pa.table(rows).to_batches(rng.randint(1, count)), SortOrder(*fields), schema)
        found = [number for batch in batches for number in batch["id"].to_pylist()]

    def keys(numbers):
        kinds = list(zip(columns, schema.fields, strict=False))
        return [[own[at] is None or (java_key(own[at], f.field_type),) for own, f in kinds] for at in numbers]

    assert sorted(found) == list(range(count))
    assert keys(found) == keys(expected)


@pytest.mark.parametrize("ascending", [True, False])
def test_keys_that_tie_for_many_bits(ascending):
    """Each pass of a sort in memory takes about 50 bits, and leaves the ties to the next."""
    rng, count = np.random.default_rng(0), 20_000
    extremes = np.array([-(2**63), 2**63 - 1, 2**63 - 2, 0, 1, 2**20])
    words = ["".join(rng.choice(["a", "b", "\0"], size=rng.integers(14))) for _ in range(count)]
    rows = pa.record_batch({"a": rng.choice(extremes, count), "b": words, "c": rng.choice(extremes, count)})
    rows = rows.append_column("id", pa.arange(0, count))
    direction = SortDirection.ASC if ascending else SortDirection.DESC
    order = SortOrder(*(SortField(field_id, IdentityTransform(), direction) for field_id in (1, 2, 3)))

    with patch.object(sorting, "_RUN_BYTES", 100_000):
        found = pa.Table.from_batches(sorting.sorted_rows([rows], order, schema_of(a="long", b="string", c="long")))

    assert found.to_pylist() == sorted(rows.to_pylist(), key=itemgetter("a", "b", "c"), reverse=not ascending)


KILLED = """
import os, resource, signal, sys, threading
from pathlib import Path
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.io import spill
from pyiceberg_planutil.writing import sorting
from testbed.tables import sqlite_catalog

sorting.MEMORY_BYTES, sorting._RUN_BYTES, spill._SMALL_TEMPORARY_FILE = 0, 4000, 1
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
table = sqlite_catalog(Path(sys.argv[1])).load_table(sys.argv[2])
plan_compaction(table, rewrite_all=True).run()

first_thread = threading.Lock()

def dying(self, number):
    first_thread.acquire()  # Others would open and close descriptors while this one looks.
    in_folder = [link for link in Path("/proc/self/fd").iterdir() if os.environ["TMPDIR"] in str(link.resolve())]
    print(len(in_folder), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

spill.Spill.pop = dying
plan_compaction(table, rewrite_all=True).run()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It looks in /proc")
def test_a_sort_needs_few_descriptors_and_a_kill_leaves_nothing(create, tmp_path):
    writer, temporary = create(schema_of(id="long")), tmp_path / "temporary"
    writer.append({"id": np.random.default_rng(0).permutation(20_000)})
    sort_by(writer.table, "id")
    temporary.mkdir()

    command = [sys.executable, "-c", KILLED, tmp_path, ".".join(writer.table.name())]
    ended = subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)}, capture_output=True, text=True)

    assert (ended.returncode, ended.stdout) == (-signal.SIGKILL, "1\n"), ended.stderr
    assert list(temporary.iterdir()) == []
    assert rows_in(*data_files(writer))["id"].to_pylist() == list(range(20_000))


@pytest.mark.parametrize("expansion", [3, 0], ids=["by the files", "by the rows"])
def test_large_sorts_take_turns_whatever_their_plans(create, monkeypatch, expansion):
    monkeypatch.setattr(budget, "_SIZES", [budget._Size(above=0, at_once=2)])
    monkeypatch.setattr(budget, "_USUAL_EXPANSION", expansion)
    plans = []
    for _ in range(3):
        writer = create(schema_of(id="long"))
        writer.append({"id": [2, 1]})
        sort_by(writer.table, "id")
        plans.append(plan_compaction(writer.table, rewrite_all=True))
    reading, may_fail, waits = SimpleQueue(), Event(), Counter()

    def on_rows(_):
        reading.put(None)
        may_fail.wait()
        raise KeyError

    def pause(_):
        """A thread that asks twice has been kept waiting."""
        waits[get_ident()] += 1
        if waits[get_ident()] == 2:
            reading.put("waiting")
        return True

    monkeypatch.setattr(budget, "pause", pause)
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(plan.rewriter.rewrite, *plan.groups, on_rows) for plan in plans]
        seen = Counter(reading.get(timeout=60) for _ in plans)
        may_fail.set()

    assert seen == {None: 2, "waiting": 1}
    assert [type(future.exception()) for future in futures] == [KeyError] * 3  # so a failure gave its turn back


def test_the_files_of_a_group_do_not_overlap_and_record_the_order(create):
    writer, rng = create(schema_of(id="long", noise="long")), np.random.default_rng(0)
    writer.append(
        *({"id": part, "noise": rng.integers(2**62, size=2000)} for part in rng.permutation(20_000).reshape(10, -1))
    )
    sort_by(writer.table, "id")

    plan_compaction(writer.table, rewrite_all=True, target_file_size=50_000).run()

    runs = sorted(rows_in(file)["id"].to_pylist() for file in data_files(writer))
    assert len(runs) > 2
    assert [number for run in runs for number in run] == list(range(20_000))
    orders = {entry["data_file"]["sort_order_id"] for entry in entries(writer.table).values() if entry["status"] == 1}
    assert orders == {writer.table.sort_order().order_id}


def test_a_field_of_a_struct_while_rows_change_spec_and_keep_their_lineage(create):
    writer = create(schema_of(id="long", at=StructType(NestedField(9, "n", "int"))), version=3)
    writer.append({"id": range(6), "at": [{"n": 3}, {"n": 2}, None, {"n": 1}, {"n": 0}, {"n": None}]})
    writer.table.update_spec().add_field("id", "truncate[3]").commit()
    sort_by(writer.table, "at.n")
    before = read(writer.table, "id", "_row_id", "_last_updated_sequence_number")

    plan_compaction(served(writer), rewrite_all=True).run()

    assert sorted(rows_in(file)["id"].to_pylist() for file in data_files(writer)) == [[1, 0, 2], [4, 3, 5]]
    assert read(writer.table, "id", "_row_id", "_last_updated_sequence_number") == before


FORKED = """
import os, sys
from pathlib import Path
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import sqlite_catalog

def compact():
    plan_compaction(sqlite_catalog(Path(sys.argv[1])).load_table(sys.argv[2]), rewrite_all=True).run()

compact()
if not (child := os.fork()):
    compact()
    os._exit(0)
sys.exit(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It forks")
def test_a_forked_process_sorts_too(writer, tmp_path):
    writer.append({"id": [2, 3, 1]})
    sort_by(writer.table, "id")
    subprocess.run([sys.executable, "-c", FORKED, tmp_path, ".".join(writer.table.name())], check=True, timeout=120)
    [file] = data_files(writer)
    assert (rows_in(file)["id"].to_pylist(), len(writer.table.snapshots())) == ([1, 2, 3], 3)


def test_rows_that_are_wider_than_a_sorts_usual_memory(create):
    writer = create(schema_of(id="long", blob="binary"))
    writer.append({"id": [3, 1], "blob": [bytes(40 * 2**20), b""]}, {"id": [2], "blob": [bytes(40 * 2**20)]})
    sort_by(writer.table, "id")
    plan_compaction(writer.table, rewrite_all=True).run()
    assert rows_in(*data_files(writer))["id"].to_pylist() == [1, 2, 3]
