"""Writing deleted positions: for each data file a Parquet file in format v2, and a Puffin file in v3.

The spec lets deletion vectors share a Puffin file, but Java's expiry and DuckDB know a delete file by its path alone.
Once one vector of a file is removed, Java deletes the file and DuckDB drops the other vectors. So each vector gets a
file of its own, and a commit that removes another writer's vector moves those that share its file.
"""

import json
import struct
import zlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import map_reduce, one
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import MAGIC_BYTES
from pyroaring import BitMap64

from pyiceberg_planutil.core.files import MAX_BYTES, v3_field
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.storage import open_file, threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.batches import BATCH_ROWS
from pyiceberg_planutil.reader.equality import is_by_equality
from pyiceberg_planutil.reader.opening import TableFiles
from pyiceberg_planutil.reader.positions import DELETE_COLUMNS, VECTOR_MAGIC, deleted_positions
from pyiceberg_planutil.reader.selection import POSITION_COLUMN
from pyiceberg_planutil.writing.data_files import Locations, content_file
from pyiceberg_planutil.writing.head import FileIdentity, Head, identity
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.output import NewFiles
from pyiceberg_planutil.writing.parquet import PROPERTY_PREFIX, ParquetFormat
from pyiceberg_planutil.writing.partitions import folder_key, partition_of
from pyiceberg_planutil.writing.sizes import FileSizes

_DELETE_PREFIX = "write.delete.parquet."
_POSITIONS_WORTH_A_CORE = 5_000  # A smaller file is mostly Python, which a second thread only slows down.


class DeletedRows(NamedTuple):
    data_file: DataFile
    positions: BitMap64
    delete_files: Collection[DataFile] = ()
    """Those that apply to the data file already."""


class DeleteWriter:
    """Writes the deleted positions of one snapshot. Its attempts share the files whose positions stay the same."""

    def __init__(self, files: NewFiles) -> None:
        self._files = files
        self._written: dict[Hashable, tuple[BitMap64, DataFile]] = {}

    def write(self, head: Head, deleted: Sequence[DeletedRows]) -> list[DataFile]:
        """Return a delete file, or a vector, for each of the data files in turn.

        Each takes in its data file's `own_deletes`, which the snapshot must remove. A vector takes in the other
        position deletes too, because none applies beside it.
        """
        table, version = head.table, head.table.metadata.format_version
        own = head.deletes.file_scoped_paths()

        def taken_in(rows: DeletedRows) -> list[DataFile]:
            return [delete for delete in rows.delete_files if version >= 3 or delete.file_path in own]

        keys = [(version, rows.data_file.file_path, frozenset(map(identity, taken_in(rows)))) for rows in deleted]
        missing = {key: rows for key, rows in zip(keys, deleted, strict=True) if not self._has(key, rows)}
        earlier = positions_under(table, [(rows.data_file, taken_in(rows)) for rows in missing.values()])
        whole = [
            DeletedRows(rows.data_file, rows.positions | positions)
            for rows, positions in zip(missing.values(), earlier, strict=True)
        ]
        for (key, rows), file in zip(missing.items(), write_deletes(table.metadata, whole, self._files), strict=True):
            self._written[key] = rows.positions, file
        return [self._written[key][1] for key in keys]

    def _has(self, key: Hashable, rows: DeletedRows) -> bool:
        return key in self._written and self._written[key][0] == rows.positions


def own_deletes(head: Head, delete_files: Iterable[DataFile]) -> list[DataFile]:
    """Return the vectors, and the position delete files that name one data file. No other data file needs them."""
    file_scoped = head.deletes.file_scoped_paths()
    return [delete for delete in delete_files if delete.file_path in file_scoped]


