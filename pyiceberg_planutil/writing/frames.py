"""Taking Arrow batches from pandas, Polars and DuckDB, whose own Arrow streams change or refuse some values."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.schema import Schema
from pyiceberg.types import IcebergType

from pyiceberg_planutil.writing.objects import ObjectReader
from pyiceberg_planutil.writing.values import refusing

_Kinds = Mapping[str, IcebergType]

_WIDE_IN_DUCKDB = ("hugeint", "uhugeint", "bignum")
_LOSSY_IN_DUCKDB = ("time with time zone", "bit")
"""DuckDB's stream drops the zone of the first, and gives its own encoding of the second."""


def is_instance(rows: object, module: str, name: str) -> bool:
    """Tell whether rows are of a library's class, without importing the library."""
    return isinstance(rows, getattr(sys.modules.get(module), name, ()))


def reader_of(rows: Any, schema: Schema) -> pa.RecordBatchReader:
    """Open an Arrow stream, whose columns of Python objects are read as the table's types."""
    kinds = {field.name: field.field_type for field in schema.fields}
    if is_instance(rows, "pandas", "DataFrame"):
        return _from_pandas(rows, kinds).to_reader()
    if is_instance(rows, "polars", "DataFrame"):
        return _from_polars(rows, kinds)
    if is_instance(rows, "duckdb", "DuckDBPyRelation"):
        rows = _with_decimals(rows)
    reader = pa.RecordBatchReader.from_stream(rows)
    if type(rows).__module__.partition(".")[0] == "polars":
        _refuse_addresses(reader.schema)
    return reader


def _from_pandas(frame: Any, kinds: _Kinds) -> pa.Table:
    names, columns = [], []
    for name, series in _pandas_columns(frame):
        names.append(name)
        columns.append(_from_series(series, kinds.get(name), name))
    return pa.table(columns, names)


def _pandas_columns(frame: Any) -> Iterator[tuple[str, Any]]:
    """A level of the index is a column if it has a name of its own."""
    for name, series in frame.items():
        yield str(name), series
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            yield str(name), frame.index.get_level_values(level).to_series()


def _from_series(series: Any, kind: IcebergType | None, name: str) -> pa.Array | pa.ChunkedArray:
    import pandas

    if isinstance(series.dtype, pandas.SparseDtype):
        series = series.sparse.to_dense()
    values_dtype = series.cat.categories.dtype if isinstance(series.dtype, pandas.CategoricalDtype) else series.dtype
    if isinstance(values_dtype, np.dtype) and values_dtype.kind == "O":
        return ObjectReader(pandas.isna).column(series.to_numpy(object), kind, name)
    with refusing(name, kind):
        return pa.array(series)


def _from_polars(frame: Any, kinds: _Kinds) -> pa.RecordBatchReader:
    """Polars' stream gives the addresses of Python objects, and integers of 128 bits in a type that Arrow lacks."""
    import polars

    if all(dtype != polars.Object and dtype == _without_wide_integers(dtype) for dtype in frame.dtypes):
        return pa.RecordBatchReader.from_stream(frame)
    columns = [_from_polars_series(series, kinds.get(series.name)) for series in frame.get_columns()]
    return pa.table(columns, frame.columns).to_reader()


def _from_polars_series(series: Any, kind: IcebergType | None) -> pa.Array | pa.ChunkedArray:
    import polars

    if series.dtype == polars.Object:
        return ObjectReader().column(series.to_list(), kind, series.name)
    try:
        return pa.chunked_array(series.cast(_without_wide_integers(series.dtype)))
    except polars.exceptions.PolarsError:
        raise ValueError(f"Cannot write the rows: a value of {series.name} has more than 38 digits") from None


def _without_wide_integers(dtype: Any) -> Any:
    import polars

    match dtype:
        case polars.Int128() | polars.UInt128():
            return polars.Decimal(38, 0)
        case polars.List():
            return polars.List(_without_wide_integers(dtype.inner))
        case polars.Array():
            return polars.Array(_without_wide_integers(dtype.inner), dtype.size)
        case polars.Map():
            return polars.Map(_without_wide_integers(dtype.key), _without_wide_integers(dtype.value))
        case polars.Struct():
            return polars.Struct({field.name: _without_wide_integers(field.dtype) for field in dtype.fields})
    return dtype


def _refuse_addresses(schema: pa.Schema) -> None:
    """Polars has no binaries of a fixed size but those."""
    for field in schema:
        if pa.types.is_fixed_size_binary(field.type):
            raise ValueError(f"The column {field.name} holds Python objects, which only a Polars DataFrame can give")


def _with_decimals(relation: Any) -> Any:
    """DuckDB's stream gives its widest integers as opaque bytes, or wraps them around."""
    columns = list(zip(relation.columns, relation.types, strict=True))
    casts = [_casts(kind, name) for name, kind in columns]
    if not any(casts):
        return relation
    names = map(_quoted, relation.columns)
    return relation.project(", ".join(f"#{at + 1}{casts[at]} AS {name}" for at, name in enumerate(names)))


def _casts(kind: Any, name: str) -> str:
    """A BIGNUM has no cast to a decimal, and DuckDB 2.0.0 refuses its cast to a HUGEINT. So it goes through text."""
    targets = ["VARCHAR", "DECIMAL(38, 0)"] if "BIGNUM" in str(kind) else ["DECIMAL(38, 0)"]
    steps = (_sql_type(kind, name, wide) for wide in targets)
    return "".join(f"::{sql}" for sql in steps if sql)


def _sql_type(kind: Any, name: str, wide: str) -> str | None:
    """Return a DuckDB type with `wide` for its wide integers, or None if it has none."""
    if kind.id in _LOSSY_IN_DUCKDB:
        raise ValueError(f"The column {name} is {kind}, which Iceberg has no type for. Cast it in the query")
    if kind.id in _WIDE_IN_DUCKDB:
        return wide
    if kind.id not in ("list", "array", "map", "struct"):
        return None
    children = kind.children[:1] if kind.id == "array" else kind.children  # whose second is its size
    changed = [_sql_type(child, name, wide) for _, child in children]
    if not any(changed):
        return None
    inner = [sql or str(child) for sql, (_, child) in zip(changed, children, strict=True)]
    if kind.id == "struct":
        return f"STRUCT({', '.join(f'{_quoted(own)} {sql}' for (own, _), sql in zip(children, inner, strict=True))})"
    return f"MAP({', '.join(inner)})" if kind.id == "map" else f"{inner[0]}[]"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
