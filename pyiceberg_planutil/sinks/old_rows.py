"""Finding the rows of a table that have some keys. Only the needed columns are read, in the files that may hold one."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import constrained_batches, flatten, map_reduce
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask
from pyiceberg.types import NestedField

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import Flags, Ints, data_sequence_number, v3_field
from pyiceberg_planutil.expressions.columns import columns_of
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter, Op, Predicate, all_of
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.finding import FileFinder, Query
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.batches import empty_batch
from pyiceberg_planutil.reader.equality import as_key
from pyiceberg_planutil.reader.positions import to_bitmap
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.selection import POSITION_COLUMN, ROW_ID_COLUMN
from pyiceberg_planutil.sinks.batch_rows import as_optional
from pyiceberg_planutil.sinks.keys import Picker, comparable
from pyiceberg_planutil.sinks.lookups import NumberLookup, is_one_number, joined
from pyiceberg_planutil.writing.columns import Converter, changed_fields
from pyiceberg_planutil.writing.delete_files import DeletedRows
from pyiceberg_planutil.writing.head import Head, identity, whole_file

_MOST_LISTED_FOR_FILES = 100_000  # More values prune little better than their range does, and make a slow filter.
_MOST_LISTED_FOR_ROWS = 2_000  # More numbers leave few pages to skip, and a `NumberLookup` is quicker than a filter.
_FEWEST_JOINED_BYTES = 128 * MIB


class _Matches(NamedTuple):
    """The live rows of one data file that have one of the keys."""

    keys: Ints
    positions: Ints
    values: pa.Table


class OldRows:
    """The live rows that have one of the keys, by file and position.

    Attributes:
        keys: The number of each row's key.
        values: The columns that were asked for, all optional.
    """

    def __init__(self, files: Sequence[tuple[Sequence[FileScanTask], _Matches]], schema: pa.Schema) -> None:
        self._files = files
        self.keys: Ints = np.concatenate([np.zeros(0, np.int64), *(matches.keys for _, matches in files)])
        self.values = pa.concat_tables([pa.table(empty_batch(schema)), *(matches.values for _, matches in files)])

    def __len__(self) -> int:
        return len(self.keys)

    def were_added_after(self, sequence_number: int | None) -> Flags:
        """Tell for each row whether its data file is newer. All are newer than None."""
        numbers = (data_sequence_number(tasks[0].file) or 0 for tasks, _ in self._files)
        is_newer = [sequence_number is None or number > sequence_number for number in numbers]
        return np.array(is_newer, np.bool_).repeat([len(matches.keys) for _, matches in self._files])

    def by_file(self, is_deleted: Flags) -> Iterator[DeletedRows]:
        start = 0
        for tasks, matches in self._files:
            positions = matches.positions[is_deleted[start : start + len(matches.keys)]]
            start += len(matches.keys)
            if len(positions):
                deletes: set[DataFile] = set().union(*(task.delete_files for task in tasks))
                yield DeletedRows(tasks[0].file, to_bitmap(pa.array(positions)), deletes)


class OldRowFinder:
    """Looks in one head after another, and reads a data file again only if its deletes have changed."""

    def __init__(
        self, schema: Schema, key_ids: Sequence[int], keys: Sequence[pa.Array], fields: Sequence[NestedField] = ()
    ) -> None:
        """`fields` are the columns to give. They may be parts of the table's, and `_row_id`."""
        self._schema, self._key_ids = schema, key_ids
        self._wanted = comparable(keys)
        self._lookup = NumberLookup(self._wanted[0].chunk(0)) if is_one_number(self._wanted) else None

        def may_hold(most_listed: int) -> Filter:
            return all_of(map(partial(_may_hold, most_listed=most_listed), map(schema.find_field, key_ids), keys))

        file_filter = may_hold(_MOST_LISTED_FOR_FILES)
        self._row_filter = may_hold(_MOST_LISTED_FOR_ROWS) if self._lookup else file_filter
        self._finder = FileFinder(Query(file_filter, schema, has_residuals=False), SCAN_CACHE)
        self._found: dict[Hashable, _Matches | None] = {}
        self._fields = as_optional(fields)
        self._value_schema = Converter(pa.schema([]), schema, self._fields).schema

    def find(self, head: Head) -> OldRows:
        tasks = head.tasks(head.data_manifests, self._finder) if len(self._wanted) else ()
        listings = map_reduce(tasks, lambda task: task.file.file_path)
        states = {path: (path, frozenset(map(_state, tasks))) for path, tasks in listings.items()}
        unread = [path for path, state in states.items() if state not in self._found]
        by_path = dict(self._read(head.table, list(flatten(map(listings.__getitem__, unread)))))
        self._found |= {states[path]: by_path.get(path) for path in unread}
        found = ((listings[path], self._found[states[path]]) for path in sorted(listings))
        return OldRows([(tasks, matches) for tasks, matches in found if matches], self._value_schema)

    def _read(self, table: TableView, tasks: Sequence[FileScanTask]) -> Iterator[tuple[str, _Matches]]:
        """Yield the path of each file that has one of the keys, with those rows."""
        if not tasks:
            return
        selected, paths = self._selected(), list(dict.fromkeys(task.file.file_path for task in tasks))
        file_numbers = {path: np.int32(number) for number, path in enumerate(paths)}
        reader = TaskReader(ScanRequest(table.metadata, table.io, self._schema, selected, self._row_filter, None, True))
        pick = Picker(reader.schema, selected, self._key_ids)
        convert = Converter(reader.schema, selected, self._fields)
        value_names = [f"value {name}" for name in self._value_schema.names]

        def located(path: str, batch: pa.RecordBatch) -> pa.RecordBatch:
            """Return the rows that may have a key, with that key or else with its columns."""
            keys = comparable(pick(batch))
            if self._lookup is None:
                columns = {name: keys[name].chunk(0) for name in keys.column_names}
            else:
                rows, places = self._lookup.find(keys[0].chunk(0))
                batch, columns = batch.take(rows), {"key": places}
            columns |= {"file": np.full(len(batch), file_numbers[path]), "position": batch[POSITION_COLUMN.name]}
            return pa.record_batch(columns | dict(zip(value_names, convert(batch).columns, strict=True)))

        batches = reader.mapped(located, map(whole_file, tasks))
        matched = list(map(pa.table, batches) if self._lookup else self._joined(batches))
        if matched:
            rows = pa.concat_tables(matched)
            values = pa.Table.from_arrays(rows.select(value_names).columns, schema=self._value_schema)
            yield from ((paths[number], matches) for number, matches in _by_file(rows, values))

    def _joined(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
        names, at_once = self._wanted.column_names, max(self._wanted.nbytes, _FEWEST_JOINED_BYTES)
        for run in constrained_batches(batches, at_once, get_len=lambda batch: batch.nbytes, strict=False):
            rows = pa.Table.from_batches(run)
            found, places = joined(rows, self._wanted, names)
            yield rows.drop_columns(names).take(found).append_column("key", [places])

    def _selected(self) -> Schema:
        columns = columns_of(self._schema.fields)
        ids = {*self._key_ids, *columns_of(self._fields)}
        for field_id in self._key_ids:
            while (parent := columns[field_id].parent_id) is not None:
                ids.add(field_id := parent)
        lineage = [ROW_ID_COLUMN] if ROW_ID_COLUMN.field_id in ids else []
        own = changed_fields(
            self._schema.fields, lambda f: f if f.field_id in ids or f.field_id not in columns else None
        )
        return Schema(*own, POSITION_COLUMN, *lineage)


def _state(task: FileScanTask) -> Hashable:
    return v3_field(task.file, "first_row_id"), frozenset(map(identity, task.delete_files))


def _by_file(rows: pa.Table, values: pa.Table) -> Iterator[tuple[int, _Matches]]:
    """The rows come file by file."""
    files, keys, positions = (rows[name].to_numpy() for name in ("file", "key", "position"))
    bounds = [0, *(np.flatnonzero(np.diff(files)) + 1).tolist(), len(files)] if len(files) else []
    for start, stop in pairwise(bounds):
        yield int(files[start]), _Matches(keys[start:stop], positions[start:stop], values.slice(start, stop - start))


def _may_hold(field: NestedField, values: pa.Array, most_listed: int) -> Filter:
    """Return a filter that passes at least the rows that have one of some values in a column."""
    if pa.types.is_floating(values.type):  # Filters compare NaN in another way than keys do.
        return EVERYTHING
    values = as_key(values) if pa.types.is_temporal(values.type) else values

    def predicate(op: Op, literals: Sequence[Any]) -> Predicate:
        return Predicate(field.field_id, field.field_type, op, tuple(literals))

    may_be_few = len(values[: most_listed + 1].unique()) <= most_listed
    if may_be_few and len(distinct := values.unique()) <= most_listed:
        return predicate(Op.IN, distinct.sort().to_pylist())
    least, greatest = pc.min_max(values).as_py().values()
    return all_of([predicate(Op.GE, [least]), predicate(Op.LE, [greatest])])
