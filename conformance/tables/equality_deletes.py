"""Equality deletes, as Flink writes them."""

from datetime import date, datetime, timezone
from decimal import Decimal

from conformance.java.files import commit, data_files, delete_keys, equality_deletes
from conformance.java.table import SparkTable
from conformance.recipes import Cases, recipe


@recipe()
def equality_keys(t: SparkTable) -> Cases:
    t.create("a int, b string, nested struct<key: int, other: string>")
    t.insert(range(200), "nullif(id % 10, 9), nullif(string(id % 4), '3'), struct(id % 50, 'x')")
    delete_keys(t, ["a"], {"a": 7}, {"a": 7}, {"a": 77})
    yield t.read()
    delete_keys(t, ["a", "b"], {"a": 1, "b": "1"}, {"a": 2, "b": "0"}, {"a": 3}, {"b": "1"}, {"a": 0, "b": ""})
    delete_keys(t, ["id"], *({"id": id_, "a": -1, "b": "not a key"} for id_ in range(40, 100)), whole_rows=True)
    yield t.read()
    delete_keys(t, ["a"], {"a": None})
    yield t.read("id > 20", ("id", "_pos"))
    yield t.read("b = '0'", ("nested",))
    delete_keys(t, ["nested.key"], {"nested": {"key": 4}})
    yield t.read()


@recipe()
def equality_key_types(t: SparkTable) -> Cases:
    t.create("flag boolean, amount decimal(20, 2), day date, moment timestamp, bytes binary")
    t.insert(range(100), "id = 1, id / 4, date_from_unix_date(id - 50), timestamp_micros(id - 50), binary(string(id))")
    keys = {
        "flag": True,
        "amount": Decimal("2.50"),
        "day": date(1969, 12, 31),
        "moment": datetime(1970, 1, 1, microsecond=7, tzinfo=timezone.utc),
        "bytes": b"88",
    }
    commit(t, deletes=[file for name in keys for file in equality_deletes(t, [name], [keys])])
    yield t.read(columns=("id",))


@recipe(["parquet"], versions=(2, 3))
def upserts(t: SparkTable) -> Cases:
    """An equality delete spares the rows of its own commit and later ones; other deletes mix in."""
    t.create("text string")
    t.insert(range(150), "'first'")
    for ids, text in (range(0, 100, 2), "second"), (range(0, 200, 3), "third"):
        rows = [{"id": id_, "text": text} for id_ in ids]
        commit(t, data_files(t, rows), equality_deletes(t, ["id"], rows))
    t.insert(range(10), "'appended'")
    yield t.read()
    t.delete("id % 5 = 1")
    yield t.read(columns=("*", "_pos"))
    yield t.read("text = 'first'", ("text",))
    t.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    delete_keys(t, ["id"], {"id": 3})
    yield t.read()


@recipe()
def equality_scope(t: SparkTable) -> Cases:
    """A delete reaches its own partition of its own spec, or everything if its spec is unpartitioned."""
    t.create("part int, key int")
    values = "nullif(id % 3, 2), id % 10"
    t.insert(range(60), values)
    t.alter("ADD PARTITION FIELD part")
    t.insert(range(60, 240), values)
    delete_keys(t, ["key"], {"part": 0, "key": 1}, {"part": None, "key": 2})
    delete_keys(t, ["part", "key"], {"part": 1, "key": 4})
    yield t.read()
    t.alter("DROP PARTITION FIELD part")
    delete_keys(t, ["key"], {"key": 3})
    yield t.read()
    yield t.read("part = 1", ("id",))


@recipe()
def equality_key_evolution(t: SparkTable) -> Cases:
    t.create("key int")
    t.insert(range(100), "id % 10")
    delete_keys(t, ["key"], {"key": 1})
    t.alter("RENAME COLUMN key TO renamed", "ALTER COLUMN renamed TYPE bigint", "ADD COLUMN added string")
    t.insert(range(100, 200), "id % 10, string(id % 2)")
    delete_keys(t, ["renamed", "added"], {"renamed": 2}, {"renamed": 3, "added": "1"})
    yield t.read()
    others = t.read(columns=("id", "added"))
    for change in "DROP COLUMN renamed", "ADD COLUMN renamed bigint":
        t.alter(change)
        yield t.unchanged(others, java_can_plan=False)
