"""Every appended row arrives exactly once, or a named error does."""

import multiprocessing
import os
import random
import signal
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pyiceberg_planutil import HistoryError, MicroBatchPlanner, ReadLimit
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.streaming import append, expire, ids

limits = st.builds(ReadLimit, *[st.none() | st.integers(1, top) for top in (3, 4, 2000)])


class Stream(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = TemporaryDirectory()
        self.catalog = sqlite_catalog(Path(self.folder.name))
        self.writer = TableWriter.create(self.catalog, schema_of(id="long"))
        self.numbers = count()
        self.contents = {}  # the ids in each file, by path
        self.appended = {}  # the ids that each snapshot appended
        self.sink = {}  # the ids of each batch
        self.read_to = None  # the snapshot at which the last whole pass ended
        self.may_have_gap = False

    def write(self, numbers):
        file = self.writer.data_file({"id": numbers})
        self.contents[file.file_path] = numbers
        return file

    def consume(self, limit, most=None, commit_last=True, prefetch=False):
        with MicroBatchPlanner(self.writer.table, start="earliest", skip_deletes=True, prefetch=prefetch) as planner:
            batches = planner.batches(limit, checkpoint=Path(self.folder.name, "checkpoint"))
            try:
                for number, batch in enumerate(islice(batches, most), 1):
                    assert self.sink.setdefault(batch.batch_id, ids(batch.plan)) == ids(batch.plan)
                    if commit_last or number != most:
                        batch.commit()
            except HistoryError:
                if not self.may_have_gap:
                    raise
                return False
        return True

    @initialize()
    def start(self):
        self.consume(ReadLimit())

    @rule(sizes=st.lists(st.integers(1, 3), max_size=4), manifests=st.integers(0, 3), rng=st.randoms())
    def append(self, sizes, manifests, rng):
        new = [self.write(list(islice(self.numbers, size))) for size in sizes]
        mixed = new + [file for file in self.writer.live_files() if rng.random() < 0.5]
        rng.shuffle(mixed)
        layout = [part for first in range(manifests) if (part := mixed[first::manifests])] if manifests else None
        snapshot = self.writer.append(*new, manifests=layout)
        self.appended[snapshot.snapshot_id] = [number for file in new for number in self.contents[file.file_path]]

    @precondition(lambda self: self.writer.live_files())
    @rule(delete=st.booleans())
    def compact_or_delete(self, delete):
        old = self.writer.live_files()[:2]
        new = [] if delete else [self.write([number for file in old for number in self.contents[file.file_path]])]
        self.writer.commit("delete" if delete else "replace", new, old)

    @precondition(lambda self: len(self.writer.table.snapshots()) > 1)
    @rule(keep_links=st.booleans())
    def expire_the_oldest(self, keep_links):
        oldest = self.writer.table.snapshots()[0]
        unread = self.read_to is None or oldest.sequence_number > self.read_to.sequence_number
        self.may_have_gap |= unread or (not keep_links and oldest.snapshot_id == self.read_to.snapshot_id)
        expire(self.writer, oldest, keep_links=keep_links)

    @rule(limit=limits, most=st.integers(1, 3), commit_last=st.booleans(), prefetch=st.booleans())
    def read_a_little_and_crash(self, limit, most, commit_last, prefetch):
        self.consume(limit, most, commit_last, prefetch)

    @rule(limit=limits)
    def catch_up(self, limit):
        if self.consume(limit):
            assert self.delivered() == sorted(number for numbers in self.appended.values() for number in numbers)
            self.read_to = self.writer.table.current_snapshot()

    def delivered(self):
        return sorted(number for numbers in self.sink.values() for number in numbers)

    @invariant()
    def no_row_is_repeated(self):
        assert len(self.delivered()) == len(set(self.delivered()))
        assert list(self.sink) == list(range(len(self.sink)))

    def teardown(self):
        self.catch_up(ReadLimit())
        self.catalog.close()
        self.folder.cleanup()


TestStream = Stream.TestCase
TestStream.settings = settings(max_examples=30, stateful_step_count=20)


def consume_until_killed(folder, calls):
    """Copy batches to files, and die just before or after one of the calls that make something durable."""
    countdown = count(calls, -1)

    def fatal(function):
        def call(*arguments):
            die_if_due()
            function(*arguments)
            die_if_due()

        return call

    def die_if_due():
        if next(countdown) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync, Path.replace = fatal(os.fsync), fatal(Path.replace)
    with MicroBatchPlanner(sqlite_catalog(folder).load_table("db.t"), prefetch=calls % 2 == 0) as planner:
        for batch in planner.batches(ReadLimit(max_files=1 + calls % 3), checkpoint=folder / "checkpoint"):
            (folder / "part").write_text(" ".join(map(str, ids(batch.plan))))
            (folder / "part").replace(folder / f"{batch.batch_id}.out")
            batch.commit()


@pytest.fixture
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    return context


def test_a_consumer_killed_at_many_points_delivers_each_row_once(create, tmp_path, processes):
    writer, numbers, exits = create(schema_of(id="long"), name="t"), count(), []
    for calls in [*range(18), *random.Random(1).sample(range(18, 60), 18), -1]:
        consumer = processes.Process(target=consume_until_killed, args=(tmp_path, calls))
        consumer.start()
        if calls >= 0:
            append(writer, *islice(numbers, 4))
        consumer.join()
        exits.append(consumer.exitcode)
    delivered = sorted(int(number) for path in tmp_path.glob("*.out") for number in path.read_text().split())
    assert delivered == list(range(next(numbers)))
    assert set(exits) == {0, -signal.SIGKILL}
    assert exits.count(-signal.SIGKILL) > 25


def wait_for_ctrl_c(folder, prefetch, waiting):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for _ in MicroBatchPlanner(sqlite_catalog(folder).load_table("db.t"), prefetch=prefetch).batches(every=3600):
            waiting.set()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


@pytest.mark.parametrize("prefetch", [False, True])
def test_ctrl_c_ends_a_long_wait(create, tmp_path, processes, prefetch):
    append(create(schema_of(id="long"), name="t"), 1)
    waiting = processes.Event()
    consumer = processes.Process(target=wait_for_ctrl_c, args=(tmp_path, prefetch, waiting))
    consumer.start()
    waiting.wait()
    os.kill(consumer.pid, signal.SIGINT)
    consumer.join()
    assert consumer.exitcode == 130
