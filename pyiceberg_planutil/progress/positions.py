"""Positions in a stream."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal

from pyiceberg_planutil.arguments import whole_number
from pyiceberg_planutil.progress.spark import spark_offset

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

    @property
    def is_in_first_load(self) -> bool:
        return self.offset.scan_all_files and not self.finished


@dataclass(frozen=True)
class Range:
    start: StreamPosition
    end: StreamPosition
