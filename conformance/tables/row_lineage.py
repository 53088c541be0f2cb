"""Row ids and the sequence numbers of last updates, inherited and stored."""

from conformance.java.answers import to_arrow
from conformance.java.table import SparkTable
from conformance.reads import Case, Read
from conformance.recipes import Cases, recipe

LINEAGE = ("id", "_row_id", "_last_updated_sequence_number")


@recipe(["parquet"], versions=(3,))
def lineage_through_updates(t: SparkTable) -> Cases:
    t.create("part int, text string", "part")
    t.insert(range(120), "id % 2, string(id)")
    t.insert(range(120, 200), "id % 2, string(id)")
    t.delete("id % 7 = 0")
    yield t.read(columns=LINEAGE)
    t.update("text = 'by vector'", "id % 10 = 3")
    t.set({"write.update.mode": "copy-on-write"})
    t.update("text = 'by copy'", "id % 10 = 4 AND id < 100")
    yield t.read(columns=LINEAGE)
    t.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    t.insert(range(200, 260), "id % 2, string(id)")
    yield t.read("id >= 90 AND part = 1", ("id", "_pos", "_row_id", "_last_updated_sequence_number"))


@recipe(["orc", "avro"], versions=(3,))
def inherited_lineage(t: SparkTable) -> Cases:
    """Here Java 1.10 gives all rows of a file its first id, so Spark applies the spec to Java's metadata."""
    t.create("part int", "part")
    t.insert(range(120), "id % 2")
    t.insert(range(120, 200), "id % 2")
    t.delete("id % 7 = 0")
    by_the_spec = t.spark.sql(
        "SELECT id, data_file.first_row_id + _pos AS _row_id, sequence_number AS _last_updated_sequence_number"
        f" FROM (SELECT id, _file, _pos FROM {t.name}) JOIN {t.name}.entries ON _file = data_file.file_path"
    )
    yield Case(t.metadata, Read(columns=LINEAGE), to_arrow(by_the_spec))


@recipe(["parquet"], versions=(1, 2))
def lineage_after_an_upgrade(t: SparkTable) -> Cases:
    t.create("text string")
    t.insert(range(60), "string(id)")
    t.insert(range(60, 100), "string(id)")
    before = t.snapshot_id
    t.set({"format-version": 3})
    yield t.read(columns=LINEAGE)
    t.insert(range(100, 130), "string(id)")
    yield t.read(columns=LINEAGE)
    t.update("text = 'updated'", "id % 10 = 3")
    yield t.read(columns=LINEAGE)
    yield t.read(columns=LINEAGE, at=before)
