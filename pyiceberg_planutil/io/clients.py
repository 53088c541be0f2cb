"""Letting go of fsspec's clients. It keeps one for each set of credentials, at about 13 MB for S3."""

from typing import Any
from weakref import WeakValueDictionary

from pyiceberg.io import FileIO, InputFile, OutputFile

from pyiceberg_planutil._compat.fsspec import forget_instance
from pyiceberg_planutil._compat.pyiceberg import fsspec_filesystem

_users: dict[Any, WeakValueDictionary[int, FileIO]] = {}
"""The live `FileIO`s through which this library has used each fsspec filesystem, by their ids."""


def note_client(io: FileIO, file: InputFile | OutputFile) -> None:
    """Record the client of a file that `io` gave. When a client is new, forget those that no `FileIO` uses any more."""
    if (filesystem := fsspec_filesystem(file)) is None or not getattr(filesystem, "async_impl", False):
        return
    is_new = filesystem not in _users
    users = _users.setdefault(filesystem, WeakValueDictionary({id(io): io}))  # never empty for another thread to see
    users[id(io)] = io
    if is_new:
        for other, its_users in _users.copy().items():
            if not its_users:
                _users.pop(other, None)
                forget_instance(other)
