"""Options that several commands share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import click

from pyiceberg_planutil.cli.access import Access

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _note_access(context: click.Context, option: click.Parameter, value: Any) -> None:
    access: Access = context.obj
    if not value:
        return
    if option.name in ("verbose", "catalog"):
        setattr(access, option.name, value)
    elif option.name != "property":
        access.properties[str(option.name)] = value
    elif all("=" in pair for pair in value):
        access.properties.update(pair.split("=", 1) for pair in value)
    else:
        raise click.BadParameter("it must be KEY=VALUE.")


_access_option = partial(click.option, expose_value=False, callback=_note_access, is_eager=True)

# The `pyiceberg` command takes these before its subcommand. Here they can stand on either side.
access_options = _together(
    _access_option("--catalog", metavar="NAME", help="One of the configured catalogs."),
    _access_option("--uri", metavar="URI", help="A catalog, as in sqlite:///catalog.db."),
    _access_option("--warehouse", metavar="NAME", help="The catalog's warehouse."),
    _access_option("--credential", metavar="ID:SECRET", help="The login for a REST catalog."),
    _access_option("--ugi", metavar="USER:GROUP", help="The user for a Hive catalog."),
    _access_option("-p", "--property", metavar="KEY=VALUE", multiple=True, help="A catalog or storage property."),
    _access_option("-v", "--verbose", is_flag=True, help="Show logs, and the traceback of an error."),
)

query_options = _together(
    click.argument("name", metavar="TABLE"),
    click.option("-f", "--filter", "filters", metavar="TEXT", multiple=True, help="Only the rows that match."),
    click.option("-c", "--columns", metavar="A,B", multiple=True, help="Only these columns."),
)

split_options = _together(
    click.option("--split-size", metavar="SIZE", help="A full task's weight, as in 64MB. [128 MiB]"),
    click.option("--open-file-cost", metavar="SIZE", help="The least that a file weighs. [4 MiB]"),
    click.option("--lookback", type=int, metavar="N", help="Tasks that stay open for later splits. [10]"),
    click.option("--parallelism", type=int, metavar="N", help="Make tasks that keep N workers evenly busy."),
    click.option("--group-by", metavar="A,B", multiple=True, help="Partition fields whose values no task mixes."),
    click.option(
        "--weigh",
        type=click.Choice(["file", "projected"], case_sensitive=False),
        default="file",
        help="Weigh all columns, or only those read. [file]",
    ),
)
