"""A sink's record of one stream's batches, and how it is stored. Nothing here does I/O.

The record is kept in table properties, which no expiry removes, and which change in the same commit as the rows. That
commit requires the branch to be where it was when they were read. So of two commits of one batch, however they are
delayed or repeated, only one can succeed.

A rollback leaves the properties as they were. So each snapshot's summary also says how far the stream had got, and
`rollbacks.py` finds the record again from that.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import chain, count, takewhile
from typing import Literal, NamedTuple

from pydantic import TypeAdapter
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.progress.ids import BatchIds
from pyiceberg_planutil.progress.positions import Range, StreamingOffset, StreamPosition

FORMAT_VERSION = 2

STREAM_ID, BATCH_ID, START_OFFSET = "planutil.stream-id", "planutil.batch-id", "planutil.start-offset"
_PROGRESS = "planutil.progress"

_IDS_PROPERTY = re.compile(r"planutil\.stream\.(.+)\.batch-ids")
_PLAIN_ID = re.compile(r"[a-z0-9_-]{1,100}")
_IDS_KNOWN_IN_VERSION_1 = 1000
_LONGEST_PROPERTY = 30_000  # Hive's metastore copies each property, and takes no more than 32,672 characters.


class Source(NamedTuple):
    """What a stream of an Iceberg table follows."""

    table_uuid: str
    branch: str
    changes: bool
    row_filter: str = ""
    """A hash of the filter, which does not depend on the names of columns."""

    def has_the_rows_of(self, other: "Source") -> bool:
        return self._replace(changes=other.changes) == other


class Boundary(NamedTuple):
    """The start or the end of a batch."""

    batch_id: int
    is_end: bool
    sequence_number: int
    snapshot_id: int
    position: int
    scan_all_files: bool

    @classmethod
    def of(cls, batch_id: int, is_end: bool, at: StreamPosition) -> "Boundary":
        offset = at.offset
        return cls(batch_id, is_end, at.sequence_number, offset.snapshot_id, offset.position, offset.scan_all_files)

    @property
    def at(self) -> StreamPosition:
        offset = StreamingOffset(self.snapshot_id, self.position, self.scan_all_files)
        return StreamPosition(offset, sequence_number=self.sequence_number)


class Progress(NamedTuple):
    """What a snapshot's summary says of the record, as it was once that snapshot was committed."""

    highest: int | None
    batches: int
    state: str | None
    position: StreamPosition | None


@dataclass(frozen=True)
class Record:
    key: str
    """The stream's id, as the names of the properties have it."""
    ids: BatchIds = field(default_factory=BatchIds)
    boundaries: tuple[Boundary, ...] = ()
    """Where each range of ids starts and ends. A checkpoint from a backup can give the same id to other rows."""
    state: str | None = None
    """That of the batch with the highest id."""
    position: StreamPosition | None = None
    """From where a stream of an Iceberg table would go on after that batch."""
    source: Source | None = None
    kept_in: Literal["folder", "table"] | None = None
    """Where the stream's checkpoint is."""
    replaced_by: str | None = None
    """The key of another stream of the same source that has gone on in its place."""
    loaded_after: int | None = None
    """The table's last sequence number when the stream began to give all of its source's rows."""
    columns: dict[int, int] = field(default_factory=dict)
    """The table's field id for each of the source's."""
    written_at: tuple[int, int] | None = None
    """The least `order_of` that the last snapshot of the stream can have. Version 1 has none."""

    @classmethod
    def stored(cls, metadata: TableMetadata, key: str) -> "Record":
        """Read the properties. After a rollback they name batches that the table no longer has."""
        ids, offsets, details = (_joined(metadata.properties, name) for name in property_names(key))
        if ids is None:
            return cls(key)
        try:
            boundaries = tuple(Boundary(*fields) for fields in json.loads(offsets or "[]"))
            if details is None:
                return _from_version_1(key, BatchIds.parse(ids), boundaries)
            fields = json.loads(details)
            if fields["version"] != FORMAT_VERSION:
                raise ValueError(f"it has format version {fields['version']}, and this release reads {FORMAT_VERSION}")
            record = _RECORD.validate_python({**fields, "key": key})
            return replace(record, ids=BatchIds.parse(ids, fields.get("forgotten")), boundaries=boundaries)
        except (KeyError, TypeError, ValueError) as error:
            raise CheckpointError(
                f"The table's record of a stream, in its properties planutil.stream.{key}.*, is damaged or too new:"
                f" {error}"
            ) from error

    def with_batch(self, batch_id: int, state: str | None, span: Range | None) -> "Record":
        record = replace(self, ids=self.ids.adding(batch_id), replaced_by=None)
        if record.ids.highest == batch_id:
            record = replace(record, state=state, position=span.end if span else None)
        if span is None:
            return record
        return record.with_boundaries(Boundary.of(batch_id, False, span.start), Boundary.of(batch_id, True, span.end))

    def with_boundaries(self, *added: Boundary) -> "Record":
        """Keep only those at which a range of ids starts or ends."""
        edges = {edge for first, last in self.ids.ranges for edge in ((first, False), (last, True))}
        by_edge = {(one.batch_id, one.is_end): one for one in (*added, *self.boundaries)}
        return replace(self, boundaries=tuple(by_edge[edge] for edge in sorted(edges & by_edge.keys())))

    def written_to(self, metadata: TableMetadata) -> "Record":
        """Return the record as it is in a commit that is based on this version of the table."""
        head = metadata.current_snapshot()
        latest_time = max(metadata.last_updated_ms, head.timestamp_ms if head else 0)
        return replace(self, written_at=(metadata.next_sequence_number(), latest_time + 1))

    def properties(self, metadata: TableMetadata) -> dict[str, str]:
        """Return the properties to set on a version of the table."""
        details = _RECORD.dump_python(self, exclude={"key", "ids", "boundaries"}, exclude_defaults=True)
        details = {"version": FORMAT_VERSION, "forgotten": self.ids.forgotten, **details}
        texts = zip(property_names(self.key), (str(self.ids), _json(self.boundaries), _json(details)), strict=True)
        return {name: part for whole, text in texts for name, part in _parts(metadata.properties, whole, text)}

    def summary(self) -> dict[str, str]:
        progress = Progress(self.ids.highest, self.ids.count, self.state, self.position)
        return {STREAM_ID: self.key, _PROGRESS: _json(_PROGRESS_FORM.dump_python(progress, exclude_defaults=True))}


