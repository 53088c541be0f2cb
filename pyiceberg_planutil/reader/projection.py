"""From a file's columns to a table's, by field id. The work is planned once for each file schema."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import index_by_id
from pyiceberg.types import (
    BinaryType,
    FloatType,
    IcebergType,
    ListType,
    MapType,
    NestedField,
    StringType,
    StructType,
)

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.expressions.columns import columns_of
from pyiceberg_planutil.expressions.values import NANOSECOND_TYPES, TIMESTAMP_TYPES, arrow_values
from pyiceberg_planutil.io.casts import cast_primitive, storage, wrap
from pyiceberg_planutil.reader.dictionaries import cast_keeping_dictionary
from pyiceberg_planutil.reader.layout import FileColumn, Kind

Constants: TypeAlias = Mapping[int, Any]
"""A file's identity partition values, by the field id of their source column."""

_Convert: TypeAlias = Callable[[pa.Array, Constants], pa.Array]
_Rows: TypeAlias = pa.RecordBatch | pa.StructArray


class Projection:
    """Turns batches read from a file into some fields of the table."""

    def __init__(self, root: FileColumn, fields: Sequence[NestedField], dictionaries: Container[int] = ()) -> None:
        self.dictionaries = dictionaries
        """The ids of the top-level fields of text or bytes that may stay dictionary-encoded."""
        self.leaves: dict[int, tuple[FileColumn, IcebergType | None]] = {}
        """The file's primitives to read, by leaf number, with the type that each becomes."""
        self.filled: set[int] = set()
        """The ids of the fields that may take a file's `Constants`."""
        self._getters = self._struct_getters(root, fields)
        self.top_level = [column for column in root.children if self._reads_part_of(column)]
        """The file's top-level columns to read."""
        text_leaves = self._leaves_of_type(StringType, BinaryType)
        self.top_level_text = [column for column in self.top_level if column.leaf in text_leaves]
        fixed_width_leaves = {column.leaf for column in self.top_level if _has_fixed_width(column)}
        self.unbounded_leaves = self.leaves.keys() - fixed_width_leaves
        """The leaves of which one row may take any number of bytes."""
        self.nanosecond_leaves = self._leaves_of_type(*NANOSECOND_TYPES)

    @cached_property
    def leaves_by_column(self) -> list[list[int]]:
        """The leaves to read of each primitive, list and map that is in no list or map."""
        columns = (part for column in self.top_level for part in column.outside_structs() if self._reads_part_of(part))
        return [[part.leaf for part in column.leaves() if part.leaf in self.leaves] for column in columns]

    def apply(self, batch: pa.RecordBatch, constants: Constants) -> list[pa.Array]:
        """Return an array for each of the fields."""
        return [getter(batch, constants) for getter in self._getters]

    def _reads_part_of(self, column: FileColumn) -> bool:
        return any(primitive.leaf in self.leaves for primitive in column.leaves())

    def _leaves_of_type(self, *kinds: type[IcebergType]) -> set[int]:
        return {leaf for leaf, (_, wanted) in self.leaves.items() if isinstance(wanted, kinds)}

    def _struct_getters(self, struct: FileColumn, fields: Sequence[NestedField]) -> list[_Convert]:
        return [self._getter(struct.by_id.get(field.field_id), field) for field in fields]

    def _getter(self, column: FileColumn | None, field: NestedField) -> _Convert:
        if column is None or column.arrow_type == pa.null():
            self.filled |= {field.field_id, *index_by_id(field.field_type)}
            return partial(_fill, field, _arrow_type(field.field_type))
        get = partial(_get, column.name, field, self._converter(column, field.field_type))
        if isinstance(field.field_type, TIMESTAMP_TYPES) and getattr(column.arrow_type, "unit", None) == "ns":
            # ORC cannot store the last second before 1970, but a partition value can.
            self.filled.add(field.field_id)
            return partial(_partition_value_first, field, _arrow_type(field.field_type), get)
        return get

    def _converter(self, column: FileColumn, wanted: IcebergType) -> _Convert:
        if column.kind != _kind(wanted):
            raise ValueError(f"its column {column.name} is a {column.kind}, but the table's is {wanted}")
        arrow_type = _arrow_type(wanted)
        if isinstance(wanted, StructType):
            getters = self._struct_getters(column, wanted.fields)
            if not self._reads_part_of(column):
                first = next(column.leaves())  # any of them tells where the struct is null
                self.leaves[first.leaf] = first, None
            return partial(_struct, arrow_type, getters)
        if isinstance(wanted, ListType):
            return partial(_list, arrow_type, self._converter(column.children[0], wanted.element_type))
        if isinstance(wanted, MapType):
            keys, values = column.children
            self.leaves |= {primitive.leaf: (primitive, None) for primitive in keys.leaves()}  # a key is read whole
            key, value = self._converter(keys, wanted.key_type), self._converter(values, wanted.value_type)
            return partial(_map, arrow_type, key, value)
        self.leaves[column.leaf] = column, wanted
        cast = cast_keeping_dictionary if column.field_id in self.dictionaries else cast_primitive
        return partial(_primitive, cast, arrow_type)


def _has_fixed_width(column: FileColumn) -> bool:
    return column.arrow_type is not None and bool(pa.types.is_primitive(column.arrow_type))


def _kind(iceberg_type: IcebergType) -> Kind:
    kinds: dict[type, Kind] = {StructType: "struct", ListType: "list", MapType: "map"}
    return kinds.get(type(iceberg_type), "primitive")


