"""Spark's read options that choose rows. pyiceberg keeps them on a scan and ignores them, so they are refused."""

from collections.abc import Iterable

_BY_ID = "table.scan(snapshot_id=...)"
_BY_REF = "table.scan().use_ref(name)"
_ID_AT_A_TIME = "table.snapshot_as_of_timestamp(milliseconds).snapshot_id"
_BY_TIME = f"table.scan(snapshot_id={_ID_AT_A_TIME})"
_BY_RANGE = "table.incremental_append_scan(from_snapshot_id_exclusive=..., to_snapshot_id_inclusive=...)"
_BY_RANGE_OF_TIME = f"plan_changes(table, ...) between the snapshots that {_ID_AT_A_TIME} gives"

_WHAT_TO_USE = {
    "snapshot-id": _BY_ID,
    "versionAsOf": f"{_BY_ID} or {_BY_REF}",
    "as-of-timestamp": _BY_TIME,
    "timestampAsOf": _BY_TIME,
    "branch": _BY_REF,
    "tag": _BY_REF,
    "start-snapshot-id": _BY_RANGE,
    "end-snapshot-id": _BY_RANGE,
    "start-timestamp": _BY_RANGE_OF_TIME,
    "end-timestamp": _BY_RANGE_OF_TIME,
    "stream-from-timestamp": "MicroBatchPlanner(table, start=...)",
    "scan-task-set-id": "TaskReader.for_scan(scan) with the tasks",
}


def _folded(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "")


_BY_FOLDED_NAME = {_folded(name): way for name, way in _WHAT_TO_USE.items()}


def refuse_options_that_choose_rows(names: Iterable[str]) -> None:
    for name in names:
        if way := _BY_FOLDED_NAME.get(_folded(str(name))):
            raise ValueError(f"The scan option {name} does not choose rows here, as it does in Spark. Use {way}")
