"""Manifests as Arrow columns, one row for each live file: fetching them, and keeping them for later plans."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import pyarrow as pa

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.io.cache import Cache
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.storage import read_whole, threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.decoding import DecodedEntries, EntryProjection, decode_entries
from pyiceberg_planutil.manifests.flat import AvroFile, decode_by_schema
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.table import TableView

EntryCache: TypeAlias = Cache[DecodedEntries]

SCAN_CACHE: EntryCache = Cache(64 * MIB, size_of=lambda decoded: decoded.size)
STREAM_CACHE: EntryCache = Cache(128 * MIB, size_of=lambda decoded: max(decoded.size, MIB // 2))
"""For streams, which never come back to a manifest: it keeps only the last few hundred, however small."""


def read_entries(
    table: TableView, manifests: Sequence[Manifest], projection: EntryProjection, cache: EntryCache
) -> list[pa.RecordBatch]:
    """Return the entries of manifests that share a partition spec and a content type, one batch for each."""
    shape = _shape(table, manifests[0], projection)
    keys = [(shape, _identity(manifest)) for manifest in manifests]
    found = {key: cached for key in keys if (cached := cache.peek(key))}
    missing = {key: manifest for key, manifest in zip(keys, manifests, strict=True) if key not in found}
    if missing:
        for key, decoded in zip(missing, _read(table, list(missing.values()), projection), strict=True):
            found[key] = decoded
            cache.put(key, decoded)
    return [found[key].entries for key in keys]


def _shape(table: TableView, manifest: Manifest, projection: EntryProjection) -> Hashable:
    """Return all that decides which columns the entries have."""
    fields = zip(table.specs[manifest.spec_id].fields, table.partition_types(manifest.spec_id), strict=True)
    partitioning = tuple((field.field_id, field.name, str(kind)) for field, kind in fields)
    return table.metadata.table_uuid, table.metadata.format_version, projection, partitioning, manifest.is_data


def _identity(manifest: Manifest) -> Hashable:
    """Return the file, and all that its entries take from its row in a manifest list."""
    inherited = manifest.snapshot_id, manifest.sequence_number, manifest.first_row_id
    confirmed_added = manifest.added if manifest.is_added_count_confirmed else None
    return manifest.path, manifest.length, manifest.live_rows, inherited, confirmed_added


def _read(table: TableView, manifests: Sequence[Manifest], projection: EntryProjection) -> list[DecodedEntries]:
    files = list(map_in_order(lambda manifest: _fetch(table, manifest), manifests, threads_for(manifests[0].path)))

    def decode(numbers: list[int]) -> list[DecodedEntries]:
        with naming_file(manifests[numbers[0]].path, table.io.properties):
            return decode_entries(table, [manifests[n] for n in numbers], [files[n] for n in numbers], projection)

    return decode_by_schema(files, decode)


def _fetch(table: TableView, manifest: Manifest) -> AvroFile:
    with naming_file(manifest.path, table.io.properties):
        data = read_whole(table.io, manifest.path)
        file = AvroFile.parse(data)
        expected = None if manifest.live_files is None else manifest.live_files + (manifest.deleted or 0)
        if len(data) < manifest.length and (expected is None or file.rows < expected):
            raise EOFError(f"it has {len(data):,} bytes, but its manifest list records {manifest.length:,}")
        return file
