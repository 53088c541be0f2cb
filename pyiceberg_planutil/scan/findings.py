"""The facts of a plan, and what slows it. Each check has a threshold, below which it finds nothing."""

from collections import Counter
from dataclasses import dataclass
from statistics import median_low
from typing import ClassVar, NamedTuple

import numpy as np
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.manifest import FileFormat
from pyiceberg.table import FileScanTask
from pyiceberg.transforms import VoidTransform

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.balance import balanced
from pyiceberg_planutil.core.costs import Costs, FileCosts, matching_lengths
from pyiceberg_planutil.core.files import Files, Ints
from pyiceberg_planutil.core.planning import DEFAULT_OPEN_FILE_COST
from pyiceberg_planutil.core.sections import line_of, sections_of
from pyiceberg_planutil.core.tasks import FileSplit, Tasks, split_objects
from pyiceberg_planutil.display.page import Finding
from pyiceberg_planutil.display.words import counted, listed, shortened, size
from pyiceberg_planutil.expressions.predicates import EVERYTHING, filtered_fields
from pyiceberg_planutil.manifests.records import scope_of
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.scan.costs import costs_of, in_doubt
from pyiceberg_planutil.scan.loads import Balance, as_whole_files, bytes_read, task_costs
from pyiceberg_planutil.scan.report import ScanReport, Trace
from pyiceberg_planutil.scan.sorting import find_overlap

DEFAULT_WORKERS = 8

_MANY = 100
_SMALL_FILE = DEFAULT_OPEN_FILE_COST
_FILES_IN_A_SMALL_MANIFEST = 50
_FILES_WORTH_PRUNING = 10
_MANY_DELETE_FILES = 5
_HEAVY_DELETE_SHARE = 0.1
OVERSIZE = 1.5
_POOR_USE = 0.8
_LONG_TASK = 8 * MIB  # some 20 ms
_WORTHWHILE = 0.8  # of the time that the busiest worker takes
_FILES_WORTH_COMPACTING = 5  # in a partition
_MOST_FILES_LOOKED_AT = 50_000
_ONLY_LATER = "That helps only later commits: changes are read from the files as they were committed."


class Straggler(NamedTuple):
    """A task that takes much longer than a worker's share of all the work."""

    shares: float
    path: str
    """The file that costs it most."""
    bytes_read: int
    """Of that file."""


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
        checks = _poor_pruning, unsplittable, idle_workers, _many_deletes, small_files, small_manifests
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

    @cached_property
    def costs(self) -> Costs:
        return costs_of(self.request, self.tasks.files, self.trace.settings.stated_open_file_cost)

    @cached_property
    def file_costs(self) -> FileCosts:
        return FileCosts(self.tasks.files, self.costs)

    @cached_property
    def balance(self) -> Balance:
        return Balance.of(self.tasks, self.file_costs, self.workers)

    @cached_property
    def whole_file_balance(self) -> Balance:
        return Balance.of(as_whole_files(self.tasks), self.file_costs, self.workers)

    @property
    def is_balance_in_doubt(self) -> bool:
        """Whether footers that planning has not read could show the work to lie unevenly in large files."""
        is_narrowed = self.request.row_filter != self.trace.row_filter
        return is_narrowed or bool(in_doubt(self.tasks.files, self.request, self.costs, self.workers))

    @cached_property
    def straggler(self) -> Straggler | None:
        if self.request.limit is not None:
            return None
        costs = task_costs(self.tasks, self.file_costs)
        longest, share = int(costs.max(initial=0)), int(costs.sum()) / self.workers
        if longest - self.file_costs.task < _LONG_TASK or share >= _POOR_USE * longest:
            return None
        files, splits = self.tasks.files, self.tasks.take(costs.argmax(0, keepdims=True)).splits
        worst = splits[self.file_costs.weigh(splits).weights.argmax(0, keepdims=True)]
        [path], [size_read] = files.source.paths(worst.files), bytes_read(files, worst).tolist()
        return Straggler(longest / share, path, size_read)


def _poor_pruning(facts: Facts) -> Finding | None:
    return _overlapping_files(facts) or _nothing_pruned(facts)


def _overlapping_files(facts: Facts) -> Finding | None:
    overlap = find_overlap(facts.request.metadata, facts.trace.row_filter, facts.tasks.files, facts.files)
    if overlap is None or overlap.files < max(_FILES_WORTH_PRUNING, overlap.looked_at / 2):
        return None
    first = "" if overlap.looked_at == len(facts.files) else "first "
    return Finding(
        "Files overlap in the sort order",
        f"The table is sorted by {_column_names(facts, {overlap.field_id})}, but {overlap.files:,} of the"
        f" {first}{overlap.looked_at:,} files to read overlap others in it, so their bounds cannot rule them out.",
        f"Sort the rows across files with {_compaction(facts, '--rewrite-all', sorts=True)}.",
    )


def _nothing_pruned(facts: Facts) -> Finding | None:
    too_few = facts.kept_files < _FILES_WORTH_PRUNING
    some_were_pruned = facts.kept_files != facts.candidate_files
    if not facts.report.total_data_manifests or too_few or some_were_pruned:
        return None
    step = len(facts.files) // _MANY + 1
    sample = [facts.tasks.files.source[number] for number in facts.files[::step].tolist()]
    if 2 * sum(task.residual != AlwaysTrue() for task in sample) <= len(sample):
        return None  # most files hold only matching rows, so no layout would do much better

    filtered = set(filtered_fields(facts.trace.row_filter))
    spec = facts.request.metadata.spec()
    partitioned = {field.source_id for field in spec.fields if not isinstance(field.transform, VoidTransform)}
    unused = _column_names(facts, partitioned - filtered)
    opening = f"Also filter on a partition column ({unused}), or sort" if unused else "Sort"
    return Finding(
        "The filter pruned nothing",
        f"Partition values and column bounds rule out none of the {facts.kept_files:,} files.",
        f"{opening} the table by {_column_names(facts, filtered)}: make that its sort order, and rewrite it with"
        f" {_compaction(facts, '--rewrite-all', sorts=True)}.",
    )


