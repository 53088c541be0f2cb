"""What reading a split costs. The figures are constants, so that every machine plans the same tasks.

A cost is in bytes: 1 is the time that one stored byte takes to decode, which is about 2.5 ns.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from pyiceberg.manifest import FileFormat

from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.core.files import Files, Flags, Ints, firsts_of
from pyiceberg_planutil.core.splits import Splits

Floats = NDArray[np.float64]

FIXED_WIDTH_VALUE = 1
VARIABLE_WIDTH_VALUE = 4
NESTED_VALUES = 4  # what a column inside a list or a map costs, in flat columns

_TASK, _REMOTE_TASK = 256 * KIB, 16 * MIB
_FILE, _REMOTE_FILE = 32 * KIB, MIB
_LARGEST_FETCHED_WHOLE, _FETCHING_A_FOOTER = 4 * MIB, 8 * MIB
_REMOTE_BYTE = 1.5
_COLUMN = 12 * KIB  # for each row group in which it is read
_CHUNK_IN_A_FOOTER = 2 * KIB
_DELETE_FILE = 128 * KIB
_DELETE_BYTE = 24
_MOST_DELETE_BYTES_A_ROW = 4  # a delete file that is larger is shared with other files, and is decoded once for all
_ROW_UNDER_DELETES = 4
_AVRO_VALUE = 4  # times that of Parquet
# Reading a part of a row group takes finding the pages of each column, and decoding its dictionary and a page again.
_FINDING_PAGES = 128 * KIB
_ROWS_DECODED_AGAIN, _BYTES_DECODED_AGAIN = 40_000, 2 * MIB
_FINDING_A_BLOCK = MIB
_MOST = 2**44  # no file costs more, whatever its manifest says, so that sums fit in 64 bits


@dataclass(frozen=True)
class Costs:
    """What the costs of a scan's files depend on, besides their manifest entries."""

    row: int
    """The cost of one row's values in the columns that are read."""
    columns: int
    """How many primitive columns are read."""
    table_columns: int
    is_remote: bool = False
    has_limit: bool = False
    """A read with a limit may stop in its first row group, so none is cut."""
    open_file_cost: int = 0
    """The least that a file weighs, if the user has set that."""
    engine_task: int = 0
    """What it costs an engine to run a task, besides reading."""


