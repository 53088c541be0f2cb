"""Files and metadata that are easy to write so that Java loses rows, or cannot read them."""

import json
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo

from conformance.java.catalog import HadoopCatalog
from conformance.java.files import add_columns, commit, data_files
from conformance.java.iterables import as_list
from conformance.java.table import LARGE_ROW_GROUPS, SparkTable
from conformance.rows import difference, rows_of
from conformance.tables.schema_evolution import DEFAULTS, typed_default
from conformance.writers import values_by_id
from pyiceberg_planutil import append_once, merge_once, plan_scan
from pyiceberg_planutil.compaction import plan_compaction

TOKENS = [UUID(int=0x1 << 124), UUID(int=0xF << 124)]  # Java orders the second first.


@pytest.fixture(params=["append", "merge", "compaction"])
def write(request, new_batch):
    """Add rows to a table, so that in the end they are in files from one of the writers."""

    def write_rows(table, rows):
        if request.param == "merge":
            merge_once(table, new_batch(), rows, key="id")
        else:
            append_once(table, new_batch(), rows)
        if request.param == "compaction":
            plan_compaction(table, rewrite_all=True).run()

    return write_rows


@pytest.fixture
def table(spark, request):
    return SparkTable(spark, "db." + request.node.name.replace("[", "_").rstrip("]"))


def ids_where(table, where):
    """Let Java prune by the filter, which `SparkTable.read` does not."""
    return sorted(row.id for row in table.spark.sql(f"SELECT id FROM {table.name} WHERE {where}").collect())


def with_tokens(ids):
    return pa.table({"id": list(ids), "token": pa.array([TOKENS[id_ % 2].bytes for id_ in ids], pa.uuid())})


def test_spark_filters_and_deletes_by_a_uuid_partition(table, rest, write):
    table.create("n int")
    add_columns(table, token="uuid")
    table.java.updateSpec().addField("token").commit()

    write(rest.load_table(table.name), with_tokens(range(6)))

    assert [ids_where(table, f"token = '{token}'") for token in TOKENS] == [[0, 2, 4], [1, 3, 5]]
    for token, left in zip(reversed(TOKENS), [[0, 2, 4], []], strict=True):
        table.delete(f"token = '{token}'")
        assert ids_where(table, "true") == left


def test_partitions_by_a_fixed_column(table, rest, write):
    """Java 1.10 declares these values as Avro's `fixed`, but writes and reads them with a length, as `bytes`."""
    table.create("n int")
    add_columns(table, code="fixed[3]", other="fixed[3]")
    table.java.updateSpec().addField("code").addField("other").commit()
    codes = [b"\xff\xff\xff", b"\x06\x00\x01"]
    rows = [{"id": id_, "code": codes[id_ % 2], "other": bytes(3)} for id_ in range(4)]
    commit(table, data_files(table, rows[:2]))
    ours = rest.load_table(table.name)
    assert plan_scan(ours.scan()).count() == 2

    write(ours, pa.Table.from_pylist(rows[2:]))

    for parity, code in enumerate(codes):
        assert ids_where(table, f"code = X'{code.hex()}'") == [parity, parity + 2]
        found = plan_scan(ours.scan(EqualTo("code", code))).to_arrow()
        assert sorted(found["id"].to_pylist()) == [parity, parity + 2]


def test_repeated_uuids(table, rest, write):
    table.create("n int", properties=LARGE_ROW_GROUPS)
    add_columns(table, token="uuid")
    ours = rest.load_table(table.name)

    write(ours, with_tokens(range(200)))

    assert values_by_id(table, "token") == {id_: str(TOKENS[id_ % 2]) for id_ in range(200)}
    for parity, token in enumerate(TOKENS):
        assert ids_where(table, f"token = '{token}'") == list(range(parity, 200, 2))
    (task,) = ours.scan().plan_files()
    assert not pq.read_metadata(task.file.file_path).row_group(0).column(3).has_dictionary_page  # for Iceberg 1.9


def test_names_that_java_stores_otherwise(table, rest, write):
    table.create("`a.b` int, `1 é` string, s struct<`c.d`: int>", "`1 é`")
    rows = pa.table({"id": [1, 2], "a.b": [10, 20], "1 é": ["x", "y"], "s": [{"c.d": 3}, {"c.d": 4}]})
    ours = rest.load_table(table.name)

    write(ours, rows.cast(pa.schema(ours.schema().as_arrow().field(name) for name in rows.column_names)))

    for where in "`a.b` = 20", "`1 é` = 'y'", "s.`c.d` = 4":
        assert ids_where(table, where) == [2]
    assert ours.scan(EqualTo("a.b", 20)).to_arrow()["id"].to_pylist() == [2]


def test_a_long_string_in_one_of_several_row_groups(table, rest, write):
    table.create("s string", properties=LARGE_ROW_GROUPS | {"write.parquet.row-group-limit": 2})
    texts, ours = ["a", "b", "y", "z" * 5000], rest.load_table(table.name)

    write(ours, pa.table({"id": range(4), "s": texts}))

    (task,) = ours.scan().plan_files()
    assert pq.read_metadata(task.file.file_path).num_row_groups == 2
    assert [ids_where(table, f"s = '{text}'") for text in texts] == [[0], [1], [2], [3]]


