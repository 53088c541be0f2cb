"""The facts of a plan, and what slows it. Each check keeps quiet until its fault is large enough to feel."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low
from typing import ClassVar, NamedTuple

import numpy as np
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.manifest import FileFormat
from pyiceberg.table import FileScanTask
from pyiceberg.transforms import VoidTransform

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.balance import arrange, hand_out
from pyiceberg_planutil.core.files import Files, Ints
from pyiceberg_planutil.core.planning import DEFAULT_OPEN_FILE_COST, MIN_ADJUSTED_SPLIT_SIZE, weighed_splits
from pyiceberg_planutil.core.splits import Splits, weigh
from pyiceberg_planutil.core.tasks import FileSplit, Tasks, split_objects
from pyiceberg_planutil.display.page import Finding
from pyiceberg_planutil.display.words import counted, listed, shortened, size
from pyiceberg_planutil.expressions.predicates import EVERYTHING, filtered_fields
from pyiceberg_planutil.manifests.records import scope_of
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.scan.report import ScanReport, Trace

DEFAULT_WORKERS = 8

_BINS = 8
_MANY = 100
_SMALL_FILE = DEFAULT_OPEN_FILE_COST
_FILES_IN_A_SMALL_MANIFEST = 50
_FILES_WORTH_PRUNING = 10
_MANY_DELETE_FILES = 5
_HEAVY_DELETE_SHARE = 0.1
OVERSIZE = 1.5
_POOR_USE = 0.7
_WORTHWHILE = 0.8  # of the time that the busiest worker takes
_FILES_WORTH_COMPACTING = 5  # in a partition
_MOST_FILES_LOOKED_AT = 50_000
_ONLY_LATER = "That helps only later commits: changes are read from the files as they were committed."


class Bin(NamedTuple):
    """The tasks that weigh more than `low` and at most `high`."""

    low: int
    high: int
    tasks: int


class Balance(NamedTuple):
    """How tasks load workers that each take the next one when free."""

    tasks: int
    busiest: int
    """The cost of the worker that finishes last, which includes that of opening files."""
    use: float
    """The share of the workers' time, until then, that goes to work."""
    bytes_read: int
    files_opened: int
    """By the worker that finishes last."""

    @classmethod
    def of(cls, tasks: Tasks, open_file_cost: int, workers: int) -> "Balance":
        """Merged splits are weighed again, because a task's own weight charges each row group for opening its file."""
        costs, sizes = (tasks.totals(weigh(tasks.files, tasks.splits, cost).weights) for cost in (open_file_cost, 0))
        takers = np.array(hand_out(costs.tolist(), workers), np.int64)
        is_busiest = takers == np.bincount(takers, costs, minlength=1).argmax()
        busiest, opened = int(costs[is_busiest].sum()), int(np.diff(tasks.bounds)[is_busiest].sum())
        use = int(costs.sum()) / (busiest * workers) if busiest else 1
        return cls(len(tasks), busiest, use, int(sizes[is_busiest].sum()), opened)


