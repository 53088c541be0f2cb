"""Leaving out the rows that a commit both deletes and inserts, on every core and in bounded memory.

Equal rows that lie in the same chunk are dropped first, which is most of them if the writer kept their order. What
is left is counted exactly.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from pyiceberg_planutil.changes.alignment import Chunk
from pyiceberg_planutil.changes.comparison import Equality
from pyiceberg_planutil.changes.counting import Counted, on_every_core, summed
from pyiceberg_planutil.changes.tasks import DELETE, INSERT
from pyiceberg_planutil.core.files import Flags, Ints
from pyiceberg_planutil.reader.batches import BATCH_BYTES, BATCH_ROWS

_SIGNS = {DELETE: -1, INSERT: 1}


def without_carry_overs(
    chunks: Iterable[Chunk], equality: Equality, expected_rows: int = 0
) -> Generator[tuple[str, pa.RecordBatch], None, None]:
    """Yield the rows that one side has more often than the other, in batches that each have one change type.

    `expected_rows`, of both sides together, only helps to lay out a temporary file.

    >>> chunk = Chunk(pa.record_batch({"x": [1, 2, 2, 3]}), pa.record_batch({"x": [3, 2, 4]}))
    >>> [(change_type, rows["x"].to_pylist()) for change_type, rows in without_carry_overs([chunk], Equality())]
    [('DELETE', [1, 2]), ('INSERT', [4])]
    """
    unpaired = on_every_core(_unpaired(chunk, equality) for chunk in chunks)
    with closing(unpaired), closing(summed(unpaired, equality, expected_rows)) as totals:
        for counted in totals:
            for change_type, sign in _SIGNS.items():
                for rows in _repeated(counted, times=np.maximum(sign * counted.counts, 0)):
                    yield change_type, rows


def _unpaired(chunk: Chunk, equality: Equality) -> Iterator[Counted]:
    """Yield the rows of a chunk, less pairs of an old and a new row that are equal."""
    old, new = chunk
    if old and new:
        count = min(len(old), len(new))
        in_place = np.flatnonzero(equality.by_row(old[:count], new[:count], at_least=count // 4))
        old, new = _without(old, in_place), _without(new, in_place)
    if old and new:
        in_old, in_new = equality.pairs(old, new)
        old, new = _without(old, in_old), _without(new, in_new)
    for change_type, rows in (DELETE, old), (INSERT, new):
        if rows:
            yield Counted.of(rows, _SIGNS[change_type])


def _without(rows: pa.RecordBatch, numbers: Ints) -> pa.RecordBatch:
    if not len(numbers):
        return rows
    is_kept: Flags = np.ones(len(rows), np.bool_)
    is_kept[numbers] = False
    return rows.take(np.flatnonzero(is_kept))


def _repeated(counted: Counted, times: Ints) -> Iterator[pa.RecordBatch]:
    """Yield each row some number of times, in batches of the usual size."""
    rows_that_fit = BATCH_BYTES * len(times) // max(counted.size, 1)
    step = min(max(rows_that_fit, 1), BATCH_ROWS)
    ends, total = times.cumsum(), int(times.sum())
    for start in range(0, total, step):
        places = np.arange(start, min(start + step, total))
        yield counted.rows.take(np.searchsorted(ends, places, "right"))
