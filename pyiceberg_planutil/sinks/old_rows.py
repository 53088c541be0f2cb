"""Finding the rows of a table that have some keys. Only the keys' columns are read, in the files that may hold one."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import constrained_batches, flatten, map_reduce
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.table import FileScanTask
from pyiceberg.types import NestedField
from pyroaring import BitMap64

from pyiceberg_planutil.changes.comparison import equal_runs
from pyiceberg_planutil.core.files import v3_field
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter, Op, Predicate, all_of
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.finding import FileFinder, Query
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.equality import as_key, key_table, semi_join
from pyiceberg_planutil.reader.positions import to_bitmap
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.selection import FILE_COLUMN, POSITION_COLUMN, ROW_ID_COLUMN, Keys
from pyiceberg_planutil.writing.columns import Converter
from pyiceberg_planutil.writing.head import Head, identity, whole_file

_MOST_LISTED_VALUES = 100_000  # More prune little better than their range does, and make a slow filter.
_FEWEST_JOINED_ROWS = 1_000_000


class OldRows(NamedTuple):
    """The live rows of one data file that have one of the keys."""

    file: DataFile
    delete_files: set[DataFile]
    state: Hashable
    """Equal for as long as the file has the same rows."""
    rows: pa.Table
    """Their keys and `_pos`, and in format v3 their `_row_id`."""

    @property
    def positions(self) -> BitMap64:
        return to_bitmap(self.rows[POSITION_COLUMN.name].combine_chunks())


class OldRowFinder:
    """Looks in one head after another, and reads a data file again only if its deletes have changed."""

    def __init__(self, schema: Schema, key: Keys, values: pa.Table) -> None:
        self._schema = schema
        self._key = key
        self._wanted = _comparable(values)
        fields = map(schema.find_field, key.field_ids)
        self._filter = all_of(_may_hold(field, column) for field, column in zip(fields, values.columns, strict=True))
        self._finder = FileFinder(Query(self._filter, schema), SCAN_CACHE)
        self._found: dict[Hashable, pa.Table | None] = {}

    def find(self, head: Head) -> list[OldRows]:
        if not len(self._wanted):
            return []
        listings = map_reduce(head.tasks(head.data_manifests, self._finder), lambda task: task.file.file_path)
        version = head.table.metadata.format_version
        states = {path: (version, path, frozenset(map(_state, tasks))) for path, tasks in listings.items()}
        unread = [path for path, state in states.items() if state not in self._found]
        by_path = dict(self._read(head.table, list(flatten(map(listings.__getitem__, unread)))))
        self._found |= {states[path]: by_path.get(path) for path in unread}
        return [
            OldRows(tasks[0].file, set().union(*(task.delete_files for task in tasks)), states[path], rows)
            for path, tasks in listings.items()
            if (rows := self._found[states[path]]) is not None
        ]

    def _read(self, table: TableView, tasks: Sequence[FileScanTask]) -> Iterator[tuple[str, pa.Table]]:
        """Yield the path of each file that has one of the keys, with those rows."""
        located_by = [FILE_COLUMN, POSITION_COLUMN]
        if table.metadata.format_version >= 3:
            located_by.append(ROW_ID_COLUMN)
        selected = Schema(*prune_columns(self._schema, set(self._key.field_ids)).fields, *located_by)
        reader = TaskReader(ScanRequest(table.metadata, table.io, self._schema, selected, self._filter, None, True))
        to_keys = Converter(reader.schema, selected, self._key.fields)

        def with_keys(batch: pa.RecordBatch) -> pa.Table:
            rows = key_table(self._key.values(to_keys(batch).columns))
            for column in located_by:
                rows = rows.append_column(column.name, batch[column.name])
            return rows

        # A join passes over all the keys each time, so it is given at least as many rows.
        batches = map(with_keys, reader.batches(map(whole_file, tasks)))
        matched = []
        for run in constrained_batches(batches, max(len(self._wanted), _FEWEST_JOINED_ROWS), strict=False):
            rows = pa.concat_tables(run)
            matched.append(rows.take(semi_join(rows.select(self._wanted.column_names), self._wanted)))
        if matched:
            yield from _by_file(pa.concat_tables(matched))


def row_ids_for(keys: pa.Table, old_rows: Sequence[OldRows]) -> pa.Array:
    """Return the id of each key's old row, or null if it has none. Of several, the least counts."""
    if not old_rows:
        return pa.nulls(len(keys), pa.int64())
    names = keys.column_names
    ids = pa.concat_tables(old.rows for old in old_rows).group_by(names).aggregate([(ROW_ID_COLUMN.name, "min")])
    numbered = _comparable(keys).append_column("number", pa.arange(0, len(keys)))
    joined = numbered.join(ids, names, join_type="left outer").sort_by("number")
    return joined[f"{ROW_ID_COLUMN.name}_min"].combine_chunks()


def _state(task: FileScanTask) -> Hashable:
    return v3_field(task.file, "first_row_id"), frozenset(map(identity, task.delete_files))


def _comparable(keys: pa.Table) -> pa.Table:
    return key_table([column.combine_chunks() for column in keys.columns])


def _by_file(rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    order, lengths = equal_runs(rows.select([FILE_COLUMN.name]))
    rows, start = rows.take(order), 0
    for length in lengths.tolist():
        own = rows.slice(start, length)
        yield own[FILE_COLUMN.name][0].as_py(), own.drop_columns(FILE_COLUMN.name)
        start += length


def _may_hold(field: NestedField, values: pa.ChunkedArray) -> Filter:
    """Return a filter that passes at least the rows that have one of some values in a column."""
    if pa.types.is_floating(values.type):  # Filters compare NaN and the two zeros in another way than keys do.
        return EVERYTHING
    distinct = values.unique()
    distinct = as_key(distinct) if pa.types.is_temporal(distinct.type) else distinct

    def predicate(op: Op, literals: Sequence[Any]) -> Predicate:
        return Predicate(field.field_id, field.field_type, op, tuple(literals))

    if len(distinct) <= _MOST_LISTED_VALUES:
        return predicate(Op.IN, distinct.sort().to_pylist())
    least, greatest = pc.min_max(distinct).as_py().values()
    return all_of([predicate(Op.GE, [least]), predicate(Op.LE, [greatest])])
