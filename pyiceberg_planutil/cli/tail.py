"""`planutil tail`: follow a table, printing a line for each micro-batch, or its rows before committing it."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pyiceberg.table import StaticTable

from pyiceberg_planutil.arguments import seconds
from pyiceberg_planutil.cli.access import Access
from pyiceberg_planutil.cli.json_lines import json_lines
from pyiceberg_planutil.cli.query import parse_filter, parse_names
from pyiceberg_planutil.cli.tables import load_table
from pyiceberg_planutil.cli.terminal import end_last_line, flush, goes_to_file, working, write_line
from pyiceberg_planutil.display.words import counted, size
from pyiceberg_planutil.streaming.observer import Observer
from pyiceberg_planutil.streaming.offsets import ReadLimit
from pyiceberg_planutil.streaming.runner import MicroBatch, MicroBatchPlanner


def run(
    access: Access,
    name: str,
    filters: Sequence[str],
    columns: Sequence[str],
    every: str | None,
    checkpoint: str | None,
    rows: bool,
    as_json: bool,
    **options: Any,
) -> None:
    limit = ReadLimit(options.pop("max_files"), options.pop("max_rows"), options.pop("max_bytes"))
    row_filter, fields = parse_filter(filters), parse_names(columns) or ("*",)
    with working("Loading the table"):
        table = load_table(name, access)
    interval = None if every is None else seconds("every", every)
    interval = None if isinstance(table, StaticTable) else interval
    planner_type = MicroBatchPlanner if rows else Observer  # only who delivers the rows may commit them
    if rows:
        end_last_line()
    with planner_type(table, row_filter=row_filter, selected_fields=fields, **options) as planner:
        batches = planner.batches(limit, interval, checkpoint)
        while True:
            # A spinner would garble the lines of a program further down the pipe.
            with working("Planning" if interval is None else "Watching for commits (Ctrl-C ends)", _owns_screen()):
                batch = next(batches, None)
            if batch is None:
                return
            if rows:
                _write_rows(batch)
            else:
                write_line(json.dumps(_figures(batch)) if as_json else _summary(batch))
            flush()
            batch.commit()


def _write_rows(batch: MicroBatch) -> None:
    written = 0
    with working(f"Batch {batch.batch_id}", goes_to_file()) as say, batch.plan.to_arrow_batch_reader() as reader:
        for rows in reader:
            sys.stdout.buffer.writelines(json_lines(rows))
            written += len(rows)
            say(f"Batch {batch.batch_id}: {counted(written, 'row')}")


def _owns_screen() -> bool:
    return sys.stdout.isatty() or goes_to_file()


def _figures(batch: MicroBatch) -> dict[str, Any]:
    return {
        "batch_id": batch.batch_id,
        "start": json.loads(batch.start.to_json()),
        "end": json.loads(batch.end.to_json()),
        "files": batch.files,
        "rows": batch.rows,
        "size_bytes": batch.size_bytes,
        "behind": asdict(batch.behind),
    }


def _summary(batch: MicroBatch) -> str:
    contents = counted(batch.files, "file"), counted(batch.rows, "row"), size(batch.size_bytes)
    behind = f"{counted(batch.behind.files, 'file')} behind" if batch.behind.files else "up to date"
    return f"batch {batch.batch_id}: {', '.join(contents)}; snapshot {batch.end.snapshot_id}, {behind}"
