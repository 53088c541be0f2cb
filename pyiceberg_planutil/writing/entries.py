"""The entries of a new manifest: for new files, and for files that are carried over from an old one.

An entry that is carried over keeps the bytes of its `data_file`, under the Avro type that its writer gave it. So its
statistics and partition values stay exact, and so do fields that this package does not know.
"""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from io import BytesIO
from typing import Any, NamedTuple

from fastavro import parse_schema, schemaless_reader
from more_itertools import map_reduce, one
from pyiceberg.manifest import DATA_FILE_TYPE, MANIFEST_ENTRY_SCHEMAS, DataFile, DataFileContent, ManifestContent
from pyiceberg.manifest import ManifestEntryStatus as Status
from pyiceberg.partitioning import PartitionField
from pyiceberg.transforms import UnknownTransform, VoidTransform
from pyiceberg.typedef import TableVersion
from pyiceberg.types import IcebergType, IntegerType, NestedField, UnknownType

from pyiceberg_planutil.core.files import FIELD_POSITIONS, v3_field
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.avro_schema import branches
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.storage import read_whole
from pyiceberg_planutil.manifests.flat import AvroFile, with_spec_names
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.writing.avro import avro_file, avro_schema, encoded, record
from pyiceberg_planutil.writing.head import FileIdentity, identity
from pyiceberg_planutil.writing.partitions import Partition, partition_of

_CONTENT_FIELD = {"name": "content", "type": "int", "field-id": 134}
_FIRST_ROW_ID_FIELD = {"name": "first_row_id", "type": ["null", "long"], "default": None, "field-id": 142}


class Entry(NamedTuple):
    tracking: dict[str, Any]
    """The status, the snapshot id and the sequence numbers."""
    data_file: bytes
    record_count: int
    partition: Partition

    @property
    def status(self) -> Status:
        status: Status = self.tracking["status"]
        return status


@dataclass(frozen=True)
class NewManifest:
    """A manifest that is yet to be written."""

    spec_id: int
    content: ManifestContent
    metadata: Mapping[str, bytes]
    data_file_field: str
    """The Avro field that the entries' `data_file` is encoded for, as JSON."""
    entries: Sequence[Entry]

    def to_bytes(self, version: TableVersion) -> bytes:
        tracking, parsed = _tracking_schema(version)
        schema = tracking | {"fields": [*tracking["fields"], json.loads(self.data_file_field)]}
        content = b"data" if self.content == ManifestContent.DATA else b"deletes"
        metadata = {**self.metadata, "format-version": str(version).encode(), "content": content}
        records = (encoded(parsed, entry.tracking) + entry.data_file for entry in self.entries)
        return avro_file(schema, metadata, records)


def of_new_files(
    table: TableView, files: Sequence[DataFile], snapshot_id: int, sequence_number: int | None
) -> NewManifest:
    """Make a manifest of new data files, or of new delete files, of one spec. None is the snapshot's own number."""
    if any(file.content == DataFileContent.EQUALITY_DELETES for file in files):
        raise UnsupportedError("Cannot commit equality deletes: the entries of new files have no equality_ids")
    spec = table.specs[files[0].spec_id]
    kinds = stored_partition_types(table, spec.spec_id)
    if None in kinds:
        raise UnsupportedError(f"The table no longer tells the types of partition spec {spec.spec_id}")
    fields = tuple((field.field_id, field.name, kind) for field, kind in zip(spec.fields, kinds, strict=True))
    field, parsed, names = _data_file_schema(table.metadata.format_version, fields)
    tracking = {"status": Status.ADDED, "snapshot_id": snapshot_id, "sequence_number": sequence_number}
    entries = [
        Entry(tracking, encoded(parsed, _as_avro(file, names)), file.record_count, partition_of(file)) for file in files
    ]
    metadata = {
        "schema": table.schema.model_dump_json(),
        "schema-id": str(table.schema.schema_id),
        "partition-spec": json.dumps(json.loads(spec.model_dump_json())["fields"]),
        "partition-spec-id": str(spec.spec_id),
    }
    content = ManifestContent.DATA if files[0].content == DataFileContent.DATA else ManifestContent.DELETES
    return NewManifest(spec.spec_id, content, {key: text.encode() for key, text in metadata.items()}, field, entries)


