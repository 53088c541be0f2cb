"""Which delete files apply to which data files, by the rules of the Iceberg spec.

A delete file that names its data file is looked up by path. Any other applies where its sequence number, its
partition, its bounds of paths and its bounds of equality keys all allow. Each of those is one dimension of a box, and
the delete file applies to the data files whose boxes its own overlaps.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from itertools import cycle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import VoidTransform

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.files import Flags, Ints, firsts_of, runs_from
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.expressions.values import FLOAT_TYPES, ordered_type
from pyiceberg_planutil.manifests.decoding import DELETE_FILE_PATH_ID, FORMATS
from pyiceberg_planutil.manifests.metrics import file_statistics, with_any_ending
from pyiceberg_planutil.manifests.overlaps import Boxes, Group, group_by_overlap
from pyiceberg_planutil.manifests.records import Entries, partition_key
from pyiceberg_planutil.manifests.table import TableView

_FAR = 2**62
"""An unbounded range reaches this far. A range that starts beyond it overlaps none."""
_EVERY_PARTITION, _NO_DELETES_THERE = -1, -2
# The flags of a box. Every data file has the first, so a delete file that has it overlaps them all in that dimension.
_ANY, _NULL, _NAN = 1, 2, 4
_WHOLE_PATH = r"(?i)\.(parquet|orc|avro)$"  # equal bounds may also be a path cut short

_Dimension = tuple[Boxes, Boxes]
"""One dimension of the data files' boxes, and of the delete files'."""


class DeleteIndex:
    """The live delete files of a snapshot, as columns. Each, or each vector, is known by its row number."""

    def __init__(self, table: TableView, manifests: Sequence[Entries]) -> None:
        self._table = table
        self._manifests = manifests = [entries for entries in manifests if entries]
        self._firsts = firsts_of(np.array([len(entries) for entries in manifests], np.int64)).tolist()
        self.key_ids: frozenset[int] = frozenset()
        """The equality keys for which `match` needs the data files' metrics."""
        if not manifests:
            return
        content, blob_sizes = self._numbers("content"), self._numbers("content_size_in_bytes")
        if (content > DataFileContent.EQUALITY_DELETES).any():
            path = self._column("file_path")[content.argmax()]
            raise UnsupportedError(f"Delete content {content.max()} is not supported: {path}")
        self._is_equality = content == DataFileContent.EQUALITY_DELETES
        self.sizes = np.where(blob_sizes > 0, blob_sizes, self._numbers("file_size_in_bytes"))
        sequence_numbers = self._numbers("sequence_number")
        self._applies_up_to = np.where(self._is_equality, sequence_numbers - 1, sequence_numbers)
        self._is_vector = self._numbers("file_format") == FORMATS.index(FileFormat.PUFFIN)

        self._lowest_paths = self._column(f"lower_bounds.{DELETE_FILE_PATH_ID}")
        self._highest_paths = self._column(f"upper_bounds.{DELETE_FILE_PATH_ID}")
        targets = _named_data_files(self._column("referenced_data_file"), self._lowest_paths, self._highest_paths)
        is_named = _flags(targets.is_valid()) & ~self._is_equality
        self._named, self._boxed = np.flatnonzero(is_named), np.flatnonzero(~is_named)
        self._targets = targets.take(self._named)
        keys = self._column("equality_ids").flatten().unique().to_pylist()
        self.key_ids = frozenset(k for k in keys if k in table.columns and ordered_type(table.columns[k].field_type))

    def __len__(self) -> int:
        return sum(map(len, self._manifests))

    def file(self, number: int) -> DataFile:
        part = bisect_right(self._firsts, number) - 1
        return self._manifests[part].data_file(number - self._firsts[part])

    def file_scoped_paths(self) -> set[str]:
        """Return the paths of the position delete files that name one data file."""
        return set(self._column("file_path").take(self._named).to_pylist()) if self else set()

    def match(self, data: Entries) -> "MatchedDeletes":
        """Find the delete files of each of some data files."""
        rows, named = self._by_path(data)
        has_vector = np.bincount(rows[self._is_vector[named]], minlength=len(data)) > 0
        keep = self._is_vector[named] | ~has_vector[rows]  # a vector holds every earlier position delete of its file
        matched = MatchedDeletes(self, len(data), rows[keep], named[keep])
        if len(self._boxed):
            files, deletes = zip(*self._dimensions(data, has_vector), strict=True)
            matched.add_overlapping(_stacked(files), _stacked(deletes), self._boxed)
        return matched

    def _by_path(self, data: Entries) -> tuple[Ints, Ints]:
        """Return the pairs of a data file's row and a delete file that names it, in the order of the rows."""
        paths = data.batch["file_path"].cast(pa.binary()).dictionary_encode()  # a path may be listed twice
        # Number the distinct paths, and find for each row the run of delete files that name its path's number.
        path_of_row = paths.indices.to_numpy()
        path_of_delete = pc.index_in(self._targets, paths.dictionary).fill_null(len(data)).to_numpy()
        by_path = np.argsort(path_of_delete, kind="stable")
        starts, ends = (np.searchsorted(path_of_delete[by_path], path_of_row, side) for side in ("left", "right"))
        rows = np.repeat(np.arange(len(data)), ends - starts)
        named = self._named[by_path[runs_from(starts, ends - starts)]]
        applies = self._applies_up_to[named] >= data.numbers("sequence_number")[rows]
        return rows[applies], named[applies]

    def _dimensions(self, data: Entries, has_vector: Flags) -> Iterator[_Dimension]:
        yield self._sequence_dimension(data)
        if self._scopes[0]:
            yield self._partition_dimension(data)
        if not self._is_equality[self._boxed].all():
            yield self._path_dimension(data, has_vector)
        for field_id in self._keys:
            yield self._key_dimension(data, field_id)

    def _sequence_dimension(self, data: Entries) -> _Dimension:
        numbers = data.numbers("sequence_number")
        return _ranges(numbers, numbers, _ANY), _ranges(-_FAR, self._applies_up_to[self._boxed], 0)

    def _partition_dimension(self, data: Entries) -> _Dimension:
        numbers, of_deletes = self._scopes
        of_files = np.array([numbers.get(scope, _NO_DELETES_THERE) for scope in _scopes_of(data)])
        flags = np.where(of_deletes == _EVERY_PARTITION, _ANY, 0)
        return _ranges(of_files, of_files, _ANY), _ranges(of_deletes, of_deletes, flags)

    def _path_dimension(self, data: Entries, has_vector: Flags) -> _Dimension:
        """A position delete file applies to the paths within its bounds, unless the data file has a vector."""
        paths = data.batch["file_path"].cast(pa.binary())
        lowest, highest = self._lowest_paths.take(self._boxed), self._highest_paths.take(self._boxed)
        path, _, lower, upper = _ranks(paths, paths, lowest, with_any_ending(highest, 0))
        is_ordered = lower <= upper
        flags = np.where(self._is_equality[self._boxed], _ANY, 0)
        files = _ranges(np.where(has_vector, _FAR + 1, path), path, _ANY)
        return files, _ranges(np.where(is_ordered, lower, -_FAR), np.where(is_ordered, upper, _FAR), flags)

    def _key_dimension(self, data: Entries, field_id: int) -> _Dimension:
        field_type = self._table.columns[field_id].field_type
        has_nan = isinstance(field_type, FLOAT_TYPES)
        values = data.statistics(field_id, field_type)
        keys, is_key = self._keys[field_id]
        lower, upper, lowest_key, highest_key = _ranks(values.lower, values.upper, keys.lower, keys.upper)
        files = _column_ranges(values, lower, upper, has_nan, _ANY)
        return files, _column_ranges(keys, lowest_key, highest_key, has_nan, np.where(is_key, 0, _ANY))

    @cached_property
    def _scopes(self) -> tuple[dict[Hashable, int], Ints]:
        """A number for each partition of the boxed delete files, and each file's number or `_EVERY_PARTITION`."""
        scopes = [scope for entries in self._manifests for scope in _scopes_of(entries)]
        is_unpartitioned = np.repeat(
            [all(isinstance(f.transform, VoidTransform) for f in entries.spec.fields) for entries in self._manifests],
            [len(entries) for entries in self._manifests],
        )
        is_global = (is_unpartitioned & self._is_equality).tolist()
        numbers: dict[Hashable, int] = {}
        of_files = [
            _EVERY_PARTITION if is_global[at] else numbers.setdefault(scopes[at], len(numbers))
            for at in self._boxed.tolist()
        ]
        return numbers, np.array(of_files)

    @cached_property
    def _keys(self) -> dict[int, tuple[Statistics, Flags]]:
        """For each equality key: its statistics in the boxed delete files, and which of them have it as a key."""
        key_lists = self._column("equality_ids")
        owners = pc.list_parent_indices(key_lists).to_numpy()
        key_ids = key_lists.flatten().fill_null(-1).to_numpy()
        metrics = (pa.table(entries.batch.select(_metric_names(entries))) for entries in self._manifests)
        [boxed] = pa.concat_tables(metrics, promote_options="default").take(self._boxed).combine_chunks().to_batches()
        keys = {}
        for field_id in sorted(self.key_ids):
            is_key = np.isin(self._boxed, owners[key_ids == field_id]) & self._is_equality[self._boxed]
            field_type = self._table.columns[field_id].field_type
            keys[field_id] = file_statistics(boxed, field_id, field_type, self._table.shortest_truncation), is_key
        return keys

    def _column(self, name: str) -> pa.Array:
        return pa.concat_arrays([entries.batch[name] for entries in self._manifests])

    def _numbers(self, name: str) -> Ints:
        return np.concatenate([entries.numbers(name) for entries in self._manifests])


