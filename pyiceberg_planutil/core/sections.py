"""The row groups, stripes and tiles of files, as the things that `parallelism` deals out and may cut."""

from dataclasses import replace

import numpy as np

from pyiceberg_planutil.core.costs import FileCosts
from pyiceberg_planutil.core.files import Files, Flags, Ints
from pyiceberg_planutil.core.planning import adjust_split_size
from pyiceberg_planutil.core.portions import Line
from pyiceberg_planutil.core.splits import Splits, split

_TILES_A_WORKER = 25
_FEWEST_PIECES = 4  # a section stays whole unless it costs as much as the overhead of so many pieces


def sections_of(costs: FileCosts, split_size: int, workers: int) -> Splits:
    """Return the sections, weighed by their costs. A file's first includes the cost of opening the file.

    A file with a `Layout` counts as if it held only its matching bytes, until `in_real_bytes`.
    """
    files = costs.files
    scan_size = sum(np.maximum(files.sizes, 0).tolist())
    sections = split(files, min(adjust_split_size(scan_size, workers * _TILES_A_WORKER, split_size), split_size))
    parts = [sections[np.flatnonzero(~np.isin(sections.files, list(files.layouts)))]]
    for number, layout in files.layouts.items():
        bounds = np.array(layout.totals if layout.matching else [0, 0])
        lengths = np.diff(bounds)
        parts.append(Splits(np.full(len(lengths), number), bounds[:-1], lengths, weights=lengths))
    sections = Splits.concatenate(parts)
    return replace(sections, weights=_leads(costs, sections) + costs.of_bytes(sections.files, sections.lengths))


def in_real_bytes(files: Files, splits: Splits) -> Splits:
    """Give the splits of the files with a `Layout` the bytes that were ruled out, so that they cover those files."""
    starts, ends = splits.starts.copy(), splits.starts + splits.lengths
    for at in np.flatnonzero(np.isin(splits.files, list(files.layouts))).tolist():
        number, start, end = int(splits.files[at]), int(starts[at]), int(ends[at])
        layout = files.layouts[number]
        starts[at] = layout.byte_after(start) if start else files.first_bytes[number]
        ends[at] = layout.byte_after(end) if end < layout.totals[-1] else files.sizes[number]
    return Splits(splits.files, starts, ends - starts, splits.weights)


def line_of(costs: FileCosts, sections: Splits) -> Line:
    openings, cuttings = costs.opening[sections.files], costs.cutting[sections.files]
    can_be_cut = costs.can_be_cut[sections.files] & (sections.weights >= _FEWEST_PIECES * (openings + cuttings))
    return Line(sections.weights, _leads(costs, sections), openings, cuttings, can_be_cut)


def cut(sections: Splits, line: Line, cuts: Ints) -> tuple[Splits, Ints]:
    """Cut sections at some places on their line. Return the pieces, and the place at which each starts."""
    section_places = line.ends - line.costs
    inside = line.ends.searchsorted(cuts, "right")
    cost_before_cut = np.maximum(cuts - (section_places + line.leads)[inside], 0)
    shares = cost_before_cut / np.maximum(line.costs - line.leads, 1)[inside]
    bytes_before_cut = (sections.lengths[inside] * shares).astype(np.int64)

    # A piece starts at each section and at each cut, and ends where the next does, or with its section.
    numbers = np.append(np.arange(len(sections)), inside)
    places = np.append(section_places, cuts)
    offsets = np.append(np.zeros_like(section_places), bytes_before_cut)
    order = np.lexsort((places, numbers))
    numbers, places, offsets = numbers[order], places[order], offsets[order]
    is_last = np.diff(numbers, append=len(sections)) > 0
    lengths = np.where(is_last, sections.lengths[numbers], np.roll(offsets, -1)) - offsets
    weights = np.diff(places, append=line.length)

    kept = np.flatnonzero((lengths > 0) | is_last)
    return Splits(sections.files[numbers], sections.starts[numbers] + offsets, lengths, weights)[kept], places[kept]


def _leads(costs: FileCosts, sections: Splits) -> Ints:
    is_first: Flags = np.diff(sections.files, prepend=-1) != 0
    return costs.opening[sections.files] * is_first
