"""The framing of Avro container files: a header, then blocks that each end in the header's sync marker."""

from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"Obj\x01"
SYNC_SIZE = 16


class Header(NamedTuple):
    schema: bytes
    codec: bytes
    sync: bytes
    size: int


def read_header(data: bytes) -> Header:
    """Parse the header at the start of `data`. `EOFError` means that it runs past the end."""
    if not data.startswith(MAGIC):
        raise ValueError("not an Avro file")
    metadata = {}
    count, position = _read_long(data, len(MAGIC))
    while count:
        if count < 0:  # the size in bytes follows
            _, position = _read_long(data, position)
        for _ in range(abs(count)):
            key, position = _read_bytes(data, position)
            metadata[key], position = _read_bytes(data, position)
        count, position = _read_long(data, position)
    end = position + SYNC_SIZE
    if end > len(data):
        raise EOFError("the Avro header is cut short")
    return Header(metadata[b"avro.schema"], metadata.get(b"avro.codec", b"null"), data[position:end], end)


def blocks(data: bytes, position: int, sync: bytes) -> Iterator[tuple[int, int]]:
    """Yield the (rows, end) of each block from `position` to the end of `data`, and check their framing."""
    while position < len(data):
        rows, position = _read_long(data, position)
        size, position = _read_long(data, position)
        position += size
        if rows < 0 or size < 0 or not data.startswith(sync, position):
            raise ValueError("an Avro block is damaged or cut short")
        position += SYNC_SIZE
        yield rows, position


def write_header(schema: bytes, codec: bytes, sync: bytes) -> bytes:
    """Return a header.

    >>> read_header(write_header(b'"long"', b"null", b"x" * 16))
    Header(schema=b'"long"', codec=b'null', sync=b'xxxxxxxxxxxxxxxx', size=57)
    """
    metadata = b"".join(_write_long(len(text)) + text for text in (b"avro.schema", schema, b"avro.codec", codec))
    return MAGIC + _write_long(2) + metadata + _write_long(0) + sync


def _read_long(data: bytes, position: int) -> tuple[int, int]:
    zigzag = shift = 0
    for byte in data[position : position + 10]:
        zigzag |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1), position + shift // 7
    raise EOFError("the Avro data is damaged or cut short")


def _read_bytes(data: bytes, position: int) -> tuple[bytes, int]:
    size, position = _read_long(data, position)
    if size < 0:
        raise ValueError("the Avro header is damaged")
    return data[position : position + size], position + size


def _write_long(number: int) -> bytes:
    zigzag, encoded = number << 1, bytearray()
    while zigzag > 0x7F:
        encoded.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    return bytes([*encoded, zigzag])
