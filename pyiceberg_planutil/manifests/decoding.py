"""From the bytes of manifests to columns, with the values that entries inherit filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntryStatus
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import make_compatible_name
from pyiceberg.transforms import VoidTransform
from pyiceberg.types import BooleanType, DecimalType, IcebergType, StringType, TimeType, UnknownType, UUIDType

from pyiceberg_planutil.core.files import SPLITTABLE_FORMATS, Flags, Ints
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.values import TIMESTAMP_TYPES, ordered_type
from pyiceberg_planutil.io.casts import cast_primitive, storage
from pyiceberg_planutil.manifests.flat import AvroFile, column, flat_schema
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.metrics import METRICS, MetricMaps
from pyiceberg_planutil.manifests.table import TableView

DELETE_FILE_PATH_ID = 2147483546
FORMATS = (*SPLITTABLE_FORMATS, FileFormat.PUFFIN)
"""The `file_format` column holds an index into this."""

_REQUIRED = {
    "status": pa.int8(),
    "file_path": pa.string(),
    "file_format": pa.string(),
    "record_count": pa.int64(),
    "file_size_in_bytes": pa.int64(),
}
_DATA_COLUMNS = _REQUIRED | {
    "content": pa.int8(),
    "snapshot_id": pa.int64(),
    "sequence_number": pa.int64(),
    "split_offsets": pa.list_(pa.int64()),
    "sort_order_id": pa.int32(),
    "key_metadata": pa.binary(),
}
_V3_DATA_COLUMNS = _DATA_COLUMNS | {"first_row_id": pa.int64()}
_DELETE_COLUMNS = _DATA_COLUMNS | {
    "equality_ids": pa.list_(pa.int64()),
    "referenced_data_file": pa.string(),
    "content_offset": pa.int64(),
    "content_size_in_bytes": pa.int64(),
}
_BYTES_OF_AN_EMPTY_COLUMN = 256


@dataclass(frozen=True)
class EntryProjection:
    """Which entries to keep, and which of their metrics."""

    added_only: bool = False
    """Keep only the files that the manifest's own snapshot added."""
    metrics_of: frozenset[int] = frozenset()
    share_of: frozenset[int] | None = None
    """The fields whose share of each file's bytes goes in a `selected_share` column."""


class DecodedEntries(NamedTuple):
    """One manifest's entries, and the bytes that they take."""

    entries: pa.RecordBatch
    size: int


class _Owners:
    """The manifests whose entries were decoded together, and which rows each has."""

    def __init__(self, manifests: Sequence[Manifest], files: Sequence[AvroFile]) -> None:
        self.manifests = manifests
        self._counts = [file.rows for file in files]
        self._bounds = [0, *accumulate(self._counts)]
        self.rows = self._bounds[-1]

    def per_entry(self, of_manifests: Sequence[Any] | Ints) -> NDArray[Any]:
        """Repeat each manifest's value for its entries."""
        return np.repeat(of_manifests, self._counts)

    def running_totals(self, of_entries: Ints | Flags) -> Ints:
        """Return the sum of a column before each manifest, and after the last."""
        return np.append(0, of_entries.cumsum())[self._bounds]


def decode_entries(
    table: TableView, manifests: Sequence[Manifest], files: Sequence[AvroFile], projection: EntryProjection
) -> list[DecodedEntries]:
    """Decode manifests that share an Avro schema, a partition spec and a content type."""
    owners, is_data = _Owners(manifests, files), manifests[0].is_data
    columns, metrics = _decode_columns(table, owners, files, projection)
    is_live = columns["status"].to_numpy() != ManifestEntryStatus.DELETED
    records = columns["record_count"].to_numpy()
    live_records = records * is_live

    snapshot_ids = owners.per_entry([manifest.snapshot_id for manifest in manifests])
    sequence_numbers = owners.per_entry([manifest.sequence_number for manifest in manifests])
    columns["snapshot_id"] = _inherited(columns["snapshot_id"], snapshot_ids)
    columns["sequence_number"] = _inherited(columns["sequence_number"], sequence_numbers)
    if "first_row_id" in columns:
        columns["first_row_id"] = _first_row_ids(owners, columns["first_row_id"], live_records)

    field_ids = projection.metrics_of if is_data else _delete_metrics(columns["equality_ids"])
    columns |= _metric_columns(metrics, sorted(field_ids))
    if projection.share_of is not None:
        columns["selected_share"] = pa.array(metrics["column_sizes"].share(projection.share_of))
    columns["file_format"] = _format_numbers(columns, is_live, SPLITTABLE_FORMATS if is_data else FORMATS)
    is_exact = metrics["value_counts"].has_value_or_is_empty(records) & _rows_add_up(owners, live_records)
    columns["has_exact_count"] = pa.array(is_exact.view(np.int8))

    keep = is_live
    if projection.added_only:
        keep = is_live & _is_added(owners, columns, snapshot_ids)
        columns["snapshot_id"] = pa.array(snapshot_ids, pa.int64())
    return _by_manifest(owners, pa.record_batch(columns), keep)


