"""A page for a terminal. Every string goes in as `Text`, so that none is taken for markup."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.constrain import Constrain
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from pyiceberg_planutil.scan.explaining.page import Page

_WIDEST = 100
_LONGEST_BAR = 36
_INDENT = 2
_STYLES = {"main": "cyan", "muted": "dim", "warning": "yellow"}


def draw(page: Page, options: ConsoleOptions) -> Iterator[RenderableType]:
    return (Constrain(part, _WIDEST) for part in _parts(page, options))


def plain_text(page: Page) -> str:
    """Return the page without colour, fit for the width and the encoding of standard output."""
    console = Console(force_jupyter=False)
    lines = (line for part in draw(page, console.options) for line in console.render_lines(part, pad=False))
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def _parts(page: Page, options: ConsoleOptions) -> Iterator[RenderableType]:
    yield Text.assemble((page.title, "bold"), ": ", page.summary)
    yield _pairs(page.details)
    yield from _charts(page, options)
    for finding in page.findings:
        yield Text(f"\n! {finding.title}", "bold yellow")
        yield _pairs({"Why": finding.evidence, "Fix": finding.remedy})
    if not page.findings:
        yield Text(f"\n{page.verdict}")


def _pairs(pairs: dict[str, str]) -> Padding:
    grid = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, text in pairs.items():
        grid.add_row(Text(name), Text(text))
    return Padding(grid, (0, 0, 0, _INDENT), expand=False)


def _charts(page: Page, options: ConsoleOptions) -> Iterator[Text]:
    bars = [bar for chart in page.charts for bar in chart.bars]
    labels = max((cell_len(bar.label) for bar in bars), default=0)
    figures = max((cell_len(bar.figure) for bar in bars), default=0)
    room = min(max(options.max_width - _INDENT - labels - figures - 3, 4), _LONGEST_BAR)
    for chart in page.charts:
        yield Text.assemble("\n", (chart.title, "bold"), (f"  {chart.note}", "dim"))
        for bar in chart.bars:
            blocks = ("#" if options.ascii_only else "■") * max(round(chart.share(bar) * room), bar.amount > 0)
            label = " " * _INDENT + bar.label.ljust(labels + 2)
            yield Text.assemble(label, (blocks, _STYLES[bar.tone]), " " * bool(blocks), bar.figure)
