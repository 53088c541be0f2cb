"""Calls to a table's catalog. Any thread may make them, while the catalog's owner uses it too."""

import json
import re
from copy import copy
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.table import BaseScan, CommitTableResponse, IncrementalAppendScan, StaticTable, Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import AssertTableUUID
from pyiceberg.typedef import Identifier

from pyiceberg_planutil._compat.pyiceberg import commit_once, is_unchanged, rejected_json, with_own_client
from pyiceberg_planutil.errors import Failure, PlanUtilError, UnsupportedError
from pyiceberg_planutil.io.classification import failure_of
from pyiceberg_planutil.io.faults import describe
from pyiceberg_planutil.io.handle import TableHandle
from pyiceberg_planutil.io.retries import retried

Scan = TypeVar("Scan", bound=BaseScan)

_LOADING_MODE = "snapshot-loading-mode"


def file_io(table: Table) -> TableHandle:
    """Return a handle for a table. The copies that `reloaded` and `with_history` give have theirs as `io`."""
    return TableHandle.around(table.io, table.name(), None if isinstance(table, StaticTable) else table.catalog)


def scan_io(scan: BaseScan) -> TableHandle:
    """Return a handle for a scan's table. Only with a catalog can it renew credentials."""
    return TableHandle.around(scan.io, *_catalog_of(scan))


def with_handle(table: Table) -> Table:
    """Return a copy of a table whose `io` is a handle, which all that are `reloaded` from it share."""
    own = copy(table)
    own.io = file_io(table)
    return own


def reloaded(table: Table, handle: TableHandle | None = None) -> Table:
    """Return the table as its catalog has it now, with all its snapshots. `table` stays at its version."""
    handle, fresh = handle or file_io(table), copy(table)

    def refresh() -> None:
        fresh.catalog = with_own_client(_loading_all_snapshots(table.catalog))
        try:
            fresh.refresh()
        except (ValidationError, exceptions.ValidationError) as error:
            refuse_unknown_type(name_of(table), error)
            raise

    retried(refresh, name_of(table), handle.secrets, is_worth_retrying=_is_worth_loading_again)
    handle.offer(fresh.io)
    fresh.catalog, fresh.io = table.catalog, handle
    return fresh


def confirmed(table: Table, handle: TableHandle | None = None) -> Table:
    """Return `reloaded(table)`. A load that goes back in time is stale, or the table was restored: find out which."""
    loaded = reloaded(table, handle)
    if any(entry.metadata_file == loaded.metadata_location for entry in table.metadata.metadata_log):
        version = _committed_version(loaded)
        loaded.metadata, loaded.metadata_location = version.metadata, version.metadata_location
    return loaded


def load_beside(table: Table, identifier: Identifier) -> Table:
    """Load another table of the same catalog."""
    return retried(
        lambda: with_own_client(_loading_all_snapshots(table.catalog)).load_table(identifier),
        ".".join(identifier),
        file_io(table).secrets,
    )


def is_current(table: Table) -> bool:
    """Return True if the catalog can tell cheaply that the table has not changed. False proves nothing."""
    return retried(partial(is_unchanged, table), name_of(table), table.catalog.properties)


def send_commit(table: Table, updates: tuple[Any, ...], requirements: tuple[Any, ...]) -> None:
    """Send a commit once. If the catalog takes it, `table` gets the new metadata. Errors are raised as they come."""
    own = with_handle(table)
    own.catalog = with_own_client(table.catalog)
    commit_once(own, updates, requirements)
    table.metadata, table.metadata_location = own.metadata, own.metadata_location


def _committed_version(table: Table) -> CommitTableResponse:
    """Return the table's version from an empty commit. Unlike a load, that cannot be answered from a cache."""
    name, is_same = name_of(table), AssertTableUUID(uuid=table.metadata.table_uuid)
    try:  # `send_commit` would have pyiceberg remove the metadata files that a restored table's log lacks.
        commit = partial(with_own_client(table.catalog).commit_table, table, (is_same,), ())
        return retried(commit, name, file_io(table).secrets)
    except Exception as error:
        raise PlanUtilError(
            f"The catalog gave an older version of {name} than it gave before, and did not confirm it"
            f" ({describe(error)}). If the table was restored, call table.refresh(). It is safe to try again."
        ) from error


