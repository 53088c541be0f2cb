"""Avro data files, in blocks. A block belongs to the split in which it starts."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa
from more_itertools import constrained_batches
from pyroaring import BitMap64

from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.io import avro
from pyiceberg_planutil.io.avro_schema import branches, parse_schema, serialize
from pyiceberg_planutil.io.decoder import decode
from pyiceberg_planutil.io.storage import OpenFile
from pyiceberg_planutil.reader.batches import bounded, without_columns
from pyiceberg_planutil.reader.formats.base import FOOTERS, FileRange, FormatReader
from pyiceberg_planutil.reader.layout import FileColumn, Kind
from pyiceberg_planutil.reader.projection import Projection

_FIRST_LOOK = 16 * KIB
_DECODED_AT_ONCE = 4 * MIB
_USUAL_BLOCK = 64 * KIB
_FETCH_BYTES = 16 * MIB
_INDEX_BYTES_A_BLOCK = 80


class _Block(NamedTuple):
    start: int
    rows: int
    data: bytes


class _BlockIndex(NamedTuple):
    starts: list[int]
    first_rows: list[int]
    memory: int


class AvroFileReader(FormatReader):
    sections = (0,)

    def __init__(self, file: OpenFile, request: FileRange) -> None:
        super().__init__(file, request)
        self._header = self._read_header()
        if file.size < request.file.file_size_in_bytes:  # a cut between two blocks would leave no other trace
            rows, expected = self._block_index().first_rows[-1], request.file.record_count
            if rows < expected:
                raise EOFError(f"it is cut short: it has {rows:,} rows, but its manifest records {expected:,}")

    @property
    def schema_key(self) -> Hashable:
        return self._header.schema

    def layout(self) -> FileColumn:
        return _parse_schema(self._header.schema)[1]

    def batches(
        self, sections: Sequence[int], projection: Projection, rows: BitMap64 | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        schema, _ = _parse_schema(self._header.schema)
        inflate = avro.inflater(self._header.codec)
        names = [column.name for column in projection.top_level]
        position = self._first_position()
        blocks = self._blocks(self.request.owned)
        inflated = (block._replace(data=inflate([block.data]) if names else b"") for block in blocks)
        for run in constrained_batches(inflated, _DECODED_AT_ONCE, get_len=lambda block: len(block.data), strict=False):
            total = sum(block.rows for block in run)
            batch = decode(schema, [block.data for block in run], total, names) if names else without_columns(total)
            yield from bounded(position, batch)
            position += total

    def _first_position(self) -> int:
        """Return the position of the split's first row, or 0 if positions do not matter."""
        start = self.request.owned.start
        if not self.request.numbered or start <= self._header.size:
            return 0
        index = self._block_index()
        return index.first_rows[bisect_left(index.starts, start)]

    def _read_header(self) -> avro.Header:
        size = _FIRST_LOOK
        while True:
            try:
                return avro.read_header(self.file.read(0, size).to_pybytes())
            except EOFError:
                if size >= self.file.size:
                    raise
                size *= 8

    def _block_index(self) -> _BlockIndex:
        def read() -> _BlockIndex:
            starts, first_rows = [], [0]
            for block in self._blocks(range(self.file.size)):
                starts.append(block.start)
                first_rows.append(first_rows[-1] + block.rows)
            return _BlockIndex(starts, first_rows, memory=_INDEX_BYTES_A_BLOCK * len(starts))

        index: _BlockIndex = FOOTERS.get((self.request.identity, self.file.size), read)
        return index

    def _blocks(self, owned: range) -> Iterator[_Block]:
        """Yield the blocks that start in a range. Each follows a sync marker, the first the header's."""
        sync, stop = self._header.sync, min(owned.stop, self.file.size)
        start = max(owned.start, self._header.size)
        while start < stop:
            base, window_end = start - len(sync), min(start + _FETCH_BYTES, stop)
            data = self.file.read(base, window_end - 1).to_pybytes()  # every marker in it ends before `window_end`
            if (marker := data.find(sync)) < 0:
                start = window_end
                continue
            position = marker + len(sync)
            data = self._up_to_a_marker(data, base)
            blocks = avro.Blocks.of(data, position, sync)
            for rows, first, last in zip(blocks.counts, blocks.starts, blocks.stops, strict=True):
                yield _Block(base + position, rows, data[first:last])
                position = last + len(sync)
            start = max(window_end, base + len(data))

    def _up_to_a_marker(self, data: bytes, base: int) -> bytes:
        """Extend bytes fetched from `base` to the end of the next sync marker, or of the file."""
        search_from, step = len(data) - avro.SYNC_SIZE + 1, _USUAL_BLOCK
        while (marker := data.find(self._header.sync, search_from)) < 0 and base + len(data) < self.file.size:
            fetched_to = base + len(data)
            data += self.file.read(fetched_to, fetched_to + step).to_pybytes()
            step += step // 4
        return data if marker < 0 else data[: marker + avro.SYNC_SIZE]


@lru_cache(maxsize=64)
def _parse_schema(text: bytes) -> tuple[bytes, FileColumn]:
    """Return the schema to decode with, and the file's layout."""
    schema = _without_null_fields(parse_schema(text))
    return serialize(schema), _column("", None, schema, count())


def _without_null_fields(avro_type: Any) -> Any:
    """Leave out the fields of type `unknown`. They take no bytes, and the decoder refuses them inside a column."""
    match avro_type:
        case [*union]:
            return list(map(_without_null_fields, union))
        case {"fields": fields}:
            typed = (field for field in fields if field["type"] != "null")
            kept = [field | {"type": _without_null_fields(field["type"])} for field in typed]
            return avro_type | {"fields": kept or fields}  # a record needs at least one field
        case {"items": items}:
            return avro_type | {"items": _without_null_fields(items)}
        case {"values": values}:
            return avro_type | {"values": _without_null_fields(values)}
    return avro_type


def _column(name: str, field_id: int | None, avro_type: Any, leaves: Iterator[int]) -> FileColumn:
    children: list[tuple[str, int | None, Any]]
    kind: Kind
    match branches(avro_type):
        case [_, _, *_]:
            raise ValueError(f"its column {name} is a union of several types, which Iceberg does not have")
        case [{"type": "record", "fields": fields}]:
            kind, children = "struct", [(field["name"], field.get("field-id"), field["type"]) for field in fields]
        case [{"type": "array", "logicalType": "map", "items": entry}]:
            return FileColumn(name, field_id, "map", _column("", None, entry, leaves).children)
        case [{"type": "array", "items": element}]:
            kind, children = "list", [("element", None, element)]
        case [{"type": "map", "values": value}]:
            kind, children = "map", [("key", None, {"type": "string"}), ("value", None, value)]
        case _:
            return FileColumn(name, field_id, "primitive", leaf=next(leaves))
    return FileColumn(name, field_id, kind, tuple(_column(*child, leaves) for child in children))
