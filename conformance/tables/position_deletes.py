"""Position delete files and deletion vectors, as Spark's DELETE, UPDATE and MERGE leave them."""

from conformance.java.files import commit, position_deletes_with_rows
from conformance.java.table import SparkTable
from conformance.recipes import FORMATS, Cases, recipe


def _delete_by_position(t: SparkTable, granularity: str) -> Cases:
    t.create("part int, text string", "part", {"write.delete.granularity": granularity})
    t.insert(range(300), "id % 2, string(id)")
    t.insert(range(300, 500), "id % 2, string(id)")
    t.delete("id % 7 = 0 OR id BETWEEN 50 AND 99")  # The second row group of two files goes whole.
    t.update("text = 'updated'", "id % 10 = 3 OR id = 499")
    yield t.read()
    yield t.read("id >= 200 AND part = 1", ("text",))
    yield t.read("id >= 120", ("id", "_file", "_pos"))


@recipe()
def deletes_per_file(t: SparkTable) -> Cases:
    return _delete_by_position(t, "file")


@recipe()
def deletes_per_partition(t: SparkTable) -> Cases:
    return _delete_by_position(t, "partition")


@recipe(versions=(3,))
def deletion_vectors(t: SparkTable) -> Cases:
    return _delete_by_position(t, "file")


@recipe()
def deletes_that_carry_rows(t: SparkTable) -> Cases:
    t.create("pos int, file_path string")  # Named like the delete file's own columns.
    t.insert(range(100), "99 - id, 'elsewhere'")
    commit(t, deletes=[position_deletes_with_rows(t, range(0, 100, 3))])
    yield t.read()


@recipe(["parquet"], versions=(3,))
def dense_deletion_vector(t: SparkTable) -> Cases:
    """One vector with each kind of Roaring container: a bitmap, a run and an array."""
    t.create("n int", properties={"write.parquet.row-group-size-bytes": 50_000})
    t.insert(range(140_000), "id")
    t.delete("(id < 65536 AND id % 3 != 0) OR id BETWEEN 65536 AND 131000 OR id % 1001 = 0")
    yield t.read("id < 300 OR (id > 65000 AND id < 131300) OR id > 139000", ("id",))


@recipe(["parquet"])
def deletes_in_other_formats(t: SparkTable) -> Cases:
    """Data and delete files in all three formats, then vectors that replace some of the delete files."""
    t.create("n int", properties={"write.delete.granularity": "partition"})
    for index, file_format in enumerate(FORMATS):
        t.set({"write.format.default": file_format})
        t.insert(range(index * 100, index * 100 + 100), "id")
    for index, file_format in enumerate(FORMATS):
        t.set({"write.delete.format.default": file_format})
        t.delete(f"id % 10 = {index}")
    yield t.read()
    t.set({"format-version": 3})
    t.delete("id % 10 = 5 AND id < 150")
    yield t.read()
    yield t.read("n > 60", ("_pos", "_file"))


@recipe(["parquet"], versions=(2, 3))
def merge_and_compact(t: SparkTable) -> Cases:
    t.create("part int, text string", "part")
    t.insert(range(240), "id % 3, 'first'")
    t.spark.sql(
        f"MERGE INTO {t.name} old USING ({t.select(range(150, 300), 'id % 3 AS part, string(id) AS text')}) new"
        " ON old.id = new.id WHEN MATCHED AND old.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET *"
        " WHEN NOT MATCHED THEN INSERT *"
    )
    t.delete("id % 3 = 2")  # Not a partition filter, so files stay with no live row.
    yield t.read()
    t.call("rewrite_data_files", "where => 'part = 0'", "options => map('rewrite-all', 'true')")
    yield t.read()
