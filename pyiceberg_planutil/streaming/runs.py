"""Offset arithmetic. Nothing here does I/O.

A snapshot's files are numbered as Spark numbers them: manifest by manifest, each starting at the sum of the added
and existing files of those before it. Only added files take a number, so the numbers can have gaps.
"""

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import NamedTuple

from pyiceberg_planutil.manifests.finding import Part
from pyiceberg_planutil.streaming.offsets import ReadLimit, StreamingOffset


class Run(NamedTuple):
    """Consecutively numbered files of one manifest."""

    snapshot_id: int
    positions: range
    part: Part

    def between(self, start: float, stop: float) -> "Run":
        """Keep the files whose positions lie in [start, stop)."""
        first, end = self.positions.start, self.positions.stop
        low, high = int(min(max(start, first), end)), int(max(min(stop, end), first))
        part_start = self.part.start + low - first
        part_stop = self.part.stop if high == end else self.part.start + high - first
        return Run(self.snapshot_id, range(low, high), self.part._replace(start=part_start, stop=part_stop))

    @property
    def end(self) -> StreamingOffset:
        return StreamingOffset(self.snapshot_id, self.positions.stop, scan_all_files=not self.part.added_only)


def number(snapshot_id: int, parts: Iterable[Part], count: Callable[[Part], int]) -> Iterator[Run]:
    """Number the files in a snapshot's manifests. `count` tells how many a part has."""
    first = 0
    for part in parts:
        if files := count(part):
            yield Run(snapshot_id, range(first, first + files), part)
        first += count(Part(part.manifest))


def clip(runs: Iterable[Run], start: float = 0, stop: float = inf) -> Iterator[Run]:
    """Keep the files of one snapshot whose positions lie in [start, stop)."""
    return (clipped for run in runs if (clipped := run.between(start, stop)).positions)


def take(
    runs: Iterable[Run], limit: ReadLimit, sizes: Callable[[Part], Iterable[tuple[int, int]]]
) -> tuple[StreamingOffset | None, bool]:
    """Return the offset after the files that one batch takes, and whether they reach the limit.

    `sizes` gives the (rows, bytes) of each file of a part. It is called only under a limit on those.
    """
    files_left, rows_left, bytes_left = limit.max_files or inf, limit.max_rows or inf, limit.max_bytes or inf
    end = None
    for whole in runs:
        run = whole.between(0, whole.positions.start + files_left)
        if limit.max_rows or limit.max_bytes:
            for position, (rows, size) in zip(run.positions, sizes(run.part), strict=False):
                rows_left, bytes_left = rows_left - max(rows, 0), bytes_left - size
                if rows_left <= 0 or bytes_left <= 0:
                    return run.between(0, position + 1).end, True
        end, files_left = run.end, files_left - len(run.positions)
        if not files_left:
            return end, True
    return end, False
