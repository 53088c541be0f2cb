"""A process's memory and reads, from Linux's /proc. `ru_maxrss` will not do: a child inherits its parent's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def peak_mb(pid: int | str = "self") -> float:
    """The most memory that the process has had resident since its `exec`."""
    return _field(pid, "status", "VmHWM") * 1024 / 1e6


def resident_mb() -> float:
    return _field("self", "status", "VmRSS") * 1024 / 1e6


def read_mb() -> float:
    """All that this process has got from `read` calls, the page cache included."""
    return _field("self", "io", "rchar") / 1e6


def session_members(session: int) -> Iterator[tuple[int, str]]:
    """The id and name of each process of a session."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It ended meanwhile.
            if os.getsid(int(folder.name)) == session:
                yield int(folder.name), (folder / "comm").read_text()


def _field(pid: int | str, file: str, name: str) -> int:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/{file}").read_text().splitlines())
    return int(fields[name].split()[0])
