"""The new files: their rows, partitions, sizes, metrics and Parquet settings."""

import pickle
import struct
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import date, datetime, time
from decimal import Decimal
from multiprocessing import get_context
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import ListType, LongType, MapType, NestedField, StringType, StructType, UUIDType

from pyiceberg_planutil import RewriteError, UnreadableFileError, plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import ContentFile, Layout, schema_of
from tests.support.compaction import data_files, entries, fill, ids, local, rewritten, rows_in, stored_files

NAN = float("nan")
VALUES = {
    "boolean": [True, False],
    "int": [-7, 2**31 - 1],
    "long": [-(2**40), 3],
    "float": [-1.5, 2.5],
    "double": [0.1, float("inf")],
    "decimal(9, 2)": [Decimal("-1.28"), Decimal("1.28")],
    "decimal(18, 2)": [Decimal("-1234567890123456.78"), Decimal("0.00")],
    "decimal(38, 2)": [Decimal("-" + "9" * 36 + ".99"), Decimal("2.55")],
    "date": [date(1969, 12, 31), date(2024, 2, 29)],
    "time": [time(0, 0, 1), time(23, 59, 59, 999)],
    "timestamp": [datetime(1969, 12, 31, 23, 59, 59), datetime(2024, 2, 29, 5)],
    "timestamptz": [datetime(1969, 12, 31, 23, 59, 59), datetime(2024, 2, 29, 5)],
    "string": ["a/b c", "é"],
    "uuid": [UUID(int=1).bytes, UUID(int=2**62).bytes],
    "fixed[2]": [b"\x00\x01", b"\xff\x00"],
    "binary": [b"", b"\xff\xfe"],
}
COLUMNS = {f"c{number}": kind for number, kind in enumerate(VALUES)}
TRANSFORMS = {
    "identity": list(VALUES),
    "bucket[7]": [kind for kind in VALUES if kind not in ("boolean", "float", "double")],
    "truncate[3]": ["int", "long", "decimal(9, 2)", "decimal(38, 2)", "string", "binary"],
    **{unit: ["date", "timestamp", "timestamptz"] for unit in ("year", "month", "day")},
    "hour": ["timestamp", "timestamptz"],
}


def of_all_types():
    return {"id": [0, 1, 2]} | {name: [*VALUES[kind], None] for name, kind in COLUMNS.items()}


def compacted(writer, **options):
    plan_compaction(writer.table, **{"rewrite_all": True} | options).run()
    return data_files(writer)


def footer_of(file):
    return pq.read_metadata(local(file.file_path))


def test_every_type_keeps_its_values_and_gets_its_metrics(create, file_format):
    writer = create(schema_of(id="long", **COLUMNS))
    old = writer.data_file(of_all_types(), Layout(file_format))
    writer.append(old)
    before = plan_scan(writer.table.scan()).to_arrow()

    [new] = compacted(writer)

    assert writer.table.scan().to_arrow().cast(before.schema) == before
    for name in "value_counts", "null_value_counts", "lower_bounds", "upper_bounds":
        assert getattr(new, name) == getattr(old, name), name
    assert new.file_size_in_bytes == local(new.file_path).stat().st_size
    assert entries(writer.table)[new.file_path]["data_file"]["sort_order_id"] is None


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_rows_move_to_the_partitions_of_the_current_spec(create, transform):
    writer = create(schema_of(id="long", **COLUMNS))
    writer.append(of_all_types())
    with writer.table.update_spec() as update:
        for name, kind in COLUMNS.items():
            if kind in TRANSFORMS[transform]:
                update.add_field(name, transform, f"p {name}")
    writer.append(*(expected := writer.data_files(of_all_types())))

    for _ in range(2):  # the second time, the partitions come from the manifests
        files = compacted(writer)

    assert {(f.spec_id, f.partition): f.record_count for f in files} == {
        (f.spec_id, f.partition): 2 * f.record_count for f in expected
    }
    assert ids(writer.table) == [0, 0, 1, 1, 2, 2]


