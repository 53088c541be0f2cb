"""A running word count, on a 5-second trigger, over a table that another thread appends to.

Usage: python examples/word_count.py [SECONDS BETWEEN BATCHES]
"""

import random
import sys
from collections import Counter
from itertools import islice
from tempfile import TemporaryDirectory
from threading import Event, Thread

import pyarrow as pa
from pyiceberg.catalog import load_catalog
from pyiceberg.table import Table

from pyiceberg_planutil import MicroBatchPlanner

WORDS = ["ice", "berg", "split", "task", "batch", "stream"]


def keep_appending(table: Table, pause: float, done: Event) -> None:
    rng = random.Random(0)
    while not done.wait(pause):
        table.append(pa.table({"line": [" ".join(rng.choices(WORDS, k=8)) for _ in range(100)]}))


def main(every: float) -> None:
    with TemporaryDirectory() as folder:
        catalog = load_catalog("example", type="sql", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder)
        catalog.create_namespace("db")
        table = catalog.create_table("db.lines", pa.schema({"line": pa.string()}))
        done = Event()
        writer = Thread(target=keep_appending, args=(catalog.load_table("db.lines"), every / 5, done))
        writer.start()

        counts: Counter[str] = Counter()
        try:
            with MicroBatchPlanner(table, prefetch=True) as planner:
                for batch in islice(planner.batches(every=every), 4):
                    counts.update(" ".join(batch.plan.to_arrow()["line"].to_pylist()).split())
                    print(f"batch {batch.batch_id}: {batch.rows} new lines, top words {counts.most_common(3)}")
        finally:
            done.set()
            writer.join()


if __name__ == "__main__":
    main(every=float(sys.argv[1]) if len(sys.argv) > 1 else 5.0)
