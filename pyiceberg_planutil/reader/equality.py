"""Rows deleted by equality: those whose key columns match a row of a delete file. Null matches null."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.types import DoubleType, LongType

from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.columns import ColumnFacts
from pyiceberg_planutil.io.storage import threads_for
from pyiceberg_planutil.reader.layout import FileColumn
from pyiceberg_planutil.reader.opening import TableFiles
from pyiceberg_planutil.reader.positions import DELETES
from pyiceberg_planutil.reader.selection import Keys

# A join passes over all the deleted keys each time. Where they outnumber the rows so far, a cached set is cheaper.
_SET_RATIO = 64
_SET_BYTES_A_VALUE = 120
_MOST_LOOKED_UP = 10_000
_PROMOTED = {"int": LongType(), "float": DoubleType()}  # data files may be from after a promotion


class _DeletedKeys:
    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.memory = table.get_total_buffer_size()


class _KeySet:
    def __init__(self, table: pa.Table) -> None:
        self.keys = frozenset(_tuples(table))
        self.memory = _SET_BYTES_A_VALUE * len(table) * table.num_columns


def is_by_equality(delete: DataFile) -> bool:
    return delete.content == DataFileContent.EQUALITY_DELETES


def key_table(arrays: Sequence[pa.Array]) -> pa.Table:
    """Put key columns in the form in which equal keys have equal bytes."""
    return pa.table({str(position): as_key(array) for position, array in enumerate(arrays)})


def matching_rows(files: TableFiles, deletes: Sequence[DataFile], keys: Keys, rows: pa.Table) -> Iterator[pa.Array]:
    """Yield the numbers of the `rows`, a `key_table`, that some delete files with the same key columns remove."""
    fewest_for_a_set = _SET_RATIO * len(rows) + 1
    most_for_a_set = DELETES.max_bytes // (2 * _SET_BYTES_A_VALUE * rows.num_columns)
    to_join = []
    for delete, table in zip(deletes, deleted_keys(files, deletes, keys, rows.schema), strict=True):
        if fewest_for_a_set <= len(table) < most_for_a_set:
            deleted = DELETES.get((_cache_key(files, delete, keys), "set"), partial(_KeySet, table)).keys
            yield pa.array([row for row, key in enumerate(_tuples(rows)) if key in deleted], pa.int64())
        else:
            to_join.append(table)
    if to_join:
        all_keys = pa.concat_tables(to_join).combine_chunks()
        yield semi_join(rows, all_keys if _is_small_lookup(rows, all_keys) else _within_bounds(all_keys, rows))


def deleted_keys(files: TableFiles, deletes: Sequence[DataFile], keys: Keys, key_schema: pa.Schema) -> list[pa.Table]:
    """Return the `key_table` of each of some delete files with the same key columns."""
    cache_keys = [_cache_key(files, delete, keys) for delete in deletes]
    loads = {
        cache_key: partial(_read_keys, files, keys, key_schema, delete)
        for cache_key, delete in zip(cache_keys, deletes, strict=True)
    }
    loaded = dict(zip(loads, DELETES.get_all(loads, threads_for(deletes[0].file_path)), strict=True))
    return [loaded[cache_key].table for cache_key in cache_keys]


def _cache_key(files: TableFiles, delete: DataFile, keys: Keys) -> Hashable:
    return files.identity(delete), files.name_mapping, keys.signature


def forgotten_columns(files: TableFiles, delete: DataFile, field_ids: Iterable[int]) -> dict[int, ColumnFacts]:
    """Describe key columns that are in none of the schemas that the table has kept, by a delete file's own types."""
    columns = {}
    with files.open_whole(delete) as (_, schema):
        for field_id in field_ids:
            column = schema.root.by_id.get(field_id)
            if column is None or column.arrow_type is None:
                raise ValueError(f"its equality field {field_id} is in none of the schemas that the table has kept")
            field = pa.field("key", column.arrow_type, metadata={"PARQUET:field_id": str(field_id)})
            [key] = pyarrow_to_schema(pa.schema([field]), format_version=3).fields
            widest = _PROMOTED.get(str(key.field_type), key.field_type)
            columns[field_id] = ColumnFacts(widest, parent_id=None, can_be_null=True, initial_default=None)
    return columns


