"""`merge_once` with `version=` keeps the newest row of each key."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.types import NestedField, StructType

from pyiceberg_planutil import SourceBatch, merge_once
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.writing import NO_WAIT, at_call, read, served

events = st.tuples(st.integers(0, 2), st.integers(0, 3), st.sampled_from(["INSERT", "INSERT", "DELETE"]))


@settings(max_examples=20)
@given(st.lists(st.lists(events, min_size=1, max_size=6), max_size=3), st.sampled_from([2, 3]))
def test_the_newest_event_of_each_key_decides(batches, version):
    with TemporaryDirectory() as folder, sqlite_catalog(Path(folder)) as catalog:
        table = served(TableWriter.create(catalog, schema_of(id="long", at="long", batch="long"), version=version))
        expected = {}
        for number, batch in enumerate(batches):
            for key, at, kind in sorted(batch, key=lambda event: (event[1], event[2] == "DELETE")):
                if max(event[1] for event in batch if event[0] == key) >= expected.get(key, (0,))[0]:
                    expected |= {key: (at, number)}
                    if kind == "DELETE":
                        del expected[key]
            rows = [{"id": key, "at": at, "batch": number, "_change_type": kind} for key, at, kind in batch]
            merge_once(table, SourceBatch("events", -number), pa.Table.from_pylist(rows), "id", version="at")
            assert read(table) == sorted((key, *rest) for key, rest in expected.items())


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("string", ["a", "b", "é"]),
        ("double", [-1.5, 0.0, float("inf")]),
        ("decimal(20, 1)", [Decimal("-1.0"), Decimal("9.0"), Decimal("10.0")]),
        ("timestamp", [datetime(1960, 1, 1), datetime(2020, 1, 1), datetime(2021, 1, 1)]),
    ],
)
def test_a_version_of_any_type_in_a_struct(create, made_up, kind, values):
    table = create(schema_of(id="long", source=StructType(NestedField(9, "at", kind)))).table
    low, middle, high = ({"at": value} for value in values)
    for rows in {"id": [1, 1, 2], "source": [middle, low, middle]}, {"id": [1, 2], "source": [low, high]}:
        merge_once(table, next(made_up), pa.table(rows), "id", "source.at")
    assert read(table) == [(1, middle), (2, high)]


def test_with_equal_versions_the_commits_decide(create, made_up):
    table = create(schema_of(id="long", at="long", text="string")).table
    types = {"_change_type": ["INSERT", "DELETE", "INSERT", "DELETE"], "_change_ordinal": [0, 0, 0, 1]}
    merge_once(table, next(made_up), pa.table({"id": [1, 1, 2, 2], "at": [5] * 4, **types}), "id", "at")
    assert read(table, "id") == [(1,)]


def test_an_old_row_with_no_version_is_the_oldest(create, made_up):
    writer = create(schema_of(id="long", at="long"))
    writer.append({"id": [1], "at": [None]})
    merge_once(writer.table, next(made_up), pa.table({"id": [1], "at": [-9]}), "id", "at")
    assert read(writer.table) == [(1, -9)]


def test_a_newer_row_that_a_rival_commits_first_stays(create, made_up):
    writer = create(schema_of(id="long", at="long"), properties=NO_WAIT)
    table = served(writer, meanwhile=at_call(2, lambda: writer.append({"id": [1], "at": [9]})))
    assert merge_once(table, next(made_up), pa.table({"id": [1, 2], "at": [5, 5]}), "id", "at")
    assert read(table) == [(1, 9), (2, 5)]


@pytest.mark.parametrize(
    ("rows", "version", "message"),
    [
        ({"id": [1, 2], "at": [1.0, None]}, "at", "version column at holds a null"),
        ({"id": [1], "at": [float("nan")]}, "at", "version column at holds a NaN"),
        ({"id": [1]}, "at", "lack the version column at"),
        ({"id": [1], "at": [1.0]}, "At", "Did you mean"),
    ],
)
def test_a_row_with_no_version_is_refused(create, made_up, rows, version, message):
    table = create(schema_of(id="long", at="double")).table
    with pytest.raises(ValueError, match=message):
        merge_once(table, next(made_up), pa.table(rows), "id", version)
    assert not table.snapshots()
