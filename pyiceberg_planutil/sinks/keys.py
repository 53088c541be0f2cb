"""The columns that a merge compares: the key, and the version; and the hashes of keys."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyiceberg.schema import Schema
from pyiceberg.types import UnknownType

from pyiceberg_planutil.changes.comparison import MIXER, Equality
from pyiceberg_planutil.core.files import Ints
from pyiceberg_planutil.expressions.columns import FieldFinder, columns_of
from pyiceberg_planutil.io.casts import storage
from pyiceberg_planutil.reader.equality import as_key
from pyiceberg_planutil.reader.selection import Keys
from pyiceberg_planutil.writing.columns import Converter

_WORD = 8
_TWO_WORDS = pa.binary(2 * _WORD)  # a UUID or a decimal


class Picker:
    """Takes some primitive columns, which may be in structs, from batches that have a table's names and types."""

    def __init__(
        self,
        given: pa.Schema,
        schema: Schema,
        field_ids: Sequence[int],
        later: Schema | None = None,
        dictionaries: Container[int] = (),
    ) -> None:
        """With a `later` schema of the table, the columns get the types that they have in that."""
        self._keys = Keys(field_ids, columns_of((later or schema).fields))
        self._convert = Converter(given, schema, self._keys.fields, dictionaries)

    def __call__(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return self._keys.values(self._convert.columns(batch))


def key_ids(schema: Schema, key: str | Sequence[str] | None) -> list[int]:
    """Resolve the names of a key's columns. Without any, the key is the table's identifier fields."""
    if key is None and not schema.identifier_field_ids:
        raise ValueError("The table has no identifier fields, so key must name the columns that tell its rows apart")
    names = schema.identifier_field_names() if key is None else [key] if isinstance(key, str) else key
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"key must be the name of a column, or a list of names: {key!r}")
    if not names:
        raise ValueError("key must name at least one column")
    return sorted({_primitive_id(schema, name, "A key's column") for name in names})


def version_id(schema: Schema, version: str) -> int:
    if not isinstance(version, str):
        raise TypeError(f"version must be the name of a column: {version!r}")
    return _primitive_id(schema, version, "The version")


def numbered_columns(columns: Sequence[Any]) -> pa.RecordBatch:
    """Make a batch whose columns are known by their places."""
    return pa.record_batch(list(columns), [str(number) for number in range(len(columns))])


def comparable(columns: Sequence[pa.Array]) -> pa.RecordBatch:
    """Put keys in a form in which equal ones have equal bytes. NaN equals NaN, and -0.0 equals 0.0."""
    return numbered_columns(list(map(_comparable, columns)))


def is_one_number(keys: pa.RecordBatch) -> bool:
    return bool(keys.num_columns == 1 and pa.types.is_integer(keys[0].type))


def key_hashes(keys: pa.RecordBatch, seed: int) -> Ints:
    """Hash `comparable` keys. One number is its own hash. Seed 0 is quick: it takes at most 24 bytes of a text."""
    if is_one_number(keys):
        numbers: Ints = (keys[0].fill_null(0) if keys[0].null_count else keys[0]).to_numpy()
        return numbers.astype(np.int64, copy=False)
    if seed:
        return Equality().hashes(keys, seed).view(np.int64)
    columns = numbered_columns(list(map(_as_numbers, keys.columns)))
    return key_hashes(columns, seed) if is_one_number(columns) else Equality().hashes(columns).view(np.int64)


def _comparable(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.DictionaryArray):
        return pa.DictionaryArray.from_arrays(column.indices, _comparable(column.dictionary), safe=False)
    return as_key(pc.add(column, 0.0) if pa.types.is_floating(column.type) else storage(column))


def _as_numbers(column: pa.Array) -> pa.Array:
    """Mix some 8-byte words of each value. A primitive stands for itself."""
    if pa.types.is_primitive(column.type):
        return column
    if isinstance(column, pa.DictionaryArray):
        return _as_numbers(column.dictionary).take(column.indices)
    if pa.types.is_decimal(column.type):
        column = column.view(pa.binary(column.type.byte_width))
    numbers, *more = _halves(column) if column.type == _TWO_WORDS else _length_and_words(column)
    for words in more:
        numbers = numbers * MIXER
        numbers ^= numbers >> np.uint64(32)
        numbers += words
    return pa.array(numbers)


def _halves(column: pa.Array) -> list[NDArray[np.uint64]]:
    words = np.frombuffer(column.buffers()[1] or b"", "<u8", 2 * len(column), _TWO_WORDS.byte_width * column.offset)
    return [words[0::2], words[1::2]]


def _length_and_words(column: pa.Array) -> list[NDArray[np.uint64]]:
    values = column.cast(pa.large_binary())
    _, offset_buffer, data = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(values) + 1, _WORD * values.offset)
    content, lengths = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], np.diff(offsets)
    return [lengths.view(np.uint64), *_three_words(content, offsets[:-1] - offsets[0], lengths)]


def _three_words(content: NDArray[np.uint8], starts: Ints, lengths: Ints) -> list[NDArray[np.uint64]]:
    """Return the first, middle and last 8 bytes of each value."""
    shortest, longest = (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
    if shortest == longest >= _WORD:  # as the texts of UUIDs are
        last = longest - _WORD
        return [np.ndarray(len(starts), "<u8", content, at, (longest,)) for at in (0, last // 2, last)]
    padded = np.concatenate([content, np.zeros(_WORD, np.uint8)])
    from_each_byte = np.ndarray(len(content) + 1, "<u8", padded, strides=(1,))
    first = from_each_byte[starts] << (8 * np.maximum(_WORD - lengths, 0)).view(np.uint64)
    if longest <= _WORD:
        return [first] * 3
    lasts = np.maximum(lengths - _WORD, 0)
    return [first, *(np.where(lasts, from_each_byte[starts + at], first) for at in (lasts // 2, lasts))]


def _primitive_id(schema: Schema, name: str, role: str) -> int:
    field = FieldFinder(schema, case_sensitive=True)(name)
    is_primitive = field.field_type.is_primitive and field.field_type != UnknownType()
    if not is_primitive or field.field_id not in columns_of(schema.fields):
        raise ValueError(f"{role} must be of a primitive type, and in no list or map: {name}")
    return field.field_id
