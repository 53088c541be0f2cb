"""What a side is handed: the table, the case's options, and a stopwatch."""

import gc
import json
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pyiceberg.table import DataScan, StaticTable, Table

from benchmarks import memory

Answer = dict[str, int]


@dataclass
class Job:
    location: str
    options: Mapping[str, Any]
    properties: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    _started: float = 0

    def table(self) -> Table:
        return StaticTable.from_metadata(self.location, self.properties)

    def scan(self) -> DataScan:
        """The table's scan under the options `where` and `columns`."""
        return self.table().scan(self.options.get("where", "true"), self.options.get("columns", ("*",)))

    @contextmanager
    def timed(self) -> Iterator[None]:
        gc.collect()
        _wake_cores()
        read_before, cpu_before = memory.read_mb(), time.process_time()
        self._started = time.perf_counter()
        yield
        self.metrics["seconds"] = self.elapsed()
        self.metrics["cpu_seconds"] = time.process_time() - cpu_before
        self.metrics["read_mb"] = memory.read_mb() - read_before
        self.metrics["peak_mb"] = memory.peak_mb()

    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def time_script(self, source: str) -> Answer:
        """Time a whole interpreter, which finds the table in `location` and must leave its `rows`."""
        script = f"location = {self.location!r}\n{source}\n{_EPILOGUE}"
        with self.timed():
            output = subprocess.check_output([sys.executable, "-c", script])
        rows, self.metrics["peak_mb"] = json.loads(output)
        return {"rows": rows}

    def consume(self, batches: Iterable[Any], sum_ids: Callable[[Any], int]) -> Answer:
        """Take each batch, of any engine, as it comes and let go of it."""
        answer = {"rows": 0, "id_sum": 0}
        for batch in batches:
            rows, columns = batch.shape
            if rows:
                self.metrics.setdefault("first_batch", self.elapsed())
                answer["rows"] += rows
                answer["id_sum"] += sum_ids(batch)
                answer["columns"] = columns
        return answer


def _wake_cores(seconds: float = 0.4) -> None:
    """Keep every core busy for a moment. A kernel may hold a process that has been quiet on one core for a second."""

    def spin(_: int) -> None:
        while time.perf_counter() < end:
            zlib.crc32(data)  # which lets go of the interpreter lock

    end, data, cores = time.perf_counter() + seconds, bytes(2**20), os.cpu_count() or 1
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(spin, range(cores)))


_EPILOGUE = "from benchmarks.memory import peak_mb; print([rows, peak_mb()])"
