"""What names a batch to a sink."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from pyiceberg.catalog import Catalog
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata

from pyiceberg_planutil.arguments import KIB, LONGS, whole_number
from pyiceberg_planutil.errors import LimitExceededError
from pyiceberg_planutil.io.catalogs import confirmed
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.progress.positions import Range, StreamingOffset
from pyiceberg_planutil.progress.record import Source, key_of
from pyiceberg_planutil.progress.rollbacks import current_record

if TYPE_CHECKING:
    from pyiceberg_planutil.scan.plan import ScanPlan

MAX_STATE_BYTES = 64 * KIB


@dataclass(frozen=True)
class SourceBatch:
    """Names a batch that comes from anywhere: a range of a log, a day's files, a task's run.

    Args:
        stream_id: Any text. A sink keeps one record for each.
        batch_id: The batch's number in that stream. Numbers may have gaps, as dates do.
        state: A text of up to 64 KiB that is stored with the batch, such as a consumer's offsets.
    """

    stream_id: str
    batch_id: int
    state: str | None = None

    def __post_init__(self) -> None:
        check_stream_id("stream_id", self.stream_id)
        object.__setattr__(self, "batch_id", whole_number("batch_id", self.batch_id, minimum=LONGS.start))
        if self.batch_id not in LONGS:
            raise ValueError("batch_id must fit in 64 bits")
        if not isinstance(self.state, str | None):
            raise TypeError(f"state must be text, such as json.dumps(offsets), or None: {type(self.state).__name__}")
        if (size := len((self.state or "").encode(errors="surrogatepass"))) > MAX_STATE_BYTES:
            raise LimitExceededError(
                f"state must be at most {MAX_STATE_BYTES:,} bytes, since the table's metadata holds it: {size:,}"
            )

    @staticmethod
    def last(table: Table, stream_id: str) -> "SourceBatch | None":
        """Return the batch of a stream with the highest id that the table has now, or None if it has none."""
        if not isinstance(table, Table):
            raise TypeError(f"Expected a pyiceberg Table, got {type(table).__name__}")
        check_stream_id("stream_id", stream_id)
        record = current_record(view_of(confirmed(table)), key_of(stream_id))
        return None if record.ids.highest is None else SourceBatch(stream_id, record.ids.highest, record.state)


@dataclass(frozen=True)
class KnownSink:
    """A table that has a batch of a stream."""

    identifier: tuple[str, ...]
    table_uuid: str
    batch_id: int
    shares_catalog: bool = False
    """Whether it is in the catalog of the stream's source."""


@dataclass
class KnownSinks:
    """What a checkpoint and the sinks tell each other. The checkpoint's batches share one."""

    committed: tuple[KnownSink, ...] = ()
    """Each table with the last committed batch that it was given, which it must still have."""
    source_catalog: Catalog | None = None
    written: dict[int, dict[str, KnownSink]] = field(default_factory=dict)
    """The tables that have each batch that is not committed yet, by their UUIDs."""

    def note(self, table: Table, batch_id: int) -> None:
        ours, theirs = self.source_catalog, table.catalog
        shares_catalog = ours is not None and (ours.name, ours.properties) == (theirs.name, theirs.properties)
        sink = KnownSink(table.name(), str(table.metadata.table_uuid), batch_id, shares_catalog)
        self.written.setdefault(batch_id, {})[sink.table_uuid] = sink

    def has_noted(self, metadata: TableMetadata, batch_id: int) -> bool:
        return str(metadata.table_uuid) in self.written.get(batch_id, ())

    def __reduce__(self) -> tuple[object, ...]:
        return KnownSinks, (self.committed,)


@dataclass(frozen=True, kw_only=True)
class StreamBatch(SourceBatch):
    """A batch of a stream of an Iceberg table, which has offsets in place of a state."""

    stream_id: str = field(compare=False, repr=False)
    """The same for a checkpoint's whole life. Without a checkpoint, each `batches()` has its own."""
    state: None = field(default=None, repr=False)
    plan: "ScanPlan" = field(compare=False, repr=False)
    span: Range = field(compare=False, repr=False)
    """`start` and `end` with their snapshots' sequence numbers, which a sink needs to order them after an expiry."""
    ancestry: Mapping[int, int] = field(compare=False, repr=False)
    """The place of each snapshot in the branch's history, by its id, as of planning. The oldest has 0."""
    source: Source = field(compare=False, repr=False)
    started_at_latest: bool = field(compare=False, repr=False)
    kept_in: Literal["folder", "table"] | None = field(default=None, compare=False, repr=False)
    """Where the stream's checkpoint is."""
    sinks: KnownSinks = field(default_factory=KnownSinks, compare=False, repr=False)
    follows: StreamingOffset | None = field(default=None, compare=False, repr=False)
    """Where a checkpoint in a table must stand for this batch to be its next."""


def check_stream_id(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text: {value!r}")


def view_of(table: Table) -> TableView:
    return TableView(table.metadata, table.schema(), table.io)
