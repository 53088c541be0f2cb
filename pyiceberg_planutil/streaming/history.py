"""A branch's line of snapshots, and where a stream stands in it. Nothing here does I/O."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from time import time

from pyiceberg.table.snapshots import Operation, Snapshot

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.errors import HistoryError, Message, argument
from pyiceberg_planutil.manifests.lists import summary_count
from pyiceberg_planutil.manifests.snapshots import has_expired_past, is_plain_append, operation, parent_id
from pyiceberg_planutil.progress.positions import NOTHING_YET, StreamingOffset, StreamPosition
from pyiceberg_planutil.streaming.numbering import WholeCommit

_HOW_TO_RESTART = (
    "Start again with a new checkpoint: "
    + argument("start", "snapshot")
    + " gives all current rows again, so empty any copy first; "
    + argument("start", "latest")
    + " gives only later commits. Batch ids then restart at 0, under a new stream_id."
)
_OPTIONS = {
    Operation.DELETE: ("skip_deletes", "a copy keeps the deleted rows, and has them twice if they are appended again"),
    Operation.OVERWRITE: (
        "skip_overwrites",
        "a copy keeps the rows that they remove, loses those that they add, and has both versions of a row that is"
        " appended again, as by an upsert",
    ),
}


@dataclass(frozen=True)
class Lag:
    """What a table held beyond a batch when the batch was planned."""

    snapshots: int
    """The snapshots after the one in which the batch ends."""
    files: int
    """The files still to read, as far as the snapshots' summaries count them."""
    seconds: float
    """From the commit in which the batch ends to the newest. To now, if files are left in that or in a first load."""


class History:
    """The unexpired ancestors of a branch's head, oldest first. Only their parent links order them."""

    def __init__(
        self,
        line: Sequence[Snapshot],
        kept: Mapping[int, Snapshot],
        skipped: Container[Operation],
        changes: bool,
        writers: Callable[[], Container[int]],
    ) -> None:
        """`writers` gives the ids of the snapshots that wrote the oldest snapshot's manifests."""
        self.line = line
        self.indexes = {snapshot.snapshot_id: index for index, snapshot in enumerate(line)}
        self._kept = kept
        self._skipped = skipped
        self._changes = changes
        self._writers = writers
        self._is_whole: dict[int, bool] = {}

    def locate(self, position: StreamPosition) -> int:
        """Return the index of the first snapshot that can hold files after a position."""
        if position.offset == NOTHING_YET or position.not_before_ms is not None:
            return self._first_since(position)
        snapshot_id = position.offset.snapshot_id
        if snapshot_id in self.indexes:
            return self.indexes[snapshot_id]
        kept = self._kept.get(snapshot_id)
        if kept is None and self._oldest_follows(position):
            return 0
        if kept is None:
            raise _gap_error(f"Snapshot {snapshot_id} has expired, or was never in this version of the table.")
        if self.line and self._has_expired_past and kept.timestamp_ms < self.line[0].timestamp_ms:
            raise _gap_error(f"The snapshots after {snapshot_id} have expired.")
        raise HistoryError(
            f"Snapshot {snapshot_id} is not an ancestor of the branch's head: there was a rollback, or it is on another"
            f" branch. Rows that the stream delivered may no longer be in the table. " + _HOW_TO_RESTART
        )

    def is_blocked(self, snapshot: Snapshot) -> bool:
        """Tell whether a snapshot changes rows in a way that a stream of appends cannot show."""
        kind = operation(snapshot)
        return not self._changes and kind in _OPTIONS and kind not in self._skipped

    def is_read_whole(self, snapshot: Snapshot) -> bool:
        """Tell whether a snapshot has changes that no limit may cut."""
        if not self._changes:
            return False
        if (key := snapshot.snapshot_id) not in self._is_whole:  # a summary is slow to read
            self._is_whole[key] = operation(snapshot) != Operation.REPLACE and not is_plain_append(snapshot)
        return self._is_whole[key]

    def lag(self, index: int, files_left_in_it: int, is_first_load: bool) -> Lag:
        """Return what is left for a stream that stands in a snapshot."""
        files = files_left_in_it + self._totals[-1] - self._totals[index]
        committed_ms = self.line[index].timestamp_ms
        behind_ms = max(self.line[-1].timestamp_ms - committed_ms, 0)
        if files and (behind_ms == 0 or (is_first_load and files_left_in_it)):
            behind_ms = max(behind_ms, round(time() * 1000) - committed_ms, 1)  # the writer's clock may be ahead
        return Lag(snapshots=len(self.line) - 1 - index, files=files, seconds=behind_ms / 1000)

    def lag_before(self, index: int) -> Lag:
        """Return what is left for a stream that has yet to begin a snapshot, which may be one that is yet to come."""
        if index == len(self.line):
            return Lag(snapshots=0, files=0, seconds=0.0)
        within = self.lag(index, self._files_to_read(self.line[index]), is_first_load=False)
        return replace(within, snapshots=within.snapshots + 1)

    @cached_property
    def _totals(self) -> list[int]:
        return list(accumulate(map(self._files_to_read, self.line)))

    def _files_to_read(self, snapshot: Snapshot) -> int:
        if self.is_read_whole(snapshot):
            return WholeCommit.of(snapshot).files
        if operation(snapshot) != Operation.APPEND:
            return 0
        return summary_count(snapshot, "added-data-files") or 0

    def _first_since(self, position: StreamPosition) -> int:
        """Return the index of the first snapshot that is not before the position's start time, if it has one."""
        time_ms = position.not_before_ms
        reached = (index for index, s in enumerate(self.line) if time_ms is None or s.timestamp_ms >= time_ms)
        index = next(reached, len(self.line))
        may_have_missed = index == 0 and self.line and self._has_expired_past and self.line[0].timestamp_ms != time_ms
        if may_have_missed and not self._oldest_follows(position):
            raise HistoryError(
                f"The snapshots before {self.line[0].snapshot_id} have expired, and some may be after the stream's"
                " start. " + _HOW_TO_RESTART + " " + argument("start", "earliest") + " reads the commits that are left."
            )
        return index

    def _oldest_follows(self, position: StreamPosition) -> bool:
        """Tell whether a stream has finished the parent of the oldest snapshot."""
        if not position.finished or not self.line:
            return False
        oldest, snapshot_id = self.line[0], position.offset.snapshot_id
        if parent_id(oldest) is not None:
            return parent_id(oldest) == snapshot_id
        # pyiceberg's expiry erases the link. It is proven if no commit lies between, and one builds on the other.
        is_next = position.sequence_number > 0 and oldest.sequence_number == position.sequence_number + 1
        return is_next and snapshot_id in self._writers()

    @cached_property
    def _has_expired_past(self) -> bool:
        return has_expired_past(self.line[0], self._kept)


def _gap_error(cause: str) -> HistoryError:
    return HistoryError(f"{cause} The stream may have missed rows. " + _HOW_TO_RESTART)


def blocked_error(snapshot: Snapshot) -> HistoryError:
    kind = operation(snapshot)
    option, harm = _OPTIONS[kind]
    offset = StreamingOffset(snapshot.snapshot_id, 0).to_json()
    return HistoryError(
        f"Snapshot {snapshot.snapshot_id} is of type {kind.value}, which a stream of appends cannot show. To follow"
        " every change from that snapshot on, pass "
        + argument("changes", True)
        + " and "
        + Message(f"start='{offset}'", f"--start '{offset}'")
        + ", with a new checkpoint. "
        + argument(option, True)
        + f" passes over such snapshots instead, and then {harm}."
    )