def with_history(table: Table) -> Table:
    """Return `with_handle(table)`, with all its snapshots even if its catalog loads only the referenced ones."""
    whole = with_handle(table)
    if _loads_only_refs(table.catalog):
        whole.metadata = _with_snapshots_of(reloaded(whole).metadata, table.metadata)
    return whole


def scan_with_history(scan: Scan) -> Scan:
    """Do for a scan what `with_history` does for a table. An incremental scan has no catalog, so it may be refused."""
    if isinstance(scan, IncrementalAppendScan) and _has_only_refs(scan):
        raise UnsupportedError(
            f"An incremental scan needs the table's history, which {_LOADING_MODE}=refs leaves out. Load the table"
            f" through a catalog with {_LOADING_MODE}=all"
        )
    identifier, catalog = _catalog_of(scan)
    if catalog is None or not _loads_only_refs(catalog):
        return scan
    table = Table(identifier, scan.table_metadata, "", scan.io, catalog)
    return scan.update(table_metadata=with_history(table).metadata)


def name_of(table: Table) -> str:
    return ".".join(table.name())


def _catalog_of(scan: BaseScan) -> tuple[Identifier, Catalog | None]:
    catalog, identifier = getattr(scan, "catalog", None), getattr(scan, "table_identifier", None)
    if not identifier or identifier[0] == "static-table":
        return (), None
    return identifier, catalog


def _loads_only_refs(catalog: Catalog) -> bool:
    return catalog.properties.get(_LOADING_MODE) == "refs"


def _has_only_refs(scan: BaseScan) -> bool:
    snapshots = scan.table_metadata.snapshots
    referenced = {ref.snapshot_id for ref in scan.table_metadata.refs.values()}
    has_others = any(snapshot.snapshot_id not in referenced for snapshot in snapshots)
    lacks_a_parent = any(snapshot.parent_snapshot_id not in {None, *referenced} for snapshot in snapshots)
    return scan.io.properties.get(_LOADING_MODE) == "refs" and lacks_a_parent and not has_others


def _loading_all_snapshots(catalog: Catalog) -> Catalog:
    if not _loads_only_refs(catalog):
        return catalog
    changed = copy(catalog)
    changed.properties = {**catalog.properties, _LOADING_MODE: "all"}
    return changed


def _with_snapshots_of(newer: TableMetadata, metadata: TableMetadata) -> TableMetadata:
    """Add to a version of the metadata the snapshots that a newer version still has from before it."""
    last = getattr(metadata, "last_sequence_number", 0)
    older = [snapshot for snapshot in newer.snapshots if (snapshot.sequence_number or 0) <= last]
    by_id = {snapshot.snapshot_id: snapshot for snapshot in (*older, *metadata.snapshots)}
    return metadata.model_copy(update={"snapshots": list(by_id.values())})


def _is_worth_loading_again(error: Exception) -> bool:
    """A load changes nothing, so it is also tried again after an I/O error that does not say what went wrong."""
    failure, is_unexplained = failure_of(error), type(error) is OSError and error.errno is None
    return failure is Failure.PASSING or (failure is Failure.LASTING and is_unexplained)


def refuse_unknown_type(table_name: str, error: Exception) -> None:
    """Raise `UnsupportedError` if loading a table has failed on a type that pyiceberg lacks, such as variant."""
    if not (found := re.search(r"Unsupported field type: '([^']+)'", str(error))):
        return
    type_name = found[1]
    objects: list[dict[str, Any]] = []
    json.loads(rejected_json(error) or "{}", object_hook=objects.append)
    names = {field["name"] for field in objects if field.get("type") == type_name and "name" in field}
    column = f"the column {min(names)}" if names else "a column"
    raise UnsupportedError(
        f"The table {table_name} has {column} of type {type_name}, which pyiceberg cannot load"
    ) from None
