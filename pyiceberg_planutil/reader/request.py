"""What a pyiceberg scan asks for, checked and resolved against the right schema."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyiceberg.io import FileIO
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.table import BaseScan
from pyiceberg.table.metadata import TableMetadata

from pyiceberg_planutil.arguments import whole_number
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.binding import bind
from pyiceberg_planutil.expressions.columns import FieldFinder
from pyiceberg_planutil.expressions.predicates import EVERYTHING, Filter, all_of
from pyiceberg_planutil.io.catalogs import scan_io
from pyiceberg_planutil.reader.options import refuse_options_that_choose_rows
from pyiceberg_planutil.reader.selection import LINEAGE_COLUMNS, METADATA_COLUMNS

_NEWEST_FORMAT_VERSION = 3
_FIRST_VERSION_WITH_LINEAGE = 3


@dataclass(frozen=True, repr=False)
class ScanRequest:
    metadata: TableMetadata
    io: FileIO
    schema: Schema
    """The whole schema that the scan sees: its snapshot's when it travels in time."""
    selected: Schema
    row_filter: Filter
    limit: int | None
    case_sensitive: bool

    def __post_init__(self) -> None:
        version = self.metadata.format_version
        if version < _FIRST_VERSION_WITH_LINEAGE:
            for field in LINEAGE_COLUMNS:
                if field in self.selected.fields:
                    raise ValueError(f"{field.name} needs a table of format version 3: this one has version {version}")

    @classmethod
    def of(cls, scan: BaseScan) -> "ScanRequest":
        if not isinstance(scan, BaseScan):
            raise TypeError(f"Expected a pyiceberg scan, such as table.scan(), got {type(scan).__name__}")
        refuse_options_that_choose_rows(scan.options)
        metadata = scan.table_metadata
        if metadata.format_version > _NEWEST_FORMAT_VERSION:
            raise UnsupportedError(f"Table format version {metadata.format_version} is not supported")
        schema: Schema = scan.update(selected_fields=("*",)).projection()  # type: ignore[attr-defined]
        return cls(
            metadata,
            scan_io(scan),
            schema,
            select(schema, scan.selected_fields, scan.case_sensitive),
            bind(scan.row_filter, schema, scan.case_sensitive),
            None if scan.limit is None else whole_number("limit", scan.limit, minimum=0),
            scan.case_sensitive,
        )

    def narrow(self, row_filter: Filter, selected_fields: Sequence[str] | None, limit: int | None) -> "ScanRequest":
        request = self
        if row_filter != EVERYTHING:
            if self.limit is not None:
                raise ValueError(f"A filter cannot be added after a limit: the limit is {self.limit}")
            request = replace(request, row_filter=all_of([self.row_filter, row_filter]))
        if selected_fields is not None:
            request = replace(request, selected=select(self.selected, selected_fields, self.case_sensitive))
        if limit is not None:
            limit = whole_number("limit", limit, minimum=0)
            request = replace(request, limit=limit if self.limit is None else min(limit, self.limit))
        return request


def select(schema: Schema, names: Sequence[str], case_sensitive: bool) -> Schema:
    """Return the named columns in the table's order, and then the named metadata columns."""
    if isinstance(names, str):
        names = (names,)
    fold = str if case_sensitive else str.lower
    foreign_names = set(map(fold, names)) - {fold(field.name) for field in schema.fields}
    metadata = {field.name: field for field in METADATA_COLUMNS if field.name in foreign_names}
    find_field = FieldFinder(schema, case_sensitive)
    field_ids = {find_field(name).field_id for name in names if name != "*" and fold(name) not in metadata}
    if "*" in names:
        return Schema(*schema.fields, *metadata.values()) if metadata else schema
    own = prune_columns(schema, field_ids) if field_ids else Schema()
    return Schema(*own.fields, *metadata.values()) if metadata else own
