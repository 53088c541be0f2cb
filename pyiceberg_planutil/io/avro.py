"""The framing of Avro container files: a header, then blocks that each end in the header's sync marker."""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import islice, repeat
from typing import IO, Any, NamedTuple

import fastavro
import pyarrow as pa
from deflate import DeflateError, deflate_decompress
from more_itertools import chunked

from pyiceberg_planutil.arguments import KIB, MIB

MAGIC = b"Obj\x01"
SYNC_SIZE = 16
MAX_BLOCK_BYTES = 1024 * MIB
_USUAL_BLOCK_BYTES = 72 * KIB
_MORE_FOLLOWS = 0x80  # the bit that a byte of a varint has unless it is the last
_HEADER_SCHEMA = fastavro.parse_schema(
    {
        "type": "record",
        "name": "Header",
        "fields": [
            {"name": "magic", "type": {"type": "fixed", "name": "Magic", "size": len(MAGIC)}},
            {"name": "meta", "type": {"type": "map", "values": "bytes"}},
            {"name": "sync", "type": {"type": "fixed", "name": "Sync", "size": SYNC_SIZE}},
        ],
    }
)


class Header(NamedTuple):
    schema: bytes
    codec: bytes
    sync: bytes
    size: int
    metadata: dict[str, bytes]


def read_header(data: bytes) -> Header:
    """Parse the header at the start of `data`. `EOFError` means that it runs past the end."""
    if not data.startswith(MAGIC):
        raise ValueError("not an Avro file")
    stream = BytesIO(data)
    try:
        fields: Any = fastavro.schemaless_reader(stream, _HEADER_SCHEMA, None)
    except (EOFError, IndexError):  # fastavro raises the second inside a number
        raise EOFError("the Avro header is damaged or cut short") from None
    metadata = fields["meta"]
    if "avro.schema" not in metadata:
        raise ValueError("the Avro header has no schema")
    return Header(metadata["avro.schema"], metadata.get("avro.codec", b"null"), fields["sync"], stream.tell(), metadata)


class Blocks(NamedTuple):
    """Consecutive blocks: how many records each has, and where in `data` they lie, compressed."""

    data: bytes
    counts: list[int]
    starts: list[int]
    stops: list[int]

    @classmethod
    def of(cls, data: bytes, position: int, sync: bytes) -> "Blocks":
        """Find the blocks from `position` to the end, and check their framing."""
        counts, starts, stops, end = [], [], [], len(data)
        while position < end:
            count, position = _read_long(data, position)
            size, start = _read_long(data, position)
            stop = start + size
            position = stop + SYNC_SIZE
            if count < 0 or size < 0 or data[stop:position] != sync:
                raise ValueError("an Avro block is damaged or cut short")
            counts.append(count)
            starts.append(start)
            stops.append(stop)
        return cls(data, counts, starts, stops)

    def inflated(self, codec: bytes) -> Iterator[bytes]:
        """Yield the records, a few blocks' worth at a time, so that they stay in the processor's cache."""
        inflate = inflater(codec)
        compressed = map(self.data.__getitem__, map(slice, self.starts, self.stops))  # no Python call for each block
        blocks_together = _USUAL_BLOCK_BYTES * len(self.counts) // max(len(self.data), 1)
        for some in chunked(compressed, max(blocks_together, 1)):
            yield inflate(some)


def inflater(codec: bytes) -> Callable[[Sequence[bytes]], bytes]:
    """Return the function that gives the records in some blocks."""
    one_by_one: dict[bytes, Callable[[bytes], bytes]] = {
        b"null": bytes,
        b"bzip2": lambda block: _drain(bz2.BZ2Decompressor(), block),
        b"xz": lambda block: _drain(lzma.LZMADecompressor(), block),
        b"snappy": _unsnap,
        b"zstandard": _unzstd,
    }
    if codec == b"deflate":
        return _inflate
    if codec not in one_by_one:
        raise ValueError(f"the Avro codec {codec!r} is not supported")
    return lambda blocks: _joined(map(one_by_one[codec], blocks))


def write_container(file: IO[bytes], schema: bytes, rows: int, records: Iterable[bytes]) -> int:
    """Write an Avro file that has `records` in one uncompressed block, and return their size.

    >>> write_container(file := BytesIO(), b'"long"', 2, [b"a", b"b"])
    2
    >>> header = read_header(file.getvalue())
    >>> list(Blocks.of(file.getvalue(), header.size, header.sync).inflated(header.codec))
    [b'ab']
    """
    sync = bytes(SYNC_SIZE)
    metadata = b"".join(_write_long(len(text)) + text for text in (b"avro.schema", schema))
    size_at = file.write(MAGIC + _write_long(1) + metadata + _write_long(0) + sync + _write_long(rows))
    file.write(_write_long(0))
    size = sum(map(file.write, records))
    file.write(sync)
    file.seek(size_at)
    file.write(_write_long(size))
    return size


def _joined(parts: Iterable[bytes]) -> bytes:
    records = bytearray()
    for part in parts:
        records += part
        if len(records) > MAX_BLOCK_BYTES:
            raise ValueError(f"a few of its Avro blocks hold more than {MAX_BLOCK_BYTES:,} bytes, which is the limit")
    return bytes(records)


def _drain(decompressor: Any, block: bytes) -> Any:
    records = decompressor.decompress(block, MAX_BLOCK_BYTES)
    if not decompressor.eof:
        raise ValueError(f"an Avro block is cut short, or larger than {MAX_BLOCK_BYTES:,} bytes")
    return records


def _inflate(blocks: Sequence[bytes]) -> bytes:
    """libdeflate takes half of zlib's time, but must be told a size that is enough."""
    enough = min(_USUAL_BLOCK_BYTES + 4 * max(map(len, blocks)), MAX_BLOCK_BYTES)
    try:
        return b"".join(map(deflate_decompress, blocks, repeat(enough)))
    except DeflateError:
        return _joined(_drain(zlib.decompressobj(-zlib.MAX_WBITS), block) for block in blocks)


def _unsnap(block: bytes) -> Any:
    """Snappy data starts with its size, a varint that is not zigzagged. Avro adds a CRC-32."""
    zigzagged, _ = _read_long(block, 0)
    size = (zigzagged << 1) ^ (zigzagged >> 63)
    records = pa.decompress(block[:-4], min(size, MAX_BLOCK_BYTES), "snappy", asbytes=True)
    if zlib.crc32(records) != int.from_bytes(block[-4:], "big"):
        raise ValueError("an Avro block fails its checksum")
    return records


def _unzstd(block: bytes) -> Any:
    with pa.CompressedInputStream(pa.BufferReader(block), "zstd") as stream:
        return b"".join(islice(iter(partial(stream.read, MIB), b""), MAX_BLOCK_BYTES // MIB))


def _read_long(data: bytes, position: int) -> tuple[int, int]:
    zigzag = shift = 0
    for byte in data[position : position + 10]:
        zigzag |= (byte & 0x7F) << shift
        shift += 7
        if byte < _MORE_FOLLOWS:
            return (zigzag >> 1) ^ -(zigzag & 1), position + shift // 7
    raise EOFError("the Avro data is damaged or cut short")


def _write_long(number: int) -> bytes:
    """Encode a count in a fixed number of bytes, so that it can be written over."""
    zigzag = number << 1
    seven_bit_groups = [(zigzag >> shift) & 0x7F for shift in range(0, 49, 7)]
    return bytes([group | _MORE_FOLLOWS for group in seven_bit_groups] + [0])
