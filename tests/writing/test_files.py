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
from pyiceberg.types import GeographyType, GeometryType, ListType, MapType, NestedField, StringType, StructType

from pyiceberg_planutil import FileWriter, SourceBatch, UnsupportedError, append_once, plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.manifests import read_manifest_list
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.compaction import data_files, local, rows_in
from tests.support.values import KINDS, as_array, java_key, stored_values, transformed, transforms_of
from tests.support.writing import served

PAGE_ROWS = "write.parquet.page-row-limit"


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
        append_once(table, SourceBatch("files", 0), files)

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


def written(create, rows, properties):
    """Write rows with the columns `a` and `b`, and give their one file."""
    [file] = FileWriter(create(schema_of(a="long", b="string"), properties=properties).table).write(pa.table(rows))
    return file


def chunks_of(file):
    group = pq.read_metadata(local(file.file_path)).row_group(0)
    return [group.column(position) for position in range(group.num_columns)]


def test_zstd_has_javas_level_unless_the_table_says_otherwise(create):
    rows = {"b": [f"{number**3:x} of {number % 977}" for number in range(20_000)]}
    levels = {}, {"write.parquet.compression-level": "3"}, {"write.parquet.compression-level": "1"}
    default, three, one = (written(create, rows, level).file_size_in_bytes for level in levels)
    assert default == three != one


def test_pages_are_indexed_but_no_page_has_bounds_that_could_mislead(create):
    table = create(schema_of(n="long", u="uuid", x="double", s="string"), properties={PAGE_ROWS: "1"}).table
    rows = {"n": [1, 2], "u": pa.array([bytes(16)] * 2, pa.uuid()), "x": [1, float("nan")], "s": ["a", "z" * 5000]}
    [file] = FileWriter(table).write(pa.table(rows))
    assert [chunk.has_offset_index for chunk in chunks_of(file)] == [True] * 4
    assert [chunk.has_column_index for chunk in chunks_of(file)] == [True, False, False, False]


def test_statistics_can_be_turned_off_for_a_column(create):
    file = written(create, {"a": [1], "b": ["secret"]}, {"write.parquet.stats-enabled.column.b": "false"})
    assert [(chunk.is_stats_set, chunk.has_column_index) for chunk in chunks_of(file)] == [(True, True), (False, False)]
    assert list(file.lower_bounds) == list(file.null_value_counts) == [1]


@pytest.mark.parametrize(
    "properties",
    [
        {"write.parquet.dict-encoding-enabled.column.b": "false"},
        {"parquet.enable.dictionary": "FALSE", "write.parquet.dict-encoding-enabled.column.a": "true"},
    ],
)
def test_a_dictionary_can_be_turned_off(create, properties):
    file = written(create, {"a": [1, 1], "b": ["x", "x"]}, properties)
    assert [chunk.has_dictionary_page for chunk in chunks_of(file)] == [True, False]


@pytest.mark.parametrize(
    ("modes", "bounds"),
    [
        ({"default": "all"}, b"x" * 16),
        ({"default": "truncate(0)"}, b"x" * 16),
        ({"default": "truncate(2)", "column.b": "truncate"}, b"xx"),
        ({"max-inferred-column-defaults": "-1"}, b"x" * 16),
    ],
)
def test_an_unknown_metrics_mode_gives_way_to_the_default(create, caplog, modes, bounds):
    file = written(create, {"b": ["x" * 20]}, {f"write.metadata.metrics.{name}": mode for name, mode in modes.items()})
    assert file.lower_bounds[2] == bounds
    assert ("write.metadata.metrics" in caplog.text) == ("default" in modes)


def test_a_location_provider_of_java_is_refused_until_one_of_python_is_named(create):
    properties = {"write.location-provider.impl": "com.example.Places"}
    with pytest.raises(UnsupportedError, match=r"write\.location-provider\.impl") as error:
        written(create, {"a": [1]}, properties)
    properties["write.py-location-provider.impl"] = str(error.value).split()[-1]
    assert written(create, {"a": [1]}, properties).record_count == 1


def test_shapes_have_parquets_types_at_any_depth(create, made_up):
    point = bytes.fromhex("0101000000000000000000f03f0000000000000040")
    inner = StructType(
        NestedField(20, "at", GeometryType("srid:3857"), required=True), NestedField(21, "raw", "binary")
    )
    schema = schema_of(
        flat=GeometryType(),
        round=GeographyType(),
        list=ListType(22, inner, False),
        map=MapType(23, StringType(), 24, GeometryType(), False),
    )
    writer = create(schema, version=3, properties={"write.parquet.row-group-limit": "1"})
    full = {"flat": point, "round": point, "list": [None, {"at": point, "raw": b""}], "map": [("k", point)]}
    rows = [dict.fromkeys(full), full, full]
    given = pa.Table.from_pylist(rows, schema.as_arrow())
    append_once(table := served(writer), next(made_up), given)
    plan_compaction(table, rewrite_all=True).run()

    assert plan_scan(table.scan()).to_arrow().to_pylist() == rows
    writer.table.refresh()
    [file] = data_files(writer)
    assert [str(column.logical_type) for column in pq.read_metadata(local(file.file_path)).schema][:6] == [
        "Geometry(crs=)",
        "Geography(crs=, algorithm=spherical)",
        "Geometry(crs=srid:3857)",
        "None",
        "String",
        "Geometry(crs=)",
    ]
