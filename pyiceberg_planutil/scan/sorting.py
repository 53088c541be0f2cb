"""Whether a plan reads files only because they overlap in the table's sort order. This does no I/O."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import IcebergType

from pyiceberg_planutil.core.files import Files, Ints
from pyiceberg_planutil.expressions.predicates import Filter, Op, Predicate, all_of, filtered_fields, terms
from pyiceberg_planutil.expressions.statistics import may_match
from pyiceberg_planutil.expressions.values import ordered_type
from pyiceberg_planutil.manifests.finding import EntryTasks
from pyiceberg_planutil.manifests.records import Entries, partition_key
from pyiceberg_planutil.manifests.table import partition_field_identity

_MOST_FILES_LOOKED_AT = 50_000
_PRUNES_NO_SORTED_FILE = (Op.ANY, Op.NE, Op.NOT_IN, Op.NOT_STARTS_WITH)


class Overlap(NamedTuple):
    field_id: int
    files: int
    """The files that overlap another of their partition in that column, and whose bounds reach beyond the filter's."""
    looked_at: int


class _Bounds(NamedTuple):
    lower: Any
    upper: Any
    reaches_beyond_filter: bool


def find_overlap(metadata: TableMetadata, row_filter: Filter, files: Files, numbers: Ints) -> Overlap | None:
    """Count the overlapping ones among some files, if the filter bounds the column by which they are to be sorted."""
    field_id, types = _leading_sort_column(metadata), filtered_fields(row_filter)
    if field_id is None or field_id not in types or ordered_type(types[field_id]) is None:
        return None
    bounding = [term for term in terms(row_filter) if _is_bound_on(term, field_id)]
    if not bounding:
        return None
    numbers = numbers[:_MOST_FILES_LOOKED_AT]
    by_partition: defaultdict[Hashable, list[_Bounds]] = defaultdict(list)
    for source, _, rows in files.by_source(numbers):
        if isinstance(source, EntryTasks):  # no other keeps the bounds
            entries = Entries(source.entries.batch.take(rows), source.entries.table, source.entries.spec.spec_id)
            for partition, bounds in _bounds_of(entries, field_id, types[field_id], all_of(bounding)):
                by_partition[partition].append(bounds)
    return Overlap(field_id, sum(map(_count_overlapping, by_partition.values())), len(numbers))


def _leading_sort_column(metadata: TableMetadata) -> int | None:
    """Return the column whose ranges a sort separates: the first of the order that is no partition field."""
    order = metadata.sort_order_by_id(metadata.default_sort_order_id)
    partition_fields = set(map(partition_field_identity, metadata.spec().fields))
    for field in order.fields if order else ():
        if partition_field_identity(field) not in partition_fields:
            return field.source_id if field.transform.preserves_order else None
    return None


def _is_bound_on(term: Filter, field_id: int) -> bool:
    if isinstance(term, Predicate) and term.op in _PRUNES_NO_SORTED_FILE:
        return False
    return filtered_fields(term).keys() == {field_id}


def _bounds_of(
    entries: Entries, field_id: int, field_type: IcebergType, bounding: Filter
) -> Iterator[tuple[Hashable, _Bounds]]:
    """Yield the partition and the bounds of each file whose bounds are known."""
    statistics = entries.statistics(field_id, field_type)
    may_fail = may_match(~bounding, {field_id: statistics}, len(entries))
    of_files = map(_Bounds, statistics.lower.to_pylist(), statistics.upper.to_pylist(), may_fail.to_pylist())
    for partition, bounds in zip(entries.partitions(), of_files, strict=True):
        if bounds.lower is None or bounds.upper is None:
            continue
        if isinstance(bounds.lower, bytes) and _is_cut_too_short(bounds, entries.table.shortest_truncation):
            continue
        yield (entries.spec.spec_id, partition_key(partition)), bounds


def _is_cut_too_short(bounds: _Bounds, truncation: int) -> bool:
    """Text whose bounds were cut within a common prefix seems to overlap, however it is sorted."""
    prefix: bytes = bounds.lower[: truncation - 1]
    return len(prefix) == truncation - 1 and bool(bounds.upper.startswith(prefix))


def _count_overlapping(files: list[_Bounds]) -> int:
    """Files that only share the value at which one ends and the other begins do not overlap."""
    files = sorted(files)
    overlaps = np.zeros(len(files), np.bool_)
    furthest = 0  # of the files so far, the one with the highest upper bound
    for number, file in islice(enumerate(files), 1, None):
        if file.lower < files[furthest].upper:
            overlaps[number] = overlaps[furthest] = True
        if file.upper > files[furthest].upper:
            furthest = number
    return sum(
        file.reaches_beyond_filter for file, is_overlapping in zip(files, overlaps, strict=True) if is_overlapping
    )
