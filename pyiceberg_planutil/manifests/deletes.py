"""Which delete files apply to which data files, by the rules of the Iceberg spec.

A delete file that names its data file is looked up by path. Any other applies where its sequence number, its
partition and its bounds all allow: where its box overlaps that of the data file.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import VoidTransform

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.files import Flags, Ints, firsts_of
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.expressions.values import FLOAT_TYPES, ordered_type
from pyiceberg_planutil.manifests.entries import DELETE_FILE_PATH_ID, FORMATS
from pyiceberg_planutil.manifests.metrics import file_statistics, with_any_ending
from pyiceberg_planutil.manifests.overlaps import Boxes, Group, group_by_overlap
from pyiceberg_planutil.manifests.records import Entries, partition_key
from pyiceberg_planutil.manifests.table import TableView

_FAR = 2**62
# The flags of a box. Every data file has the first, so a delete file that has it overlaps them all in that dimension.
_ANY, _NULL, _NAN = 1, 2, 4
_WHOLE_PATH = r"(?i)\.(parquet|orc|avro)$"  # equal bounds may also be a path cut short

_Dimension = tuple[Boxes, Boxes]
"""One dimension of the data files' boxes, and of the delete files'."""


class DeleteIndex:
    """The live delete files of a snapshot, as columns. A delete file, or one vector, is its row number."""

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
        self._applies_up_to = self._numbers("sequence_number") - self._is_equality
        self._is_vector = self._numbers("file_format") == FORMATS.index(FileFormat.PUFFIN)

        self._paths = lower, upper = [
            self._column(f"{side}_bounds.{DELETE_FILE_PATH_ID}") for side in ("lower", "upper")
        ]
        is_one_path = pc.and_(pc.equal(lower, upper), pc.match_substring_regex(pc.binary_slice(lower, -8), _WHOLE_PATH))
        referenced = self._column("referenced_data_file").cast(pa.binary())
        targets = pc.if_else(
            pc.greater(pc.binary_length(referenced), 0).fill_null(False),
            referenced,
            pc.if_else(is_one_path, lower, None),
        )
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
        places = pc.index_in(self._targets, paths.dictionary).fill_null(len(data)).to_numpy()
        order, path_of_row = np.argsort(places, kind="stable"), paths.indices.to_numpy()
        starts, ends = (np.searchsorted(places[order], path_of_row, side) for side in ("left", "right"))
        rows = np.repeat(np.arange(len(data)), ends - starts)
        named = self._named[order[np.arange(len(rows)) + (starts - firsts_of(ends - starts))[rows]]]
        reaches = self._applies_up_to[named] >= data.numbers("sequence_number")[rows]
        return rows[reaches], named[reaches]

    def _dimensions(self, data: Entries, has_vector: Flags) -> Iterator[_Dimension]:
        boxed, numbers = self._boxed, data.numbers("sequence_number")
        yield _line(numbers, numbers, _ANY), _line(-_FAR, self._applies_up_to[boxed], 0)

        scopes, scope_of_delete = self._scopes
        if scopes:
            own = np.array([scopes.get(scope, -2) for scope in _scopes_of(data)])
            yield _line(own, own, _ANY), _line(scope_of_delete, scope_of_delete, (scope_of_delete < 0) * _ANY)

        if not (is_equality := self._is_equality[boxed]).all():
            paths, (lower, upper) = (
                data.batch["file_path"].cast(pa.binary()),
                (side.take(boxed) for side in self._paths),
            )
            path, _, least, most = _ranks(paths, paths, lower, with_any_ending(upper, 0))
            is_sane = least <= most
            deletes = _line(np.where(is_sane, least, -_FAR), np.where(is_sane, most, _FAR), is_equality * _ANY)
            yield _line(np.where(has_vector, _FAR + 1, path), path, _ANY), deletes

        for field_id, (keys, is_key) in self._keys.items():
            field_type = self._table.columns[field_id].field_type
            values, has_nan = data.statistics(field_id, field_type), isinstance(field_type, FLOAT_TYPES)
            lower, upper, least, most = _ranks(values.lower, values.upper, keys.lower, keys.upper)
            yield _key_line(values, lower, upper, has_nan, _ANY), _key_line(keys, least, most, has_nan, ~is_key * _ANY)

    @cached_property
    def _scopes(self) -> tuple[dict[Hashable, int], Ints]:
        """A number for each partition of the boxed delete files, and each file's number: -1 if it applies to all."""
        scopes: dict[Hashable, int] = {}
        of_all = [scope for entries in self._manifests for scope in _scopes_of(entries)]
        is_unpartitioned = np.repeat(
            [all(isinstance(f.transform, VoidTransform) for f in entries.spec.fields) for entries in self._manifests],
            [len(entries) for entries in self._manifests],
        )
        is_global = (is_unpartitioned & self._is_equality)[self._boxed].tolist()
        pairs = zip(self._boxed.tolist(), is_global, strict=True)
        return scopes, np.array(
            [-1 if anywhere else scopes.setdefault(of_all[at], len(scopes)) for at, anywhere in pairs]
        )

    @cached_property
    def _keys(self) -> dict[int, tuple[Statistics, Flags]]:
        """For each equality key: its statistics in the boxed delete files, and which of them have it as a key."""
        key_lists, keys = self._column("equality_ids"), {}
        owners, key_ids = pc.list_parent_indices(key_lists).to_numpy(), key_lists.flatten().fill_null(-1).to_numpy()
        table = pa.concat_tables(
            (pa.table(e.batch.select(_metric_names(e))) for e in self._manifests), promote_options="default"
        )
        entries = table.take(self._boxed).combine_chunks().to_batches()[0]
        for field_id in sorted(self.key_ids):
            is_key = np.isin(self._boxed, owners[key_ids == field_id]) & self._is_equality[self._boxed]
            field_type = self._table.columns[field_id].field_type
            keys[field_id] = file_statistics(entries, field_id, field_type, self._table.shortest_truncation), is_key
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
        self._places = np.empty((len(self.counts), 2), np.int64)
        self._numbers, sizes = numbers, self._index.sizes[numbers]
        for group in group_by_overlap(files, deletes):
            pairs = files.take(group.members).overlap(deletes.take(group.possible))
            self.counts[group.members] += sum(map(len, group.certain)) + pairs.sum(axis=1)
            self.sizes[group.members] += (
                sum(sizes[part].sum() for part in group.certain) + pairs @ sizes[group.possible]
            )
            self._places[group.members, 0], self._places[group.members, 1] = (
                len(self._groups),
                range(len(group.members)),
            )
            self._groups.append((group, pairs))

    def of_file(self, row: int) -> set[DataFile]:
        """Return one file's delete files. Files that have the same ones share the set."""
        named = self._named[self._bounds[row] : self._bounds[row + 1]].tolist()
        if not self._groups:
            return set(map(self._index.file, named))
        number, place = self._places[row].tolist()
        group, pairs = self._groups[number]
        if (key := (number, pairs[place].tobytes(), *named)) not in self._sets:
            boxed = self._numbers[np.concatenate([*group.certain, group.possible[pairs[place]]])]
            self._sets[key] = set(map(self._index.file, [*named, *boxed.tolist()]))
        return self._sets[key]

    def numbers_of_file(self, row: int) -> Ints:
        """Return the numbers in the index of one file's delete files."""
        named = self._named[self._bounds[row] : self._bounds[row + 1]]
        if not self._groups:
            return named
        number, place = self._places[row].tolist()
        group, pairs = self._groups[number]
        return np.append(named, self._numbers[np.concatenate([*group.certain, group.possible[pairs[place]]])])

    def of_files(self, rows: Ints) -> Iterator[DataFile]:
        """Yield the delete files that apply to any of some files, each once."""
        is_asked, applies = np.zeros(len(self.counts), np.bool_), np.zeros(len(self._index), np.bool_)
        is_asked[rows] = True
        applies[self._named[np.repeat(is_asked, np.diff(self._bounds))]] = True
        for group, pairs in self._groups:
            if (asked := is_asked[group.members]).any():
                applies[self._numbers[np.concatenate([*group.certain, group.possible[pairs[asked].any(axis=0)]])]] = (
                    True
                )
        return map(self._index.file, np.flatnonzero(applies).tolist())


