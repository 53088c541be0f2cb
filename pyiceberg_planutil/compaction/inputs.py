"""The data files that a compaction may choose from."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from more_itertools import flatten
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import FileScanTask
from pyiceberg.transforms import IdentityTransform

from pyiceberg_planutil.core.files import Files
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.finding import FileFinder, ManifestRange, Query
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.writing.head import Head


class Inputs(NamedTuple):
    tasks: Iterator[FileScanTask]
    """The files that can be rewritten safely."""
    sizes: list[int]
    """Of all the files that pass the filter."""


def find_inputs(head: Head, row_filter: Filter, executor: Executor | None) -> Inputs:
    """A file that is listed twice has no safe way out of the table, and is left alone."""
    table = head.table
    finder = FileFinder(Query(row_filter, table.schema), SCAN_CACHE, executor)
    checked_ids = flatten(_checked_sources(table, spec).values() for spec in table.specs.values())
    ranges = list(map(ManifestRange, head.data_manifests))
    found = finder.matches(table, ranges, head.deletes.key_ids.union(checked_ids))
    chosen = [matches.entries for matches in found if matches.entries]

    files = Files.concatenate([finder.files_of(entries, head.deletes) for entries in chosen])
    paths = files.source.paths(np.arange(len(files)))
    listings = Counter(paths)
    unsafe = set(flatten(map(_at_odds_with_their_partitions, chosen)))
    safe = (number for number, path in enumerate(paths) if listings[path] == 1 and path not in unsafe)
    return Inputs(map(files.source.__getitem__, safe), files.sizes.tolist())


def _checked_sources(table: TableView, spec: PartitionSpec) -> dict[int, int]:
    """Return the source column of each identity field, by the field's place, if files may disagree with its value."""
    if not table.has_imported_files:
        return {}
    fields = enumerate(spec.fields)
    return {place: field.source_id for place, field in fields if isinstance(field.transform, IdentityTransform)}


def _at_odds_with_their_partitions(entries: Entries) -> Iterator[str]:
    """Yield the imported files that hold nulls or NaNs, which a rewrite would replace by the partition value."""
    batch = entries.batch
    for place, field_id in _checked_sources(entries.table, entries.spec).items():
        values = batch[f"partition_{place}"]
        has_nulls = pc.greater(batch[f"null_value_counts.{field_id}"], 0)
        has_nans = pc.greater(batch[f"nan_value_counts.{field_id}"], 0)
        is_number = pc.invert(values.is_null(nan_is_null=True))
        is_odd = pc.or_kleene(pc.and_(has_nulls, values.is_valid()), pc.and_(has_nans, is_number))
        yield from batch["file_path"].filter(is_odd).to_pylist()
