"""Keeping a sink's columns in step with its source's. Nothing here does I/O.

Rows are matched by name, but a source knows its columns by id. So the record of a stream keeps the sink's field id for
each of the source's, which tells a renamed column from a new one.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from pyiceberg.schema import Schema, index_by_id, index_name_by_id
from pyiceberg.table import Table, Transaction
from pyiceberg.table.update.schema import UpdateSchema
from pyiceberg.types import DecimalType, IcebergType, NestedField

from pyiceberg_planutil.changes.tasks import CHANGE_COLUMNS
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.progress.batches import SourceBatch, StreamBatch
from pyiceberg_planutil.progress.record import Record
from pyiceberg_planutil.reader.selection import METADATA_COLUMNS
from pyiceberg_planutil.sinks.batch_rows import CHANGE_NAMES
from pyiceberg_planutil.sinks.new_columns import new_columns
from pyiceberg_planutil.writing.columns import inner_fields, is_pandas_index
from pyiceberg_planutil.writing.operation import SchemaChange
from pyiceberg_planutil.writing.values import may_hold

_Edit: TypeAlias = Callable[[UpdateSchema], object]

_PROMOTIONS = {("int", "long"), ("float", "double")}


class _Pair(NamedTuple):
    """A field of the source and the sink's field for it. Either may be missing."""

    parent: tuple[str, ...]
    """The path of the sink's field that holds it."""
    source: NestedField | None
    sink: NestedField | None

    @property
    def path(self) -> tuple[str, ...]:
        field = self.sink or self.source
        assert field is not None
        return *self.parent, field.name


class _Pairing:
    def __init__(self, sink: Schema, record: Record, batch: SourceBatch, given: pa.Schema) -> None:
        self.sink = sink
        self._source = [field for field in source_fields(batch) if field.name in given.names]
        self._current: dict[int, NestedField] = {}
        self._dropped: set[int] = set()
        self.known = {ours: theirs for ours, theirs in record.columns.items() if theirs in index_by_id(sink)}
        """The sink's field id for each of the source's."""
        if isinstance(batch, StreamBatch):
            metadata = batch.plan.request.metadata
            self._current = index_by_id(metadata.schema())
            if not record.columns and record.ids.count > 1:
                self.known = _by_name(_schema_at_start(batch), sink)
            kept = self._current.keys() | index_by_id(Schema(*source_fields(batch))).keys()
            seen = (ours for ours in self.known if ours <= metadata.last_column_id)  # Another consumer may be ahead.
            self._dropped = {self.known[ours] for ours in seen if ours not in kept}

    def pairs(self) -> list[_Pair]:
        return list(self._pairs((), self._source, self.sink.fields))

    def _pairs(
        self, parent: tuple[str, ...], source: Sequence[NestedField], sink: Sequence[NestedField]
    ) -> Iterator[_Pair]:
        by_id, taken = {field.field_id: field for field in sink}, set(self.known.values())
        free = {field.name: field for field in sink if field.field_id not in taken}
        yield from (_Pair(parent, None, field) for field in sink if field.field_id in self._dropped)
        for field in source:
            # A sink that was made from the source's current schema has a column under its latest name.
            latest = self._current.get(field.field_id, field)
            partner = by_id.get(self.known.get(field.field_id, -1)) or free.pop(field.name, None)
            partner = partner or free.pop(latest.name, None)
            yield (pair := _Pair(parent, field, partner))
            if partner and type(partner.field_type) is type(field.field_type):
                yield from self._pairs(pair.path, inner_fields(field.field_type), inner_fields(partner.field_type))


def source_fields(batch: SourceBatch) -> list[NestedField]:
    """Return the source's own columns that a batch has."""
    if not isinstance(batch, StreamBatch):
        return []
    added = {field.field_id for field in (*CHANGE_COLUMNS, *METADATA_COLUMNS)}
    return [field for field in batch.plan.request.selected.fields if field.field_id not in added]


def column_ids(sink: Schema, record: Record, batch: SourceBatch, given: pa.Schema) -> dict[int, int]:
    """Return the record's `columns` after a batch, or raise if a column's old rows and its new ones would disagree."""
    pairing = _Pairing(sink, record, batch, given)
    names, ids = set(index_name_by_id(sink).values()), dict(pairing.known)
    for pair in pairing.pairs():
        if pair.source is None:
            continue
        name = ".".join([*pair.parent, pair.source.name])
        if pair.sink and pair.sink.name == pair.source.name:
            ids[pair.source.field_id] = pair.sink.field_id
        elif pair.sink and pair.source.field_id in ids and ".".join(pair.path) not in given.names:
            raise _renamed_error(".".join(pair.path), name, is_taken=name in names)
        elif name in names and sink.find_field(name).field_id in pairing.known.values():
            raise ValueError(
                f"The source's column {name} is another than the one that the table has under that name: it was"
                f" dropped and added again, or took another's name. Pass follow_schema=True, or change the table's"
                " columns in the same way"
            )
    return ids


