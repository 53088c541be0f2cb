"""All that an explanation says, as plain text and bar lengths. The renderings add only looks."""

from dataclasses import dataclass
from heapq import nsmallest
from typing import Any, Literal, NamedTuple

from pyiceberg import expressions as ex
from pyiceberg.expressions import AlwaysTrue, BooleanExpression
from pyiceberg.expressions.literals import DateLiteral, TimestampLiteral
from pyiceberg.utils.datetime import to_human_day, to_human_timestamp

from pyiceberg_planutil.display.words import counted, duration, listed, printable, shortened, size
from pyiceberg_planutil.expressions.binding import operands, unbind
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.scan.findings import Balance, Facts, Finding, find
from pyiceberg_planutil.scan.report import ScanReport

_MOST_VALUES = 5
_MOST_TERMS = 6
_DEEPEST = 3

_OPERATORS: dict[type, str] = {
    ex.IsNull: "IS NULL",
    ex.NotNull: "IS NOT NULL",
    ex.IsNaN: "IS NAN",
    ex.NotNaN: "IS NOT NAN",
    ex.EqualTo: "=",
    ex.NotEqualTo: "!=",
    ex.LessThan: "<",
    ex.LessThanOrEqual: "<=",
    ex.GreaterThan: ">",
    ex.GreaterThanOrEqual: ">=",
    ex.In: "IN",
    ex.NotIn: "NOT IN",
    ex.StartsWith: "LIKE",
    ex.NotStartsWith: "NOT LIKE",
}
_TIMES = {DateLiteral: to_human_day, TimestampLiteral: to_human_timestamp}

Tone = Literal["main", "muted", "warning"]


class Bar(NamedTuple):
    label: str
    amount: int
    figure: str
    tone: Tone = "main"


class Chart(NamedTuple):
    title: str
    note: str
    bars: list[Bar]

    def share(self, bar: Bar) -> float:
        """Return a bar's length, from 0 to 1."""
        return max(bar.amount, 0) / max(1, *(other.amount for other in self.bars))


@dataclass(frozen=True)
class Page:
    """Users' text in it has no control characters left, but is not escaped for any markup."""

    title: str
    summary: str
    details: dict[str, str]
    charts: list[Chart]
    findings: list[Finding]
    verdict: str
    """What to say if there is no finding."""


def write_page(facts: Facts) -> Page:
    report = facts.report
    charts = [_funnel(facts)] if facts.candidate_files else []
    charts += [_histogram(facts), _balance(facts)] if facts.tasks else []
    looked_at = "the files of these commits" if facts.is_of_changes else "the table's layout"
    return Page(
        title=printable(report.table_name or "Scan"),
        summary=_summary(report),
        details={name: printable(text) for name, text in _details(facts).items() if text},
        charts=charts,
        findings=[Finding(*map(printable, finding)) for finding in find(facts)],
        verdict=f"No fault found in {looked_at}." if facts.tasks else "There is nothing to read.",
    )


def _summary(report: ScanReport) -> str:
    contents = f"{size(report.total_file_size_in_bytes)}, {counted(report.total_records, 'row')}"
    files = f" from {counted(report.result_data_files, 'file')} ({contents})" if report.tasks else ""
    return f"{counted(report.tasks, 'task')}{files}"


def _details(facts: Facts) -> dict[str, str]:
    report = facts.report
    deletes = {
        "position delete file": report.positional_delete_files,
        "equality delete file": report.equality_delete_files,
        "deletion vector": report.dvs,
    }
    return {
        "Snapshot": "none" if report.snapshot_id is None else str(report.snapshot_id),
        "Planning": duration(report.total_planning_duration),
        "Filter": filter_detail(facts.request),
        "Columns": listed([shortened(name, 40) for name in report.projected_field_names], 8) or "none",
        "Limit": "" if facts.request.limit is None else counted(facts.request.limit, "row"),
        "Deletes": ", ".join(counted(count, kind) for kind, count in deletes.items() if count),
        "Settings": ", ".join(
            f"{name} {_setting(name, setting.value)}" + f" ({setting.origin})" * (setting.origin != "argument")
            for name, setting in report.settings.items()
            if setting.origin != "default" or name == "split_size"
        ),
    }


