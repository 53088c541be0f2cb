"""What a checkpoint holds, and its stored form."""

import json
import zlib
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from pyiceberg_planutil.streaming.offsets import Place

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Range:
    start: Place
    end: Place


@dataclass(frozen=True)
class State:
    table_uuid: str
    branch: str
    committed: Place
    next_batch_id: int = 0
    """The id of the first batch that is not committed."""
    pending: tuple[Range, ...] = ()
    """The batches that were handed out and not committed, oldest first."""

    def to_bytes(self) -> bytes:
        fields = {"version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**fields, "checksum": _checksum(fields)}, indent=2).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "State":
        """Parse a stored state, or raise `ValueError`."""
        fields = json.loads(data)
        if not isinstance(fields, dict) or not isinstance(version := fields.get("version"), int):
            raise ValueError("it has no version")
        if version != FORMAT_VERSION:
            raise ValueError(f"it has format version {version}, and this release reads version {FORMAT_VERSION}")
        if fields.pop("checksum", None) != _checksum(fields):
            raise ValueError("its checksum does not match")
        return TypeAdapter(cls).validate_python(fields)


def _checksum(fields: dict[str, Any]) -> int:
    """Cover the values, not their layout, which editors and version control change."""
    return zlib.crc32(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
