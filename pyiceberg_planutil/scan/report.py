"""What planning looked at and what it made."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from pyiceberg.manifest import DataFile, DataFileContent, FileFormat

from pyiceberg_planutil.core.files import content_size, v3_field
from pyiceberg_planutil.core.tasks import Tasks
from pyiceberg_planutil.expressions.predicates import Filter
from pyiceberg_planutil.manifests.finding import ManifestRange
from pyiceberg_planutil.scan.settings import Origin, Settings


@dataclass(frozen=True)
class Setting:
    value: Any
    origin: Origin


@dataclass(frozen=True)
class Spread:
    """The spread of the tasks' weights, in bytes."""

    min: int
    median: int
    p95: int
    max: int

    @classmethod
    def of(cls, weights: Sequence[int]) -> "Spread":
        ordered = sorted(weights) or [0]
        return cls(*(ordered[round(share * (len(ordered) - 1))] for share in (0, 0.5, 0.95, 1)))


@dataclass(frozen=True)
class Trace:
    """What a plan keeps of its planning, for its report and its explanation."""

    table_name: str | None
    snapshot_id: int | None
    row_filter: Filter
    settings: Settings
    counts: Counter[str]
    seconds: float
    ranges: Sequence[ManifestRange] | None = None
    """The manifests that the files came from, in which a further filter can prune them again."""

    def with_skipped_files(self, more: int) -> "Trace":
        return replace(self, counts=self.counts + Counter(skipped_data_files=more))


@dataclass(frozen=True)
class ScanReport:
    """The figures of a plan, under the names of Iceberg's `ScanReport` where it has them."""

    table_name: str | None
    snapshot_id: int | None
    filter: str
    projected_field_names: tuple[str, ...]
    settings: Mapping[str, Setting]
    total_planning_duration: float
    """In seconds."""
    total_data_manifests: int
    scanned_data_manifests: int
    skipped_data_manifests: int
    total_delete_manifests: int
    scanned_delete_manifests: int
    skipped_delete_manifests: int
    total_data_files: int
    """Before any pruning, where the manifest lists count them."""
    skipped_data_files: int
    """Pruned one by one. Those in skipped manifests are not counted."""
    result_data_files: int
    indexed_delete_files: int
    skipped_delete_files: int
    result_delete_files: int
    """Distinct delete files and vectors that apply to a data file. The next three fields divide them by kind."""
    positional_delete_files: int
    equality_delete_files: int
    dvs: int
    total_file_size_in_bytes: int
    total_delete_file_size_in_bytes: int
    total_records: int
    """In the data files, before the filter and deletes."""
    splits: int
    tasks: int
    task_weights: Spread

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain values that `json` can write."""
        return asdict(self)


def build_report(trace: Trace, tasks: Tasks, row_filter: str, names: list[str]) -> ScanReport:
    files, numbers = tasks.files, tasks.file_numbers()
    deletes = {(d.file_path, v3_field(d, "content_offset")): d for d in files.source.delete_files(numbers)}
    counts = trace.counts + Counter(map(_kind, deletes.values()))
    for content in ("data", "delete"):
        total, scanned = counts[f"total_{content}_manifests"], counts[f"scanned_{content}_manifests"]
        counts[f"skipped_{content}_manifests"] = total - scanned
    counts.update(
        result_data_files=len(numbers),
        result_delete_files=len(deletes),
        total_file_size_in_bytes=int(files.sizes[numbers].sum()),
        total_delete_file_size_in_bytes=sum(map(content_size, deletes.values())),
        total_records=int(files.rows[numbers].sum()),
        splits=len(tasks.splits),
        tasks=len(tasks),
    )
    rules, origins = trace.settings.rules, trace.settings.origins
    return ScanReport(
        table_name=trace.table_name,
        snapshot_id=trace.snapshot_id,
        filter=row_filter,
        projected_field_names=tuple(names),
        settings={name: Setting(getattr(rules, name), origin) for name, origin in origins.items()},
        total_planning_duration=trace.seconds,
        task_weights=Spread.of(tasks.weights.tolist()),
        **{field.name: counts[field.name] for field in fields(ScanReport) if field.type is int},
    )


def _kind(delete: DataFile) -> str:
    if delete.content == DataFileContent.EQUALITY_DELETES:
        return "equality_delete_files"
    return "dvs" if delete.file_format is FileFormat.PUFFIN else "positional_delete_files"
