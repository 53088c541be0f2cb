"""Which given rows a merge writes, and which old rows it deletes.

For most keys the last change decides. But a source may hold several rows of a key for a while, as when it appends a
new version and then deletes the old one. Such a key's changes are played through in `histories.py`.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import map_reduce

from pyiceberg_planutil.changes.tasks import COMMIT_SNAPSHOT_ID
from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.progress.batches import SourceBatch, StreamBatch
from pyiceberg_planutil.progress.rollbacks import START_AFRESH
from pyiceberg_planutil.sinks.batch_rows import CHANGE_NAMES
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.histories import KeyHistory, Row, last_insert_left, newest_left, rows_left
from pyiceberg_planutil.sinks.key_runs import KeyRuns
from pyiceberg_planutil.sinks.matching import Part
from pyiceberg_planutil.sinks.schemas import source_fields

PASS_VERSION = "Pass version= with a column that tells which row is newer"
LABEL_UPSERTS = (
    "If the rows are results, such as totals, that replace what the table has, give them the _change_type"
    ' "UPDATE_AFTER" and the _change_ordinal 0'
)


class Outcome(NamedTuple):
    is_written: Flags
    """For each given row."""
    is_deleted: Flags
    """For each old row."""

    def keep(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row.is_old:
                self.is_deleted[row.number] = False
            else:
                self.is_written[row.number] = True


def by_version(part: Part, batch: SourceBatch) -> Outcome:
    """A key's newest change decides, unless the table has a newer row. An old row with no version is the oldest."""
    changes, old = part.changes, part.old
    given, held = changes.versions, part.old_versions()
    assert given is not None
    is_newer = pc.greater(held, given.take(changes.lasts[old.keys])).fill_null(False)
    applies = np.ones(len(changes.lasts), np.bool_)
    applies[old.keys[is_newer.to_numpy(zero_copy_only=False)]] = False
    is_played = applies & ~changes.is_insert[changes.lasts] & _are_complete(part.given, batch)
    outcome = Outcome(_last_inserts(changes, applies), applies[old.keys])
    if is_played.any():
        ranks = _ranks(given, held)
        histories = _histories(part, np.ones(len(old), np.bool_), is_played, batch)
        for history in histories:
            outcome.keep(newest_left(history, lambda row: ranks[row.number + len(changes) * row.is_old]))
    return outcome


def by_commit(part: Part, is_own: Flags, batch: SourceBatch) -> Outcome:
    """A key's changes apply in the order of their commits. `is_own` tells which old rows came from the source."""
    changes, old = part.changes, part.old
    _refuse_repeats_in_last_commit(part, batch)
    if part.given.are_upserts or not len(changes):
        return Outcome(np.ones(len(changes), np.bool_), np.ones(len(old), np.bool_))
    are_complete = _are_complete(part.given, batch)
    ends_in_delete = ~changes.is_insert[changes.lasts]
    is_played = _has_several_rows(changes, np.bincount(old.keys[is_own], minlength=len(changes.lasts)))
    if are_complete:  # A last DELETE may also be of a row that the table never had.
        is_played |= ends_in_delete & np.logical_or.reduceat(changes.is_insert[changes.order], changes.firsts)
    else:
        is_played &= ends_in_delete
    outcome = Outcome(_last_inserts(changes, ~is_played), np.ones(len(old), np.bool_))
    for history in _histories(part, is_own, is_played, batch):
        left = rows_left(history) if are_complete else last_insert_left(history)
        if left is None:
            raise _unknown_delete_error(changes, history.key)
        if len(left) > 1:
            raise _repeat_error(part, history.key, batch)
        outcome.keep(left)
    return outcome


def _are_complete(given: GivenChanges, batch: SourceBatch) -> bool:
    """A table's changes have a DELETE for every row that goes. In others, an INSERT replaces what was there."""
    return COMMIT_SNAPSHOT_ID.name in given.names or (isinstance(batch, StreamBatch) and batch.source.changes)


