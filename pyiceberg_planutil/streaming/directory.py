"""A directory of small files, on local disk or in an object store."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import url2pathname

from pyarrow import fs
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.files.faults import describe, redact, without_secrets
from pyiceberg_planutil.files.storage import is_local

TEMPORARY_SUFFIX = ".tmp"


class Directory:
    """Whole-file reads and atomic, durable writes. Any failure is a `CheckpointError`."""

    def __init__(self, location: str | os.PathLike[str], properties: Mapping[str, str]) -> None:
        location = os.fspath(location)
        if not location:
            raise ValueError("A checkpoint's location must not be empty")
        self.label = redact(location, properties)
        self._properties = properties
        self._is_local = is_local(location)
        if self._is_local:
            path = url2pathname(location.removeprefix("file:")) if location.startswith("file:") else location
            self._fs, self._root = fs.LocalFileSystem(), Path(path).expanduser().resolve().as_posix()
            return
        with self._reporting():
            io = PyArrowFileIO(dict(properties))
            scheme, netloc, path = io.parse_location(location)
            self._fs, self._root = io.fs_by_scheme(scheme, netloc), path.rstrip("/")

    def names(self, folder: str = "") -> list[str]:
        with self._reporting():
            selector = fs.FileSelector(f"{self._root}/{folder}".rstrip("/"), allow_not_found=True)
            return [info.base_name for info in self._fs.get_file_info(selector)]

    def read(self, name: str) -> bytes:
        with self._reporting(), self._fs.open_input_file(f"{self._root}/{name}") as file:
            data: bytes = file.read()
            return data

    def write(self, name: str, data: bytes) -> None:
        with self._reporting():
            if self._is_local:
                _write_durably(Path(self._root, name), data)
            else:
                with self._fs.open_output_stream(f"{self._root}/{name}") as upload:
                    upload.write(data)

    def delete(self, name: str) -> None:
        with self._reporting(), suppress(FileNotFoundError):
            self._fs.delete_file(f"{self._root}/{name}")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            cause = without_secrets(error, self._properties)
            raise CheckpointError(f"Cannot use the checkpoint {self.label}: {describe(cause)}") from cause


def _write_durably(path: Path, data: bytes) -> None:
    created = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(path.name + TEMPORARY_SUFFIX)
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
