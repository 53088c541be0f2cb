"""What a merge does to one head: the outcomes of all its parts, in memory that hardly grows with them."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from pyiceberg_planutil.core.files import Flags, Ints, v3_field
from pyiceberg_planutil.io.spill import Spill
from pyiceberg_planutil.reader.positions import to_bitmap
from pyiceberg_planutil.reader.selection import ROW_ID_COLUMN
from pyiceberg_planutil.sinks.keys import numbered_columns
from pyiceberg_planutil.sinks.matching import Part
from pyiceberg_planutil.sinks.old_rows import Listing
from pyiceberg_planutil.sinks.outcome import Outcome
from pyiceberg_planutil.writing.delete_files import DeletedRows


class Decision:
    """With no outcome added, it writes every given row as it is.

    Attributes:
        unwritten: The numbers of the given rows that are not written.
        carried: The number of each written row that has an old one, and then that row's carried columns.
    """

    def __init__(self, listing: Listing, carried: Spill) -> None:
        self.unwritten, self.carried = BitMap64(), carried
        self._listing = listing
        self._deleted = defaultdict[int, BitMap64](BitMap64)

    def add(self, part: Part, outcome: Outcome) -> None:
        self.unwritten |= to_bitmap(pa.array(part.changes.in_batch[~outcome.is_written]))
        for file, positions in part.old.positions_by_file(outcome.is_deleted):
            self._deleted[file] |= positions
        if part.matching.carried:
            self._carry(part, _heirs(part, outcome.is_written))

    def deleted(self) -> list[DeletedRows]:
        return [
            DeletedRows(tasks[0].file, self._deleted[file], set().union(*(task.delete_files for task in tasks)))
            for file, tasks in self._listing.items()
            if file in self._deleted
        ]

    def what_is_written(self) -> Any:
        """Return something that is equal only for decisions that write the same rows. Values come from deleted rows."""
        sources = self.deleted() if self.carried.sizes else []
        return self.unwritten, [(file.file_path, v3_field(file, "first_row_id"), at) for file, at, _ in sources]

    def _carry(self, part: Part, heirs: Ints) -> None:
        start = 0
        for values in part.old.values([field.name for field in part.matching.carried]):
            own = heirs[start : start + len(values)]
            start += len(values)
            if (has_heir := own >= 0).any():
                self.carried.add(numbered_columns([own, *values.columns]).filter(has_heir))


def _heirs(part: Part, is_written: Flags) -> Ints:
    """Return for each old row the number in the batch of the row that takes its values, or -1.

    Of several old rows of a key, the one with the least row id counts, or without those the last.
    """
    changes, old = part.changes, part.old
    written_of_key = np.full(len(changes.lasts), -1)
    written_of_key[changes.key_numbers()[is_written]] = changes.in_batch[is_written]
    heirs: Ints = written_of_key[old.keys]
    if np.bincount(old.keys).max(initial=0) > 1:
        order = _by_falling_row_id(part) if part.matching.has_lineage else old.in_table_order()
        old_of_key = np.full(len(changes.lasts), -1)
        old_of_key[old.keys[order]] = order
        heirs[old_of_key[old.keys] != np.arange(len(old))] = -1
    return heirs


def _by_falling_row_id(part: Part) -> Ints:
    row_ids = pa.Table.from_batches(part.old.values([ROW_ID_COLUMN.name]))[0]
    order: Ints = pc.sort_indices(row_ids).to_numpy()[::-1].astype(np.int64)
    return order