def _arrow_type(iceberg_type: IcebergType) -> pa.DataType:
    return schema_to_pyarrow(iceberg_type, include_field_ids=False)


def _get(name: str, field: NestedField, convert: _Convert, rows: _Rows, constants: Constants) -> pa.Array:
    is_top_level = isinstance(rows, pa.RecordBatch)
    array = rows.column(name) if is_top_level else rows.field(name)
    if array.null_count and field.required:
        _refuse_nulls(array if is_top_level else array.filter(rows.is_valid()), field.name)
    try:
        return convert(array, constants)
    except pa.ArrowInvalid as error:
        raise ValueError(f"a value of {field.name} does not fit its type in the schema in use: {error}") from None


def _refuse_nulls(array: pa.Array, name: str) -> None:
    if array.null_count:
        raise ValueError(f"it holds a null in {name}, which is required in the schema in use. Should that be optional?")


def _fill(field: NestedField, arrow_type: pa.DataType, rows: _Rows, constants: Constants) -> pa.Array:
    """Make a column that the file lacks from its partition value, or else its initial default, or else null."""
    if isinstance(field.field_type, StructType) and constants.keys() & columns_of(field.field_type.fields):
        parts = zip(field.field_type.fields, arrow_type, strict=True)
        children = [_fill(child, arrow_field.type, rows, constants) for child, arrow_field in parts]
        return pa.StructArray.from_arrays(children, fields=list(arrow_type))
    value = constants.get(field.field_id, field.initial_default)
    if value is None:
        if field.required:
            raise ValueError(f"it lacks the required column {field.name}")
        return _nulls(arrow_type, len(rows))
    if field.field_id in constants and isinstance(field.field_type, FloatType):
        # After a promotion the partition value is a double, and this raises if it is no float.
        single = cast_primitive(pa.array([value], pa.float64()), arrow_type)
    else:
        single = arrow_values([value], field.field_type)
    return wrap(pa.repeat(single[0], len(rows)), arrow_type)


def _nulls(arrow_type: pa.DataType, count: int) -> pa.Array:
    if not pa.types.is_struct(arrow_type):
        return pa.nulls(count, arrow_type)
    children = [_nulls(field.type, count) for field in arrow_type]
    return _struct_of(arrow_type, children, pa.nulls(count))


def _partition_value_first(
    field: NestedField, arrow_type: pa.DataType, get: _Convert, rows: _Rows, constants: Constants
) -> pa.Array:
    if constants.get(field.field_id) is None:
        return get(rows, constants)
    return _fill(field, arrow_type, rows, constants)


def _primitive(cast: Callable[..., pa.Array], arrow_type: pa.DataType, array: pa.Array, _: Constants) -> pa.Array:
    return cast(array, arrow_type)


def _struct(arrow_type: pa.DataType, getters: list[_Convert], array: pa.Array, constants: Constants) -> pa.Array:
    array = storage(array)
    return _struct_of(arrow_type, [getter(array, constants) for getter in getters], array)


def _struct_of(arrow_type: pa.DataType, children: list[pa.Array], null_as: pa.Array) -> pa.Array:
    """Make a struct array that is null where `null_as` is.

    Its required fields get no nulls, because Parquet writers refuse one even where the struct around it is null.
    """
    validity = pc.is_valid(null_as).buffers()[1] if null_as.null_count else None
    pairs = zip(arrow_type, children, strict=True)
    children = [_all_valid(child) if child.null_count and not field.nullable else child for field, child in pairs]
    return pa.Array.from_buffers(arrow_type, len(null_as), [validity], children=children)


def _all_valid(array: pa.Array) -> pa.Array:
    """Drop an array's validity bitmap, so that each null becomes the value that its slot happens to hold."""
    plain = storage(array)
    kind = plain.type
    if pa.types.is_struct(kind):
        fields = [plain.field(index) for index in range(kind.num_fields)]
        return pa.Array.from_buffers(kind, len(plain), [None], children=fields)
    buffers = [None, *plain.buffers()[1 : kind.num_buffers]]
    children = [plain.values] if kind.num_fields else None
    return wrap(pa.Array.from_buffers(kind, len(plain), buffers, offset=plain.offset, children=children), array.type)


def _list(arrow_type: pa.DataType, element: _Convert, array: pa.Array, constants: Constants) -> pa.Array:
    array = storage(array)
    array = array.cast(pa.large_list(array.type.value_field))
    if not arrow_type.value_field.nullable:
        _refuse_nulls(array.values, "the elements of a list")
    return _with_values(array, arrow_type, element(array.values, constants))


def _map(arrow_type: pa.DataType, key: _Convert, value: _Convert, array: pa.Array, constants: Constants) -> pa.Array:
    keys, values = key(array.values.field(0), constants), value(array.values.field(1), constants)
    if keys.null_count:
        raise ValueError("a map has a null key")  # Arrow would abort the process
    if not arrow_type.item_field.nullable:
        _refuse_nulls(values, "the values of a map")
    entries = pa.StructArray.from_arrays([keys, values], fields=[arrow_type.key_field, arrow_type.item_field])
    return _with_values(array, arrow_type, entries)


def _with_values(array: pa.Array, arrow_type: pa.DataType, values: pa.Array) -> pa.Array:
    """Keep a list or map array's nulls and offsets, and replace what they point to."""
    return pa.Array.from_buffers(arrow_type, len(array), array.buffers()[:2], offset=array.offset, children=[values])
