"""The changes that a merge was given, in the order in which they apply to each key."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema

from pyiceberg_planutil.changes.comparison import equal_runs, may_repeat
from pyiceberg_planutil.changes.tasks import CHANGE_ORDINAL, CHANGE_TYPE, DELETE, INSERT
from pyiceberg_planutil.core.files import Flags, Ints, firsts_of
from pyiceberg_planutil.io.spill import Spill
from pyiceberg_planutil.reader.batches import empty_batch
from pyiceberg_planutil.sinks.batch_rows import BatchRows, change_types
from pyiceberg_planutil.sinks.keys import Picker, comparable
from pyiceberg_planutil.writing.columns import GivenColumns

_TYPES = [INSERT, "UPDATE_AFTER", DELETE, "UPDATE_BEFORE"]
_INSERT, _UPDATE_AFTER = range(2)


class GivenChanges:
    """Reads all the rows. What orders them stays in memory, and the rows wait in a spill.

    A row is known by its number among the given ones, and a key by its number in `keys`.

    Attributes:
        keys: Each key once, as a column for each of `key_ids`.
        order: The rows by key. A key's rows are in the order of their versions, then of their commits.
        lengths: How many rows each key has.
        lasts: The last row of each key.
        is_insert: Whether a row is an INSERT, an UPDATE_AFTER or an upsert.
        is_update: Whether it is an UPDATE_AFTER.
    """

    def __init__(
        self, rows: BatchRows, schema: Schema, key_ids: Sequence[int], version_id: int | None, spill: Spill
    ) -> None:
        self.schema, self.key_ids, self.version_id = schema, key_ids, version_id
        self._spill = spill
        self.names: list[str] = rows.given(schema).schema.names
        self.are_upserts = _are_upserts(self.names, has_version=version_id is not None)
        # A deleted row needs only its key, so the other required columns are checked in the written rows alone.
        convert = rows.as_changes(schema)
        self.given_ids, self.arrow_schema = convert.given_ids, convert.schema

        columns, types, self.ordinals = self._read(rows, convert)
        self.is_insert: Flags = types <= _UPDATE_AFTER
        self.is_update: Flags = types == _UPDATE_AFTER
        self.versions = None if version_id is None else columns.pop()
        order, self.lengths = _runs(comparable(columns))
        self.order = order if len(self.lengths) == len(order) else self._by_age(order)
        self.firsts = firsts_of(self.lengths)
        self.lasts: Ints = self.order[self.firsts + self.lengths - 1]
        self.keys = [column.take(self.lasts) for column in columns]

    def __len__(self) -> int:
        return len(self.order)

    def key_numbers(self) -> Ints:
        """Return the key of each row."""
        numbers = np.empty(len(self), np.int64)
        numbers[self.order] = np.arange(len(self.lengths)).repeat(self.lengths)
        return numbers

    def rows(self, is_wanted: Flags) -> Iterator[pa.RecordBatch]:
        """Yield some of the rows, as they came. They have the `arrow_schema`."""
        start = 0
        for batch in self._spill:
            wanted = is_wanted[start : start + len(batch)]
            yield batch if wanted.all() else batch.filter(wanted)
            start += len(batch)

    def key(self, number: int) -> dict[str | None, Any]:
        """Return a key as an error shows it."""
        names = map(self.schema.find_column_name, self.key_ids)
        return {name: column[number].as_py() for name, column in zip(names, self.keys, strict=True)}

    def _read(self, rows: BatchRows, convert: GivenColumns) -> tuple[list[pa.Array], Ints, Ints]:
        """Return the columns of the key and then the version, the numbers of the types, and the ordinals."""
        roles = [(field_id, "key's column") for field_id in self.key_ids]
        if self.version_id is not None:
            roles.append((self.version_id, "version column"))
        labels = [f"{role} {self.schema.find_column_name(field_id)}" for field_id, role in roles]
        for (field_id, _), label in zip(roles, labels, strict=True):
            if field_id not in self.given_ids:
                raise ValueError(f"The rows lack the {label}. They have {', '.join(self.names)}")
        pick = Picker(convert.schema, self.schema, [field_id for field_id, _ in roles])

        picked = [pick(empty_batch(convert.schema))]
        types, ordinals = [np.zeros(0, np.int8)], [np.zeros(0, np.int64)]
        for given, converted in rows.read(self.schema, convert):
            picked.append(pick(converted))
            for label, column in zip(labels, picked[-1], strict=True):
                if column.null_count:
                    raise ValueError(f"The {label} holds a null")
            types.append(np.full(len(given), _INSERT, np.int8) if self.are_upserts else _type_numbers(given))
            ordinals.append(_ordinals(given))
            self._spill.add(converted)
        columns = [pa.concat_arrays(chunks) for chunks in zip(*picked, strict=True)]
        if self.version_id is not None and pa.types.is_floating(columns[-1].type) and pc.is_nan(columns[-1]).true_count:
            raise ValueError(f"The {labels[-1]} holds a NaN")
        return columns, np.concatenate(types), np.concatenate(ordinals)

    def _by_age(self, order: Ints) -> Ints:
        """Within a commit the deletes come first. Where no commit is known, a delete ends the version that it has."""
        has_commits = CHANGE_ORDINAL.name in self.names
        ranks = [self.is_insert if has_commits else ~self.is_insert, self.ordinals]
        if self.versions is not None:
            ranks.append(pc.rank(self.versions, tiebreaker="dense").to_numpy())
        keys = np.arange(len(self.lengths)).repeat(self.lengths)
        by_age: Ints = order[np.lexsort([*(rank[order] for rank in ranks), keys])]
        return by_age


def _runs(keys: pa.Table) -> tuple[Ints, Ints]:
    """Return the `equal_runs` of keys, most of which usually come once."""
    is_in_doubt = may_repeat(keys)
    single, others = np.flatnonzero(~is_in_doubt), np.flatnonzero(is_in_doubt)
    order, lengths = equal_runs(keys.take(others))
    return np.concatenate([single, others[order]]), np.concatenate([np.ones(len(single), np.int64), lengths])


def _are_upserts(names: Sequence[str], has_version: bool) -> bool:
    has_type, has_ordinal = CHANGE_TYPE.name in names, CHANGE_ORDINAL.name in names
    if has_type != has_ordinal and not (has_type and has_version):
        raise ValueError(
            f"The rows must have both {CHANGE_TYPE.name} and {CHANGE_ORDINAL.name} to be changes, or neither to be"
            f" upserts. They lack {CHANGE_ORDINAL.name if has_type else CHANGE_TYPE.name}"
        )
    return not has_type


def _ordinals(batch: pa.RecordBatch) -> Ints:
    if CHANGE_ORDINAL.name not in batch.schema.names:
        return np.zeros(len(batch), np.int64)
    column = batch[CHANGE_ORDINAL.name]
    if column.null_count:
        raise ValueError(f"{CHANGE_ORDINAL.name} holds a null")
    ordinals: Ints = column.cast(pa.int64()).to_numpy()
    return ordinals


def _type_numbers(batch: pa.RecordBatch) -> Any:
    types = pc.ascii_upper(change_types(batch))
    numbers = pc.index_in(types, pa.array(_TYPES))
    if numbers.null_count:
        unknown = types.filter(numbers.is_null())[0].as_py()
        raise ValueError(f"{CHANGE_TYPE.name} must be one of {', '.join(_TYPES)}: {unknown!r}")
    return numbers.to_numpy().astype(np.int8)
