"""Looking at a stream from outside. Nothing here writes, so the checkpoint's consumer goes on undisturbed."""

from pyiceberg_planutil.io.directory import Directory
from pyiceberg_planutil.streaming.checkpoint import State, read_state, require_same_stream
from pyiceberg_planutil.streaming.history import Lag
from pyiceberg_planutil.streaming.runner import MicroBatchPlanner


class Observer(MicroBatchPlanner):
    """Gives the batches that a checkpoint's consumer has yet to commit. Their `commit()` does nothing."""

    def lag(self, state: State, directory: Directory) -> Lag:
        """Return what the table holds beyond the committed position of a state that was read from `directory`."""
        require_same_stream(state, self._identity, directory)
        return self._ask(lambda timeline: timeline.lag(state.committed), refresh=True)

    def _resume(self, directory: Directory) -> tuple[State, None]:
        if (state := read_state(directory)) is None:
            return self._new_state(), None
        require_same_stream(state, self._identity, directory)
        return state, None
