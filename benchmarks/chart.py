"""The chart of README.md: how many times faster than each peer we are, in every timed case."""

from itertools import cycle
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from more_itertools import map_reduce

from benchmarks.cases import CASES
from benchmarks.model import Results
from benchmarks.sides import SIDES
from benchmarks.verdicts import figure


def draw(results: Results, path: Path) -> None:
    speedups = {
        (name, peer): theirs / ours
        for name, case in CASES.items()
        for peer in case.sides
        if not SIDES[peer].ours
        and (theirs := figure(results, name, peer, "seconds"))
        and (ours := figure(results, name, SIDES[peer].rival, "seconds"))
    }
    names = list(dict.fromkeys(name for name, _ in speedups))
    chart = Figure(figsize=(9, 1.5 + 0.22 * len(names)), layout="constrained")
    axes = chart.subplots()
    by_label = map_reduce(speedups, lambda pair: SIDES[pair[1]].label)
    for (label, pairs), marker in zip(by_label.items(), cycle("osD^vP*X")):
        rows = [names.index(name) for name, _ in pairs]
        axes.scatter([speedups[pair] for pair in pairs], rows, label=label, marker=marker, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="The peer's time divided by ours. Left of the line, the peer is faster.")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names), -1)
    axes.grid(color="0.9")
    chart.legend(loc="outside upper center", ncols=len(SIDES), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):  # Equal figures give an equal file.
        chart.savefig(path, metadata={"Date": None})
