"""Telling a batch that comes again from a second call that brings more of its rows.

A snapshot's summary has a fingerprint of the rows that were given for its batch. It does not depend on their order,
since engines change that from run to run.
"""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema, index_name_by_id
from pyiceberg.types import PrimitiveType

from pyiceberg_planutil.changes.comparison import MIXER
from pyiceberg_planutil.expressions.values import TIMESTAMP_TYPES
from pyiceberg_planutil.io.casts import is_bytes, offsets_and_elements, storage
from pyiceberg_planutil.progress.batches import SourceBatch, StreamBatch

_WORD = 8


class Fingerprint(NamedTuple):
    subject: str
    """Equal for the same range of the source and the same schema. Only then can two fingerprints be compared."""
    rows: int
    made_of: str
    all_columns: str
    lasting_columns: str
    """Without the columns that a repeat may fill differently, such as the time of loading."""

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "Fingerprint":
        subject, rows, made_of, all_columns, lasting_columns = text.split(":")
        return cls(subject, int(rows), made_of, all_columns, lasting_columns)

    def differs_from(self, other: "Fingerprint", in_any_column: bool) -> bool:
        if self.subject != other.subject:
            return False
        if self.rows != other.rows or self.made_of != other.made_of:
            return self.rows != other.rows
        return self.lasting_columns != other.lasting_columns or (in_any_column and self != other)


class Tally:
    """Adds up hashes of the values of each column, and keeps the least and the greatest of its texts."""

    def __init__(self, batch: SourceBatch, schema: Schema) -> None:
        self._batch = batch
        self._schema = schema
        self._rows = 0
        self._sums = Counter[str]()
        self._bounds: dict[tuple[str, int], list[bytes]] = {}

    def add(self, rows: pa.RecordBatch) -> None:
        self._rows += len(rows)
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            for number, leaf in enumerate(_leaves(column), 1):
                if len(leaf):
                    self._sums[name] += number * _sum_of_hashes(leaf)
                if len(leaf) and is_bytes(leaf.type):
                    found = pc.min_max(leaf.cast(pa.large_binary())).as_py().values()
                    bounds = sorted([*self._bounds.get((name, number), ()), *found])
                    self._bounds[name, number] = [bounds[0], bounds[-1]]

    def of_values(self) -> Fingerprint:
        for (name, _), (least, greatest) in self._bounds.items():
            self._sums[name] += zlib.crc32(greatest, zlib.crc32(least))
        return self._fingerprint("values")

    def of_files(self, files: Sequence[DataFile]) -> Fingerprint:
        """Take each column's least value from the files' bounds, so that none is read."""
        self._rows = sum(file.record_count for file in files)
        for field_id, name in index_name_by_id(self._schema).items():
            kind = self._schema.find_type(field_id)
            bounds = [bound for file in files if (bound := (file.lower_bounds or {}).get(field_id)) is not None]
            if bounds and isinstance(kind, PrimitiveType):
                least = min(from_bytes(kind, bound) for bound in bounds)
                self._sums[name] = zlib.crc32(repr(least).encode())
        return self._fingerprint("files")

    def _fingerprint(self, made_of: str) -> Fingerprint:
        names = [name for name, total in self._sums.items() if total]
        lasting = list(filter(self._lasts, names)) or names
        subject = subject_of(self._batch, self._schema)
        return Fingerprint(subject, self._rows, made_of, self._digest(names), self._digest(lasting))

    def _lasts(self, name: str) -> bool:
        if isinstance(self._batch, StreamBatch):
            return name in self._batch.plan.schema.names
        return name not in self._schema.column_names or not isinstance(self._schema.find_type(name), TIMESTAMP_TYPES)

    def _digest(self, names: Sequence[str]) -> str:
        return _short([(name, self._sums[name] % 2**64) for name in sorted(names)])


def subject_of(batch: SourceBatch, schema: Schema) -> str:
    if isinstance(batch, StreamBatch):
        return _short([schema.schema_id, batch.span.start.offset.to_json(), batch.span.end.offset.to_json()])
    return _short([schema.schema_id, batch.state])


def _short(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    """Yield the primitive values of a column that are not null."""
    array = storage(array)
    if pa.types.is_struct(array.type):
        for member in array.flatten():
            yield from _leaves(member)
    elif pa.types.is_nested(array.type):
        yield from _leaves(offsets_and_elements(array)[1])
    else:
        yield array.drop_null() if array.null_count else array


def _sum_of_hashes(values: pa.Array) -> int:
    """Of texts and bytes this takes the lengths and the sum of the bytes, since hashing each would slow a write."""
    kind = values.type
    if pa.types.is_boolean(kind):
        return int(values.true_count) + 2**32 * len(values)
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        width = min(kind.byte_width, _WORD)
        start, count = values.offset * kind.byte_width, len(values) * kind.byte_width // width
        return _mixed_sum(np.frombuffer(values.buffers()[1], f"<u{width}", count, start))
    values = values.cast(pa.large_binary())
    _, offset_buffer, data = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.uint64, len(values) + 1, values.offset * _WORD)
    content = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return _mixed_sum(np.diff(offsets)) + int(content.sum(dtype=np.uint64))


def _mixed_sum(numbers: NDArray[np.uint64]) -> int:
    hashes = numbers.astype(np.uint64)
    hashes += MIXER
    hashes ^= hashes >> np.uint64(32)
    hashes *= MIXER
    hashes *= hashes >> np.uint64(29)
    return int(hashes.sum())
