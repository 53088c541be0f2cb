"""One micro-batch."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.streaming.history import Lag
from pyiceberg_planutil.streaming.offsets import StreamingOffset


@dataclass(frozen=True)
class MicroBatch:
    """The files in [start, end), planned. Until it is committed, a restart gives the same id and range again."""

    batch_id: int
    start: StreamingOffset
    end: StreamingOffset
    plan: ScanPlan = field(compare=False, repr=False)
    files: int
    """The files that the plan reads. `rows` and `size_bytes` are theirs, before the filter and deletes."""
    rows: int
    size_bytes: int
    planning_seconds: float = field(compare=False, repr=False)
    behind: Lag = field(compare=False, repr=False)
    _commit: Callable[[int], None] | None = field(compare=False, repr=False)

    def commit(self) -> None:
        """Mark the batch as done, once its output is safe. Without a checkpoint this does nothing."""
        if self._commit:
            self._commit(self.batch_id)
