"""A directory of small files, on local disk or in an object store."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pyarrow import fs
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil._compat.pyiceberg import arrow_filesystem, fsspec_filesystem
from pyiceberg_planutil.errors import CheckpointError
from pyiceberg_planutil.io.clients import note_client
from pyiceberg_planutil.io.faults import raised_as, redact
from pyiceberg_planutil.io.storage import call_store, download, is_local, upload
from pyiceberg_planutil.io.threads import uninterrupted
from pyiceberg_planutil.io.waits import Latch, pauses_ended_by

T = TypeVar("T")

_AZURE_SCHEMES = "abfs", "abfss", "wasb", "wasbs"
_AZURE_LOGIN_FOR_ARROW = re.compile(r"adls\.(account-key|sas-token|client-secret)")
_AZURE_LOGIN_FOR_FSSPEC = re.compile(r"adls\.(connection-string|credential|token|sas-token\..+)")


class Directory(ABC):
    """Whole-file reads and durable writes. A failure is a `CheckpointError`, and may leave part of a file."""

    def __init__(self, label: str) -> None:
        self.label = label

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """Return the names in a folder as they are now. One that does not exist is empty."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def write(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def path_below(self, location: str) -> Sequence[str] | None:
        """Return the folders that lead from a location to this directory, or None if it is not there."""

    def _error(self, reason: str) -> CheckpointError:
        return CheckpointError(f"Cannot use the checkpoint {self.label}: {reason}")


def open_directory(location: str | os.PathLike[str], io: FileIO, *closed: Latch) -> Directory:
    """Return the directory at a path, or at a URI that `io` reaches. Setting a latch ends its retries."""
    location = os.fspath(location)
    return _OnDisk(location) if is_local(location) else _InStore(location, io, closed)


class _OnDisk(Directory):
    def __init__(self, location: str) -> None:
        super().__init__(redact(location, {}))
        self._root = _local_path(location)
        self._errors = raised_as(self._error, {})

    def names(self, folder: str = "") -> list[str]:
        with self._errors, suppress(FileNotFoundError):
            return [path.name for path in (self._root / folder).iterdir()]
        return []

    def read(self, name: str) -> bytes:
        with self._errors:
            return (self._root / name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        with self._errors:
            _write_durably(self._root / name, data)

    def delete(self, name: str) -> None:
        with self._errors:
            (self._root / name).unlink(missing_ok=True)

    def path_below(self, location: str) -> Sequence[str] | None:
        if not is_local(location) or not self._root.is_relative_to(folder := _local_path(location)):
            return None
        return self._root.relative_to(folder).parts


class _InStore(Directory):
    def __init__(self, location: str, io: FileIO, closed: Sequence[Latch]) -> None:
        super().__init__(redact(location, io.properties))
        if "#" in location or "?" in location:
            raise ValueError(f"A checkpoint's URI must have no query or fragment: {self.label}")
        self._root = location.rstrip("/")
        self._io = io
        self._closed = closed
        self._call(self._root, partial(_refuse_dropped_login, location))

    def names(self, folder: str = "") -> list[str]:
        path = f"{self._root}/{folder}".rstrip("/")
        return self._call(path, partial(_list, path))

    def read(self, name: str) -> bytes:
        path = f"{self._root}/{name}"
        return self._call(path, partial(download, path))

    def write(self, name: str, data: bytes) -> None:
        path = f"{self._root}/{name}"
        # Arrow completes an upload when its stream is dropped, so Ctrl-C after the opening would store an empty file.
        self._call(path, lambda io: uninterrupted(partial(upload, path, BytesIO(data), io)))

    def delete(self, name: str) -> None:
        path = f"{self._root}/{name}"
        self._call(path, partial(_delete, path))

    def path_below(self, location: str) -> Sequence[str] | None:
        """One store has several schemes, such as s3 and s3a, so those are not compared."""
        own, folder = (PurePosixPath(uri.partition("://")[2]) for uri in (self._root, location))
        return own.relative_to(folder).parts if not is_local(location) and own.is_relative_to(folder) else None

    def _call(self, path: str, operation: Callable[[FileIO], T]) -> T:
        with raised_as(self._error, self._io.properties), pauses_ended_by(*self._closed):
            return call_store(self._io, path, operation)


def _refuse_dropped_login(location: str, io: FileIO) -> None:
    """`PyArrowFileIO` ignores some of Azure's credentials, and then looks for others in the environment."""
    if not isinstance(io, PyArrowFileIO) or urlsplit(location).scheme not in _AZURE_SCHEMES:
        return
    ignored = list(filter(_AZURE_LOGIN_FOR_FSSPEC.fullmatch, io.properties))
    if ignored and not any(map(_AZURE_LOGIN_FOR_ARROW.fullmatch, io.properties)):
        raise ValueError(
            f"PyArrowFileIO does not use {ignored[0]}. Install adlfs, and set py-io-impl to"
            " pyiceberg.io.fsspec.FsspecFileIO"
        )


def _list(path: str, io: FileIO) -> list[str]:
    """A `FileIO` cannot list, so this asks the filesystem behind it."""
    file = io.new_input(path)
    note_client(io, file)
    if arrow := arrow_filesystem(file):
        filesystem, own_path = arrow
        return [info.base_name for info in filesystem.get_file_info(fs.FileSelector(own_path, allow_not_found=True))]
    if (filesystem := fsspec_filesystem(file)) is None:
        raise TypeError(f"{type(io).__name__} cannot list files. Keep the checkpoint on a local or mounted disk")
    filesystem.invalidate_cache()  # fsspec keeps listings, and answers from them whether a file exists
    try:
        return [name.rstrip("/").rpartition("/")[2] for name in filesystem.ls(path, detail=False)]
    except FileNotFoundError:
        return []
    finally:
        filesystem.invalidate_cache()


def _delete(path: str, io: FileIO) -> None:
    with suppress(FileNotFoundError):
        io.delete(path)


def _local_path(location: str) -> Path:
    if location.startswith("file:") and (uri := urlsplit(location)).netloc in ("", "localhost"):
        location = url2pathname(uri.path)
    elif not location or re.match(r"\w{2,}:[/\\]", location):  # `Path` turns s3://bucket into s3:/bucket
        raise ValueError(f"A checkpoint must be a local path, or a URI given as text: {location!r}")
    try:
        return Path(location).expanduser().resolve()
    except RuntimeError as error:  # a user or a home folder that is not there, or a loop of links
        raise CheckpointError(f"Cannot use the checkpoint {location}: {error} Give its full path.") from error


def _write_durably(path: Path, data: bytes) -> None:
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
