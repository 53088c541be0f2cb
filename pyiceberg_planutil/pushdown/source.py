"""What a user hands to an engine: a table, a scan or a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
from pyiceberg.expressions import BooleanExpression
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import BaseScan, DataScan, IncrementalAppendScan, Table
from pyiceberg.table.refs import MAIN_BRANCH

from pyiceberg_planutil._compat.pyiceberg import plans_on_server
from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.core.planning import DEFAULT_OPEN_FILE_COST
from pyiceberg_planutil.core.tasks import Tasks
from pyiceberg_planutil.expressions.binding import parse
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter
from pyiceberg_planutil.io.catalogs import scan_io
from pyiceberg_planutil.manifests.lists import summary_count
from pyiceberg_planutil.manifests.workers import ManifestExecutor
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.scan.planner import ScanPlanner, with_needed_history
from pyiceberg_planutil.scan.settings import SplitSettings

Scan: TypeAlias = DataScan | IncrementalAppendScan
Readable: TypeAlias = Table | Scan | ScanPlan

# Java's 4 MiB allows 32 files in a task, which take less time to read than an engine takes to run a task. Java opens
# files one by one; the reader here opens many remote files at once.
_OPEN_FILE_COST = DEFAULT_OPEN_FILE_COST // 16
# What is assumed of strings, binaries, lists and maps: the least that a value takes, and how far they are compressed.
_VARIABLE_WIDTH = 16
_COMPRESSION = 3


class _EnginePlanner(ScanPlanner):
    engine_task_cost = 4 * MIB  # some 10 ms


class ReadOptions(SplitSettings, total=False):
    """The settings of `plan_scan`, and the keywords with which the engines' own readers choose rows."""

    row_filter: str | BooleanExpression | None
    selected_fields: Sequence[str] | None
    snapshot_id: int | None
    branch: str | None
    tag: str | None
    case_sensitive: bool | None
    limit: int | None
    options: Mapping[str, str] | None
    scan_kwargs: Mapping[str, Any] | None
    """More of the same keywords, as Ray takes them."""


_SCAN_KEYWORDS = ReadOptions.__annotations__.keys() - SplitSettings.__annotations__.keys()


@dataclass(frozen=True)
class Pushdown:
    """What an engine's query lets a read leave out."""

    row_filter: Filter = EVERYTHING
    """Passes at least the rows that the engine's filter passes."""
    columns: Sequence[str] | None = None
    limit: int | None = None


class Source:
    """One version of a table's rows. Making a source checks its scan and settings, and does no I/O."""

    def __init__(self, source: Readable, options: ReadOptions) -> None:
        choices, settings = _choices_and_settings(options)
        if isinstance(source, Table):
            source = source.scan()
        if isinstance(source, ScanPlan):
            if settings or choices:
                keyword = min([*settings, *choices])
                raise TypeError(f"A ScanPlan is already split: give {keyword} to its planner instead")
            request = source.request
        elif isinstance(source, BaseScan):
            source = with_needed_history(_chosen(source, choices))
            request = ScanRequest.of(source)
            self._origins = ScanPlanner(source, request, settings).settings.origins
            source = _detached(source)
        else:
            raise TypeError(f"Expected a pyiceberg table, a scan or a ScanPlan, got {type(source).__name__}")
        self.fields = request.selected
        self.schema: pa.Schema = schema_to_pyarrow(request.selected, include_field_ids=False)
        self.limit = request.limit
        """The scan's own limit. It comes before all that the engine does, and each task honours it only for itself."""
        self._rows = source
        self._request = request
        self._settings = settings

    def plan(self, pushdown: Pushdown, workers: int | None, executor: ManifestExecutor = None) -> ScanPlan:
        """Plan what a query needs. `workers` is the parallelism, unless the user has set one."""
        row_filter = pushdown.row_filter if self.limit is None else EVERYTHING
        request = self._request.narrow(row_filter, pushdown.columns, pushdown.limit)
        if isinstance(self._rows, ScanPlan):
            return self._rows.with_request(request)
        settings = SplitSettings(weigh="projected", parallelism=workers) | self._settings
        if settings["parallelism"] is None and self._origins["open_file_cost"] == "default":
            settings["open_file_cost"] = _OPEN_FILE_COST
        return _EnginePlanner(self._rows, request, settings, executor=executor).plan()

    def decoded_bytes(self, plan: ScanPlan, tasks: Tasks) -> int:
        """Estimate the size in memory of some tasks of one of this source's plans."""
        shares = np.ones(1) if tasks.files.shares is None else tasks.files.shares[tasks.splits.files]
        usual_share = len(plan.schema) / max(len(self.schema), 1)  # for where planning found none
        stored = (tasks.splits.lengths * np.where(shares < 1, shares, usual_share)).sum()
        return _decoded_bytes(plan.schema, sum(task.estimated_rows for task in tasks), stored)

    def unplanned_bytes(self, schema: pa.Schema) -> int | None:
        """Estimate the decoded size of some columns from the snapshot's summary, if the source is a whole snapshot."""
        scan = self._rows
        if not isinstance(scan, DataScan) or self._request.row_filter != EVERYTHING or self.limit is not None:
            return None
        if (snapshot := scan.snapshot()) is None:
            return None
        rows, size = summary_count(snapshot, "total-records"), summary_count(snapshot, "total-files-size")
        if not rows or not size:
            return None
        share = len(schema) / max(len(scan.table_metadata.schema().fields), 1)
        return _decoded_bytes(schema, rows, size * share)


