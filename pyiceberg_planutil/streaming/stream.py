"""One pass over a table's batches: planning them, pacing them and recording them."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import NamedTuple

from pyiceberg_planutil.scan.planner import Planner
from pyiceberg_planutil.streaming.batch import MicroBatch
from pyiceberg_planutil.streaming.checkpoint import Checkpoint
from pyiceberg_planutil.streaming.following import Follower
from pyiceberg_planutil.streaming.offsets import Place, ReadLimit
from pyiceberg_planutil.streaming.pacing import Latch, Prefetcher, Trigger
from pyiceberg_planutil.streaming.state import Range, State
from pyiceberg_planutil.streaming.timeline import Timeline


class Step(NamedTuple):
    """What one trigger finds. With no batch, the range passes over snapshots that have nothing to read."""

    range: Range
    batch: MicroBatch | None
    is_full: bool = False

    @property
    def files(self) -> int:
        return self.batch.files if self.batch else 0


@dataclass(eq=False)
class Stream:
    follower: Follower
    planner: Planner
    limit: ReadLimit
    every: float | None
    initial: State
    checkpoint: Checkpoint | None
    until: int | None
    """The snapshot at which to stop if there is no `every`."""
    _prefetcher: Prefetcher[Step] | None = field(default=None, init=False)

    def batches(self, closed: Latch, prefetch: bool) -> Generator[MicroBatch, None, None]:
        trigger, steps, idle = Trigger(self.every or 0, closed), self._steps(), False
        ahead = self._prefetcher = Prefetcher(self._steps, lambda step: step.files) if prefetch else None
        try:
            while trigger.wait(idle):
                try:
                    step = ahead.take() if ahead else next(steps, None)
                except Exception:
                    if closed.is_set:  # closing cuts retries short
                        return
                    raise
                if step is None or closed.is_set:
                    return
                idle = step.batch is None and self.every is not None
                if step.batch:
                    if self.checkpoint:
                        self.checkpoint.begin(step.batch.batch_id, step.range)
                    yield step.batch
                elif self.checkpoint:
                    self.checkpoint.skip_to(step.range.end)
        finally:
            self.stop_prefetching()

    def stop_prefetching(self) -> None:
        if self._prefetcher:
            self._prefetcher.close()

    def _steps(self, hold: Callable[[], None] | None = None) -> Iterator[Step]:
        """Yield a step for each trigger: the uncommitted batches again, and then new ones."""
        place, batch_id, polling = self.initial.committed, self.initial.next_batch_id, self.every is not None
        for pending in self.initial.pending:
            yield self.follower.ask(partial(self._plan, batch_id, pending, perf_counter()), refresh=False)
            place, batch_id = pending.end, batch_id + 1
        while True:
            step = self._step(batch_id, place, refreshed := self.follower.is_due(eagerly=polling))
            # A full batch is the same whenever it is planned. Any other must take in all that has arrived by the time
            # it is asked for; planning it early has still put most of its manifests at hand.
            if polling and not step.is_full and (hold or not refreshed):
                if hold:
                    hold()
                step = self._step(batch_id, place, refresh=True)
            yield step
            if not step.batch and not polling:
                return
            place, batch_id = step.range.end, batch_id + bool(step.batch)

    def _step(self, batch_id: int, start: Place, refresh: bool) -> Step:
        started = perf_counter()

        def step(timeline: Timeline) -> Step:
            until = self.until if self.every is None else timeline.head
            end, is_full = timeline.next_end(start, self.limit, until)
            if end is None:
                return Step(Range(start, timeline.caught_up(start, until)), None)
            return self._plan(batch_id, Range(start, end), started, timeline)._replace(is_full=is_full)

        return self.follower.ask(step, refresh)

    def _plan(self, batch_id: int, planned: Range, started: float, timeline: Timeline) -> Step:
        start, end = planned.start.offset, planned.end.offset
        found = timeline.find(planned.start, end)
        batch = MicroBatch(
            batch_id,
            start,
            end,
            self.planner.plan(found, end.snapshot_id, started),
            files=len(found.files),
            rows=sum(file.rows for file in found.files),
            size_bytes=sum(file.size for file in found.files),
            behind=timeline.lag(end),
            planning_seconds=perf_counter() - started,
            _commit=self.checkpoint.commit if self.checkpoint else None,
        )
        return Step(planned, batch)
