"""Encoding the columns of a Parquet file on several threads, which PyArrow's Python writer cannot do.

For each row group, PyArrow writes a few columns at a time as a file of their own, in memory. Their chunks are copied
into the real file, and the offsets in their footers and indexes are moved along. The result has the very bytes that
PyArrow would have written alone.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import constrained_batches, one

from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.reader.formats.thrift import Editable

_MAGIC = b"PAR1"
_PARTS_A_THREAD = 4

# Field ids in parquet.thrift: of FileMetaData; RowGroup; ColumnChunk; ColumnMetaData; OffsetIndex and PageLocation.
_NUM_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _TOTAL_BYTE_SIZE, _GROUP_OFFSET, _GROUP_COMPRESSED_SIZE, _ORDINAL = 1, 2, 5, 6, 7
_META_DATA, _OFFSET_INDEX, _COLUMN_INDEX = 3, 4, 6
_CHUNK_SIZE, _DATA_OFFSET, _DICTIONARY_OFFSET, _BLOOM_FILTER = 7, 9, 11, 14
_PAGE_LOCATIONS, _PAGE_OFFSET = 1, 1


class _Attachment(NamedTuple):
    """A bloom filter or an index, which lies after the row groups. The next field of its owner has its length."""

    owner: Editable
    offset_field: int
    content: bytes


class PlainEncoder:
    """Writes row groups to a stream, on the calling thread."""

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, options: Mapping[str, Any]) -> None:
        self._writer = pq.ParquetWriter(sink, schema, **options)

    def write(self, row_group: pa.Table) -> None:
        self._writer.write_table(row_group, len(row_group))

    def finish(self) -> pq.FileMetaData:
        """Write the footer, and return it."""
        self.close()
        return self._writer.writer.metadata

    def close(self) -> None:
        self._writer.close()


class ThreadedEncoder:
    """The same, on several threads."""

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, options: Mapping[str, Any], threads: int) -> None:
        self._sink = sink
        self._schema = schema
        self._options = options
        self._threads = threads
        self._footer = _footer_of(self._as_file(pa.Table.from_batches([], schema)))
        self._footer[_ROW_GROUPS] = []
        self._attachments: list[_Attachment] = []
        sink.write(_MAGIC)

    def write(self, row_group: pa.Table) -> None:
        sizes = [column.nbytes for column in row_group.columns]
        most = max(sum(sizes) // (_PARTS_A_THREAD * self._threads), 1)
        parts = list(constrained_batches(range(len(sizes)), most, get_len=sizes.__getitem__, strict=False))
        largest_first = sorted(parts, key=lambda columns: -sum(sizes[column] for column in columns))
        encoded = map_in_order(self._as_file, map(row_group.select, largest_first), self._threads, len(parts))
        files = dict(zip(largest_first, encoded, strict=True))

        whole, *others = (self._copy_chunks(files[columns]) for columns in parts)
        for part in others:
            for summed in _COLUMNS, _TOTAL_BYTE_SIZE, _GROUP_COMPRESSED_SIZE:
                whole[summed] += part[summed]
        if _ORDINAL in whole:
            whole[_ORDINAL] = len(self._footer[_ROW_GROUPS])
        self._footer[_ROW_GROUPS].append(whole)
        self._footer[_NUM_ROWS] += len(row_group)

    def finish(self) -> pq.FileMetaData:
        for kind in _BLOOM_FILTER, _COLUMN_INDEX, _OFFSET_INDEX:
            for owner, offset_field, content in self._attachments:
                if offset_field == kind:
                    owner[offset_field], owner[offset_field + 1] = self._sink.tell(), len(content)
                    self._sink.write(content)
        footer = self._footer.encoded()
        ending = footer + len(footer).to_bytes(4, "little") + _MAGIC
        self._sink.write(ending)
        return pq.read_metadata(pa.BufferReader(_MAGIC + ending))

    def close(self) -> None:
        """Nothing is open."""

    def _as_file(self, rows: pa.Table) -> pa.Buffer:
        stream, schema = pa.BufferOutputStream(), pa.schema(map(self._schema.field, rows.column_names))
        with pq.ParquetWriter(stream, schema, **self._options) as writer:
            writer.write_table(rows, max(len(rows), 1))
        return stream.getvalue()

    def _copy_chunks(self, file: pa.Buffer) -> Editable:
        """Copy the only row group of a file, and return its metadata for where it lies now."""
        group: Editable = one(_footer_of(file)[_ROW_GROUPS])
        start, last = group[_GROUP_OFFSET], group[_COLUMNS][-1][_META_DATA]
        end = (last.get(_DICTIONARY_OFFSET) or last[_DATA_OFFSET]) + last[_CHUNK_SIZE]
        shift = self._sink.tell() - start
        self._sink.write(file.slice(start, end - start))
        group[_GROUP_OFFSET] += shift
        for chunk in group[_COLUMNS]:
            metadata = chunk[_META_DATA]
            for field in metadata.keys() & {_DATA_OFFSET, _DICTIONARY_OFFSET}:
                metadata[field] += shift
            for owner, field in (metadata, _BLOOM_FILTER), (chunk, _COLUMN_INDEX), (chunk, _OFFSET_INDEX):
                if field in owner:
                    content = file.slice(owner[field], owner[field + 1]).to_pybytes()
                    moved = _shifted_index(content, shift) if field == _OFFSET_INDEX else content
                    self._attachments.append(_Attachment(owner, field, moved))
        return group


def _footer_of(file: pa.Buffer) -> Editable:
    end = len(file) - len(_MAGIC) - 4
    length = int.from_bytes(file.slice(end, 4).to_pybytes(), "little")
    return Editable.read(file.slice(end - length, length).to_pybytes())


def _shifted_index(offset_index: bytes, shift: int) -> bytes:
    index = Editable.read(offset_index)
    for page in index[_PAGE_LOCATIONS]:
        page[_PAGE_OFFSET] += shift
    return index.encoded()
