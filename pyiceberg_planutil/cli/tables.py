"""Finding the table that a command line names."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pydantic
from click import ClickException
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError, ValidationError
from pyiceberg.io import load_file_io
from pyiceberg.table import StaticTable, Table
from pyiceberg.utils.config import Config

from pyiceberg_planutil.cli.access import Access
from pyiceberg_planutil.errors import PlanUtilError
from pyiceberg_planutil.io.catalogs import refuse_unknown_type
from pyiceberg_planutil.io.classification import is_overload
from pyiceberg_planutil.io.directory import open_directory
from pyiceberg_planutil.io.faults import naming_file
from pyiceberg_planutil.io.retries import retried

_METADATA_FILE = re.compile(r".*://.*|.*\.json(\.gz)?")
_SQLITE_FILE = re.compile(r"sqlite[\w+]*:///(?!file:|:memory:)([^?]+).*")
_WHAT_TABLE_IS = "TABLE is a name such as db.events, or a file that ends in .metadata.json"


def load_table(name: str, access: Access) -> Table:
    """Load a table from a catalog, or from its metadata file or a folder with a version hint."""
    config = Config()
    catalog = access.catalog or config.get_default_catalog_name()
    configured = config.get_catalog_config(catalog) or {}
    access.remember(configured)
    names_catalog = access.catalog or "uri" in access.properties
    if _METADATA_FILE.fullmatch(name) or (re.search(r"[/\\]", name) and not names_catalog):
        lent = configured if access.catalog else {}
        table = _from_file(name, {**lent, **access.properties}, access)
    elif configured or access.properties:
        table = _from_catalog(name, catalog, access, configured)
    else:
        others = ", ".join(config.get_known_catalogs())
        remedy = f"Choose one with --catalog ({others}), or give" if others else "Set it up in ~/.pyiceberg.yaml, give"
        raise ClickException(f"No catalog {catalog!r} is configured. {remedy} --uri or the path of a metadata file.")
    access.remember(table.io.properties)
    return table


def _from_catalog(name: str, catalog: str, access: Access, configured: Mapping[str, Any]) -> Table:
    if "." not in name:
        raise ClickException(f"{name!r} has no namespace. {_WHAT_TABLE_IS}.")
    # Left alone, pyiceberg would create a database that is not there, and its own tables in one that lacks them.
    uri = access.properties.get("uri", configured.get("uri"))
    database = _SQLITE_FILE.fullmatch(str(uri))
    if database and not Path(database[1]).is_file():
        raise ClickException(f"There is no SQLite database at {Path(database[1]).absolute()}.")

    def load() -> Table:
        return load_catalog(catalog, **{"init_catalog_tables": "false", **access.properties}).load_table(name)

    try:
        return retried(load, name, access.properties, is_worth_retrying=is_overload)
    except (ValidationError, pydantic.ValidationError) as error:
        refuse_unknown_type(name, error)
        raise
    except (NoSuchTableError, NoSuchNamespaceError) as error:
        hint = "" if access.catalog else " If the catalog has another name, give it with --catalog."
        raise ClickException(f"The catalog {catalog!r} has no table {name!r}.{hint}") from error


def _from_file(name: str, properties: Mapping[str, Any], access: Access) -> Table:
    location = name if re.match(r"\w{2,}:", name) else str(Path(name).expanduser().absolute())
    with naming_file(location, properties):
        try:
            load = partial(StaticTable.from_metadata, location, dict(properties))
            return retried(load, location, properties, is_worth_retrying=is_overload)
        except (FileNotFoundError, NotADirectoryError):
            reason = "there is no such file" if location.endswith(".metadata.json") else _no_hint(location, properties)
        except (ValidationError, UnicodeDecodeError) as error:
            refuse_unknown_type(location, error)
            reason = f"it is not valid Iceberg table metadata ({_first_fault(error)})"
    raise ClickException(f"Cannot read {location}: {reason}")


def _no_hint(folder: str, properties: Mapping[str, Any]) -> str:
    """Name the newest metadata file. Only a catalog knows whether that one was committed, so it is not just taken."""
    names: list[str] = []
    with suppress(PlanUtilError):  # it may be no folder at all
        names = sorted(open_directory(folder, load_file_io(dict(properties), folder)).names("metadata"))
    versions = {int(found[1]): name for name in names if (found := re.fullmatch(r"v?(\d+)\b.*\.metadata\.json", name))}
    if not versions:
        return f"found no metadata/version-hint.text there. {_WHAT_TABLE_IS}"
    newest = f"{folder.rstrip('/')}/metadata/{versions[max(versions)]}"
    return f"it has no version-hint.text. Give the table's name and catalog, or its newest metadata file: {newest}"


def _first_fault(error: Exception) -> str:
    """pydantic's own message lists every fault and quotes the file."""
    if not isinstance(error.__cause__, pydantic.ValidationError):
        return str(error)
    fault = error.__cause__.errors()[0]
    place = ".".join(map(str, fault["loc"][1:]))  # after the format version
    return f"{place}: {fault['msg']}" if place else fault["msg"]
