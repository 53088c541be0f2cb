"""The only module that uses pyiceberg's private names."""

from typing import TYPE_CHECKING, Any

from pyiceberg.table import IncrementalAppendScan
from pyiceberg.typedef import Identifier

if TYPE_CHECKING:
    from pyiceberg.catalog.rest import RestCatalog


def snapshot_range(scan: IncrementalAppendScan) -> tuple[int | None, int]:
    """Check an incremental scan, and return the snapshot after which it starts and the one at which it ends."""
    return scan._validate_and_resolve_snapshots()


def call_table_endpoint(
    catalog: "RestCatalog", table: Identifier, method: str, path: str, body: str | None = None
) -> Any:
    """Call a path below a table's REST resource with the catalog's own authenticated session, and return the JSON."""
    from pyiceberg.catalog.rest import Endpoints

    url = catalog.url(Endpoints.load_table, prefixed=True, **catalog._split_identifier_for_path(table))
    response = catalog._session.request(method, f"{url}/{path}", data=body and body.encode())
    if not response.ok:
        raise ConnectionError(f"HTTP {response.status_code}: {response.text[:500]}")
    return response.json()
