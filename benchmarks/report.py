"""Results as Markdown, and their place between the markers of a page."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from more_itertools import map_reduce, unique_everseen

from benchmarks.cases import ACTIVITIES, CASES, GROUPS, HEADLINE
from benchmarks.model import Case, Results, Target
from benchmarks.sides import SIDES
from benchmarks.verdicts import figure, reached

_MEASURES = {  # For each metric, its name and its unit. Less is better in all.
    "seconds": ("Time", "s"),
    "first_batch": ("First batch", "s"),
    "per_batch": ("Time a batch", "s"),
    "per_commit": ("Time a commit", "s"),
    "cpu_seconds": ("The driver's CPU time", "s"),
    "batch_growth": ("Growth of a batch's time", "x"),
    "gil_share": ("CPU time that holds the GIL", "%"),
    "wait": ("Wait between batches", "s"),
    "peak_mb": ("Memory", "MB"),
    "worker_mb": ("Ray worker memory", "MB"),
    "read_mb": ("Bytes read", "MB"),
    "fetched_mb": ("Bytes fetched", "MB"),
    "memory_growth": ("Memory growth", "x"),
}
_MEASURES_OF_WORKERS = {"idle": ("idle", "%"), "work": ("work in all", "s"), "misjudged": ("error of `explain()`", "%")}
_CLEARLY_QUICKER = 1.25


def fill(page: str, results: Results) -> str:
    """Replace what lies between `<!-- bench:NAME -->` and `<!-- /bench -->`, for each group and for the summaries."""
    parts = {name: table(cases, results) for name, cases in GROUPS.items()}
    parts |= {part.__name__: part(results) for part in (headline, losses, summary, environment)}
    pattern = r"(<!-- bench:([\w-]+) -->\n).*?(<!-- /bench -->)"
    return re.sub(pattern, lambda found: f"{found[1]}{parts[found[2]]}\n{found[3]}", page, flags=re.DOTALL)


def headline(results: Results) -> str:
    """Our time in each of a few cases, beside that of the quickest peer and that of pyiceberg."""
    rows = [["Work", "Ours", "Quickest peer", "pyiceberg"], ["---", "---:", "---:", "---:"]]
    for (name, ours), title in HEADLINE.items():
        times = _times(results, name)
        if ours in times and (peer := _quickest_peer(times, ours)):
            cells = {side: _quantity(time, "s") for side, time in times.items()}
            rows.append([title, cells[ours], f"{SIDES[peer].label}: {cells[peer]}", cells.get("pyiceberg", "")])
    return _markdown(rows)


def losses(results: Results) -> str:
    """The cases in which a peer is quicker than we are, by more than the noise."""
    rows = [["Work", "Ours", "Quickest peer"], ["---", "---:", "---:"]]
    for group, cases in GROUPS.items():
        for case in cases:
            times = _times(results, case.name)
            for ours in times:
                peer = _quickest_peer(times, ours)
                if peer and times[ours] > _CLEARLY_QUICKER * times[peer]:
                    theirs = f"{SIDES[peer].label}: {_quantity(times[peer], 's')}"
                    rows.append([f"{ACTIVITIES.get(group, '')}{case.title}", _quantity(times[ours], "s"), theirs])
    return _markdown(rows)


def _times(results: Results, name: str) -> dict[str, float]:
    metric = "per_batch" if "per_batch" in CASES[name].metrics else "seconds"
    return {side: time for side in CASES[name].sides if (time := figure(results, name, side, metric))}


def _quickest_peer(times: dict[str, float], ours: str) -> str | None:
    """Bare PyArrow is no peer: it does no Iceberg."""
    peers = [side for side in times if not SIDES[side].ours and SIDES[side].rival == ours and side != "pyarrow"]
    return min(peers, key=times.__getitem__, default=None)


def summary(results: Results) -> str:
    required = [(case, target) for case in CASES.values() for target in case.targets if not target.goal]
    missed = [case.name for case, target in required if _verdict(results, case, target) != "met"]
    line = f"{len(required) - len(missed)} of the {len(required)} targets are met."
    if missed:
        line += f" The others, missed or with no figure, are in {_names(unique_everseen(missed))}."
    return line


def environment(results: Results) -> str:
    if not results:
        return "Not measured yet."
    by_environment = map_reduce(results, lambda name: results[name]["environment"])
    usual = Counter(result["environment"] for result in results.values()).most_common(1)[0][0]
    lines = [f"Measured on {usual}. {_pyarrow_versions(results)}."]
    lines += [f"Except {_names(names)}: {other}." for other, names in by_environment.items() if other != usual]
    return "\n\n".join(lines)


def table(cases: Sequence[Case], results: Results) -> str:
    """A row for each measure of each case, a column for each side, and the best figure of a row in bold."""
    cases = [case for case in cases if case.name in results]
    if not cases:
        return "Not measured yet."
    sides = [side for side in SIDES if any(side in case.sides for case in cases)]
    head = ["Case", "Measure", *(SIDES[side].label for side in sides), "Target"]
    rows = [head, ["---", "---", *["---:"] * len(sides), "---"]]
    rows += [row for case in cases for row in _rows(case, sides, results)]
    width = len(head) if any(case.targets for case in cases) else -1
    return _markdown(row[:width] for row in rows)


def _markdown(rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _pyarrow_versions(results: Results) -> str:
    outcomes = ((side, outcome) for result in results.values() for side, outcome in result["sides"].items())
    used = [(outcome["pyarrow"], side) for side, outcome in outcomes if "pyarrow" in outcome]
    (usual, _), *others = Counter(version for version, _ in used).most_common()
    labels = map_reduce(unique_everseen(used), lambda pair: pair[0], lambda pair: f'"{SIDES[pair[1]].label}"')
    return f"PyArrow is {usual}" + "".join(
        f", and {version} under {' and '.join(labels[version])}" for version, _ in others
    )


def _rows(case: Case, sides: list[str], results: Results) -> Iterator[list[str]]:
    title = f"{case.title} (`{case.name}`)"
    failures = {side: outcome.get("failure", "") for side, outcome in results[case.name]["sides"].items()}
    for metric in case.metrics:
        name, unit = _measure(metric)
        figures = {side: value for side in sides if (value := figure(results, case.name, side, metric)) is not None}
        cells = {side: _quantity(value, unit) for side, value in figures.items()}
        if len(cells) > 1:
            best = _quantity(min(figures.values()), unit)
            cells = {side: f"**{cell}**" if cell == best else cell for side, cell in cells.items()}
        targets = "<br>".join(_target(results, case, target) for target in case.targets if target.metric == metric)
        yield [title, name, *((failures | cells).get(side, "") for side in sides), targets]
        title, failures = "", {}


def _target(results: Results, case: Case, target: Target) -> str:
    value, verdict = reached(results, case, target), _verdict(results, case, target)
    times, scale = target.at_most, ""
    wording = f"at most {_quantity(times, _measure(target.metric)[1])}"
    if target.peer:
        peer = SIDES[target.peer].label.replace("Ours", "ours") + (f" in `{target.case}`" if target.case else "")
        wording = f"{1 / times:g}x better than {peer}" if times < 1 else f"at most {times:.3g}x {peer}"
        scale = "" if value is None else f" ({1 / value if times < 1 else value:.2f}x)"
    return f"{'Goal: ' if target.goal else ''}{wording}: {verdict}{scale}"


def _verdict(results: Results, case: Case, target: Target) -> str:
    value = reached(results, case, target)
    return "no figure" if value is None else "met" if value <= target.at_most else "**missed**"


def _measure(metric: str) -> tuple[str, str]:
    if metric in _MEASURES:
        return _MEASURES[metric]
    kind, _, workers = metric.rpartition("_")
    name, unit = _MEASURES_OF_WORKERS[kind]
    return f"{workers} workers: {name}", unit


def _quantity(value: float, unit: str) -> str:
    if unit == "x":
        return f"{value:,.2f}x"
    if unit == "%":
        return f"{value:.0%}"
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _names(cases: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in cases)
