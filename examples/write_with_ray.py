"""Copy a stream exactly once on Ray. Workers read and write the rows, and only `DataFile`s reach the driver."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
from pyiceberg.manifest import DataFile
from shop import shop

from pyiceberg_planutil import CombinedFileScanTask, FileWriter, MicroBatchPlanner, TaskReader, append_once, plan_scan


@ray.remote
def copy_task(reader: TaskReader, task: CombinedFileScanTask, writer: FileWriter, crashed: Path) -> list[DataFile]:
    files = writer.write(reader.read(task))
    if not crashed.exists():  # The first worker dies. Ray runs its task again, and its files are never committed.
        crashed.touch()
        os._exit(1)
    return files


with shop() as catalog, TemporaryDirectory() as folder:
    orders = catalog.load_table("shop.orders")
    copy = catalog.create_table("shop.copy", orders.schema())

    with MicroBatchPlanner(orders, parallelism=4) as planner:
        for batch in planner.batches(checkpoint=Path(folder, "progress")):
            reader, writer = ray.put(batch.plan.reader), ray.put(FileWriter(copy))
            calls = [copy_task.remote(reader, task, writer, Path(folder, "crashed")) for task in batch.plan.tasks]
            append_once(copy, batch, [file for files in ray.get(calls) for file in files])
            batch.commit()

    print(f"{plan_scan(copy.scan()).count()} rows were copied, although a worker died")
