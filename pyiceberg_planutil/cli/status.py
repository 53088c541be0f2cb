"""`planutil status`: where a stream stands, and how far behind it is."""

import json
from dataclasses import asdict
from typing import Any

from click import ClickException
from pyiceberg.table import Table

from pyiceberg_planutil.cli.access import Access
from pyiceberg_planutil.cli.failures import one_line
from pyiceberg_planutil.cli.tables import load_table
from pyiceberg_planutil.cli.terminal import flush, working, write_line
from pyiceberg_planutil.display.words import counted, duration, printable
from pyiceberg_planutil.errors import HistoryError
from pyiceberg_planutil.io.catalogs import file_io, name_of, with_history
from pyiceberg_planutil.io.directory import open_directory
from pyiceberg_planutil.progress.batches import view_of
from pyiceberg_planutil.streaming.checkpoint import State, read_state
from pyiceberg_planutil.streaming.history import Lag
from pyiceberg_planutil.streaming.observer import lag_of
from pyiceberg_planutil.streaming.table_checkpoint import stored_state


def run(access: Access, name: str, checkpoint: str, sink: str | None, as_json: bool) -> None:
    lag, problem = None, None
    with working("Loading the table"):
        table = load_table(name, access)
        if sink is None:
            state, label = _in_folder(table, checkpoint)
        else:
            state, label = _in_table(load_table(sink, access), checkpoint)
        try:
            lag = lag_of(table, state, label)
        except HistoryError as error:  # where the stream stood is still worth knowing
            problem = error
    if as_json:
        write_line(json.dumps(_figures(state, lag) | {"error": problem and one_line(problem, access)}))
    else:
        write_line(_description(state, lag))
    flush()
    if problem:
        raise problem


def _in_folder(source: Table, location: str) -> tuple[State, str]:
    directory = open_directory(location, file_io(source))
    if (state := read_state(directory)) is None:
        raise ClickException(f"There is no checkpoint at {directory.label}. For a TableCheckpoint, pass --sink too.")
    return state, directory.label


def _in_table(sink: Table, name: str) -> tuple[State, str]:
    if (state := stored_state(view_of(with_history(sink)), name)) is None:
        raise ClickException(f"The table {name_of(sink)} has no checkpoint named {name!r}.")
    return state, repr(name)


def _figures(state: State, lag: Lag | None) -> dict[str, Any]:
    return {
        "stream_id": state.stream_id,
        "branch": state.branch,
        "changes": state.changes,
        "next_batch_id": state.next_batch_id,
        "uncommitted_batches": len(state.pending),
        "offset": json.loads(state.committed.offset.to_json()),
        "behind": lag and asdict(lag),
    }


def _description(state: State, lag: Lag | None) -> str:
    kind = "changes" if state.changes else "appends"
    lines = {
        "Stream": f"{printable(state.stream_id)}, {kind} on {printable(state.branch)}",
        "Batches": f"{state.next_batch_id:,} committed, {len(state.pending):,} uncommitted",
        "Offset": state.committed.offset.to_json(),
        "Behind": _distance(lag),
    }
    return "\n".join(f"{label:<9}{text}" for label, text in lines.items())


def _distance(lag: Lag | None) -> str:
    if lag is None:
        return "unknown: the stream cannot go on"
    if not lag.snapshots and not lag.files:
        return "nothing: up to date"
    return f"{counted(lag.snapshots, 'snapshot')}, {counted(lag.files, 'file')}, {duration(lag.seconds)}"
