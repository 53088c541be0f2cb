"""Thrift's compact protocol, for the parts of a Parquet file that PyArrow does not show."""

from typing import Any, TypeAlias

Struct: TypeAlias = dict[int, Any]
"""The values of a struct by field id. They are booleans, integers, bytes, lists and structs."""

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_LONG_LIST = 15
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
    encoded, rest = [id_step << 4 | _I64], abs(value) << 1
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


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
    count, kind, at = data[at] >> 4, data[at] & 0x0F, at + 1
    if count == _LONG_LIST:
        count, at = _varint(data, at)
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