def _column_names(facts: Facts, field_ids: set[int]) -> str:
    names = map(facts.request.schema.find_column_name, sorted(field_ids))
    return listed([name for name in names if name], 3)


def unsplittable(facts: Facts) -> Finding | None:
    # Packing never joins splits beyond the split size, so one above it is within one row group.
    rules, files, splits = facts.trace.settings.rules, facts.tasks.files, facts.tasks.splits
    lengths = matching_lengths(files, splits)
    sizes = lengths if files.shares is None else lengths * files.shares[splits.files]
    can_be_cut = facts.file_costs.can_be_cut[splits.files]
    is_as_balance_needs = can_be_cut & (rules.parallelism is not None)
    numbers = np.flatnonzero((sizes > OVERSIZE * rules.split_size) & ~is_as_balance_needs)
    smallest_first = split_objects(files, splits[numbers[sizes[numbers].argsort()]])
    oversized = [split for split in smallest_first if not facts.is_read_whole(split.task)]
    if not oversized:
        return None
    title = f"{counted(len({split.path for split in oversized}), 'file')} cannot be split to {size(rules.split_size)}"
    finding = _row_group_finding(facts, title, oversized[-1], rules.split_size)
    if not can_be_cut[numbers].all():
        return finding
    return finding._replace(remedy=f"{finding.remedy} Or plan with parallelism, which shares row groups among workers.")


def idle_workers(facts: Facts) -> Finding | None:
    if not _leaves_workers_idle(facts):
        return None
    balance, rules, workers = facts.balance, facts.trace.settings.rules, facts.workers
    files = facts.tasks.files
    if len(files) > len(facts.files):  # `narrow` has pruned some
        files = Files.of([files.source[number] for number in facts.files.tolist()])
    costs = FileCosts(files, facts.costs)
    title = "Workers would stand idle"
    evidence = f"With {counted(balance.tasks, 'task')}, {workers:,} workers are busy {balance.use:.0%} of the time."
    if rules.parallelism != workers:
        best = Balance.of(balanced(files, rules, workers, facts.costs), costs, workers)
        if best.busiest <= _WORTHWHILE * balance.busiest:
            return Finding(title, evidence, f"Plan with parallelism set to {workers}.")

    sections = sections_of(costs, rules.split_size, workers)
    weight_if_whole = np.where(line_of(costs, sections).can_be_cut, 0, sections.weights)
    if weight_if_whole.max() < max(_LONG_TASK, balance.busiest / 2):
        return None  # there is too little to share, or `group_by` keeps it together
    [largest] = split_objects(files, sections[weight_if_whole.argmax(0, keepdims=True)])
    share = max(int(sections.lengths.sum()) // workers, MIB)
    finding = _row_group_finding(facts, title, largest, min(share, largest.length // 2))
    return Finding(
        title, f"{evidence} {finding.evidence}", f"{finding.remedy} Then plan with parallelism set to {workers}."
    )


def _leaves_workers_idle(facts: Facts) -> bool:
    """Tell whether a known number of workers are poorly used, for a reason that no other finding gives."""
    are_workers_known = facts.stated_workers or facts.trace.settings.rules.parallelism
    is_shard = facts.unsharded_files is not None
    if not are_workers_known or is_shard or facts.request.limit is not None:
        return False
    is_short = facts.balance.busiest - facts.file_costs.task < _LONG_TASK
    if facts.balance.use >= _POOR_USE or is_short or unsplittable(facts):
        return False
    if facts.rewriting_helps:
        return True
    # Neither `parallelism` nor smaller row groups divide the files that are compared.
    return not any(facts.is_read_whole(facts.tasks.files.source[number]) for number in facts.files.tolist())


def _row_group_finding(facts: Facts, title: str, worst: FileSplit, enough: int) -> Finding:
    if worst.task.file.file_format == FileFormat.ORC:
        unit, setting, rewrite = "stripe", "write.orc.stripe-size-bytes", _in_spark("--rewrite-all")
    else:
        unit, setting, rewrite = "row group", "write.parquet.row-group-size-bytes", _compaction(facts, "--rewrite-all")
    remedy = f"Set the table property {setting} to {enough} or less"
    return Finding(
        title,
        f"One worker must read a {unit} of {size(worst.length)} in {shortened(worst.path.rpartition('/')[2], 80)}.",
        f"{remedy}, and rewrite with {rewrite}." if facts.rewriting_helps else f"{remedy}. {_ONLY_LATER}",
    )


def _compaction(facts: Facts, option: str = "", sorts: bool = False) -> str:
    """Name the way to compact the table with an option."""
    command = f"planutil compact {option}".strip()
    if facts.request.metadata.format_version < 3:
        return command
    strategy = ", with strategy => 'sort'" if sorts else ""
    return f"{command}, which needs a REST catalog for format v3, or else {_in_spark(option)}{strategy}"


def _in_spark(option: str) -> str:
    procedure = "Spark's rewrite_data_files"
    return f"{procedure} and its option {option.removeprefix('--')}" if option else procedure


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
        f"Commit less often. {merging if facts.rewriting_helps else _ONLY_LATER}",
    )
