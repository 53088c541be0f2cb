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
from math import inf
from pathlib import Path
from statistics import median

from benchmarks import memory, tables
from benchmarks.environment import NEWEST_PYARROW
from benchmarks.model import Case, Outcome
from benchmarks.sides import SIDES
from benchmarks.tables import s3
from benchmarks.tables.recipes import with_base
from testbed import duckdb_iceberg
from testbed.s3_front import Front

HOPELESS_LIMIT = 15  # In seconds, like the next.
PATIENCE = 9
USUAL_REPEATS = 3
_PROJECT = Path(__file__).parents[1]


def command(case: Case, side: str) -> list[str]:
    folders = {"daft": [], "duckdb": [duckdb_iceberg.FOLDER, NEWEST_PYARROW]}.get(SIDES[side].module, [NEWEST_PYARROW])
    path = [f"PYTHONPATH={os.pathsep.join(map(str, folders))}"] if folders else []
    return ["env", *path, sys.executable, "-m", "benchmarks.measure", case.name, side]


def run_case(case: Case, sides: Iterable[str], repeats: int | None) -> dict[str, Outcome]:
    for name in with_base(case.table):
        tables.load_into_page_cache(name)
    with s3.serving(case.table) if tables.on_s3(case.table) else nullcontext() as server:
        return {side: _repeat(case, side, server, repeats) for side in sides}


def _repeat(case: Case, side: str, server: Front | None, repeats: int | None) -> Outcome:
    """The median of each figure. Without `repeats`, a side runs again only if that fits in the case's patience."""
    patience = inf if repeats else PATIENCE if case.targets else PATIENCE / 2
    options = ["--server", server.endpoint()] if server else []
    runs: list[Outcome] = []
    began = time.monotonic()
    for count in range(1, (repeats or USUAL_REPEATS) + 1):
        runs.append(_run(command(case, side) + options, HOPELESS_LIMIT if side in case.hopeless else case.time_limit))
        fetched = sum(request.size for request in server.take_requests()) if server else None
        if "failure" in runs[-1]:
            return runs[-1]
        if fetched is not None:
            runs[-1]["metrics"]["fetched_mb"] = fetched / 1e6
        if runs[-1]["answer"] != runs[0]["answer"]:
            return {"failure": "answers vary"}
        if (time.monotonic() - began) / count * (count + 1) > patience:
            break
    metrics = {name: float(f"{median(run['metrics'][name] for run in runs):.4g}") for name in runs[0]["metrics"]}
    return runs[0] | {"metrics": metrics, "runs": len(runs)}


def _run(arguments: list[str], time_limit: float) -> Outcome:
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(arguments, stdout=log, stderr=log, cwd=_PROJECT, start_new_session=True)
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
