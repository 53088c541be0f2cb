"""Reading the manifests in which Java has written partition values of the type `fixed` wrongly.

Java 1.10 declares such a value as Avro's `fixed`, but writes a length before it, as for `bytes`. Read as declared, the
value and the fields after it are wrong, often with no error.
"""

import json
import re
from collections.abc import Iterable
from io import BytesIO

from fastavro import parse_schema, schemaless_reader

from pyiceberg_planutil.io.avro import Header

_JAVAS_KEY = "iceberg.schema"
# As Java writes the type in a union with null: its definition, or later only its name.
_FIXED = re.compile(rb'(\{"type":"fixed","name":"fixed_\d+","size":\d+\}|"fixed_\d+")(?=\])')


def with_true_schema(header: Header, records: Iterable[bytes], rows: int) -> Header:
    """Return the header with `bytes` for `fixed` in its schema, if the records are written that way."""
    if _JAVAS_KEY not in header.metadata or not _FIXED.search(header.schema):
        return header
    as_bytes = _FIXED.sub(b'"bytes"', header.schema)
    return header._replace(schema=as_bytes) if _fits(as_bytes, b"".join(records), rows) else header


def _fits(schema: bytes, records: bytes, rows: int) -> bool:
    """Tell whether that many records of a schema take up exactly these bytes."""
    entry = json.loads(schema)
    written, no_fields = parse_schema(entry), parse_schema(entry | {"fields": []})
    stream = BytesIO(records)
    try:
        for _ in range(rows):
            schemaless_reader(stream, written, no_fields)
    except (EOFError, IndexError, OverflowError, ValueError):
        return False
    return stream.tell() == len(records)
