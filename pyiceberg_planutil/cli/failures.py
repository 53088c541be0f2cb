"""What goes to standard error: a failure as one line in the command's own terms, and logs if they are asked for."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from click import ClickException, UsageError

from pyiceberg_planutil.cli.access import Access
from pyiceberg_planutil.display.words import printable, shortened
from pyiceberg_planutil.errors import Message, PlanUtilError

_LONGEST = 600


def one_line(error: Exception, access: Access) -> str:
    return shortened(printable(" ".join(access.redact(_message(error)).split())), _LONGEST)


def drop_unwritable_output() -> None:
    """Otherwise Python tries it again at exit, and complains."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()


@contextmanager
def guarded_logs(access: Access) -> Iterator[None]:
    """Keep all libraries' logs off standard error unless they are asked for, and then mask their credentials."""

    class Masking(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return access.redact(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Masking("%(levelname)s %(name)s: %(message)s"))
    handler.addFilter(lambda _: access.verbose)
    root, level = logging.root, logging.root.level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)


def _message(error: Exception) -> str:
    if isinstance(error, UsageError) and error.ctx:
        message = error.format_message()
        quoting = ". A value with spaces, such as a filter, needs quotes." if "extra argument" in message else ""
        return f"{message}{quoting} See '{error.ctx.command_path} --help'."
    if isinstance(error, ClickException):
        return error.format_message()
    if not isinstance(error, PlanUtilError) and type(error) not in (ValueError, TypeError):
        return f"{type(error).__name__}: {error}"
    return error.args[0].for_command if error.args and isinstance(error.args[0], Message) else str(error)
