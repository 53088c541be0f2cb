"""Carrying the position deletes that old files have gained since planning over to the new files."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from more_itertools import flatten
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile
from pyroaring import BitMap64

from pyiceberg_planutil.compaction.places import PlaceFinder, as_numbers
from pyiceberg_planutil.compaction.rewriter import RewriteResult
from pyiceberg_planutil.io.spill import Spill
from pyiceberg_planutil.io.storage import threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.reader.positions import to_bitmap
from pyiceberg_planutil.writing.delete_files import DeletedRows, DeleteWriter
from pyiceberg_planutil.writing.head import Head
from pyiceberg_planutil.writing.output import NewFiles

Gained: TypeAlias = Mapping[str, BitMap64]
"""The positions that have been deleted since planning, by the path of their old file."""


class DeleteCarrier:
    """Gives the delete files of one commit. A later attempt finds and writes only what has changed."""

    def __init__(self, io: FileIO, files: NewFiles, spill: Spill) -> None:
        self._io = io
        self._spill = spill
        self._writer = DeleteWriter(files)
        self._groups: dict[RewriteResult, _CarriedGroup] = {}

    def delete_files(self, head: Head, gained: Mapping[RewriteResult, Gained]) -> list[DataFile]:
        """Return a delete file, or a vector, for each new file that holds a row which has been deleted."""
        for result in gained.keys() - self._groups.keys():
            self._groups[result] = _CarriedGroup(result, PlaceFinder(result.row_map, self._io, self._spill))

        def carried(result: RewriteResult) -> list[DeletedRows]:
            return list(self._groups[result].deleted_rows(gained[result]))

        deleted = map_in_order(carried, gained, threads_for(head.table.metadata.location))
        return self._writer.write(head, list(flatten(deleted)))


class _CarriedGroup:
    def __init__(self, result: RewriteResult, finder: PlaceFinder) -> None:
        self._files = result.files
        self._finder = finder
        self._carried: Gained = {}
        self._places = BitMap64()
        """Those of the carried positions."""

    def deleted_rows(self, gained: Gained) -> Iterator[DeletedRows]:
        self._catch_up(gained)
        places = as_numbers(self._places)
        ends = np.cumsum([file.record_count for file in self._files])
        by_file = np.split(places, np.searchsorted(places, ends[:-1]))
        for file, end, own in zip(self._files, ends, by_file, strict=False):  # A group may have no new file.
            if len(own):
                yield DeletedRows(file, to_bitmap(pa.array(own - (end - file.record_count))))

    def _catch_up(self, gained: Gained) -> None:
        nothing = BitMap64()
        is_rolled_back = any(not positions <= gained.get(path, nothing) for path, positions in self._carried.items())
        if is_rolled_back:
            self._carried, self._places = {}, BitMap64()
        new = {path: positions - self._carried.get(path, nothing) for path, positions in gained.items()}
        self._places |= self._finder.places(new)
        self._carried = gained
