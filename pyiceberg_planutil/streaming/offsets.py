"""Positions in a stream, where it starts, and limits on a batch."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal, TypeAlias

from pydantic import TypeAdapter, ValidationError

from pyiceberg_planutil.arguments import byte_count, whole_number
from pyiceberg_planutil.errors import Message, argument
from pyiceberg_planutil.streaming.spark import spark_offset

_VERSION = 1


@dataclass(frozen=True, slots=True)
class StreamingOffset:
    """A point between two files of a table's history, in Spark's format.

    All that precedes file number `position` of the snapshot has been read. The numbers run over the files that the
    snapshot added or, with `scan_all_files`, over all that it holds. (-1, -1) means "nothing yet".
    """

    snapshot_id: int
    position: int
    scan_all_files: bool = False

    def __post_init__(self) -> None:
        whole_number("snapshot_id", self.snapshot_id, minimum=-(2**63))
        whole_number("position", self.position, minimum=-1 if self.snapshot_id == -1 else 0)
        if not isinstance(self.scan_all_files, bool):
            raise TypeError(f"scan_all_files must be true or false: {self.scan_all_files!r}")

    def to_json(self) -> str:
        """Return the offset as Spark writes it.

        >>> StreamingOffset(1, 4).to_json()
        '{"version":1,"snapshot_id":1,"position":4,"scan_all_files":false}'
        """
        return json.dumps({"version": _VERSION, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> "StreamingOffset":
        """Parse an offset, from text or from the bytes of a file in any Unicode encoding."""
        try:
            fields = json.loads(text.encode() if isinstance(text, str) else text)
            if fields["version"] != _VERSION:
                raise ValueError(f"version must be {_VERSION}: {fields['version']!r}")
            return cls(fields["snapshot_id"], fields["position"], fields["scan_all_files"])
        except KeyError as error:
            raise ValueError(f"Not a streaming offset: it lacks {error}") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"Not a streaming offset: {error}") from None

    @classmethod
    def from_spark_checkpoint(
        cls,
        directory: str | os.PathLike[str],
        source: int | None = None,
        properties: Mapping[str, str] | None = None,
        uncommitted: Literal["read", "skip"] | None = None,
    ) -> "StreamingOffset":
        """Return the offset up to which a Spark Structured Streaming query has committed.

        Args:
            directory: The query's `checkpointLocation`, a path or a URI.
            source: Which of the query's sources the table is, if it has several.
            properties: `FileIO` properties that reach an object store, such as `table.io.properties`.
            uncommitted: Whether to "read" again or to "skip" a batch that Spark began and did not commit. Without
                it, such a batch is a `CheckpointError`.
        """
        return spark_offset(directory, source, properties or {}, uncommitted, cls.from_json)


NOTHING_YET = StreamingOffset(-1, -1)


@dataclass(frozen=True, slots=True)
class StreamPosition:
    """An offset, with what is needed to go on from it once its snapshot has expired."""

    offset: StreamingOffset
    finished: bool = False
    """Whether no file of the snapshot is left."""
    sequence_number: int = 0
    not_before_ms: int | None = None
    """The start time, until a commit has reached it. `offset` is then "nothing yet", or the last commit before it."""


@dataclass(frozen=True, init=False)
class ReadLimit:
    """The most that one batch takes, counted before any filter.

    `max_files` is a hard limit. The others are soft: the file that reaches one is included, so a batch always makes
    progress.
    """

    max_files: int | None
    max_rows: int | None
    max_bytes: int | None

    def __init__(self, max_files: int | None = None, max_rows: int | None = None, max_bytes: int | str | None = None):
        vars(self).update(
            max_files=None if max_files is None else whole_number("max_files", max_files),
            max_rows=None if max_rows is None else whole_number("max_rows", max_rows),
            max_bytes=None if max_bytes is None else byte_count("max_bytes", max_bytes),
        )


NO_LIMIT = ReadLimit()

Start: TypeAlias = Literal["snapshot", "earliest", "latest"] | datetime | StreamingOffset

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_START_MUST_BE = Message(
    'start must be "snapshot", "earliest", "latest", a StreamingOffset, a datetime or a time like 2025-01-31T09:00Z',
    "--start must be snapshot, earliest, latest, an offset's JSON or a time like 2025-01-31T09:00Z",
)


def parse_start(start: Start | str) -> Start:
    """Check a start. Text can be a keyword in any case, an ISO 8601 time or an offset's JSON."""
    if isinstance(start, str):
        text = start.strip()
        for keyword in ("snapshot", "earliest", "latest"):
            if text.lower() == keyword:
                return keyword
        if text.startswith("{"):
            return StreamingOffset.from_json(text)
        try:
            # A bare number would be taken for a time, though it may as well be a snapshot id.
            start = TypeAdapter(datetime).validate_python(text if re.match(r"\d{4}-", text) else None)
        except ValidationError:
            raise ValueError(_START_MUST_BE + f": {start!r}") from None
    if not isinstance(start, datetime | StreamingOffset):
        raise TypeError(_START_MUST_BE + f": {start!r}")
    if isinstance(start, datetime) and start.utcoffset() is None:
        in_utc = argument("start", f"{start.isoformat()}Z")
        raise ValueError(argument("start") + " must have a time zone, such as +01:00. For UTC, pass " + in_utc)
    return start


def not_before_ms(start: Start) -> int | None:
    return (start - _EPOCH) // timedelta(milliseconds=1) if isinstance(start, datetime) else None
