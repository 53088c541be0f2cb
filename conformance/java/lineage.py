"""The lineage that Java gives the rows of a table of format v3."""

from pathlib import Path
from typing import NamedTuple

import fastavro
from py4j.java_gateway import JavaObject
from pyarrow import orc

from conformance.java.iterables import as_list
from conformance.java.table import SparkTable

_COLUMNS = ("id", "_file", "_pos", "_row_id", "_last_updated_sequence_number")


class Lineage(NamedTuple):
    id: int
    row_id: int | None
    last_updated: int | None


def lineage(table: SparkTable, generic: bool = False) -> list[Lineage]:
    """Ask Spark, or Java's generic reader, and sort the rows.

    Java 1.10 gives all rows of an ORC or Avro file the same id. For those, this applies the spec to Java's metadata.
    """
    read = table.read_generic if generic else table.read
    files = (task.file() for task in as_list(table.java.newScan().planFiles()))
    by_the_spec = {file.location(): _by_the_spec(file) for file in files if file.format().name() != "PARQUET"}
    rows = []
    for row in read(columns=_COLUMNS).expected.to_pylist():
        if row["_file"] in by_the_spec:
            rows.append(Lineage(row["id"], *by_the_spec[row["_file"]][row["_pos"]]))
        else:
            rows.append(Lineage(row["id"], row["_row_id"], row["_last_updated_sequence_number"]))
    return sorted(rows)


def _by_the_spec(file: JavaObject) -> list[tuple[int, int]]:
    """Give each row's id and sequence number: those that the file stores, or else those that the row inherits."""
    first_row_id, sequence_number = file.firstRowId(), file.dataSequenceNumber()
    with Path(file.location()).open("rb") as stream:
        is_orc = file.format().name() == "ORC"
        records = orc.read_table(stream).to_pylist() if is_orc else list(fastavro.reader(stream))
    values = []
    for position, record in enumerate(records):
        row_id, last_updated = record.get("_row_id"), record.get("_last_updated_sequence_number")
        values.append((first_row_id + position if row_id is None else row_id, last_updated or sequence_number))
    return values


def check_row_ids(table: SparkTable, rows: list[Lineage]) -> None:
    """Each row has an id of its own, which no later commit can give out again."""
    row_ids = {row.row_id for row in rows}
    assert None not in row_ids
    assert len(row_ids) == len(rows)
    assert max(row_ids) < table.java.operations().current().nextRowId()