def positions_under(table: TableView, files: Sequence[tuple[DataFile, Iterable[DataFile]]]) -> list[BitMap64]:
    """Return for each data file all the positions that some delete files remove. Equality deletes are passed over."""
    opener = TableFiles(table.metadata, table.schema, table.io)

    def positions(file: tuple[DataFile, Iterable[DataFile]]) -> BitMap64:
        data, deletes = file
        return BitMap64().union(BitMap64(), *deleted_positions(opener, filterfalse(is_by_equality, deletes), data))

    return list(map_in_order(positions, files, threads_for(table.metadata.location)))


def write_deletes(metadata: TableMetadata, deleted: Sequence[DeletedRows], files: NewFiles) -> list[DataFile]:
    """Return a new delete file, or a vector, for each of the data files in turn."""
    if not deleted:
        return []
    locations = Locations(metadata)
    if metadata.format_version >= 3:
        write = partial(_write_vector, locations, files)
    else:
        one_file = FileSizes(0, MAX_BYTES, 2 * MAX_BYTES)
        parquet = ParquetFormat(Schema(*DELETE_COLUMNS), _delete_properties(metadata.properties), one_file)
        write = partial(_write_position_deletes, metadata, locations, parquet, files)
    threads = threads_for(metadata.location)
    if sum(len(rows.positions) for rows in deleted) >= _POSITIONS_WORTH_A_CORE * len(deleted):
        threads = max(threads, pa.cpu_count())
    return list(map_in_order(write, deleted, threads))


class VectorMover:
    """Keeps one snapshot from removing only some vectors of a Puffin file. Its attempts share the copies."""

    def __init__(self, files: NewFiles) -> None:
        self._files = files
        self._copies: dict[FileIdentity, DataFile] = {}

    def completed(self, head: Head, changes: FileChanges) -> FileChanges:
        """Return changes that also replace the vectors that would stay behind, each by a copy in a file of its own."""
        staying = _vectors_left_behind(head, changes.removed)
        if not staying:
            return changes
        self._copy(head, [vector for vector in staying if identity(vector) not in self._copies])
        copies = [self._copies[identity(vector)] for vector in staying]
        return replace(changes, added=[*changes.added, *copies], removed=[*changes.removed, *staying])

    def _copy(self, head: Head, vectors: Sequence[DataFile]) -> None:
        locations, threads = Locations(head.table.metadata), threads_for(head.table.metadata.location)
        by_path = map_reduce(vectors, lambda vector: vector.file_path)
        read = map_in_order(partial(_with_blobs, head.table.io), by_path.values(), threads)

        def write(stored: tuple[DataFile, bytes]) -> tuple[FileIdentity, DataFile]:
            vector, blob = stored
            data_path = v3_field(vector, "referenced_data_file")
            facts = _write_puffin(locations, self._files, data_path, blob, vector.record_count)
            return identity(vector), _position_deletes(vector, data_path, facts)

        self._copies.update(map_in_order(write, (stored for some in read for stored in some), threads))


def _vectors_left_behind(head: Head, removed: Sequence[DataFile]) -> list[DataFile]:
    """Return the live vectors that are not removed, though another in their Puffin file is."""
    gone = {identity(file) for file in removed if file.file_format is FileFormat.PUFFIN}
    paths = frozenset(path for path, _ in gone)
    staying = {}
    for live in head.entries(head.holding(head.delete_manifests, paths)):
        places = zip(live.batch["file_path"].to_pylist(), live.batch["content_offset"].to_pylist(), strict=True)
        for row, (path, offset) in enumerate(places):
            if path in paths and (path, offset) not in gone:
                staying[path, offset] = live.data_file(row)
    return list(staying.values())


def _with_blobs(io: FileIO, vectors: Sequence[DataFile]) -> list[tuple[DataFile, bytes]]:
    """Give some vectors of one Puffin file their bytes, which include a checksum."""
    path = vectors[0].file_path
    if any(vector.key_metadata for vector in vectors):
        raise UnsupportedError(f"Encrypted files are not supported: {path}")
    with open_file(io, path) as file:
        ranges = list(map(_blob_range, vectors))
        if max(end for _, end in ranges) > file.size:
            raise EOFError(f"a deletion vector ends beyond the file's {file.size:,} bytes")
        file.prefetch(ranges)
        return [(vector, file.read(*place).to_pybytes()) for vector, place in zip(vectors, ranges, strict=True)]


