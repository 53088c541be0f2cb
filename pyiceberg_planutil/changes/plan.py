"""A plan of changes, and what slows one."""

from pyiceberg.table import FileScanTask

from pyiceberg_planutil.changes.tasks import ChangeScanTask, Comparison
from pyiceberg_planutil.display.page import Finding
from pyiceberg_planutil.display.words import counted, size
from pyiceberg_planutil.scan.findings import OVERSIZE, Facts, idle_workers, small_files, small_manifests, unsplittable
from pyiceberg_planutil.scan.plan import ScanPlan

_CANNOT_BE_CUT = "A plan of changes cannot be cut at a row, as skip() and shard(equal=True) need"


class _ChangeFacts(Facts):
    """Compaction does not change the files of past commits, so no finding advises it."""

    rewriting_helps = False

    def find(self) -> list[Finding]:
        checks = _large_comparison, unsplittable, idle_workers, small_files, small_manifests
        return [finding for check in checks if (finding := check(self))]

    def is_read_whole(self, task: FileScanTask) -> bool:
        return _comparison(task) is not None


class ChangePlan(ScanPlan):
    """A plan of changes. Its metadata does not tell how many rows a split gives, so it cannot be cut at a row."""

    facts_type = _ChangeFacts

    def shard(self, index: int, count: int, *, equal: bool = False, seed: int | None = None) -> ScanPlan:
        if equal:
            raise ValueError(_CANNOT_BE_CUT)
        return super().shard(index, count, seed=seed)

    def skip(self, rows: int) -> ScanPlan:
        raise ValueError(_CANNOT_BE_CUT)

    @property
    def _trusts_metadata(self) -> bool:
        return False


def _large_comparison(facts: Facts) -> Finding | None:
    if not facts.tasks:
        return None
    splits = facts.tasks[int(facts.tasks.weights.argmax())].splits
    comparison, total = _comparison(splits[0].task), sum(split.length for split in splits)
    is_one_comparison = comparison is not None and comparison.files == len(splits)
    if not is_one_comparison or total <= OVERSIZE * facts.trace.settings.rules.split_size:
        return None
    return Finding(
        "Rewritten files share one task",
        f"One worker must compare {counted(len(splits), 'file')} ({size(total)}) to leave out a commit's carry-overs.",
        "plan_changes with carry_overs=True need not compare them. But it gives more rows: a DELETE and an INSERT for"
        " each row that the commit only copied.",
    )


def _comparison(task: FileScanTask) -> Comparison | None:
    return task.comparison if isinstance(task, ChangeScanTask) else None
