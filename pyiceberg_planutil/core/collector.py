"""Keeping Python's cycle collector out of the way while a large plan is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Hold off cycle collection. A plan has no cycles, yet passes over its objects would take half its time."""
    if not gc.isenabled():  # by the user, or by another thread that will also turn it on again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
