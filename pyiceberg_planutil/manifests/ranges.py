"""Fetching, decoding and pruning ranges of manifests: the work that threads, or an executor's workers, share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import pyarrow as pa
from more_itertools import constrained_batches

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.manifests.decoding import EntryProjection
from pyiceberg_planutil.manifests.entries import EntryCache, read_entries
from pyiceberg_planutil.manifests.lists import Manifest
from pyiceberg_planutil.manifests.pruning import Pruner
from pyiceberg_planutil.manifests.records import Entries
from pyiceberg_planutil.manifests.table import TableView

# Small manifests are decoded together, up to this size, because each call to the decoder has a fixed cost.
_GROUP_BYTES = MIB


class ManifestRange(NamedTuple):
    """Some of the files of a manifest, counted before any filter."""

    manifest: Manifest
    added_only: bool = False
    start: int = 0
    stop: int | None = None

    @property
    def files(self) -> int | None:
        """How many files the range has, if the manifest list counts them."""
        count = self.manifest.added if self.added_only else self.manifest.live_files
        return None if count is None else len(range(count)[self.start : self.stop])

    def of(self, entries: pa.RecordBatch) -> pa.RecordBatch:
        """Return this range of all the manifest's entries."""
        is_whole = self.start == 0 and self.stop is None
        return entries if is_whole else entries[self.start : self.stop]


class Matches(NamedTuple):
    """The entries of some consecutive ranges that may hold a matching row."""

    ranges: Sequence[ManifestRange]
    entries: Entries
    pruned: int
    """How many other entries the ranges have."""
    counts: Sequence[int]
    """How many of `entries` come from each range."""


@dataclass(frozen=True)
class RangeReader:
    """Reads groups of ranges, as `grouped` gives them, for one query on one version of a table."""

    table: TableView
    pruner: Pruner
    metrics_of: frozenset[int]
    share_of: frozenset[int] | None
    cache: EntryCache

    def entries(self, group: Sequence[ManifestRange]) -> list[pa.RecordBatch]:
        """Return all the entries of each range."""
        share_of = self.share_of if group[0].manifest.is_data else None
        projection = EntryProjection(group[0].added_only, self.metrics_of, share_of)
        batches = read_entries(self.table, [part.manifest for part in group], projection, self.cache)
        return [part.of(batch) for part, batch in zip(group, batches, strict=True)]

    def matches(self, group: Sequence[ManifestRange]) -> list[Matches]:
        """Prune the entries of the ranges, in runs that have the same columns.

        Columns differ between writers, and delete manifests have metrics for their own equality keys only.
        """
        results = []
        for _, run in groupby(zip(group, self.entries(group), strict=True), key=lambda pair: pair[1].schema):
            ranges, batches = zip(*run, strict=True)
            results.append(self._pruned(ranges, batches))
        return results

    def _pruned(self, ranges: Sequence[ManifestRange], batches: Sequence[pa.RecordBatch]) -> Matches:
        first, lengths = ranges[0].manifest, list(map(len, batches))
        entries = Entries(batches[0] if len(batches) == 1 else pa.concat_batches(batches), self.table, first.spec_id)
        if self.pruner.keeps_everything:
            return Matches(ranges, entries, pruned=0, counts=lengths)
        keep = self.pruner.data_files(entries) if first.is_data else self.pruner.delete_files(entries)
        counts = [keep[start:end].true_count for start, end in pairwise([0, *accumulate(lengths)])]
        return Matches(ranges, entries.filter(keep), pruned=len(entries) - sum(counts), counts=counts)


def grouped(ranges: Iterable[ManifestRange]) -> list[Sequence[ManifestRange]]:
    """Divide ranges, in order, into groups that can be decoded in one call."""
    return [
        group
        for _, alike in groupby(ranges, key=lambda part: (part.manifest.spec_id, part.added_only))
        for group in constrained_batches(alike, _GROUP_BYTES, get_len=lambda part: part.manifest.length, strict=False)
    ]
