"""Keeping Python's cycle collector out of the way while a large plan is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 100_000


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
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()  # There and back puts them in the oldest generation, without a pass over them.
            gc.unfreeze()
        gc.enable()
