"""Runs the sides of a case, each in fresh processes."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from statistics import median

from benchmarks import memory, tables
from benchmarks.model import Case, Outcome
from benchmarks.tables import s3

TIME_LIMIT = 90
HOPELESS_LIMIT = 15
PATIENCE = 5  # Unless told how often, a side runs again only while its processes have taken fewer seconds.
USUAL_REPEATS = 3


def command(case: Case, side: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.measure", case.name, side]


def run_case(case: Case, sides: Iterable[str], repeats: int | None) -> dict[str, Outcome]:
    with s3.serving(case.table) if tables.on_s3(case.table) else nullcontext() as server:
        options = ["--server", server] if server else []
        return {
            side: _repeat(
                command(case, side) + options, HOPELESS_LIMIT if side in case.hopeless else TIME_LIMIT, repeats
            )
            for side in sides
        }


def _repeat(arguments: list[str], time_limit: float, repeats: int | None) -> Outcome:
    """The median of each figure."""
    runs: list[Outcome] = []
    deadline = time.monotonic() + PATIENCE
    while len(runs) < (repeats or USUAL_REPEATS) and (repeats or time.monotonic() < deadline):
        runs.append(_run(arguments, time_limit))
        if "failure" in runs[-1]:
            return runs[-1]
        if runs[-1]["answer"] != runs[0]["answer"]:
            return {"failure": "answers vary"}
    metrics = {name: float(f"{median(run['metrics'][name] for run in runs):.4g}") for name in runs[0]["metrics"]}
    return {"metrics": metrics, "answer": runs[0]["answer"], "runs": len(runs)}


def _run(arguments: list[str], time_limit: float) -> Outcome:
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(arguments, stdout=log, stderr=log, cwd=tables.ROOT.parent, start_new_session=True)
        try:
            process.wait(time_limit)
        except subprocess.TimeoutExpired:
            return {"failure": f"stopped at {time_limit} s"}
        finally:
            _end_session(process)
        log.seek(0)
        output = log.read()
    if process.returncode == 0:
        return json.loads(re.findall(r'\{"metrics".*', output)[-1])
    print(f"{' '.join(arguments)} failed:", *output.splitlines()[-6:], sep="\n    ", file=sys.stderr)
    return {"failure": "fails"}


def _end_session(leader: subprocess.Popen[bytes]) -> None:
    """End the process and all that it started. Ray's workers leave its process group, but not its session."""
    for pid, _ in memory.session_members(leader.pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    leader.wait()
