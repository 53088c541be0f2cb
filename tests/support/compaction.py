"""Small tables to compact, and ways to look at them that share no code with the product."""

from pathlib import Path

import fastavro
import pyarrow.parquet as pq

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.manifests import DATA, read_manifest_list


def local(path):
    return Path(path.removeprefix("file://"))


def fill(writer, files=5, rows=4, **constants):
    """Append small files, whose ids count from 0, in one commit."""
    written = [
        writer.data_file({"id": range(first, first + rows)} | {name: [v] * rows for name, v in constants.items()})
        for first in range(0, files * rows, rows)
    ]
    writer.append(*written)
    return written


def rewritten(table, **options):
    """Give a plan and its results. It has a table object of its own, and so learns of changes only from the catalog."""
    plan = plan_compaction(table.catalog.load_table(table.name()), **{"rewrite_all": True} | options)
    return plan, [plan.rewriter.rewrite(group) for group in plan.groups]


def ids(table, branch="main"):
    return sorted(plan_scan(table.refresh().scan().use_ref(branch)).to_arrow()["id"].to_pylist())


def rows_in(file):
    return pq.ParquetFile(local(file.file_path)).read()


def data_files(writer):
    writer.table.refresh()
    return [file for file in writer.live_files() if file.content == DATA]


def delete_files(writer):
    writer.table.refresh()
    return [file for file in writer.live_files() if file.content != DATA]


def stored_files(table):
    """Give all the files in a table's folder, but for those of table metadata, which are the catalog's."""
    return {path for path in local(table.location()).rglob("*") if path.is_file() and path.suffix != ".json"}


def avro_rows(path):
    with local(path).open("rb") as file:
        return list(fastavro.reader(file))


def entries(table):
    """Give the current snapshot's entries by their file's path, as its manifests hold them."""
    manifests = read_manifest_list(table.refresh(), table.current_snapshot())
    return {row["data_file"]["file_path"]: row for listed in manifests for row in avro_rows(listed["manifest_path"])}
