"""The Ray cluster on which Ray Data or Daft runs, and what travels to it."""

import pickle
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Generic, TypeVar

import ray
import ray.cloudpickle
import ray.util.client
from pyiceberg.table import ALWAYS_TRUE

from pyiceberg_planutil.core.tasks import CombinedFileScanTask, FileSplit

T = TypeVar("T")


def cluster_cpus() -> int | None:
    """Return how many tasks can run at once, or None if the cluster has yet to start or to get its workers."""
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    return int(resources.get("CPU", 0)) or None


def without_residuals(task: CombinedFileScanTask) -> CombinedFileScanTask:
    """Keep a copy of the filter out of each task. The reader has all of it."""

    def bare(split: FileSplit) -> FileSplit:
        if split.task.residual is ALWAYS_TRUE:
            return split
        whole = copy(split.task)
        whole.residual = ALWAYS_TRUE
        return FileSplit(whole, split.start, split.length, split.weight)

    return replace(task, splits=tuple(map(bare, task.splits)))


def shared(value: T) -> Callable[[], T]:
    """Return a function that gives the value on any worker, and whose pickle only refers to it.

    The function holds the value itself if Ray has yet to start, or is reached through Ray Client, whose references
    mean nothing inside another library's pickle.
    """
    if not ray.is_initialized() or ray.util.client.ray.is_connected():  # type: ignore[no-untyped-call]
        return lambda: value
    return _InObjectStore(value)


class _InObjectStore(Generic[T]):
    """A value in Ray's object store, whose pickle is only a reference.

    Daft pickles a task while Ray serializes the call that carries it. So Ray still counts the references, and frees
    the value with the last task.
    """

    def __init__(self, value: T) -> None:
        self._reference = ray.put(value)

    def __call__(self) -> T:
        value: T = self._reference.future().result()  # `ray.get` would log a warning in Daft's asynchronous actors
        return value

    def __getstate__(self) -> bytes:
        return bytes(ray.cloudpickle.dumps(self._reference))  # type: ignore[no-untyped-call]

    def __setstate__(self, state: bytes) -> None:
        self._reference = pickle.loads(state)