def test_null_and_empty_collections(table, rest, write):
    table.create("l array<struct<x: bigint>>, m map<string, array<bigint>>, s struct<l: array<bigint>>")
    maps = [None, [], [("k", None), ("e", [])], [("k", [None, 1])]]
    rows = pa.table(
        {
            "id": range(4),
            "l": [None, [], [{"x": 1}], [None, {"x": None}]],
            "m": pa.array(maps, pa.map_(pa.string(), pa.list_(pa.int64()))),
            "s": [None, {"l": None}, {"l": []}, {"l": [None, 1]}],
        }
    )

    write(rest.load_table(table.name), rows)

    assert not difference(rows_of([table.read(columns=tuple(rows.column_names)).expected]), rows_of([rows]))
    assert ids_where(table, "l IS NULL") == ids_where(table, "m IS NULL") == [0]
    assert ids_where(table, "l IS NOT NULL") == ids_where(table, "m IS NOT NULL") == [1, 2, 3]


def test_spark_loads_a_table_whose_last_writers_clock_was_ahead(table, write):
    table.create("n int")
    table.insert(range(2), "0")
    path = Path(table.metadata)
    metadata = json.loads(path.read_text())
    ahead = metadata["last-updated-ms"] + 5 * 60_000
    metadata["last-updated-ms"] = ahead
    metadata["snapshots"][-1]["timestamp-ms"] = metadata["snapshot-log"][-1]["timestamp-ms"] = ahead
    path.write_text(json.dumps(metadata))
    path.with_name(f".{path.name}.crc").unlink()

    write(HadoopCatalog(table).load_table(), pa.table({"id": [2]}))  # pyiceberg writes the metadata file

    assert ids_where(table, "true") == [0, 1, 2]


def test_write_defaults(table, rest, write):
    """A column that the rows lack gets its write default. A null that is given stays null."""
    table.version = 3
    table.create("s struct<a: bigint>")
    table.insert(range(1), "struct(id)")
    names = {type_name: f"a_{type_name.partition('(')[0]}" for type_name in DEFAULTS}
    update = table.java.updateSchema()
    for type_name, default in DEFAULTS.items():
        update.addColumn(None, names[type_name], *typed_default(table, type_name, default))
    update.addColumn("s", "b", *typed_default(table, "string", '"nested"')).commit()
    table.java.updateSchema().updateColumnDefault("a_int", typed_default(table, "int", "8")[-1]).commit()
    (initial,) = table.read().expected.to_pylist()

    rows = pa.table({"id": [1], "pad": [table.pad], "s": [{"a": 0}], "a_long": pa.array([None], pa.int64())})
    write(rest.load_table(table.name), rows)

    written = initial | {"id": 1, "a_int": 8, "a_long": None}
    assert table.read().expected.sort_by("id").to_pylist() == [initial, written]


def test_the_unknown_type(table, rest, write):
    table.version = 3
    table.create("n int")
    add_columns(table, nothing="unknown", after="long")
    commit(table, data_files(table, [{"id": 0, "after": 0}]))
    rows = pa.table({"id": [0, 1], "nothing": pa.nulls(2), "after": [0, 1]})

    write(rest.load_table(table.name), rows.slice(1))

    assert not difference(rows_of([table.read_generic(columns=tuple(rows.column_names)).expected]), rows_of([rows]))
    for task in as_list(table.java.newScan().planFiles()):
        assert "nothing" not in pq.read_schema(task.file().location()).names


def test_parquets_own_reader_skips_no_page_that_matches(table, rest, write):
    """Iceberg's readers pass the column index over. Spark's reader of plain Parquet uses it."""
    table.create("x double, s string", properties=LARGE_ROW_GROUPS | {"write.parquet.page-row-limit": 2})
    add_columns(table, token="uuid")
    nan, texts = float("nan"), ["a", "b", "é", "z", "\U0001f600", "\uffff", "y", "z" * 5000]
    rows = with_tokens(range(8)).append_column("x", [[1, 2, 3, 4, nan, nan, 8, 9]]).append_column("s", [texts])
    write(ours := rest.load_table(table.name), rows)

    (task,) = ours.scan().plan_files()
    assert pq.read_metadata(task.file.file_path).row_group(0).column(0).has_column_index
    plain = table.spark.read.schema("id long, x double, s string").parquet(task.file.file_path)
    matching = {"id = 5": [5], "x > 8.5": [4, 5, 7], "x = 3": [2]} | {f"s = '{s}'": [n] for n, s in enumerate(texts)}
    for where, expected in matching.items():
        assert sorted(row.id for row in plain.where(where).collect()) == expected == ids_where(table, where)
    assert [ids_where(table, f"token = '{token}'") for token in TOKENS] == [[0, 2, 4, 6], [1, 3, 5, 7]]
