"""The library's own errors. Bad arguments raise `ValueError` or `TypeError` instead."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, Literal


class Failure(Enum):
    """What trying again would do."""

    PASSING = auto()
    """Throttling, a server's failure or a broken connection: it may work after a wait."""
    REFUSED = auto()
    """It may work with new credentials."""
    LASTING = auto()


class PlanUtilError(Exception):
    """Base of every error that this library defines."""

    failure = Failure.LASTING
    """That of the client's error behind this one. Unlike `__cause__`, it is pickled."""


class UnreadableFileError(PlanUtilError):
    """A file is missing, damaged or out of reach. `__cause__` holds the underlying error, if there is one."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}")
        self.path = path
        self.reason = reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.reason), vars(self)


class UnsupportedError(PlanUtilError):
    """The table uses a feature that cannot be read or written right."""


class LimitExceededError(PlanUtilError):
    """The input is past one of the library's stated limits."""


class HistoryError(PlanUtilError):
    """A stream cannot go on without losing or repeating rows."""


class CheckpointError(PlanUtilError):
    """A checkpoint is damaged, belongs to another table or consumer, or was committed out of order."""


class RewriteError(PlanUtilError):
    """New files could not be written, or are not what they should be. The table is as it was."""


class CommitConflictError(PlanUtilError):
    """Another writer's change rules some of a compaction out, or other writers committed first at every attempt."""


class CommitStateUnknownError(PlanUtilError):
    """The catalog did not say whether it took a commit. No file has been removed."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Tell how to install an optional package if importing it fails."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. Run: pip install 'pyiceberg-planutil[{extra}]'", name=error.name) from error


class Message(str):
    """An error's text, with a second wording for the command, whose users pass options instead of arguments.

    >>> message = "Pass " + argument("start", "latest")
    >>> message, message.for_command
    ('Pass start="latest"', 'Pass --start latest')
    """

    for_command: str

    def __new__(cls, text: str, for_command: str | None = None) -> "Message":
        message = super().__new__(cls, text)
        message.for_command = for_command or getattr(text, "for_command", text)
        return message

    def __add__(self, other: str) -> "Message":
        return Message(f"{self}{other}", self.for_command + Message(other).for_command)

    def __radd__(self, other: str) -> "Message":
        return Message(other) + self


def argument(name: str, value: str | Literal[True] | None = None) -> Message:
    """Name an argument in an error, with a value to give it. Other things, such as a table property, have one name."""
    option = f"--{name.replace('_', '-')}" if name.isidentifier() else name
    if isinstance(value, str):
        return Message(f'{name}="{value}"', f"{option} {value}")
    return Message(f"{name}=True" if value else name, option)
