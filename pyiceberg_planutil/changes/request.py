"""What a plan of changes asks for."""

from dataclasses import dataclass

from pyiceberg.schema import Schema
from pyiceberg.table import BaseScan

from pyiceberg_planutil.changes.tasks import CHANGE_COLUMNS, CHANGE_IDS
from pyiceberg_planutil.errors import UnsupportedError
from pyiceberg_planutil.expressions.binding import bind
from pyiceberg_planutil.expressions.predicates import Filter, all_of, filtered_fields, terms
from pyiceberg_planutil.reader.request import ScanRequest, select
from pyiceberg_planutil.reader.selection import FILE_COLUMN, POSITION_COLUMN


@dataclass(frozen=True, repr=False)
class ChangeRequest(ScanRequest):
    """Its schema and its selected columns end in the change columns."""

    compared: Schema
    """The columns that decide carry-overs."""

    @classmethod
    def of(cls, scan: BaseScan) -> "ChangeRequest":
        whole = ScanRequest.of(scan.update(row_filter="true", selected_fields=("*",)))
        schema = with_change_columns(whole.schema)
        names = [*scan.selected_fields, *(column.name for column in CHANGE_COLUMNS)]
        selected = select(schema, names, scan.case_sensitive)
        if {FILE_COLUMN, POSITION_COLUMN} & set(selected.fields):
            raise ValueError("Changes have no _file or _pos: a row is known by its values alone")
        row_filter = bind(scan.row_filter, schema, scan.case_sensitive)
        return cls(
            whole.metadata, whole.io, schema, selected, row_filter, whole.limit, scan.case_sensitive, whole.schema
        )

    @property
    def data_filter(self) -> Filter:
        """The terms of the filter that do not look at the change columns."""
        return all_of(term for term in terms(self.row_filter) if filtered_fields(term).keys().isdisjoint(CHANGE_IDS))


def with_change_columns(schema: Schema) -> Schema:
    if taken := {column.name for column in CHANGE_COLUMNS} & {field.name for field in schema.fields}:
        raise UnsupportedError(f"The changes of a table that has a column {min(taken)} of its own are not supported")
    return Schema(*schema.fields, *CHANGE_COLUMNS, identifier_field_ids=schema.identifier_field_ids)