def test_void_fields_of_v1_outlive_their_column(create):
    writer = create(schema_of(id="long", a="string", b="int"), partition_by=["a"], version=1)
    writer.append({"id": [0, 1], "a": ["x", "y"], "b": [1, 2]})
    writer.table.update_spec().remove_field("a").add_identity("b").commit()
    writer.table.update_schema().delete_column("a").commit()

    plan, [result] = rewritten(writer.table)
    plan.commit([result])

    assert sorted((file.partition[1], file.partition[0]) for file in result.files) == [(1, None), (2, None)]
    assert plan_scan(writer.table.refresh().scan("b = 2")).to_arrow().to_pylist() == [{"id": 1, "b": 2}]


def test_nan_and_both_zeros_are_partitions_of_their_own(create):
    writer = create(schema_of(id="long", x="double"))
    writer.append({"id": range(8), "x": [0.0, -0.0, NAN, None] * 2})
    writer.table.update_spec().add_identity("x").commit()

    found = {repr(file.partition[0]): rows_in(file)["id"].to_pylist() for file in compacted(writer)}

    assert found == {"0.0": [0, 4], "-0.0": [1, 5], "nan": [2, 6], "None": [3, 7]}
    [summary] = writer.table.current_snapshot().manifests(writer.table.io)[0].partitions
    assert (summary.lower_bound, summary.upper_bound) == (struct.pack("<d", -0.0), struct.pack("<d", 0.0))
    assert (summary.contains_nan, summary.contains_null) == (True, True)


def test_partition_values_that_cannot_name_a_folder(create):
    writer = create(schema_of(id="long", text="string", day="date"))
    rows = {"id": [0, 1, 2], "text": ["a" * 300, "b", "../c"], "day": pa.array([0, 3_000_000, 0], pa.date32())}
    content, facts = Layout().encode(pa.table(rows, writer.table.schema().as_arrow()), writer.table.schema())
    writer.append(ContentFile(writer.put(content, "parquet"), 3, len(content), **facts))
    writer.table.update_spec().add_identity("text").add_field("day", "day", "d").add_field(
        "day", "bucket[1]", "b"
    ).commit()

    plan, [result] = rewritten(writer.table)
    plan.commit([result])

    folders = [str(local(file.file_path).parent.relative_to(local(writer.table.location()))) for file in result.files]
    assert sorted(folders) == ["data", "data", "data/text=..%2Fc/d=1970-01-01/b=0"]
    assert ids(writer.table) == [0, 1, 2]


def test_nested_columns_keep_their_ids_and_required_fields_may_lie_in_a_null_struct(create):
    place = StructType(NestedField(10, "a.b", "double", required=True), NestedField(11, "zip", "int"))
    writer = create(
        schema_of(id="long", home=place, tags=ListType(12, StringType()), m=MapType(13, StringType(), 14, StringType()))
    )
    rows = {"id": [0, 1], "home": [None, {"a.b": NAN, "zip": 5}], "tags": [["a"], None], "m": [None, [("k", "v")]]}
    writer.append(writer.data_file(rows, Layout("avro")))
    writer.table.update_schema().rename_column(("home", "zip"), "code").add_column("new", StringType()).commit()
    before = plan_scan(writer.table.scan()).to_arrow().to_pylist()

    [new] = compacted(writer)

    assert repr(rows_in(new).to_pylist()) == repr(before).replace("a.b", "a_x2Eb")
    assert repr(writer.table.scan().to_arrow().to_pylist()) == repr(before)
    nan, code = (field.field_id for field in writer.table.schema().find_type("home").fields)
    assert (new.nan_value_counts, new.null_value_counts[nan], nan in new.lower_bounds) == ({nan: 1}, 1, False)
    assert new.lower_bounds[code] == new.upper_bounds[code] == struct.pack("<i", 5)