def _histories(part: Part, is_own: Flags, is_chosen: Flags, batch: SourceBatch) -> Iterator[KeyHistory]:
    """Yield the old rows and the changes of each chosen key."""
    if not is_chosen.any():
        return
    changes, old = part.changes, part.old
    given = set(part.given.names) - set(CHANGE_NAMES)
    # A column that the consumer adds may differ from row to row, so the source's are compared if they tell enough.
    of_source = given & {field.name for field in source_fields(batch)}
    is_exact = bool(of_source - set(map(part.given.schema.find_column_name, part.given.key_ids)))
    values = part.value_numbers(is_chosen, of_source if is_exact else given)

    def old_row(number: int) -> Row:
        return Row(number, int(values.old[number]), is_old=True)

    def given_row(number: int) -> Row:
        kind = changes.is_insert[number], changes.is_update[number], values.is_bare[number]
        return Row(number, int(values.given[number]), False, int(changes.ordinals[number]), *map(bool, kind))

    held = map_reduce(np.flatnonzero(is_own & is_chosen[old.keys]).tolist(), old.keys.__getitem__, old_row)
    for key in np.flatnonzero(is_chosen).tolist():
        numbers = changes.order[changes.firsts[key] : changes.firsts[key] + changes.lengths[key]]
        yield KeyHistory(key, held.get(key, []), list(map(given_row, numbers.tolist())), is_exact)


def _ranks(given: pa.Array, held: pa.Array) -> Ints:
    """Number the given versions and then the old ones by their order. A null is the least."""
    versions = pa.concat_arrays([given, held])
    ranks: Ints = pc.if_else(versions.is_valid(), pc.rank(versions, tiebreaker="dense").cast(pa.int64()), 0).to_numpy()
    return ranks


def _last_inserts(changes: KeyRuns, is_chosen: Flags) -> Flags:
    is_written = np.zeros(len(changes), np.bool_)
    is_written[changes.lasts] = is_chosen & changes.is_insert[changes.lasts]
    return is_written


def _has_several_rows(changes: KeyRuns, held: Ints) -> Flags:
    """Tell for each key whether it may have had more than one row at some time."""
    has_a_row = np.roll(changes.is_insert[changes.order], 1)  # just before each change
    has_a_row[changes.firsts] = held > 0
    adds_another = has_a_row & (changes.is_insert & ~changes.is_update)[changes.order]
    has_several: Flags = np.logical_or.reduceat(adds_another, changes.firsts) | (held > 1)
    return has_several


def _refuse_repeats_in_last_commit(part: Part, batch: SourceBatch) -> None:
    changes = part.changes
    keys = np.flatnonzero(changes.lengths > 1)
    last, before = changes.lasts[keys], changes.order[changes.firsts[keys] + changes.lengths[keys] - 2]
    are_both_inserts = changes.is_insert[last] & changes.is_insert[before]
    for key in keys[are_both_inserts & (changes.ordinals[last] == changes.ordinals[before])][:1]:
        raise _repeat_error(part, key, batch)


def _repeat_error(part: Part, key: int, batch: SourceBatch) -> ValueError:
    cause = f"The key is not unique: the batch leaves several rows with {part.changes.key(key)}."
    if part.given.are_upserts or not _are_complete(part.given, batch):
        return ValueError(f"{cause} {PASS_VERSION}, or give one row for each key")
    again = "run the stream again"
    if isinstance(batch, StreamBatch) and batch.kept_in != "table":
        again = f"use a new checkpoint and start='{batch.span.start.offset.to_json()}'"
    return ValueError(
        f"{cause} If the source keeps the older rows of a key, and never deletes a newer one before them, pass version="
        f" with a column that tells which is newer. {LABEL_UPSERTS}. Otherwise delete the extra rows in the source, and"
        f" then, with no limit on a batch, {again}"
    )


def _unknown_delete_error(changes: KeyRuns, key: int) -> ValueError:
    return ValueError(
        f"Cannot tell which of several rows with {changes.key(key)} a DELETE removes, since it equals none of them."
        f" Give a DELETE the values that its row was given with, or {START_AFRESH}"
    )
