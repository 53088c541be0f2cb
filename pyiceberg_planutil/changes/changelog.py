"""Other views of a table of changes: those of Spark's `create_changelog_view`. Nothing here does I/O."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil.changes.comparison import equal_runs, may_repeat
from pyiceberg_planutil.changes.tasks import (
    CHANGE_COLUMNS,
    CHANGE_ORDINAL,
    CHANGE_TYPE,
    COMMIT_SNAPSHOT_ID,
    DELETE,
    INSERT,
)
from pyiceberg_planutil.core.files import Flags, Ints, firsts_of
from pyiceberg_planutil.reader.selection import ROW_ID_COLUMN

_CHANGE_NAMES = [column.name for column in CHANGE_COLUMNS]


def net_changes(rows: pa.Table) -> pa.Table:
    """Leave out the changes that undo each other, such as the insert of a row and its later delete.

    The result is in commit order, with each commit's deletes first.

    >>> changes = {"_change_type": ["INSERT", "INSERT", "DELETE"], "_change_ordinal": [0, 0, 1]}
    >>> net_changes(pa.table({"id": [1, 2, 1], **changes, "_commit_snapshot_id": [70, 70, 80]}))["id"].to_pylist()
    [2]
    """
    return _net(_checked(rows), ignored=_CHANGE_NAMES)


def pair_updates(rows: pa.Table, key: str | Sequence[str]) -> pa.Table:
    """Mark a delete and an insert of the same key in one commit as `UPDATE_BEFORE` and `UPDATE_AFTER`.

    The result is in commit order, with each commit's old rows first. Carry-overs are left out. In format v3 the
    key may be `_row_id`, if it was selected.

    >>> changes = {"_change_type": ["INSERT", "DELETE"], "_change_ordinal": [0, 0], "_commit_snapshot_id": [70, 70]}
    >>> pair_updates(pa.table({"id": [1, 1], "n": [6, 5], **changes}), "id")["_change_type"].to_pylist()
    ['UPDATE_BEFORE', 'UPDATE_AFTER']
    """
    rows = _net(_checked(rows), ignored=[CHANGE_TYPE.name])
    names = [key] if isinstance(key, str) else list(key)
    if not names or not set(names) <= set(rows.column_names) - set(_CHANGE_NAMES):
        raise ValueError(f"key must name some of the columns {rows.drop_columns(_CHANGE_NAMES).column_names}: {key!r}")
    is_insert, with_key = _is_insert(rows), np.arange(len(rows))
    if ROW_ID_COLUMN.name in names:  # Rows from before format v3 have no id.
        with_key = np.flatnonzero(rows[ROW_ID_COLUMN.name].is_valid().to_numpy())
    order, lengths = _repeats(rows.select([*names, CHANGE_ORDINAL.name, COMMIT_SNAPSHOT_ID.name]), with_key)
    if not len(order):
        return rows

    firsts = firsts_of(lengths)
    inserts = np.add.reduceat(is_insert[order].astype(np.int64), firsts)
    ambiguous = order[firsts[(inserts > 1) | (lengths - inserts > 1)]]
    if len(ambiguous):
        row = rows.slice(ambiguous[0], 1)
        raise ValueError(
            f"The key is not unique: snapshot {row[COMMIT_SNAPSHOT_ID.name][0]} deletes or inserts several rows"
            f" with {row.select(names).to_pylist()[0]}"
        )
    is_update = np.zeros(len(rows), np.bool_)
    is_update[order] = (lengths == 2).repeat(lengths)
    types = pa.array([DELETE, INSERT, "UPDATE_BEFORE", "UPDATE_AFTER"]).take(is_insert + 2 * is_update)
    position = rows.schema.get_field_index(CHANGE_TYPE.name)
    return rows.set_column(position, rows.field(position), types.cast(rows.field(position).type))


def _net(rows: pa.Table, ignored: Sequence[str]) -> pa.Table:
    """Cancel inserts against deletes of rows that are equal but for the `ignored` columns, and sort by commit."""
    is_insert = _is_insert(rows)
    by_commit = np.lexsort([is_insert, rows[CHANGE_ORDINAL.name].to_numpy()])
    order, lengths = _repeats(rows.drop_columns(ignored), by_commit)
    is_kept = np.ones(len(rows), np.bool_)
    if len(order):
        is_kept[order] = _is_never_undone(np.where(is_insert[order], 1, -1), lengths)
    return rows.take(by_commit[is_kept[by_commit]])


def _is_never_undone(steps: Ints, lengths: Ints) -> Flags:
    """Tell which changes last, in runs of equal rows. A step of 1 or -1 undoes the latest opposite one that stands.

    >>> _is_never_undone(np.array([1, 1, -1, 1, -1, 1]), lengths=np.array([4, 2])).tolist()
    [True, False, False, True, False, False]
    """
    firsts = firsts_of(lengths)
    towards_total = steps * np.sign(np.add.reduceat(steps, firsts)).repeat(lengths)
    running = towards_total.cumsum()
    balance = running - (running - towards_total)[firsts].repeat(lengths)
    # Each run is lifted above all earlier ones, so that one pass from the end finds the least of each run's remainder.
    lifted = balance + 2 * len(steps) * np.arange(len(lengths)).repeat(lengths)
    least_from_here = np.minimum.accumulate(lifted[::-1])[::-1]
    lasts: Flags = (towards_total > 0) & (balance > 0) & (lifted == least_from_here)
    return lasts


def _repeats(rows: pa.Table, numbers: Ints) -> tuple[Ints, Ints]:
    """Return the `equal_runs` of the rows with these numbers, in this order. Most rows with no equal are left out."""
    if not rows.num_columns:
        return numbers, np.array([len(numbers)])
    numbers = numbers[may_repeat(rows)[numbers]]
    order, lengths = equal_runs(rows.take(numbers))
    return numbers[order], lengths


def _is_insert(rows: pa.Table) -> Flags:
    flags: Flags = pc.equal(rows[CHANGE_TYPE.name].cast(pa.large_string()), INSERT).to_numpy()
    return flags


def _checked(rows: pa.Table) -> pa.Table:
    if not isinstance(rows, pa.Table):
        raise TypeError(f"Expected a pyarrow Table of changes, such as plan.to_arrow(), got {type(rows).__name__}")
    if missing := [name for name in _CHANGE_NAMES if name not in rows.column_names]:
        raise ValueError(f"The rows are not changes: they lack {', '.join(missing)}")
    if unknown := set(rows[CHANGE_TYPE.name].unique().to_pylist()) - {INSERT, DELETE}:
        raise ValueError(f"{CHANGE_TYPE.name} must be {INSERT} or {DELETE}: {unknown.pop()!r}")
    commits = rows.group_by([CHANGE_ORDINAL.name, COMMIT_SNAPSHOT_ID.name]).aggregate([])
    if len(commits[CHANGE_ORDINAL.name].unique()) < len(commits):
        raise ValueError(f"The rows must come from one plan: several commits have the same {CHANGE_ORDINAL.name}")
    return rows
