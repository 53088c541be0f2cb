"""Rows of any type come back the same, and nothing that a file records rules one of them out."""

import struct
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import EqualTo
from pyiceberg.transforms import IdentityTransform, parse_transform

from pyiceberg_planutil import FileWriter, append_once, plan_scan
from testbed.manifests import read_manifest_list
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.compaction import local, rows_in
from tests.support.values import KINDS, as_array, java_key, stored_values, transformed, transforms_of
from tests.support.writing import served, some_batches


def holds(bounds, values, kind):
    """Tell whether bounds, as bytes, take in values both by their bytes and as Java compares them."""
    lower, upper = (None if bound is None else from_bytes(kind, bound) for bound in bounds)
    for key in java_key, lambda value, _: value.bytes if isinstance(value, UUID) else value:
        for value in (value for value in values if value is not None and value == value):
            if lower is not None and not key(lower, kind) <= key(value, kind):
                return False
            if upper is not None and not key(value, kind) <= key(upper, kind):
                return False
    return True


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=10)
@given(data=st.data())
def test_any_rows_under_any_transform(name, data):
    values = data.draw(st.lists(st.none() | KINDS[name], min_size=1, max_size=8))
    transform = data.draw(st.sampled_from(transforms_of(name)))
    properties = {
        "write.parquet.row-group-limit": data.draw(st.sampled_from("129")),
        "write.metadata.metrics.default": data.draw(st.sampled_from(["truncate(16)", "truncate(1)", "full"])),
    }
    with TemporaryDirectory() as folder, sqlite_catalog(Path(folder)) as catalog:
        schema, partition_by = schema_of(id="long", x=name), [("x", transform)] if transform else []
        table = served(TableWriter.create(catalog, schema, partition_by=partition_by, version=3, properties=properties))
        kind = schema.find_type("x")

        files = FileWriter(table).write(pa.table({"id": range(len(values)), "x": as_array(values, kind)}))
        append_once(table, next(some_batches(catalog, 1)), files)

        assert repr(stored_values(plan_scan(table.scan()).to_arrow().sort_by("id")["x"])) == repr(values)
        for file in files:
            own = [values[number] for number in rows_in(file)["id"].to_pylist()]
            assert file.record_count == file.value_counts[2] == len(own)
            assert file.null_value_counts[2] == own.count(None)
            assert dict(file.nan_value_counts or {}).get(2, 0) == sum(value != value for value in own)
            assert holds([dict(bounds or {}).get(2) for bounds in (file.lower_bounds, file.upper_bounds)], own, kind)
            if transform:
                assert {repr(transformed(value, transform, kind)) for value in own} == {repr(file.partition[0])}
        if transform:
            check_summary(table, [file.partition[0] for file in files], parse_transform(transform).result_type(kind))


def check_summary(table, partitions, kind):
    """To Java, a summary with no bounds means that all values are null or NaN."""
    [manifest] = read_manifest_list(table, table.current_snapshot())
    for summary in manifest["partitions"] or ():
        bounds = summary["lower_bound"], summary["upper_bound"]
        assert summary["contains_null"] == (None in partitions)
        assert (None not in bounds) == any(value is not None and value == value for value in partitions)
        assert holds(bounds, partitions, kind)


def test_a_name_with_a_dot_can_be_filtered_by_pyiceberg(create, made_up):
    table = create(schema_of(**{"a.b": "long"})).table
    append_once(table, next(made_up), pa.table({"a.b": [1, 2]}))
    assert table.scan(EqualTo("a.b", 2)).to_arrow().to_pylist() == [{"a.b": 2}]


def test_uuids_get_no_dictionary(create):
    table = create(schema_of(u="uuid")).table
    [file] = FileWriter(table).write(pa.table({"u": pa.array([bytes(16)] * 9, pa.binary(16))}))
    assert not pq.read_metadata(local(file.file_path)).row_group(0).column(0).has_dictionary_page


def test_sort_columns_keep_their_bounds(create):
    table = create(schema_of(a="int", b="int"), properties={"write.metadata.metrics.default": "counts"}).table
    table.update_sort_order().asc("b", IdentityTransform()).commit()
    [file] = FileWriter(table).write(pa.table({"a": [1], "b": [2]}))
    assert file.lower_bounds == {2: struct.pack("<i", 2)}


def test_a_bloom_filter_keeps_to_its_cap(create):
    bloom = {"enabled.column.id": "true", "ndv.column.id": "1000000", "max-bytes": "2048"}
    properties = {f"write.parquet.bloom-filter-{name}": value for name, value in bloom.items()}
    [file] = FileWriter(create(schema_of(id="long"), properties=properties).table).write(pa.table({"id": range(9000)}))
    assert 1024 < pq.read_metadata(local(file.file_path)).row_group(0).column(0).bloom_filter_length < 2100
