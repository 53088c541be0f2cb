"""Files as a REST catalog plans them.

pyiceberg's own client refuses equality deletes and asynchronous plans, and loses where deletion vectors lie.
"""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import time
from itertools import groupby
from math import isfinite
from typing import Any, cast
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import tenacity
from pyiceberg.conversions import from_json
from pyiceberg.expressions.literals import DateLiteral, TimestampLiteral
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.typedef import Record
from pyiceberg.types import DateType, IcebergType, PrimitiveType, StringType, TimeType, UnknownType, UUIDType

from pyiceberg_planutil._compat.pyiceberg import call_table_endpoint
from pyiceberg_planutil.core.files import FIELD_POSITIONS, Files, partition_tuple
from pyiceberg_planutil.errors import PlanUtilError
from pyiceberg_planutil.expressions.binding import unbind
from pyiceberg_planutil.expressions.literals import to_literal
from pyiceberg_planutil.expressions.predicates import EVERYTHING, AllOf, Filter, Op, Predicate, all_of, any_of
from pyiceberg_planutil.expressions.values import FLOAT_TYPES, TIMESTAMP_TYPES
from pyiceberg_planutil.io.faults import raised_as
from pyiceberg_planutil.io.handle import TableHandle
from pyiceberg_planutil.io.retries import retried
from pyiceberg_planutil.manifests.finding import Query
from pyiceberg_planutil.manifests.metrics import MetricMaps
from pyiceberg_planutil.manifests.records import comparable
from pyiceberg_planutil.manifests.table import TableView

_LONGEST_WAIT_SECONDS = 600
_PLAIN_FIELDS = (
    "file_path",
    "record_count",
    "file_size_in_bytes",
    "split_offsets",
    "equality_ids",
    "sort_order_id",
    "first_row_id",
    "referenced_data_file",
    "content_offset",
    "content_size_in_bytes",
)


def plan_on_server(
    scan: DataScan, table: TableView, snapshot_id: int, row_filter: Filter
) -> tuple[list[FileScanTask], FileIO]:
    """Ask the scan's catalog for the files of a snapshot, and for the means to read them."""
    request: dict[str, Any] = {
        "snapshot-id": snapshot_id,
        "case-sensitive": True,  # the filter has the columns' own names
        "use-snapshot-schema": scan.snapshot_id is not None,
    }
    if (pushed := _for_server(row_filter, table)) != EVERYTHING:
        request["filter"] = json.loads(unbind(pushed, table.schema).model_dump_json())
    with raised_as(_could_not_plan, cast(Any, scan.catalog).properties):
        pages = list(_pages(scan, json.dumps(request)))

    tasks, residual = [], unbind(row_filter, table.schema)
    for page in pages:
        deletes = [_content_file(table, delete) for delete in page.get("delete-files") or ()]
        for task in page.get("file-scan-tasks") or ():
            applying = {deletes[index] for index in task.get("delete-file-references") or ()}
            tasks.append(FileScanTask(_content_file(table, task["data-file"]), applying, residual))
    credentials = (credential for page in pages for credential in page.get("storage-credentials") or ())
    by_prefix = {credential["prefix"]: credential["config"] for credential in credentials}
    return tasks, TableHandle.around(table.io).with_vended(by_prefix) if by_prefix else table.io


def files_of_tasks(table: TableView, tasks: Sequence[FileScanTask], query: Query) -> Files:
    """Turn a server's tasks into columns."""
    files = Files.of(tasks)
    if query.key_positions:
        keys: list[tuple[Any, ...]] = []
        for spec_id, of_spec in groupby((task.file for task in tasks), key=lambda file: file.spec_id):
            keys += query.grouping_keys(table.specs[spec_id], map(partition_tuple, of_spec))
        files = replace(files, keys=np.fromiter(keys, object))
    if query.share_of is not None:
        column_sizes = MetricMaps.of_counts([task.file.column_sizes for task in tasks])
        files = replace(files, shares=column_sizes.share(query.share_of))
    return files


def _could_not_plan(reason: str) -> PlanUtilError:
    return PlanUtilError(f"The catalog could not plan the scan: {reason}")


def _for_server(row_filter: Filter, table: TableView) -> Filter:
    """Return a filter that JSON can hold, and by which Java prunes no file that has a row that passes here."""
    if isinstance(row_filter, Predicate):
        return _predicate_for_server(row_filter, table)
    join = all_of if isinstance(row_filter, AllOf) else any_of
    return join(_for_server(part, table) for part in row_filter.parts)


