"""Which files to rewrite together, by the rules of Java Iceberg's `BinPackRewriteFilePlanner`. No I/O."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from more_itertools import all_equal, divide, map_reduce
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import FileScanTask

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.packing import pack
from pyiceberg_planutil.manifests.records import partition_key, scope_of
from pyiceberg_planutil.writing.partitions import Partition, partition_of
from pyiceberg_planutil.writing.sizes import FileSizes

_FEWEST_FILES_FROM_A_PART = 4


@dataclass(frozen=True, repr=False, eq=False)
class FileGroup:
    """Whole data files, each with its delete files, that one worker rewrites."""

    tasks: tuple[FileScanTask, ...]

    @cached_property
    def size_bytes(self) -> int:
        return sum(map(_size, self.tasks))

    @cached_property
    def record_count(self) -> int:
        """The rows that the manifests record, before deletes."""
        return sum(max(task.file.record_count, 0) for task in self.tasks)

    def partition_in(self, spec: PartitionSpec) -> Partition | None:
        """Return the partition of `spec` that all the rows are in, or None if only the rows can tell."""
        files = [task.file for task in self.tasks]
        if spec.is_unpartitioned():
            return (None,) * len(spec.fields)
        if files and files[0].spec_id == spec.spec_id and all_equal(map(scope_of, files)):
            return partition_of(files[0])
        return None

    def __repr__(self) -> str:
        return f"FileGroup(files={len(self.tasks)}, size_bytes={self.size_bytes})"


JOB_ORDERS: dict[str, Callable[[FileGroup], int]] = {
    "none": lambda _: 0,
    "bytes-asc": lambda group: group.size_bytes,
    "bytes-desc": lambda group: -group.size_bytes,
    "files-asc": lambda group: len(group.tasks),
    "files-desc": lambda group: -len(group.tasks),
}


@dataclass(frozen=True)
class GroupRules:
    """The checked options of `plan_compaction`."""

    sizes: FileSizes
    min_input_files: int
    rewrite_all: bool
    max_file_group_size: int
    delete_file_threshold: int | None
    delete_ratio_threshold: float
    max_files_to_rewrite: int | None
    rewrite_job_order: str


def plan_groups(
    tasks: Iterable[FileScanTask], spec: PartitionSpec, file_scoped: Container[str], rules: GroupRules
) -> list[FileGroup]:
    """Choose files, pack those of each partition, and keep the groups that are worth rewriting.

    `file_scoped` has the paths of the position delete files that name one data file. Only their rows count as deleted.
    """
    sizes = rules.sizes

    def has_many_deletes(task: FileScanTask) -> bool:
        if rules.delete_file_threshold is not None and len(task.delete_files) >= rules.delete_file_threshold:
            return True
        deleted = sum(delete.record_count for delete in task.delete_files if delete.file_path in file_scoped)
        return task.file.record_count > 0 and deleted / task.file.record_count >= rules.delete_ratio_threshold

    def is_chosen(task: FileScanTask) -> bool:
        return rules.rewrite_all or not sizes.least <= _size(task) <= sizes.most or has_many_deletes(task)

    def is_worthwhile(group: FileGroup) -> bool:
        is_enough = len(group.tasks) >= rules.min_input_files or group.size_bytes > sizes.target
        is_badly_sized = (len(group.tasks) > 1 and is_enough) or group.size_bytes > sizes.most
        return rules.rewrite_all or is_badly_sized or any(map(has_many_deletes, group.tasks))

    def partition(task: FileScanTask) -> Hashable:
        """Files of older specs may hold rows of any partition, and go together."""
        is_current = task.file.spec_id == spec.spec_id
        return partition_key(partition_of(task.file) if is_current else (None,) * len(spec.fields))

    groups = []
    for alike in map_reduce(filter(is_chosen, tasks), partition).values():
        weighed = ((task, _size(task)) for task in alike)
        bins = pack(weighed, rules.max_file_group_size, lookback=1, largest_first=False)
        groups += [FileGroup(tuple(members)) for members in bins]
    kept = _first_files(filter(is_worthwhile, groups), rules.max_files_to_rewrite)
    return sorted(kept, key=JOB_ORDERS[rules.rewrite_job_order])


def shared_out(groups: Sequence[FileGroup], spec: PartitionSpec, target: int, workers: int) -> Iterator[FileGroup]:
    """Cut the groups that would leave workers idle into parts, since one thread writes a group's files in turn.

    Each part may end in a small file for each of its partitions, so only large groups of one partition are cut.
    """
    share = max(sum(group.size_bytes for group in groups) // workers, _FEWEST_FILES_FROM_A_PART * target)
    for group in groups:
        parts = min(group.size_bytes // share, len(group.tasks)) if group.partition_in(spec) is not None else 1
        yield from (FileGroup(tuple(tasks)) for tasks in divide(max(parts, 1), group.tasks))


def _first_files(groups: Iterable[FileGroup], most: int | None) -> Iterator[FileGroup]:
    taken = 0
    for group in groups:
        tasks = group.tasks if most is None else group.tasks[: most - taken]
        if tasks:
            taken += len(tasks)
            yield FileGroup(tasks)


def _size(task: FileScanTask) -> int:
    return max(task.file.file_size_in_bytes, 0)
