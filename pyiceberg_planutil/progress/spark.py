"""Reading a Spark Structured Streaming checkpoint."""

import os
from collections.abc import Callable, Mapping
from typing import Literal, TypeVar

from pyiceberg.io import load_file_io

from pyiceberg_planutil.arguments import whole_number
from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.io.directory import Directory, open_directory

T = TypeVar("T")

_NO_OFFSET = "-"


def spark_offset(
    location: str | os.PathLike[str],
    source: int | None,
    properties: Mapping[str, str],
    uncommitted: Literal["read", "skip"] | None,
    parse: Callable[[str | bytes], T],
) -> T:
    """Return a source's end offset in the last batch that counts as done, or its initial offset if there is none."""
    if uncommitted not in (None, "read", "skip"):
        raise ValueError(f'uncommitted must be "read" or "skip": {uncommitted!r}')
    index = 0 if source is None else whole_number("source", source, minimum=0)
    directory = open_directory(location, load_file_io(dict(properties), os.fspath(location)))
    sources = _numbers(directory, "sources")
    last_batch = _last_batch(directory, uncommitted)
    if last_batch is None and not sources:
        raise CheckpointError(f"{directory.label} is not a Spark checkpoint: it has no commits and no sources")

    initial = f"sources/{index}/offsets/0"
    name = initial if last_batch is None else f"offsets/{last_batch}"
    try:
        offsets = [_NO_OFFSET] * (max(sources) + 1) if last_batch is None else _logged_offsets(directory.read(name))
        is_ambiguous = source is None and len(offsets) > 1
        if index < len(offsets) and not is_ambiguous:
            return parse(directory.read(initial) if offsets[index] == _NO_OFFSET else offsets[index])
    except ValueError as error:
        raise CheckpointError(f"Cannot use {name} of the Spark checkpoint {directory.label}: {error}") from error
    raise ValueError(f"source must say which of the query's {len(offsets)} sources is the table, from 0: {source}")


def _last_batch(directory: Directory, uncommitted: str | None) -> int | None:
    """Return the number of the last batch whose rows are not to be read again."""
    committed = max(_numbers(directory, "commits"), default=None)
    begun = max(_numbers(directory, "offsets"), default=None)
    if begun is None or (committed is not None and begun <= committed):
        return committed
    if committed is None and begun > 0:
        raise CheckpointError(f"The Spark checkpoint {directory.label} is damaged: its commits are missing")
    if uncommitted is None:
        raise CheckpointError(
            f"Spark began batch {begun} in {directory.label} and did not commit it, so its sink may or may not have"
            ' those rows. Look there, and pass uncommitted="read" to read them again, or uncommitted="skip" to go on'
            " after them. Or let Spark finish the batch first."
        )
    return committed if uncommitted == "read" else begun


def _numbers(directory: Directory, folder: str) -> list[int]:
    return [int(name) for name in directory.names(folder) if name.isdecimal()]


def _logged_offsets(data: bytes) -> list[str]:
    """Parse an entry of the offset log: its version, a line of metadata, and a line for each source."""
    lines = [line.strip() for line in data.decode("utf-8-sig").rstrip().splitlines()]
    if len(lines) < 3 or lines[0] != "v1":
        raise ValueError("it is not a whole offset log entry of version v1")
    return lines[2:]
