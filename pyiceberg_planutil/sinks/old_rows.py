"""Finding the rows of a table that have some keys. Only the needed columns are read, in the files that may hold one."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from more_itertools import flatten, map_reduce
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask
from pyiceberg.types import NestedField
from pyroaring import BitMap64

from pyiceberg_planutil.core.files import Flags, Ints, data_sequence_number, v3_field
from pyiceberg_planutil.expressions.columns import columns_of
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.finding import FileFinder, Query
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.batches import empty_batch
from pyiceberg_planutil.reader.positions import to_bitmap
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.selection import POSITION_COLUMN, ROW_ID_COLUMN
from pyiceberg_planutil.sinks.batch_rows import as_optional
from pyiceberg_planutil.sinks.key_filters import KeyFilters
from pyiceberg_planutil.sinks.keys import Picker
from pyiceberg_planutil.sinks.lookups import KeyLookup, KeySieve
from pyiceberg_planutil.sinks.parts import Parts
from pyiceberg_planutil.writing.columns import Converter, changed_fields
from pyiceberg_planutil.writing.head import Head, identity, whole_file

Listing: TypeAlias = Mapping[int, Sequence[FileScanTask]]
"""The data files that may hold a key, by a number that stays the same while a file's deletes and row ids do."""


class SoughtKeys(NamedTuple):
    """What rules other rows out while the table is read. Keys that make one part have a lookup, and others a sieve."""

    key_ids: Sequence[int]
    filters: KeyFilters
    test: KeyLookup | KeySieve