@dataclass(frozen=True, repr=False)
class Facts:
    report: ScanReport
    tasks: Tasks
    request: ScanRequest
    trace: Trace
    unsharded_files: int | None
    """For a shard, the data files of the plan that it comes from."""
    stated_workers: int | None
    rewriting_helps: ClassVar[bool] = True
    """Whether a rewrite of the table would give this plan other files."""

    @property
    def workers(self) -> int:
        return self.stated_workers or self.trace.settings.rules.parallelism or DEFAULT_WORKERS

    def find(self) -> list[Finding]:
        """Return the findings, those that tend to cost most first."""
        checks = _nothing_pruned, unsplittable, idle_workers, _many_deletes, small_files, small_manifests
        return [finding for check in checks if (finding := check(self))]

    def is_read_whole(self, task: FileScanTask) -> bool:
        """Tell whether a file must be read by one worker, however it is laid out."""
        return False

    @cached_property
    def files(self) -> Ints:
        """The numbers of the files that the tasks read."""
        return self.tasks.file_numbers()

    @property
    def kept_files(self) -> int:
        """The data files that planning kept, in all shards."""
        return self.unsharded_files or self.report.result_data_files

    @property
    def candidate_files(self) -> int:
        """The data files before pruning. Old manifest lists and planning servers do not count them all."""
        return max(self.report.total_data_files, self.kept_files + self.report.skipped_data_files)

    @property
    def funnel(self) -> dict[str, int]:
        """The data files that are left after each step."""
        steps = {"Before pruning": self.candidate_files}
        if self.request.limit is not None:
            steps["After filter and limit"] = self.kept_files
        elif self.trace.row_filter != EVERYTHING:
            steps["After manifest pruning"] = self.kept_files + self.report.skipped_data_files
            steps["After file pruning"] = self.kept_files
        if self.unsharded_files is not None:
            steps["In this shard"] = self.report.result_data_files
        return steps if len(steps) > 1 else {"No filter to prune by": self.kept_files}

    @property
    def histogram(self) -> list[Bin]:
        """Equal bins up to the split size, or less if all tasks are light, and one more for tasks above it.

        Empty bins are joined, and left out at either end.
        """
        heaviest = max(self.report.task_weights.max, 1)
        top = min(self.trace.settings.rules.split_size, 1 << (heaviest - 1).bit_length())
        counts = Counter(min(max(weight * _BINS - 1, 0) // top, _BINS) for weight in self.tasks.weights.tolist())
        edges = [*(top * number // _BINS for number in range(_BINS + 1)), heaviest]
        bounds = sorted({*counts, *(number + 1 for number in counts)})
        return [Bin(edges[first], edges[end], counts[first]) for first, end in pairwise(bounds)]

    @cached_property
    def balance(self) -> Balance:
        return self.balance_of(self.tasks)

    @cached_property
    def whole_file_balance(self) -> Balance:
        """The same bytes, as one task for each file."""
        lengths = np.bincount(self.tasks.splits.files, self.tasks.splits.lengths)[self.files].astype(np.int64)
        splits = Splits(self.files, lengths * 0, lengths, lengths)
        return self.balance_of(Tasks(self.tasks.files, splits, np.arange(len(splits) + 1)))

    def balance_of(self, tasks: Tasks) -> Balance:
        return Balance.of(tasks, self.trace.settings.rules.open_file_cost, self.workers)


def _nothing_pruned(facts: Facts) -> Finding | None:
    files, request = facts.files, facts.request
    if not facts.report.total_data_manifests or not _FILES_WORTH_PRUNING <= facts.kept_files == facts.candidate_files:
        return None
    sample = [facts.tasks.files.source[number] for number in files[:: len(files) // _MANY + 1].tolist()]
    if 2 * sum(task.residual != AlwaysTrue() for task in sample) <= len(sample):
        return None  # most files hold only matching rows, so no layout would do much better

    def names(field_ids: set[int]) -> str:
        return listed([name for number in sorted(field_ids) if (name := request.schema.find_column_name(number))], 3)

    filtered = set(filtered_fields(facts.trace.row_filter))
    partitioned = {f.source_id for f in request.metadata.spec().fields if not isinstance(f.transform, VoidTransform)}
    unused = names(partitioned - filtered)
    return Finding(
        "The filter pruned nothing",
        f"Partition values and column bounds rule out none of the {facts.kept_files:,} files.",
        (f"Also filter on a partition column ({unused}), or sort" if unused else "Sort")
        + f" the table by {names(filtered)}: Spark's rewrite_data_files does so with strategy => 'sort'.",
    )


def unsplittable(facts: Facts) -> Finding | None:
    # Packing never joins splits beyond the split size, so one above it cannot be divided.
    split_size, files, splits = facts.trace.settings.rules.split_size, facts.tasks.files, facts.tasks.splits
    read = splits.lengths * (1 if files.shares is None else files.shares[splits.files])
    oversized = np.flatnonzero(read > OVERSIZE * split_size)
    lumps = [
        s for s in split_objects(files, splits[oversized[read[oversized].argsort()]]) if not facts.is_read_whole(s.task)
    ]
    if not lumps:
        return None
    title = f"{counted(len({lump.path for lump in lumps}), 'file')} cannot be split to {size(split_size)}"
    return _row_group_finding(facts, title, lumps[-1], split_size)


def idle_workers(facts: Facts) -> Finding | None:
    balance, rules, workers = facts.balance, facts.trace.settings.rules, facts.workers
    if not (facts.stated_workers or rules.parallelism) or facts.unsharded_files is not None:
        return None
    if balance.use >= _POOR_USE or balance.busiest < 2 * MIN_ADJUSTED_SPLIT_SIZE or unsplittable(facts):
        return None
    files = facts.tasks.files
    if not facts.rewriting_helps and any(facts.is_read_whole(files.source[number]) for number in facts.files.tolist()):
        return None  # neither `parallelism` nor smaller row groups divide the files that are compared
    if len(files) > len(facts.files):  # `narrow` has pruned some
        files = Files.of([files.source[number] for number in facts.files.tolist()])
    best = arrange(files, replace(rules, parallelism=workers))
    evidence = f"With {counted(balance.tasks, 'task')}, {workers:,} workers are busy {balance.use:.0%} of the time."
    if facts.balance_of(best).busiest <= _WORTHWHILE * balance.busiest:
        return Finding("Workers would stand idle", evidence, f"Plan with parallelism set to {workers}.")
    smallest = weighed_splits(files, replace(rules, split_size=MIN_ADJUSTED_SPLIT_SIZE), target=0)
    [largest] = split_objects(files, smallest[np.array([smallest.lengths.argmax()])])
    if largest.length < max(2 * MIN_ADJUSTED_SPLIT_SIZE, balance.bytes_read / 2):
        return None  # there is too little to share, or `group_by` keeps it together
    share = max(int(smallest.lengths.sum()) // workers, MIB)
    finding = _row_group_finding(facts, "Workers would stand idle", largest, min(share, largest.length // 2))
    return finding._replace(
        evidence=f"{evidence} {finding.evidence}",
        remedy=f"{finding.remedy} Then plan with parallelism set to {workers}.",
    )


def _row_group_finding(facts: Facts, title: str, worst: FileSplit, enough: int) -> Finding:
    is_orc = worst.task.file.file_format == FileFormat.ORC
    unit, setting = ("stripe", "orc.stripe") if is_orc else ("row group", "parquet.row-group")
    rewriting = (
        "Spark's rewrite_data_files and its option rewrite-all" if is_orc else _compaction(facts, "--rewrite-all")
    )
    remedy = f"Set the table property write.{setting}-size-bytes to {enough} or less"
    return Finding(
        title,
        f"One worker must read a {unit} of {size(worst.length)} in {shortened(worst.path.rpartition('/')[2], 80)}.",
        f"{remedy}. {_ONLY_LATER}" if not facts.rewriting_helps else f"{remedy}, and rewrite with {rewriting}.",
    )


def _compaction(facts: Facts, option: str = "") -> str:
    if facts.request.metadata.format_version < 3:
        return f"planutil compact {option}".strip()
    return "Spark's rewrite_data_files" + f" and its option {option.removeprefix('--')}" * bool(option)


def _many_deletes(facts: Facts) -> Finding | None:
    report = facts.report
    most = facts.tasks.files.delete_counts[facts.files].max(initial=0)
    heavy = report.total_delete_file_size_in_bytes > max(_HEAVY_DELETE_SHARE * report.total_file_size_in_bytes, MIB)
    if most < _MANY_DELETE_FILES and not heavy:
        return None
    return Finding(
        "Deletes are piling up",
        f"The scan must apply {counted(report.result_delete_files, 'delete file')}"
        f" ({size(report.total_delete_file_size_in_bytes)}), up to {most:,} to one data file.",
        f"Fold them into the data with {_compaction(facts, '--delete-file-threshold 1')}.",
    )


def small_files(facts: Facts) -> Finding | None:
    files = facts.tasks.files
    small = facts.files[files.sizes[facts.files] < _SMALL_FILE]
    if len(small) < max(_MANY, len(facts.files) / 2):
        return None
    if not facts.rewriting_helps:
        remedy = f"Write more rows at a time, into fewer partitions. {_ONLY_LATER}"
    elif _would_compact(facts, small):
        remedy = f"Join them with {_compaction(facts)}, and write more rows at a time."
    else:
        remedy = (
            "Their partitions are too small to fill a file. Give the table a coarser partition spec, and then"
            f" rewrite it with {_compaction(facts, '--rewrite-all')}."
        )
    return Finding(
        "Many small files",
        f"{len(small):,} of {len(facts.files):,} files are under {size(_SMALL_FILE)} (their median is"
        f" {size(median_low(files.sizes[small].tolist()))}). They share tasks, but each must still be opened.",
        remedy,
    )


def _would_compact(facts: Facts, numbers: Ints) -> bool:
    """Tell whether most of some files have enough others in their partition."""
    some = numbers[:_MOST_FILES_LOOKED_AT].tolist()
    by_partition = Counter(scope_of(facts.tasks.files.source[number].file) for number in some)
    return 2 * sum(count for count in by_partition.values() if count >= _FILES_WORTH_COMPACTING) >= len(some)


def small_manifests(facts: Facts) -> Finding | None:
    manifests = facts.report.scanned_data_manifests
    files_each = facts.candidate_files / max(facts.report.total_data_manifests, 1)
    if manifests < _MANY or files_each >= _FILES_IN_A_SMALL_MANIFEST:
        return None
    merging = (
        "For scans of a whole snapshot, merge them with Spark's rewrite_manifests, or set the table property"
        " commit.manifest-merge.enabled to true."
    )
    return Finding(
        "Many small manifests",
        f"Planning opened {manifests:,} manifests, with about {counted(max(round(files_each), 1), 'file')} in each.",
        f"Commit less often. {_ONLY_LATER if not facts.rewriting_helps else merging}",
    )
