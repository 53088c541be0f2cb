"""A table on a slow loopback S3 server."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyiceberg.io import load_file_io

from benchmarks.tables import ROOT
from testbed.s3 import WAREHOUSE, s3_properties, s3_server
from testbed.s3_front import Front

LATENCY = 0.02


@contextmanager
def serving(name: str) -> Iterator[Front]:
    """Upload the table to a new server."""
    with s3_server() as server:
        storage = load_file_io(s3_properties(server.endpoint())).fs_by_scheme("s3", None)
        for file in (ROOT / name).rglob("*.*"):
            key = f"{WAREHOUSE.removeprefix('s3://')}/{file.relative_to(ROOT)}"
            with storage.open_output_stream(key) as stream:
                stream.write(file.read_bytes())
            storage.get_file_info(key)  # The server is slow on an object's first request, and no side is to pay that.
        server.set_latency(LATENCY)
        server.take_requests()
        yield server
