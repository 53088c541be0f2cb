"""The Ray cluster on which Ray Data or Daft runs."""

import ray


def cluster_cpus() -> int | None:
    """Return how many tasks can run at once, or None if the cluster has yet to start or to get its workers."""
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    return int(resources.get("CPU", 0)) or None
