"""Writing manifests and manifest lists.

An entry that is carried over keeps the bytes of its `data_file`, under the Avro type that its writer gave it. So its
statistics and partition values stay exact, and so do fields that this package does not know.
"""

import json
import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, lru_cache
from io import BytesIO
from math import copysign
from typing import Any, NamedTuple, TypeAlias

from deflate import deflate_compress
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from more_itertools import chunked, one
from pyiceberg.conversions import to_bytes
from pyiceberg.io import OutputFile
from pyiceberg.manifest import DATA_FILE_TYPE, MANIFEST_ENTRY_SCHEMAS, MANIFEST_LIST_FILE_SCHEMAS, DataFile
from pyiceberg.manifest import ManifestEntryStatus as Status
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.typedef import TableVersion
from pyiceberg.types import IntegerType, NestedField, UnknownType
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

from pyiceberg_planutil.compaction.groups import partition_of
from pyiceberg_planutil.io import avro
from pyiceberg_planutil.io.avro_schema import branches
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.storage import read_whole
from pyiceberg_planutil.manifests.flat import AvroFile, with_spec_names
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.table import TableView

ListRow: TypeAlias = dict[str, Any]
"""A row of a manifest list, by the spec's field names. It lacks the sequence numbers that the commit gives it."""

_ENTRIES_IN_A_BLOCK = 100


def _record(name: str, **fields: Any) -> Any:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


_HEADER = parse_schema({"type": "map", "values": "bytes"})
_BLOCK = parse_schema(_record("block", count="long", records="bytes"))


class _Entry(NamedTuple):
    head: dict[str, Any]
    """The status, the snapshot id and the sequence numbers."""
    record_count: int
    data_file: bytes


class ManifestWriter:
    """Writes the manifests of one new snapshot."""

    def __init__(self, version: TableVersion, snapshot_id: int) -> None:
        self._version = version
        self._snapshot_id = snapshot_id

    def added(self, output: OutputFile, table: TableView, files: Sequence[DataFile], sequence_number: int) -> ListRow:
        """Write a manifest of new data files of one spec, with this data sequence number."""
        spec = table.specs[files[0].spec_id]
        kinds = [IntegerType() if k in (None, UnknownType()) else k for k in table.partition_types(spec.spec_id)]
        data_file, names = _data_file_schema(self._version, spec, kinds)
        parsed = parse_schema(data_file)
        head = {"status": Status.ADDED, "snapshot_id": self._snapshot_id, "sequence_number": sequence_number}
        entries = [_Entry(head, file.record_count, _encoded(parsed, _as_avro(file, names))) for file in files]
        metadata = {
            "schema": table.schema.model_dump_json(),
            "schema-id": str(table.schema.schema_id),
            "partition-spec": json.dumps(json.loads(spec.model_dump_json())["fields"]),
            "partition-spec-id": str(spec.spec_id),
        }
        summaries = [_summary([file.partition[at] for file in files], kind) for at, kind in enumerate(kinds)]
        row = {"partition_spec_id": spec.spec_id, "content": 0, "partitions": summaries}
        field = {"name": "data_file", "field-id": 2, "type": data_file}
        return self._write(output, row, {key: text.encode() for key, text in metadata.items()}, field, entries)

    def without(
        self, output: OutputFile, table: TableView, manifest: Manifest, row: ListRow, gone: Container[str]
    ) -> ListRow:
        """Write a manifest again, with the files whose paths are in `gone` as deleted and the others as existing."""
        with naming_file(manifest.path, table.io.properties):
            data = read_whole(table.io, manifest.path)
            file, metadata = AvroFile.parse(data), _decoded(_HEADER, BytesIO(data[len(avro.MAGIC) :]))
            field, suffix = _data_file_field(file.header.schema, self._version)
            entries = []
            for old, encoded in _raw_entries(file):
                if old["status"] == Status.DELETED:
                    continue
                head = _with_inherited(old, manifest) | {"status": Status.EXISTING}
                if old["data_file"]["file_path"] in gone:
                    head |= {"status": Status.DELETED, "snapshot_id": self._snapshot_id}
                entries.append(_Entry(head, old["data_file"]["record_count"], encoded + suffix))
        return self._write(output, row, metadata, field, entries)

    def manifest_list(self, output: OutputFile, snapshot: Snapshot, rows: Iterable[ListRow]) -> None:
        schema = _avro_schema("manifest_file", MANIFEST_LIST_FILE_SCHEMAS[self._version].fields)
        parsed = parse_schema(schema)
        numbers = dict.fromkeys(("sequence_number", "min_sequence_number"), snapshot.sequence_number)
        metadata = {"snapshot-id": snapshot.snapshot_id, "parent-snapshot-id": snapshot.parent_snapshot_id}
        metadata |= {"format-version": self._version, "sequence-number": snapshot.sequence_number}
        records = [_encoded(parsed, numbers | row) for row in rows]
        _write_avro(output, schema, {key: str(value).encode() for key, value in metadata.items()}, [records])

    def _write(
        self, output: OutputFile, row: ListRow, metadata: Mapping[str, bytes], data_file: Any, entries: Sequence[_Entry]
    ) -> ListRow:
        head, parsed = _head_schema(self._version)
        own = {"format-version": str(self._version).encode(), "content": b"deletes" if row["content"] else b"data"}
        blocks = chunked((_encoded(parsed, entry.head) + entry.data_file for entry in entries), _ENTRIES_IN_A_BLOCK)
        length = _write_avro(output, head | {"fields": [*head["fields"], data_file]}, {**metadata, **own}, blocks)

        new = {name: row.get(name) for name in ("partition_spec_id", "content", "partitions")}
        new |= {"manifest_path": output.location, "manifest_length": length, "added_snapshot_id": self._snapshot_id}
        for status in Status:
            counts = [entry.record_count for entry in entries if entry.head["status"] == status]
            new |= {f"{status.name.lower()}_files_count": len(counts), f"{status.name.lower()}_rows_count": sum(counts)}
        live = [entry.head["sequence_number"] for entry in entries if entry.head["status"] != Status.DELETED]
        return new | {"min_sequence_number": min(live)} if live else new


