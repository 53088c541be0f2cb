"""The last change of each key among some rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, UnknownType

from pyiceberg_planutil.changes.comparison import equal_runs
from pyiceberg_planutil.changes.tasks import CHANGE_COLUMNS, CHANGE_ORDINAL, CHANGE_TYPE, DELETE, INSERT
from pyiceberg_planutil.core.files import Flags, Ints, firsts_of
from pyiceberg_planutil.expressions.columns import FieldFinder, columns_of
from pyiceberg_planutil.io.spill import Spill
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.batches import empty_batch
from pyiceberg_planutil.reader.selection import Keys
from pyiceberg_planutil.writing.columns import Converter, GivenColumns, changed_fields
from pyiceberg_planutil.writing.rows import GivenRows

_INSERTS = (INSERT, "UPDATE_AFTER")
_DELETES = (DELETE, "UPDATE_BEFORE")


def key_of(table: TableView, key: str | Sequence[str] | None) -> Keys:
    """Resolve the names of a key's columns. Without any, the key is the table's identifier fields."""
    schema = table.schema
    if key is None and not schema.identifier_field_ids:
        raise ValueError("The table has no identifier fields, so key must name the columns that tell its rows apart")
    names = schema.identifier_field_names() if key is None else [key] if isinstance(key, str) else key
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"key must be the name of a column, or a list of names: {key!r}")
    if not names:
        raise ValueError("key must name at least one column")
    fields, columns = list(map(FieldFinder(schema, case_sensitive=True), names)), columns_of(schema.fields)
    for name, field in zip(names, fields, strict=True):
        if field.field_id not in columns or not field.field_type.is_primitive or field.field_type == UnknownType():
            raise ValueError(f"A key's column must be of a primitive type, and in no list or map: {name}")
    return Keys(sorted({field.field_id for field in fields}), columns)


class LastChanges:
    """Reads all the rows. Their keys stay in memory, and the inserted rows wait in a spill.

    Attributes:
        keys: Each key once. The columns are named by their numbers.
        inserted_keys: The keys of the `inserted_rows`, in order.
    """

    def __init__(self, rows: GivenRows, schema: Schema, key: Keys, spill: Spill) -> None:
        self._schema = schema
        self._spill = spill
        self._key_names = [schema.find_column_name(field_id) for field_id in key.field_ids]
        keys, ordinals, is_insert = self._read(rows, key)

        order, lengths = equal_runs(keys)
        firsts = firsts_of(lengths)
        ordinals = ordinals[order]
        last_ordinals = np.maximum.reduceat(ordinals, firsts).repeat(lengths)
        is_last_insert = (ordinals == last_ordinals) & is_insert[order]  # It outranks a delete in the same commit.
        repeated = np.flatnonzero(np.add.reduceat(is_last_insert.astype(np.int64), firsts) > 1)
        if len(repeated):
            values = keys.slice(order[firsts[repeated[0]]], 1).rename_columns(self._key_names).to_pylist()[0]
            raise ValueError(f"The key is not unique: its last commit inserts several rows with {values}")

        is_kept = np.zeros(len(keys), np.bool_)
        is_kept[order] = is_last_insert
        self.keys = keys.take(order[firsts])
        self.inserted_keys = keys.filter(is_kept)
        self._is_kept = is_kept[is_insert]

    def inserted_rows(self) -> Iterator[pa.RecordBatch]:
        """Yield the row of each key whose last change is an insert, in the table's schema."""
        start = 0
        for batch in self._spill:
            yield batch.filter(self._is_kept[start : start + len(batch)])
            start += len(batch)

    def _read(self, rows: GivenRows, key: Keys) -> tuple[pa.Table, Ints, Flags]:
        schema, ignored = self._schema, [column.name for column in CHANGE_COLUMNS]
        are_changes = _are_changes(rows.schema)
        # A deleted row needs only its key, so the other required columns are checked in the inserted rows alone.
        convert = GivenColumns(rows, schema, changed_fields(schema.fields, _as_optional), ignored)
        for field_id, name in zip(key.field_ids, self._key_names, strict=True):
            if field_id not in convert.given_ids:
                raise ValueError(f"The rows lack the key's column {name}. They have {', '.join(rows.schema.names)}")
        to_keys = Converter(convert.schema, schema, key.fields)
        to_table = Converter(convert.schema, schema, schema.fields)

        keys = [self._key_batch(key, to_keys(empty_batch(convert.schema)))]
        ordinals, inserts = [np.zeros(0, np.int64)], [np.zeros(0, np.bool_)]
        for batch in rows:
            converted = convert(batch)
            keys.append(self._key_batch(key, to_keys(converted)))
            ordinals.append(_ordinals(batch) if are_changes else np.zeros(len(batch), np.int64))
            inserts.append(_is_insert(batch) if are_changes else np.ones(len(batch), np.bool_))
            if inserts[-1].any():
                self._spill.add(to_table(converted.filter(inserts[-1])))
        return pa.Table.from_batches(keys), np.concatenate(ordinals), np.concatenate(inserts)

    def _key_batch(self, key: Keys, projected: pa.RecordBatch) -> pa.RecordBatch:
        columns = key.values(projected.columns)
        for name, column in zip(self._key_names, columns, strict=True):
            if column.null_count:
                raise ValueError(f"The key's column {name} holds a null")
        return pa.record_batch({str(number): column for number, column in enumerate(columns)})


def _as_optional(field: NestedField) -> NestedField:
    return field.model_copy(update={"required": False})


def _are_changes(schema: pa.Schema) -> bool:
    has_type, has_ordinal = (column.name in schema.names for column in (CHANGE_TYPE, CHANGE_ORDINAL))
    if has_type != has_ordinal:
        raise ValueError(
            f"The rows must have both {CHANGE_TYPE.name} and {CHANGE_ORDINAL.name} to be changes, or neither to be"
            f" upserts. They lack {CHANGE_ORDINAL.name if has_type else CHANGE_TYPE.name}"
        )
    return has_type


def _ordinals(batch: pa.RecordBatch) -> Ints:
    column = batch[CHANGE_ORDINAL.name]
    if column.null_count:
        raise ValueError(f"{CHANGE_ORDINAL.name} holds a null")
    ordinals: Ints = column.cast(pa.int64()).to_numpy()
    return ordinals


def _is_insert(batch: pa.RecordBatch) -> Flags:
    column = batch[CHANGE_TYPE.name]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary.cast(pa.string()).take(column.indices)
    kinds = pc.ascii_upper(column.cast(pa.string()))
    if unknown := set(kinds.unique().to_pylist()) - {*_INSERTS, *_DELETES}:
        raise ValueError(f"{CHANGE_TYPE.name} must be one of {', '.join([*_INSERTS, *_DELETES])}: {unknown.pop()!r}")
    flags: Flags = pc.is_in(kinds, pa.array(_INSERTS)).to_numpy(zero_copy_only=False)
    return flags
