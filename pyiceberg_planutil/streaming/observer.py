"""Looking at a stream from outside. Nothing here writes, so the checkpoint's consumer goes on undisturbed."""

from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH

from pyiceberg_planutil.errors import HistoryError
from pyiceberg_planutil.io.directory import Directory
from pyiceberg_planutil.progress.positions import StreamPosition
from pyiceberg_planutil.progress.record import Source
from pyiceberg_planutil.streaming.checkpoint import State, read_state, require_same_stream
from pyiceberg_planutil.streaming.history import Lag
from pyiceberg_planutil.streaming.runner import MicroBatchPlanner


class Observer(MicroBatchPlanner):
    """Gives the batches that a checkpoint's consumer has yet to commit. Their `commit()` does nothing."""

    def lag(self, position: StreamPosition) -> Lag:
        return self._offsets.ask(lambda timeline: timeline.lag(position), refresh=True)

    def _resume(self, directory: Directory) -> tuple[State, None]:
        return read_state(directory, self._offsets.source) or self._new_state(), None


def lag_of(table: Table, state: State, label: str) -> Lag:
    """Return what a table holds beyond the committed position of the checkpoint with some label."""
    require_same_stream(state, Source(str(table.metadata.table_uuid), state.branch, state.changes), label)
    if state.branch != MAIN_BRANCH and state.branch not in table.refs():
        raise HistoryError(f"The stream follows the branch {state.branch!r}, which the table no longer has.")
    return Observer(table, branch=state.branch, changes=state.changes).lag(state.committed)
