"""What runs in the S3 server's process: moto, and before it a front that records requests and injects faults."""

import logging
import re
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from werkzeug.http import parse_range_header
from werkzeug.serving import DechunkedInput

_HOP_HEADERS = {"connection", "content-length", "date", "expect", "server", "transfer-encoding"}
_STATUS_OF = {"SlowDown": 503, "InternalError": 500, "RequestTimeout": 400, "AccessDenied": 403, "reset": 0}


@dataclass(frozen=True)
class Request:
    """One request: `path` is `s3://bucket/key`, `size` the bytes of the reply's body, from `start` in the object."""

    method: str
    path: str
    status: int
    start: int
    size: int
    access_key: str | None


class _Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes | memoryview
    start: int = 0


@dataclass
class _Fault:
    kind: str
    times: int
    matching: str
    after: int


class Front(ThreadingHTTPServer):
    """Passes requests to moto. Objects that were read once are served from memory: moto copies all for any range."""

    request_queue_size = 256

    def __init__(self) -> None:
        from moto.server import ThreadedMotoServer  # Slow to import, and only this process needs it.

        super().__init__(("127.0.0.1", 0), _Handler)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._moto.start()
        self._objects: dict[str, _Reply] = {}
        self._lock, self._loading = Lock(), Lock()
        self.reset()
        Thread(target=self.serve_forever, daemon=True).start()

    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def reset(self) -> None:
        """Forget the requests so far, and end all faults and latency."""
        self._requests: list[Request] = []
        self._drops: dict[str, int] = {}
        self._faults: list[_Fault] = []
        self._expired_keys: set[str] = set()
        self._latency, self._expired, self._refuses_unsigned = 0.0, False, False

    def take_requests(self) -> list[Request]:
        """Give the requests since the last call or reset, in order."""
        with self._lock:
            taken, self._requests = self._requests, []
        return taken

    def set_latency(self, seconds: float) -> None:
        """Wait this long before each reply."""
        self._latency = seconds

    def drop_connections(self, path: str, times: int) -> None:
        """Close the connection halfway through the body of the next `times` GETs of `s3://bucket/key`."""
        self._drops[path] = times

    def fail(self, kind: str, times: int, matching: str = "", after: int = 0) -> None:
        """Fail `times` requests whose "METHOD /url access-key" has the pattern `matching`, once `after` have passed.

        `kind` is "SlowDown", "InternalError", "RequestTimeout" or "AccessDenied", or "reset" to hang up with no reply.
        """
        with self._lock:
            self._faults.append(_Fault(kind, times, matching, after))

    def end_failures(self) -> None:
        """Take back what is left of `fail`."""
        self._faults = []

    def expire_credentials(self, access_key: str | None = None) -> None:
        """Refuse one key, or all, with ExpiredToken. As on AWS, the reply quotes the token, unless it is a HEAD's."""
        if access_key is None:
            self._expired = True
        else:
            self._expired_keys.add(access_key)

    def refuse_unsigned(self) -> None:
        """Answer 403 to a request that has no signature, as a private bucket does."""
        self._refuses_unsigned = True

    def open_uploads(self) -> list[str]:
        """Give the keys of the multipart uploads that were neither completed nor aborted."""
        reply = self._forward("GET", "/lake?uploads", {}, b"")
        return re.findall(r"<Key>(.*?)</Key>", bytes(reply.body).decode())

    def _next_fault(self, request: str) -> str | None:
        with self._lock:
            for fault in self._faults:
                if not fault.times or not re.search(fault.matching, request):
                    continue
                if fault.after:
                    fault.after -= 1
                    continue
                fault.times -= 1
                return fault.kind
        return None

    def _answer(self, method: str, url: str, headers: dict[str, str], body: bytes) -> tuple[_Reply, bool]:
        """Give the reply to a request, and whether to cut it short."""
        time.sleep(self._latency)
        parts = urlsplit(url)
        path = "s3:/" + unquote(parts.path)
        signer = re.search(r"Credential=([^/]+)", headers.get("authorization", ""))
        access_key = signer[1] if signer else None
        if self._expired or access_key in self._expired_keys:
            reply = _expired_token(headers.get("x-amz-security-token", ""))
        elif access_key is None and self._refuses_unsigned:
            reply = _error(403, "AccessDenied", "Access Denied")
        elif kind := self._next_fault(f"{method} {unquote(url)} {access_key}"):
            reply = _error(_STATUS_OF[kind], kind, "The request has failed, as the test asked.")
        elif method in {"GET", "HEAD"} and parts.query in {"", "x-id=GetObject"}:
            wanted = headers.pop("range", None)
            reply = _cut(self._object(path, url, headers), wanted)
        else:
            reply = self._forward(method, url, headers, body)
            if parts.query.startswith("delete"):
                self._objects.clear()
            self._objects.pop(path, None)
        size = 0 if method == "HEAD" else len(reply.body)
        with self._lock:
            self._requests.append(Request(method, path, reply.status, reply.start, size, access_key))
            if drop := method == "GET" and self._drops.get(path, 0) > 0:
                self._drops[path] -= 1
        return reply, drop

    def _object(self, path: str, url: str, headers: dict[str, str]) -> _Reply:
        if reply := self._objects.get(path):
            return reply
        with self._loading:
            signed = {name: headers[name] for name in ("host", "authorization") if name in headers}
            reply = self._objects.get(path) or self._forward("GET", url, signed, b"")
            if reply.status == 200 and "etag" in reply.headers:
                self._objects[path] = reply
        return reply

    def _forward(self, method: str, url: str, headers: dict[str, str], body: bytes) -> _Reply:
        with closing(HTTPConnection(*self._moto.get_host_and_port())) as connection:
            connection.request(method, url, body, headers)
            response = connection.getresponse()
            return _Reply(response.status, _end_to_end(response.headers), response.read())


