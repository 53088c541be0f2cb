"""The rows of a new manifest list."""

from collections.abc import Iterable, Sequence
from functools import cache
from math import copysign
from typing import Any, TypeAlias

from fastavro import parse_schema
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import MANIFEST_LIST_FILE_SCHEMAS, ManifestContent
from pyiceberg.manifest import ManifestEntryStatus as Status
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.typedef import TableVersion
from pyiceberg.types import UUIDType

from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.writing.avro import avro_file, avro_schema, encoded
from pyiceberg_planutil.writing.entries import NewManifest, stored_partition_types
from pyiceberg_planutil.writing.metrics import uuid_bounds

ListRow: TypeAlias = dict[str, Any]
"""A row of a manifest list, by the spec's field names. A new manifest's lacks what only the commit can give it."""


def row_of_old(manifest: Manifest) -> ListRow:
    return {
        "manifest_path": manifest.path,
        "manifest_length": manifest.length,
        "partition_spec_id": manifest.spec_id,
        "content": manifest.content,
        "sequence_number": manifest.sequence_number,
        "min_sequence_number": manifest.min_sequence_number,
        "added_snapshot_id": manifest.snapshot_id,
        "added_files_count": manifest.added,
        "existing_files_count": manifest.existing,
        "deleted_files_count": manifest.deleted,
        "added_rows_count": manifest.added_rows,
        "existing_rows_count": manifest.existing_rows,
        "deleted_rows_count": manifest.deleted_rows,
        "partitions": None if manifest.summaries is None else manifest.summaries[manifest.row].as_py(),
        "first_row_id": manifest.first_row_id,
    }


def has_counts(manifest: Manifest) -> bool:
    """Tell whether a manifest's row has the counts that format v2 requires."""
    return None not in (manifest.live_files, manifest.deleted, manifest.live_rows, manifest.deleted_rows)


def row_of_new(table: TableView, manifest: NewManifest, path: str, length: int, snapshot_id: int) -> ListRow:
    row: ListRow = {
        "manifest_path": path,
        "manifest_length": length,
        "partition_spec_id": manifest.spec_id,
        "content": manifest.content.value,
        "added_snapshot_id": snapshot_id,
        "partitions": _partition_summaries(table, manifest),
    }
    for status in Status:
        counts = [entry.record_count for entry in manifest.entries if entry.status == status]
        row[f"{status.name.lower()}_files_count"] = len(counts)
        row[f"{status.name.lower()}_rows_count"] = sum(counts)
    numbers = {entry.tracking["sequence_number"] for entry in manifest.entries if entry.status != Status.DELETED}
    if explicit := numbers - {None}:
        row["min_sequence_number"] = min(explicit)
    return row


def with_row_ids(rows: Iterable[ListRow], first_row_id: int) -> tuple[list[ListRow], int]:
    """Give row ids to the data manifests that have none. Return the rows, and how many ids that takes."""
    numbered, taken = [], 0
    for row in rows:
        if row["content"] == ManifestContent.DATA and row.get("first_row_id") is None:
            row = row | {"first_row_id": first_row_id + taken}
            taken += row["added_rows_count"] + row["existing_rows_count"]
        numbered.append(row)
    return numbered, taken


def manifest_list(version: TableVersion, snapshot: Snapshot, rows: Iterable[ListRow]) -> bytes:
    schema, parsed = _list_schema(version)
    own_numbers = dict.fromkeys(("sequence_number", "min_sequence_number"), snapshot.sequence_number)
    metadata = {
        "format-version": version,
        "snapshot-id": snapshot.snapshot_id,
        "parent-snapshot-id": "null" if snapshot.parent_snapshot_id is None else snapshot.parent_snapshot_id,
        "sequence-number": snapshot.sequence_number,
        "first-row-id": snapshot.first_row_id,
    }
    header = {key: str(value).encode() for key, value in metadata.items() if value is not None}
    return avro_file(schema, header, (encoded(parsed, own_numbers | row) for row in rows))


def _partition_summaries(table: TableView, manifest: NewManifest) -> list[dict[str, Any]] | None:
    """If one field cannot be summarised, none is: to Java, a field with no bounds holds only nulls."""
    summaries = []
    for position, kind in enumerate(stored_partition_types(table, manifest.spec_id)):
        values = [entry.partition[position] for entry in manifest.entries]
        if kind is None or (summary := _field_summary(values, kind)) is None:
            return None
        summaries.append(summary)
    return summaries


def _field_summary(values: Sequence[Any], kind: Any) -> dict[str, Any] | None:
    present = [value for value in values if value is not None]
    ordered = sorted((value for value in present if value == value), key=_with_signed_zero)
    lower = upper = None
    if ordered:
        lower, upper = _bounds(ordered[0], ordered[-1], kind)
        if lower is None:
            return None
    return {
        "contains_null": len(present) < len(values),
        "contains_nan": len(ordered) < len(present),
        "lower_bound": lower,
        "upper_bound": upper,
    }


def _bounds(least: Any, most: Any, kind: Any) -> tuple[bytes | None, bytes | None]:
    return uuid_bounds(least, most) if isinstance(kind, UUIDType) else (to_bytes(kind, least), to_bytes(kind, most))


def _with_signed_zero(value: Any) -> tuple[Any, float]:
    return value, copysign(1, value) if isinstance(value, float) else 0


@cache
def _list_schema(version: TableVersion) -> tuple[Any, Any]:
    schema = avro_schema("manifest_file", MANIFEST_LIST_FILE_SCHEMAS[version].fields)
    return schema, parse_schema(schema)
