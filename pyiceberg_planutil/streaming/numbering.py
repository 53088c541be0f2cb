"""Offset arithmetic. Nothing here does I/O.

A snapshot's files are numbered as Spark numbers them: manifest by manifest, each starting at the sum of the added
and existing files of those before it. Only added files take a number, so the numbers can have gaps. In a
stream of changes, a commit that is no plain append has just the position 0.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from math import inf
from typing import NamedTuple

from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.manifests.finding import ManifestRange
from pyiceberg_planutil.manifests.lists import summary_count
from pyiceberg_planutil.progress.positions import StreamingOffset
from pyiceberg_planutil.streaming.offsets import ReadLimit


class Run(NamedTuple):
    """Consecutively numbered files of one manifest."""

    snapshot_id: int
    positions: range
    files: ManifestRange

    def between(self, start: float, stop: float) -> "Run":
        """Keep the files whose positions lie in [start, stop)."""
        first, end = self.positions.start, self.positions.stop
        low = int(min(max(start, first), end))
        high = int(min(max(stop, first), end))
        shift = self.files.start - first
        files_stop = self.files.stop if high == end else high + shift
        files = self.files._replace(start=low + shift, stop=files_stop)
        return Run(self.snapshot_id, range(low, high), files)

    @property
    def end(self) -> StreamingOffset:
        return StreamingOffset(self.snapshot_id, self.positions.stop, scan_all_files=not self.files.added_only)


class Numbering:
    """The positions of one snapshot's files."""

    def __init__(
        self, snapshot_id: int, ranges: Iterable[ManifestRange], count: Callable[[ManifestRange], int]
    ) -> None:
        """`count` tells how many files a range has."""
        self.runs: list[Run] = []
        first = 0
        for files in ranges:
            if numbered := count(files):
                self.runs.append(Run(snapshot_id, range(first, first + numbered), files))
            first += count(ManifestRange(files.manifest))
        self._ends = [run.positions.stop for run in self.runs]
        self._totals = list(accumulate(len(run.positions) for run in self.runs))

    def between(self, start: int, stop: float = inf) -> Iterator[Run]:
        """Yield the files whose positions lie in [start, stop)."""
        for at in range(bisect_right(self._ends, start), len(self.runs)):
            if not (run := self.runs[at].between(start, stop)).positions:
                return
            yield run

    def count_from(self, start: int) -> int:
        """Return how many files have this position or a later one."""
        if (at := bisect_right(self._ends, start)) == len(self.runs):
            return 0
        in_later_runs = self._totals[-1] - self._totals[at]
        return len(self.runs[at].between(start, inf).positions) + in_later_runs


class WholeCommit(NamedTuple):
    """A commit that cannot be cut, with the counts in its summary. It serves as a `Numbering` of one position."""

    end: StreamingOffset
    files: int
    rows: int
    size_bytes: int

    @classmethod
    def of(cls, snapshot: Snapshot) -> "WholeCommit":
        def total(*names: str) -> int:
            return sum(summary_count(snapshot, name) or 0 for name in names)

        return cls(
            StreamingOffset(snapshot.snapshot_id, 1),
            files=max(total("added-data-files", "deleted-data-files", "added-delete-files"), 1),
            rows=total("added-records", "deleted-records", "added-position-deletes", "added-equality-deletes"),
            size_bytes=total("added-files-size", "removed-files-size"),
        )

    @property
    def runs(self) -> list["WholeCommit"]:
        return [self]

    def between(self, start: int, stop: float = inf) -> Iterator["WholeCommit"]:
        return iter(self.runs if start == 0 and stop > 0 else ())

    def count_from(self, start: int) -> int:
        return self.files if start == 0 else 0


def take(
    runs: Iterable[Run | WholeCommit], limit: ReadLimit, sizes: Callable[[ManifestRange], Iterable[tuple[int, int]]]
) -> tuple[StreamingOffset | None, bool]:
    """Return the offset after the files that one batch takes, and whether they reach the limit.

    `sizes` gives the (rows, bytes) of each file of a range. It is called only under a limit on those.
    """
    files_left, rows_left, bytes_left = limit.max_files or inf, limit.max_rows or inf, limit.max_bytes or inf
    end = None
    for whole in runs:
        if isinstance(whole, WholeCommit):
            if end and whole.files > files_left:  # It gets a batch of its own.
                return end, True
            end, files_left = whole.end, files_left - whole.files
            rows_left, bytes_left = rows_left - whole.rows, bytes_left - whole.size_bytes
            if min(files_left, rows_left, bytes_left) <= 0:
                return end, True
            continue
        run = whole.between(0, whole.positions.start + files_left)
        if limit.max_rows or limit.max_bytes:
            for position, (rows, size) in zip(run.positions, sizes(run.files), strict=False):
                rows_left, bytes_left = rows_left - max(rows, 0), bytes_left - size
                if rows_left <= 0 or bytes_left <= 0:
                    return run.between(0, position + 1).end, True
        end, files_left = run.end, files_left - len(run.positions)
        if not files_left:
            return end, True
    return end, False
