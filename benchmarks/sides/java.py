"""Java Iceberg and Spark's streaming planner. Peer.java does the work, and times it inside a warm JVM."""

import json
import subprocess
import tempfile
from pathlib import Path

import pyspark

from benchmarks.job import Answer, Job
from testbed.spark import iceberg_jar


def plan(job: Job) -> Answer:
    return _run("plan", job)


def split_and_pack(job: Job) -> Answer:
    return _run("split_and_pack", job)


def stream(job: Job) -> Answer:
    answer = _run("stream", job)
    job.metrics["per_batch"] = job.metrics["seconds"] / answer["batches"]
    return answer


def _run(work: str, job: Job) -> Answer:
    classpath = f"{iceberg_jar()}:{Path(pyspark.__file__).parent}/jars/*"
    where = job.scan().row_filter.model_dump_json()
    with tempfile.TemporaryDirectory() as scratch:
        java = ["java", "-Xmx4g", "--add-exports=java.base/sun.nio.ch=ALL-UNNAMED", f"-Djava.io.tmpdir={scratch}"]
        program = ["-cp", classpath, Path(__file__).with_name("Peer.java")]
        arguments = [work, job.location, str(job.options.get("lookback", 10))]
        output = subprocess.check_output([*java, *program, *arguments], input=where, text=True, cwd=scratch)
    job.metrics["seconds"], answer = json.loads(output.splitlines()[-1])
    return answer
