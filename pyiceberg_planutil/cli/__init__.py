"""The `planutil` command. Each subcommand imports its work when it runs, so that `--help` need not wait for it."""

import io
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.exceptions import NoArgsIsHelpError

from pyiceberg_planutil.cli.access import Access
from pyiceberg_planutil.cli.failures import drop_unwritable_output, guarded_logs, one_line
from pyiceberg_planutil.cli.options import access_options, query_options, split_options

_INTERRUPTED = 130
_DEFAULT_INTERVAL = "2s"


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="pyiceberg-planutil", message="%(version)s")
@access_options
def planutil() -> None:
    """Plan Apache Iceberg scans into balanced tasks, and follow growing tables.

    Catalogs are found as by the pyiceberg command. To see it work without one, run: planutil demo
    """


@planutil.command()
@query_options
@click.option("--ref", "--branch", "--tag", metavar="NAME", help="Scan this branch or tag.")
@click.option("--snapshot", "--snapshot-id", type=int, metavar="ID", help="Scan this snapshot.")
@split_options
@click.option("--workers", type=int, metavar="N", help="Show the balance for N workers. [--parallelism, or 8]")
@click.option("--json", "as_json", is_flag=True, help="Print the report and the tasks as JSON.")
@access_options
@click.pass_obj
def plan_command(access: Access, /, **options: Any) -> None:
    """Show how a scan is planned, and what slows it.

    TABLE is a name in a catalog, or the path or URI of a metadata file. No data file is read. The table's read.split.*
    properties come before the defaults in brackets.

    \b
      planutil plan db.events --filter "day >= '2025-01-31'" --split-size 64MB
      planutil plan warehouse/events/metadata/v3.metadata.json --json
    """
    if options["ref"] is not None and options["snapshot"] is not None:
        raise click.UsageError("Give --ref or --snapshot, not both.")
    from pyiceberg_planutil.cli.plan import run

    run(access, **options)


@planutil.command()
@query_options
@click.option("--rows", is_flag=True, help="Print the rows as JSON Lines.")
@click.option("--json", "as_json", is_flag=True, help="Print each batch's line as JSON.")
@click.option(
    "--start",
    metavar="WHERE",
    default="snapshot",
    help="snapshot (current rows, then new ones), latest (only new ones), earliest (all kept appends),"
    " a time such as 2025-01-31T09:00Z, or an offset's JSON. [snapshot]",
)
@click.option("--branch", "--ref", metavar="NAME", help="Follow this branch. [main]")
@click.option("--every", metavar="TIME", help="From one batch to the next, such as 500ms or 1m. [2s]")
@click.option("--once", is_flag=True, help="Take what is there now, and stop.")
@click.option("--checkpoint", metavar="FOLDER", help="Resume from here, and with --rows keep progress here.")
@click.option("--max-files", type=int, metavar="N", help="The most files in a batch.")
@click.option("--max-rows", type=int, metavar="N", help="End a batch with the file that reaches N rows.")
@click.option("--max-bytes", metavar="SIZE", help="End a batch with the file that reaches SIZE.")
@click.option("--changes", is_flag=True, help="Give the rows that each commit inserts and deletes, not only appends.")
@click.option("--follow-schema", is_flag=True, help="Give each batch the columns of its last commit.")
@click.option("--skip-deletes", is_flag=True, help="Pass over delete snapshots instead of stopping.")
@click.option("--skip-overwrites", is_flag=True, help="Pass over overwrite snapshots and the rows they add.")
@access_options
@click.pass_obj
def tail_command(access: Access, /, every: str | None, once: bool, **options: Any) -> None:
    """Follow a table, one micro-batch at a time.

    Prints a line for each batch, or its rows. TABLE is a name in a catalog, or a metadata file, which never grows.
    With --rows, a batch is committed to the checkpoint after its output is flushed. Without, the checkpoint is only
    read, and its consumer goes on.

    \b
      planutil tail db.events --start latest
      planutil tail db.events --rows --once --checkpoint progress/ >> events.jsonl
    """
    if once and every is not None:
        raise click.UsageError("Give --every or --once, not both.")
    from pyiceberg_planutil.cli.tail import run

    if every is None and not once:
        every = _DEFAULT_INTERVAL
    run(access, every=every, **options)