def schema_change(table: Table, record: Record, batch: SourceBatch, given: pa.Schema) -> SchemaChange | None:
    """Return what gives a table the source's changes of schema, and the columns that only the rows have."""
    transaction, schema = Transaction(table), table.schema()
    for step in (
        partial(_drops, table),
        _renames,
        _promotions,
        partial(_additions, table, given),
        partial(_own_additions, given),
    ):
        if edits := list(step(_Pairing(schema, record, batch, given))):
            with transaction.update_schema() as update:
                for edit in edits:
                    edit(update)
            schema = transaction.table_metadata.schema()
    return None if schema == table.schema() else SchemaChange(transaction.table_metadata)


def _drops(table: Table, pairing: _Pairing) -> Iterator[_Edit]:
    for pair in pairing.pairs():
        if pair.source is None and pair.sink is not None:
            _refuse_partition_source(table, pair.sink)
            if not Schema(pair.sink).field_ids.isdisjoint(pairing.sink.identifier_field_ids):
                yield UpdateSchema.set_identifier_fields
            yield partial(UpdateSchema.delete_column, path=pair.path)


def _renames(pairing: _Pairing) -> Iterator[_Edit]:
    pairs = pairing.pairs()
    new_names = {p.path: p.source.name for p in pairs if p.source and p.sink and p.source.name != p.sink.name}
    staying = set(index_name_by_id(pairing.sink).values()) - set(map(".".join, new_names))
    for path, new_name in new_names.items():
        if (name := ".".join([*path[:-1], new_name])) in staying:
            raise _renamed_error(".".join(path), name, is_taken=True)
        yield partial(UpdateSchema.rename_column, path_from=path, new_name=new_name)


def _promotions(pairing: _Pairing) -> Iterator[_Edit]:
    for pair in pairing.pairs():
        if pair.source is None or pair.sink is None:
            continue
        if _is_promotion(pair.sink.field_type, pair.source.field_type):
            yield partial(UpdateSchema.update_column, path=pair.path, field_type=pair.source.field_type)
        if pair.sink.required and pair.source.optional and pair.sink.field_id not in pairing.sink.identifier_field_ids:
            yield partial(UpdateSchema.make_column_optional, path=pair.path)


def _additions(table: Table, given: pa.Schema, pairing: _Pairing) -> Iterator[_Edit]:
    """A source's column gets the source's type, whatever a data frame made of it, if it may hold the values."""
    for pair in pairing.pairs():
        if pair.sink or pair.source is None:
            continue
        field = pair.source
        if field.initial_default is not None and table.format_version < 3:
            raise UnsupportedError(
                f"The source's new column {'.'.join(pair.path)} has a default, which only a table of format v3 can give"
                " to its old rows. Upgrade the table, or add the column to it yourself"
            )
        if pair.parent or may_hold(field.field_type, given.field(field.name).type):
            yield partial(
                UpdateSchema.add_column,
                path=pair.path,
                field_type=field.field_type,
                doc=field.doc,
                default_value=field.initial_default,
            )


def _own_additions(given: pa.Schema, pairing: _Pairing) -> Iterator[_Edit]:
    columns = [field for field in given if field.name not in CHANGE_NAMES and not is_pandas_index(field.name)]
    for path, kind in new_columns(columns, pairing.sink.as_struct()):
        yield partial(UpdateSchema.add_column, path=path, field_type=kind)


def _is_promotion(old: IcebergType, new: IcebergType) -> bool:
    if isinstance(old, DecimalType) and isinstance(new, DecimalType):
        return old.scale == new.scale and old.precision < new.precision
    return (str(old), str(new)) in _PROMOTIONS


def _refuse_partition_source(table: Table, dropped: NestedField) -> None:
    needed = {field.source_id for spec in table.specs().values() for field in spec.fields}
    needed |= {field.source_id for field in table.sort_order().fields}
    if not needed.isdisjoint(Schema(dropped).field_ids):
        raise ValueError(
            f"The source has dropped the column {dropped.name}, by which the table is or was partitioned or sorted."
            " Leave out follow_schema to keep the column, or start a new table"
        )


def _renamed_error(old: str, new: str, is_taken: bool) -> ValueError:
    first = (
        f"The table has both. If its {new} holds no values yet, drop that; else rename it. Then p" if is_taken else "P"
    )
    return ValueError(
        f"The source has renamed the column {old} to {new}, and the table's old rows have their values in {old}."
        f" {first}ass follow_schema=True, or rename {old} in the table too"
    )


def _schema_at_start(batch: StreamBatch) -> Schema:
    """A record in format version 1 has no columns. They had the names of the last commit that the stream gave."""
    metadata = batch.plan.request.metadata
    snapshot = metadata.snapshot_by_id(batch.span.start.offset.snapshot_id)
    schema = snapshot and snapshot.schema_id is not None and metadata.schema_by_id(snapshot.schema_id)
    return schema or Schema()


def _by_name(source: Schema, sink: Schema) -> dict[int, int]:
    theirs = {name: field_id for field_id, name in index_name_by_id(sink).items()}
    return {field_id: theirs[name] for field_id, name in index_name_by_id(source).items() if name in theirs}