class MatchedDeletes:
    """The delete files of some data files. It takes memory for the files on each side, not for their pairs."""

    def __init__(self, index: DeleteIndex, files: int, rows: Ints, named: Ints) -> None:
        self._index = index
        self._named = named
        self.counts = np.bincount(rows, minlength=files)
        self.sizes = np.bincount(rows, index.sizes[named], minlength=files).astype(np.int64)
        self._bounds = np.append(0, self.counts.cumsum())
        self._groups: list[tuple[Group, Flags]] = []
        self._sets: dict[Hashable, set[DataFile]] = {}

    def add_overlapping(self, files: Boxes, deletes: Boxes, numbers: Ints) -> None:
        """Add the delete files, with these numbers in the index, whose boxes overlap those of the data files."""
        self._group_of_file = np.empty(len(self.counts), np.int64)
        self._place_in_group = np.empty(len(self.counts), np.int64)
        self._boxed, sizes = numbers, self._index.sizes[numbers]
        for group in group_by_overlap(files, deletes):
            members, certain = group.members, np.concatenate(group.certain)
            overlaps = files.take(members).overlap(deletes.take(group.possible))
            self.counts[members] += len(certain) + overlaps.sum(axis=1)
            self.sizes[members] += sizes[certain].sum() + overlaps @ sizes[group.possible]
            self._group_of_file[members] = len(self._groups)
            self._place_in_group[members] = np.arange(len(members))
            self._groups.append((group, overlaps))

    def of_file(self, row: int) -> set[DataFile]:
        """Return one file's delete files. Files that have the same ones share the set."""
        named = self._named_of(row).tolist()
        if not self._groups:
            return set(map(self._index.file, named))
        _, overlaps = self._overlaps_of(row)
        key = (int(self._group_of_file[row]), overlaps.tobytes(), *named)
        if key not in self._sets:
            self._sets[key] = set(map(self._index.file, self.numbers_of_file(row).tolist()))
        return self._sets[key]

    def numbers_of_file(self, row: int) -> Ints:
        """Return the numbers in the index of one file's delete files."""
        if not self._groups:
            return self._named_of(row)
        return np.append(self._named_of(row), self._boxed_of(*self._overlaps_of(row)))

    def of_files(self, rows: Ints) -> Iterator[DataFile]:
        """Yield the delete files that apply to any of some files, each once."""
        is_asked = np.zeros(len(self.counts), np.bool_)
        is_asked[rows] = True
        applies = np.zeros(len(self._index), np.bool_)
        applies[self._named[np.repeat(is_asked, np.diff(self._bounds))]] = True
        for group, overlaps in self._groups:
            asked = is_asked[group.members]
            if asked.any():
                applies[self._boxed_of(group, np.logical_or.reduce(overlaps[asked]))] = True
        return map(self._index.file, np.flatnonzero(applies).tolist())

    def _named_of(self, row: int) -> Ints:
        return self._named[self._bounds[row] : self._bounds[row + 1]]

    def _overlaps_of(self, row: int) -> tuple[Group, Flags]:
        """Return a file's group, and a mask of the group's possible delete files that apply to it."""
        group, overlaps = self._groups[self._group_of_file[row]]
        return group, overlaps[self._place_in_group[row]]

    def _boxed_of(self, group: Group, overlaps: Flags) -> Ints:
        """Return the numbers in the index of a group's certain delete files, and of some of its possible ones."""
        numbers: Ints = self._boxed[np.concatenate([*group.certain, group.possible[overlaps]])]
        return numbers


