"""Manifests as Arrow columns, one row for each live file."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from more_itertools import map_reduce
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntryStatus
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import make_compatible_name
from pyiceberg.transforms import VoidTransform
from pyiceberg.types import BooleanType, DecimalType, IcebergType, StringType, TimeType, UnknownType, UUIDType

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import SPLITTABLE_FORMATS, Flags, Ints, firsts_of
from pyiceberg_planutil.errors import UnreadableFileError, UnsupportedError
from pyiceberg_planutil.expressions.values import TIMESTAMP_TYPES, ordered_type
from pyiceberg_planutil.io.cache import Cache
from pyiceberg_planutil.io.casts import cast_primitive, storage
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.storage import read_whole, threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.flat import AvroFile, column, flat_schema
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.metrics import METRICS, MetricMaps
from pyiceberg_planutil.manifests.table import TableView

DELETE_FILE_PATH_ID = 2147483546
FORMATS = (*SPLITTABLE_FORMATS, FileFormat.PUFFIN)
"""The `file_format` column holds a place in this."""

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
_DELETE_COLUMNS = _DATA_COLUMNS | {
    "equality_ids": pa.list_(pa.int64()),
    "referenced_data_file": pa.string(),
    "content_offset": pa.int64(),
    "content_size_in_bytes": pa.int64(),
}

EntryCache: TypeAlias = Cache[tuple[pa.RecordBatch, int]]

SCAN_CACHE: EntryCache = Cache(64 * MIB, size_of=lambda cached: cached[1])
STREAM_CACHE: EntryCache = Cache(128 * MIB, size_of=lambda cached: max(cached[1], MIB // 2))
"""For streams, which never come back to a manifest: it keeps only the last few hundred, however small."""


@dataclass(frozen=True)
class EntryProjection:
    """Which entries to keep, and which of their metrics."""

    added_only: bool = False
    """Keep only the files that the manifest's own snapshot added."""
    metrics_of: frozenset[int] = frozenset()
    share_of: frozenset[int] | None = None
    """The fields whose share of each file's bytes goes in a `selected_share` column."""


def read_entries(
    table: TableView, manifests: Sequence[Manifest], projection: EntryProjection, cache: EntryCache
) -> list[pa.RecordBatch]:
    """Return the entries of manifests that share a partition spec and a content type, one batch for each."""
    spec_id = manifests[0].spec_id
    fields = zip(table.specs[spec_id].fields, table.partition_types(spec_id), strict=True)
    partitioning = tuple((field.field_id, field.name, str(kind)) for field, kind in fields)
    shape = table.metadata.table_uuid, projection, partitioning, manifests[0].is_data, table.metadata.format_version

    def key(m: Manifest) -> Hashable:
        return shape, m.path, m.length, m.snapshot_id, m.sequence_number, m.live_rows, m.first_row_id, _added_count(m)

    found = {manifest.path: cached[0] for manifest in manifests if (cached := cache.peek(key(manifest)))}
    missing = [manifest for manifest in manifests if manifest.path not in found]
    fetched = map_in_order(lambda m: (m, _fetch(table, m)), missing, threads_for(manifests[0].path))
    for alike in map_reduce(fetched, lambda pair: pair[1].header.schema).values():
        for (manifest, _), sized in zip(alike, _decode_naming_faults(table, alike, projection), strict=True):
            found[manifest.path] = sized[0]
            cache.put(key(manifest), sized)
    return [found[manifest.path] for manifest in manifests]


def _added_count(manifest: Manifest) -> int | None:
    return manifest.added if manifest.is_added_count_confirmed else None


def _fetch(table: TableView, manifest: Manifest) -> AvroFile:
    with naming_file(manifest.path, table.io.properties):
        data = read_whole(table.io, manifest.path)
        file = AvroFile.parse(data)
        expected = None if manifest.live_files is None else manifest.live_files + (manifest.deleted or 0)
        if len(data) < manifest.length and (expected is None or file.rows < expected):
            raise EOFError(f"it has {len(data):,} bytes, but its manifest list records {manifest.length:,}")
        return file


def _decode_naming_faults(
    table: TableView, files: list[tuple[Manifest, AvroFile]], projection: EntryProjection
) -> list[tuple[pa.RecordBatch, int]]:
    try:
        with naming_file(files[0][0].path, table.io.properties):
            return list(_decode(table, files, projection))
    except UnreadableFileError:
        if len(files) == 1:
            raise
    # One at a time, so that the error names the manifest at fault.
    return [_decode_naming_faults(table, [file], projection)[0] for file in files]


