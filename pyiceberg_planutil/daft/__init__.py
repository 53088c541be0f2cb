"""Read Iceberg tables with Daft."""

from typing import TYPE_CHECKING

from pyiceberg_planutil.errors import needing_extra
from pyiceberg_planutil.pushdown.source import Readable, ReadOptions, Source

if TYPE_CHECKING:
    from typing_extensions import Unpack

with needing_extra("daft"):
    from daft import DataFrame
    from daft.daft import ScanOperatorHandle
    from daft.logical.builder import LogicalPlanBuilder

    from pyiceberg_planutil.daft.source import IcebergScanOperator

__all__ = ["read_iceberg"]


def read_iceberg(source: Readable, **options: "Unpack[ReadOptions]") -> DataFrame:
    """Return a lazy DataFrame of the rows that a table, a scan or a `ScanPlan` has now.

    Planning waits until a query runs, so that it can use the query's filters, columns and limit.

    Args:
        source: A pyiceberg table or scan, or a plan, such as a micro-batch's.
        options: Which rows to read, as for `table.scan()` or by `branch` or `tag`. The rest are as for `plan_scan`,
            but with defaults that suit Daft: `weigh="projected"`, an `open_file_cost` of 256 KiB and, on the Ray
            runner, the cluster's CPUs as the `parallelism`.
    """
    rows = Source(source, options)
    handle = ScanOperatorHandle.from_python_scan_operator(IcebergScanOperator(rows))
    frame = DataFrame(LogicalPlanBuilder.from_tabular_scan(scan_operator=handle))
    return frame if rows.limit is None else frame.limit(rows.limit)
