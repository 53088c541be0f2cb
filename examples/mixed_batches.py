"""Batches for training: of one size, mixed even if the table is sorted by label, and exactly resumable.

A worker reads 16 shards side by side, from all over the table. It takes the same number of rows from each to fill a
window, permutes the window, and cuts it into batches. This needs no framework; train_with_torch.py shows one.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pyiceberg_planutil import ScanPlan

SHARDS = 16  # for each worker
WINDOW_BATCHES = 4 * SHARDS


def mixed_batches(
    plan: ScanPlan, batch_rows: int, *, epoch: int, worker: int = 0, workers: int = 1, done: int = 0
) -> Iterator[pa.Table]:
    """Yield one worker's batches of one epoch, without the first `done`. All workers get as many, and no row twice."""
    rows_from_each = batch_rows * WINDOW_BATCHES // SHARDS
    windows_done, batches_to_drop = divmod(done, WINDOW_BATCHES)
    all_shards = SHARDS * workers
    shards = [plan.shard(index, all_shards, equal=True, seed=epoch) for index in range(worker, all_shards, workers)]
    readers = [_pieces(shard.skip(windows_done * rows_from_each), rows_from_each) for shard in shards]

    for number, pieces in enumerate(zip(*readers, strict=True), start=windows_done):
        window = pa.concat_tables(pieces)
        random = np.random.default_rng([epoch, worker, number])
        window = window.take(random.permutation(len(window)))
        for batch in range(batches_to_drop, len(window) // batch_rows):
            yield window.slice(batch * batch_rows, batch_rows)
        batches_to_drop = 0


def _pieces(shard: ScanPlan, rows: int) -> Iterator[pa.Table]:
    """Yield a shard's rows, so many at a time. The last piece may be shorter."""
    waiting = shard.schema.empty_table()
    for batch in shard.to_arrow_batch_reader():
        waiting = pa.concat_tables([waiting, pa.table(batch)])
        while len(waiting) >= rows:
            yield waiting.slice(0, rows)
            waiting = waiting.slice(rows)
    if len(waiting):
        yield waiting
