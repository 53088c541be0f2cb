"""An S3 server on loopback, in a process of its own, that records requests and can be slow or faulty.

    with s3_server() as s3:
        catalog = sqlite_catalog(folder, warehouse=WAREHOUSE, **s3_properties(s3.endpoint()))
        ...
        s3.set_latency(0.02)
        s3.take_requests()  # Forget the writes.
        plan.to_arrow()
        fetched = sum(request.size for request in s3.take_requests())

`Front` documents the controls. The process is spawned, so a script that starts it needs a `__main__` guard.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from multiprocessing import get_context
from multiprocessing.managers import BaseManager
from uuid import uuid4

from pyarrow.fs import AwsStandardS3RetryStrategy

from testbed.s3_front import Front

WAREHOUSE = "s3://lake"
FILE_IOS = {"pyarrow": "pyiceberg.io.pyarrow.PyArrowFileIO", "fsspec": "pyiceberg.io.fsspec.FsspecFileIO"}
SECRETS = {"s3.secret-access-key": "made-up-secret-key", "s3.session-token": "made-up-session-token"}


class _Manager(BaseManager):
    """Runs the front in another process, and relays calls to it."""


_Manager.register("Front", Front)


@contextmanager
def s3_server() -> Iterator[Front]:
    """Start the server with an empty bucket at `WAREHOUSE`, and give a proxy for its front."""
    with _Manager(ctx=get_context("spawn")) as manager:
        front = manager.Front()
        with closing(HTTPConnection(front.endpoint().removeprefix("http://"))) as connection:
            connection.request("PUT", WAREHOUSE.removeprefix("s3:/"))
            if (response := connection.getresponse()).status != 200:
                raise OSError(f"Cannot create the bucket: {response.read()!r}")
        yield front


class NoRetries(AwsStandardS3RetryStrategy):
    """For `s3.retry-strategy-impl`: Arrow then reports a failed request at once."""

    def __init__(self) -> None:
        super().__init__(max_attempts=1)


class Keys:
    """Vends new keys at each call, as a catalog's `table_credentials`, and has the server refuse them on demand."""

    def __init__(self, front: Front) -> None:
        self.vended: list[str] = []
        self._front = front
        self._expired = 0

    def __call__(self) -> dict[str, str]:
        self.vended.append(key := f"vended-{uuid4().hex}")
        return {"s3.access-key-id": key, "s3.session-token": f"token-of-{key}"}

    def expire(self) -> None:
        """Expire all that were vended so far."""
        for key in self.vended[self._expired :]:
            self._front.expire_credentials(key)
            self._expired += 1


def s3_properties(endpoint: str, file_io: str = "pyarrow", access_key: str = "testbed") -> dict[str, str]:
    """Give catalog properties for one of `FILE_IOS`. With endpoint, keys and region given, no client asks AWS."""
    return {
        "py-io-impl": FILE_IOS[file_io],
        "s3.endpoint": endpoint,
        "s3.region": "us-east-1",
        "s3.access-key-id": access_key,
        **SECRETS,
    }
