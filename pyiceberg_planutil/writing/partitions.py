"""Dividing rows among the partitions of a spec."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches
from pyiceberg.manifest import DataFile
from pyiceberg.partitioning import PartitionKey, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.files import Ints, partition_tuple
from pyiceberg_planutil.io.spill import Spill
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.manifests.records import partition_key
from pyiceberg_planutil.reader.batches import concatenated
from pyiceberg_planutil.reader.equality import as_key
from pyiceberg_planutil.writing.transforms import partition_values

Partition: TypeAlias = tuple[Any, ...]
"""Partition values as manifests store them: dates and times are numbers, and a UUID is bytes."""

_DIVIDED_AT_ONCE = 64 * MIB
_LONGEST_FOLDER_NAME = 255


@dataclass
class PartitionRows:
    """The rows of one partition, as the numbers of batches in a `Spill`."""

    partition: Partition
    batches: list[int] = field(default_factory=list)
    record_count: int = 0
    size_bytes: int = 0


def partition_of(file: DataFile) -> Partition:
    return tuple(value.bytes if isinstance(value, UUID) else value for value in partition_tuple(file))


def by_partition(
    batches: Iterable[pa.RecordBatch], spec: PartitionSpec, schema: Schema, spill: Spill
) -> list[PartitionRows]:
    """Divide all the rows before any is written, so that any number of partitions get full files and few writers."""
    found: dict[Hashable, PartitionRows] = {}
    for run in constrained_batches(batches, _DIVIDED_AT_ONCE, get_len=lambda batch: batch.nbytes, strict=False):
        for partition, rows in _divided(concatenated(run), spec, schema):
            own = found.setdefault(partition_key(partition), PartitionRows(partition))
            own.batches.append(spill.add(rows))
            own.record_count += len(rows)
            own.size_bytes += rows.nbytes
    return list(found.values())


def folder_key(spec: PartitionSpec, schema: Schema, partition: Partition) -> PartitionKey | None:
    """Return what names a partition's folders. They are only for people, so a value such as a long text gets none."""
    with suppress(OverflowError, ValueError):
        key = _KnownKey(spec, schema, partition)
        if 0 < max(map(len, key.to_path().split("/"))) <= _LONGEST_FOLDER_NAME:
            return key
    return None


class _KnownKey(PartitionKey):
    """pyiceberg's own key works its values out again, and refuses a spec with two fields of one column."""

    def __init__(self, spec: PartitionSpec, schema: Schema, values: Partition) -> None:
        super().__init__([], spec, schema)
        vars(self)["partition"] = Record(*values)
        vars(self)["path"] = super().to_path()

    def to_path(self) -> str:
        return str(vars(self)["path"])


def _divided(batch: pa.RecordBatch, spec: PartitionSpec, schema: Schema) -> Iterator[tuple[Partition, pa.RecordBatch]]:
    columns = [partition_values(batch, schema, field) for field in spec.fields]
    codes = np.stack(list(map(_codes, columns)))
    order = np.lexsort(codes)
    changes = np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1
    bounds = [0, *changes.tolist(), len(batch)]
    ordered = _taken(batch, order) if len(changes) else batch
    for start, end in pairwise(bounds):
        yield tuple(column[order[start]].as_py() for column in columns), ordered[start:end]


def _taken(batch: pa.RecordBatch, order: Ints) -> pa.RecordBatch:
    """Take the columns on all cores. No file can be written until this is done."""
    threads = pa.cpu_count() if batch.nbytes > MIB else 1
    columns = map_in_order(lambda column: column.take(order), batch.columns, threads)
    return pa.record_batch(list(columns), schema=batch.schema)


def _codes(values: pa.Array) -> Ints:
    """Number the distinct values, in the narrowest type, which NumPy sorts far more quickly."""
    encoded = as_key(values).dictionary_encode(null_encoding="encode")
    codes: Ints = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
    return codes
