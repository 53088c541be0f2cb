"""Rows deleted by position: position delete files and deletion vectors."""

import struct
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.puffin import MAGIC_BYTES, Footer
from pyiceberg.types import LongType, NestedField, StringType
from pyroaring import BitMap64

from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.core.files import content_size, v3_field
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.cache import Cache
from pyiceberg_planutil.io.storage import OpenFile, is_local, open_file, threads_for
from pyiceberg_planutil.reader.formats.base import FormatReader
from pyiceberg_planutil.reader.opening import FileSchema, TableFiles

DELETES: Cache[Any] = Cache(512 * MIB, size_of=lambda deletes: deletes.memory)

DELETE_COLUMNS = (
    NestedField(2147483546, "file_path", StringType(), required=True),
    NestedField(2147483545, "pos", LongType(), required=True),
)
_SMALL_DELETE_FILE = 16 * KIB
_DELETE_FILES_AT_A_TIME = 32
_ENTRY_BYTES = 256  # what Python takes for a path and a bitmap, besides their contents
_PUFFIN_TAIL = struct.Struct("<II4s")  # the footer's size, flags and the magic bytes
VECTOR_MAGIC = bytes.fromhex("d1d33964")


class _Positions:
    """Deleted positions by the path of their data file."""

    def __init__(self, by_path: Mapping[str, BitMap64]) -> None:
        self.by_path = dict(by_path)
        self.memory = sum(_ENTRY_BYTES + len(path) + len(bitmap.serialize()) for path, bitmap in by_path.items())


def deleted_positions(files: TableFiles, deletes: Iterable[DataFile], data: DataFile) -> list[BitMap64]:
    """Return the positions that each of some delete files removes from one data file, if it removes any."""
    loads: dict[Hashable, Callable[[], _Positions]] = {}
    for delete in deletes:
        if delete.file_format is FileFormat.PUFFIN:
            key = files.identity(delete), v3_field(delete, "content_offset"), content_size(delete), data.file_path
            loads[key] = partial(_read_vector, files, delete, data)
        else:
            loads[_key(files, delete)] = partial(_read_delete_file, files, delete)
    loaded = DELETES.get_all(loads, threads_for(data.file_path))
    return [bitmap for positions in loaded if (bitmap := positions.by_path.get(data.file_path))]


def load_small_delete_files(files: TableFiles, deletes: Iterable[DataFile]) -> None:
    """Put the small, local position delete files among `deletes` in the cache, taking each step for many at a time."""
    small = {_key(files, delete): delete for delete in deletes if _is_small_delete_file(delete)}
    missing = (delete for key, delete in small.items() if DELETES.peek(key) is None)
    for group in chunked(missing, _DELETE_FILES_AT_A_TIME):
        with files.open_all(list(map(files.whole, group)), all_columns=True) as opened:
            decoded = [list(_paths_and_positions(*file)) for file in opened]
            for delete, (source, _), columns in zip(group, opened, decoded, strict=True):
                with source.file.naming_errors:
                    DELETES.put(_key(files, delete), _by_path(columns))


def to_bitmap(positions: pa.Array) -> BitMap64:
    values = positions if positions.type == pa.int64() else positions.cast(pa.int64())
    if values.null_count:
        raise ValueError("a deleted position is null")
    numbers = array("Q")
    if len(values):
        _, data = values.buffers()
        numbers.frombytes(data.slice(numbers.itemsize * values.offset, numbers.itemsize * len(values)))
    return BitMap64(numbers)


def live_rows(parts: Iterable[tuple[BitMap64 | None, range]]) -> pa.Array | None:
    """Return a mask that is true where a row is not deleted, or None if no row is deleted.

    The mask covers the parts one after another. A part is a file's deleted positions, and the positions of some rows.

    >>> live_rows([(BitMap64([1, 11]), range(10, 13)), (None, range(1)), (BitMap64([0]), range(2))]).to_pylist()
    [True, False, True, True, False, True]
    """
    gone = array("Q")  # deleted positions, each in its own file
    shifts = array("q")  # what to add to each to get its place in the mask
    count = 0
    for deleted, positions in parts:
        if deleted:
            found = (deleted & BitMap64(positions)).to_array()
            gone += found
            shifts += array("q", [count - positions.start]) * len(found)
        count += len(positions)
    if not gone:
        return None
    deleted_rows = pc.add(_as_int64(gone), _as_int64(shifts))
    # The inverse of a partial permutation is null at every index that the permutation does not name.
    return pc.inverse_permutation(deleted_rows, max_index=count - 1, output_type=pa.int32()).is_null()


def _as_int64(numbers: "array[int]") -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])


def _key(files: TableFiles, delete: DataFile) -> Hashable:
    return files.identity(delete), files.name_mapping


