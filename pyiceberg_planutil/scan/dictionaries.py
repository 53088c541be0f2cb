"""The `dictionary_columns` of a read."""

from collections.abc import Sequence

import pyarrow as pa


def with_dictionaries(schema: pa.Schema, columns: str | Sequence[str]) -> pa.Schema:
    """Return the schema in which those of the named columns that hold text or bytes are dictionary-encoded."""
    for name in (columns,) if isinstance(columns, str) else columns:
        if name not in schema.names:
            raise ValueError(f"dictionary_columns must name selected columns ({', '.join(schema.names)}): {name!r}")
        field = schema.field(name)
        if field.type in (pa.large_string(), pa.large_binary()):
            schema = schema.set(schema.get_field_index(name), field.with_type(pa.dictionary(pa.int32(), field.type)))
    return schema