def list_rows(table: TableView, snapshot: Snapshot, manifests: Sequence[Manifest]) -> list[ListRow]:
    """Return the whole row of each of a snapshot's manifests, with the values that format v1 leaves out."""
    with naming_file(snapshot.manifest_list, table.io.properties):
        file = AvroFile.parse(read_whole(table.io, snapshot.manifest_list))
        schema, stream = parse_schema(with_spec_names(file.header.schema)), BytesIO(b"".join(file.records()))
        rows = [_decoded(schema, stream) for _ in manifests]
    return [
        row
        | {"content": manifest.content, "added_snapshot_id": manifest.snapshot_id}
        | {"sequence_number": manifest.sequence_number, "min_sequence_number": row.get("min_sequence_number") or 0}
        for row, manifest in zip(rows, manifests, strict=True)
    ]


def has_counts(row: ListRow) -> bool:
    """Tell whether a row has the counts that format v2 requires."""
    return all(row.get(f"{s.name.lower()}_{what}_count") is not None for s in Status for what in ("files", "rows"))


def _raw_entries(file: AvroFile) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yield each entry, with little of its `data_file`, and all of that as bytes."""
    records = b"".join(file.records())
    stream, parts = BytesIO(records), _entry_parts(file.header.schema)
    for _ in range(file.rows):
        entry: dict[str, Any] = {}
        for written, wanted in parts:
            start = stream.tell()
            entry |= _decoded(written, stream, wanted)
            if wanted:
                data_file = records[start : stream.tell()]
        yield entry, data_file
    if stream.tell() != len(records):
        raise ValueError(f"its Avro blocks do not hold the {file.rows:,} records that they count")


@lru_cache(maxsize=64)
def _entry_parts(text: bytes) -> list[tuple[Any, Any]]:
    """Return the schemas of what comes before `data_file`, of that, and of what follows; and what to decode of it."""
    fields = with_spec_names(text)["fields"]
    at = [field["name"] for field in fields].index("data_file")
    [whole] = branches(fields[at]["type"])
    few = whole | {"fields": [field for field in whole["fields"] if field["name"] in ("file_path", "record_count")]}
    parts = (
        (fields[:at], None),
        (fields[at : at + 1], parse_schema(_record("part", data_file=few))),
        (fields[at + 1 :], None),
    )
    return [(parse_schema(_record("part") | {"fields": some}), wanted) for some, wanted in parts if some]


def _data_file_field(text: bytes, version: int) -> tuple[Any, bytes]:
    """Return a manifest's `data_file` field, and the bytes to add to each value: from v2 on it must have `content`."""
    named = with_spec_names(text)["fields"]
    at = [field["name"] for field in named].index("data_file")
    field, [record] = json.loads(text)["fields"][at], branches(named[at]["type"])
    if version == 1 or any(inner["name"] == "content" for inner in record["fields"]):
        return field, b""
    branches(field["type"])[0]["fields"].append({"name": "content", "type": "int", "field-id": 134})
    return field, _encoded("int", 0)


