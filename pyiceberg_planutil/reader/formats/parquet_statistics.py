"""The statistics in a Parquet footer, in the form that the filter evaluator takes."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.types import IcebergType, UUIDType

from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.expressions.values import ordered_array, ordered_type, unscaled
from pyiceberg_planutil.io.casts import cast_primitive
from pyiceberg_planutil.reader.formats.parquet_footer import Footer
from pyiceberg_planutil.reader.layout import FileColumn
from pyiceberg_planutil.reader.projection import Projection


def row_group_statistics(footer: Footer, groups: Sequence[int], projection: Projection) -> dict[int, Statistics]:
    """Describe the projection's primitives in each row group, by field id."""
    return {
        column.field_id: _statistics(footer, groups, column, wanted)
        for column, wanted in projection.leaves.values()
        if column.field_id is not None and wanted is not None and ordered_type(wanted) is not None
    }


def _statistics(footer: Footer, groups: Sequence[int], column: FileColumn, wanted: IcebergType) -> Statistics:
    recorded = [footer.statistics(group, column.leaf) for group in groups]
    bounded = [each if each is not None and each.has_min_max else None for each in recorded]
    null_counts = [each.null_count if each is not None and each.has_null_count else None for each in recorded]
    row_counts = [footer.groups[group].num_rows for group in groups]
    may_have_values = [nulls != rows for nulls, rows in zip(null_counts, row_counts, strict=True)]
    return Statistics(
        lower=_ordered([None if each is None else each.min_raw for each in bounded], column.arrow_type, wanted),
        upper=_ordered([None if each is None else each.max_raw for each in bounded], column.arrow_type, wanted),
        may_have_values=pa.array(may_have_values, pa.bool_()),
        may_have_nulls=pa.array([nulls != 0 for nulls in null_counts], pa.bool_()),
        may_have_nans=pa.repeat(True, len(groups)),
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
