"""Hooks that must run. A test whose hook is never called tests no race and no fault, so it fails."""

from functools import wraps
from inspect import isfunction, signature

import pytest

waiting = set()


def must_run(function):
    """Wrap a function, so that the test fails unless it has been called by the end."""

    @wraps(function)
    def hook(*arguments, **options):
        waiting.discard(hook)
        return function(*arguments, **options)

    waiting.add(hook)
    return hook


class CheckedPatch(pytest.MonkeyPatch):
    """The `monkeypatch` fixture. A function that it sets must run, unless it takes no argument and so is a setting.

    For one that need not run, or must not, set a `Mock` or a `partial`.
    """

    def setattr(self, *target_and_value, **options):
        *target, value = target_and_value
        is_hook = isfunction(value) and signature(value).parameters
        super().setattr(*target, must_run(value) if is_hook else value, **options)
