"""The changes that a merge was given. They are read once, checked, and wait in a spill."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField

from pyiceberg_planutil.changes.tasks import CHANGE_ORDINAL, CHANGE_TYPE, DELETE, INSERT
from pyiceberg_planutil.io.spill import Spill
from pyiceberg_planutil.reader.batches import empty_batch
from pyiceberg_planutil.sinks.batch_rows import BatchRows, as_optional, change_types
from pyiceberg_planutil.sinks.keys import Picker, numbered_columns
from pyiceberg_planutil.writing.columns import Converter

_TYPES = [INSERT, "UPDATE_AFTER", DELETE, "UPDATE_BEFORE"]
_UPDATE_AFTER = 1


class GivenChanges:
    """Another writer may have renamed, added or promoted columns since the rows were read, so they go by field id."""

    def __init__(
        self, rows: BatchRows, schema: Schema, key_ids: Sequence[int], version_id: int | None, spill: Spill
    ) -> None:
        self.schema, self.key_ids, self.version_id = schema, key_ids, version_id
        self.compared_ids = [*key_ids] if version_id is None else [*key_ids, version_id]
        self.names: list[str] = rows.given(schema).schema.names
        self.are_upserts = _are_upserts(self.names, has_version=version_id is not None)
        # A deleted row needs only its key, so the other required columns are checked in the written rows alone.
        convert = rows.as_changes(schema)
        self.given_ids, self._arrow_schema = convert.given_ids, convert.schema
        self._check_has_compared_columns()

        self.key_bytes = 0
        self._spill, self._count = spill, 0
        self._rows: list[int] = []
        self._labels: list[int] = []
        pick = Picker(convert.schema, schema, self.compared_ids)
        for given, converted in rows.read(schema, convert):
            self._check_compared_values(compared := pick(converted))
            self.key_bytes += sum(column.nbytes for column in compared)
            self._count += len(converted)
            self._rows.append(spill.add(converted))
            if not self.are_upserts:
                self._labels.append(spill.add(_labels_of(given)))
        self.size_bytes = sum(spill.sizes[number] for number in self._rows)

    def __len__(self) -> int:
        return self._count

    def rows(self, fields: Sequence[NestedField]) -> Iterator[pa.RecordBatch]:
        """Yield some columns of all the rows, as they came. All the columns are optional."""
        convert = Converter(self._arrow_schema, self.schema, as_optional(fields))
        return map(convert, map(self._spill.get, self._rows))

    def keyed_rows(self, schema: Schema, fields: Sequence[NestedField]) -> Iterator[pa.RecordBatch]:
        """Yield the `rows`, behind the columns of the key as `schema` has them."""
        pick = Picker(self._arrow_schema, self.schema, self.key_ids, schema)
        convert = Converter(self._arrow_schema, self.schema, as_optional(fields))
        for batch in map(self._spill.get, self._rows):
            yield numbered_columns([*pick(batch), *convert(batch).columns])

    def outlines(self, schema: Schema) -> Iterator[pa.RecordBatch]:
        """Yield what orders the rows: their keys and versions as `schema` has them, their labels and their numbers."""
        pick, start = Picker(self._arrow_schema, self.schema, self.compared_ids, schema), 0
        names = [*map(str, range(len(self.key_ids))), *([] if self.version_id is None else ["version"])]

        def outline(batch: pa.RecordBatch, labels: pa.RecordBatch) -> pa.RecordBatch:
            columns = [*pick(batch), *labels.columns, pa.arange(start, start + len(batch))]
            return pa.record_batch(columns, [*names, *labels.schema.names, "row"])

        yield outline(empty_batch(self._arrow_schema), _upsert_labels(0))
        for at, batch in enumerate(map(self._spill.get, self._rows)):
            yield outline(batch, _upsert_labels(len(batch)) if self.are_upserts else self._spill.get(self._labels[at]))
            start += len(batch)

    def _check_has_compared_columns(self) -> None:
        for at, field_id in enumerate(self.compared_ids):
            if field_id not in self.given_ids:
                raise ValueError(f"The rows lack the {self._role(at)}. They have {', '.join(self.names)}")

    def _check_compared_values(self, columns: Sequence[pa.Array]) -> None:
        for at, column in enumerate(columns):
            if column.null_count:
                raise ValueError(f"The {self._role(at)} holds a null")
            if at == len(self.key_ids) and pa.types.is_floating(column.type) and pc.is_nan(column).true_count:
                raise ValueError(f"The {self._role(at)} holds a NaN")

    def _role(self, at: int) -> str:
        role = "key's column" if at < len(self.key_ids) else "version column"
        return f"{role} {self.schema.find_column_name(self.compared_ids[at])}"


def _are_upserts(names: Sequence[str], has_version: bool) -> bool:
    has_type, has_ordinal = CHANGE_TYPE.name in names, CHANGE_ORDINAL.name in names
    if has_type != has_ordinal and not (has_type and has_version):
        raise ValueError(
            f"The rows must have both {CHANGE_TYPE.name} and {CHANGE_ORDINAL.name} to be changes, or neither to be"
            f" upserts. They lack {CHANGE_ORDINAL.name if has_type else CHANGE_TYPE.name}"
        )
    return not has_type


def _upsert_labels(count: int) -> pa.RecordBatch:
    return _labels(pa.repeat(True, count), pa.repeat(False, count), pa.repeat(0, count))


def _labels_of(batch: pa.RecordBatch) -> pa.RecordBatch:
    types = pc.utf8_upper(change_types(batch))  # ascii_upper misreads a slice that has been cast.
    numbers = pc.index_in(types, pa.array(_TYPES))
    if numbers.null_count:
        unknown = types.filter(numbers.is_null())[0].as_py()
        raise ValueError(f"{CHANGE_TYPE.name} must be one of {', '.join(_TYPES)}: {unknown!r}")
    return _labels(pc.less_equal(numbers, _UPDATE_AFTER), pc.equal(numbers, _UPDATE_AFTER), _ordinals(batch))


def _labels(is_insert: pa.Array, is_update: pa.Array, ordinals: pa.Array) -> pa.RecordBatch:
    return pa.record_batch({"is_insert": is_insert, "is_update": is_update, "ordinal": ordinals})


def _ordinals(batch: pa.RecordBatch) -> pa.Array:
    if CHANGE_ORDINAL.name not in batch.schema.names:
        return pa.repeat(0, len(batch))
    column = batch[CHANGE_ORDINAL.name]
    if column.null_count:
        raise ValueError(f"{CHANGE_ORDINAL.name} holds a null")
    return column.cast(pa.int64())
