"""Write a partitioned log, such as a Kafka topic, exactly once. The table stores the consumer's offsets."""

import json
import os
import signal
from multiprocessing import get_context

import pyarrow as pa
from pyiceberg.catalog import load_catalog
from shop import shop

from pyiceberg_planutil import CheckpointError, SourceBatch, append_once

LOG = {str(partition): list(range(partition, 300, 3)) for partition in range(3)}


def consume(catalog_properties: dict[str, str], poll_size: int, dies_at: int | None = None) -> None:
    table = load_catalog("example", **catalog_properties).load_table("shop.events")
    while True:
        last = SourceBatch.last(table, "events")
        offsets = json.loads(last.state) if last else dict.fromkeys(LOG, 0)
        polled = {partition: LOG[partition][offset : offset + poll_size] for partition, offset in offsets.items()}
        if not any(polled.values()):
            return
        ends = {partition: offsets[partition] + len(events) for partition, events in polled.items()}
        batch = SourceBatch("events", last.batch_id + 1 if last else 0, state=json.dumps(ends))
        try:
            append_once(table, batch, pa.table({"event": [event for events in polled.values() for event in events]}))
        except CheckpointError:  # Another consumer has written this batch, so seek again.
            continue
        if batch.batch_id == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    with shop() as catalog:
        table = catalog.create_table("shop.events", pa.schema({"event": pa.int64()}))
        killed = get_context("spawn").Process(target=consume, args=(catalog.properties, 10, 1))
        killed.start()
        killed.join()

        rival = get_context("spawn").Process(target=consume, args=(catalog.properties, 7))
        rival.start()
        consume(catalog.properties, 2)
        rival.join()

        events = table.refresh().scan().to_arrow()["event"].to_pylist()
        print(len(events), "events, each once:", sorted(events) == list(range(300)))
