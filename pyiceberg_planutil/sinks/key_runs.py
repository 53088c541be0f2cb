"""The given changes of one part of a merge, in the order in which they apply to each key."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.changes.comparison import equal_runs
from pyiceberg_planutil.changes.tasks import CHANGE_ORDINAL
from pyiceberg_planutil.core.files import Flags, Ints, firsts_of
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.keys import comparable, key_hashes
from pyiceberg_planutil.sinks.lookups import KeyLookup
from pyiceberg_planutil.writing.ordering import Key, order_of


class KeyRuns:
    """A row is known by its number in the part, and a key by its number in `keys`.

    Attributes:
        keys: Each key once, as a column for each of the key's fields.
        order: The rows by key. A key's rows are in the order of their versions, then of their commits.
        lengths: How many rows each key has.
        lasts: The last row of each key.
        in_batch: The number of each row in the whole batch.
        is_insert: Whether a row is an INSERT, an UPDATE_AFTER or an upsert.
        is_update: Whether it is an UPDATE_AFTER.
    """

    def __init__(self, given: GivenChanges, outlines: pa.RecordBatch) -> None:
        """Take some of `given.outlines`."""
        self._given = given
        self.in_batch: Ints = outlines["row"].to_numpy()
        self.ordinals: Ints = outlines["ordinal"].to_numpy()
        self.is_insert: Flags = outlines["is_insert"].to_numpy(zero_copy_only=False)
        self.is_update: Flags = outlines["is_update"].to_numpy(zero_copy_only=False)
        self.versions = None if given.version_id is None else outlines["version"]
        columns = outlines.columns[: len(given.key_ids)]
        order, self.lengths = _runs(comparable(columns))
        self.order = order if len(self.lengths) == len(order) else self._by_age(order)
        self.firsts = firsts_of(self.lengths)
        self.lasts: Ints = self.order[self.firsts + self.lengths - 1]
        self.keys = [column.take(self.lasts) for column in columns]

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def lookup(self) -> KeyLookup:
        return KeyLookup(self.keys)

    def key_numbers(self) -> Ints:
        """Return the key of each row."""
        numbers = np.empty(len(self), np.int64)
        numbers[self.order] = np.arange(len(self.lengths)).repeat(self.lengths)
        return numbers

    def key(self, number: int) -> dict[str | None, Any]:
        """Return a key as an error shows it."""
        names = map(self._given.schema.find_column_name, self._given.key_ids)
        return {name: column[number].as_py() for name, column in zip(names, self.keys, strict=True)}

    def _by_age(self, order: Ints) -> Ints:
        """Within a commit the deletes come first. Where no commit is known, a delete ends the version that it has."""
        has_commits = CHANGE_ORDINAL.name in self._given.names
        ranks = [self.is_insert if has_commits else ~self.is_insert, self.ordinals]
        if self.versions is not None:
            ranks.append(pc.rank(self.versions, tiebreaker="dense").to_numpy())
        keys = np.arange(len(self.lengths)).repeat(self.lengths)
        by_age: Ints = order[np.lexsort([*(rank[order] for rank in ranks), keys])]
        return by_age


def _runs(keys: pa.RecordBatch) -> tuple[Ints, Ints]:
    """Return the `equal_runs` of keys, most of which usually have a hash of their own."""
    hashes = key_hashes(keys, seed=0)
    by_hash = order_of([Key(pa.array(hashes))])
    ties = np.diff(hashes[by_hash]) == 0
    if not ties.any():
        return by_hash, np.ones(len(keys), np.int64)
    is_in_doubt = np.append(ties, False) | np.append(False, ties)
    single, others = by_hash[~is_in_doubt], by_hash[is_in_doubt]
    order, lengths = equal_runs(pa.table(keys.take(others)))
    return np.concatenate([single, others[order]]), np.concatenate([np.ones(len(single), np.int64), lengths])
