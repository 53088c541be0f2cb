"""Hive-style folders added with `add_files`: no field ids, and no partition columns in the files."""

from pathlib import Path

import fastavro

from conformance.java.files import delete_keys
from conformance.java.table import SparkTable
from conformance.recipes import Cases, recipe

_SMALL_PIECES = {
    "parquet.block.size": 1,
    "parquet.page.size.row.check.min": 25,
    "parquet.page.size.row.check.max": 25,
    "orc.stripe.row.count": 25,
}
_POINT = {"type": "record", "name": "point", "fields": [{"name": "x", "type": "long"}]}
_AVRO_TYPES = {
    "id": "long",
    "text": "string",
    "s": _POINT,
    "l": {"type": "array", "items": ["null", "point"]},
    "m": {"type": "map", "values": ["null", "long"]},
}
_AVRO_FIELDS = [{"name": name, "type": ["null", kind]} for name, kind in _AVRO_TYPES.items()]


@recipe()
def hive_folders(t: SparkTable) -> Cases:
    point = "struct<x: bigint>"
    t.create(f"text string, s {point}, l array<{point}>, m map<string, bigint>, n int, tag string", "n, tag")
    values = (
        "string(id) AS text, IF(id % 5 = 0, NULL, struct(id AS x)) AS s,"
        " IF(id % 7 = 0, NULL, array(struct(id AS x))) AS l, map('k', id) AS m"
    )
    folder = t.new_path()
    _write(t, range(100), values, folder / "n=0" / "tag=a b")
    _write(t, range(100, 200), values, folder / "n=1" / "tag=__HIVE_DEFAULT_PARTITION__")
    _add_files(t, folder)
    yield t.read()
    yield t.read("n = 0", ("id",))
    t.insert(range(200, 260), f"{values}, 0, ''")
    t.alter("RENAME COLUMN text TO renamed", "RENAME COLUMN s.x TO y", "ADD COLUMN added int")
    t.delete("id % 9 = 0")
    delete_keys(t, ["n", "renamed"], {"n": 0, "tag": "a b", "renamed": "7"})
    yield t.read()
    yield t.read("renamed > '5' AND tag IS NOT NULL", ("id", "s", "n", "_pos"))


@recipe(["parquet"])
def hive_parquet_types(t: SparkTable) -> Cases:
    """INT96 timestamps, narrow integers, and the lists, maps and decimals of Spark's legacy layout."""
    t.create("moment timestamp, tiny int, amount decimal(9, 2), l array<int>, m map<int, string>")
    moments = "'1969-12-31 23:59:59.999999', '2024-02-29 12:00:00.000001', '0001-01-01', '9999-12-31 23:59:59', NULL"
    values = (
        f"timestamp(elt(id % 5 + 1, {moments})) AS moment, tinyint(id - 100) AS tiny,"
        " CAST(id / -4 AS decimal(9, 2)) AS amount, array(int(id), NULL) AS l, map(int(id), 'v') AS m"
    )
    folder = t.new_path()
    for legacy, ids in (True, range(100)), (False, range(100, 200)):
        t.spark.conf.set("spark.sql.parquet.writeLegacyFormat", legacy)
        _write(t, ids, values, folder)
    _add_files(t, folder)
    yield t.read()
    yield t.read("moment > '2000-01-01T00:00:00+00:00' AND tiny < 0", ("id",))


@recipe(["orc"])
def hive_orc_types(t: SparkTable) -> Cases:
    t.create("wall timestamp_ntz, tiny int, short int, day date, amount decimal(9, 2)")
    folder = t.new_path()
    values = (
        "timestamp_micros((id - 50) * 86400000001) AS wall, tinyint(id - 50) AS tiny, smallint(id * 300) AS short,"
        " date_from_unix_date(id - 50) AS day, CAST(id / -4 AS decimal(9, 2)) AS amount"
    )
    _write(t, range(100), values, folder)
    _add_files(t, folder)
    yield t.read()
    yield t.read("tiny < 0 AND short > 3000", ("id",))


def _write(t: SparkTable, ids: range, values: str, folder: Path) -> None:
    frame = t.spark.sql(t.select(ids, values))
    if t.file_format != "avro":
        frame.write.save(str(folder), t.file_format, "append", **_SMALL_PIECES)
        return
    folder.mkdir(parents=True)
    with (folder / "rows.avro").open("wb") as file:  # Spark comes without its Avro source.
        rows = (row.asDict(recursive=True) for row in frame.collect())
        fastavro.writer(file, {"type": "record", "name": "row", "fields": _AVRO_FIELDS}, rows, sync_interval=400)


def _add_files(t: SparkTable, folder: Path) -> None:
    t.call("add_files", f"source_table => '`{t.file_format}`.`{folder}`'")