def _predicate_for_server(predicate: Predicate, table: TableView) -> Filter:
    kind, literals = predicate.field_type, predicate.literals
    if predicate.null_passes and table.columns[predicate.field_id].parent_id is not None:
        return EVERYTHING  # Java may take a field for never null, though a struct around it is
    if literals and isinstance(kind, UUIDType):
        return EVERYTHING  # Java's bounds of UUIDs are not in one order
    if not all(_has_json_form(value, kind) for value in literals):
        return EVERYTHING
    if predicate.op in (Op.STARTS_WITH, Op.NOT_STARTS_WITH) and not isinstance(kind, StringType):
        return EVERYTHING
    if isinstance(kind, FLOAT_TYPES) and 0 in literals:
        return _with_both_zeros(predicate)
    return predicate


def _with_both_zeros(predicate: Predicate) -> Filter:
    """To Java, -0.0 is less than 0.0. Return a filter that passes both where the predicate passes zero."""
    from_zero = replace(predicate, op=Op.GE, literals=(-0.0,))
    to_zero = replace(predicate, op=Op.LE, literals=(0.0,))
    if predicate.op not in (Op.EQ, Op.IN):
        return {Op.GE: from_zero, Op.LE: to_zero}.get(predicate.op, predicate)
    is_zero = all_of([from_zero, to_zero])
    others = tuple(value for value in predicate.literals if value != 0)
    return any_of([is_zero, replace(predicate, op=Op.IN, literals=others)]) if others else is_zero


def _has_json_form(value: Any, kind: IcebergType) -> bool:
    if isinstance(kind, FLOAT_TYPES):
        return isfinite(value)
    return not isinstance(to_literal(value, kind), DateLiteral | TimestampLiteral)  # beyond the year 9999


def _pages(scan: DataScan, request: str) -> Iterator[dict[str, Any]]:
    def call(method: str, path: str, body: str | None = None) -> dict[str, Any]:
        catalog, name = cast(Any, scan.catalog), scan.table_identifier or ()
        answer: dict[str, Any] = retried(
            lambda: call_table_endpoint(catalog, name, method, path, body), ".".join(name), catalog.properties
        )
        return answer

    plan = call("POST", "plan", request)
    if plan["status"] == "submitted":
        plan = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda answer: answer["status"] == "submitted"),
            wait=tenacity.wait_exponential(0.05, max=5),
            stop=tenacity.stop_after_delay(_LONGEST_WAIT_SECONDS),
        )(call, "GET", f"plan/{quote(plan['plan-id'], safe='')}")
    if plan["status"] != "completed":
        raise RuntimeError(f"planning {plan['status']}: {(plan.get('error') or {}).get('message', 'no reason given')}")
    pending = deque([plan])
    while pending:
        page = pending.popleft()
        yield page
        for token in page.get("plan-tasks") or ():
            pending.append(call("POST", "tasks", json.dumps({"plan-task": token})))


def _content_file(table: TableView, file: dict[str, Any]) -> DataFile:
    spec_id, values = file["spec-id"], file.get("partition") or []
    if isinstance(values, dict):  # servers of Java Iceberg before 1.11 key the values by field id
        values = [values.get(str(field.field_id)) for field in table.specs[spec_id].fields]
    partition = map(_partition_value, values, table.partition_types(spec_id))
    sizes = file.get("column-sizes")
    fields = {name: file.get(name.replace("_", "-")) for name in _PLAIN_FIELDS} | {
        "content": DataFileContent.from_rest_type(file["content"].lower().replace("_", "-")),
        "file_format": FileFormat(file["file-format"]),
        "key_metadata": bytes.fromhex(file.get("key-metadata") or "") or None,
        "column_sizes": dict(zip(sizes["keys"], sizes["values"], strict=True)) if sizes else None,
        "partition": Record(*comparable(list(partition))),
    }
    parsed = DataFile(*map(fields.get, FIELD_POSITIONS))
    parsed.spec_id = spec_id
    return parsed


def _partition_value(value: Any, field_type: IcebergType | None) -> Any:
    """Parse a value in Iceberg's JSON form to the form that manifests have, in which times are numbers."""
    if value is None or isinstance(field_type, UnknownType):
        return None
    if not isinstance(field_type, PrimitiveType):
        return value
    if isinstance(field_type, (DateType, TimeType, *TIMESTAMP_TYPES)):
        if not isinstance(value, str):
            return value
        moment = time.fromisoformat(value) if isinstance(field_type, TimeType) else value
        return pa.scalar(moment).cast(schema_to_pyarrow(field_type)).value
    return float(value) if isinstance(field_type, FLOAT_TYPES) else from_json(field_type, value)