def carried_over(
    table: TableView, manifest: Manifest, live: Entries, removed: Container[FileIdentity], snapshot_id: int
) -> NewManifest:
    """Make a manifest of an old one's `live` files: the `removed` ones as deleted, and the others as existing."""
    with naming_file(manifest.path, table.io.properties):
        old = AvroFile.parse(read_whole(table.io, manifest.path))
        layout = _old_layout(old.header.schema, table.metadata.format_version, manifest.is_data)
        stored = [(tracking, data) for tracking, data in layout.split(old) if tracking["status"] != Status.DELETED]
        entries = []
        for (tracking, data), file in zip(stored, map(live.data_file, range(len(live))), strict=True):
            tracking = _with_inherited(tracking, manifest) | {"status": Status.EXISTING}
            if identity(file) in removed:
                tracking |= {"status": Status.DELETED, "snapshot_id": snapshot_id}
            data = layout.completed(data, v3_field(file, "first_row_id"))
            entries.append(Entry(tracking, data, file.record_count, partition_of(file)))
    return NewManifest(manifest.spec_id, ManifestContent(manifest.content), old.header.metadata, layout.field, entries)


def merged(manifests: Sequence[NewManifest]) -> list[NewManifest]:
    """Join manifests of one spec and content. Those whose writers chose different Avro types stay apart."""
    by_type = map_reduce((manifest for manifest in manifests if manifest.entries), lambda m: m.data_file_field)
    return [
        replace(alike[0], entries=[entry for manifest in alike for entry in manifest.entries])
        for alike in by_type.values()
    ]


def stored_partition_types(table: TableView, spec_id: int) -> list[IcebergType | None]:
    """Return the types of a spec's values, also for source columns that were dropped. None is not known."""

    def result_type(field: PartitionField) -> IcebergType | None:
        if isinstance(field.transform, VoidTransform):
            return IntegerType()
        if field.source_id not in table.columns or isinstance(field.transform, UnknownTransform):
            return None
        kind = field.transform.result_type(table.columns[field.source_id].field_type)
        return IntegerType() if isinstance(kind, UnknownType) else kind

    return list(map(result_type, table.specs[spec_id].fields))


