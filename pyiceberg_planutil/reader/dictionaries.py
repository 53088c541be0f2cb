"""Text and bytes that Parquet holds as a dictionary, on their way to a consumer that has no need to expand them.

A reader that keeps dictionaries gives such a column encoded in some batches and plain in others, whichever costs
less. Each consumer then picks one of the functions here to give it the form that it needs.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil.io.casts import cast_primitive

_VIEW_TYPES = {pa.large_string(): pa.string_view(), pa.large_binary(): pa.binary_view()}
_VIEW = pa.binary(16)
_LEAST_ROWS_A_VALUE = 4
_FIRST_ROWS = 4096  # which often use all of a small dictionary


def text_columns(schema: pa.Schema) -> list[str]:
    """Return the names of the top-level columns of text or bytes."""
    return [name for name, kind in zip(schema.names, schema.types, strict=True) if kind in _VIEW_TYPES]


def with_dictionaries(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    """Return the schema in which some columns are dictionary-encoded."""
    for name in names:
        field = schema.field(name)
        schema = schema.set(schema.get_field_index(name), field.with_type(pa.dictionary(pa.int32(), field.type)))
    return schema


def cast_keeping_dictionary(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Convert a file's column to the table's type, or to a dictionary of that type if it is one and values repeat."""
    if not isinstance(array, pa.DictionaryArray) or len(array) < _LEAST_ROWS_A_VALUE * len(array.dictionary):
        return cast_primitive(array, wanted)
    indices, values = array.indices.cast(pa.int32()), cast_primitive(array.dictionary, wanted)
    highest = pc.max(indices.view(pa.uint32())).as_py()
    if highest is not None and highest >= len(values):  # Arrow's decoder does not check, and `safe` takes longer
        raise IndexError(f"it refers to entry {highest} of a dictionary that has {len(values)}")
    return pa.DictionaryArray.from_arrays(indices, values, safe=False)


def as_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Turn dictionaries into views of their values, which is how Polars holds text. No text is copied.

    >>> as_views(pa.record_batch({"kind": pa.array(["a", None, "a"], pa.large_string()).dictionary_encode()}))[0].type
    DataType(string_view)
    """
    for position, kind in enumerate(batch.schema.types):
        if isinstance(kind, pa.DictionaryType):
            batch = batch.set_column(position, batch.field(position).name, _views(batch.column(position)))
    return batch


def as_categories(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Give a batch a schema's dictionaries. They hold no value twice, and none that only deleted or other rows have."""
    return _encoded(batch, schema, lambda column: _trimmed(column.dictionary_encode()))


def as_dictionaries(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Give a batch a schema's dictionaries without looking at a value: a plain column becomes its own dictionary."""
    return _encoded(batch, schema, _numbered)


def _encoded(batch: pa.RecordBatch, schema: pa.Schema, encode: Callable[[pa.Array], pa.Array]) -> pa.RecordBatch:
    pairs = zip(batch.columns, schema.types, strict=True)
    columns = [encode(column) if isinstance(kind, pa.DictionaryType) else column for column, kind in pairs]
    return pa.record_batch(columns, schema=schema)


def _views(column: pa.DictionaryArray) -> pa.Array:
    """Arrow cannot take rows of views, but it can take their 16 bytes each."""
    values = column.dictionary.cast(_VIEW_TYPES[column.type.value_type])
    validity, views, *texts = values.buffers()
    taken = pa.Array.from_buffers(_VIEW, len(values), [validity, views], offset=values.offset).take(column.indices)
    return pa.Array.from_buffers(values.type, len(taken), [*taken.buffers(), *filter(None, texts)])


def _trimmed(column: pa.DictionaryArray) -> pa.DictionaryArray:
    is_used = np.zeros(len(column.dictionary), np.bool_)
    for indices in column.indices[:_FIRST_ROWS], column.indices[_FIRST_ROWS:]:
        is_used[indices.drop_null().to_numpy()] = True
        if is_used.all():
            return column
    indices = pa.array(is_used.cumsum(dtype=np.int32) - 1).take(column.indices)
    return pa.DictionaryArray.from_arrays(indices, column.dictionary.filter(is_used))


def _numbered(column: pa.Array) -> pa.DictionaryArray:
    if isinstance(column, pa.DictionaryArray):
        return column
    return pa.DictionaryArray.from_arrays(np.arange(len(column), dtype=np.int32), column, safe=False)
