"""Text that Parquet holds as a dictionary reaches each consumer as the rows, and in the types, of a plain read."""

import random
from operator import itemgetter

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pyiceberg.types import BinaryType, ListType, StringType

from pyiceberg_planutil import SourceBatch, UnreadableFileError, merge_once, plan_changes, plan_scan
from pyiceberg_planutil.duckdb import source
from pyiceberg_planutil.polars import scan_iceberg
from pyiceberg_planutil.reader.formats import parquet, parquet_pages
from pyiceberg_planutil.sinks import parts
from testbed.damage import overwrite
from testbed.tables import Layout, TableWriter, schema_of, sqlite_catalog
from tests.support.engines import connect_duckdb
from tests.support.reading import local

WORDS = ["", "a", "twelve bytes", "thirteen byte", "ünïcödé, and too long for a view", "gone"]
TEXTS = ["part", "kind", "rare", "raw", "late", "name", "added"]
ROWS = 400
LAYOUTS = [
    Layout(options={"max_rows_per_page": 50}),
    Layout(group_rows=150, options={"store_schema": True, "data_page_version": "2.0", "write_statistics": False}),
    Layout(options={"dictionary_pagesize_limit": 100, "write_batch_size": 10, "max_rows_per_page": 20}),
    Layout(options={"use_dictionary": False}),
    Layout("orc"),
    Layout("avro"),
]
FILTERS = {
    "id >= 0": lambda row: True,
    "id >= 130 AND id < 330": lambda row: 130 <= row["id"] < 330,
    "id = 7": lambda row: row["id"] == 7,
    "id < 0": lambda row: False,
    "kind = 'a'": lambda row: row["kind"] == "a",
    "kind >= 'b' AND id > 20": lambda row: row["kind"] >= "b" and row["id"] > 20,
    "kind IN ('', 'twelve bytes') OR rare IS NULL": lambda row: (
        row["kind"] in ("", "twelve bytes") or row["rare"] is None
    ),
    "rare != 'a'": lambda row: row["rare"] not in (None, "a"),
}


