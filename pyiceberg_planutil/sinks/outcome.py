"""Which given rows a merge writes, and which old rows it deletes.

For most keys the last change decides. But a source may hold several rows of a key for a while, as when it appends a
new version and then deletes the old one. Such a key's changes are played through, and each DELETE removes the row that
it equals.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from pyiceberg_planutil.changes.tasks import COMMIT_SNAPSHOT_ID
from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.progress.batches import SourceBatch, StreamBatch
from pyiceberg_planutil.progress.rollbacks import START_AFRESH
from pyiceberg_planutil.sinks.batch_rows import CHANGE_NAMES
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.matching import Matching
from pyiceberg_planutil.sinks.old_rows import OldRows
from pyiceberg_planutil.sinks.schemas import source_fields
from pyiceberg_planutil.writing.head import Head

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


class _Row(NamedTuple):
    is_old: bool
    number: int
    values: int
    """The same for rows that are equal."""


def by_version(matching: Matching, old: OldRows) -> Outcome:
    """A key's newest change decides, unless the table has a newer row. An old row with no version is the oldest."""
    changes = matching.changes
    given, held = matching.versions(old)
    is_newer = pc.greater(held, given.take(old.keys)).fill_null(False).to_numpy(zero_copy_only=False)
    applies = np.ones(len(changes.lasts), np.bool_)
    applies[old.keys[is_newer]] = False
    return Outcome(_last_inserts(changes, applies), applies[old.keys])


def by_commit(matching: Matching, head: Head, old: OldRows, is_own: Flags, batch: SourceBatch) -> Outcome:
    """A key's changes apply in the order of their commits. `is_own` tells which old rows came from the source."""
    changes = matching.changes
    _refuse_repeats_in_last_commit(changes, batch)
    if changes.are_upserts:
        return Outcome(np.ones(len(changes), np.bool_), np.ones(len(old), np.bool_))
    # A table's changes have a DELETE for every row that goes. In others, an INSERT replaces what was there.
    are_complete = COMMIT_SNAPSHOT_ID.name in changes.names or (isinstance(batch, StreamBatch) and batch.source.changes)
    has_several = _has_several_rows(changes, np.bincount(old.keys[is_own], minlength=len(changes.lasts)))
    if not are_complete:
        has_several &= ~changes.is_insert[changes.lasts]
    outcome = Outcome(_last_inserts(changes, ~has_several), np.ones(len(old), np.bool_))
    if not has_several.any():
        return outcome

    given_values, old_values = matching.value_numbers(head, old, has_several, _telling_columns(changes, batch))
    held = defaultdict(list)
    for number in np.flatnonzero(is_own & has_several[old.keys]).tolist():
        held[int(old.keys[number])].append(_Row(True, number, int(old_values[number])))
    for key in np.flatnonzero(has_several).tolist():
        numbers = changes.order[changes.firsts[key] : changes.firsts[key] + changes.lengths[key]].tolist()
        given = [_Row(False, number, int(given_values[number])) for number in numbers]
        left = _play_complete(changes, held[key], given) if are_complete else _play_upserts(changes, held[key], given)
        if left is None:
            raise _unknown_delete_error(changes, key)
        if len(left) > 1:
            raise _repeat_error(changes, key, batch)
        for row in left:
            if row.is_old:
                outcome.is_deleted[row.number] = False
            else:
                outcome.is_written[row.number] = True
    return outcome


def _last_inserts(changes: GivenChanges, is_chosen: Flags) -> Flags:
    is_written = np.zeros(len(changes), np.bool_)
    is_written[changes.lasts] = is_chosen & changes.is_insert[changes.lasts]
    return is_written


def _has_several_rows(changes: GivenChanges, held: Ints) -> Flags:
    """Tell for each key whether it may have had more than one row at some time."""
    if not len(changes):
        return np.zeros(0, np.bool_)
    has_a_row = np.roll(changes.is_insert[changes.order], 1)  # just before each change
    has_a_row[changes.firsts] = held > 0
    adds_another = has_a_row & (changes.is_insert & ~changes.is_update)[changes.order]
    has_several: Flags = np.logical_or.reduceat(adds_another, changes.firsts) | (held > 1)
    return has_several


def _play_complete(changes: GivenChanges, held: list[_Row], given: list[_Row]) -> list[_Row] | None:
    """Return the rows that one key is left with, or None if a DELETE may have removed any of several."""
    live = defaultdict[int, list[_Row]](list)
    for row in held:
        live[row.values].append(row)
    count, unmatched, deleted_in = len(held), 0, None
    for row in given:
        commit = changes.ordinals[row.number]
        if not changes.is_insert[row.number]:
            count, deleted_in = count - 1, commit
            if live[row.values]:
                live[row.values].pop()
            else:
                unmatched += 1
        elif changes.is_update[row.number] and deleted_in != commit:  # Its UPDATE_BEFORE was left out.
            count = 0
        if count <= 0:
            live.clear()
            count = unmatched = 0
        if changes.is_insert[row.number]:
            live[row.values].append(row)
            count += 1
    return None if unmatched and count == 1 else [row for rows in live.values() for row in rows]


def _play_upserts(changes: GivenChanges, held: list[_Row], given: list[_Row]) -> list[_Row]:
    """The last INSERT stays if the DELETEs after it are all of earlier rows."""
    inserts = [at for at, row in enumerate(given) if changes.is_insert[row.number]]
    if not inserts:
        return []
    last, deletes = given[inserts[-1]], given[inserts[-1] + 1 :]
    earlier = {row.values for row in (*held, *(given[at] for at in inserts))} - {last.values}
    return [last] if all(row.values in earlier for row in deletes) else []


def _telling_columns(changes: GivenChanges, batch: SourceBatch) -> set[str]:
    """Return the columns by which a DELETE is matched. One that the consumer adds may differ from call to call."""
    given = set(changes.names) - set(CHANGE_NAMES)
    of_source = given & {field.name for field in source_fields(batch)}
    return of_source if of_source - set(map(changes.schema.find_column_name, changes.key_ids)) else given


def _refuse_repeats_in_last_commit(changes: GivenChanges, batch: SourceBatch) -> None:
    keys = np.flatnonzero(changes.lengths > 1)
    last, before = changes.lasts[keys], changes.order[changes.firsts[keys] + changes.lengths[keys] - 2]
    are_both_inserts = changes.is_insert[last] & changes.is_insert[before]
    for key in keys[are_both_inserts & (changes.ordinals[last] == changes.ordinals[before])][:1]:
        raise _repeat_error(changes, key, batch)


def _repeat_error(changes: GivenChanges, key: int, batch: SourceBatch) -> ValueError:
    cause = f"The key is not unique: the batch leaves several rows with {changes.key(key)}. {PASS_VERSION}"
    if changes.are_upserts or not isinstance(batch, StreamBatch):
        return ValueError(f"{cause}, or give one row for each key")
    again = "run the stream again"
    if batch.kept_in != "table":
        again = f"use a new checkpoint and start='{batch.span.start.offset.to_json()}'"
    return ValueError(
        f"{cause}. {LABEL_UPSERTS}. Or delete the extra rows in the source, and then, with no limit on a batch, {again}"
    )


def _unknown_delete_error(changes: GivenChanges, key: int) -> ValueError:
    return ValueError(
        f"Cannot tell which of several rows with {changes.key(key)} a DELETE removes, since it equals none of them."
        f" Give a DELETE the values that its row was given with, or {START_AFRESH}"
    )
