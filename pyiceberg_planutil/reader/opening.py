"""Opening a table's files and resolving their columns."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeAlias

from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import TableProperties
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField, parse_mapping_from_json
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField

from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.storage import OpenFile, is_local
from pyiceberg_planutil.reader.formats.avro import AvroFileReader
from pyiceberg_planutil.reader.formats.base import EVERY_BYTE, FileRange, FormatReader
from pyiceberg_planutil.reader.formats.orc import OrcFileReader
from pyiceberg_planutil.reader.formats.parquet import TAIL_BYTES, ParquetFileReader
from pyiceberg_planutil.reader.layout import FileColumn, fallback_mapping, with_mapping
from pyiceberg_planutil.reader.projection import Constants, Projection

_READERS: dict[FileFormat, type[FormatReader]] = {
    FileFormat.PARQUET: ParquetFileReader,
    FileFormat.ORC: OrcFileReader,
    FileFormat.AVRO: AvroFileReader,
}
SMALL_FILE = 256 * KIB
"""A local file up to this size is loaded whole, whichever columns are read."""
_LARGEST_LOADED = 4 * MIB
_SCHEMAS_KEPT = 256

Opened: TypeAlias = tuple[FormatReader, "FileSchema"]


class TableFiles:
    """Opens the data files and delete files of one table."""

    def __init__(self, metadata: TableMetadata, schema: Schema, io: FileIO) -> None:
        self.io = io
        self._table_uuid = metadata.table_uuid.bytes
        self._schema = schema
        self._last_original_id = min(metadata.schemas, key=lambda kept: kept.schema_id).highest_field_id
        self.name_mapping = metadata.properties.get(TableProperties.DEFAULT_NAME_MAPPING)
        self._identity_partitions: dict[int | None, dict[int, int]] = {
            spec.spec_id: _identity_positions(spec) for spec in metadata.partition_specs
        }
        self._schemas: dict[Hashable, FileSchema] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_schemas": {}}

    def identity(self, file: DataFile) -> Hashable:
        """Return a cache key for a file's content. A path is not enough: a dropped table's paths may be used again."""
        return self._table_uuid, file.file_path, file.file_size_in_bytes, file.record_count

    def whole(self, file: DataFile) -> FileRange:
        return FileRange(file, EVERY_BYTE, self.identity(file))

    def constants(self, file: DataFile) -> Constants:
        """Return a data file's identity partition values, by the field id of their source column."""
        positions = self._identity_partitions.get(getattr(file, "spec_id", -1), {})
        return {source_id: file.partition[position] for source_id, position in positions.items()}

    @contextmanager
    def open_all(self, requests: Sequence[FileRange], all_columns: bool) -> Iterator[list[Opened]]:
        """Open some files. Each step is taken for all of them before the next."""
        with ExitStack() as stack:
            files = [stack.enter_context(closing(self._fetch(request, all_columns))) for request in requests]
            yield list(map(self._parse, files, requests))

    @contextmanager
    def open_whole(self, file: DataFile) -> Iterator[Opened]:
        """Open a file to read all of it. Any failure inside the block names it."""
        with self.open_all([self.whole(file)], all_columns=True) as [(source, schema)], source.file.naming_errors:
            yield source, schema

    def _fetch(self, request: FileRange, all_columns: bool) -> OpenFile:
        file = request.file
        if file.key_metadata:
            raise UnsupportedError(f"Encrypted files are not supported: {file.file_path}")
        if file.file_format not in _READERS:
            raise UnsupportedError(f"The file format {file.file_format} is not supported: {file.file_path}")
        opened = OpenFile(self.io, file.file_path)
        if all_columns and request.is_whole_file:
            largest_loaded = _LARGEST_LOADED
        else:
            largest_loaded = SMALL_FILE if is_local(file.file_path) else TAIL_BYTES
        if opened.size <= largest_loaded:
            opened.load()
        return opened

    def _parse(self, file: OpenFile, request: FileRange) -> Opened:
        with file.naming_errors:
            source = _READERS[request.file.file_format](file, request)
            return source, self._schema_of(source)

    def _schema_of(self, source: FormatReader) -> "FileSchema":
        file = source.request.file
        is_data = file.content == DataFileContent.DATA
        spec_id = getattr(file, "spec_id", None) if is_data else None  # a delete file holds all its own columns
        key = source.schema_key, spec_id
        if (schema := self._schemas.get(key)) is None:
            if len(self._schemas) >= _SCHEMAS_KEPT:
                self._schemas = {}
            schema = self._schemas[key] = FileSchema(self._with_field_ids(source.layout(), spec_id))
        return schema

    def _with_field_ids(self, root: FileColumn, spec_id: int | None) -> FileColumn:
        """Give field ids to the columns that a file has none for."""
        mapping: Sequence[MappedField]
        if self.name_mapping:
            mapping = parse_mapping_from_json(self.name_mapping).root
        elif all(column.field_id is None for column in root.children):
            mapping = fallback_mapping(root, self._schema, self._last_original_id)
        else:
            return root
        return with_mapping(root, mapping, self._identity_partitions.get(spec_id, {}))


def _identity_positions(spec: PartitionSpec) -> dict[int, int]:
    """Return where a spec's partition values hold each identity field, by the field id of its source column."""
    return {
        field.source_id: position
        for position, field in enumerate(spec.fields)
        if isinstance(field.transform, IdentityTransform)
    }


class FileSchema:
    """The layout that some files share, with the projections that have been worked out for it."""

    def __init__(self, root: FileColumn) -> None:
        self.root = root
        self._projections: dict[Hashable, Projection] = {}

    def projection(
        self, name: Hashable, fields: Sequence[NestedField], dictionaries: frozenset[int] = frozenset()
    ) -> Projection:
        """Return the projection to `fields`. It is cached under `name`, which must always come with the same fields."""
        if (key := (name, dictionaries)) not in self._projections:
            self._projections[key] = Projection(self.root, fields, dictionaries)
        return self._projections[key]
