"""The statistics of Parquet row groups and pages, in the form that the filter evaluator takes."""

import struct
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.types import IcebergType, UUIDType

from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.expressions.values import ordered_array, ordered_type, unscaled
from pyiceberg_planutil.io.casts import cast_primitive
from pyiceberg_planutil.reader.formats.parquet_footer import Footer
from pyiceberg_planutil.reader.formats.parquet_pages import Bounds, Pages
from pyiceberg_planutil.reader.layout import FileColumn
from pyiceberg_planutil.reader.projection import Projection

_PLAIN_FORMATS = {"BOOLEAN": "?", "INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d"}


def ordered_columns(projection: Projection) -> Iterator[tuple[int, FileColumn, IcebergType]]:
    """Yield the field id, the column and the table's type of each primitive that can have bounds."""
    for column, wanted in projection.leaves.values():
        if column.field_id is not None and wanted is not None and ordered_type(wanted) is not None:
            yield column.field_id, column, wanted


def row_group_statistics(footer: Footer, groups: Sequence[int], projection: Projection) -> dict[int, Statistics]:
    """Describe the projection's primitives in each row group, by field id."""
    row_counts = [footer.groups[group].num_rows for group in groups]
    return {
        field_id: _statistics([_recorded(footer, group, column.leaf) for group in groups], row_counts, column, wanted)
        for field_id, column, wanted in ordered_columns(projection)
    }


def page_statistics(
    footer: Footer, group: int, pages: Pages, bounds: Sequence[Bounds], column: FileColumn, wanted: IcebergType
) -> Statistics | None:
    """Describe a column in each page of a row group, unless the pages' bounds are not to be trusted.

    They count only where the row group's do, which PyArrow decides by the writer and the column's order. Together
    they must also reach the row group's bounds, and have its nulls.
    """
    of_group = lower, upper, nulls = _recorded(footer, group, column.leaf)
    if lower is None:
        return None
    stored = footer.schema.column(column.leaf)
    of_pages = [_decoded(of_page, stored) for of_page in bounds]
    null_counts = [count for _, _, count in of_pages]
    if None not in null_counts and sum(null_counts) != nulls:
        of_pages = [(low, high, None) for low, high, _ in of_pages]
    row_counts = [end - start for start, end in pairwise(pages.first_rows)]
    both = _statistics([*of_pages, of_group], [*row_counts, sum(row_counts)], column, wanted)
    has_values = both.may_have_values.to_pylist()[:-1]
    *lowers, lower = both.lower.to_pylist()
    *uppers, upper = both.upper.to_pylist()
    if lower is None or upper is None:
        return None
    reach_lower = any(low is None or low <= lower for low in compress(lowers, has_values))
    reach_upper = any(high is None or high >= upper for high in compress(uppers, has_values))
    return both.take(pa.arange(0, len(of_pages))) if reach_lower and reach_upper else None


def _recorded(footer: Footer, group: int, leaf: int) -> Bounds:
    """Return a row group's bounds in the column's physical type, and its number of nulls."""
    recorded = footer.statistics(group, leaf)
    if recorded is None:
        return None, None, None
    nulls = recorded.null_count if recorded.has_null_count else None
    return (recorded.min_raw, recorded.max_raw, nulls) if recorded.has_min_max else (None, None, nulls)


def _decoded(bounds: Bounds, stored: pq.ColumnSchema) -> Bounds:
    """Return a page's bounds as `_recorded` does. Writers put empty bytes, and -1 nulls, for what they do not know."""
    lower, upper, nulls = bounds
    if type(nulls) is not int or nulls < 0:
        nulls = None
    if not isinstance(lower, bytes) or not isinstance(upper, bytes) or not upper:
        return None, None, nulls
    if stored.physical_type == "BYTE_ARRAY":
        return lower, upper, nulls
    if stored.physical_type == "FIXED_LEN_BYTE_ARRAY" and len(lower) == len(upper) == stored.length:
        return lower, upper, nulls
    plain = _PLAIN_FORMATS.get(stored.physical_type)
    if plain and len(lower) == len(upper) == struct.calcsize(plain):
        return struct.unpack(plain, lower)[0], struct.unpack(plain, upper)[0], nulls
    return None, None, nulls


def _statistics(
    bounds: Sequence[Bounds], row_counts: Sequence[int], column: FileColumn, wanted: IcebergType
) -> Statistics:
    null_counts = [nulls for _, _, nulls in bounds]
    may_have_values = [nulls != rows for nulls, rows in zip(null_counts, row_counts, strict=True)]
    return Statistics(
        lower=_ordered([lower for lower, _, _ in bounds], column.arrow_type, wanted),
        upper=_ordered([upper for _, upper, _ in bounds], column.arrow_type, wanted),
        may_have_values=pa.array(may_have_values, pa.bool_()),
        may_have_nulls=pa.array([nulls != 0 for nulls in null_counts], pa.bool_()),
        may_have_nans=pa.repeat(True, len(bounds)),
    ).without_impossible_bounds()


def _ordered(physical: list[Any], file_type: pa.DataType, wanted: IcebergType) -> pa.Array:
    """Put bounds through the conversion that the rows go through, which keeps their order."""
    arrow_type = ordered_type(wanted)
    unknown = pa.nulls(len(physical), arrow_type)
    if arrow_type == pa.binary():
        is_uuid_as_text = isinstance(wanted, UUIDType) and "string" in str(file_type)
        if is_uuid_as_text or not all(isinstance(bound, bytes | None) for bound in physical):
            return unknown
        return pa.array(physical, arrow_type)  # a shortened bound need not be valid text
    if pa.types.is_decimal(file_type) and file_type.scale == getattr(wanted, "scale", None):
        return pa.array([unscaled(value) if isinstance(value, bytes) else value for value in physical], arrow_type)
    is_plain_number = pa.types.is_signed_integer(file_type) or file_type in (pa.bool_(), pa.float32(), pa.float64())
    is_plain_time = pa.types.is_temporal(file_type) and not pa.types.is_date64(file_type)
    if not is_plain_number and not is_plain_time:
        return unknown
    try:
        return ordered_array(cast_primitive(pa.array(physical, file_type), schema_to_pyarrow(wanted)), wanted)
    except ValueError:  # the rows will say what is wrong, if any of them is read
        return unknown
