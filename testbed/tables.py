"""Real Iceberg tables of format v1 to v3, written file by file with no JVM.

    writer = TableWriter.create(sqlite_catalog(folder), schema_of(id="long", kind="string"), partition_by=["kind"])
    file = writer.data_file({"id": [1, 2, 3], "kind": ["a", "a", "a"]}, Layout("orc", group_rows=2))
    writer.append(file)
    writer.delete(writer.position_deletes({file: [0]}), writer.equality_deletes({"id": [3]}, like=file))
    writer.table.scan()

Writing a file and committing it are separate steps. Every method that writes a file takes any `ContentFile` field
as a keyword, to record something other than the truth: `writer.data_file(rows, split_offsets=[9, 4])`. A bare
`ContentFile(path, rows, size)` commits a file that does not exist. `writer.table` is an ordinary pyiceberg table:
use it for schema and spec updates, tags, rollbacks and expiry, and below v3 for appends too.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
from more_itertools import map_reduce
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import Transform
from pyiceberg.typedef import IcebergBaseModel
from pyiceberg.types import IcebergType, NestedField, UnknownType
from sqlalchemy import event

from testbed import manifests, snapshots
from testbed.encoding import stored
from testbed.formats import FORMATS, Layout, puffin, statistics
from testbed.manifests import ContentFile

__all__ = ["FORMATS", "ContentFile", "Layout", "TableWriter", "schema_of", "sqlite_catalog"]

Rows = pa.Table | Mapping[str, Any]
"""Columns by name. A file holds only the columns that are given."""

PARQUET = Layout()
_POSITIONS = Schema(
    NestedField(2147483546, "file_path", "string", required=True), NestedField(2147483545, "pos", "long", required=True)
)


class _AnyVersionCatalog(SqlCatalog):
    """pyiceberg models v3 metadata but refuses to write it. This catalog writes it, and never waits for the disk."""

    def _init_catalog(self) -> None:
        event.listen(self.engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
        super()._init_catalog()

    @staticmethod
    def _write_metadata(metadata: TableMetadata, io: FileIO, metadata_path: str) -> None:
        if metadata.format_version >= 3:
            metadata = metadata.model_copy(update={"next_row_id": metadata.next_row_id or 0})
        with io.new_output(metadata_path).create() as stream:
            stream.write(IcebergBaseModel.model_dump_json(metadata).encode())


def sqlite_catalog(folder: Path, **properties: str) -> SqlCatalog:
    """Open a catalog in `folder` with a namespace `db`. Tables go there too, unless `warehouse` is given."""
    folder.mkdir(parents=True, exist_ok=True)
    defaults = {"uri": f"sqlite:///{folder / 'catalog.db'}", "warehouse": f"file://{folder.as_posix()}"}
    catalog = _AnyVersionCatalog("testbed", **defaults | properties)
    catalog.create_namespace_if_not_exists("db")
    return catalog


def schema_of(**columns: str | IcebergType) -> Schema:
    """Make a schema of optional columns: `schema_of(id="long", price="decimal(9, 2)")`. Ids count from 1."""
    return Schema(*(NestedField(number, name, kind) for number, (name, kind) in enumerate(columns.items(), 1)))


class TableWriter:
    """Writes files through a table's FileIO, under its current schema and spec, and commits them."""

    def __init__(self, table: Table) -> None:
        self.table = table

    @classmethod
    def create(
        cls,
        catalog: Catalog,
        schema: Schema | pa.Schema,
        *,
        partition_by: Iterable[str | tuple[str, str | Transform]] = (),
        version: int = 2,
        properties: Mapping[str, str] | None = None,
        name: str | None = None,
    ) -> "TableWriter":
        """Create table `db.<name>`. `partition_by` is like `["kind", ("id", "bucket[4]"), ("at", "day")]`.

        Spec 0 is always unpartitioned, so a bare `ContentFile` of a partitioned table needs `spec_id=1`.
        """
        settings = {"format-version": str(version), **(properties or {})}
        table = catalog.create_table(("db", name or f"t{uuid4().hex[:8]}"), schema, properties=settings)
        if fields := [(field, "identity") if isinstance(field, str) else field for field in partition_by]:
            with table.update_spec() as update:
                for column, transform in fields:
                    update.add_field(column, transform)
        return cls(table)

    def data_file(self, rows: Rows, layout: Layout = PARQUET, **recorded: Any) -> ContentFile:
        """Write one data file. Its partition is that of its first row, unless `partition` is given."""
        data, schema = self._conform(rows)
        if "partition" not in recorded:
            recorded["partition"] = self._partitions(data.slice(0, 1))[0] if self.table.spec().fields else ()
        return self._write(data, schema, layout, **{"spec_id": self.table.spec().spec_id} | recorded)

    def data_files(self, rows: Rows, layout: Layout = PARQUET, **recorded: Any) -> list[ContentFile]:
        """Write a data file for each partition of the rows."""
        return [self.data_file(part, layout, **recorded) for part in self.partitioned(rows)]

    def partitioned(self, rows: Rows) -> list[pa.Table]:
        """Divide rows by their partition under the current spec."""
        data, _ = self._conform(rows)
        groups = map_reduce(enumerate(self._partitions(data)), lambda pair: repr(pair[1]), lambda pair: pair[0])
        return [data.take(indices) for indices in groups.values()]

    def position_deletes(
        self, positions: Mapping[ContentFile, Iterable[int]], layout: Layout = PARQUET, **recorded: Any
    ) -> ContentFile:
        """Write one position delete file for data files of one partition."""
        parts = [(file.file_path, pa.array(numbers, pa.int64())) for file, numbers in positions.items()]
        data = pa.concat_tables(pa.table({"file_path": pa.repeat(path, len(pos)), "pos": pos}) for path, pos in parts)
        data = data.sort_by([("file_path", "ascending"), ("pos", "ascending")]).cast(schema_to_pyarrow(_POSITIONS))
        facts = _beside(next(iter(positions))) | {"content": manifests.POSITION_DELETES}
        return self._write(data, _POSITIONS, layout, **facts | recorded)

    def equality_deletes(
        self, keys: Rows, layout: Layout = PARQUET, *, like: ContentFile | None = None, **recorded: Any
    ) -> ContentFile:
        """Write an equality delete file on all columns of `keys`, in the partition of `like` or else for all.

        Spec 0 of a table from `create` is unpartitioned, so that a file without `like` applies everywhere.
        """
        data, schema = self._conform(keys)
        facts = {"content": manifests.EQUALITY_DELETES, "equality_ids": [field.field_id for field in schema.fields]}
        return self._write(data, schema, layout, **facts | (_beside(like) if like else {}) | recorded)

    def deletion_vectors(self, positions: Mapping[ContentFile, Iterable[int]], **recorded: Any) -> list[ContentFile]:
        """Write one Puffin file with a vector for each data file. The table must be v3."""
        content, blobs = puffin({file.file_path: numbers for file, numbers in positions.items()})
        path = self.put(content, "puffin")
        shared = {"file_path": path, "file_size_in_bytes": len(content), "file_format": "PUFFIN"}

        def vector(file: ContentFile, blob: dict[str, Any]) -> ContentFile:
            facts = {
                "content": manifests.POSITION_DELETES,
                "record_count": int(blob["properties"]["cardinality"]),
                "referenced_data_file": file.file_path,
                "content_offset": blob["offset"],
                "content_size_in_bytes": blob["length"],
            }
            return ContentFile(**shared | _beside(file) | facts | recorded)

        return list(map(vector, positions, blobs))

    def put(self, content: bytes, extension: str) -> str:
        """Write any bytes into the table's data folder, and give their path."""
        return manifests.put(self.table, f"data/{uuid4()}.{extension}", content)

    def append(self, *files: ContentFile | Rows, **options: Any) -> Snapshot:
        """Commit an append of files; rows are first written as Parquet. For `options`, see `snapshots.commit`."""
        written = [[item] if isinstance(item, ContentFile) else self.data_files(item) for item in files]
        return self.commit("append", [file for group in written for file in group], **options)

    def delete(self, *files: ContentFile, **options: Any) -> Snapshot:
        """Commit a delete, which adds the delete files among `files` and removes the data files."""
        by_kind = map_reduce(files, lambda file: file.content == manifests.DATA)
        return self.commit("delete", by_kind.get(False, []), by_kind.get(True, []), **options)

    def commit(
        self, operation: str, added: Sequence[ContentFile] = (), removed: Sequence[ContentFile] = (), **options: Any
    ) -> Snapshot:
        """Commit any snapshot: see `snapshots.commit` for branches, ids, timestamps and the layout of manifests."""
        return snapshots.commit(self.table, operation, added, removed, **options)

    def live_files(self, snapshot: Snapshot | None = None) -> list[ContentFile]:
        """Give the data and delete files of a snapshot, by default the current one, with their sequence numbers."""
        listed = manifests.read_manifest_list(self.table, snapshot or self.table.current_snapshot())
        return [entry.file for manifest in listed for entry in manifests.live_entries(self.table, manifest)]

    def _conform(self, rows: Rows) -> tuple[pa.Table, Schema]:
        """Give the rows in the table's types, and their part of its schema. No file holds an `unknown` column."""
        columns = dict(zip(rows.column_names, rows.columns, strict=True)) if isinstance(rows, pa.Table) else rows
        fields = map(self.table.schema().find_field, columns)
        schema = Schema(*(field for field in fields if field.field_type != UnknownType()))
        return pa.table(dict(columns), schema=schema_to_pyarrow(schema)), schema

    def _partitions(self, data: pa.Table) -> list[tuple[Any, ...]]:
        schema, columns = self.table.schema(), []
        while any(pa.types.is_struct(kind) for kind in data.schema.types):
            data = data.flatten()
        for field in self.table.spec().fields:
            kind, name = schema.find_type(field.source_id), schema.find_column_name(field.source_id)
            transform = field.transform.transform(kind)
            columns.append([transform(stored(value, kind)) for value in data[name].to_pylist()])
        return list(zip(*columns, strict=True)) if columns else [()] * len(data)

    def _write(self, data: pa.Table, schema: Schema, layout: Layout, **recorded: Any) -> ContentFile:
        content, facts = layout.encode(data, schema)
        facts |= {"file_path": self.put(content, layout.format), "file_format": layout.format.upper()}
        facts |= {"record_count": len(data), "file_size_in_bytes": len(content)}
        return ContentFile(**statistics(data, schema) | facts | recorded)


def _beside(file: ContentFile) -> dict[str, Any]:
    return {"spec_id": file.spec_id, "partition": file.partition}
