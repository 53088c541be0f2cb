"""Pruning manifests by their partition summaries, and files by their partition values and column metrics."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import map_reduce
from pyiceberg.expressions import BooleanExpression
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema

from pyiceberg_planutil.core.files import Ints
from pyiceberg_planutil.expressions.binding import unbind
from pyiceberg_planutil.expressions.partitions import on_partitions
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter, all_of, filtered_fields, terms
from pyiceberg_planutil.expressions.statistics import may_match
from pyiceberg_planutil.expressions.values import ordered_type
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.metrics import summary_statistics
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView

_MAX_TERMS = 32  # each has a bit in a mask; any more count as one


class _Projected(NamedTuple):
    """A filter, and its projection onto the partition values of one spec."""

    on_rows: Filter
    on_partitions: Filter


class Pruner:
    """A scan's filter, prepared for its manifests. A file's residual is the terms of its AND that the file may fail."""

    def __init__(self, row_filter: Filter, schema: Schema) -> None:
        self._filter = row_filter
        self._schema = schema
        self.keeps_everything = row_filter == EVERYTHING
        self._types = {key: kind for key, kind in filtered_fields(row_filter).items() if ordered_type(kind) is not None}
        self.metrics_of = frozenset(self._types)
        first, rest = terms(row_filter)[: _MAX_TERMS - 1], terms(row_filter)[_MAX_TERMS - 1 :]
        self._terms = [*first, all_of(rest)] if rest else first
        self._projections: dict[tuple[int, int | None], _Projected] = {}
        self._residuals: dict[int, BooleanExpression] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Pruner, (self._filter, self._schema)

    def ruled_out(self, table: TableView, manifests: Sequence[Manifest]) -> set[str]:
        """Return the paths of the manifests that cannot hold a matching row."""
        return ruled_out(table, manifests, lambda spec: self._projected(spec).on_partitions)

    def data_files(self, entries: Entries) -> pa.Array:
        """Return a mask of the files that may hold a matching row."""
        return self._may_match(entries, [self._projected(entries.spec)])[0]

    def delete_files(self, entries: Entries) -> pa.Array:
        """Return a mask of the delete files whose partitions may hold a matching row."""
        return _partition_may_match(entries, self._projected(entries.spec).on_partitions)

    def open_terms(self, entries: Entries) -> Ints:
        """Return for each file a bit mask of the terms that some of its rows may fail."""
        bits = np.zeros(len(entries), np.int64)
        complements = [self._projected(entries.spec, term) for term in range(len(self._terms))]
        for term, may_fail in enumerate(self._may_match(entries, complements)):
            bits |= may_fail.to_numpy(zero_copy_only=False).astype(np.int64) << term
        return bits

    def residual(self, open_terms: int) -> BooleanExpression:
        if open_terms not in self._residuals:
            left = all_of(term for bit, term in enumerate(self._terms) if open_terms >> bit & 1)
            self._residuals[open_terms] = unbind(left, self._schema)
        return self._residuals[open_terms]

    def _projected(self, spec: PartitionSpec, failing_term: int | None = None) -> _Projected:
        """Return the whole filter, or the complement of one term."""
        key = spec.spec_id, failing_term
        if key not in self._projections:
            on_rows = self._filter if failing_term is None else ~self._terms[failing_term]
            self._projections[key] = _Projected(on_rows, on_partitions(on_rows, spec))
        return self._projections[key]

    def _may_match(self, entries: Entries, filters: Sequence[_Projected]) -> list[pa.Array]:
        """Return for each filter a mask of the files that may hold a row that passes it."""
        columns = {field_id: entries.statistics(field_id, kind) for field_id, kind in self._types.items()}
        return [
            pc.and_(may_match(one.on_rows, columns, len(entries)), _partition_may_match(entries, one.on_partitions))
            for one in filters
        ]


def ruled_out(
    table: TableView, manifests: Sequence[Manifest], filter_for: Callable[[PartitionSpec], Filter]
) -> set[str]:
    """Return the paths of the manifests that have no file whose partition values pass the filter for their spec."""
    paths = {manifest.path for manifest in manifests if manifest.live_files == 0}
    for (spec_id, _), group in map_reduce(manifests, lambda m: (m.spec_id, id(m.summaries))).items():
        spec = table.specs[spec_id]
        if (partition_filter := filter_for(spec)) == EVERYTHING:
            continue
        types = filtered_fields(partition_filter)
        columns = {
            field.field_id: summary_statistics(summaries, types[field.field_id], table)
            for position, field in enumerate(spec.fields)
            if field.field_id in types and (summaries := _summaries(group, position, len(spec.fields)))
        }
        verdicts = may_match(partition_filter, columns, len(group)).to_pylist()
        paths.update(manifest.path for manifest, may in zip(group, verdicts, strict=True) if not may)
    return paths


def _partition_may_match(entries: Entries, partition_filter: Filter) -> pa.Array:
    types = filtered_fields(partition_filter)
    columns = {
        field.field_id: entries.partition_statistics(position, types[field.field_id])
        for position, field in enumerate(entries.spec.fields)
        if field.field_id in types
    }
    return may_match(partition_filter, columns, len(entries))


def _summaries(manifests: Sequence[Manifest], position: int, fields: int) -> dict[str, pa.Array]:
    """Return the summaries of one partition field. They are null for a manifest that has not one for each field."""
    if (of_list := manifests[0].summaries) is None or of_list.null_count == len(of_list):
        return {}
    bounds, rows = of_list.offsets.to_numpy(), np.array([manifest.row for manifest in manifests])
    is_incomplete = bounds[rows + 1] - bounds[rows] != fields
    chosen = of_list.values.take(pa.array(bounds[rows] + position, mask=is_incomplete))
    return dict(zip(chosen.type.names, chosen.flatten(), strict=True))