def _read_keys(files: TableFiles, keys: Keys, key_schema: pa.Schema, delete: DataFile) -> _DeletedKeys:
    with files.open_whole(delete) as (source, schema):
        if missing := set(keys.field_ids) - set(_field_ids(schema.root)):
            raise ValueError(f"it lacks its equality column, field {missing.pop()}")
        projection = schema.projection(keys.signature, keys.fields)
        batches = source.batches(source.sections, projection)
        tables = [key_table(keys.values(projection.apply(batch, {}))) for _, batch in batches]
    return _DeletedKeys(pa.concat_tables(tables) if tables else key_schema.empty_table())


def _field_ids(column: FileColumn) -> Iterator[int | None]:
    yield column.field_id
    for child in column.children:
        yield from _field_ids(child)


def as_key(array: pa.Array) -> pa.Array:
    """Return a column in a type in which values that Iceberg takes for equal have equal bytes."""
    arrow_type = array.type
    if pa.types.is_nested(arrow_type):
        raise UnsupportedError(f"Equality deletes on a column of type {arrow_type} are not supported")
    if pa.types.is_floating(arrow_type):  # as in Java, NaN equals NaN, and 0.0 does not equal -0.0
        array = pc.if_else(pc.is_nan(array), pa.scalar(float("nan"), arrow_type), array)
    if pa.types.is_floating(arrow_type) or pa.types.is_temporal(arrow_type):
        return array.view(pa.int32() if arrow_type.bit_width == 32 else pa.int64())
    return array.cast(pa.binary()) if arrow_type in (pa.large_string(), pa.large_binary()) else array


def _tuples(table: pa.Table) -> Iterator[Any]:
    columns = [column.to_pylist() for column in table.columns]
    return iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=True)


def _within_bounds(deleted: pa.Table, rows: pa.Table) -> pa.Table:
    """Drop the keys whose first column lies outside the rows' range, which is most of them in a sorted table."""
    least, greatest = pc.min_max(rows[0]).values()
    inside = pc.and_(pc.greater_equal(deleted[0], least), pc.less_equal(deleted[0], greatest))
    return deleted.filter(inside.fill_null(True))


def _is_small_lookup(rows: pa.Table, deleted: pa.Table) -> bool:
    """Tell whether looking up one column is quicker than a join, which takes long to start."""
    kind = rows.schema.types[0]
    is_one_column = rows.num_columns == 1 and (pa.types.is_integer(kind) or kind == pa.binary())
    return is_one_column and len(rows) + len(deleted) <= _MOST_LOOKED_UP


def semi_join(rows: pa.Table, deleted: pa.Table) -> pa.Array:
    """Return the numbers of the `rows` that equal a row of `deleted`. Both are `key_table`s."""
    if not len(deleted):
        return pa.array([], pa.int64())
    if _is_small_lookup(rows, deleted):
        return pc.indices_nonzero(pc.is_in(rows[0], deleted[0]).combine_chunks()).view(pa.int64())
    for name in rows.column_names:
        if rows[name].null_count and deleted[name].null_count:  # a join never matches nulls, so number the values
            values = deleted[name].unique()
            rows, deleted = _numbered(rows, name, values), _numbered(deleted, name, values)
    names, numbered = rows.column_names, rows.append_column("row", pa.arange(0, len(rows)))
    if len(deleted) <= len(rows):  # the right side is the one that gets hashed
        matched = numbered.join(deleted, names, join_type="left semi", use_threads=False)
    else:
        matched = deleted.join(numbered, names, join_type="right semi", use_threads=False)
    return matched["row"].combine_chunks()


def _numbered(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    """Replace a column by the place of each of its values, null included, among `values`."""
    return table.drop_columns(name).append_column(name, pc.index_in(table[name], values))
