"""Calls to a table's catalog. Any thread may make them, while the catalog's owner uses it too."""

import json
import re
from copy import copy
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

from pydantic import ValidationError
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.io import FileIO
from pyiceberg.table import BaseScan, IncrementalAppendScan, StaticTable, Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Identifier

from pyiceberg_planutil._compat.pyiceberg import commit_once, is_unchanged, rejected_json, with_own_client
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.io.credentials import RenewingFileIO
from pyiceberg_planutil.io.retries import is_refusal, may_pass, retried

Scan = TypeVar("Scan", bound=BaseScan)

_LOADING_MODE = "snapshot-loading-mode"
_KEPT_FILE_IO = "_planutil_io"  # an attribute, so that it follows a table's copies and ends with them


def reloaded(table: Table) -> Table:
    """Return the table as its catalog has it now, with all its snapshots. `table` stays at its version."""
    io = file_io(table)
    fresh = copy(table)
    fresh.catalog = _loading_all_snapshots(table.catalog)

    def refresh() -> None:
        fresh.catalog = with_own_client(fresh.catalog)
        try:
            fresh.refresh()
        except (ValidationError, exceptions.ValidationError) as error:
            refuse_unknown_type(name_of(table), error)
            raise

    both = SimpleNamespace(properties={"io": io.properties, "catalog": table.catalog.properties})
    retried(refresh, name_of(table), both, is_worth_retrying=_is_worth_loading_again)
    fresh.catalog = table.catalog
    if isinstance(io, RenewingFileIO):
        io.offer(fresh.io)
    return fresh


def is_current(table: Table) -> bool:
    """Return True if the catalog can tell cheaply that the table has not changed. False proves nothing."""
    return retried(partial(is_unchanged, table), name_of(table), table.catalog)


def send_commit(table: Table, updates: tuple[Any, ...], requirements: tuple[Any, ...]) -> None:
    """Send a commit once. If the catalog takes it, `table` gets the new metadata. Errors are raised as they come."""
    own = copy(table)
    own.catalog, own.io = with_own_client(table.catalog), file_io(table)
    commit_once(own, updates, requirements)
    table.metadata, table.metadata_location = own.metadata, own.metadata_location


def file_io(table: Table) -> FileIO:
    """Return the `FileIO` through which this process reaches a table's files. It renews its credentials.

    A table and all that are `reloaded` from it share one, until they are given a `FileIO` from elsewhere.
    """
    if isinstance(table, StaticTable) or isinstance(table.io, RenewingFileIO):
        return table.io
    kept = getattr(table, _KEPT_FILE_IO, None)
    if not isinstance(kept, RenewingFileIO) or not kept.stands_for(table.io):
        kept = _renewing(table.io, table.catalog, table.name())
        setattr(table, _KEPT_FILE_IO, kept)
    return kept


def current_keys(table: Table) -> FileIO:
    """Return the table's `FileIO` for a worker that starts now: its pickle has what the catalog vends at this time."""
    return file_io(reloaded(table))


def scan_io(scan: BaseScan) -> FileIO:
    """Return the `FileIO` through which this process reaches a scan's files. With a catalog, it renews credentials."""
    catalog, identifier = _catalog_of(scan)
    if catalog is None or isinstance(scan.io, RenewingFileIO):
        return scan.io
    return _renewing(scan.io, catalog, identifier)


def with_history(table: Table) -> Table:
    """Return the same version of a table with all its snapshots, if its catalog loads only the referenced ones."""
    if not _loads_only_refs(table.catalog):
        return table
    fresh = reloaded(table)
    whole = copy(table)
    whole.metadata = _with_snapshots_of(fresh.metadata, table.metadata)
    return whole


def scan_with_history(scan: Scan) -> Scan:
    """Do for a scan what `with_history` does for a table. An incremental scan has no catalog, so it may be refused."""
    if isinstance(scan, IncrementalAppendScan) and _has_only_refs(scan):
        raise UnsupportedError(
            f"An incremental scan needs the table's history, which {_LOADING_MODE}=refs leaves out. Load the table"
            f" through a catalog with {_LOADING_MODE}=all"
        )
    catalog, identifier = _catalog_of(scan)
    if catalog is None or not _loads_only_refs(catalog):
        return scan
    table = Table(identifier, scan.table_metadata, "", scan.io, catalog)
    return scan.update(table_metadata=with_history(table).metadata)


def name_of(table: Table) -> str:
    return ".".join(table.name())


def _catalog_of(scan: BaseScan) -> tuple[Catalog | None, Identifier]:
    catalog, identifier = getattr(scan, "catalog", None), getattr(scan, "table_identifier", None)
    if not identifier or identifier[0] == "static-table":
        return None, ()
    return catalog, identifier


def _renewing(io: FileIO, catalog: Catalog, identifier: Identifier) -> RenewingFileIO:
    def load() -> FileIO:
        return with_own_client(catalog).load_table(identifier).io

    return RenewingFileIO(io, ".".join(identifier), load)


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
    is_unexplained = type(error) is OSError and error.errno is None and not is_refusal(error)
    return may_pass(error) or is_unexplained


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
