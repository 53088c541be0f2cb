"""Compaction puts rows in the table's sort order."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.table.sorting import NullOrder
from pyiceberg.transforms import IdentityTransform, parse_transform
from pyiceberg.types import NestedField, StructType

from pyiceberg_planutil.compaction import plan_compaction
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
