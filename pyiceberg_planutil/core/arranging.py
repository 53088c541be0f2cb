"""Planning beyond Java's rules: projected weights, grouping keys and a set number of workers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

from more_itertools import map_reduce

from pyiceberg_planutil.core.balance import even_shares, worker_loads
from pyiceberg_planutil.core.files import PlannedFile
from pyiceberg_planutil.core.pieces import weigh_by_file, weigh_projected
from pyiceberg_planutil.core.planning import adjust_split_size, pack
from pyiceberg_planutil.core.ranges import check_plan_size
from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit

Weigh = Literal["file", "projected"]

# How long after the ideal time the last worker may finish.
_TOLERANCE = 0.04
# With this many tasks each, workers finish within the tolerance whatever the tasks are.
_AMPLE_TASKS_A_WORKER = round(1 / _TOLERANCE)


@dataclass(frozen=True)
class Rules:
    """How files become tasks."""

    split_size: int
    lookback: int
    open_file_cost: int
    parallelism: int | None = None
    group_by: tuple[str, ...] | None = None
    weigh: Weigh = "file"


def arrange(files: Sequence[PlannedFile], rules: Rules) -> list[CombinedFileScanTask]:
    """Split and pack files. Tasks never mix grouping keys; with `parallelism` they come heaviest first."""
    check_plan_size(files, rules.split_size)
    groups = list(map_reduce(files, attrgetter("grouping_key")).values()) if rules.group_by else [files]
    if rules.parallelism is None or not files:
        return _pack_groups(groups, rules, rules.split_size)
    return _balance(groups, rules, rules.parallelism)


def _pieces(files: Iterable[PlannedFile], rules: Rules, target: int) -> Iterator[FileSplit]:
    if rules.weigh == "projected":
        return weigh_projected(files, rules.split_size, rules.open_file_cost, target)
    return weigh_by_file(files, rules.split_size, rules.open_file_cost)


def _pack_groups(groups: Iterable[Sequence[PlannedFile]], rules: Rules, target: int) -> list[CombinedFileScanTask]:
    return [task for files in groups for task in pack(_pieces(files, rules, target), target, rules.lookback)]


def _balance(groups: Sequence[Sequence[PlannedFile]], rules: Rules, workers: int) -> list[CombinedFileScanTask]:
    """Return the first packing that keeps all workers evenly busy, or else the most even one."""
    largest_task = rules.split_size
    scan_size = sum(max(file.size, 0) for files in groups for file in files)
    tile_size = adjust_split_size(scan_size, workers * _AMPLE_TASKS_A_WORKER, largest_task)
    rules = replace(rules, split_size=min(tile_size, largest_task))
    atoms = [piece.weight for files in groups for piece in _pieces(files, rules, target=0)]
    heaviest, enough_tasks = max(atoms), min(workers, len(atoms))

    def lateness(tasks: list[CombinedFileScanTask]) -> tuple[bool, float]:
        loads = worker_loads([task.weight for task in tasks], workers)
        return len(tasks) < enough_tasks, max(loads) / max(sum(loads) / workers, heaviest, 1) - 1

    best: list[CombinedFileScanTask] = []
    for tasks in _packings(groups, rules, largest_task, workers, atoms):
        tasks.sort(key=attrgetter("weight"), reverse=True)
        best = min(best, tasks, key=lateness) if best else tasks
        if lateness(best) <= (False, _TOLERANCE):
            break
    return best


def _packings(
    groups: Sequence[Sequence[PlannedFile]], rules: Rules, largest_task: int, workers: int, atoms: Sequence[int]
) -> Iterator[list[CombinedFileScanTask]]:
    """Yield ways to pack pieces that weigh `atoms`, those with the fewest and tidiest tasks first."""
    share, lightest_atom = max(sum(atoms) // workers, 1), min(atoms)
    target = min(share, largest_task)
    while True:
        yield _pack_groups(groups, rules, target)
        if target < 2 * max(lightest_atom, 1):
            break
        target //= 2

    # Pieces too coarse for small tasks to even out may still add up to equal large ones, if the heaviest go in first.
    by_weight = [sorted(_pieces(files, rules, target=0), key=attrgetter("weight"), reverse=True) for files in groups]
    rounds = -(-share // largest_task)
    for slack in (1.0, 1.01, 1.02, 1.03, 1.04, 1.05):
        target = min(int(share * slack / rounds) + 1, largest_task)
        yield [task for pieces in by_weight for task in pack(pieces, target, lookback=len(pieces))]

    if len(by_weight) == 1 and rounds == 1:  # a task for each worker, so that any sharing can be handed out
        [pieces] = by_weight
        shares = even_shares([piece.weight for piece in pieces], workers)
        yield [task for mine in shares for task in pack((pieces[at] for at in sorted(mine)), largest_task, 1)]
