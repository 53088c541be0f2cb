"""Sharing the reading of some splits among threads."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

import pyarrow as pa
from more_itertools import chunked, constrained_batches, flatten, split_when, spy

from pyiceberg_planutil.arguments import KIB, MIB
from pyiceberg_planutil.core.files import usable_offsets
from pyiceberg_planutil.core.tasks import PIECE_BYTES, FileSplit, piece_starts
from pyiceberg_planutil.io.storage import REMOTE_THREADS, is_local, threads_for
from pyiceberg_planutil.io.threads import Job, Pace, in_order, map_in_order, on_this_thread

# A thread's job is a piece of a large file, or a run of small local files.
_FILES_IN_A_JOB = 64
_JOBS_A_CORE = 4
_MOST_PIECES = 1024  # of a split whose file has no offsets
_TINY = 256 * KIB  # not worth a thread
# How much decoded data a job may hold for a consumer that is not ready, and how much all jobs may fetch.
READ_AHEAD = 64 * MIB
_FETCH_BUDGET = 128 * MIB
_FEWEST_SCREENED = 3

Screen: TypeAlias = Callable[[Sequence[FileSplit]], Sequence[FileSplit]]
"""Given adjacent splits of one file, it returns those that may hold a match."""


def scheduled(
    read_run: Callable[[Sequence[FileSplit]], Iterator[pa.RecordBatch]],
    splits: Iterable[FileSplit],
    limit: int | None,
    read_ahead: float,
    most_cores: int | None = None,
    screen: Screen | None = None,
) -> Generator[pa.RecordBatch, None, None]:
    """Yield the splits' first `limit` rows in order, having `read_run` read a run of splits at a time."""
    cores = min(pa.cpu_count(), most_cores or pa.cpu_count())
    jobs_wanted = _JOBS_A_CORE * cores
    first_pieces, all_pieces = spy(flatten(map(_cut, splits)), jobs_wanted * _FILES_IN_A_JOB)
    if not first_pieces or limit == 0:
        return
    local = is_local(first_pieces[0].path)
    is_worth_cores = cores > 1 and limit is None and total_length(first_pieces) > _TINY
    threaded = is_worth_cores or not local
    if not local or limit is not None:
        most_files = 1
    elif threaded:
        most_files = max(len(first_pieces) // jobs_wanted, 1)
    else:
        most_files = _FILES_IN_A_JOB
    with closing(_screened(all_pieces, screen, threads_for(first_pieces[0].path))) as pieces:
        runs = constrained_batches(pieces, PIECE_BYTES, most_files, get_len=lambda piece: piece.length, strict=False)
        first_jobs, jobs = spy((Job(read_run(run), cost=total_length(run)) for run in runs), 2 if threaded else 0)
        if len(first_jobs) > 1:
            batches = in_order(jobs, _pace(cores, local, read_ahead), size_of=pa.RecordBatch.get_total_buffer_size)
        else:
            batches = on_this_thread(jobs)
        with closing(batches):
            yield from batches if limit is None else first_rows(batches, limit)


def _screened(pieces: Iterable[FileSplit], screen: Screen | None, threads: int) -> Generator[FileSplit, None, None]:
    """Leave out the pieces of large files that hold no match. That opens a file once, and not once for each piece."""
    if screen is None:
        yield from pieces
        return
    for runs in chunked(split_when(pieces, _are_apart), _FILES_IN_A_JOB):
        screened = map_in_order(screen, filter(_is_worth_screening, runs), threads)
        for run in runs:
            yield from next(screened) if _is_worth_screening(run) else run


def _are_apart(one: FileSplit, following: FileSplit) -> bool:
    return one.path != following.path or one.start + one.length != following.start


def _is_worth_screening(pieces: Sequence[FileSplit]) -> bool:
    return len(pieces) >= _FEWEST_SCREENED and total_length(pieces) >= 2 * PIECE_BYTES


def _pace(cores: int, local: bool, read_ahead: float) -> Pace:
    """Keep a job queued for each thread. Use many more threads than cores only where they wait for the network."""
    pace = Pace(threads=cores + cores // 4, read_ahead=read_ahead)
    if local:
        return replace(pace, cheap_jobs=2 * cores, budget=PIECE_BYTES)
    return replace(pace, cheap_jobs=REMOTE_THREADS, cheap_threads=REMOTE_THREADS, budget=_FETCH_BUDGET)


def total_length(pieces: Iterable[FileSplit]) -> int:
    return sum(piece.length for piece in pieces)


def _cut(split: FileSplit) -> list[FileSplit]:
    """Cut a large split into pieces of about `PIECE_BYTES`, at the file's offsets if it has some."""
    if split.length < 2 * PIECE_BYTES:
        return [split]
    task, start, end = split.task, split.start, split.start + split.length
    even_step = max(PIECE_BYTES, split.length // _MOST_PIECES)
    offsets = usable_offsets(task.file) or range(start, end, even_step)
    bounds = [start, *piece_starts(offsets, start, end), end]
    return [FileSplit(task, low, high - low) for low, high in pairwise(bounds)]


def first_rows(batches: Iterable[pa.RecordBatch], limit: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch.slice(0, min(limit, len(batch)))
        limit -= len(batch)
        if limit <= 0:
            return