def _choices_and_settings(options: ReadOptions) -> tuple[dict[str, Any], SplitSettings]:
    """Separate the keywords that choose rows from the settings of `plan_scan`."""
    keywords: dict[str, Any] = dict(options)
    keywords |= keywords.pop("scan_kwargs", None) or {}
    choices = {name: value for name, value in keywords.items() if name in _SCAN_KEYWORDS and value is not None}
    settings = {name: value for name, value in keywords.items() if name not in _SCAN_KEYWORDS}
    return choices, cast(SplitSettings, settings)


def _chosen(scan: Scan, choices: dict[str, Any]) -> Scan:
    """Apply the keywords that choose rows. A filter is added to the scan's own."""
    versions = sorted(choices.keys() & {"snapshot_id", "branch", "tag"})
    if len(versions) > 1:
        raise ValueError(f"Give only one of {' and '.join(versions)}")
    if versions and (not isinstance(scan, DataScan) or scan.snapshot_id is not None):
        raise ValueError(f"The scan has chosen its snapshots already, so it takes no {versions[0]}")
    ref = choices.pop("branch", None) or choices.pop("tag", None)
    if ref not in (None, MAIN_BRANCH):
        scan = cast(DataScan, scan).use_ref(ref)
    if "row_filter" in choices:
        scan = scan.filter(parse(choices.pop("row_filter")))
    if isinstance(fields := choices.get("selected_fields"), str):
        choices["selected_fields"] = (fields,)
    return scan.update(**choices) if choices else scan


def _detached(scan: Scan) -> Scan:
    """Drop a scan's catalog, unless that does the planning, because engines pickle their sources."""
    if not isinstance(scan, DataScan) or scan.catalog is None:
        return scan.update(io=scan_io(scan))
    if plans_on_server(scan):
        return scan
    return scan.update(catalog=None, io=scan_io(scan))  # which renews keys here, and leaves the login out of a pickle


def _decoded_bytes(schema: pa.Schema, rows: int, stored_bytes: float) -> int:
    """Estimate the size of rows whose columns take `stored_bytes` in files. It is never 0, which means "no rows".

    >>> _decoded_bytes(pa.schema({"id": pa.int64()}), rows=1000, stored_bytes=100)
    8000
    >>> _decoded_bytes(pa.schema({"text": pa.large_string()}), rows=1000, stored_bytes=50_000)
    150000
    """
    widths = _leaf_widths(pa.struct(schema))
    by_rows = rows * sum(_VARIABLE_WIDTH if width is None else width for width in widths)
    has_variable_width = None in widths
    by_files = stored_bytes * _COMPRESSION if has_variable_width else 0
    return int(max(by_rows, by_files, 1))


def _leaf_widths(kind: pa.DataType) -> list[float | None]:
    """Return the bytes that a value takes in each column inside a type, or None where that varies."""
    if pa.types.is_struct(kind):
        return [width for field in kind for width in _leaf_widths(field.type)]
    try:
        return [0 if pa.types.is_null(kind) else kind.bit_width / 8]
    except ValueError:
        return [None]
