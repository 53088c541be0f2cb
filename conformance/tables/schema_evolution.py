"""Columns renamed, swapped, dropped, added and promoted, at the top and inside nested types."""

from conformance.java.files import delete_keys
from conformance.java.table import SparkTable
from conformance.recipes import Cases, recipe

# Iceberg's name for a type, and a default in its JSON form.
DEFAULTS = {
    "boolean": "true",
    "int": "7",
    "long": "-9000000000",
    "float": "1.5",
    "double": "-2.25",
    "decimal(9, 2)": '"12.30"',
    "date": '"1969-07-20"',
    "timestamp": '"2020-02-29T01:02:03.000004"',
    "timestamptz": '"1960-01-01T00:00:00.5+00:00"',
    "string": '"unset"',
    "binary": '"00FF"',
}


@recipe()
def evolved_columns(t: SparkTable) -> Cases:
    t.create("a string, b string, gone int, small int, ratio float, amount decimal(7, 2)")
    t.insert(range(100), "concat('a', id), concat('b', id), id, id - 50, id / 10, id / 4")
    before = t.snapshot_id
    t.alter(
        "RENAME COLUMN a TO swap",
        "RENAME COLUMN b TO a",
        "RENAME COLUMN swap TO b",
        "DROP COLUMN gone",
        "ADD COLUMN gone string",
        "ALTER COLUMN small TYPE bigint",
        "ALTER COLUMN ratio TYPE double",
        "ALTER COLUMN amount TYPE decimal(30, 2)",
        "ALTER COLUMN amount AFTER pad",
    )
    t.insert(range(100, 200), "id * 1e15, concat('a', id), concat('b', id), id * 10000000000, id / 10, 'back'")
    yield t.read()
    yield t.read("a = 'b7' OR b = 'a107'")
    yield t.read("gone IS NULL", ("gone",))
    yield t.read("small < -20 OR small > 1900000000000", ("id",))
    yield t.read("small < 5000000000 AND ratio > 2.5 AND amount <= 20.00", ("id",))
    yield t.read("a = 'a7' OR gone > 95", at=before)


@recipe()
def evolved_nested_fields(t: SparkTable) -> Cases:
    fields = "struct<a: int, b: string, gone: int>"
    t.create(f"s struct<deep: {fields}>, l array<{fields}>, m map<string, {fields}>, numbers array<int>")

    def values(item: str) -> str:
        item = f"IF(id % 3 = 0, NULL, {item})"
        nested = f"struct({item})", f"slice(array({item}, {item}), 1, id % 4)", f"map('k', {item})", "array(id, NULL)"
        return ", ".join(f"IF(id % 5 = 0, NULL, {value})" for value in nested)

    t.insert(range(100), values("struct(id, string(id), id)"))
    for parent in "s.deep", "l.element", "m.value":
        update = t.java.updateSchema().renameColumn(f"{parent}.a", "b").renameColumn(f"{parent}.b", "a")
        update.updateColumn(f"{parent}.a", t.iceberg.types.Types.LongType.get()).deleteColumn(f"{parent}.gone").commit()
        t.alter(f"ADD COLUMN {parent}.gone double", f"ALTER COLUMN {parent}.a FIRST")
    t.alter("ALTER COLUMN numbers.element TYPE bigint", "RENAME COLUMN s TO outer", "ADD COLUMN added map<int, int>")
    t.insert(range(100, 200), values("struct(string(id), id * 10000000000, id / 2)") + ", map(id, 1)")
    yield t.read()
    yield t.read("id >= 30 AND id < 130", ("id", "m"))
    yield t.read("outer.deep.b > 70", ("l",))
    yield t.read("outer.deep.gone IS NULL", ("id",))


@recipe(["parquet", "avro"], versions=(3,))  # Java reads no defaults from ORC.
def defaults(t: SparkTable) -> Cases:
    t.create("s struct<a: int>, l array<struct<a: int>>")
    nested = "IF(id % 4 = 0, NULL, struct(id{0})), array(struct(id{0}))"
    t.insert(range(100), nested.format(""))
    update = t.java.updateSchema()
    for type_name, default in DEFAULTS.items():
        update.addColumn(None, f"a_{type_name.partition('(')[0]}", *typed_default(t, type_name, default))
    for parent in "s", "l":
        update.addColumn(parent, "b", *typed_default(t, "string", '"nested"'))
    update.commit()
    t.java.updateSchema().updateColumnDefault("a_int", typed_default(t, "int", "8")[-1]).commit()
    t.insert(range(100, 150), nested.format(", NULL") + ", NULL" * len(DEFAULTS))
    yield t.read()
    yield t.read("a_int = 7", ("id",))
    yield t.read("a_string IS NULL", ("id", "a_int"))
    delete_keys(t, ["id", "a_int"], {"id": 1, "a_int": 7}, {"id": 2}, {"id": 101, "a_int": 7}, {"id": 102})
    yield t.read(columns=("id",))


@recipe(["parquet"], versions=(3,))
def defaults_beyond_spark(t: SparkTable) -> Cases:
    t.create("n int")
    t.insert(range(60), "id")
    update = t.java.updateSchema()
    update.addRequiredColumn(None, "token", *typed_default(t, "uuid", '"f79c3e09-677c-4bbd-a479-3f349cb785e7"'))
    update.addColumn(None, "code", *typed_default(t, "fixed[2]", '"00FF"'))
    update.addColumn(None, "clock", *typed_default(t, "time", '"22:31:08.000001"')).commit()
    yield t.read_generic()


def typed_default(t: SparkTable, type_name: str, default: str) -> tuple[object, None, object]:
    """Give the type, comment and default that `addColumn` takes."""
    kind = t.iceberg.types.Types.fromPrimitiveString(type_name)
    value = t.iceberg.SingleValueParser.fromJson(kind, default)
    return kind, None, t.iceberg.expressions.Expressions.lit(value).to(kind)
