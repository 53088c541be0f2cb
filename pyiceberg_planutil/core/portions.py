"""Dealing work out to workers so that they finish together. It sees only costs.

The work is laid end to end, and is dealt in a few rounds. Each round gives every worker the stretch that brings all
to the same load. Later rounds are smaller, so that a worker who is ahead of the estimates takes more of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.core.files import Flags, Ints

_LEFT_AFTER_A_ROUND = 0.4
_SMALLEST_LAST_ROUND = 0.05  # of all the work
_WORTH_A_TASK = 2  # what a portion must cost, as a multiple of the cost of starting a task
_TOLERANCE = 0.02  # how far from its share a worker may end, if that spares cutting a section


@dataclass(frozen=True, eq=False)
class Line:
    """Sections of files, end to end. A place on the line is the cost of all that comes before it."""

    costs: Ints
    """Each section's cost, with its lead."""
    leads: Ints
    """The cost of opening its file if it is the file's first section, and otherwise 0."""
    openings: Ints
    """The cost of opening its file."""
    cuttings: Ints
    """What it adds to read only a part of it."""
    can_be_cut: Flags

    def take(self, sections: Ints) -> "Line":
        return Line(*(getattr(self, column)[sections] for column in self.__dataclass_fields__))

    @property
    def most_pieces(self) -> int:
        return int(np.where(self.can_be_cut, self.costs // (self.openings + self.cuttings), 1).sum())

    @cached_property
    def ends(self) -> Ints:
        return self.costs.cumsum()

    @property
    def length(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    def section_at(self, place: int) -> tuple[int, range]:
        section = int(self.ends.searchsorted(place, "right"))
        end = int(self.ends[section])
        return section, range(end - int(self.costs[section]), end)

    def overhead(self, start: int, stop: int) -> int:
        """Return what it adds to read a stretch by itself: opening a file again, and each section read only in part."""
        (first, first_places), (last, last_places) = self.section_at(start), self.section_at(stop - 1)
        starts_inside, stops_inside = start > first_places.start, stop < last_places.stop
        opening = self.openings[first] if starts_inside or not self.leads[first] else 0
        read_in_part = {section for section, is_cut in [(first, starts_inside), (last, stops_inside)] if is_cut}
        return int(opening + sum(self.cuttings[section] for section in read_in_part))

    def usual_overhead(self, place: int, size: int, tolerance: int) -> int:
        """Return the likely `overhead` of stretches of some size near a place."""
        section, places = self.section_at(place)
        cutting = int(self.cuttings[section])
        opening = int(self.openings[section])
        chance_of_a_cut = bool(self.can_be_cut[section]) * max(1 - 2 * max(tolerance, cutting) / len(places), 0)
        with_a_cut = opening + cutting * min(1 + size / len(places), 2)
        return int(chance_of_a_cut * with_a_cut + (1 - chance_of_a_cut) * (opening - int(self.leads[section])))

    def stop(self, start: int, cost: int, tolerance: int) -> int:
        """Return where a stretch ends that should cost so much: between two sections, unless a cut is much better."""
        wanted = start + cost - self.overhead(start, self.section_at(start)[1].stop)
        if not start < wanted < self.length:
            return min(max(wanted, start), self.length)
        section, places = self.section_at(wanted)
        too_short, too_long = wanted - places.start, places.stop - wanted
        if not self.can_be_cut[section]:
            return max(places.start, start) if too_short < too_long else places.stop
        cutting = int(self.cuttings[section])
        if too_long <= min(max(tolerance, cutting // 2), too_short):
            return places.stop
        if places.start > start and too_short <= max(tolerance, cutting):
            return places.start
        cut = max(wanted - cutting * (places.start >= start), start + cutting)
        return min(cut, places.stop)


class Portion(NamedTuple):
    """A stretch of the line, from the end of the portion before it."""

    end: int
    worker: int
    turn: int
    """A worker's portions of one turn are read together."""


def deal(line: Line, loads: Sequence[int], large_files_end: int, task_cost: int, worth_a_round: int) -> list[Portion]:
    """Deal out a line to workers that have some load already, which is their turn 0.

    The sections before `large_files_end` are those of large files. A further round is dealt if its portions cost
    `worth_a_round` times their overhead.
    """
    loads, workers = list(loads), len(loads)
    least_tolerance = int(_TOLERANCE * (sum(loads) + line.length) / workers)
    portions: list[Portion] = []
    start = turn = 0
    for end in _round_ends(line, large_files_end, workers, task_cost, worth_a_round, least_tolerance):
        if start and (end - start) // workers >= _WORTH_A_TASK * task_cost:
            turn += 1
        tolerance = max(least_tolerance, (line.length - end) // (2 * workers))  # later rounds can make up for that
        for worker, stop in _round(line, range(start, end), loads, tolerance):
            portions.append(Portion(stop, worker, turn))
            start = stop
    return portions


def _round_ends(
    line: Line, large_files_end: int, workers: int, task_cost: int, worth_a_round: int, tolerance: int
) -> Iterator[int]:
    """Yield where each round ends. One ends with the large files, so that every worker gets large and small ones."""
    start = 0
    while start < line.length:
        left = int(_LEFT_AFTER_A_ROUND * (line.length - start))
        end = line.length - left
        is_too_little = left <= _SMALLEST_LAST_ROUND * line.length
        size = left // workers
        if is_too_little or size < worth_a_round * (task_cost + line.usual_overhead(end, size, tolerance)):
            end = line.length
        start = min(end, large_files_end) if start < large_files_end else end
        yield start


def _round(line: Line, places: range, loads: list[int], tolerance: int) -> Iterator[tuple[int, int]]:
    """Yield workers and the ends of their stretches, and add those to `loads`. Each makes up for the ones before."""
    waiting = sorted(range(len(loads)), key=loads.__getitem__)
    start, waiting_load = places.start, sum(loads)
    while waiting and start < places.stop:
        left = places.stop - start
        overhead = line.usual_overhead(start + left // 2, left // len(waiting), tolerance)
        level = (waiting_load + left) // len(waiting) + overhead
        worker = waiting.pop()
        waiting_load -= loads[worker]
        stop = line.stop(start, level - loads[worker], tolerance)
        if not waiting and places.stop == line.length:
            stop = line.length
        if stop > start:
            loads[worker] += stop - start + line.overhead(start, stop)
            yield worker, stop
            start = stop