class _OldLayout:
    """How one writer's manifests hold their entries, and what those lack for a table's format version."""

    def __init__(self, text: bytes, version: TableVersion, is_data: bool) -> None:
        fields = with_spec_names(text)["fields"]
        position = [field["name"] for field in fields].index("data_file")
        self._before = parse_schema(record("before") | {"fields": fields[:position]})
        self._after = parse_schema(record("after") | {"fields": fields[position + 1 :]})
        data_file = fields[position]["type"]
        members = one(branches(data_file))["fields"]
        names = [member["name"] for member in members]
        self._data_file = _Skipper(data_file, len(members))

        self._lacks_content = version >= 2 and "content" not in names
        self._has_row_ids = version >= 3 and is_data
        self._row_id_position = names.index("first_row_id") if "first_row_id" in names else None
        if self._row_id_position is not None:
            self._before_row_id = _Skipper(data_file, self._row_id_position)
            self._row_id_type = members[self._row_id_position]["type"]

        field = json.loads(text)["fields"][position]
        written = one(branches(field["type"]))["fields"]
        if self._lacks_content:
            written.append(_CONTENT_FIELD)
        if self._has_row_ids and self._row_id_position is None:
            written.append(_FIRST_ROW_ID_FIELD)
        self.field = json.dumps(field)

    def split(self, file: AvroFile) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Yield each entry as its other fields, and the bytes of its `data_file`."""
        records = b"".join(file.records())
        stream = BytesIO(records)
        for _ in range(file.rows):
            tracking = _decoded(stream, self._before)
            start = stream.tell()
            self._data_file.skip(stream)
            data_file = records[start : stream.tell()]
            yield tracking | _decoded(stream, self._after), data_file
        if stream.tell() != len(records):
            raise ValueError(f"its Avro blocks do not hold the {file.rows:,} records that they count")

    def completed(self, data_file: bytes, first_row_id: int | None) -> bytes:
        """Encode a `data_file` for `field`. A new manifest would not pass the same first row id on to it."""
        if self._lacks_content:
            data_file += encoded("int", DataFileContent.DATA.value)
        if not self._has_row_ids:
            return data_file
        if self._row_id_position is None:
            return data_file + encoded(_FIRST_ROW_ID_FIELD["type"], first_row_id)
        stream = BytesIO(data_file)
        self._before_row_id.skip(stream)
        start = stream.tell()
        _decoded(stream, self._row_id_type)
        return data_file[:start] + encoded(self._row_id_type, first_row_id) + data_file[stream.tell() :]


_old_layout = lru_cache(maxsize=64)(_OldLayout)


class _Skipper:
    """Passes over the first fields of a record, which may be in a union, without making their values."""

    def __init__(self, avro_type: Any, count: int) -> None:
        whole = one(branches(avro_type))
        written: Any = whole | {"fields": whole["fields"][:count]}
        if isinstance(avro_type, list):
            written = [written if branch == whole else branch for branch in avro_type]
        self._written = parse_schema(record("part", skipped=written))
        self._wanted = parse_schema(record("part"))

    def skip(self, stream: BytesIO) -> None:
        schemaless_reader(stream, self._written, self._wanted)


def _decoded(stream: BytesIO, schema: Any) -> Any:
    return schemaless_reader(stream, schema, None)


def _with_inherited(tracking: Mapping[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Return an entry's snapshot id and sequence numbers. Null stands for its manifest's, which the new one lacks."""
    is_own = tracking["status"] == Status.ADDED or manifest.sequence_number == 0
    inherited = {
        "snapshot_id": manifest.snapshot_id,
        "sequence_number": manifest.sequence_number,
        "file_sequence_number": manifest.sequence_number if is_own else None,
    }
    return {name: value if tracking.get(name) is None else tracking[name] for name, value in inherited.items()}


@lru_cache(maxsize=64)
def _data_file_schema(
    version: TableVersion, partition_fields: tuple[tuple[int, str, IcebergType], ...]
) -> tuple[str, Any, list[str]]:
    """Return the Avro field of new files as JSON, its parsed type, and the names that it gives their partition values.

    pyiceberg's own names two decimal fields' types alike, and makes the void field of a required column required.
    """
    partition = avro_schema("r102", (NestedField(*field) for field in partition_fields))
    for field in partition["fields"]:
        avro_type = field["type"][1]
        if isinstance(avro_type, dict) and avro_type["type"] == "fixed" and "logicalType" not in avro_type:
            # Java 1.10 reads a length before a `fixed`, and would fail on the whole manifest. All can read `bytes`.
            field["type"][1] = "bytes"
        elif isinstance(avro_type, dict) and "name" in avro_type:
            avro_type["name"] = f"r{field['field-id']}"
    members = [member for member in DATA_FILE_TYPE[version].fields if member.name != "equality_ids"]
    if version == 2:
        members.append(one(member for member in DATA_FILE_TYPE[3].fields if member.name == "referenced_data_file"))
    schema = avro_schema("r2", members)
    one(field for field in schema["fields"] if field["name"] == "partition")["type"] = partition
    as_field = json.dumps({"name": "data_file", "field-id": 2, "type": schema})
    return as_field, parse_schema(schema), [field["name"] for field in partition["fields"]]


def _as_avro(file: DataFile, partition_names: Sequence[str]) -> dict[str, Any]:
    fields = {name: v3_field(file, name) for name in FIELD_POSITIONS}
    for name, value in fields.items():
        if isinstance(value, Mapping):
            fields[name] = [{"key": key, "value": item} for key, item in value.items()]
    partition = dict(zip(partition_names, partition_of(file), strict=True))
    return fields | {"partition": partition, "file_format": file.file_format.value, "first_row_id": None}


@cache
def _tracking_schema(version: TableVersion) -> tuple[Any, Any]:
    fields = [field for field in MANIFEST_ENTRY_SCHEMAS[version].fields if field.name != "data_file"]
    schema = avro_schema("manifest_entry", fields)
    return schema, parse_schema(schema)