def _decode_columns(
    table: TableView, owners: _Owners, files: Sequence[AvroFile], projection: EntryProjection
) -> tuple[dict[str, pa.Array], dict[str, MetricMaps]]:
    """Return the plain fields and the partition values as they were written, and the maps of metrics."""
    is_data, spec_id, rows = owners.manifests[0].is_data, owners.manifests[0].spec_id, owners.rows
    data_types = _V3_DATA_COLUMNS if table.metadata.format_version >= 3 else _DATA_COLUMNS
    types = data_types if is_data else _DELETE_COLUMNS
    maps = list(METRICS) if projection.metrics_of or not is_data else ["value_counts"]
    if projection.share_of is not None:
        maps.append("column_sizes")
    schema = flat_schema(files[0].header.schema)
    partition = _partition_columns(table.specs[spec_id], schema.partition_fields)
    raw = schema.decode(files, [*types, *filter(None, partition), *maps])

    columns = {name: column(raw, name, arrow_type, rows) for name, arrow_type in types.items()}
    _check(columns, is_data)
    for position, (name, kind) in enumerate(zip(partition, table.partition_types(spec_id), strict=True)):
        columns[f"partition_{position}"] = _partition_values(raw[name], kind) if name else pa.nulls(rows)
    return columns, {name: MetricMaps(raw.get(name), METRICS.get(name, pa.int64()), rows) for name in maps}


def _check(columns: Mapping[str, pa.Array], is_data: bool) -> None:
    if missing := [name for name in _REQUIRED if columns[name].null_count]:
        raise ValueError(f"its entries lack {', '.join(missing)}")
    if unknown := set(columns["status"].unique().to_pylist()) - set(ManifestEntryStatus):
        raise ValueError(f"an entry has the unknown status {unknown.pop()}")
    for content in columns["content"].unique().to_pylist():
        holds_data = content in (None, DataFileContent.DATA)
        if holds_data != is_data:
            listed, held = ("data", "delete") if is_data else ("delete", "data")
            raise ValueError(f"it is listed as a manifest of {listed} files, but holds {held} files")


def _inherited(written: pa.Array, for_null: Ints) -> pa.Array:
    return written.fill_null(pa.array(for_null, pa.int64())) if written.null_count else written


def _first_row_ids(owners: _Owners, written: pa.Array, live_records: Ints) -> pa.Array:
    """Give each entry with no `first_row_id` its manifest's, plus the rows of the live entries before it that had none.

    As in Java, a manifest that has no `first_row_id` leaves all its files without one.
    """
    inheriting_rows = live_records * written.is_null().to_numpy(zero_copy_only=False)
    rows_before_entry = inheriting_rows.cumsum() - inheriting_rows
    rows_before_manifest = owners.per_entry(owners.running_totals(inheriting_rows)[:-1])
    manifest_ids = owners.per_entry([manifest.first_row_id or 0 for manifest in owners.manifests])
    row_ids = _inherited(written, manifest_ids + rows_before_entry - rows_before_manifest)
    has_none = owners.per_entry([manifest.first_row_id is None for manifest in owners.manifests])
    return pa.array(row_ids.to_numpy(), mask=has_none)


def _delete_metrics(equality_ids: pa.Array) -> frozenset[int]:
    """Return the fields whose metrics tell to which data files some delete files apply."""
    return frozenset([DELETE_FILE_PATH_ID, *equality_ids.flatten().drop_null().unique().to_pylist()])


def _metric_columns(metrics: Mapping[str, MetricMaps], field_ids: Sequence[int]) -> dict[str, pa.Array]:
    """Return a column for each metric of each field, named like `lower_bounds.7`."""
    if not field_ids:
        return {}
    return {
        f"{name}.{field_id}": values
        for name in METRICS
        for field_id, values in zip(field_ids, metrics[name].look_up(field_ids), strict=True)
    }


