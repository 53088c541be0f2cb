"""Plan Iceberg scans into balanced splits, read them anywhere, and stream a growing table in micro-batches."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyiceberg_planutil.changes.changelog import net_changes, pair_updates
    from pyiceberg_planutil.changes.planner import plan_changes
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
        CommitConflictError,
        CommitStateUnknownError,
        HistoryError,
        LimitExceededError,
        PlanUtilError,
        RewriteError,
        UnreadableFileError,
        UnsupportedError,
    )
    from pyiceberg_planutil.progress.batches import SourceBatch
    from pyiceberg_planutil.progress.positions import StreamingOffset
    from pyiceberg_planutil.reader.reader import TaskReader
    from pyiceberg_planutil.scan.plan import ScanPlan
    from pyiceberg_planutil.scan.planner import plan_scan
    from pyiceberg_planutil.scan.report import ScanReport
    from pyiceberg_planutil.sinks.append import append_once
    from pyiceberg_planutil.sinks.merge import merge_once
    from pyiceberg_planutil.streaming.offsets import ReadLimit
    from pyiceberg_planutil.streaming.runner import MicroBatch, MicroBatchPlanner
    from pyiceberg_planutil.streaming.table_checkpoint import TableCheckpoint
    from pyiceberg_planutil.writing.data_files import FileWriter

    __version__: str

__all__ = [
    "CheckpointError",
    "CombinedFileScanTask",
    "CommitConflictError",
    "CommitStateUnknownError",
    "FileSplit",
    "FileWriter",
    "HistoryError",
    "LimitExceededError",
    "MicroBatch",
    "MicroBatchPlanner",
    "PackingIterator",
    "PlanUtilError",
    "ReadLimit",
    "RewriteError",
    "ScanPlan",
    "ScanReport",
    "SourceBatch",
    "StreamingOffset",
    "TableCheckpoint",
    "TaskReader",
    "UnreadableFileError",
    "UnsupportedError",
    "adjust_split_size",
    "append_once",
    "iter_scan_tasks",
    "merge_once",
    "merge_splits",
    "net_changes",
    "pair_updates",
    "plan_changes",
    "plan_scan",
    "plan_scan_tasks",
    "split_task",
]

_NAMES = {
    "changes.changelog": ["net_changes", "pair_updates"],
    "changes.planner": ["plan_changes"],
    "core.packing": ["PackingIterator"],
    "core.planning": ["adjust_split_size", "iter_scan_tasks", "merge_splits", "plan_scan_tasks", "split_task"],
    "core.tasks": ["CombinedFileScanTask", "FileSplit"],
    "errors": [name for name in __all__ if name.endswith("Error")],
    "progress.batches": ["SourceBatch"],
    "progress.positions": ["StreamingOffset"],
    "reader.reader": ["TaskReader"],
    "scan.plan": ["ScanPlan"],
    "scan.planner": ["plan_scan"],
    "scan.report": ["ScanReport"],
    "sinks.append": ["append_once"],
    "sinks.merge": ["merge_once"],
    "streaming.offsets": ["ReadLimit"],
    "streaming.runner": ["MicroBatch", "MicroBatchPlanner"],
    "streaming.table_checkpoint": ["TableCheckpoint"],
    "writing.data_files": ["FileWriter"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import at first use, which keeps `planutil --help` from waiting for pyiceberg and PyArrow."""
        if name == "__version__":
            from importlib.metadata import version

            return version("pyiceberg-planutil")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        return value
