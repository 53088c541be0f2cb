"""Parquet's `GEOMETRY` and `GEOGRAPHY` types, which PyArrow writes only for GeoArrow's extension type."""

import json

import pyarrow as pa
from pyiceberg.io.pyarrow import PYARROW_PARQUET_FIELD_ID_KEY
from pyiceberg.schema import Schema
from pyiceberg.types import GeographyType, GeometryType


class _Wkb(pa.ExtensionType):  # type: ignore[misc]
    """GeoArrow's type for well-known binary. It is not registered, so it changes nothing that the process reads."""

    def __init__(self, metadata: bytes) -> None:
        self._metadata = metadata
        super().__init__(pa.large_binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self) -> bytes:
        return self._metadata

    @classmethod
    def __arrow_ext_deserialize__(cls, _storage: pa.DataType, metadata: bytes) -> "_Wkb":
        return cls(metadata)


def annotated_schema(schema: Schema) -> pa.Schema:
    """Return the Arrow schema for a Parquet writer. pyiceberg's has plain binaries, unless GeoArrow is installed."""

    def annotate(field: pa.Field) -> pa.Field:
        own = field.type
        kind = schema.find_type(int(field.metadata[PYARROW_PARQUET_FIELD_ID_KEY]))
        if isinstance(kind, GeometryType | GeographyType) and own == pa.large_binary():
            edges = kind.algorithm if isinstance(kind, GeographyType) else "planar"
            return field.with_type(_Wkb(json.dumps({"crs": kind.crs, "edges": edges}).encode()))
        if pa.types.is_struct(own):
            return field.with_type(pa.struct(map(annotate, own)))
        if pa.types.is_map(own):
            return field.with_type(pa.map_(annotate(own.key_field), annotate(own.item_field)))
        if pa.types.is_large_list(own):
            return field.with_type(pa.large_list(annotate(own.value_field)))
        return field

    return pa.schema(map(annotate, schema.as_arrow()))


def annotated(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give rows the types of an `annotated_schema`. Nothing is copied."""
    if rows.schema.equals(schema):
        return rows
    columns = [
        pa.chunked_array([chunk.view(field.type) for chunk in column.chunks], field.type)
        for column, field in zip(rows.columns, schema, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)
