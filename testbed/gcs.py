"""gcp-storage-emulator on loopback, with an empty bucket at `WAREHOUSE`. It records downloads, and expires tokens.

It runs in a process of its own, because Arrow holds the GIL during some requests. The clients go to Google whenever
they lack an endpoint or a token, so give them all of `gcs_properties`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import ThreadingHTTPServer
from multiprocessing import get_context
from multiprocessing.managers import BaseManager
from threading import Thread
from urllib.parse import unquote, urlsplit

from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage

from testbed.s3 import FILE_IOS

WAREHOUSE = "gs://lake"
_YEAR_2100_MS = 4_102_444_800_000


class Emulator(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        storage = Storage(use_memory_fs=True)
        create_bucket(WAREHOUSE.removeprefix("gs://"), storage)
        super().__init__(("127.0.0.1", 0), partial(_Handler, storage))
        self._downloads: list[tuple[str, str | None]] = []
        self._expired: set[str] = set()
        Thread(target=self.serve_forever, daemon=True).start()

    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def take_downloads(self) -> list[tuple[str, str | None]]:
        """Give the object's name and the Range header of each download since the last call."""
        taken, self._downloads = self._downloads, []
        return taken

    def expire(self, token: str) -> None:
        self._expired.add(f"Bearer {token}")


class _Handler(RequestHandler):
    server: Emulator

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        if self.headers.get("Authorization") in self.server._expired:
            self._refuse()
            return False
        if "alt=media" in (url := urlsplit(self.path)).query:
            self.server._downloads.append((unquote(url.path.partition("/o/")[2]), self.headers.get("Range")))
        return True

    def _refuse(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps({"error": {"code": 401, "message": "Invalid Credentials"}}).encode()
        self.send_response(401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Manager(BaseManager):
    """Runs the emulator in another process, and relays calls to it."""


_Manager.register("Emulator", Emulator)


@contextmanager
def gcs_server() -> Iterator[Emulator]:
    with _Manager(ctx=get_context("spawn")) as manager:
        yield manager.Emulator()


def gcs_properties(endpoint: str, file_io: str) -> dict[str, str]:
    """Give catalog properties for one of `FILE_IOS`."""
    return {
        "py-io-impl": FILE_IOS[file_io],
        "gcs.service.host": endpoint,
        "gcs.project-id": "testbed",
        "gcs.oauth2.token": "made-up-gcs-token",
        "gcs.oauth2.token-expires-at": str(_YEAR_2100_MS),
    }
