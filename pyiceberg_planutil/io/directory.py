"""A directory of small files, on local disk or in an object store."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pyarrow import fs
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.io.faults import describe, redact, without_secrets
from pyiceberg_planutil.io.retries import Latch, retrying
from pyiceberg_planutil.io.storage import is_local

T = TypeVar("T")


class Directory:
    """Whole-file reads and atomic, durable writes. Any failure is a `CheckpointError`."""

    def __init__(self, location: str | os.PathLike[str], properties: Mapping[str, str], closed: Latch) -> None:
        location = os.fspath(location)
        self.label = redact(location, properties)
        self._properties = properties
        self._retrying = retrying(closed)
        self._is_local = is_local(location)
        if self._is_local:
            self._fs, self._root = fs.LocalFileSystem(), _local_path(location).as_posix()
        elif "#" in location or "?" in location:
            raise ValueError(f"A checkpoint's URI must have no query or fragment: {self.label}")
        else:
            io = PyArrowFileIO(dict(properties))
            scheme, netloc, path = io.parse_location(location)
            self._fs, self._root = self._attempt(io.fs_by_scheme, scheme, netloc), path.rstrip("/")

    def names(self, folder: str = "") -> list[str]:
        selector = fs.FileSelector(f"{self._root}/{folder}".rstrip("/"), allow_not_found=True)
        return [info.base_name for info in self._attempt(self._fs.get_file_info, selector)]

    def read(self, name: str) -> bytes:
        return self._attempt(self._read, f"{self._root}/{name}")

    def write(self, name: str, data: bytes) -> None:
        self._attempt(_write_durably if self._is_local else self._upload, f"{self._root}/{name}", data)

    def delete(self, name: str) -> None:
        self._attempt(self._delete, f"{self._root}/{name}")

    def _read(self, path: str) -> bytes:
        with self._fs.open_input_file(path) as file:
            return bytes(file.read())

    def _upload(self, path: str, data: bytes) -> None:
        with self._fs.open_output_stream(path) as upload:
            upload.write(data)

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.delete_file(path)

    def _attempt(self, operation: Callable[..., T], *arguments: object) -> T:
        def once() -> T:
            try:
                return operation(*arguments)
            except (OSError, ValueError) as error:
                cause = without_secrets(error, self._properties)
                raise CheckpointError(f"Cannot use the checkpoint {self.label}: {describe(cause)}") from cause

        return once() if self._is_local else self._retrying(once)


def _local_path(location: str) -> Path:
    if location.startswith("file:") and (uri := urlsplit(location)).netloc in ("", "localhost"):
        location = url2pathname(uri.path)
    elif not location or re.match(r"\w{2,}:[/\\]", location):  # `Path` turns s3://bucket into s3:/bucket
        raise ValueError(f"A checkpoint must be a local path, or a URI given as text: {location!r}")
    try:
        return Path(location).expanduser().resolve()
    except RuntimeError as error:  # a user or a home folder that is not there, or a loop of links
        raise CheckpointError(f"Cannot use the checkpoint {location}: {error} Give its full path.") from error


def _write_durably(location: str, data: bytes) -> None:
    path = Path(location)
    created = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.tmp")
    with temporary.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    if os.name == "posix":  # Windows cannot open a directory
        for changed in (path, *created):
            descriptor = os.open(changed.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
