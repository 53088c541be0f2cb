"""A new snapshot's summary, with the counts that Java gives it."""

from collections import Counter
from collections.abc import Hashable, Iterator

from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.snapshots import Snapshot, Summary
from pyiceberg.utils.properties import property_as_int

from pyiceberg_planutil.core.files import content_size
from pyiceberg_planutil.manifests.lists import summary_count
from pyiceberg_planutil.manifests.records import scope_of
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.writing.operation import FileChanges
from pyiceberg_planutil.writing.partitions import folder_key, partition_of

_TOTALS = "data-files", "records", "files-size", "delete-files", "position-deletes", "equality-deletes"


def summary_of(table: TableView, parent: Snapshot | None, changes: FileChanges) -> Summary:
    counts: Counter[str] = Counter()
    by_partition: dict[Hashable, tuple[DataFile, Counter[str]]] = {}
    for files, is_added in (changes.added, True), (changes.removed, False):
        for file in files:
            own = {_name(what, is_added): count for what, count in _counts(file)}
            counts.update(own)
            by_partition.setdefault(scope_of(file), (file, Counter()))[1].update(own)

    fields: dict[str, object] = {**changes.summary, **+counts, "changed-partition-count": len(by_partition)}
    for what in _TOTALS:
        before = 0 if parent is None else summary_count(parent, f"total-{what}")
        change = counts[_name(what, is_added=True)] - counts[_name(what, is_added=False)]
        if before is not None and before + change >= 0:
            fields[f"total-{what}"] = before + change
    limit = property_as_int(table.metadata.properties, "write.summary.partition-limit", 0) or 0
    if 0 < len(by_partition) <= limit:
        fields["partition-summaries-included"] = "true"
        for file, own_counts in by_partition.values():
            if path := _partition_path(table, file):
                fields[f"partitions.{path}"] = ",".join(f"{name}={count}" for name, count in (+own_counts).items())
    return Summary(changes.operation, **{name: str(value) for name, value in fields.items()})


def _counts(file: DataFile) -> Iterator[tuple[str, int]]:
    yield "files-size", content_size(file)
    if file.content == DataFileContent.DATA:
        yield "data-files", 1
        yield "records", file.record_count
        return
    kind = "equality" if file.content == DataFileContent.EQUALITY_DELETES else "position"
    yield "delete-files", 1
    yield "dvs" if file.file_format == FileFormat.PUFFIN else f"{kind}-delete-files", 1
    yield f"{kind}-deletes", file.record_count


def _name(what: str, is_added: bool) -> str:
    if is_added:
        return f"added-{what}"
    return f"deleted-{what}" if what in ("data-files", "records") else f"removed-{what}"


def _partition_path(table: TableView, file: DataFile) -> str | None:
    spec = table.specs[file.spec_id]
    has_sources = all(field.source_id in table.schema.field_ids for field in spec.fields)
    key = folder_key(spec, table.schema, partition_of(file)) if has_sources else None
    return None if key is None else key.to_path()
