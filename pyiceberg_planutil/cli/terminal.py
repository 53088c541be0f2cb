"""Results go to standard output. Progress goes to standard error, and only if that is a terminal."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console, RenderableType
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn


def show(*parts: RenderableType, wrap: bool = True) -> None:
    """Print for a person. Plain strings are never taken for markup."""
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=not wrap)
    for part in parts:
        console.print(part)


def write_line(line: str) -> None:
    """Print for a program: UTF-8 and line feeds on every platform."""
    sys.stdout.buffer.write(f"{line}\n".encode())


def end_last_line() -> None:
    """If output is appended to a file that ends in half a line, as after a kill, start a new line."""
    if not goes_to_file():
        return
    # Standard output is not open for reading. Linux lets its file be opened again.
    with suppress(OSError), Path(f"/proc/self/fd/{sys.stdout.fileno()}").open("rb") as file:
        file.seek(-1, os.SEEK_END)
        if file.read(1) != b"\n":
            write_line("")


def flush() -> None:
    """Hand all output to its reader, or to the disk if it goes to a file."""
    sys.stdout.flush()
    if goes_to_file():
        os.fsync(sys.stdout.fileno())


def goes_to_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except io.UnsupportedOperation:
        return False


@contextmanager
def working(what: str, visible: bool = True) -> Iterator[Callable[[str], None]]:
    """Show a spinner and the time taken, and give a function that changes the text."""
    console = Console(stderr=True)
    if not (visible and sys.stderr.isatty() and console.is_interactive):
        yield lambda _: None
        return
    spinner = SpinnerColumn("line" if console.options.ascii_only else "dots")
    columns = spinner, TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(what)
        yield lambda text: progress.update(task, description=text)
