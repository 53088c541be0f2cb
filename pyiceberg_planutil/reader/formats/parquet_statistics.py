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
    bounds = [(s.min_raw, s.max_raw) if s is not None and s.has_min_max else (None, None) for s in recorded]
    lower, upper = (_ordered([pair[side] for pair in bounds], column.arrow_type, wanted) for side in (0, 1))
    nulls = [s.null_count if s is not None and s.has_null_count else None for s in recorded]
    return Statistics(
        lower,
        upper,
        may_have_values=pa.array(
            [n != footer.groups[group].num_rows for n, group in zip(nulls, groups, strict=True)], pa.bool_()
        ),
        may_have_nulls=pa.array([n != 0 for n in nulls], pa.bool_()),
        may_have_nans=pa.repeat(True, len(groups)),
    ).without_impossible_bounds()


def _ordered(physical: list[Any], file_type: pa.DataType, wanted: IcebergType) -> pa.Array:
    """Put bounds through the conversion that the rows go through, which keeps their order."""
    arrow_type = ordered_type(wanted)
    if arrow_type == pa.binary():
        if not all(isinstance(bound, bytes | None) for bound in physical) or (
            isinstance(wanted, UUIDType) and "string" in str(file_type)
        ):
            return pa.nulls(len(physical), arrow_type)
        return pa.array(physical, arrow_type)  # a shortened bound need not be valid text
    if pa.types.is_decimal(file_type) and file_type.scale == getattr(wanted, "scale", None):
        return pa.array([unscaled(value) if isinstance(value, bytes) else value for value in physical], arrow_type)
    is_plain_number = pa.types.is_signed_integer(file_type) or file_type in (pa.bool_(), pa.float32(), pa.float64())
    if not (is_plain_number or pa.types.is_temporal(file_type)) or pa.types.is_date64(file_type):
        return pa.nulls(len(physical), arrow_type)
    try:
        return ordered_array(cast_primitive(pa.array(physical, file_type), schema_to_pyarrow(wanted)), wanted)
    except ValueError:  # the rows will say what is wrong, if any of them is read
        return pa.nulls(len(physical), arrow_type)
