"""Read Iceberg tables with Ray Data, and plan and compact them on a Ray cluster."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pyiceberg_planutil.errors import needing_extra
from pyiceberg_planutil.pushdown.source import Readable, ReadOptions, Source

if TYPE_CHECKING:
    from typing_extensions import Unpack

with needing_extra("ray"):
    import ray.data

    from pyiceberg_planutil.ray.executor import RayExecutor
    from pyiceberg_planutil.ray.source import IcebergDatasource

__all__ = ["RayExecutor", "read_iceberg"]


def read_iceberg(
    source: Readable, *, ray_options: Mapping[str, Any] | None = None, **options: "Unpack[ReadOptions]"
) -> ray.data.Dataset:
    """Return a lazy dataset of the rows that a table, a scan or a `ScanPlan` has now.

    Planning waits until the dataset runs, so that it can use the dataset's filters and columns. Large manifests are
    read on the cluster.

    Args:
        source: A pyiceberg table or scan, or a plan, such as a micro-batch's.
        ray_options: Passed to `ray.data.read_datasource`: `concurrency`, `num_cpus`, `memory` and the like.
        options: Which rows to read, as for `table.scan()` or by `branch` or `tag`. The rest are as for `plan_scan`,
            but with defaults that suit Ray: `weigh="projected"`, an `open_file_cost` of 256 KiB, and the cluster's
            CPUs as the `parallelism`.
    """
    rows = Source(source, options)
    datasource = IcebergDatasource(rows, ray_options=ray_options)
    with datasource.unplanned():
        # Left to choose a number of blocks, Ray would cut ours up, and then not fuse the read with the next step.
        dataset: ray.data.Dataset = ray.data.read_datasource(datasource, override_num_blocks=1, **(ray_options or {}))
    return dataset if rows.limit is None else dataset.limit(rows.limit)
