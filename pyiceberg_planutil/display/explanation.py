"""`Explanation`: one page, drawn for a terminal or a notebook. Users' text is never taken for markup."""

from collections.abc import Iterator
from html import escape

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from pyiceberg_planutil.display.page import Bar, Chart, Finding, Page

_WIDEST = 100
_LONGEST_BAR = 36
_NARROWEST_COLUMN = 4
_GAP = "  "
_STYLES = {"main": "cyan", "muted": "dim", "warning": "yellow"}

# Styles are inline, because notebooks and their viewers drop style sheets or share them between cells.
_PAGE = "max-width:50em;font:14px/1.5 system-ui,sans-serif;font-variant-numeric:tabular-nums;overflow-wrap:anywhere"
_FAINT = "opacity:.72"
_COLOURS = {"main": "#2f8fdd", "muted": "#8b949e99", "warning": "#d9920a"}


class Explanation:
    """A plan, for a person. Print it, pass it to rich, or leave it as the last value of a prompt or notebook cell."""

    def __init__(self, page: Page) -> None:
        self._page = page

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What slows the scan, each with a `title`, its `evidence` and a `remedy`."""
        return tuple(self._page.findings)

    def __repr__(self) -> str:
        return _plain_text(self._page)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        return _draw(self._page, console, options)

    def _repr_html_(self) -> str:
        return _html(self._page)


def _draw(page: Page, console: Console, options: ConsoleOptions) -> Iterator[Text]:
    width = min(options.max_width, _WIDEST)
    yield Text.assemble((page.title, "bold"), ": ", page.summary)
    yield from _pairs(page.details, console, width)
    yield from _charts(page, width, block="#" if options.ascii_only else "■")
    for finding in page.findings:
        yield Text(f"\n! {finding.title}", "bold yellow")
        yield from _pairs({"Why": finding.evidence, "Fix": finding.remedy}, console, width)
    if not page.findings:
        yield Text(f"\n{page.verdict}")


def _plain_text(page: Page) -> str:
    """Return the page without colour, fit for the width and the encoding of standard output."""
    console = Console(force_jupyter=False)
    lines = Text("\n").join(_draw(page, console, console.options)).wrap(console, console.width)
    return "\n".join(line.plain.rstrip() for line in lines)


def _pairs(pairs: dict[str, str], console: Console, width: int) -> Iterator[Text]:
    name_width = max(map(len, pairs))
    text_width = max(width - name_width - 2 * len(_GAP), _NARROWEST_COLUMN)
    for name, text in pairs.items():
        for number, line in enumerate(Text(text).wrap(console, text_width)):
            label = name if number == 0 else ""
            yield Text.assemble(_GAP, (label.ljust(name_width), "dim"), _GAP, line.plain.rstrip())


def _charts(page: Page, width: int, block: str) -> Iterator[Text]:
    bars = [bar for chart in page.charts for bar in chart.bars]
    label_width = max((len(bar.label) for bar in bars), default=0)
    figure_width = max((len(bar.figure) for bar in bars), default=0)
    free_width = width - label_width - figure_width - 2 * len(_GAP) - 1
    longest = min(max(free_width, _NARROWEST_COLUMN), _LONGEST_BAR)
    for chart in page.charts:
        note = _GAP + chart.note if chart.note else ""
        yield Text.assemble("\n", (chart.title, "bold"), (note, "dim"))
        for bar in chart.bars:
            length = max(round(chart.share(bar) * longest), 1)
            drawn = block * length + " " if bar.amount > 0 else ""
            yield Text.assemble(_GAP, bar.label.ljust(label_width), _GAP, (drawn, _STYLES[bar.tone]), bar.figure)


def _html(page: Page) -> str:
    """It takes its text colour and background from the notebook, and so suits light and dark themes."""
    heading = _div(_text(page.title, "font-size:1.2em;font-weight:600") + _text(page.summary), "margin-bottom:.5em")
    details = "".join(_pair(name, text, "6em") for name, text in page.details.items())
    charts = "".join(map(_chart, page.charts))
    findings = "".join(map(_finding, page.findings)) or _text(page.verdict, "margin-top:1em")
    return _div(heading + details + charts + findings, _PAGE)


def _chart(chart: Chart) -> str:
    heading = _text(chart.title, "font-weight:600") + _text(chart.note, _FAINT)
    bars = "".join(_bar(bar, chart.share(bar)) for bar in chart.bars)
    return _div(heading, "display:flex;flex-wrap:wrap;column-gap:.8em;margin:1em 0 .2em") + bars


def _bar(bar: Bar, share: float) -> str:
    length = f"width:max({share * 55:.1f}%,2px);margin-right:.6em" if share else "width:0"
    block = _div("", f"flex:none;height:.9em;border-radius:2px;background:{_COLOURS[bar.tone]};{length}")
    track = _div(block + _text(bar.figure), "flex:1;display:flex;align-items:center")
    return _div(_text(bar.label, "flex:0 0 min(13em,38%)") + track, "display:flex")


def _finding(finding: Finding) -> str:
    body = _pair("Why", finding.evidence, "3.2em") + _pair("Fix", finding.remedy, "3.2em")
    warning = _COLOURS["warning"]
    box = f"margin-top:1em;padding:.5em .9em;border-left:3px solid {warning};background:{warning}1a"
    return _div(_text(finding.title, "font-weight:600") + body, box)


def _pair(name: str, text: str, width: str) -> str:
    return _div(_text(name, f"flex:0 0 {width};{_FAINT}") + _text(text), "display:flex")


def _text(text: str, style: str = "") -> str:
    """Escape text; all of a page's goes through here. The classes keep MathJax away from its dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</div>'


def _div(inner_html: str, style: str) -> str:
    return f'<div style="{style}">{inner_html}</div>'
