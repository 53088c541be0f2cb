"""What chooses a stream's offsets: its start, and the limit on a batch."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal, TypeAlias

from pydantic import TypeAdapter, ValidationError

from pyiceberg_planutil.arguments import byte_count, whole_number
from pyiceberg_planutil.errors import Message, argument
from pyiceberg_planutil.progress.positions import StreamingOffset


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