def _scopes_of(entries: Entries) -> list[Hashable]:
    return [(entries.spec.spec_id, partition_key(values)) for values in entries.partitions()]


def _metric_names(entries: Entries) -> list[str]:
    return ["record_count", "split_offsets", *(name for name in entries.batch.schema.names if "." in name)]


def _ranks(*bounds: pa.Array) -> list[Ints]:
    """Number lower and upper bounds, given in turn, in their common order. An unknown bound is far out."""
    ranks = pc.rank(pa.concat_arrays(bounds), tiebreaker="dense").to_numpy().astype(np.int64)
    parts = np.split(ranks, np.cumsum([len(bound) for bound in bounds])[:-1])
    return [
        np.where(_flags(b.is_valid()), part, _FAR if at % 2 else -_FAR)
        for at, (b, part) in enumerate(zip(bounds, parts, strict=True))
    ]


def _key_line(column: Statistics, lower: Ints, upper: Ints, has_nan: bool, flags: Ints | int) -> Boxes:
    has_values = _flags(column.may_have_values)
    flags = flags | _flags(column.may_have_nulls) * _NULL | (_flags(column.may_have_nans) & has_nan) * _NAN
    return _line(np.where(has_values, lower, _FAR + 1), np.where(has_values, upper, -_FAR - 1), flags)


def _line(lower: Ints | int, upper: Ints, flags: Ints | int) -> Boxes:
    return Boxes(*np.broadcast_arrays(lower, upper, flags))


def _stacked(dimensions: Sequence[Boxes]) -> Boxes:
    return Boxes(*map(np.stack, zip(*dimensions, strict=True)))


def _flags(mask: pa.Array) -> Flags:
    flags: Flags = mask.to_numpy(zero_copy_only=False)
    return flags
