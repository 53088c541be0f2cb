"""Hooks that must run. A test whose hook is never called tests no race and no fault, so it fails."""

from functools import wraps

waiting = set()


def must_run(function):
    """Wrap a function, so that the test fails unless it has been called by the end."""

    @wraps(function)
    def hook(*arguments, **options):
        waiting.discard(hook)
        return function(*arguments, **options)

    waiting.add(hook)
    return hook
