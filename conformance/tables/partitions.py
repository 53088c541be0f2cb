"""Every partition transform, and specs that change under the data."""

from conformance.java.table import SparkTable
from conformance.recipes import Cases, recipe

_TRANSFORMS = (
    "text",
    "bucket(3, n)",
    "bucket(2, text)",
    "truncate(20, n)",
    "truncate(1, text)",
    "truncate(1000, amount)",
    "years(moment)",
    "months(day)",
    "days(moment)",
    "hours(moment)",
)


@recipe(["parquet"], versions=(1, 2))
def every_transform(t: SparkTable) -> Cases:
    """One append under each transform, around zero and the epoch. Format v1 keeps dropped fields as void."""
    t.create("n int, text string, amount decimal(9, 2), day date, moment timestamp")
    values = (
        "nullif(id % 60 - 30, 29), elt(id % 4 + 1, 'apple', 'avocado', 'éclair', NULL), (id % 60 - 30) / 2,"
        " date_from_unix_date(id % 60 - 30), timestamp_seconds((id % 60 - 30) * 200)"
    )
    t.insert(range(60), values)
    for index, transform in enumerate(_TRANSFORMS, start=1):
        t.alter(f"ADD PARTITION FIELD {transform} AS field_{index}")
        t.insert(range(index * 60, index * 60 + 60), values)
        t.alter(f"DROP PARTITION FIELD field_{index}")
    t.insert(range(1000, 1060), values)
    yield t.read()
    for where in (
        "n IN (-21, -20, 0)",
        "n < 0",
        "n IS NULL OR text IS NULL",
        "text = 'apple'",
        "text LIKE 'é%' OR text < 'av'",
        "text != 'apple'",
        "amount <= -10.00",
        "day >= '1969-12-31' AND day < '1970-01-02'",
        "moment < '1970-01-01T00:00:00+00:00' AND moment >= '1969-12-31T23:00:00+00:00'",
    ):
        yield t.read(where, ("id",))


@recipe()
def identity_of_each_type(t: SparkTable) -> Cases:
    columns = {
        "flag boolean": "id % 4 = 0",
        "n int": "id % 4",
        "ratio double": "id % 4 / 2",
        "amount decimal(20, 3)": "id % 4 * -1.5",
        "day date": "date_from_unix_date(-(id % 4))",
        "moment timestamp": "timestamp_micros(id % 4 * -1)",  # ORC cannot store these, but the partition values can.
        "wall timestamp_ntz": "to_timestamp_ntz(timestamp_micros(id % 4))",
        "text string": "elt(id % 4 + 1, '', 'a/b=c d%20+é', 'null', 'x')",
        "bytes binary": "binary(string(id % 4))",
    }
    t.create(", ".join(columns), ", ".join(column.split()[0] for column in columns))
    t.insert(range(200), ", ".join(f"IF(id % 4 = 3, NULL, {value})" for value in columns.values()))
    yield t.read()
    yield t.read("n < 1 OR text = 'null'", ("id",))
    yield t.read("flag = false AND ratio < 0.75 AND amount = -1.500 AND day = '1969-12-31'", ("text",))
    yield t.read("moment IS NULL OR wall > '1970-01-01T00:00:00.000001'", ("id",))


@recipe(["parquet"])
def evolved_partition_sources(t: SparkTable) -> Cases:
    t.create("n int, s struct<kind: string>, `odd namé` int", "n, bucket(2, n), s.kind, `odd namé`")
    t.insert(range(120), "id % 2, struct(string(id % 3)), 1")
    t.delete("id % 11 = 0")
    t.alter("ALTER COLUMN n TYPE bigint", "RENAME COLUMN n TO wide")
    t.insert(range(120, 180), "id % 2 * 10000000000, struct('0'), 2")
    t.delete("id % 13 = 0")
    yield t.read()
    yield t.read("wide IN (1, 10000000000) AND s.kind = '0'")
    others = t.read("wide = 0", ("id", "s"))
    t.alter("DROP PARTITION FIELD `odd namé`")
    t.java.updateSchema().deleteColumn("odd namé").commit()
    yield t.unchanged(others)