def _blob_range(vector: DataFile) -> tuple[int, int]:
    start = v3_field(vector, "content_offset")
    return start, start + v3_field(vector, "content_size_in_bytes")


def _delete_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Whole bounds of the path show readers that the file is for one data file."""
    chosen = {name: value for name, value in properties.items() if name.startswith(PROPERTY_PREFIX)}
    for name, value in properties.items():
        if name.startswith(_DELETE_PREFIX):
            chosen[name.replace(_DELETE_PREFIX, PROPERTY_PREFIX)] = value
    return chosen | {"write.metadata.metrics.default": "full"}


def _write_position_deletes(
    metadata: TableMetadata, locations: Locations, parquet: ParquetFormat, files: NewFiles, rows: DeletedRows
) -> DataFile:
    data, folder = rows.data_file, None
    if data.spec_id == metadata.default_spec_id:
        folder = folder_key(metadata.spec(), metadata.schema(), partition_of(data))
    new_path = partial(locations.data_file, folder, "-deletes.parquet")
    facts = one(parquet.write(_batches(rows, parquet.arrow_schema), files, new_path))
    return _position_deletes(data, data.file_path, facts)


def _batches(rows: DeletedRows, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    paths = pa.repeat(pa.scalar(rows.data_file.file_path, schema.field(0).type), min(len(rows.positions), BATCH_ROWS))
    for start in range(0, len(rows.positions), BATCH_ROWS):
        some = np.frombuffer(rows.positions[start : start + BATCH_ROWS].to_array(), np.int64)
        yield pa.record_batch([paths[: len(some)], some], schema=schema)


def _write_vector(locations: Locations, files: NewFiles, rows: DeletedRows) -> DataFile:
    data = rows.data_file
    facts = _write_puffin(locations, files, data.file_path, _blob(rows.positions), len(rows.positions))
    return _position_deletes(data, data.file_path, facts)


def _blob(positions: BitMap64) -> bytes:
    """Encode a vector: its length, a magic number, a portable 64-bit Roaring bitmap and a CRC-32."""
    compact = BitMap64(positions)
    compact.run_optimize()
    body = VECTOR_MAGIC + compact.serialize()
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


def _write_puffin(
    locations: Locations, files: NewFiles, data_path: str, blob: bytes, cardinality: int
) -> dict[str, Any]:
    """Write a file of one vector, and return what its manifest entry says of it."""
    listed = {
        "type": "deletion-vector-v1",
        "fields": [POSITION_COLUMN.field_id],
        "snapshot-id": -1,  # Both are inherited from the manifest.
        "sequence-number": -1,
        "offset": len(MAGIC_BYTES),
        "length": len(blob),
        "properties": {"referenced-data-file": data_path, "cardinality": str(cardinality)},
    }
    footer, no_flags = json.dumps({"blobs": [listed]}).encode(), 0
    content = MAGIC_BYTES + blob + MAGIC_BYTES + footer + struct.pack("<II", len(footer), no_flags) + MAGIC_BYTES
    path = locations.data_file(None, "-deletes.puffin")
    files.write(path, content)
    return {
        "file_path": path,
        "file_format": FileFormat.PUFFIN,
        "file_size_in_bytes": len(content),
        "record_count": cardinality,
        "content_offset": listed["offset"],
        "content_size_in_bytes": listed["length"],
    }


def _position_deletes(beside: DataFile, data_path: str, facts: Mapping[str, Any]) -> DataFile:
    """Make a file of position deletes for a data file, in the partition of the file `beside`."""
    fields = {**facts, "content": DataFileContent.POSITION_DELETES, "referenced_data_file": data_path}
    return content_file(beside.spec_id, partition_of(beside), **fields)