class OldRowFinder:
    """Looks in one head after another, and reads a data file again only if its deletes have changed.

    What it has read waits in a spill, by part. A row has its key's number, if there is a lookup, or else the key's
    columns. Then come its file's number, its position and its values.
    """

    def __init__(self, schema: Schema, sought: SoughtKeys, fields: Sequence[NestedField], parts: Parts) -> None:
        """`fields` are the columns to give. They may be parts of the table's, and `_row_id`."""
        self._schema, self._sought, self._fields, self._parts = schema, sought, as_optional(fields), parts
        self._value_schema = Converter(pa.schema([]), schema, self._fields).schema
        self._finder = FileFinder(Query(sought.filters.for_files(), schema, has_residuals=False), SCAN_CACHE)
        self._found = parts.buckets()
        self._numbers: dict[Hashable, int] = {}
        self._listed: tuple[str | None, Listing] = None, {}

    def listing(self, head: Head) -> Listing:
        """Read those of a head's files that have not been read yet."""
        manifest_list = head.snapshot.manifest_list if head.snapshot else None
        if self._listed[0] != manifest_list:
            by_path = map_reduce(head.tasks(head.data_manifests, self._finder), lambda task: task.file.file_path)
            read_count, listing = len(self._numbers), {}
            for path, tasks in sorted(by_path.items()):
                listing[self._numbers.setdefault((path, frozenset(map(_state, tasks))), len(self._numbers))] = tasks
            if unread := {number: tasks for number, tasks in listing.items() if number >= read_count}:
                self._parts.divide(self._read(head.table, unread), self._found)
            self._listed = manifest_list, listing
        return self._listed[1]

    def find(self, head: Head, part: int, lookup: KeyLookup, holds_values: bool = False) -> "OldRows":
        """`lookup` has some keys of the part. If the sought keys have one, it must be that.

        With `holds_values`, the caller will have all the rows' values in memory at once.
        """
        listing = self.listing(head)
        is_listed = np.isin(np.arange(len(self._numbers)), list(listing))
        matches, row_count, value_bytes = [], 0, 0.0
        seen, total = 0, self._found.row_count(part)
        for batch in self._found.batches(part):
            if "key" in batch.schema.names:
                rows, keys = np.arange(len(batch)), batch["key"].to_numpy()
            else:
                rows, keys = lookup.find(batch.columns[: len(self._sought.key_ids)])
            is_live = is_listed[batch["file"].to_numpy()[rows]]
            rows, keys = rows[is_live], keys[is_live]
            matches.append(_Matches(rows, keys, batch["file"].to_numpy()[rows], batch["position"].to_numpy()[rows]))
            row_count, seen = row_count + len(rows), seen + len(batch)
            value_bytes += batch.nbytes * len(rows) / len(batch) if holds_values else 0
            self._parts.check_room(row_count, value_bytes, seen / total)
        return OldRows(self, part, listing, matches)

    def values(self, part: int, rows: Sequence[Ints], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield some columns of some rows of each of a part's batches."""
        schema = pa.schema(map(self._value_schema.field, names))
        yield empty_batch(schema)
        for batch, wanted in zip(self._found.batches(part), rows, strict=True):
            yield pa.record_batch([batch[f"value {name}"].take(wanted) for name in names], schema=schema)

    def _read(self, table: TableView, files: Listing) -> Iterator[pa.RecordBatch]:
        key_ids, filters, test = self._sought
        numbers = {tasks[0].file.file_path: np.int32(number) for number, tasks in files.items()}
        selected = self._selected()
        request = ScanRequest(table.metadata, table.io, self._schema, selected, filters.for_rows(), None, True)
        top_level_keys = [field.name for field in selected.fields if field.field_id in key_ids]
        reader = TaskReader(request).keeping_dictionaries(top_level_keys)
        pick, convert = Picker(reader.schema, selected, key_ids), Converter(reader.schema, selected, self._fields)
        pick_as_stored = Picker(reader.schema, selected, key_ids, dictionaries=key_ids)

        def located(path: str, batch: pa.RecordBatch) -> pa.RecordBatch:
            if isinstance(test, KeyLookup):
                rows, places = test.find(pick_as_stored(batch))
                batch, columns = batch.take(rows), {"key": places}
            else:
                batch = batch.take(test.passing(pick_as_stored(batch)))
                columns = {f"key {number}": column for number, column in enumerate(pick(batch))}
            columns |= {"file": np.full(len(batch), numbers[path]), "position": batch[POSITION_COLUMN.name]}
            values = convert(batch)
            return pa.record_batch(columns | {f"value {name}": values[name] for name in values.schema.names})

        return reader.mapped(located, map(whole_file, flatten(files.values())))

    def _selected(self) -> Schema:
        columns = columns_of(self._schema.fields)
        ids = {*self._sought.key_ids, *columns_of(self._fields)}
        for field_id in self._sought.key_ids:
            while (parent := columns[field_id].parent_id) is not None:
                ids.add(field_id := parent)
        lineage = [ROW_ID_COLUMN] if ROW_ID_COLUMN.field_id in ids else []
        own = changed_fields(
            self._schema.fields, lambda f: f if f.field_id in ids or f.field_id not in columns else None
        )
        return Schema(*own, POSITION_COLUMN, *lineage)


class _Matches(NamedTuple):
    """The live rows of one waiting batch that have one of the keys."""

    rows: Ints
    keys: Ints
    files: Ints
    positions: Ints


class OldRows:
    """The live rows that have one of a part's keys.

    Attributes:
        keys: The number of each row's key.
    """

    def __init__(self, finder: OldRowFinder, part: int, listing: Listing, matches: Sequence[_Matches]) -> None:
        self._finder, self._part, self._listing = finder, part, listing
        self._rows = [some.rows for some in matches]
        columns = zip(_Matches(*[np.arange(0)] * 4), *matches, strict=True)
        _, self.keys, self._files, self._positions = map(np.concatenate, columns)

    def __len__(self) -> int:
        return len(self.keys)

    def values(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield at least one batch of some of the finder's columns, which are all optional."""
        return self._finder.values(self._part, self._rows, names)

    def were_added_after(self, sequence_number: int | None) -> Flags:
        """Tell for each row whether its data file is newer. All are newer than None."""
        if sequence_number is None:
            return np.ones(len(self), np.bool_)
        added_at = {number: data_sequence_number(tasks[0].file) or 0 for number, tasks in self._listing.items()}
        return np.isin(self._files, [number for number, at in added_at.items() if at > sequence_number])

    def in_table_order(self) -> Ints:
        """Return the rows by path and position, which is the same for every finder."""
        ranks = np.zeros(max(self._listing, default=0) + 1, np.int64)
        ranks[list(self._listing)] = np.arange(len(self._listing))
        return np.lexsort([self._positions, ranks[self._files]])

    def places_in(self, others: "OldRows", is_ours: Flags) -> Ints:
        """Return the place of each row among those of another finder. `is_ours` marks the same rows there."""
        places, order = np.empty(len(self), np.int64), others.in_table_order()
        places[self.in_table_order()] = order[is_ours[order]]
        return places

    def positions_by_file(self, is_chosen: Flags) -> Iterator[tuple[int, BitMap64]]:
        files = self._files[is_chosen]
        order = np.argsort(files, kind="stable")
        files, positions = files[order], self._positions[is_chosen][order]
        starts = np.flatnonzero(np.diff(files, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(files)]):
            yield int(files[start]), to_bitmap(pa.array(np.sort(positions[start:stop])))  # quicker in order


def _state(task: FileScanTask) -> Hashable:
    return v3_field(task.file, "first_row_id"), frozenset(map(identity, task.delete_files))
