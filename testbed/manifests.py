"""Manifests and manifest lists of format v1, v2 and v3, written and read with fastavro."""

import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import fastavro
from pyiceberg import types as t
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import (
    DATA_FILE_TYPE,
    MANIFEST_LIST_FILE_SCHEMAS,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.schema import make_compatible_name
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from testbed.encoding import avro_record, stored

DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
EXISTING, ADDED, DELETED = range(3)
STATISTICS = ("column_sizes", "value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds")

Manifest = dict[str, Any]
"""A row of a manifest list, by the spec's field names."""


@dataclass(frozen=True, eq=False)
class ContentFile:
    """What a manifest records of a data or delete file, by the spec's field names. The file need not exist.

    `partition` holds stored values (days for a date, bytes for a UUID). Bounds are bytes, as `to_bytes` of
    `pyiceberg.conversions` gives them. `sequence_number` is the data sequence number; None takes the commit's.
    """

    file_path: str
    record_count: int
    file_size_in_bytes: int
    file_format: str = "PARQUET"
    content: int = DATA
    spec_id: int = 0
    partition: tuple[Any, ...] = ()
    split_offsets: Sequence[int] | None = None
    column_sizes: dict[int, int] | None = None
    value_counts: dict[int, int] | None = None
    null_value_counts: dict[int, int] | None = None
    nan_value_counts: dict[int, int] | None = None
    lower_bounds: dict[int, bytes] | None = None
    upper_bounds: dict[int, bytes] | None = None
    key_metadata: bytes | None = None
    equality_ids: Sequence[int] | None = None
    first_row_id: int | None = None
    referenced_data_file: str | None = None
    content_offset: int | None = None
    content_size_in_bytes: int | None = None
    sequence_number: int | None = None

    @property
    def key(self) -> tuple[str, int | None]:
        """What tells this file from others: deletion vectors share a path."""
        return self.file_path, self.content_offset


@dataclass(frozen=True)
class Entry:
    """A row of a manifest. `snapshot_id` is the snapshot that added the file, or deleted it."""

    status: int
    file: ContentFile
    snapshot_id: int
    file_sequence_number: int | None = None


def put(table: Table, name: str, content: bytes) -> str:
    """Write a file under the table's location through its FileIO, and give its path."""
    path = f"{table.location()}/{name}"
    with table.io.new_output(path).create(overwrite=True) as stream:
        stream.write(content)
    return path


def partition_type(table: Table, spec_id: int) -> t.StructType:
    """Give a spec's partition struct, under the newest schema that has all its source columns."""
    spec = table.specs()[spec_id]
    sources = {field.source_id for field in spec.fields}
    schema = next(schema for schema in reversed(table.metadata.schemas) if sources <= schema.field_ids)
    return t.StructType(*(t.NestedField(f.field_id, f.name, f.field_type) for f in spec.partition_type(schema).fields))


def write_manifest(table: Table, entries: Sequence[Entry], snapshot_id: int, sequence_number: int) -> Manifest:
    """Write entries of one spec, all data or all deletes, and give the row that lists the manifest."""
    [(spec_id, deletes)] = {(entry.file.spec_id, entry.file.content != DATA) for entry in entries}
    partition = partition_type(table, spec_id)
    names = [make_compatible_name(field.name) for field in partition.fields]
    header = {
        "schema": table.schema().model_dump_json(),
        "partition-spec": json.dumps(json.loads(table.specs()[spec_id].model_dump_json())["fields"]),
        "partition-spec-id": spec_id,
        "content": "deletes" if deletes else "data",
    }
    schema = avro_record("manifest_entry", _entry_fields(partition, table.format_version))
    content = _avro(table, schema, (_entry_row(entry, names) for entry in entries), header)
    live = [entry.file.sequence_number for entry in entries if entry.status != DELETED]
    manifest = {
        "manifest_path": put(table, f"metadata/{uuid4()}-m0.avro", content),
        "manifest_length": len(content),
        "partition_spec_id": spec_id,
        "content": int(deletes),
        "sequence_number": sequence_number,
        "min_sequence_number": min((sequence_number if n is None else n for n in live), default=sequence_number),
        "added_snapshot_id": snapshot_id,
        "partitions": [
            _field_summary([entry.file.partition[index] for entry in entries], field.field_type)
            for index, field in enumerate(partition.fields)
        ],
    }
    for status, name in {EXISTING: "existing", ADDED: "added", DELETED: "deleted"}.items():
        counts = [entry.file.record_count for entry in entries if entry.status == status]
        manifest |= {f"{name}_files_count": len(counts), f"{name}_rows_count": sum(counts)}
    return manifest


def write_manifest_list(table: Table, manifests: Iterable[Manifest], snapshot_id: int) -> str:
    """Write a snapshot's manifest list, and give its path."""
    schema = avro_record("manifest_file", MANIFEST_LIST_FILE_SCHEMAS[table.format_version].fields)
    content = _avro(table, schema, manifests, {"snapshot-id": snapshot_id})
    return put(table, f"metadata/snap-{snapshot_id}-{uuid4()}.avro", content)


def read_manifest_list(table: Table, snapshot: Snapshot | None) -> list[Manifest]:
    """Give a snapshot's manifests, with the values that v1 leaves out."""
    v1 = {"content": DATA, "sequence_number": 0, "min_sequence_number": 0}
    return [v1 | row for row in _rows(table, snapshot.manifest_list)] if snapshot else []


def live_entries(table: Table, manifest: Manifest) -> list[Entry]:
    """Give a manifest's files that are not deleted, as the EXISTING entries that a later manifest would hold."""
    kinds = [field.field_type for field in partition_type(table, manifest["partition_spec_id"]).fields]

    def inherited(row: dict[str, Any], name: str, source: str = "sequence_number") -> int:
        return manifest[source] if row.get(name) is None else row[name]

    def entry(row: dict[str, Any]) -> Entry:
        known = {name: value for name, value in row["data_file"].items() if name in ContentFile.__annotations__}
        known |= {name: {pair["key"]: pair["value"] for pair in known[name]} for name in STATISTICS if known.get(name)}
        known["partition"] = tuple(map(stored, known["partition"].values(), kinds))
        known |= {"spec_id": manifest["partition_spec_id"], "sequence_number": inherited(row, "sequence_number")}
        added_by = inherited(row, "snapshot_id", "added_snapshot_id")
        return Entry(EXISTING, ContentFile(**known), added_by, inherited(row, "file_sequence_number"))

    live = [row for row in _rows(table, manifest["manifest_path"]) if row["status"] != DELETED]
    next_row_id = manifest.get("first_row_id")
    for file in (row["data_file"] for row in live):
        if next_row_id is not None and file.get("first_row_id") is None:
            file["first_row_id"], next_row_id = next_row_id, next_row_id + file["record_count"]
    return list(map(entry, live))


def _entry_fields(partition: t.StructType, version: int) -> tuple[t.NestedField, ...]:
    """Give the fields that Java writes: unlike pyiceberg's, equality ids are ints and v2 has a referenced file."""
    fields = {field.name: field for field in data_file_with_partition(partition, version).fields}
    if version > 1:
        fields["equality_ids"] = t.NestedField(135, "equality_ids", t.ListType(136, t.IntegerType()))
        fields["referenced_data_file"] = DATA_FILE_TYPE[3].field(143)
    return manifest_entry_schema_with_data_file(version, t.StructType(*fields.values())).fields


def _entry_row(entry: Entry, partition_names: list[str]) -> dict[str, Any]:
    file = {**vars(entry.file), "block_size_in_bytes": 64 << 20}
    file["partition"] = dict(zip(partition_names, entry.file.partition, strict=True))
    file |= {name: [{"key": k, "value": v} for k, v in file[name].items()] for name in STATISTICS if file[name]}
    file |= {name: None for name in STATISTICS if not file[name]}
    return {**vars(entry), "sequence_number": entry.file.sequence_number, "data_file": file}


def _field_summary(values: list[Any], kind: t.IcebergType) -> dict[str, Any]:
    present = [value for value in values if value is not None]
    ordered = [value for value in present if value == value]
    return {
        "contains_null": len(present) < len(values),
        "contains_nan": len(ordered) < len(present),
        "lower_bound": to_bytes(kind, min(ordered)) if ordered else None,
        "upper_bound": to_bytes(kind, max(ordered)) if ordered else None,
    }


def _avro(table: Table, schema: dict[str, Any], rows: Iterable[dict[str, Any]], header: dict[str, Any]) -> bytes:
    sink = io.BytesIO()
    metadata = {key: str(value) for key, value in {"format-version": table.format_version, **header}.items()}
    fastavro.writer(sink, schema, rows, codec="deflate", sync_interval=64_000, metadata=metadata)
    return sink.getvalue()


def _rows(table: Table, path: str) -> list[dict[str, Any]]:
    with table.io.new_input(path).open() as stream:
        return list(fastavro.reader(io.BytesIO(stream.read())))
