"""The share of this process's CPU time that holds the GIL. Its inverse is the most cores that threads can use."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from benchmarks.job import Job

_SAMPLES_A_SECOND = 500


@contextmanager
def sampled(job: Job) -> Iterator[None]:
    """Have py-spy count the moments at which some thread holds the GIL, without pausing any."""
    with NamedTemporaryFile("r") as stacks:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--format=raw"]
        command += [f"--rate={_SAMPLES_A_SECOND}", f"--output={stacks.name}", f"--pid={os.getpid()}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as sampler:
            try:
                sampler.stdout.readline()  # It has begun.
                cpu_before = time.process_time()
                yield
                cpu_seconds = time.process_time() - cpu_before
            finally:
                sampler.send_signal(signal.SIGINT)
                report = sampler.stdout.read().decode()
        # A sample fails if the stack changes while it is read, which only a thread that holds the GIL can do.
        samples, failed = map(int, re.search(r"Samples: (\d+) Errors: (\d+)", report).groups())
    job.metrics["gil_share"] = (samples + failed) / _SAMPLES_A_SECOND / cpu_seconds
