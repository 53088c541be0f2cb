"""The page that `plan.explain()` shows."""

from pyiceberg_planutil.display.filters import filter_detail
from pyiceberg_planutil.display.page import Bar, Chart, Finding, Page, Tone
from pyiceberg_planutil.display.words import counted, duration, listed, printable, shortened, size
from pyiceberg_planutil.scan.findings import Facts
from pyiceberg_planutil.scan.loads import Balance, histogram
from pyiceberg_planutil.scan.report import ScanReport, Setting


def write_page(facts: Facts) -> Page:
    report = facts.report
    charts = []
    if facts.candidate_files:
        charts.append(_funnel(facts))
    if facts.tasks:
        charts += [_histogram(facts), _balance(facts)]
    looked_at = "the table's layout" if facts.rewriting_helps else "the files of these commits"
    return Page(
        title=printable(report.table_name or "Scan"),
        summary=_summary(report),
        details={name: printable(text) for name, text in _details(facts).items() if text},
        charts=charts,
        findings=[Finding(*map(printable, finding)) for finding in facts.find()],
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
        "Filter": filter_detail(facts.request.row_filter, facts.request.schema),
        "Columns": listed([shortened(name, 40) for name in report.projected_field_names], 8) or "none",
        "Limit": "" if facts.request.limit is None else counted(facts.request.limit, "row"),
        "Deletes": ", ".join(counted(count, kind) for kind, count in deletes.items() if count),
        "Straggler": _straggler(facts),
        "Settings": ", ".join(
            _setting(name, setting)
            for name, setting in report.settings.items()
            if setting.origin != "default" or name == "split_size"
        ),
    }


def _straggler(facts: Facts) -> str:
    if facts.straggler is None:
        return ""
    shares, path, bytes_read = facts.straggler
    return (
        f"One task takes {shares:.1f} times the share of each of {facts.workers:,} workers."
        f" It reads {size(bytes_read)} of {shortened(path.rpartition('/')[2], 80)}."
    )


def _setting(name: str, setting: Setting) -> str:
    if name in ("split_size", "open_file_cost"):
        value = size(setting.value)
    else:
        value = "+".join(setting.value) if name == "group_by" else str(setting.value)
    return f"{name} {value}" if setting.origin == "argument" else f"{name} {value} ({setting.origin})"


def _funnel(facts: Facts) -> Chart:
    report, steps = facts.report, facts.funnel
    opened = f"{report.scanned_data_manifests:,} of {counted(report.total_data_manifests, 'manifest')} opened"
    bars = [Bar(step, files, counted(files, "file"), "muted") for step, files in steps.items()]
    return Chart("Pruning", opened if report.total_data_manifests else "", [*bars[:-1], bars[-1]._replace(tone="main")])


def _histogram(facts: Facts) -> Chart:
    spread, split_size = facts.report.task_weights, facts.trace.settings.rules.split_size
    bars = [
        Bar(f"{size(low)} to {size(high)}", tasks, counted(tasks, "task"), "warning" if high > split_size else "main")
        for low, high, tasks in histogram(facts.tasks, split_size)
    ]
    return Chart("Task weights", f"median {size(spread.median)}, heaviest {size(spread.max)}", bars)


def _balance(facts: Facts) -> Chart:
    def bar(label: str, balance: Balance, tone: Tone) -> Bar:
        load = f"{size(balance.bytes_read)} in {counted(balance.files_opened, 'file')}"
        return Bar(f"{label} ({balance.tasks:,})", balance.busiest, f"{load}, workers {balance.use:.0%} busy", tone)

    bars = [bar("Whole files", facts.whole_file_balance, "muted"), bar("These tasks", facts.balance, "main")]
    proviso = ", if the work lies evenly in each file" if facts.is_balance_in_doubt else ""
    return Chart("Worker balance", f"the busiest of {counted(facts.workers, 'worker')}{proviso}", bars)
