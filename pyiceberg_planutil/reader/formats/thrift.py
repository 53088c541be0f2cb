"""Thrift's compact protocol, for the parts of a Parquet file that PyArrow does not show or cannot change."""

from typing import Any, TypeAlias

Struct: TypeAlias = dict[int, Any]
"""The values of a struct by field id. They are booleans, integers, bytes, lists and structs."""

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_LONG_LIST = _LONGEST_STEP = 15
_LARGEST_SHIFT = 63


def read_struct(data: bytes, at: int = 0, field_id: int = 0) -> tuple[Struct, int]:
    r"""Return a struct and where it ends. If it is damaged or cut short, it has no fields.

    To read the rest of a struct, give the id of the field before `at`.

    >>> read_struct(b"\x15\x0e\x19\x28\x01a\x01b\x00")
    ({1: 7, 2: [b'a', b'b']}, 9)
    >>> read_struct(b"\x15\x0e\x19\x28\x01a")
    ({}, 6)
    """
    try:
        return _struct(data, at, field_id)
    except (IndexError, ValueError, RecursionError):
        return {}, len(data)


def next_long_field(value: int, id_step: int) -> bytes:
    r"""Encode a field of type i64 whose id is `id_step` above that of the field before it.

    >>> next_long_field(300, id_step=2).hex(" ")
    '26 d8 04'
    """
    return bytes([id_step << 4 | _I64]) + _integer(value)


class Editable(dict[int, Any]):
    r"""A struct that can be changed and encoded again. Values other than integers and structs stay encoded.

    >>> struct = Editable.read(b"\x15\x0e\x18\x01a\x19\x1c\x16\x02\x00\x00")
    >>> struct
    {1: 7, 2: b'\x01a', 3: [{1: 1}]}
    >>> struct[3][0][1] += 299
    >>> struct.encoded().hex(" ")
    '15 0e 18 01 61 19 1c 16 d8 04 00 00'
    """

    def __init__(self) -> None:
        self._kinds: dict[int, int] = {}

    @classmethod
    def read(cls, data: bytes) -> "Editable":
        struct = cls()
        struct._read(data, 0)
        return struct

    def encoded(self) -> bytes:
        parts, last_id = [], 0
        for field_id, value in self.items():
            kind, step, last_id = self._kinds[field_id], field_id - last_id, field_id
            parts.append(bytes([step << 4 | kind]) if 0 < step <= _LONGEST_STEP else bytes([kind]) + _integer(field_id))
            if isinstance(value, list):
                parts += [_head_of_structs(len(value)), *map(Editable.encoded, value)]
            elif isinstance(value, Editable):
                parts.append(value.encoded())
            else:
                parts.append(_integer(value) if isinstance(value, int) else value)
        return b"".join([*parts, b"\0"])

    def _read(self, data: bytes, at: int) -> int:
        field_id = 0
        while head := data[at]:
            kind, field_id, at = head & 0x0F, field_id + (head >> 4), at + 1
            if head == kind:
                field_id, at = _value(data, at, _I16)
            self._kinds[field_id] = kind
            if _I16 <= kind <= _I64:
                self[field_id], at = _value(data, at, kind)
            elif kind == _STRUCT:
                self[field_id] = Editable()
                at = self[field_id]._read(data, at)
            elif kind == _LIST and data[at] & 0x0F == _STRUCT:
                count, at = _list_length(data, at)
                self[field_id] = [Editable() for _ in range(count)]
                for member in self[field_id]:
                    at = member._read(data, at)
            else:
                end = at if kind in (_TRUE, _FALSE) else _value(data, at, kind)[1]
                self[field_id], at = data[at:end], end
        return at + 1


def _head_of_structs(count: int) -> bytes:
    if count < _LONG_LIST:
        return bytes([count << 4 | _STRUCT])
    return bytes([_LONG_LIST << 4 | _STRUCT]) + _encoded_varint(count)


def _integer(value: int) -> bytes:
    return _encoded_varint(value << 1 ^ value >> _LARGEST_SHIFT)


def _encoded_varint(value: int) -> bytes:
    encoded = []
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _list_length(data: bytes, at: int) -> tuple[int, int]:
    count = data[at] >> 4
    return _varint(data, at + 1) if count == _LONG_LIST else (count, at + 1)


def _struct(data: bytes, at: int, field_id: int = 0) -> tuple[Struct, int]:
    fields: Struct = {}
    while head := data[at]:
        kind = head & 0x0F
        at += 1
        field_id += head >> 4
        if head == kind:
            field_id, at = _value(data, at, _I16)
        if _I16 <= kind <= _I64:  # most fields are integers, so they are read with one call less
            zigzag, at = _varint(data, at)
            fields[field_id] = (zigzag >> 1) ^ -(zigzag & 1)
        elif kind in (_TRUE, _FALSE):
            fields[field_id] = kind == _TRUE
        else:
            fields[field_id], at = _value(data, at, kind)
    return fields, at + 1


def _value(data: bytes, at: int, kind: int) -> tuple[Any, int]:
    if kind == _STRUCT:
        return _struct(data, at)
    if kind == _BINARY:
        length, at = _varint(data, at)
        return data[at : at + length], at + length
    if _I16 <= kind <= _I64:
        zigzag, at = _varint(data, at)
        return (zigzag >> 1) ^ -(zigzag & 1), at
    if kind in (_TRUE, _FALSE):  # in a list
        return data[at] == _TRUE, at + 1
    if kind in (_LIST, _SET):
        return _list(data, at)
    if kind in (_BYTE, _DOUBLE):  # no field that is used has these types, so they stay bytes
        end = at + (1 if kind == _BYTE else 8)
        return data[at:end], end
    raise ValueError(f"Parquet uses no value of Thrift's type {kind}")


def _list(data: bytes, at: int) -> tuple[list[Any], int]:
    kind = data[at] & 0x0F
    count, at = _list_length(data, at)
    if count > len(data) - at:
        raise ValueError("a list has more values than bytes")
    values = []
    for _ in range(count):
        value, at = _value(data, at, kind)
        values.append(value)
    return values, at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 0x7F:
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if shift > _LARGEST_SHIFT:
            raise ValueError("an integer has more than 64 bits")
    return value | byte << shift, at + 1
