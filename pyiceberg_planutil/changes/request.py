"""What a plan of changes asks for."""

from dataclasses import dataclass

from pyiceberg.schema import Schema
from pyiceberg.table import BaseScan
from pyiceberg.types import NestedField

from pyiceberg_planutil.changes.tasks import CHANGE_COLUMNS, CHANGE_IDS
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.binding import bind
from pyiceberg_planutil.expressions.predicates import Filter, all_of, filtered_fields, terms
from pyiceberg_planutil.reader.request import ScanRequest, select
from pyiceberg_planutil.reader.selection import FILE_COLUMN, LINEAGE_COLUMNS, POSITION_COLUMN


@dataclass(frozen=True, repr=False)
class ChangeRequest(ScanRequest):
    """The change columns follow the table's own, in its schema and in its selected columns."""

    compared: Schema
    """The table's columns, which decide carry-overs."""
    compared_lineage: tuple[NestedField, ...]
    """The lineage columns that were selected at first. They decide too, even once a narrower plan leaves them out."""

    @classmethod
    def of(cls, scan: BaseScan) -> "ChangeRequest":
        whole = ScanRequest.of(scan.update(row_filter="true", selected_fields=("*",)))
        schema = with_change_columns(whole.schema)
        names = [*scan.selected_fields, *(column.name for column in CHANGE_COLUMNS)]
        selected = select(schema, names, scan.case_sensitive)
        if {FILE_COLUMN, POSITION_COLUMN} & set(selected.fields):
            raise ValueError("Changes have no _file or _pos: a row is known by its values, or by its _row_id")
        return cls(
            metadata=whole.metadata,
            io=whole.io,
            schema=schema,
            selected=selected,
            row_filter=bind(scan.row_filter, schema, scan.case_sensitive),
            limit=whole.limit,
            case_sensitive=scan.case_sensitive,
            compared=whole.schema,
            compared_lineage=tuple(field for field in LINEAGE_COLUMNS if field in selected.fields),
        )

    @property
    def data_filter(self) -> Filter:
        """The terms of the filter that do not look at the change columns."""
        return all_of(term for term in terms(self.row_filter) if filtered_fields(term).keys().isdisjoint(CHANGE_IDS))


def with_change_columns(schema: Schema) -> Schema:
    if taken := {column.name for column in CHANGE_COLUMNS} & {field.name for field in schema.fields}:
        raise UnsupportedError(f"The changes of a table that has a column {min(taken)} of its own are not supported")
    return Schema(*schema.fields, *CHANGE_COLUMNS, identifier_field_ids=schema.identifier_field_ids)
