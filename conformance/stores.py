"""What must work on every object store. Each check takes the writer of an empty table with a long `id`."""

import pytest

from pyiceberg_planutil import CheckpointError, MicroBatchPlanner, ReadLimit, plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import FORMATS, Layout
from tests.support.streaming import append, drain, ids


def check_reading_and_compacting(writer):
    files = [writer.data_file({"id": [2 * n, 2 * n + 1]}, Layout(name)) for n, name in enumerate(FORMATS)]
    writer.append(*files)
    writer.delete(writer.position_deletes({files[0]: [0]}))
    assert ids(plan_scan(writer.table.scan())) == [1, 2, 3, 4, 5]
    plan_compaction(writer.table, rewrite_all=True).run()
    plan = plan_scan(writer.table.refresh().scan())
    assert (ids(plan), len(plan.tasks[0].splits)) == ([1, 2, 3, 4, 5], 1)


def check_resuming_and_taking_over(writer, checkpoint):
    def batches():
        return MicroBatchPlanner(writer.table).batches(ReadLimit(1), checkpoint=checkpoint)

    append(writer, 1, 2, 3)
    first = batches()
    next(first).commit()
    uncommitted = next(first)
    assert drain(batches()) == [[2], [3]]
    with pytest.raises(CheckpointError, match="Another consumer"):
        uncommitted.commit()
    assert drain(batches()) == []
