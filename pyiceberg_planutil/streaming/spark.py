"""Reading a Spark Structured Streaming checkpoint."""

import os
from collections.abc import Callable, Mapping
from typing import TypeVar

from pyiceberg.io import load_file_io

from pyiceberg_planutil.arguments import whole_number
from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.io.directory import open_directory
from pyiceberg_planutil.io.waits import Latch

T = TypeVar("T")

_NO_OFFSET = "-"


def committed_offset(
    location: str | os.PathLike[str],
    source: int | None,
    properties: Mapping[str, str],
    parse: Callable[[str | bytes], T],
) -> T:
    """Return a source's end offset in the newest committed batch, or its initial offset if there is none."""
    directory = open_directory(location, load_file_io(dict(properties), os.fspath(location)), Latch())
    sources = [name for name in directory.names("sources") if name.isdecimal()]
    commits, planned = ([int(n) for n in directory.names(log) if n.isdecimal()] for log in ("commits", "offsets"))
    if not commits and not sources:
        raise CheckpointError(f"{directory.label} is not a Spark checkpoint: it has no commits and no sources")
    if not commits and max(planned, default=0) > 0:
        raise CheckpointError(f"The Spark checkpoint {directory.label} is damaged: its commits are missing")
    index = 0 if source is None else whole_number("source", source, minimum=0)

    name = f"offsets/{max(commits)}" if commits else f"sources/{index}/offsets/0"
    try:
        offsets = _logged_offsets(directory.read(name)) if commits else [_NO_OFFSET] * (max(map(int, sources)) + 1)
        if index < len(offsets) and (source is not None or len(offsets) == 1):
            initial = offsets[index] == _NO_OFFSET
            return parse(directory.read(f"sources/{index}/offsets/0") if initial else offsets[index])
    except ValueError as error:
        raise CheckpointError(f"Cannot use {name} of the Spark checkpoint {directory.label}: {error}") from error
    raise ValueError(f"source must say which of the query's {len(offsets)} sources is the table, from 0: {source}")


def _logged_offsets(data: bytes) -> list[str]:
    """Parse an entry of the offset log: its version, a line of metadata, and a line for each source."""
    lines = [line.strip() for line in data.decode("utf-8-sig").rstrip().splitlines()]
    if len(lines) < 3 or lines[0] != "v1":
        raise ValueError("it is not a whole offset log entry of version v1")
    return lines[2:]
