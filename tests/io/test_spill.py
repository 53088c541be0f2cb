"""A spill gives back what it was given, and holds no more memory than it may."""

import pyarrow as pa

from pyiceberg_planutil.io import spill
from pyiceberg_planutil.io.spill import spilling


def test_batches_come_back_from_memory_and_from_the_file_plain_or_compressed(monkeypatch):
    monkeypatch.setattr(spill, "_UNCOMPRESSED_BYTES", 2000)
    batches = [pa.record_batch({"n": range(first, first + 100)})[first:] for first in range(8)]
    with spilling(memory=1600) as kept:
        assert list(map(kept.add, batches)) == list(range(8))
        assert list(kept) == batches
        assert [kept.pop(number) for number in (7, 0, 3)] == [batches[7], batches[0], batches[3]]


def test_small_slices_do_not_keep_large_batches_alive():
    before = pa.total_allocated_bytes()
    with spilling(memory=1000) as kept:
        for _ in range(50):
            rows = pa.record_batch({"n": pa.arange(0, 100_000)})
            kept.add(rows[1:])
            kept.add(rows[:1])
        assert pa.total_allocated_bytes() - before < 10 * rows.nbytes
