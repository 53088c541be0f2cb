"""Ray clusters on this machine that talk to loopback only."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import ray
from ray.cluster_utils import Cluster

_HEAD = {"include_dashboard": False}
_NODE_STORE_BYTES = 300 * 2**20


@contextmanager
def local_ray(num_cpus: int = 2) -> Iterator[None]:
    """Start Ray on one node and connect to it."""
    with _loopback_home(), ray.init(address="local", num_cpus=num_cpus, **_HEAD):
        yield


@contextmanager
def local_cluster(nodes: int) -> Iterator[Cluster]:
    """Start Ray on several nodes of one CPU each and connect to the first."""
    with _loopback_home(), ExitStack() as stack:
        cluster = Cluster()
        stack.callback(cluster.shutdown)
        for node in range(nodes):
            cluster.add_node(num_cpus=1, object_store_memory=_NODE_STORE_BYTES, **{} if node else _HEAD)
        stack.enter_context(ray.init(address=cluster.address))
        yield cluster


@contextmanager
def _loopback_home() -> Iterator[None]:
    """A head node asks cloud metadata services where it runs, unless a file in its home folder says."""
    with TemporaryDirectory() as home, patch.dict(os.environ, HOME=home, USERPROFILE=home):
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield
