"""All that an explanation says, as plain text and bar lengths. The terminal and HTML forms add only style."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Tone = Literal["main", "muted", "warning"]


class Finding(NamedTuple):
    title: str
    evidence: str
    remedy: str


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