class _Handler(BaseHTTPRequestHandler):
    server: Front
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def _serve(self) -> None:
        chunked = self.headers.get("Transfer-Encoding") == "chunked"
        body = self._read_chunks() if chunked else self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply, drop = self.server._answer(self.command, self.path, _end_to_end(self.headers), body)
        if reply.status == _STATUS_OF["reset"]:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for header in {**reply.headers, "content-length": str(len(reply.body))}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: len(reply.body) // 2] if drop else reply.body)
        self.close_connection |= drop

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve  # noqa: N815

    def _read_chunks(self) -> bytes:
        return DechunkedInput(self.rfile).read()

    def log_message(self, *_: Any) -> None:
        """Stay quiet."""


def _end_to_end(headers: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower() not in _HOP_HEADERS}


def _cut(whole: _Reply, range_header: str | None) -> _Reply:
    """Give the part of an object that a Range header asks for."""
    wanted, size = parse_range_header(range_header), len(whole.body)
    if whole.status != 200 or wanted is None:
        return whole
    start, stop, _ = slice(*wanted.ranges[0]).indices(size)
    if start >= stop:
        return _error(416, "InvalidRange", "The requested range is not satisfiable")
    headers = {name: value for name, value in whole.headers.items() if "checksum" not in name}
    headers["content-range"] = f"bytes {start}-{stop - 1}/{size}"
    return _Reply(206, headers, memoryview(whole.body)[start:stop], start)


def _expired_token(token: str) -> _Reply:
    return _error(400, "ExpiredToken", "The provided token has expired.", f"<Token-0>{token}</Token-0>")


def _error(status: int, code: str, message: str, details: str = "") -> _Reply:
    xml = (
        f'<?xml version="1.0" encoding="UTF-8"?><Error><Code>{code}</Code><Message>{message}</Message>{details}</Error>'
    )
    return _Reply(status, {"content-type": "application/xml"}, xml.encode())
