"""`Explanation`: one page, shown in whatever way its surroundings ask for."""

from rich.console import Console, ConsoleOptions, RenderResult

from pyiceberg_planutil.scan.explaining import notebook, terminal
from pyiceberg_planutil.scan.explaining.facts import Facts
from pyiceberg_planutil.scan.explaining.findings import Finding
from pyiceberg_planutil.scan.explaining.page import write_page


class Explanation:
    """A plan, for a person. Print it, pass it to rich, or leave it as the last value of a prompt or notebook cell."""

    def __init__(self, facts: Facts) -> None:
        self._page = write_page(facts)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What slows the scan, each with a `title`, its `evidence` and a `remedy`."""
        return tuple(self._page.findings)

    def __repr__(self) -> str:
        return terminal.plain_text(self._page)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        return terminal.draw(self._page, console, options)

    def _repr_html_(self) -> str:
        return notebook.html(self._page)
