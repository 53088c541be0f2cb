"""fsspec's private names."""

from collections.abc import Callable
from typing import Any


def range_fetcher(stream: object) -> Callable[[int, int], bytes] | None:
    """Return what fetches exactly a range of an fsspec file. The file's own reads run tens of megabytes ahead."""
    return getattr(getattr(stream, "cache", None), "fetcher", None)


def is_buffered_upload(stream: object) -> bool:
    """Tell whether a stream is an fsspec file that can `discard` what it has sent."""
    return hasattr(stream, "forced") and hasattr(stream, "discard")


def forget_instance(filesystem: Any) -> None:
    """Take a filesystem out of its class's cache, which keeps one for each set of credentials for ever."""
    type(filesystem)._cache.pop(filesystem._fs_token, None)