class FileCosts:
    """The costs of some files, as columns with a row for each.

    Attributes:
        task: What starting a task costs.
        opening: What each split pays for the file's footer and its delete files.
        decoding: What all of the file's rows cost.
        cutting: What a split pays for each row group of which it holds only a part.
        can_be_cut: Whether a split may start inside a row group.
    """

    def __init__(self, files: Files, costs: Costs) -> None:
        self.files = files
        self.task = costs.engine_task + (_REMOTE_TASK if costs.is_remote else _TASK)
        self._data_bytes = np.maximum(files.sizes - files.first_bytes, 1)
        self._rows = np.maximum(files.rows, 1).astype(np.float64)
        self._groups = np.maximum(files.offset_counts, 1)
        self._is_avro = files.have_format(FileFormat.AVRO)
        shares = costs.columns / max(costs.table_columns, 1) if files.shares is None else files.shares
        self._bytes_read = self._data_bytes * np.where(self._is_avro | ~files.splittable, 1.0, shares)

        self.decoding = self._decoding(costs)
        self.opening = self._opening(costs)
        self.cutting = self._cutting(costs)
        self.can_be_cut: Flags = files.have_format(FileFormat.PARQUET) & (files.offset_counts > 0)
        self.can_be_cut |= self._is_avro & (files.delete_counts == 0)  # to number its rows, a split reads all of it
        self.can_be_cut &= not costs.has_limit
        for number, layout in files.layouts.items():
            self.can_be_cut[number] = layout.can_be_cut

    def of_bytes(self, numbers: Ints, lengths: Ints) -> Ints:
        """Return the cost of decoding some bytes of each of some files."""
        return _whole(self.decoding[numbers] * (lengths / self._data_bytes[numbers]))

    def of_whole_files(self) -> Ints:
        files = self.files
        starts = files.first_bytes
        return self.weigh(Splits(np.arange(len(files)), starts, self._data_bytes, self._data_bytes)).weights

    def weigh(self, splits: Splits) -> Splits:
        """Weigh splits by their costs. Bytes that a footer's statistics rule out cost nothing."""
        weights = self.opening[splits.files] + self.of_bytes(splits.files, matching_lengths(self.files, splits))
        return replace(splits, weights=weights + self._parts_of_row_groups(splits) * self.cutting[splits.files])

    def _decoding(self, costs: Costs) -> Ints:
        of_bytes = self._bytes_read * (_REMOTE_BYTE if costs.is_remote else 1)
        of_a_row = costs.row * np.where(self._is_avro, _AVRO_VALUE, 1)
        of_a_row += _ROW_UNDER_DELETES * (self.files.delete_counts > 0)
        return _whole(of_bytes + self._rows * of_a_row + self._groups * costs.columns * _COLUMN)

    def _opening(self, costs: Costs) -> Ints:
        files = self.files
        footer = self._groups * costs.table_columns * _CHUNK_IN_A_FOOTER
        if costs.is_remote:
            footer += _REMOTE_FILE + _FETCHING_A_FOOTER * (files.sizes > _LARGEST_FETCHED_WHOLE)
        own_deletes = files.delete_bytes * float(_DELETE_BYTE)
        shared_deletes = files.delete_bytes + self._rows * _MOST_DELETE_BYTES_A_ROW
        deletes = files.delete_counts * _DELETE_FILE + np.minimum(own_deletes, shared_deletes)
        least = (files.delete_counts + 1.0) * min(costs.open_file_cost, _MOST)
        return _whole(np.maximum(_FILE + footer + deletes, least - self.decoding))

    def _cutting(self, costs: Costs) -> Ints:
        by_rows = _ROWS_DECODED_AGAIN / self._rows
        by_bytes = costs.columns * _BYTES_DECODED_AGAIN / np.maximum(self._bytes_read, 1)
        by_pages = self.decoding * np.minimum(by_rows, by_bytes) + costs.columns * _FINDING_PAGES
        whole_row_group = self.decoding / self._groups
        return _whole(np.where(self._is_avro, _FINDING_A_BLOCK, np.minimum(by_pages, whole_row_group)))

    def _parts_of_row_groups(self, splits: Splits) -> Ints:
        """Count the row groups of which each split holds only a part."""
        files = self.files
        file_starts = firsts_of(np.maximum(files.sizes, 0))  # with the files laid end to end
        of_offsets = file_starts.repeat(files.offset_counts) + files.offsets
        edges = np.sort(np.concatenate([file_starts, of_offsets, file_starts + files.sizes]), kind="stable")
        starts = file_starts[splits.files] + splits.starts
        stops = starts + splits.lengths
        first, last = edges.searchsorted(starts, "right") - 1, edges.searchsorted(stops)
        starts_inside, stops_inside = edges.take(first, mode="clip") < starts, edges.take(last, mode="clip") > stops
        parts: Ints = np.minimum(starts_inside.astype(np.int64) + stops_inside, last - first)
        return parts * self.can_be_cut[splits.files]


def matching_lengths(files: Files, splits: Splits) -> Ints:
    """Return the bytes of each split that its file's `Layout`, if it has one, does not rule out."""
    lengths = splits.lengths.copy()
    for at in np.flatnonzero(np.isin(splits.files, list(files.layouts))).tolist():
        layout, start = files.layouts[int(splits.files[at])], int(splits.starts[at])
        lengths[at] = layout.matching_before(start + int(lengths[at])) - layout.matching_before(start)
    return lengths


def _whole(costs: Floats) -> Ints:
    return np.clip(costs, 0, _MOST).astype(np.int64)
