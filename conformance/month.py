"""The two programs of `test_month.py`: one keeps a keyed copy, and one compacts."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io.pyarrow import PyArrowFile

from pyiceberg_planutil import CommitConflictError, MicroBatchPlanner, TableCheckpoint, merge_once
from pyiceberg_planutil.compaction import plan_compaction

FATES = ["as it writes", "before its commit", "after its commit"]


class Program:
    """A process that does one job at a time. It is started again after a kill."""

    def __init__(self, catalog: Catalog, source: str, copy: str) -> None:
        self.fates: list[str] = []
        """Where it is yet to be killed. Each waits for a job that comes to that point."""
        self._command = [sys.executable, "-m", __name__, catalog.properties["uri"], source, copy]
        self._start()

    def begin(self, job: str) -> None:
        print(job, *self.fates[:1], file=self._process.stdin, flush=True)

    def wait(self) -> None:
        if not self._process.stdout.readline():
            assert self._process.wait() == -signal.SIGKILL, "The program failed"
            self.close()
            del self.fates[0]
            self._start()

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _start(self) -> None:
        root, pipe = Path(__file__).parents[1], subprocess.PIPE
        self._process = subprocess.Popen(self._command, cwd=root, stdin=pipe, stdout=pipe, text=True)


class _Jobs:
    def __init__(self, catalog: Catalog, source: str, copy: str) -> None:
        self._source, self._copy = catalog.load_table(source), catalog.load_table(copy)
        self._rewritten: list[Any] = []

    def follow(self) -> None:
        with MicroBatchPlanner(self._source, changes=True) as planner:
            for batch in planner.batches(checkpoint=TableCheckpoint(self._copy, "month")):
                merge_once(self._copy, batch, batch.plan, key="id")
                batch.commit()

    def rewrite(self) -> None:
        plans = [plan_compaction(table.refresh(), min_input_files=2) for table in (self._copy, self._source)]
        self._rewritten = [(plan, [plan.rewriter.rewrite(group) for group in plan.groups]) for plan in plans]

    def replace(self) -> None:
        """Commit what `rewrite` has left. Only the source may lose a whole file meanwhile, which is a conflict."""
        for number, (plan, results) in enumerate(self._rewritten):
            try:
                plan.commit(results)
            except CommitConflictError as error:
                if number == 0 or "is no longer in the table" not in str(error):
                    raise
        self._rewritten = []


@contextmanager
def _killed(fate: str, catalog: Catalog) -> Iterator[None]:
    def then_killed(call: Callable[..., object]) -> Callable[..., object]:
        return lambda *arguments, **named: [call(*arguments, **named), os.kill(os.getpid(), signal.SIGKILL)]

    with ExitStack() as patches:
        if fate == "as it writes":
            patches.enter_context(patch.object(PyArrowFile, "create", then_killed(PyArrowFile.create)))
        elif fate:
            commit = catalog.commit_table if fate == "after its commit" else lambda *_: None
            patches.enter_context(patch.object(catalog, "commit_table", then_killed(commit)))
        yield


def _serve(uri: str, source: str, copy: str) -> None:
    catalog = load_catalog("rest", type="rest", uri=uri)
    jobs = _Jobs(catalog, source, copy)
    for line in sys.stdin:
        job, _, fate = line.strip().partition(" ")
        with _killed(fate, catalog):
            getattr(jobs, job)()
        print("done", flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
