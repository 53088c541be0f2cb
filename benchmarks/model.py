"""What a benchmark is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict


@dataclass(frozen=True)
class Side:
    """A contestant: a module of `benchmarks.sides`, and the options that make this variant of it.

    The chart sets a peer against its `rival`.
    """

    label: str
    module: str
    options: Mapping[str, Any] = field(default_factory=dict)
    ours: bool = False
    rival: str = "ours"


@dataclass(frozen=True)
class Target:
    """Met when our `metric` is at most `at_most` times that of `peer`, or, with no peer, at most `at_most`.

    The peer's figure comes from the same case unless `case` names another.
    """

    metric: str
    at_most: float
    peer: str | None = None
    case: str | None = None
    side: str = "ours"
    goal: bool = False


@dataclass(frozen=True)
class Case:
    """One piece of work on one table. Each side does it with its function named `work`.

    `expected` is a part of the answer, for when no peer gives one. The `hopeless` sides get a short time limit,
    and the others `time_limit` seconds.
    """

    name: str
    title: str
    table: str
    work: str
    sides: tuple[str, ...]
    targets: tuple[Target, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    metrics: tuple[str, ...] = ("seconds", "peak_mb")
    expected: Mapping[str, int] = field(default_factory=dict)
    hopeless: tuple[str, ...] = ()
    time_limit: int = 90


class Outcome(TypedDict, total=False):
    """How a side did: its figures and its answer, or why it has none."""

    metrics: dict[str, float]
    answer: dict[str, int]
    pyarrow: str
    runs: int
    failure: str


class CaseResult(TypedDict):
    """The outcome of each side, and the hardware and versions that they ran on."""

    sides: dict[str, Outcome]
    environment: str


Results = dict[str, CaseResult]
