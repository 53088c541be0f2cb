"""Time travel, tags and branches."""

from conformance.java.table import SparkTable
from conformance.recipes import Cases, recipe


@recipe(["parquet"], versions=(1, 2, 3))
def snapshots_and_refs(t: SparkTable) -> Cases:
    t.create("name string", properties={"write.delete.mode": "copy-on-write"} if t.version == 1 else {})
    t.insert(range(100), "string(id)")
    first = t.snapshot_id
    t.delete("id % 4 = 0")
    t.alter("CREATE TAG release", "CREATE BRANCH audit")
    t.insert(range(100, 160), "'audited'", branch="audit")
    t.insert(range(200, 260), "'main'")
    t.delete("id % 4 = 1")
    yield t.read(at="audit")
    t.alter("RENAME COLUMN name TO label", "ADD COLUMN name int")
    yield t.read()
    yield t.read("name = '8'", at=first)
    yield t.read("name > '5'", at="release")
    t.call("rollback_to_snapshot", f"snapshot_id => {first}")
    yield t.read()
