"""How long a commit goes on, and how long it waits between attempts."""

import random
from collections.abc import Mapping
from math import inf
from time import monotonic

from pyiceberg.utils.properties import property_as_int

from pyiceberg_planutil.writing.answers import Answer

_DEFAULT_RETRIES = 4
_MOST_CONFLICTS_ON_ONE_VERSION = 9  # about half a minute, for a cache to expire or a lock to be released
_MOST_DOUBLINGS = 32
_LONGEST_WAIT_IN_ATTEMPTS = 16


class Retries:
    """Follows a table's `commit.retry.*` properties.

    Unless the table sets a number of retries, lost races are not counted. Someone wins each race, so on a busy table
    they are no sign of a fault. Many of them while the table does not change are.
    """

    def __init__(self, properties: Mapping[str, str]) -> None:
        def setting(name: str, default: int) -> int:
            return max(property_as_int(dict(properties), f"commit.retry.{name}", default) or 0, 0)

        self.failures = 0
        self._counts_races = "commit.retry.num-retries" in properties
        self._left = setting("num-retries", _DEFAULT_RETRIES)
        self._shortest, self._longest = setting("min-wait-ms", 100) / 1000, setting("max-wait-ms", 60_000) / 1000
        self._timeout = setting("total-timeout-ms", 1_800_000) / 1000
        self._deadline = inf
        self._version: str | None = None
        self._failures_on_version = 0

    @property
    def is_stuck(self) -> bool:
        """Whether so many attempts have failed on one version of the table that no other writer can be the cause."""
        return not self._counts_races and self._failures_on_version >= _MOST_CONFLICTS_ON_ONE_VERSION

    def wait_after(self, answer: Answer, version: str, seconds: float) -> float | None:
        """Return the wait after an attempt that took `seconds` on a version of the table, or None to give up."""
        self.failures += 1
        self._failures_on_version = self._failures_on_version + 1 if version == self._version else 1
        self._version = version
        self._deadline = min(self._deadline, monotonic() + self._timeout)  # writing the rows does not count
        is_counted = self._counts_races or answer is not Answer.LOST_RACE
        self._left -= is_counted
        if (
            answer in (Answer.DENIED, Answer.INVALID)
            or self._left < 0
            or self.is_stuck
            or monotonic() >= self._deadline
        ):
            return None
        longest = self._shortest * 2 ** min(self.failures, _MOST_DOUBLINGS)
        if not is_counted and self._failures_on_version == 1:
            # Others are committing, and a longer wait would only let them starve this writer.
            longest = min(longest, self._shortest + _LONGEST_WAIT_IN_ATTEMPTS * seconds)
        wait = random.SystemRandom().uniform(self._shortest, min(longest, self._longest))
        return max(min(wait, self._longest, self._deadline - monotonic()), 0)