def test_bounds_hold_for_every_row_group(create):
    properties = {"write.parquet.row-group-limit": "1", "write.metadata.metrics.column.cut": "truncate(2)"}
    writer = create(schema_of(id="long", huge="string", cut="string", x="double", odd="string"), properties=properties)
    rows = {"huge": ["m", "z" * 9000], "cut": ["ééé", "abc"], "x": [NAN, 1.0], "odd": ["a" * 15 + "\ud7ffb"] * 2}
    writer.append({"id": [0, 1], **rows})

    [new] = compacted(writer)

    assert (new.lower_bounds[3], new.upper_bounds[3]) == (b"ab", "éê".encode())
    assert (new.upper_bounds[4], new.nan_value_counts[4]) == (struct.pack("<d", 1), 1)
    assert {2, 5}.isdisjoint(new.upper_bounds)
    assert writer.table.scan("huge > 'y'").to_arrow()["id"].to_pylist() == [1]


def test_the_tables_write_properties_count(create, tmp_path):
    properties = {
        "write.parquet.compression-codec": "gzip",
        "write.parquet.row-group-limit": "8",
        "write.parquet.bloom-filter-enabled.column.id": "true",
        "write.metadata.metrics.default": "counts",
        "write.metadata.metrics.column.text": "none",
        "write.data.path": f"file://{tmp_path}/elsewhere",
    }
    writer = create(schema_of(id="long", text="string"), properties=properties)
    fill(writer)

    [new] = compacted(writer)

    chunks = [footer_of(new).row_group(number).column(0) for number in range(3)]
    assert [(chunk.compression, chunk.num_values) for chunk in chunks] == [("GZIP", 8), ("GZIP", 8), ("GZIP", 4)]
    assert new.split_offsets == [chunk.dictionary_page_offset for chunk in chunks]
    assert chunks[0].bloom_filter_offset
    assert (new.value_counts, new.lower_bounds) == ({1: 20}, [])
    assert local(new.file_path).parent == tmp_path / "elsewhere"


def test_wide_rows_keep_to_the_size_of_a_page(create):
    properties = {"write.parquet.page-size-bytes": "10000", "write.parquet.dict-size-bytes": "10000"}
    writer, noise = create(schema_of(blob="binary"), properties=properties), np.random.default_rng(0)
    writer.append({"blob": [noise.bytes(5000) for _ in range(50)]})

    [new] = compacted(writer)

    chunk = footer_of(new).row_group(0).column(0)
    assert chunk.data_page_offset - chunk.dictionary_page_offset < 20_000


@pytest.mark.parametrize("name", ["parquet.compression-codec", "parquet.page-size-bytes"])
def test_a_bad_write_property_is_named_by_planning(create, name):
    with pytest.raises(ValueError, match=r"write\..*odd"):
        plan_compaction(create(schema_of(id="long"), properties={f"write.{name}": "odd"}).table)


@pytest.mark.parametrize(("rows", "count"), [(25_000, 1), (26_500, 1), (90_000, 4)])
def test_files_are_near_the_target_and_need_no_second_compaction(create, rows, count):
    writer = create(schema_of(id="long", text="string"))
    numbers = np.random.default_rng(0).integers(2**63, size=rows)
    writer.append(*({"id": part, "text": ["compresses well" * 3] * len(part)} for part in np.split(numbers, 10)))

    files = compacted(writer, target_file_size=200_000)

    assert len(files) == count
    assert all(190_000 < file.file_size_in_bytes < 225_000 for file in files[: max(count - 1, 1)])
    assert [n for file in files for n in rows_in(file)["id"].to_pylist()] == numbers.tolist()
    assert not plan_compaction(writer.table, target_file_size=200_000).groups


def test_a_file_that_is_not_the_one_committed_stops_the_rewrite(writer):
    files = fill(writer)
    local(writer.data_file({"id": [1]}).file_path).replace(local(files[2].file_path))
    before = stored_files(writer.table)
    with pytest.raises(RewriteError, match=r"Read 17 rows .* no fewer than 20"):
        plan_compaction(writer.table).run()
    assert stored_files(writer.table) == before


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(1)], ids=["own", "given"])
@pytest.mark.parametrize("then", ["run", "discard"])
def test_when_one_group_fails_the_others_are_kept(writer, tmp_path, executor, then):
    away = local(fill(writer)[3].file_path)
    away.rename(tmp_path / "away")
    before = stored_files(writer.table)
    plan = plan_compaction(writer.table, rewrite_all=True, max_file_group_size=1)
    with pytest.raises(UnreadableFileError):
        plan.run(executor)
    kept = stored_files(writer.table) - before
    assert kept
    assert len(writer.table.refresh().snapshots()) == 1

    if then == "discard":
        plan.discard()
        assert stored_files(writer.table) == before
    else:
        (tmp_path / "away").rename(away)
        plan.run(executor)
        assert kept < {local(file.file_path) for file in data_files(writer)}
        assert ids(writer.table) == list(range(20))