def _named_data_files(referenced: pa.Array, lowest_paths: pa.Array, highest_paths: pa.Array) -> pa.Array:
    """Return the one data file that each delete file names, by its reference or by its bounds, or else null."""
    ends_like_a_path = pc.match_substring_regex(pc.binary_slice(lowest_paths, -len(".parquet")), _WHOLE_PATH)
    is_one_path = pc.and_(pc.equal(lowest_paths, highest_paths), ends_like_a_path)
    referenced = referenced.cast(pa.binary())
    has_reference = pc.greater(pc.binary_length(referenced), 0).fill_null(False)
    return pc.if_else(has_reference, referenced, pc.if_else(is_one_path, lowest_paths, None))


def _scopes_of(entries: Entries) -> list[Hashable]:
    return [(entries.spec.spec_id, partition_key(values)) for values in entries.partitions()]


def _metric_names(entries: Entries) -> list[str]:
    return ["record_count", "split_offsets", *(name for name in entries.batch.schema.names if "." in name)]


def _ranks(*bounds: pa.Array) -> list[Ints]:
    """Replace bounds by their ranks among them all. The arrays are of lower and of upper bounds in turn.

    An unknown lower bound becomes `-_FAR`, and an unknown upper one `_FAR`.
    """
    ranks = pc.rank(pa.concat_arrays(bounds), tiebreaker="dense").to_numpy().astype(np.int64)
    parts = np.split(ranks, np.cumsum([len(bound) for bound in bounds])[:-1])
    return [
        np.where(_flags(bound.is_valid()), part, unknown)
        for bound, part, unknown in zip(bounds, parts, cycle([-_FAR, _FAR]))
    ]


def _column_ranges(column: Statistics, lower: Ints, upper: Ints, has_nan: bool, flags: Ints | int) -> Boxes:
    """Return one dimension for a column's values. Null and NaN lie in no range, so each is a flag."""
    has_values = _flags(column.may_have_values)
    null_flags = np.where(_flags(column.may_have_nulls), _NULL, 0)
    nan_flags = np.where(_flags(column.may_have_nans) & has_nan, _NAN, 0)
    lower, upper = np.where(has_values, lower, _FAR + 1), np.where(has_values, upper, -_FAR - 1)
    return _ranges(lower, upper, flags | null_flags | nan_flags)


def _ranges(lower: Ints | int, upper: Ints, flags: Ints | int) -> Boxes:
    """Return one dimension of some boxes."""
    return Boxes(*np.broadcast_arrays(lower, upper, flags))


def _stacked(dimensions: Sequence[Boxes]) -> Boxes:
    return Boxes(*map(np.stack, zip(*dimensions, strict=True)))


def _flags(mask: pa.Array) -> Flags:
    flags: Flags = mask.to_numpy(zero_copy_only=False)
    return flags