def _setting(name: str, value: Any) -> str:
    if name in ("split_size", "open_file_cost"):
        return size(value)
    return "+".join(value) if name == "group_by" else str(value)


def _funnel(facts: Facts) -> Chart:
    report, steps = facts.report, facts.funnel
    opened = f"{report.scanned_data_manifests:,} of {counted(report.total_data_manifests, 'manifest')} opened"
    bars = [Bar(step, files, counted(files, "file"), "muted") for step, files in steps.items()]
    return Chart("Pruning", opened if report.total_data_manifests else "", [*bars[:-1], bars[-1]._replace(tone="main")])


def _histogram(facts: Facts) -> Chart:
    spread, split_size = facts.report.task_weights, facts.trace.settings.rules.split_size
    bars = [
        Bar(f"{size(low)} to {size(high)}", tasks, counted(tasks, "task"), "warning" if high > split_size else "main")
        for low, high, tasks in facts.histogram
    ]
    return Chart("Task weights", f"median {size(spread.median)}, heaviest {size(spread.max)}", bars)


def _balance(facts: Facts) -> Chart:
    def bar(label: str, balance: Balance, tone: Tone) -> Bar:
        figure = (
            f"{size(balance.bytes_read)} in {counted(balance.files_opened, 'file')}, workers {balance.use:.0%} busy"
        )
        return Bar(f"{label} ({balance.tasks:,})", balance.busiest, figure, tone)

    bars = [bar("Whole files", facts.whole_file_balance, "muted"), bar("These tasks", facts.balance, "main")]
    return Chart("Worker balance", f"expected load of the busiest of {counted(facts.workers, 'worker')}", bars)


def filter_detail(request: ScanRequest) -> str:
    """Return a request's filter for the details of a page, or nothing if it has none."""
    expression = unbind(request.row_filter, request.schema)
    return "" if isinstance(expression, AlwaysTrue) else shortened(describe_filter(expression), 300)


def describe_filter(expression: BooleanExpression, depth: int = 0) -> str:
    """Return a filter as text, leaving out the bulk of a large one.

    >>> describe_filter(ex.And(ex.In("id", range(10_000)), ex.Or(ex.IsNull("kind"), ex.StartsWith("kind", "cl"))))
    "id IN (0, 1, 2, 3, 4, ... 9,995 more) AND (kind IS NULL OR kind LIKE 'cl%')"
    """
    if isinstance(expression, ex.UnboundPredicate):
        return _predicate(expression)
    if depth > _DEEPEST:
        return "(...)"
    if isinstance(expression, ex.And | ex.Or):
        terms = list(operands(expression, type(expression)))
        texts = [describe_filter(term, depth + 1) for term in terms[:_MOST_TERMS]]
        texts += [f"... {len(terms) - _MOST_TERMS:,} more"] * (len(terms) > _MOST_TERMS)
        text = f" {type(expression).__name__.upper()} ".join(texts)
        return f"({text})" if depth else text
    return "true" if isinstance(expression, ex.AlwaysTrue) else "false"


def _predicate(predicate: Any) -> str:
    start = f"{predicate.term.name} {_OPERATORS[type(predicate)]}"
    if isinstance(predicate, ex.SetPredicate):
        first = nsmallest(_MOST_VALUES, predicate.literals, key=lambda literal: (type(literal).__name__, literal.value))
        return f"{start} ({listed(list(map(_literal, first)), _MOST_VALUES, len(predicate.literals))})"
    if isinstance(predicate, ex.StartsWith | ex.NotStartsWith):
        return f"{start} {_literal(predicate.literal)[:-1]}%'"
    return f"{start} {_literal(predicate.literal)}" if isinstance(predicate, ex.LiteralPredicate) else start


def _literal(literal: Any) -> str:
    value = next((show(literal.value) for kind, show in _TIMES.items() if isinstance(literal, kind)), literal.value)
    if isinstance(value, bytes):
        return f"X'{shortened(value.hex(), 40)}'"
    return "'{}'".format(shortened(value, 40).replace("'", "''")) if isinstance(value, str) else str(value).lower()
