"""The files of one version of a table, in stream order."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import chain, islice, takewhile
from math import inf
from typing import NamedTuple

from cachetools import LRUCache, cached
from more_itertools import partition
from pyiceberg.table.snapshots import Operation

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.changes.planner import ChangePlanner, CommitToPlan, plan_commits
from pyiceberg_planutil.errors import PlanUtilError
from pyiceberg_planutil.io.storage import is_local
from pyiceberg_planutil.manifests.appends import WrittenManifests
from pyiceberg_planutil.manifests.finding import ManifestRange
from pyiceberg_planutil.manifests.lists import Manifest, read_manifest_list
from pyiceberg_planutil.manifests.snapshots import operation, parent_manifests
from pyiceberg_planutil.progress.positions import NOTHING_YET, StreamingOffset, StreamPosition
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import ScanPlanner
from pyiceberg_planutil.streaming.history import History, Lag, blocked_error
from pyiceberg_planutil.streaming.numbering import Numbering, Run, WholeCommit, take
from pyiceberg_planutil.streaming.offsets import NO_LIMIT, ReadLimit, Start, not_before_ms

_SNAPSHOTS_DECODED_TOGETHER = 32


class _Manifests(NamedTuple):
    data: list[Manifest]
    deletes: list[Manifest]


class Timeline:
    """Answers a stream's questions about one version of a branch. It reads manifest lists and manifests as needed."""

    def __init__(
        self,
        planner: ScanPlanner,
        planner_for: Callable[[int | None], ScanPlanner],
        branch: str,
        skipped: Container[Operation],
        carry_overs: bool,
        earlier: "Timeline | None",
    ) -> None:
        """`planner_for` gives the planner of a batch, from the schema id of its last commit.

        What an `earlier` version has read of a snapshot is kept, since a long initial load outlasts many versions.
        """
        self.planner = planner
        self._planner_for = planner_for
        self._carry_overs = carry_overs
        self._changes = isinstance(planner, ChangePlanner)
        self.table = table = planner.table
        ref = table.metadata.refs.get(branch)
        line = table.ancestry(ref.snapshot_id if ref else None)

        self._lists: LRUCache[str, _Manifests] = earlier._lists if earlier else LRUCache(maxsize=1)
        self._numberings: LRUCache[tuple[str, bool], Numbering] = earlier._numberings if earlier else LRUCache(256)

        @cached(self._lists, key=lambda index: line[index].manifest_list)
        def manifests(index: int) -> _Manifests:
            deletes, data = partition(lambda manifest: manifest.is_data, read_manifest_list(table, line[index]))
            return _Manifests(list(data), list(deletes))

        def writers_of_oldest() -> set[int]:
            return {manifest.snapshot_id for manifest in chain(*manifests(0))}

        self._manifests = manifests
        self.history = History(line, table.snapshots, skipped, self._changes, writers_of_oldest)
        self._written = WrittenManifests(table, line)
        self._decoded = range(0)

    @property
    def head(self) -> int | None:
        return self.history.line[-1].snapshot_id if self.history.line else None

    def first_position(self, start: Start) -> StreamPosition:
        line = self.history.line
        if isinstance(start, StreamingOffset):
            return self.position(start)
        if isinstance(start, datetime):
            waiting = StreamPosition(NOTHING_YET, not_before_ms=not_before_ms(start))
            index = self.history.locate(waiting)
            return self.position(StreamingOffset(line[index].snapshot_id, 0)) if index < len(line) else waiting
        if not line:
            return StreamPosition(NOTHING_YET)
        if start == "latest":
            return self._end_of(line[-1].snapshot_id)
        if start == "earliest":
            if self.history.is_read_whole(line[0]) and parent_manifests(self.table, line[0]) is None:
                return self._end_of(line[0].snapshot_id)
            return self.position(StreamingOffset(line[0].snapshot_id, 0))
        return self.position(StreamingOffset(line[-1].snapshot_id, 0, scan_all_files=True))

    def position(self, offset: StreamingOffset) -> StreamPosition:
        """Add to an offset what this version of the table knows about it."""
        if (index := self.history.indexes.get(offset.snapshot_id)) is None:
            return StreamPosition(offset)
        finished = not self._blocks(index, offset) and not self._files_after(index, offset)
        return StreamPosition(offset, finished, self.history.line[index].sequence_number or 0)

    def caught_up(self, start: StreamPosition, until: int | None) -> StreamPosition:
        """Advance past the snapshots up to `until`, which have nothing to read."""
        if until is None or until == start.offset.snapshot_id:
            return start
        if self._index(until) >= self.history.locate(start):
            return self._end_of(until)
        if start.not_before_ms is not None:  # they are all before the start time, which still holds for later ones
            return replace(self._end_of(until), not_before_ms=start.not_before_ms)
        return start

    def next_end(
        self, start: StreamPosition, limit: ReadLimit, until: int | None
    ) -> tuple[StreamPosition | None, bool]:
        """Return where the batch from `start` ends, not past snapshot `until`, and whether it reaches the limit."""
        offset = start.offset
        indexes = range(self.history.locate(start), 0 if until is None else self._index(until) + 1)
        readable = takewhile(lambda index: not self._blocks(index, offset), indexes)
        if limit == NO_LIMIT:
            end, is_full = self._end_of_last_file(list(readable), offset), False
        else:
            runs = chain.from_iterable(self._unread_runs(index, offset) for index in readable)
            end, is_full = take(runs, limit, self._sizes)
        if end is not None:
            return self.position(end), is_full
        for index in indexes:
            if self._blocks(index, offset):  # the batches before it have been handed out
                raise blocked_error(self.history.line[index])
        return None, is_full

    def plan(self, start: StreamPosition, end: StreamingOffset, started: float) -> ScanPlan:
        """Plan the files in [start, end)."""
        indexes = range(0) if start.offset == end else self._span(start, end)
        if indexes:
            self._decode_ahead(indexes[-1])
        commits: list[CommitToPlan] = []
        for index in indexes:
            is_cut = index == indexes[-1] and self._is_comparable(start.offset, end)
            stop = end.position if is_cut else inf
            if stop > 0 and self._blocks(index, start.offset):
                raise blocked_error(self.history.line[index])
            if runs := list(self._unread_runs(index, start.offset, stop)):
                commits.append(CommitToPlan(self.history.line[index], _files_of(runs) or None))
        ranges = [files for commit in commits for files in commit.inserted or ()]
        # Only an initial load has older files, and so delete files. They cannot apply to later appends.
        is_initial_load = bool(ranges) and not ranges[0].added_only
        deletes = self._manifests(indexes[0]).deletes if is_initial_load else ()
        planner = self._planner_for(self.history.line[indexes[-1]].schema_id if indexes else None)
        if self._changes:
            return plan_commits(planner, commits, deletes, end.snapshot_id, started, self._carry_overs)
        return planner.plan_manifests(ranges, deletes, end.snapshot_id, started)

    def lag(self, position: StreamPosition) -> Lag:
        index, offset = self.history.locate(position), position.offset
        if index != self.history.indexes.get(offset.snapshot_id):
            return self.history.lag_before(index)
        return self.history.lag(index, self._files_after(index, offset), is_first_load=offset.scan_all_files)

    def _end_of_last_file(self, indexes: Sequence[int], offset: StreamingOffset) -> StreamingOffset | None:
        """Return the offset after the last unread file of some snapshots. Those before that file's are not read."""
        for index in reversed(indexes):
            numbering, position = self._unread(index, offset)
            if numbering.count_from(position):
                return numbering.runs[-1].end
        return None

    def _end_of(self, snapshot_id: int) -> StreamPosition:
        """Return the position after all of a snapshot, whatever it did."""
        index = self.history.indexes[snapshot_id]
        all_files = operation(self.history.line[index]) != Operation.APPEND
        runs = self._numbering(index, all_files).runs
        return self.position(runs[-1].end if runs else StreamingOffset(snapshot_id, 0, all_files))

    def _index(self, snapshot_id: int) -> int:
        return self.history.locate(StreamPosition(StreamingOffset(snapshot_id, 0)))

    def _span(self, start: StreamPosition, end: StreamingOffset) -> range:
        first_index = self.history.locate(start)
        indexes = range(0) if end == NOTHING_YET else range(first_index, self._index(end.snapshot_id) + 1)
        counts_alike = start.offset.snapshot_id == end.snapshot_id and self._is_comparable(start.offset, end)
        if not indexes or (counts_alike and end.position < start.offset.position):
            raise ValueError(f"end must not be before start: {end} is before {start.offset}")
        return indexes

    @staticmethod
    def _is_comparable(start: StreamingOffset, end: StreamingOffset) -> bool:
        """Tell whether the end's position counts the files that a batch from `start` reads in the end's snapshot."""
        reads_all_files = start.scan_all_files and start.snapshot_id == end.snapshot_id
        return end.scan_all_files == reads_all_files

    def _blocks(self, index: int, offset: StreamingOffset) -> bool:
        """Tell whether a stream at `offset` must stop at a snapshot, because it cannot show what that did."""
        snapshot = self.history.line[index]
        is_past = snapshot.snapshot_id == offset.snapshot_id and (offset.scan_all_files or offset.position > 0)
        return self.history.is_blocked(snapshot) and not is_past

    def _unread(self, index: int, offset: StreamingOffset) -> tuple[Numbering | WholeCommit, int]:
        """Return a snapshot's files, and the position from which a stream at `offset` has yet to read them."""
        if self.history.line[index].snapshot_id != offset.snapshot_id:
            return self._numbering(index, False), 0
        return self._numbering(index, offset.scan_all_files), offset.position

    def _unread_runs(self, index: int, offset: StreamingOffset, stop: float = inf) -> Iterator[Run | WholeCommit]:
        numbering, position = self._unread(index, offset)
        return numbering.between(position, stop)

    def _files_after(self, index: int, offset: StreamingOffset) -> int:
        numbering, position = self._unread(index, offset)
        return numbering.count_from(position)

    def _numbering(self, index: int, all_files: bool) -> Numbering | WholeCommit:
        snapshot = self.history.line[index]
        if not all_files and self.history.is_read_whole(snapshot):
            return WholeCommit.of(snapshot)
        if (key := (snapshot.manifest_list, all_files)) not in self._numberings:
            manifests: Iterable[Manifest] = ()
            if all_files:
                manifests = self._manifests(index).data
            elif operation(snapshot) == Operation.APPEND:
                manifests = self._written.by(snapshot)
            ranges = (ManifestRange(manifest, added_only=not all_files) for manifest in manifests)
            self._numberings[key] = Numbering(snapshot.snapshot_id, ranges, self._count)
        return self._numberings[key]

    def _count(self, files: ManifestRange) -> int:
        if files.files is not None:
            return files.files
        [entries] = self.planner.finder.entries(self.table, [files])  # format v1 need not record the count
        return len(entries)

    def _sizes(self, files: ManifestRange) -> Iterator[tuple[int, int]]:
        self._decode_ahead(self.history.indexes.get(files.manifest.snapshot_id, 0))
        [entries] = self.planner.finder.entries(self.table, [files])
        for start in range(0, len(entries), 256):  # a limit is often reached long before the manifest ends
            some = entries.slice(start, 256)
            yield from zip(some["record_count"].to_pylist(), some["file_size_in_bytes"].to_pylist(), strict=True)

    def _decode_ahead(self, index: int) -> None:
        """Decode the small local manifests of the next snapshots in one call, which costs little more than one."""
        if index in self._decoded or not is_local(self.table.metadata.location):
            return
        self._decoded = range(index, min(index + _SNAPSHOTS_DECODED_TOGETHER, len(self.history.line)))
        with suppress(PlanUtilError):  # a fault is for the batch that needs the file to report
            ranges = (files for later in self._decoded for files in _files_of(self._numbering(later, False).runs))
            small = (files for files in ranges if files.manifest.length < MIB // _SNAPSHOTS_DECODED_TOGETHER)
            self.planner.finder.entries(self.table, list(islice(small, _SNAPSHOTS_DECODED_TOGETHER)))


def _files_of(runs: Iterable[Run | WholeCommit]) -> list[ManifestRange]:
    return [run.files for run in runs if isinstance(run, Run)]
