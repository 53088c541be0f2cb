"""The columns of a file, as a tree with field ids."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa
from pyiceberg.schema import Schema
from pyiceberg.table.name_mapping import MappedField, create_mapping_from_schema

from pyiceberg_planutil._compat.python import cached_property

Kind = Literal["struct", "list", "map", "primitive"]

_ID_KEYS = (b"PARQUET:field_id", b"iceberg.id")
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_MAPPED_NAMES = {"list": ("element",), "map": ("key", "value")}


@dataclass(frozen=True)
class FileColumn:
    """A struct's children are its fields, a list's its element, and a map's its key and value."""

    name: str
    field_id: int | None
    kind: Kind
    children: tuple["FileColumn", ...] = ()
    leaf: int = -1
    """A primitive's number among the file's primitives, depth first."""
    arrow_type: pa.DataType | None = None
    is_extension: bool = False
    """Whether it is a nested column of an extension type, of which Arrow cannot read only some fields."""

    @cached_property
    def by_id(self) -> dict[int | None, "FileColumn"]:
        return {child.field_id: child for child in self.children}

    def leaves(self) -> Iterator["FileColumn"]:
        if self.kind == "primitive":
            yield self
        for child in self.children:
            yield from child.leaves()

    def outside_structs(self) -> Iterator["FileColumn"]:
        """Yield the column, or if it is a plain struct, its fields in the same way."""
        if self.kind == "struct" and not self.is_extension:
            for child in self.children:
                yield from child.outside_structs()
        else:
            yield self


def from_arrow(field: pa.Field, leaf_numbers: Iterator[int]) -> FileColumn:
    metadata = field.metadata or {}
    field_id = next((int(metadata[key]) for key in _ID_KEYS if key in metadata), None)
    arrow_type = getattr(field.type, "storage_type", field.type)
    kind: Kind
    if isinstance(arrow_type, pa.MapType):
        kind, fields = "map", [arrow_type.key_field, arrow_type.item_field]
    elif isinstance(arrow_type, _LISTS):
        kind, fields = "list", [arrow_type.value_field]
    elif isinstance(arrow_type, pa.StructType):
        kind, fields = "struct", list(arrow_type)
    else:
        return FileColumn(field.name, field_id, "primitive", leaf=next(leaf_numbers), arrow_type=arrow_type)
    children = tuple(from_arrow(child, leaf_numbers) for child in fields)
    return FileColumn(field.name, field_id, kind, children, is_extension=isinstance(field.type, pa.BaseExtensionType))


def with_mapping(parent: FileColumn, mapping: Sequence[MappedField], partition_sources: Container[int]) -> FileColumn:
    """Give the columns that have no field id the one that a table's name mapping has for their name.

    An identity partition value comes before the name mapping, so the columns in `partition_sources` get no id.
    """
    by_name = {name: mapped for mapped in mapping for name in mapped.names}
    names: Iterable[str] = _MAPPED_NAMES.get(parent.kind) or (child.name for child in parent.children)
    children = []
    for name, child in zip(names, parent.children, strict=True):
        mapped = by_name.get(name)
        if mapped is not None and _may_take(child, mapped) and mapped.field_id not in partition_sources:
            child = with_mapping(replace(child, field_id=mapped.field_id), mapped.fields, partition_sources)
        children.append(child)
    return replace(parent, children=tuple(children))


def _may_take(column: FileColumn, mapped: MappedField) -> bool:
    return column.field_id is None or column.field_id == mapped.field_id


def fallback_mapping(root: FileColumn, schema: Schema, last_original_id: int) -> Sequence[MappedField]:
    """Map a file that has no field ids in a table that has no name mapping, if its places and its names agree.

    Java gives the columns of such a file the ids 1, 2 and so on. Fields inside them must be the table's original ones.
    """
    mapping = create_mapping_from_schema(schema).root
    by_id = {mapped.field_id: mapped for mapped in mapping}
    names = {field.name for field in schema.fields}

    def is_in_its_place(column: FileColumn, place: int) -> bool:
        if (mapped := by_id.get(place)) is None:  # the table has dropped the column in this place
            return column.name not in names
        return column.name in mapped.names and _children_agree(column, mapped, last_original_id)

    shares_a_name = any(column.name in names for column in root.children)
    if not shares_a_name or not all(is_in_its_place(column, place) for place, column in enumerate(root.children, 1)):
        raise ValueError(
            "it has no field ids, the table has no schema.name-mapping.default, and its columns are not the table's"
            " by both place and name"
        )
    return mapping


def _children_agree(column: FileColumn, mapped: MappedField, last_original_id: int) -> bool:
    """Tell whether the fields inside a column are the table's original ones, in their original order."""
    if len(mapped.fields) < len(column.children):
        return False
    fields = mapped.fields[: len(column.children)]
    field_ids = [field.field_id or 0 for field in fields]
    if field_ids != sorted(field_ids) or max(field_ids, default=0) > last_original_id:
        return False
    for child, field in zip(column.children, fields, strict=True):
        if column.kind == "struct" and child.name not in field.names:
            return False
        if not _children_agree(child, field, last_original_id):
            return False
    return True
