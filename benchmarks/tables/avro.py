"""Avro container files put together from encoded records, so that records and blocks can be reused."""

import io
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from fastavro import parse_schema, schemaless_writer
from more_itertools import constrained_batches
from pyiceberg.schema import Schema
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

JAVA_BLOCK_SIZE = 64_000
_SYNC = b"benchmark-marker"


def avro_schema(schema: Schema, name: str) -> dict[str, Any]:
    return AvroSchemaConversion().iceberg_to_avro(schema, schema_name=name)


def record_of(fields: list[dict[str, Any]]) -> Any:
    """A record's bytes are its fields' bytes in a row, so a run of its fields can be encoded alone."""
    return parse_schema({"type": "record", "name": "part", "fields": fields})


def encode(schema: Any, value: object) -> bytes:
    buffer = io.BytesIO()
    schemaless_writer(buffer, schema, value)
    return buffer.getvalue()


def header(schema: Mapping[str, Any], metadata: Mapping[str, str]) -> bytes:
    metadata = {**metadata, "avro.schema": json.dumps(schema), "avro.codec": "deflate"}
    return b"Obj\x01" + encode({"type": "map", "values": "string"}, metadata) + _SYNC


def blocks(records: Iterable[bytes], block_size: int = JAVA_BLOCK_SIZE) -> bytes:
    return b"".join(map(_block, constrained_batches(records, block_size, strict=False)))


def _block(records: tuple[bytes, ...]) -> bytes:
    deflated = zlib.compress(b"".join(records))[2:-4]  # Avro leaves out zlib's header and checksum.
    return encode("long", len(records)) + encode("bytes", deflated) + _SYNC
