"""pyiceberg's private names."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import partial
from itertools import chain
from operator import attrgetter, itemgetter
from traceback import walk_tb
from typing import TYPE_CHECKING, Any, cast

from pyiceberg.catalog import Catalog
from pyiceberg.io import InputFile, OutputFile
from pyiceberg.table import DataScan, IncrementalAppendScan, Table
from pyiceberg.typedef import Identifier, Record

if TYPE_CHECKING:
    from pyiceberg.catalog.rest import RestCatalog
    from pyiceberg.catalog.sql import SqlCatalog


def record_values(records: Iterable[Record], positions: Sequence[int]) -> list[list[Any]]:
    """Return some fields of many records, a list for each field, without a Python call for each value."""
    values = list(chain.from_iterable(map(itemgetter(*positions), map(attrgetter("_data"), records))))
    return [values[first :: len(positions)] for first in range(len(positions))]


def snapshot_range(scan: IncrementalAppendScan) -> tuple[int | None, int]:
    """Check an incremental scan, and return the snapshot after which it starts and the one at which it ends."""
    return scan._validate_and_resolve_snapshots()


def commit_once(table: Table, updates: tuple[Any, ...], requirements: tuple[Any, ...]) -> None:
    """Send a commit with no retry. Unlike `Catalog.commit_table`, this updates the table and trims its metadata log."""
    table._do_commit(updates, requirements)


def is_unchanged(table: Table) -> bool:
    """Tell whether a SQL catalog still points to the table's metadata file, which spares parsing that again."""
    if not _is_from("pyiceberg.catalog.sql", table.catalog):
        return False
    from pyiceberg.catalog.sql import IcebergTables as Row

    *namespace, name = table.name()
    same = Row.__table__.select().with_only_columns(Row.metadata_location)
    same = same.filter_by(catalog_name=table.catalog.name, table_namespace=".".join(namespace), table_name=name)
    with cast("SqlCatalog", table.catalog).engine.connect() as connection:
        return connection.scalar(same) == table.metadata_location


def with_own_client(catalog: Catalog) -> Catalog:
    """Return a catalog that this thread can use beside others. Only Hive's client is not safe for threads."""
    if not _is_from("pyiceberg.catalog.hive", catalog):
        return catalog
    own: Any = copy(catalog)
    own._client = own._create_hive_client(catalog.properties)
    return cast(Catalog, own)


def _is_from(module: str, catalog: Catalog) -> bool:
    """Tell a catalog's kind without importing its module, which needs an optional package."""
    return any(kind.__module__ == module for kind in type(catalog).__mro__)


def rejected_json(error: Exception) -> str | None:
    """Return the JSON that pyiceberg was parsing when loading a table failed. Its error tells only a field's place."""
    for frame, _ in walk_tb(error.__traceback__):
        module, names = frame.f_globals.get("__name__"), frame.f_locals
        if module == "pyiceberg.table.metadata" and isinstance(names.get("data"), str):
            return str(names["data"])
        if module == "pyiceberg.catalog.rest" and "response" in names:
            return str(names["response"].text)
    return None


def fsspec_filesystem(file: InputFile | OutputFile) -> Any:
    """Return the filesystem of a file that `FsspecFileIO` gave, or None for any other."""
    return getattr(file, "_fs", None)


def arrow_filesystem(file: InputFile) -> tuple[Any, str] | None:
    """Return the filesystem of a file that `PyArrowFileIO` gave, and its path there, or None for any other."""
    filesystem = getattr(file, "_filesystem", None)
    return None if filesystem is None else (filesystem, cast(Any, file)._path)


def plans_on_server(scan: DataScan) -> bool:
    """Tell whether a scan's catalog is to plan it. A table's own config, which its `FileIO` holds, comes first."""
    if (endpoints := getattr(scan.catalog, "_supported_endpoints", None)) is None:
        return False
    from pyiceberg.catalog.rest import SCAN_PLANNING_MODE, Capability

    catalog = cast("RestCatalog", scan.catalog)
    mode = scan.io.properties.get(SCAN_PLANNING_MODE) or catalog.properties.get(SCAN_PLANNING_MODE)
    return str(mode).strip().lower() == "server" and Capability.V1_SUBMIT_TABLE_SCAN_PLAN in endpoints


def call_table_endpoint(
    catalog: "RestCatalog", table: Identifier, method: str, path: str, body: str | None = None
) -> Any:
    """Call a path below a table's REST resource with the catalog's own authenticated session, and return the JSON."""
    from pyiceberg.catalog.rest import Endpoints

    url = catalog.url(Endpoints.load_table, prefixed=True, **catalog._split_identifier_for_path(table))
    send = partial(catalog._session.request, method, f"{url}/{path}", data=body and body.encode())
    if (response := send()).status_code in (401, 419):  # the token has expired
        catalog._refresh_token()
        response = send()
    if not response.ok:
        raise OSError(f"HTTP {response.status_code}: {response.text[:500]}")
    return response.json()