def test_a_failed_write_is_named_and_holds_no_credential(create, tmp_path):
    (tmp_path / "hush-hush").touch()
    writer = create(schema_of(id="long"), properties={"write.data.path": f"file://{tmp_path}/hush-hush/data"})
    fill(writer)
    writer.table.io.properties["s3.secret-access-key"] = "hush-hush"
    with pytest.raises(RewriteError, match=r"Cannot write the new files.*\*\*\*/data"):
        plan_compaction(writer.table).run()


def test_progress_rises_to_the_end_and_an_interrupt_leaves_nothing(writer):
    fill(writer)
    plan, before, shares = (
        plan_compaction(writer.table, rewrite_all=True, max_file_group_size=1),
        stored_files(writer.table),
        [],
    )

    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        plan.run(progress=interrupt)
    assert stored_files(writer.table) == before
    plan.run(progress=shares.append)
    assert (shares[0], shares[-1], sorted(shares)) == (0.2, 1, shares)


def test_another_process_rewrites_without_the_catalogs_login(writer):
    writer.delete(writer.position_deletes({fill(writer)[0]: [0]}))
    writer.table.io.properties["token"] = "hush-hush"
    plan = plan_compaction(writer.table, rewrite_all=True, max_file_group_size=3000)
    assert b"hush-hush" not in pickle.dumps((plan.rewriter, plan.groups))

    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        plan.run(executor)

    assert ids(writer.table) == list(range(1, 20))
    assert len(data_files(writer)) == len(plan.groups) < 5


def test_nulls_that_add_files_overlooked_are_not_overwritten(create, tmp_path):
    table = create(schema_of(id="long", k="string"), partition_by=["k"]).table
    for number, values in enumerate([["a", None], ["a", "a"], ["a", "a"]]):
        pq.write_table(pa.table({"id": [number] * 2, "k": values}), path := tmp_path / f"{number}.parquet")
        table.add_files([path.as_uri()])
    assert plan_compaction(table, rewrite_all=True).run().summary["deleted-data-files"] == "2"
    assert table.scan().to_arrow()["k"].null_count == 1


@pytest.mark.parametrize(("extension", "groups"), [(".parquet", 1), ("", 0)])
def test_equal_bounds_that_may_be_a_cut_path_do_not_count_towards_the_delete_ratio(writer, extension, groups):
    writer.append(file := writer.data_file({"id": range(4)}))
    bounds = {2147483546: (file.file_path.removesuffix(".parquet") + extension).encode()}
    writer.delete(writer.position_deletes({file: [0, 1]}, lower_bounds=bounds, upper_bounds=bounds))
    assert len(plan_compaction(writer.table).groups) == groups


def test_null_structs_with_required_fields(create, file_format):
    inner = StructType(NestedField(20, "deep", LongType(), required=True))
    kinds = [LongType(), StringType(), UUIDType(), ListType(21, LongType(), False), inner]
    struct = StructType(*(NestedField(10 + at, f"f{at}", kind, required=True) for at, kind in enumerate(kinds)))
    writer = create(schema_of(id="long", old=StructType(NestedField(9, "n", LongType(), required=True))))
    writer.append(writer.data_file({"id": [1, 2], "old": [None, {"n": 5}]}, Layout(file_format)))
    writer.table.update_schema().add_column("new", struct).commit()
    assert plan_compaction(writer.table, rewrite_all=True).run()
    found = plan_scan(writer.table.scan()).to_arrow().to_pylist()
    assert found == [{"id": 1, "old": None, "new": None}, {"id": 2, "old": {"n": 5}, "new": None}]
