"""A page for a terminal. Every string goes in as `Text`, so that none is taken for markup."""

from collections.abc import Iterator

from rich.console import Console, ConsoleOptions
from rich.text import Text

from pyiceberg_planutil.scan.explaining.page import Page

_WIDEST = 100
_LONGEST_BAR = 36
_NARROWEST_COLUMN = 4
_GAP = "  "
_STYLES = {"main": "cyan", "muted": "dim", "warning": "yellow"}


def draw(page: Page, console: Console, options: ConsoleOptions) -> Iterator[Text]:
    width = min(options.max_width, _WIDEST)
    yield Text.assemble((page.title, "bold"), ": ", page.summary)
    yield from _pairs(page.details, console, width)
    yield from _charts(page, width, block="#" if options.ascii_only else "■")
    for finding in page.findings:
        yield Text(f"\n! {finding.title}", "bold yellow")
        yield from _pairs({"Why": finding.evidence, "Fix": finding.remedy}, console, width)
    if not page.findings:
        yield Text(f"\n{page.verdict}")


def plain_text(page: Page) -> str:
    """Return the page without colour, fit for the width and the encoding of standard output."""
    console = Console(force_jupyter=False)
    lines = Text("\n").join(draw(page, console, console.options)).wrap(console, console.width)
    return "\n".join(line.plain.rstrip() for line in lines)


def _pairs(pairs: dict[str, str], console: Console, width: int) -> Iterator[Text]:
    names = max(map(len, pairs))
    for name, text in pairs.items():
        for number, line in enumerate(Text(text).wrap(console, max(width - names - 2 * len(_GAP), _NARROWEST_COLUMN))):
            yield Text.assemble(_GAP, (("" if number else name).ljust(names), "dim"), _GAP, line.plain.rstrip())


def _charts(page: Page, width: int, block: str) -> Iterator[Text]:
    bars = [bar for chart in page.charts for bar in chart.bars]
    labels = max((len(bar.label) for bar in bars), default=0)
    figures = max((len(bar.figure) for bar in bars), default=0)
    room = min(max(width - labels - figures - 2 * len(_GAP) - 1, _NARROWEST_COLUMN), _LONGEST_BAR)
    for chart in page.charts:
        yield Text.assemble("\n", (chart.title, "bold"), (chart.note and _GAP + chart.note, "dim"))
        for bar in chart.bars:
            blocks = block * max(round(chart.share(bar) * room), bar.amount > 0)
            drawn = (blocks and blocks + " ", _STYLES[bar.tone])
            yield Text.assemble(_GAP, bar.label.ljust(labels), _GAP, drawn, bar.figure)
