"""Where the rows of a group's old files lie in its new files. A rewrite records it, so that its commit can tell.

The rows that were read are numbered through the old files in turn, and their places count through the new files in
turn. A row's place is its number, unless the rows were sorted or divided among partitions. Then the places are listed
in a Parquet file of one column, which no snapshot names.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain, filterfalse
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO
from pyiceberg.table import FileScanTask
from pyroaring import BitMap64

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import Ints
from pyiceberg_planutil.io.spill import Spill
from pyiceberg_planutil.io.storage import open_file
from pyiceberg_planutil.reader.equality import is_by_equality
from pyiceberg_planutil.reader.positions import to_bitmap
from pyiceberg_planutil.reader.reader import TaskReader
from pyiceberg_planutil.reader.rows import Decoded
from pyiceberg_planutil.reader.scheduling import scheduled
from pyiceberg_planutil.reader.splits import SplitRead, read_splits
from pyiceberg_planutil.writing.data_files import Locations
from pyiceberg_planutil.writing.head import whole_file
from pyiceberg_planutil.writing.moves import PLACES_AT_A_TIME, Moves
from pyiceberg_planutil.writing.output import NewFiles

_MOST_ROWS_IN_A_RESULT = 10_000
_READ_AHEAD = 8 * MIB
_MOST_CORES = 3  # which read as much as one group's writer can take


class RowMap(NamedTuple):
    """What a rewrite records."""

    read: Mapping[str, BitMap64]
    """The positions that were live in each old file, in the order in which the files were read."""
    deleted: Mapping[str, BitMap64]
    """Those that position deletes kept out. An expiry may remove the delete files before the commit."""
    places: str | bytes | None
    """The path of the list of places, or the bytes of a short one. There is none if the rows kept their order."""

    @classmethod
    def empty(cls, tasks: Sequence[FileScanTask]) -> "RowMap":
        paths = [task.file.file_path for task in tasks]
        return cls({path: BitMap64() for path in paths}, {path: BitMap64() for path in paths}, None)

    @property
    def paths(self) -> list[str]:
        """The files to remove once the group is committed or given up."""
        return [self.places] if isinstance(self.places, str) else []


class NotingReader(TaskReader):
    """Reads whole files in turn, and notes the positions of their live rows without making a column of them."""

    def noted_batches(self, tasks: Sequence[FileScanTask], rows: RowMap) -> Generator[pa.RecordBatch, None, None]:
        """Yield the rows, and add their positions to `rows`."""
        noting = Lock()

        class Read(SplitRead):
            def decoded(self) -> Iterator[Decoded]:
                by_position = self._rows_hit_by(filterfalse(is_by_equality, self.delete_files)) or BitMap64()
                for part in super().decoded():
                    positions = BitMap64(part.positions)
                    with noting:
                        rows.read[part.path].update(positions - part.deleted if part.deleted else positions)
                        rows.deleted[part.path].update(positions & by_position)
                    yield part

        read_run = partial(read_splits, self._files, self._selection, read=Read)
        yield from scheduled(read_run, map(whole_file, tasks), None, _READ_AHEAD, _MOST_CORES)
        for positions in (*rows.read.values(), *rows.deleted.values()):
            positions.run_optimize()


def store_places(moves: Moves, files: NewFiles, locations: Locations) -> str | bytes | None:
    """Write the list of places, if rows have moved, and return it for a `RowMap`."""
    if not moves.rows:
        return None
    if moves.rows <= _MOST_ROWS_IN_A_RESULT:
        stream = pa.BufferOutputStream()
        _write_places(moves, stream)
        return bytes(stream.getvalue())
    path = locations.data_file(None, "-places.tmp")
    with files.create(path) as sink:
        _write_places(moves, sink)
    return path


def _write_places(moves: Moves, sink: pa.NativeFile) -> None:
    tables = (pa.table({"place": places}) for places in moves.places())
    first = next(tables)
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with pq.ParquetWriter(sink, first.schema, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(table, PLACES_AT_A_TIME)


class PlaceFinder:
    """Finds rows in one `RowMap`. It fetches each row group of the list once, and keeps that in a spill."""

    def __init__(self, rows: RowMap, io: FileIO, spill: Spill) -> None:
        self._rows = rows
        self._io = io
        self._spill = spill
        self._first_numbers = dict(zip(rows.read, accumulate(map(len, rows.read.values()), initial=0), strict=False))
        self._fetched: dict[int, int] = {}

    def places(self, positions: Mapping[str, BitMap64]) -> BitMap64:
        """Return the places of the rows at some positions of old files. A row that was not read has none."""
        numbers = np.sort(np.concatenate([self._numbers(*item) for item in positions.items()]))
        if self._rows.places is None or not len(numbers):
            return to_bitmap(pa.array(numbers))
        row_groups, firsts = np.unique(numbers // PLACES_AT_A_TIME, return_index=True)
        self._fetch([number for number in row_groups.tolist() if number not in self._fetched])
        places = BitMap64()
        for row_group, own in zip(row_groups.tolist(), np.split(numbers, firsts[1:]), strict=True):
            listed = self._spill.get(self._fetched[row_group])["place"]
            places |= to_bitmap(listed.take(own % PLACES_AT_A_TIME))
        return places

    def _numbers(self, path: str, positions: BitMap64) -> Ints:
        read = self._rows.read[path]
        wanted = as_numbers(positions & read)
        if not len(wanted):
            return wanted
        left_out = as_numbers(BitMap64(range(wanted[-1])) - read)
        return self._first_numbers[path] + wanted - np.searchsorted(left_out, wanted)

    def _fetch(self, row_groups: Sequence[int]) -> None:
        if not row_groups:
            return
        with self._opened() as source:
            listed = pq.ParquetFile(source, page_checksum_verification=True)
            for number in row_groups:
                [places] = listed.read_row_group(number, use_threads=False).combine_chunks().to_batches()
                self._fetched[number] = self._spill.add(places)

    @contextmanager
    def _opened(self) -> Iterator[pa.NativeFile]:
        if isinstance(self._rows.places, str):
            with open_file(self._io, self._rows.places) as file:
                yield file.for_arrow()
        else:
            yield pa.BufferReader(self._rows.places)


def as_numbers(positions: BitMap64) -> Ints:
    return np.frombuffer(positions.to_array(), np.int64)