def _with_inherited(entry: Mapping[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Return an entry's snapshot id and sequence numbers. Null stands for its manifest's, which the new one lacks."""
    is_own = entry["status"] == Status.ADDED or manifest.sequence_number == 0
    inherited = {
        "snapshot_id": manifest.snapshot_id,
        "sequence_number": manifest.sequence_number,
        "file_sequence_number": manifest.sequence_number if is_own else None,
    }
    return {name: value if entry.get(name) is None else entry[name] for name, value in inherited.items()}


def _data_file_schema(version: TableVersion, spec: PartitionSpec, kinds: Sequence[Any]) -> tuple[Any, list[str]]:
    """Return the Avro type of new data files, and the names that it gives their partition values.

    pyiceberg's own names two decimal fields' types alike, and makes the void field of a required column required.
    """
    values = (NestedField(field.field_id, field.name, kind) for field, kind in zip(spec.fields, kinds, strict=True))
    partition = _avro_schema("r102", values)
    for field in partition["fields"]:
        if isinstance(avro_type := field["type"][1], dict) and "name" in avro_type:
            avro_type["name"] = f"r{field['field-id']}"
    schema = _avro_schema("r2", (field for field in DATA_FILE_TYPE[version].fields if field.name != "equality_ids"))
    one(field for field in schema["fields"] if field["name"] == "partition")["type"] = partition
    return schema, [field["name"] for field in partition["fields"]]


def _as_avro(file: DataFile, partition_names: Sequence[str]) -> dict[str, Any]:
    fields = {field.name: file[position] for position, field in enumerate(DATA_FILE_TYPE[2].fields)}
    maps = {
        n: [{"key": k, "value": v} for k, v in value.items()] for n, value in fields.items() if isinstance(value, dict)
    }
    partition = dict(zip(partition_names, partition_of(file), strict=True))
    return fields | maps | {"partition": partition, "file_format": file.file_format.value}


def _summary(values: Sequence[Any], kind: Any) -> dict[str, Any]:
    present = [value for value in values if value is not None]
    ordered = sorted((v for v in present if v == v), key=lambda v: (v, isinstance(v, float) and copysign(1, v)))
    return {
        "contains_null": len(present) < len(values),
        "contains_nan": len(ordered) < len(present),
        "lower_bound": to_bytes(kind, ordered[0]) if ordered else None,
        "upper_bound": to_bytes(kind, ordered[-1]) if ordered else None,
    }


@cache
def _head_schema(version: TableVersion) -> tuple[Any, Any]:
    schema = _avro_schema(
        "manifest_entry", [f for f in MANIFEST_ENTRY_SCHEMAS[version].fields if f.name != "data_file"]
    )
    return schema, parse_schema(schema)


def _avro_schema(name: str, fields: Iterable[NestedField]) -> Any:
    return AvroSchemaConversion().iceberg_to_avro(Schema(*fields), name)


def _write_avro(output: OutputFile, schema: Any, metadata: Mapping[str, bytes], blocks: Iterable[list[bytes]]) -> int:
    """Write blocks of encoded records as an Avro file, and return its size."""
    sync = os.urandom(avro.SYNC_SIZE)
    header = {**metadata, "avro.schema": json.dumps(schema).encode(), "avro.codec": b"deflate"}
    packed = (_encoded(_BLOCK, {"count": len(b), "records": deflate_compress(b"".join(b))}) for b in blocks if b)
    content = sync.join([avro.MAGIC + _encoded(_HEADER, header), *packed, b""])
    with closing(output.create(overwrite=True)) as stream:
        stream.write(content)
    return len(content)


def _encoded(schema: Any, value: Any) -> bytes:
    schemaless_writer(buffer := BytesIO(), schema, value)
    return buffer.getvalue()


def _decoded(schema: Any, stream: BytesIO, wanted: Any = None) -> Any:
    return schemaless_reader(stream, schema, wanted)
