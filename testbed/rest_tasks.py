"""A snapshot's files as the REST spec's scan tasks. Delete files are matched by the table spec's scope rules."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyiceberg import types as t
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import Table

from testbed.manifests import EQUALITY_DELETES, ContentFile, partition_type

Json = dict[str, Any]

_PLAIN_FIELDS = (
    "spec_id",
    "first_row_id",
    "file_path",
    "file_size_in_bytes",
    "record_count",
    "split_offsets",
    "equality_ids",
    "referenced_data_file",
    "content_offset",
    "content_size_in_bytes",
)


def scan_tasks(table: Table, data: Sequence[ContentFile], deletes: Sequence[ContentFile], residual: Any) -> Json:
    """Give a page of tasks for the data files, with the delete files that they refer to."""
    numbers: dict[ContentFile, int] = {}
    tasks = []
    for file in data:
        task = {
            "data-file": _content_file(table, file),
            "delete-file-references": [numbers.setdefault(d, len(numbers)) for d in _deletes_of(file, deletes)] or None,
            "residual-filter": residual,
        }
        tasks.append(_without_nulls(task))
    return {"file-scan-tasks": tasks, "delete-files": [_content_file(table, file) for file in numbers]}


def _deletes_of(data: ContentFile, deletes: Sequence[ContentFile]) -> list[ContentFile]:
    def applies(delete: ContentFile) -> bool:
        beside = (delete.spec_id, delete.partition) == (data.spec_id, data.partition)
        if delete.content == EQUALITY_DELETES:
            return data.sequence_number < delete.sequence_number and (beside or not delete.partition)
        named = delete.referenced_data_file in {None, data.file_path}
        return data.sequence_number <= delete.sequence_number and beside and named

    found = list(filter(applies, deletes))
    if any(delete.file_format == "PUFFIN" for delete in found):  # A vector replaces position delete files.
        return [delete for delete in found if delete.file_format == "PUFFIN" or delete.content == EQUALITY_DELETES]
    return found


def _content_file(table: Table, file: ContentFile) -> Json:
    kinds = [field.field_type for field in partition_type(table, file.spec_id).fields]
    sizes = file.column_sizes
    return _without_nulls(
        {
            **{name.replace("_", "-"): getattr(file, name) for name in _PLAIN_FIELDS},
            "content": ("data", "position-deletes", "equality-deletes")[file.content],
            "file-format": file.file_format.lower(),
            "partition": list(map(_single_value, file.partition, kinds)),
            "key-metadata": _single_value(file.key_metadata, t.BinaryType()),
            "column-sizes": {"keys": list(sizes), "values": list(sizes.values())} if sizes else None,
        }
    )


def _single_value(value: Any, kind: t.IcebergType) -> Any:
    """Give a stored value in the spec's JSON form."""
    arrow = schema_to_pyarrow(kind)
    if value is None:
        return None
    if isinstance(kind, t.UUIDType):
        return str(UUID(bytes=value))
    if isinstance(kind, t.DecimalType):
        return f"{value:f}"
    if pa.types.is_timestamp(arrow):
        text = pa.scalar(value, pa.timestamp(arrow.unit)).cast(pa.string()).as_py()
        return text.replace(" ", "T") + ("+00:00" if arrow.tz else "")
    if pa.types.is_temporal(arrow):
        return pa.scalar(value, arrow).cast(pa.string()).as_py()
    return value.hex().upper() if isinstance(value, bytes) else value


def _without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