_RECORD, _PROGRESS_FORM = TypeAdapter(Record), TypeAdapter(Progress)


def key_of(stream_id: str) -> str:
    """Hive and Glue copy a table's properties, and limit the length and the characters of their names.

    >>> key_of("orders-eu"), key_of("Orders/0")[:15]
    ('orders-eu', 'sha256.3ac83f30')
    """
    if _PLAIN_ID.fullmatch(stream_id):
        return stream_id
    return f"sha256.{sha256(stream_id.encode(errors='surrogatepass')).hexdigest()}"


def keys_in(metadata: TableMetadata) -> Iterator[str]:
    """Yield the key of each stream of which a table has a record."""
    return (found[1] for found in map(_IDS_PROPERTY.fullmatch, metadata.properties) if found)


def property_names(key: str) -> list[str]:
    return [f"planutil.stream.{key}.{name}" for name in ("batch-ids", "offsets", "details")]


def order_of(snapshot: Snapshot) -> tuple[int, int]:
    """Return what orders a table's snapshots. Format v1 has no sequence numbers."""
    return snapshot.sequence_number or 0, snapshot.timestamp_ms


def noted(snapshot: Snapshot, name: str) -> str | None:
    """Return what a snapshot's summary has under a name."""
    return None if snapshot.summary is None else snapshot.summary.additional_properties.get(name)


def progress_at(snapshot: Snapshot) -> Progress | None:
    text = noted(snapshot, _PROGRESS)
    return None if text is None else _PROGRESS_FORM.validate_python(json.loads(text))


def _from_version_1(key: str, ids: BatchIds, boundaries: tuple[Boundary, ...]) -> Record:
    if ids.highest is not None and ids.highest > _IDS_KNOWN_IN_VERSION_1:
        ids = replace(ids, forgotten=ids.highest - _IDS_KNOWN_IN_VERSION_1 - 1)
    return Record(key, ids, boundaries, position=boundaries[-1].at if boundaries else None)


def _parts(existing: Mapping[str, str], name: str, text: str) -> Iterator[tuple[str, str]]:
    """Cut a long text into several properties, and empty those that a longer one has left."""
    for number, part_name in enumerate(_part_names(name)):
        part = text[number * _LONGEST_PROPERTY : (number + 1) * _LONGEST_PROPERTY]
        if number and not part and not existing.get(part_name):
            return
        yield part_name, part


def _joined(properties: Mapping[str, str], name: str) -> str | None:
    parts = [properties[part] for part in takewhile(properties.__contains__, _part_names(name))]
    return "".join(parts) if parts else None


def _part_names(name: str) -> Iterator[str]:
    return chain([name], (f"{name}.{number}" for number in count(2)))


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
