"""What is refused before any work."""

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.table import StaticTable, Table
from pyiceberg.transforms import UnknownTransform

from pyiceberg_planutil.errors import UnsupportedError

_NEWEST_FORMAT_VERSION = 3
_JAVA_LOCATIONS, _PYTHON_LOCATIONS = "write.location-provider.impl", "write.py-location-provider.impl"


def require_writable(table: Table) -> None:
    """Refuse a table whose files cannot be written right, or whose catalog could not store the commit."""
    version = table.format_version
    if version > _NEWEST_FORMAT_VERSION:
        raise UnsupportedError(f"Writing format version {version} is not supported")
    if version >= 3 and isinstance(table.catalog, MetastoreCatalog):
        raise UnsupportedError(
            f"Writing format version {version} needs a REST catalog. With a {type(table.catalog).__name__}, pyiceberg"
            " writes the table's metadata file itself, which it cannot do for that version and its row lineage"
        )
    if "encryption.key-id" in table.properties:
        raise UnsupportedError("Writing does not support encryption: the table has the property encryption.key-id")
    if _JAVA_LOCATIONS in table.properties and _PYTHON_LOCATIONS not in table.properties:
        raise UnsupportedError(
            f"The table property {_JAVA_LOCATIONS} names a Java class, which cannot place files from Python. Set"
            f" {_PYTHON_LOCATIONS} to a class that does the same, or, for the usual places, to"
            " pyiceberg.table.locations.SimpleLocationProvider"
        )
    for field in table.spec().fields:
        if isinstance(field.transform, UnknownTransform):
            raise UnsupportedError(f"The partition field {field.name!r} has an unknown transform")


def require_catalog(table: Table) -> None:
    if isinstance(table, StaticTable):
        raise UnsupportedError("A commit needs a table from a catalog: a metadata file cannot take one")
