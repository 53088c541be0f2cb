"""Writing deleted positions: a Parquet file for each data file in format v2, and deletion vectors in v3."""

import json
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches, one
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import MAGIC_BYTES
from pyroaring import BitMap64

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import MAX_BYTES
from pyiceberg_planutil.io.storage import threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.reader.batches import BATCH_ROWS
from pyiceberg_planutil.reader.positions import DELETE_COLUMNS, VECTOR_MAGIC
from pyiceberg_planutil.reader.selection import POSITION_COLUMN
from pyiceberg_planutil.writing.data_files import Locations, content_file
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.parquet import PROPERTY_PREFIX, ParquetFormat
from pyiceberg_planutil.writing.partitions import folder_key, partition_of
from pyiceberg_planutil.writing.sizes import FileSizes

_DELETE_PREFIX = "write.delete.parquet."
_LARGEST_PUFFIN_FILE = 64 * MIB


class DeletedRows(NamedTuple):
    data_file: DataFile
    positions: BitMap64


def write_deletes(metadata: TableMetadata, deleted: Sequence[DeletedRows], files: NewFiles) -> list[DataFile]:
    """Return a new delete file, or a vector, for each of the data files in turn."""
    if not deleted:
        return []
    if metadata.format_version >= 3:
        blobs = ((rows, _vector(rows.positions)) for rows in deleted)
        groups = constrained_batches(blobs, _LARGEST_PUFFIN_FILE, get_len=lambda pair: len(pair[1]), strict=False)
        return [vector for group in groups for vector in _write_puffin(metadata, group, files)]
    one_file = FileSizes(0, MAX_BYTES, 2 * MAX_BYTES)
    parquet = ParquetFormat(Schema(*DELETE_COLUMNS), _delete_properties(metadata.properties), one_file)
    write = partial(_write_position_deletes, metadata, parquet, files)
    return list(map_in_order(write, deleted, max(threads_for(metadata.location), pa.cpu_count())))


def _delete_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Whole bounds of the path show readers that the file is for one data file."""
    chosen = {name: value for name, value in properties.items() if name.startswith(PROPERTY_PREFIX)}
    for name, value in properties.items():
        if name.startswith(_DELETE_PREFIX):
            chosen[name.replace(_DELETE_PREFIX, PROPERTY_PREFIX)] = value
    return chosen | {"write.metadata.metrics.default": "full"}


def _write_position_deletes(
    metadata: TableMetadata, parquet: ParquetFormat, files: NewFiles, rows: DeletedRows
) -> DataFile:
    data, folder = rows.data_file, None
    if data.spec_id == metadata.default_spec_id:
        folder = folder_key(metadata.spec(), metadata.schema(), partition_of(data))
    new_path = partial(Locations(metadata).data_file, folder, "-deletes.parquet")
    facts = one(parquet.write(_batches(rows, parquet.schema.as_arrow()), files, new_path))
    return _beside(data, **facts)


def _batches(rows: DeletedRows, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    positions = np.frombuffer(rows.positions.to_array(), np.int64)
    path = pa.scalar(rows.data_file.file_path, schema.field(0).type)
    for start in range(0, len(positions), BATCH_ROWS):
        some = positions[start : start + BATCH_ROWS]
        yield pa.record_batch([pa.repeat(path, len(some)), some], schema=schema)


def _vector(positions: BitMap64) -> bytes:
    """Encode a blob: its length, a magic number, a portable 64-bit Roaring bitmap and a CRC-32."""
    compact = BitMap64(positions)
    compact.run_optimize()
    body = VECTOR_MAGIC + compact.serialize()
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


def _write_puffin(
    metadata: TableMetadata, blobs: Sequence[tuple[DeletedRows, bytes]], files: NewFiles
) -> list[DataFile]:
    content, listed = bytearray(MAGIC_BYTES), []
    for rows, blob in blobs:
        listed.append(
            {
                "type": "deletion-vector-v1",
                "fields": [POSITION_COLUMN.field_id],
                "snapshot-id": -1,  # Both are inherited from the manifest.
                "sequence-number": -1,
                "offset": len(content),
                "length": len(blob),
                "properties": {
                    "referenced-data-file": rows.data_file.file_path,
                    "cardinality": str(len(rows.positions)),
                },
            }
        )
        content += blob
    footer, no_flags = json.dumps({"blobs": listed}).encode(), 0
    content += MAGIC_BYTES + footer + struct.pack("<II", len(footer), no_flags) + MAGIC_BYTES
    path = Locations(metadata).data_file(None, "-deletes.puffin")
    files.write(path, bytes(content))
    return [
        _beside(
            rows.data_file,
            file_path=path,
            file_format=FileFormat.PUFFIN,
            file_size_in_bytes=len(content),
            record_count=len(rows.positions),
            content_offset=place["offset"],
            content_size_in_bytes=place["length"],
        )
        for (rows, _), place in zip(blobs, listed, strict=True)
    ]


def _beside(data: DataFile, **fields: object) -> DataFile:
    """Make a file of position deletes for a data file, in its partition."""
    fields |= {"content": DataFileContent.POSITION_DELETES, "referenced_data_file": data.file_path}
    return content_file(data.spec_id, partition_of(data), **fields)