def _is_small_delete_file(delete: DataFile) -> bool:
    is_of_rows = delete.content == DataFileContent.POSITION_DELETES and delete.file_format is not FileFormat.PUFFIN
    return is_of_rows and 0 < delete.file_size_in_bytes <= _SMALL_DELETE_FILE and is_local(delete.file_path)


def _read_delete_file(files: TableFiles, delete: DataFile) -> _Positions:
    with files.open_whole(delete) as opened:
        return _by_path(_paths_and_positions(*opened))


def _paths_and_positions(source: FormatReader, schema: FileSchema) -> Iterator[list[pa.Array]]:
    with source.file.naming_errors:
        projection = schema.projection("positions", DELETE_COLUMNS)
        names = {column.field_id: column.name for column in projection.top_level}
        if len(names) < len(DELETE_COLUMNS):
            raise ValueError("it lacks the file_path or the pos column")
        for _, batch in source.batches(source.sections, projection):
            yield [batch.column(names[field.field_id]) for field in DELETE_COLUMNS]


def _by_path(columns: Iterable[list[pa.Array]]) -> _Positions:
    by_path: defaultdict[str, BitMap64] = defaultdict(BitMap64)
    for paths, positions in columns:
        if paths.null_count:
            raise ValueError("a deleted row's file_path is null")
        for path, start, end in _runs(paths):
            by_path[path] |= to_bitmap(positions[start:end])
    return _Positions(by_path)


def _runs(paths: pa.Array) -> Iterable[tuple[str, int, int]]:
    """Return each path with the range of rows in which it repeats."""
    paths = paths if isinstance(paths, pa.DictionaryArray) else paths.dictionary_encode()
    if len(paths.dictionary) == 1 and isinstance(only := paths.dictionary[0].as_py(), str):
        return [(only, 0, len(paths))]
    runs = pc.run_end_encode(paths.indices)
    ends = runs.run_ends.to_pylist()
    starts = [0, *ends][:-1]
    run_paths = paths.dictionary.cast(pa.string()).take(runs.values).to_pylist()
    return zip(run_paths, starts, ends, strict=True)


def _read_vector(files: TableFiles, delete: DataFile, data: DataFile) -> _Positions:
    path = data.file_path
    if delete.key_metadata:
        raise UnsupportedError(f"Encrypted files are not supported: {delete.file_path}")
    offset, size = v3_field(delete, "content_offset"), v3_field(delete, "content_size_in_bytes")
    with open_file(files.io, delete.file_path) as file:
        if offset is None or size is None:  # pyiceberg's own tasks do not say where the blob is
            blobs = _blobs_for(file, path)
            return _Positions({path: BitMap64().union(*(_decode_vector(file, *blob) for blob in blobs))})
        vector = _decode_vector(file, offset, size)
        # Counts from metadata subtract a vector's record count from its file's, so both checks keep them exact.
        is_count_known = data.record_count >= 0
        if vector and is_count_known and vector.max() >= data.record_count:
            raise ValueError(f"a vector deletes position {vector.max():,} of a file with {data.record_count:,} rows")
        if len(vector) != delete.record_count:
            raise ValueError(
                f"a vector has {len(vector):,} positions, but its manifest records {delete.record_count:,}"
            )
        return _Positions({v3_field(delete, "referenced_data_file") or path: vector})


def _blobs_for(file: OpenFile, path: str) -> list[tuple[int, int]]:
    """Return the offset and size of each blob of a Puffin file that refers to a data file."""
    footer_end = file.size - _PUFFIN_TAIL.size
    footer_size, flags, magic = _PUFFIN_TAIL.unpack(file.read(footer_end, file.size))
    if magic != MAGIC_BYTES or flags:
        raise ValueError("not a Puffin file with a plain footer")
    footer = Footer.model_validate_json(file.read(footer_end - footer_size, footer_end).to_pybytes())
    return [(blob.offset, blob.length) for blob in footer.blobs if blob.properties.get("referenced-data-file") == path]


def _decode_vector(file: OpenFile, offset: int, size: int) -> BitMap64:
    """Decode a blob: its length, a magic number, a portable 64-bit Roaring bitmap and a CRC-32."""
    blob = file.read(offset, offset + size).to_pybytes()
    length, body, checksum = int.from_bytes(blob[:4], "big"), blob[4:-4], int.from_bytes(blob[-4:], "big")
    if length != len(body) or not body.startswith(VECTOR_MAGIC):
        raise ValueError(f"there is no whole deletion vector at byte {offset:,}")
    if zlib.crc32(body) != checksum:
        raise ValueError(f"the deletion vector at byte {offset:,} fails its checksum")
    return BitMap64.deserialize(body[len(VECTOR_MAGIC) :])
