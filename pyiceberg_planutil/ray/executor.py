"""A `concurrent.futures` executor whose calls are Ray tasks."""

import concurrent.futures
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from functools import partial
from math import ceil
from threading import Lock, Thread
from typing import Any, NamedTuple, ParamSpec, TypeVar

import pyarrow as pa
import ray
from cachetools.func import ttl_cache
from ray.data import DataContext
from ray.exceptions import RayError, RayTaskError

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.manifests.workers import ForLargeScans
from pyiceberg_planutil.pushdown.cluster import cluster_cpus

P = ParamSpec("P")
T = TypeVar("T")

# More tasks than can run keep workers busy between two, and make an autoscaling cluster grow.
_TASKS_A_CPU = 2
_FEWEST_TASKS = 4

# Threads read fewer bytes of manifests than this in about the time that Ray's workers take to start.
_MANIFEST_BYTES_THAT_PAY = 64 * MIB
_MOST_CORES_THAT_THREADS_USE = 4
_WHERE_TASKS_RUN = ("label_selector", "fallback_strategy", "resources", "runtime_env", "scheduling_strategy")


class _Call(NamedTuple):
    future: Future[Any]
    function: Callable[[], Any]


class RayExecutor(Executor):
    """Runs calls on a Ray cluster: for `plan_scan`, `plan_changes`, `plan_compaction` and `CompactionPlan.run`.

    Ray gets twice as many calls as the cluster can run at once. The others wait here, where they can be cancelled.
    Ray runs a call again if its worker or node dies. As with any Ray task, the first call starts Ray if need be.

    Args:
        ray_options: As for `ray.remote`: `num_cpus`, `memory`, `max_retries`, `runtime_env` and the like.
    """

    def __init__(self, **ray_options: Any) -> None:
        self._task: Any = ray.remote(**{"name": "planutil", **ray_options})(_run)
        self._cpus_a_task = ray_options.get("num_cpus") or 1
        self._cluster_cpus = ttl_cache(maxsize=1, ttl=1)(cluster_cpus)  # each answer is a request to the cluster
        self._lock = Lock()
        self._waiting: deque[_Call] = deque()
        self._sent: set[Future[Any]] = set()
        self._is_shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = _Call(Future(), partial(fn, *args, **kwargs))
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not ray.is_initialized():
                ray.init()
            self._waiting.append(call)
        try:
            self._send_waiting()
        except BaseException:  # Ctrl-C: the caller will never have this future
            call.future.cancel()
            raise
        return call.future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Ray itself keeps running."""
        with self._lock:
            self._is_shut_down = True
            futures = [*self._sent, *(call.future for call in self._waiting)]
        if cancel_futures:
            for future in reversed(futures):
                future.cancel()
        if wait:
            concurrent.futures.wait([future for future in futures if not future.cancelled()])

    def _send_waiting(self) -> None:
        while call := self._next_call():
            try:
                if not ray.is_initialized():  # or sending would start another cluster
                    raise RuntimeError("Ray was shut down while calls were waiting for it")
                outcome = self._task.remote(call.function).future()
            except BaseException as error:  # it cannot be pickled, Ray has gone, or the user has pressed Ctrl-C
                self._release(call.future)
                call.future.set_exception(error)
                if not isinstance(error, Exception):
                    raise
            else:
                outcome.add_done_callback(partial(self._finish_on_a_thread, call.future))

    def _next_call(self) -> _Call | None:
        """Take the next call that has not been cancelled, if Ray has room for one."""
        most = self._most_sent() if self._waiting else 0
        with self._lock:
            while self._waiting and len(self._sent) < most:
                call = self._waiting.popleft()
                if call.future.set_running_or_notify_cancel():
                    self._sent.add(call.future)
                    return call
        return None

    def _most_sent(self) -> int:
        try:
            cpus = self._cluster_cpus() or 0
        except RayError:  # sending will then fail too, and that error reaches the caller
            cpus = 0
        return max(ceil(_TASKS_A_CPU * cpus / self._cpus_a_task), _FEWEST_TASKS)

    def _finish_on_a_thread(self, future: Future[Any], outcome: Future[Any]) -> None:
        """Ray calls this on the thread that serves its connections, which must not wait for them."""
        Thread(target=self._finish, args=(future, outcome), name="planutil-ray", daemon=True).start()

    def _finish(self, future: Future[Any], outcome: Future[Any]) -> None:
        self._release(future)
        if error := outcome.exception():
            future.set_exception(_as_raised(error))
        else:
            future.set_result(outcome.result())
        self._send_waiting()

    def _release(self, future: Future[Any]) -> None:
        with self._lock:
            self._sent.discard(future)


def manifest_executor(read_options: Mapping[str, Any]) -> ForLargeScans | None:
    """Return the executor for a dataset's manifests, if the cluster has more free CPUs than threads here can use.

    Its tasks run where the dataset's reads do, since other nodes may not reach the table.
    """
    free_cpus = ray.available_resources().get("CPU", 0) if ray.is_initialized() else 0
    if free_cpus <= min(pa.cpu_count(), _MOST_CORES_THAT_THREADS_USE):
        return None
    options = {
        "scheduling_strategy": DataContext.get_current().scheduling_strategy,
        **(read_options.get("ray_remote_args") or {}),
        **read_options,
    }
    placement = {name: options[name] for name in _WHERE_TASKS_RUN if options.get(name) is not None}
    return ForLargeScans(RayExecutor(**placement), _MANIFEST_BYTES_THAT_PAY)


def _run(function: Callable[[], T]) -> T:
    return function()


def _as_raised(error: BaseException) -> BaseException:
    """Return the error that a call raised on its worker. Ray's wrapper, which has the traceback, becomes its cause."""
    if not isinstance(error, RayTaskError):
        return error
    raised: BaseException = error.cause
    raised.__cause__ = error
    return raised
