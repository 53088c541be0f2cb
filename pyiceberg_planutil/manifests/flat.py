"""Decoding manifests and manifest lists to flat Arrow tables."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from pyiceberg.manifest import DATA_FILE_TYPE, MANIFEST_ENTRY_SCHEMAS, MANIFEST_LIST_FILE_SCHEMAS

from pyiceberg_planutil.files import avro
from pyiceberg_planutil.files.decoder import decodable, decode

# Writers differ in their field names but not in their field ids.
_SPEC_NAMES = {
    field.field_id: field.name
    for struct in (MANIFEST_ENTRY_SCHEMAS[3], DATA_FILE_TYPE[3], MANIFEST_LIST_FILE_SCHEMAS[3])
    for field in struct.fields
}


class AvroFile(NamedTuple):
    """A whole file whose framing has been checked."""

    data: bytes
    header: avro.Header
    rows: int

    @classmethod
    def parse(cls, data: bytes) -> "AvroFile":
        header = avro.read_header(data)
        return cls(data, header, sum(rows for rows, _ in avro.blocks(data, header.size, header.sync)))

    @property
    def encoding(self) -> tuple[bytes, bytes]:
        """Files with equal encodings can be decoded together."""
        return self.header.schema, self.header.codec


def decode_flat(files: Sequence[AvroFile], columns: Sequence[str]) -> pa.Table:
    """Decode those of `columns` that the files have, in one call. Partition values are `partition_0` and so on."""
    header = files[0].header
    schema, names = _flat_schema(header.schema)
    blocks = [memoryview(files[0].data)[header.size :]]
    blocks += (memoryview(file.data[file.header.size :].replace(file.header.sync, header.sync)) for file in files[1:])
    present = [name for name in columns if name in names]
    return decode(header._replace(schema=schema), blocks, sum(file.rows for file in files), present)


@lru_cache(maxsize=64)
def _flat_schema(schema: bytes) -> tuple[bytes, frozenset[str]]:
    """Lift the fields of nested records to the top. Avro encodes both forms in the same bytes."""
    fields = [{"name": name, "type": avro_type} for name, avro_type in _flat_fields(json.loads(schema))]
    flat = {"type": "record", "name": "flat", "fields": fields}
    return decodable(flat), frozenset(field["name"] for field in fields)


def _flat_fields(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for field in record["fields"]:
        name = _SPEC_NAMES.get(field.get("field-id"), field["name"])
        if name == "data_file":
            yield from _flat_fields(field["type"])
        elif name == "partition":
            for position, value in enumerate(field["type"]["fields"]):
                yield f"partition_{position}", _physical(value["type"])
        else:
            yield name, field["type"]


def _physical(avro_type: Any) -> Any:
    """Drop logical types, other than decimal: pyiceberg's partition values are plain numbers."""
    if isinstance(avro_type, list):
        return [_physical(branch) for branch in avro_type]
    if isinstance(avro_type, dict) and avro_type.get("logicalType") != "decimal":
        return {key: value for key, value in avro_type.items() if key != "logicalType"}
    return avro_type
