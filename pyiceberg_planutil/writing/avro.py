"""Encoding the Avro files that manifests and manifest lists are."""

import json
import os
from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import Any

from deflate import deflate_compress
from fastavro import parse_schema, schemaless_writer
from more_itertools import chunked
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

from pyiceberg_planutil.io.avro import MAGIC, SYNC_SIZE

_RECORDS_IN_A_BLOCK = 100


def record(name: str, **fields: Any) -> Any:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


_HEADER = parse_schema({"type": "map", "values": "bytes"})
_BLOCK = parse_schema(record("block", count="long", records="bytes"))


def avro_schema(name: str, fields: Iterable[NestedField]) -> Any:
    return AvroSchemaConversion().iceberg_to_avro(Schema(*fields), name)


def encoded(schema: Any, value: Any) -> bytes:
    buffer = BytesIO()
    schemaless_writer(buffer, schema, value)
    return buffer.getvalue()


def avro_file(schema: Any, metadata: Mapping[str, bytes], records: Iterable[bytes]) -> bytes:
    """Frame records that are already encoded."""
    header = {**metadata, "avro.schema": json.dumps(schema).encode(), "avro.codec": b"deflate"}
    parts = [MAGIC + encoded(_HEADER, header)]
    for block in chunked(records, _RECORDS_IN_A_BLOCK):
        parts.append(encoded(_BLOCK, {"count": len(block), "records": deflate_compress(b"".join(block))}))
    sync = os.urandom(SYNC_SIZE)
    return sync.join(parts) + sync
