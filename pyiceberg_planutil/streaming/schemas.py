"""Which columns a stream's batches have, as the table's schema changes. Nothing here does I/O."""

import logging
from dataclasses import replace

from pyiceberg.io import FileIO
from pyiceberg.schema import Schema, index_by_name, index_name_by_id, prune_columns
from pyiceberg.table import DataScan
from pyiceberg.table.metadata import TableMetadata

from pyiceberg_planutil.changes.request import ChangeRequest, with_change_columns
from pyiceberg_planutil.changes.tasks import CHANGE_COLUMNS
from pyiceberg_planutil.errors import HistoryError
from pyiceberg_planutil.expressions.binding import bind
from pyiceberg_planutil.expressions.columns import promoted
from pyiceberg_planutil.expressions.predicates import filtered_fields
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.reader.selection import METADATA_COLUMNS

logger = logging.getLogger(__name__)

_ADDED_COLUMNS = *CHANGE_COLUMNS, *METADATA_COLUMNS


class StreamSchemas:
    """The filter and the selected names mean the columns that had those names when the stream was made."""

    def __init__(self, scan: DataScan, changes: bool, follows: bool) -> None:
        self._scan = scan
        self._request = request = ChangeRequest.of(scan) if changes else ScanRequest.of(scan)
        self._follows = follows
        self._accounted_for = set(index_name_by_id(request.selected))
        ids, names = index_by_name(request.schema), scan.selected_fields
        self._named = None if "*" in names else {ids[name] for name in names if name in ids}

    def own_request(self, metadata: TableMetadata, io: FileIO) -> ScanRequest:
        """Return the request for a version of the table. Rows keep their first schema; the filter gets its types."""
        request = self._request
        if metadata.current_schema_id != request.metadata.current_schema_id:
            schema = promoted(request.schema, metadata.schema())
            request = replace(request, schema=schema, row_filter=bind(self._scan.row_filter, schema))
            if isinstance(request, ChangeRequest):
                request = replace(request, compared=promoted(request.compared, metadata.schema()))
            if not self._follows:
                self._warn_of_new_columns(metadata.schema())
        self._request = replace(request, metadata=metadata, io=io)
        return self._request

    def request_for(self, own: ScanRequest, schema_id: int | None) -> ScanRequest:
        """Return the request for a batch whose last commit has some schema. If that is unknown, the current one."""
        if isinstance(own, ChangeRequest):
            self._refuse_dropped_columns(own)
        if not self._follows:
            return own
        current = own.metadata.schema()
        schema = next((schema for schema in own.metadata.schemas if schema.schema_id == schema_id), current)
        added = (field for field in own.selected.fields if field in _ADDED_COLUMNS)
        selected = Schema(*self._selected(schema).fields, *added)
        schema = promoted(schema, current)
        if isinstance(own, ChangeRequest):
            own = replace(own, compared=schema)
            schema = with_change_columns(schema)
        has_filters_columns = filtered_fields(own.row_filter).keys() <= index_name_by_id(schema).keys()
        return replace(own, schema=schema if has_filters_columns else own.schema, selected=selected)

    def _refuse_dropped_columns(self, own: ScanRequest) -> None:
        """A compaction empties a dropped column, so that a row's DELETE would no longer equal its INSERT."""
        needed = set(filtered_fields(own.row_filter))
        if not self._follows:
            needed.update(index_name_by_id(own.selected))
        needed -= {field.field_id for field in _ADDED_COLUMNS}
        if dropped := needed - index_name_by_id(own.metadata.schema()).keys():
            raise HistoryError(
                f"The table has dropped the column {own.schema.find_column_name(min(dropped))}, which this stream of"
                " changes reads. Make a new planner on the same checkpoint to go on without it. If the filter must"
                " change for that, use a new checkpoint instead, and empty any copy first."
            )

    def _selected(self, schema: Schema) -> Schema:
        if self._named is None:
            return schema
        present = self._named & index_name_by_id(schema).keys()
        return prune_columns(schema, present) if present else Schema()

    def _warn_of_new_columns(self, current: Schema) -> None:
        names = index_name_by_id(self._selected(current))
        if new := names.keys() - self._accounted_for:
            self._accounted_for |= new
            logger.warning(
                "The table has gained columns that this stream leaves out: %s. follow_schema=True lets them through.",
                ", ".join(names[field_id] for field_id in sorted(new)),
            )
