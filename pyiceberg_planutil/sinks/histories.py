"""Playing one key's changes through, to find the rows that it is left with."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """An old row of the table, or a given change."""

    number: int
    values: int
    """The same for rows that are equal."""
    is_old: bool
    commit: int = -(2**63)
    is_insert: bool = True
    is_update: bool = False
    is_bare: bool = False
    """Whether it has no values but its key, as a DELETE may."""


class KeyHistory(NamedTuple):
    key: int
    held: list[Row]
    changes: list[Row]
    is_exact: bool
    """Whether a DELETE is sure to equal the INSERT of its row, if both were given in this batch."""


def rows_left(history: KeyHistory) -> list[Row] | None:
    """An INSERT adds a row, and a DELETE removes the one that it equals. None means that it may have removed any."""
    live = defaultdict[int, list[Row]](list)
    for row in history.held:
        live[row.values].append(row)
    count, old_count, unmatched, deleted_in = len(history.held), len(history.held), 0, None
    for row in history.changes:
        if row.is_insert:
            replaces_all = row.is_update and deleted_in != row.commit  # Its UPDATE_BEFORE was left out.
            count = 0 if replaces_all else count
        elif live[row.values]:
            old_count -= live[row.values].pop(0).is_old
            count -= 1
        elif row.is_bare or old_count > unmatched:
            count, unmatched = count - 1, unmatched + 1
        elif count and not history.is_exact:  # Otherwise it is of a row that the table never had.
            return None
        if count <= 0:
            live.clear()
            count = old_count = unmatched = 0
        if row.is_insert:
            live[row.values].append(row)
            count += 1
        else:
            deleted_in = row.commit
    return None if unmatched and count == 1 else [row for rows in live.values() for row in rows]


def last_insert_left(history: KeyHistory) -> list[Row]:
    """An INSERT replaces the rows before it. The last stays if the DELETEs after it are all of earlier rows."""
    changes = history.changes
    inserts = [at for at, row in enumerate(changes) if row.is_insert]
    if not inserts:
        return []
    last, deletes = changes[inserts[-1]], changes[inserts[-1] + 1 :]
    earlier = {row.values for row in (*history.held, *(changes[at] for at in inserts))} - {last.values}
    return [last] if all(row.values in earlier and not row.is_bare for row in deletes) else []


def newest_left(history: KeyHistory, version: Callable[[Row], int]) -> list[Row]:
    """Return the newest row that no DELETE removes. One that equals no row removes those that are older."""
    live = defaultdict[int, list[Row]](list)
    oldest_kept = 0
    for row in sorted([*history.held, *history.changes], key=lambda row: (not row.is_old, row.commit, row.is_insert)):
        if row.is_insert:
            live[row.values].append(row)
        elif live[row.values]:
            live[row.values].pop(0)
        else:
            is_other_row = history.is_exact and not row.is_bare
            oldest_kept = max(oldest_kept, version(row) + (not is_other_row))
    left = [row for rows in live.values() for row in rows if version(row) >= oldest_kept]
    return sorted(left, key=lambda row: (version(row), not row.is_old, row.commit))[-1:]
