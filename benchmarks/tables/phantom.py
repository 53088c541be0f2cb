"""Tables for planning: real metadata, one fast append for each manifest, and data files that do not exist.

They are cheap to write because the statistics come from a pool of encoded records, and each manifest list reuses the
compressed blocks of its parent's. No Avro block holds a pooled record twice, so they compress as real ones do.
"""

import random
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import (
    MANIFEST_LIST_FILE_SCHEMAS,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadataV2
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import DoubleType, IntegerType, LongType, NestedField, StringType, TimestampType

from benchmarks.tables import avro

MIB = 1 << 20
POOL_SIZE = 5000
KEY_STEP = 200_000  # A file's keys lie in one step, and 5,000 files together span the keys from 0 to a billion.
ROWS_A_FILE = 100_000
_EPOCH_MS = 1_700_000_000_000

_TYPES = islice(cycle([StringType(), DoubleType(), TimestampType(), IntegerType(), LongType()]), 18)
_MEASURED = [
    NestedField(1, "id", LongType()),
    NestedField(2, "key", LongType()),
    *(NestedField(number, f"c{number}", kind) for number, kind in enumerate(_TYPES, 3)),
]
_SCHEMA = Schema(*_MEASURED, NestedField(21, "day", IntegerType()))
_SPEC = PartitionSpec(PartitionField(21, 1000, IdentityTransform(), "day"))

_FILE_TYPE = data_file_with_partition(_SPEC.partition_type(_SCHEMA), 2)
_ENTRY = avro.avro_schema(manifest_entry_schema_with_data_file(2, _FILE_TYPE), "manifest_entry")
_FILE_FIELDS = _ENTRY["fields"][-1]["type"]["fields"]
_IDENTITY = avro.record_of(_ENTRY["fields"][:-1] + _FILE_FIELDS[:4])  # From the status to the partition.
_STATISTICS = avro.record_of(_FILE_FIELDS[4:])
_LIST = avro.avro_schema(MANIFEST_LIST_FILE_SCHEMAS[2], "manifest_file")
_LISTED = avro.record_of(_LIST["fields"])
_MANIFEST_METADATA = {
    "schema": _SCHEMA.model_dump_json(),
    "partition-spec": f"[{_SPEC.fields[0].model_dump_json()}]",
    "partition-spec-id": "0",
    "format-version": "2",
    "content": "data",
}


def usual_size(rng: random.Random, index: int) -> float:
    """A median of 16 MiB. One file in 18 is above 128 MiB, and so has several row groups."""
    return 16 * MIB * rng.lognormvariate(0, 1.3)


@dataclass(frozen=True)
class Phantom:
    manifests: int
    files_each: int
    size: Callable[[random.Random, int], float] = usual_size
    row_group_size: int = 128 * MIB
    files_a_partition: int = 5000
    block_size: int = avro.JAVA_BLOCK_SIZE

    def __call__(self, folder: Path, location: str) -> str:
        """Write the table into `folder`, to be read at `location`, and give the location of its metadata."""
        rng = random.Random(0)
        pool_size = min(max(POOL_SIZE, self.files_each), self.manifests * self.files_each)
        pool = cycle([self._statistics(rng, index) for index in range(pool_size)])
        (folder / "metadata").mkdir()
        snapshots: list[Snapshot] = []
        newest: list[bytes] = []
        older_blocks = b""
        for sequence in range(1, self.manifests + 1):
            snapshot_id, commit = rng.getrandbits(63), uuid.UUID(int=rng.getrandbits(128))
            manifest, manifest_list = f"metadata/{commit}-m0.avro", f"metadata/snap-{snapshot_id}-1-{commit}.avro"
            entries = self._entries(location, sequence, snapshot_id, commit, pool)
            content = avro.header(_ENTRY, _MANIFEST_METADATA) + avro.blocks(entries, self.block_size)
            length = (folder / manifest).write_bytes(content)
            newest.insert(0, self._listed(f"{location}/{manifest}", length, sequence, snapshot_id))
            all_blocks = avro.blocks(newest) + older_blocks
            if (len(newest) + 2) * len(newest[0]) > avro.JAVA_BLOCK_SIZE:
                newest, older_blocks = [], all_blocks
            (folder / manifest_list).write_bytes(avro.header(_LIST, {"format-version": "2"}) + all_blocks)
            snapshots.append(self._snapshot(snapshot_id, f"{location}/{manifest_list}", snapshots))
        (folder / "metadata/v1.metadata.json").write_text(_metadata(location, snapshots).model_dump_json())
        return f"{location}/metadata/v1.metadata.json"

    def _statistics(self, rng: random.Random, index: int) -> bytes:
        size = 1000 + int(self.size(rng, index))
        row_groups = -(-size // self.row_group_size)
        bounds = {field: sorted(_value(rng, field) for _ in range(2)) for field in _MEASURED}
        key = index * 1237 % POOL_SIZE * KEY_STEP
        bounds[_MEASURED[1]] = [key, key + rng.randrange(KEY_STEP)]

        def by_column(value: Callable[[NestedField], object]) -> list[dict[str, object]]:
            return [{"key": field.field_id, "value": value(field)} for field in _MEASURED]

        record = {
            "record_count": ROWS_A_FILE,
            "file_size_in_bytes": size,
            "column_sizes": by_column(lambda _: rng.randrange(size // 10)),
            "value_counts": by_column(lambda _: ROWS_A_FILE),
            "null_value_counts": by_column(lambda field: 0 if field.field_id % 4 else rng.randrange(1000)),
            "nan_value_counts": [{"key": f.field_id, "value": 0} for f in _MEASURED if f.field_type == DoubleType()],
            "lower_bounds": by_column(lambda field: to_bytes(field.field_type, bounds[field][0])),
            "upper_bounds": by_column(lambda field: to_bytes(field.field_type, bounds[field][1])),
            "split_offsets": [4 + group * size // row_groups for group in range(row_groups)],
            "sort_order_id": 0,
        }
        return avro.encode(_STATISTICS, record)

    def _days(self, sequence: int) -> list[int]:
        files = range((sequence - 1) * self.files_each, sequence * self.files_each)
        return [file // self.files_a_partition for file in files]

    def _entries(
        self, location: str, sequence: int, snapshot_id: int, commit: uuid.UUID, pool: Iterator[bytes]
    ) -> Iterator[bytes]:
        for index, day in enumerate(self._days(sequence)):
            identity = {
                "status": 1,
                "snapshot_id": snapshot_id,
                "content": 0,
                "file_path": f"{location}/data/day={day}/{index:05}-{sequence}-{commit}-0-00001.parquet",
                "file_format": "PARQUET",
                "partition": {"day": day},
            }
            yield avro.encode(_IDENTITY, identity) + next(pool)

    def _listed(self, path: str, length: int, sequence: int, snapshot_id: int) -> bytes:
        days = self._days(sequence)
        lower, upper = (to_bytes(IntegerType(), day) for day in (days[0], days[-1]))
        zeros = dict.fromkeys((field["name"] for field in _LIST["fields"] if field["type"] in ("int", "long")), 0)
        record = zeros | {
            "manifest_path": path,
            "manifest_length": length,
            "sequence_number": sequence,
            "min_sequence_number": sequence,
            "added_snapshot_id": snapshot_id,
            "added_files_count": self.files_each,
            "added_rows_count": self.files_each * ROWS_A_FILE,
            "partitions": [{"contains_null": False, "contains_nan": False, "lower_bound": lower, "upper_bound": upper}],
        }
        return avro.encode(_LISTED, record)

    def _snapshot(self, snapshot_id: int, manifest_list: str, earlier: list[Snapshot]) -> Snapshot:
        sequence = len(earlier) + 1
        counts = {"data-files": self.files_each, "records": self.files_each * ROWS_A_FILE}
        summary = {
            f"{kind}-{name}": str(count * times)
            for kind, times in [("added", 1), ("total", sequence)]
            for name, count in counts.items()
        }
        return Snapshot(
            snapshot_id=snapshot_id,
            parent_snapshot_id=earlier[-1].snapshot_id if earlier else None,
            sequence_number=sequence,
            timestamp_ms=_EPOCH_MS + 1000 * sequence,
            manifest_list=manifest_list,
            summary=Summary(Operation.APPEND, **summary),
            schema_id=0,
        )


def _value(rng: random.Random, field: NestedField) -> Any:
    if field.field_type == StringType():
        return f"item-{rng.randrange(10**6):06}"
    if field.field_type == DoubleType():
        return round(rng.uniform(0, 1000), 2)
    return rng.randrange(10**6) + (_EPOCH_MS * 1000 if field.field_type == TimestampType() else 0)


def _metadata(location: str, snapshots: list[Snapshot]) -> TableMetadataV2:
    return TableMetadataV2(
        location=location,
        table_uuid=uuid.uuid5(uuid.NAMESPACE_URL, location),
        last_updated_ms=snapshots[-1].timestamp_ms,
        last_column_id=_SCHEMA.highest_field_id,
        schemas=[_SCHEMA],
        partition_specs=[_SPEC],
        last_partition_id=_SPEC.last_assigned_field_id,
        last_sequence_number=len(snapshots),
        current_snapshot_id=snapshots[-1].snapshot_id,
        snapshots=snapshots,
        sort_orders=[UNSORTED_SORT_ORDER],
    )