def _format_numbers(columns: Mapping[str, pa.Array], is_live: Flags, known: Sequence[FileFormat]) -> pa.Array:
    number_of = {file_format.value: number for number, file_format in enumerate(known)}
    formats = columns["file_format"].dictionary_encode()
    of_dictionary = np.array([number_of.get(name.upper(), -1) for name in formats.dictionary.to_pylist()], np.int8)
    numbers = of_dictionary[formats.indices.to_numpy()]
    unsupported = np.flatnonzero((numbers < 0) & is_live)
    if len(unsupported):
        row = unsupported[0]
        raise UnsupportedError(f"The file format {formats[row].as_py()} is not supported: {columns['file_path'][row]}")
    return pa.array(numbers)


def _rows_add_up(owners: _Owners, live_records: Ints) -> Flags:
    """Tell for each entry whether the record counts of its manifest add up to what the manifest list says."""
    totals = np.diff(owners.running_totals(live_records)).tolist()
    return owners.per_entry([m.live_rows in (None, total) for m, total in zip(owners.manifests, totals, strict=True)])


def _is_added(owners: _Owners, columns: Mapping[str, pa.Array], snapshot_ids: Ints) -> Flags:
    """Tell for each live entry whether its manifest's own snapshot added its file."""
    is_confirmed = owners.per_entry([m.is_added_count_confirmed for m in owners.manifests])
    has_only_added = owners.per_entry([m.is_added_count_confirmed and m.existing == 0 for m in owners.manifests])
    has_own_id = columns["snapshot_id"].to_numpy() == snapshot_ids
    is_marked_added = columns["status"].to_numpy() == ManifestEntryStatus.ADDED
    is_added: Flags = has_only_added | (is_marked_added & (has_own_id | is_confirmed))
    return is_added


def _by_manifest(owners: _Owners, entries: pa.RecordBatch, keep: Flags) -> list[DecodedEntries]:
    # Either way a copy, because one column of the decoder's keeps all the others in memory.
    kept = pa.concat_batches([entries]) if keep.all() else entries.filter(keep)
    row_bytes = kept.get_total_buffer_size() // max(len(kept), 1)
    overhead = _BYTES_OF_AN_EMPTY_COLUMN * kept.num_columns
    return [
        DecodedEntries(kept.slice(start, end - start), (end - start) * row_bytes + overhead)
        for start, end in pairwise(owners.running_totals(keep).tolist())
    ]


def _partition_columns(spec: PartitionSpec, in_file: Sequence[tuple[int | None, str]]) -> list[str | None]:
    """Return the flat column of each of a spec's fields: by id, else by name, else by position if there are no ids.

    A void field has none.
    """
    fields = {at: field for at, field in enumerate(spec.fields) if not isinstance(field.transform, VoidTransform)}
    ids = {field_id: at for at, (field_id, _) in enumerate(in_file)}
    names = {name: at for at, (_, name) in enumerate(in_file)}
    is_positional = len(in_file) == len(spec.fields) and ids.keys() == {None}

    by_id = {at: ids.get(field.field_id) for at, field in fields.items()}
    by_name = {at: names.get(field.name, names.get(make_compatible_name(field.name))) for at, field in fields.items()}
    by_position = {at: at if is_positional else None for at in fields}
    for places in by_id, by_name, by_position:
        if None not in places.values():
            return [f"partition_{places[at]}" if at in places else None for at in range(len(spec.fields))]
    raise ValueError(f"its entries lack some of the partition fields {', '.join(f.name for f in fields.values())}")


def _partition_values(values: pa.Array, kind: IcebergType | None) -> pa.Array:
    """Convert partition values to one type for before and after any promotion. Dates and times become numbers."""
    if kind is None or isinstance(kind, UnknownType):
        return _untyped_partition_values(values)
    if isinstance(kind, DecimalType):
        return cast_primitive(values, pa.decimal128(38, kind.scale))
    if isinstance(kind, StringType):
        return cast_primitive(values, pa.string())
    if isinstance(kind, BooleanType):
        return cast_primitive(values, pa.bool_())
    if isinstance(kind, (UUIDType, TimeType, *TIMESTAMP_TYPES)):  # which have several forms, and units
        values = storage(cast_primitive(values, schema_to_pyarrow(kind)))
    return cast_primitive(values, ordered_type(kind) or pa.binary())


def _untyped_partition_values(values: pa.Array) -> pa.Array:
    """Values whose type the schema does not tell still distinguish partitions."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_temporal(values.type) or pa.types.is_integer(values.type):
        return cast_primitive(values, pa.int64())
    return values.cast(pa.float64()) if pa.types.is_floating(values.type) else values
