"""Plan Iceberg scans into balanced splits, read them anywhere, and stream a growing table in micro-batches."""

from pyiceberg_planutil.core.packing import PackingIterator
from pyiceberg_planutil.core.planning import (
    adjust_split_size,
    iter_scan_tasks,
    merge_splits,
    plan_scan_tasks,
    split_task,
)
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit
from pyiceberg_planutil.errors import (
    CheckpointError,
    HistoryError,
    LimitExceededError,
    PlanUtilError,
    UnreadableFileError,
    UnsupportedError,
)
from pyiceberg_planutil.reading.reader import TaskReader
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import plan_scan
from pyiceberg_planutil.scan.report import ScanReport
from pyiceberg_planutil.streaming.batch import MicroBatch
from pyiceberg_planutil.streaming.offsets import ReadLimit, StreamingOffset
from pyiceberg_planutil.streaming.planner import MicroBatchPlanner

__all__ = [
    "CheckpointError",
    "CombinedFileScanTask",
    "FileSplit",
    "HistoryError",
    "LimitExceededError",
    "MicroBatch",
    "MicroBatchPlanner",
    "PackingIterator",
    "PlanUtilError",
    "ReadLimit",
    "ScanPlan",
    "ScanReport",
    "StreamingOffset",
    "TaskReader",
    "UnreadableFileError",
    "UnsupportedError",
    "adjust_split_size",
    "iter_scan_tasks",
    "merge_splits",
    "plan_scan",
    "plan_scan_tasks",
    "split_task",
]