@planutil.command()
@click.argument("name", metavar="TABLE")
@click.option("--checkpoint", metavar="PLACE", required=True, help="A folder, a URI, or a TableCheckpoint's name.")
@click.option("--sink", metavar="TABLE", help="The table that keeps the TableCheckpoint.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@access_options
@click.pass_obj
def status_command(access: Access, /, **options: Any) -> None:
    """Show where a stream stands, and how far behind it is.

    It writes nothing, so the stream's consumer goes on. It fails if the stream has lost its place in the table.

    \b
      planutil status db.events --checkpoint progress/
      planutil status db.events --sink db.clicks --checkpoint copy
    """
    from pyiceberg_planutil.cli.status import run

    run(access, **options)


@planutil.command()
@click.argument("name", metavar="TABLE")
@click.option("-f", "--filter", "filters", metavar="TEXT", multiple=True, help="Only files that may hold a match.")
@click.option("--branch", "--ref", metavar="NAME", help="Compact this branch. [main]")
@click.option("-n", "--dry-run", is_flag=True, help="Show what would be rewritten, and write nothing.")
@click.option("--target-file-size", metavar="SIZE", help="The size of new files, as in 256MB. [512 MiB]")
@click.option("--min-file-size", metavar="SIZE", help="Rewrite smaller files. [75% of the target]")
@click.option("--max-file-size", metavar="SIZE", help="Rewrite larger files. [180% of the target]")
@click.option("--min-input-files", type=int, metavar="N", help="N small files are worth rewriting. [5]")
@click.option("--delete-file-threshold", type=int, metavar="N", help="Rewrite a file under N or more delete files.")
@click.option("--delete-ratio-threshold", type=float, metavar="SHARE", help="Or with this share deleted. [0.3]")
@click.option("--rewrite-all", is_flag=True, help="Rewrite every file.")
@click.option("--max-file-group-size", metavar="SIZE", help="The most that one group reads. [100 GiB]")
@click.option("--max-files-to-rewrite", type=int, metavar="N", help="Rewrite no more than N files.")
@click.option("--ray", "on_ray", is_flag=True, help="Rewrite on the Ray cluster at RAY_ADDRESS, or on a local one.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@access_options
@click.pass_obj
def compact_command(access: Access, /, **options: Any) -> None:
    """Rewrite small files and apply deletes, in one commit.

    TABLE is a name in a catalog. Its rows stay the same, and others may write to it meanwhile. The table's
    write.target-file-size-bytes comes before the default in brackets.

    \b
      planutil compact db.events --dry-run
      planutil compact db.events --filter "day < '2025-01-31'" --delete-file-threshold 1
    """
    from pyiceberg_planutil.cli.compact import run

    run(access, **options)


@planutil.command()
@click.option("--keep", type=click.Path(file_okay=False, path_type=Path), metavar="FOLDER", help="Keep the table here.")
def demo_command(keep: Path | None) -> None:
    """Write a sample table, then plan, read and check it.

    Needs the demo extra: pip install 'pyiceberg-planutil[demo]'
    """
    from pyiceberg_planutil.cli.demo import run

    run(keep)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    access = Access()
    access.remember({"arguments": "\n".join(arguments)})  # a usage error may quote any of them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with guarded_logs(access):
        return _run(arguments, access)


def _run(arguments: Sequence[str], access: Access) -> int:
    """click itself ends quietly on a closed pipe."""
    try:
        return planutil.main(arguments, "planutil", standalone_mode=False, obj=access) or 0
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except Exception as error:
        logging.getLogger(__name__).info("The command failed", exc_info=True)
        click.echo(f"planutil: {one_line(error, access)}", err=True)
        return error.exit_code if isinstance(error, click.ClickException) else 1
    finally:
        drop_unwritable_output()
