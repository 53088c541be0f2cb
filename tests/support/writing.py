"""What the tests of the writers share."""

import itertools
import json
from uuid import uuid4

import pytest

from pyiceberg_planutil import FileWriter, plan_scan
from testbed.lying import LyingCatalog
from testbed.manifests import live_entries, read_manifest_list
from tests.support.compaction import local, rows_in
from tests.support.hooks import must_run

NO_WAIT = {"commit.retry.min-wait-ms": "0", "commit.retry.max-wait-ms": "0"}


def served(writer, **lies):
    """Give the writer's table through a catalog that takes format v3, and may lie. Its hooks must run."""
    if "meanwhile" in lies:
        lies["meanwhile"] = must_run(lies["meanwhile"])
    if lies.get("commits"):
        lies["commits"] = map(must_run(lambda lie: lie), lies["commits"])
    return LyingCatalog(writer.table.catalog, **lies).table(writer.table.name())


def read(table, *columns, where="true"):
    """Give the current rows as tuples, in order."""
    rows = plan_scan(table.refresh().scan(where, columns or ("*",))).to_arrow()
    rows = rows.select(columns) if columns else rows
    return sorted((tuple(row.values()) for row in rows.to_pylist()), key=repr)


def named_files(table):
    """Give every file that one of the table's snapshots names, and so needs."""
    lists = [read_manifest_list(table, snapshot) for snapshot in table.snapshots()]
    manifests = {manifest["manifest_path"]: manifest for listed in lists for manifest in listed}
    files = (entry.file.file_path for manifest in manifests.values() for entry in live_entries(table, manifest))
    return set(map(local, [*(snapshot.manifest_list for snapshot in table.snapshots()), *manifests, *files]))


def at_call(number, action):
    """Give a `meanwhile` that acts before one call to the catalog. A sink loads first, and commits second."""
    calls, action = itertools.count(1), must_run(action)
    return lambda: action() if next(calls) == number else None


def before_commits(table, *actions):
    """Act just before each of the next commits through a table's catalog. Give the list of those that are left."""
    left, commit_table = list(actions), table.catalog.commit_table

    def hooked(*arguments):
        if left:
            left.pop(0)()
        return commit_table(*arguments)

    table.catalog.commit_table = hooked
    return left


def commit_metadata(table, **fields):
    """Do as `edit_metadata` does, in a new version of the table."""
    table.refresh().transaction().set_properties(edited=uuid4().hex).commit_transaction()
    edit_metadata(table, **fields)


def edit_metadata(table, **fields):
    """Change fields of the table's metadata file, as pyiceberg cannot."""
    path = local(table.refresh().metadata_location)
    changed = {name.replace("_", "-"): value for name, value in fields.items()}
    path.write_text(json.dumps(json.loads(path.read_text()) | changed))
    table.refresh()


def ids_written_as_advised(table, rows):
    """Run the lines that the error shows for rows which are no Arrow stream, and write what they give."""
    with pytest.raises(TypeError, match="another Arrow stream") as error:
        FileWriter(table).write(rows)
    exec(str(error.value).partition("\n")[2], names := {"rows": rows})
    return sorted(id_ for file in FileWriter(table).write(names["rows"]) for id_ in rows_in(file)["id"].to_pylist())