def _decode(
    table: TableView, files: list[tuple[Manifest, AvroFile]], projection: EntryProjection
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield each manifest's entries, and the bytes that they take."""
    manifests, counts = [manifest for manifest, _ in files], [file.rows for _, file in files]
    is_data, spec_id, rows = manifests[0].is_data, manifests[0].spec_id, sum(counts)
    schema, types = flat_schema(files[0][1].header.schema), _DATA_COLUMNS if is_data else _DELETE_COLUMNS
    if is_data and table.metadata.format_version >= 3:
        types = types | {"first_row_id": pa.int64()}
    partition = _partition_columns(table.specs[spec_id], schema.partition_fields)
    maps = [*(METRICS if projection.metrics_of or not is_data else ["value_counts"])]
    maps += ["column_sizes"] * (projection.share_of is not None)
    raw = schema.decode([file for _, file in files], [*types, *filter(None, partition), *maps])

    columns = {name: column(raw, name, arrow_type, rows) for name, arrow_type in types.items()}
    _check(columns, is_data)
    for position, (name, kind) in enumerate(zip(partition, table.partition_types(spec_id), strict=True)):
        columns[f"partition_{position}"] = _partition_values(raw[name], kind) if name else pa.nulls(rows)
    own_snapshots = np.repeat([manifest.snapshot_id for manifest in manifests], counts)
    columns["snapshot_id"] = _inherited(columns["snapshot_id"], own_snapshots)
    own_numbers = np.repeat([manifest.sequence_number for manifest in manifests], counts)
    columns["sequence_number"] = _inherited(columns["sequence_number"], own_numbers)

    metrics = {name: MetricMaps(raw.get(name), METRICS.get(name, pa.int64()), rows) for name in maps}
    field_ids = sorted(projection.metrics_of if is_data else _delete_metrics(columns["equality_ids"]))
    for name in METRICS if field_ids else ():
        columns |= zip((f"{name}.{field_id}" for field_id in field_ids), metrics[name].look_up(field_ids), strict=True)
    if projection.share_of is not None:
        columns["selected_share"] = pa.array(metrics["column_sizes"].share(projection.share_of))

    status, records = columns["status"].to_numpy(), columns["record_count"].to_numpy()
    keep = status != ManifestEntryStatus.DELETED
    columns["file_format"] = _format_numbers(columns, keep, SPLITTABLE_FORMATS if is_data else FORMATS)
    is_exact = metrics["value_counts"].has_value_or_is_empty(records) & _add_up(manifests, counts, records * keep)
    columns["has_exact_count"] = pa.array(is_exact.view(np.int8))
    if "first_row_id" in columns:
        columns["first_row_id"] = _first_row_ids(manifests, counts, columns["first_row_id"], records * keep)
    if projection.added_only:
        is_confirmed = np.repeat([m.is_added_count_confirmed for m in manifests], counts)
        is_all_added = np.repeat([m.is_added_count_confirmed and m.existing == 0 for m in manifests], counts)
        is_own = is_confirmed | (columns["snapshot_id"].to_numpy() == own_snapshots)
        keep &= is_all_added | (is_own & (status == ManifestEntryStatus.ADDED))
        columns["snapshot_id"] = pa.array(own_snapshots, pa.int64())
    # Either way a copy, because one column of the decoder's keeps all the others in memory.
    entries = pa.record_batch(columns)
    entries = pa.concat_batches([entries]) if keep.all() else entries.filter(keep)
    row_bytes = entries.get_total_buffer_size() // max(len(entries), 1)
    for start, end in pairwise(np.append(0, keep.cumsum())[[0, *accumulate(counts)]].tolist()):
        yield entries.slice(start, end - start), (end - start) * row_bytes + 256 * entries.num_columns


def _check(columns: Mapping[str, pa.Array], is_data: bool) -> None:
    if missing := [name for name in _REQUIRED if columns[name].null_count]:
        raise ValueError(f"its entries lack {', '.join(missing)}")
    if unknown := set(columns["status"].unique().to_pylist()) - set(ManifestEntryStatus):
        raise ValueError(f"an entry has the unknown status {unknown.pop()}")
    if any(is_data != (content in (None, DataFileContent.DATA)) for content in columns["content"].unique().to_pylist()):
        listed, held = ("data", "delete") if is_data else ("delete", "data")
        raise ValueError(f"it is listed as a manifest of {listed} files, but holds {held} files")


def _format_numbers(columns: Mapping[str, pa.Array], is_live: Flags, known: Sequence[FileFormat]) -> pa.Array:
    names, formats = [known_format.value for known_format in known], columns["file_format"].dictionary_encode()
    numbers = np.array(
        [names.index(n.upper()) if n.upper() in names else -1 for n in formats.dictionary.to_pylist()], np.int8
    )
    numbers = numbers[formats.indices.to_numpy()]
    for row in np.flatnonzero((numbers < 0) & is_live)[:1]:
        raise UnsupportedError(f"The file format {formats[row].as_py()} is not supported: {columns['file_path'][row]}")
    return pa.array(numbers)


def _inherited(values: pa.Array, of_manifests: Ints) -> pa.Array:
    """Fill in the values for which null stands: those of each entry's manifest."""
    return values.fill_null(pa.array(of_manifests, pa.int64())) if values.null_count else values


def _first_row_ids(manifests: Sequence[Manifest], counts: list[int], written: pa.Array, live_records: Ints) -> pa.Array:
    """Give each entry with no `first_row_id` its manifest's, plus the rows of the live entries before it that had none.

    As in Java, a manifest that has no `first_row_id` leaves all its files without one.
    """
    inheriting_rows = live_records * written.is_null().to_numpy(zero_copy_only=False)
    rows_before = np.append(0, inheriting_rows.cumsum())
    rows_before_manifest = rows_before[firsts_of(np.array(counts))]
    manifest_ids = np.array([manifest.first_row_id or 0 for manifest in manifests], np.int64)
    inherited = np.repeat(manifest_ids - rows_before_manifest, counts) + rows_before[:-1]
    has_lineage = np.repeat([manifest.first_row_id is not None for manifest in manifests], counts)
    return pa.array(_inherited(written, inherited).to_numpy(), mask=~has_lineage)


def _add_up(manifests: Sequence[Manifest], counts: list[int], live_records: Ints) -> Flags:
    """Tell for each entry whether the record counts of its manifest add up to what the manifest list says."""
    totals = np.diff(np.append(0, live_records.cumsum())[[0, *accumulate(counts)]]).tolist()
    return np.repeat([m.live_rows in (None, total) for m, total in zip(manifests, totals, strict=True)], counts)


def _delete_metrics(equality_ids: pa.Array) -> set[int]:
    return {DELETE_FILE_PATH_ID, *equality_ids.flatten().drop_null().unique().to_pylist()}


def _partition_columns(spec: PartitionSpec, in_file: Sequence[tuple[int | None, str]]) -> list[str | None]:
    """Return the flat column of each of a spec's fields: by id, else by name, else by place if there are no ids."""
    fields = [(at, field) for at, field in enumerate(spec.fields) if not isinstance(field.transform, VoidTransform)]
    by_id = {field_id: at for at, (field_id, _) in enumerate(in_file)}
    by_name = {name: at for at, (_, name) in enumerate(in_file)}
    for places in (
        {at: by_id.get(field.field_id) for at, field in fields},
        {at: by_name.get(field.name, by_name.get(make_compatible_name(field.name))) for at, field in fields},
        {at: at if len(in_file) == len(spec.fields) and by_id.keys() == {None} else None for at, _ in fields},
    ):
        if None not in places.values():
            return [f"partition_{places[at]}" if at in places else None for at in range(len(spec.fields))]
    raise ValueError(f"its entries lack some of the partition fields {', '.join(field.name for _, field in fields)}")


def _partition_values(values: pa.Array, kind: IcebergType | None) -> pa.Array:
    """Convert partition values to one type for before and after any promotion. Dates and times become numbers."""
    if kind is None or isinstance(kind, UnknownType):  # the values still tell partitions apart
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        if pa.types.is_temporal(values.type) or pa.types.is_integer(values.type):
            return cast_primitive(values, pa.int64())
        return values.cast(pa.float64()) if pa.types.is_floating(values.type) else values
    if isinstance(kind, DecimalType):
        return cast_primitive(values, pa.decimal128(38, kind.scale))
    if isinstance(kind, StringType | BooleanType):
        return cast_primitive(values, pa.string() if isinstance(kind, StringType) else pa.bool_())
    if isinstance(kind, (UUIDType, TimeType, *TIMESTAMP_TYPES)):  # which have several forms, and units
        values = storage(cast_primitive(values, schema_to_pyarrow(kind)))
    return cast_primitive(values, ordered_type(kind) or pa.binary())
