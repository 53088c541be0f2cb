"""Where a new stream starts."""

import re
from datetime import datetime, timedelta, timezone
from typing import Literal, TypeAlias

from pydantic import TypeAdapter, ValidationError

from pyiceberg_planutil.streaming.offsets import NOTHING_YET, Place, StreamingOffset
from pyiceberg_planutil.streaming.timeline import Timeline

Start: TypeAlias = Literal["snapshot", "earliest", "latest"] | datetime | StreamingOffset

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_CHOICES = '"snapshot", "earliest", "latest", a datetime or a StreamingOffset'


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
            raise ValueError(f"start must be {_CHOICES}, or a time like 2025-01-31T09:00:00Z: {start!r}") from None
    if not isinstance(start, datetime | StreamingOffset):
        raise TypeError(f"start must be {_CHOICES}: {start!r}")
    if isinstance(start, datetime) and start.utcoffset() is None:
        raise ValueError(f"start must have a time zone, such as Z or tzinfo=timezone.utc: {start.isoformat()}")
    return start


def not_before_ms(start: Start) -> int | None:
    return (start - _EPOCH) // timedelta(milliseconds=1) if isinstance(start, datetime) else None


def first_place(start: Start, timeline: Timeline) -> Place:
    line = timeline.history.line
    if isinstance(start, StreamingOffset):
        return timeline.place(start)
    if isinstance(start, datetime):
        waiting = Place(NOTHING_YET, not_before_ms=not_before_ms(start))
        index = timeline.history.locate(waiting)
        return timeline.place(StreamingOffset(line[index].snapshot_id, 0)) if index < len(line) else waiting
    if not line:
        return Place(NOTHING_YET)
    if start == "latest":
        return timeline.end_of(line[-1].snapshot_id)
    if start == "earliest":
        return timeline.place(StreamingOffset(line[0].snapshot_id, 0))
    return timeline.place(StreamingOffset(line[-1].snapshot_id, 0, scan_all_files=True))