@pytest.fixture(scope="module", autouse=True)
def _small_files_count():
    """Lets files of a few hundred rows take the way that large ones take."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "ROWS_WORTH_A_DICTIONARY", 1)
        patch.setattr(source, "ROWS_WORTH_A_DICTIONARY", 1)
        patch.setattr(parquet, "_ROWS_WORTH_WIDENING", 1)
        patch.setattr(parquet, "_SMALLEST_PAGED", 0)
        patch.setattr(parquet_pages, "SMALLEST_PAGED_CHUNK", 0)
        yield


@pytest.fixture(scope="module")
def connection():
    with connect_duckdb() as opened:
        yield opened


def made_up_row(rng, number):
    file, position = divmod(number, ROWS)
    return {
        "id": number,
        "part": f"file {file}",
        "kind": rng.choice(WORDS),
        "rare": rng.choice([None, None, *WORDS[:3]]) if file != 1 else None,
        "raw": rng.choice(WORDS[:-1]),
        "late": f"{number:030}" if position > ROWS - 12 else "early",  # which overflows a small dictionary
        "name": f"row {number}",
        "tags": [rng.choice(WORDS[:-1])],
    }


@pytest.fixture(scope="module")
def aged(tmp_path_factory):
    """A table with files of every layout, deletes of every kind and a changed schema, and the rows that it has."""
    rng, renamed = random.Random(0), {"kind": "old"}
    rows = [made_up_row(rng, number) for number in range(ROWS * len(LAYOUTS))]
    texts = {renamed.get(name, name): "string" for name in TEXTS[:-1]}
    schema = schema_of(id="long", **texts, tags=ListType(20, StringType(), False))
    with sqlite_catalog(tmp_path_factory.mktemp("aged")) as catalog:
        writer = TableWriter.create(catalog, schema, partition_by=["part"], version=3)
        files = []
        for number, layout in enumerate(LAYOUTS):
            columns = pa.Table.from_pylist(rows[number * ROWS :][:ROWS]).rename_columns(renamed)
            stored = columns.drop_columns("part") if number % 2 else columns
            files.append(writer.data_file(stored, layout, partition=(f"file {number}",)))
        writer.append(*files)
        writer.delete(writer.position_deletes({files[0]: range(0, ROWS, 3)}))
        writer.delete(*writer.deletion_vectors({files[1]: range(200)}))
        writer.delete(writer.equality_deletes({"old": ["gone"]}))
        with writer.table.update_schema() as update:
            update.rename_column("old", "kind").update_column("raw", BinaryType())
            update.add_column("added", StringType(), default_value="default")
        deleted = {*range(0, ROWS, 3), *range(ROWS, ROWS + 200)}
        live = (row for row in rows if row["id"] not in deleted and row["kind"] != "gone")
        yield writer.table, [row | {"raw": row["raw"].encode(), "added": "default"} for row in live]


def check_consumers(plan, connection):
    """Return the rows of a plain read, once every consumer has the same rows in its usual types."""
    plain = plan.to_arrow()
    assert plain.schema == plan.schema
    frame = pl.from_arrow(plain)
    assert_frame_equal(plan.to_polars(), frame)
    assert_frame_equal(scan_iceberg(plan).collect(), frame)
    view, expected = plan.to_duckdb("t", connection).table("t"), connection.from_arrow(plain)
    assert (view.types, view.fetchall()) == (expected.types, expected.fetchall())

    encoded = plan.to_arrow(TEXTS)
    encoded.validate(full=True)
    assert encoded.cast(plain.schema) == plain
    for name in TEXTS:
        assert encoded[name].type == pa.dictionary(pa.int32(), plain[name].type)
        for chunk in encoded[name].chunks:
            assert sorted(chunk.dictionary.to_pylist()) == sorted(set(chunk.drop_null().to_pylist()))
    return plain


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from(list(FILTERS)), st.sampled_from([3000, 10**8]), st.integers(0, 500), st.integers(1, 3000))
@example("id >= 0", 10**8, 0, 3000)
@example("id >= 130 AND id < 330", 10**8, 0, 3000)
def test_every_consumer_gets_the_rows_of_a_plain_read(aged, connection, where, split_size, skipped, limit):
    table, rows = aged
    plan = plan_scan(table.scan(where), split_size=split_size, open_file_cost=0)
    found = plan.to_arrow().to_pylist()
    assert sorted(found, key=lambda row: row["id"]) == list(filter(FILTERS[where], rows))
    part = plan.skip(skipped).narrow(limit=limit)
    assert check_consumers(part, connection).to_pylist() == found[skipped:][:limit]


@pytest.mark.parametrize("where", FILTERS)
def test_an_engines_filter_works_on_dictionaries(aged, connection, where):
    table, rows = aged
    expected = [(row["id"], row["kind"], row["rare"], row["raw"]) for row in rows if FILTERS[where](row)]
    plan_scan(table.scan()).to_duckdb("t", connection)
    assert connection.sql(f"SELECT id, kind, rare, raw FROM t WHERE {where} ORDER BY id").fetchall() == expected
    query = scan_iceberg(table).filter(pl.sql_expr(where)).select("id", "kind", "rare", "raw")
    assert query.collect().sort("id").rows() == expected


@pytest.mark.parametrize("where", FILTERS)
def test_a_scans_filter_works_on_dictionaries(aged, where):
    table, rows = aged
    found = plan_scan(table.scan(where)).to_arrow(TEXTS).to_pylist()
    assert sorted(found, key=lambda row: row["id"]) == list(filter(FILTERS[where], rows))


@pytest.mark.parametrize("key", [["kind"], ["rare"], ["kind", "id"], ["raw", "late", "rare"]], ids="-".join)
@pytest.mark.parametrize("part_bytes", [10_000, 10**9], ids=["divided", "whole"])
def test_a_merge_finds_its_keys_in_dictionaries(create, monkeypatch, key, part_bytes):
    monkeypatch.setattr(parts, "PART_BYTES", part_bytes)
    rng, key_of = random.Random(0), itemgetter(*key)
    rows = [made_up_row(rng, number) for number in range(3 * ROWS)]
    rows = [{name: row[name] for name in ["name", *key]} for row in rows]
    writer = create(schema_of(**{name: "long" if name == "id" else "string" for name in rows[0]}))
    for number, layout in enumerate(LAYOUTS[1:4]):
        stored = pa.Table.from_pylist(rows[number * ROWS :][:ROWS], writer.table.schema().as_arrow())
        writer.append(writer.data_file(stored, layout))
    keyed = {key_of(row): row | {"name": "merged"} for row in rows[::7] if None not in row.values()}
    merged = dict(list(keyed.items())[1:])

    merge_once(writer.table, SourceBatch("s", 0), pa.Table.from_pylist(list(merged.values())), key)

    expected = [*merged.values(), *(row for row in rows if key_of(row) not in merged)]
    assert sorted(writer.table.scan().to_arrow().to_pylist(), key=repr) == sorted(expected, key=repr)


def test_changes_reach_every_consumer(aged, connection):
    table, rows = aged
    kinds = check_consumers(plan_changes(table), connection)["_change_type"].to_pylist()
    assert kinds.count("INSERT") - kinds.count("DELETE") == len(rows)


def test_only_columns_that_repeat_stay_encoded(aged):
    def encoded(schema):
        return [field.name for field in schema if pa.types.is_dictionary(field.type)]

    plan = plan_scan(aged[0].scan("part = 'file 0'"))
    [batch] = plan.batches_keeping_dictionaries(TEXTS)
    assert encoded(batch.schema) == encoded(source.PlanDataset(plan).schema) == TEXTS[:5]
    [batch] = plan_scan(aged[0].scan("part = 'file 2'")).batches_keeping_dictionaries(["late", "name"])
    assert encoded(batch.schema) == ["late"]


def test_a_value_that_only_a_late_row_has_stays_in_its_dictionary(writer):
    texts = ["filtered", *["usual"] * 5000, "late"]
    writer.append({"id": range(len(texts)), "text": texts})
    [chunk] = plan_scan(writer.table.scan("id > 0")).to_arrow("text")["text"].chunks
    assert (chunk.to_pylist(), chunk.dictionary.to_pylist()) == (texts[1:], ["usual", "late"])


def test_a_view_is_registered_even_if_its_longest_file_is_gone(writer, connection):
    writer.append(file := writer.data_file({"id": range(ROWS), "text": ["a"] * ROWS}))
    local(file).unlink()
    plan_scan(writer.table.scan()).to_duckdb("t", connection)
    assert connection.sql("SELECT count(*) FROM t").fetchall() == [(ROWS,)]


def test_an_index_beyond_its_dictionary_is_an_error(writer):
    layout = Layout(options={"compression": "none"})
    writer.append(file := writer.data_file({"text": ["a", "b", "c"] * 104}, layout))
    chunk = pq.read_metadata(local(file)).row_group(0).column(0)
    overwrite(local(file), chunk.dictionary_page_offset + chunk.total_compressed_size - 1, b"\xff")
    plan = plan_scan(writer.table.scan())
    for read in plan.to_arrow, plan.to_polars, lambda: plan.to_arrow("text"):
        with pytest.raises(UnreadableFileError, match=local(file).name):
            read()


def test_polars_gets_the_rows_of_a_plan_without_columns(aged):
    table, rows = aged
    assert plan_scan(table.scan()).narrow(selected_fields=()).to_polars().shape == (len(rows), 0)
