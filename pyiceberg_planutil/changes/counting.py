"""Adding up the counts of equal rows: in memory if the rows are few, and else by way of a temporary file."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches, consume

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.changes.comparison import Equality
from pyiceberg_planutil.core.files import Ints, firsts_of
from pyiceberg_planutil.io.spill import Buckets, spilling
from pyiceberg_planutil.io.threads import Job, Pace, in_order, on_this_thread
from pyiceberg_planutil.reader.batches import concatenated

T = TypeVar("T")

MEMORY_BYTES = 48 * MIB
"""How much one thread counts at a time."""

_RUNS_IN_MEMORY = 2
_BUCKETS_IN_MEMORY = 6  # Small buckets are quicker to count, but each piece of one has a fixed cost.
_FEWEST_BUCKETS, _MOST_BUCKETS = 4, 128
_DEEPEST = 4  # By then a bucket is a few huge rows.
_ROW_OVERHEAD = 32


class Counted(NamedTuple):
    """Rows, and how many times each is inserted. A deleted one counts below 0."""

    rows: pa.RecordBatch
    counts: Ints

    @classmethod
    def of(cls, rows: pa.RecordBatch, count: int) -> "Counted":
        return cls(rows, np.full(len(rows), count, np.int64))

    @classmethod
    def concatenate(cls, parts: Iterable["Counted"]) -> "Counted":
        batches, counts = zip(*parts, strict=True)
        return cls(concatenated(batches), np.concatenate(counts, dtype=np.int64))

    @property
    def size(self) -> int:
        return int(self.rows.get_total_buffer_size()) + _ROW_OVERHEAD * len(self.counts)

    def summed(self, equality: Equality) -> "Counted":
        """Keep one of each row whose counts do not add up to 0."""
        order, lengths = equality.hash_runs(self.rows)
        counts = self.counts.copy()

        # Most hashes belong to one row or to two, and two are quick to compare. Taking rows in order is quicker too.
        pair_starts = firsts_of(lengths)[lengths == 2]
        partners = np.full(len(counts), -1)
        partners[order[pair_starts]] = order[pair_starts + 1]
        one = np.flatnonzero(partners >= 0)
        other = partners[one]
        same = equality.by_row(self.rows.take(one), self.rows.take(other))
        cancel = same & (counts[one] == -counts[other])
        counts[one[cancel]] = counts[other[cancel]] = 0

        crowded, add_up = order[(lengths > 2).repeat(lengths)], same & ~cancel
        undecided = np.concatenate([crowded, one[add_up], other[add_up]])
        order, lengths = equality.runs(self.rows.take(undecided))
        self._gather(counts, undecided[order], lengths)

        kept = np.flatnonzero(counts)
        return Counted(self.rows if len(kept) == len(counts) else self.rows.take(kept), counts[kept])

    def _gather(self, counts: Ints, order: Ints, lengths: Ints) -> None:
        """Give the total of each run of equal rows to one of them: a deleted row if it is below 0, else an inserted."""
        firsts, own = firsts_of(lengths), self.counts[order]
        totals = np.add.reduceat(own, firsts)
        may_take_total = (own < 0) == (totals < 0).repeat(lengths)
        takers = np.maximum.reduceat(order * may_take_total, firsts)
        counts[order] = 0
        counts[takers[totals != 0]] = totals[totals != 0]


def summed(
    parts: Iterable[Counted], equality: Equality, expected_rows: int, depth: int = 0
) -> Generator[Counted, None, None]:
    """Sum the counts of equal rows. Too many for memory are first divided into buckets by their hashes."""
    run_bytes = MEMORY_BYTES // _RUNS_IN_MEMORY
    runs = constrained_batches(parts, run_bytes, get_len=lambda part: part.size, strict=False)
    head = list(islice(runs, _RUNS_IN_MEMORY + 1))  # `spy` would hold on to dozens of runs
    if not head:
        return
    fits_in_memory = len(head) <= _RUNS_IN_MEMORY
    bucket_count = _bucket_count(head[0], expected_rows)
    runs = chain(iter(head), runs)
    del head
    if fits_in_memory or depth == _DEEPEST:
        yield Counted.concatenate(chain.from_iterable(runs)).summed(equality)
        return
    run_all = _in_turn if depth else on_every_core
    with spilling(memory=0) as spill:
        buckets = Buckets(spill, bucket_count)
        divide = partial(_divide, buckets=buckets, equality=equality, depth=depth)
        consume(run_all(map(divide, [run]) for run in runs))
        yield from run_all(
            summed(map(_with_counts, buckets.batches(number)), equality, buckets.row_count(number), depth + 1)
            for number in range(len(buckets))
        )


def _bucket_count(sample: Sequence[Counted], expected_rows: int) -> int:
    row_bytes = sum(part.size for part in sample) / max(sum(len(part.counts) for part in sample), 1)
    count = int(expected_rows * row_bytes * _BUCKETS_IN_MEMORY / MEMORY_BYTES)
    return min(max(count, _FEWEST_BUCKETS), _MOST_BUCKETS)


def on_every_core(work: Iterable[Iterator[T]]) -> Generator[T, None, None]:
    """Yield the results of each lazy piece of work in turn, while the next ones run on other threads."""
    cores, work = pa.cpu_count(), iter(work)
    head = list(islice(work, 2))
    is_worth_threads = len(head) > 1 and cores > 1
    jobs = map(Job, chain(iter(head), work))
    del head
    if is_worth_threads:  # A job holds at most two results: most have no more.
        yield from in_order(jobs, Pace(cores, cheap_jobs=cores + 1, read_ahead=3), size_of=lambda _: 1)
    else:
        yield from on_this_thread(jobs)


def _in_turn(work: Iterable[Iterator[T]]) -> Generator[T, None, None]:
    yield from chain.from_iterable(work)


def _divide(run: Sequence[Counted], buckets: Buckets, equality: Equality, depth: int) -> None:
    """Put rows in the buckets of their hashes, with their counts as a last column."""
    counted = Counted.concatenate(run)
    if depth:  # The bucket may be full of copies of one row, which no hash divides.
        counted = counted.summed(equality)
    top_bits = (equality.hashes(counted.rows, seed=depth) >> np.uint64(48)).astype(np.uint16)
    counts = counted.counts if depth else counted.counts.astype(np.int8)  # At first all are 1 or -1.
    buckets.add(counted.rows.append_column("count", pa.array(counts)), top_bits % len(buckets))


def _with_counts(rows: pa.RecordBatch) -> Counted:
    return Counted(rows.remove_column(rows.num_columns - 1), rows.columns[-1].to_numpy())
