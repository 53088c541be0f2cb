"""Tables of orders that merges, deletes and schema changes have aged, and fresh tables with the same rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyiceberg.table import StaticTable, Table
from pyiceberg.types import LongType, StringType

from benchmarks import tables
from benchmarks.tables.orders import ROWS_IN_A_FILE, orders
from pyiceberg_planutil import SourceBatch, append_once, merge_once, plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from testbed.rest import RestServer
from testbed.tables import TableWriter, sqlite_catalog

COMMITS = 200
LAST_MERGES = 10
"""Every history ends with so many plain merges."""
_KEYS_OF_A_BLOCK = 100
_PROPERTIES = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}


def some_orders(table: Table, number: int, blocks: list[int]) -> pa.Table:
    """A few random orders from each of some blocks of ids, in a new state, and with the columns that the table has."""
    rng = np.random.default_rng(number)
    parts = (orders(block, "shipped").take(rng.choice(ROWS_IN_A_FILE, _KEYS_OF_A_BLOCK, False)) for block in blocks)
    rows = pa.concat_tables(parts)
    added = {name: pa.repeat(f"commit {number}", len(rows)) for name in table.schema().column_names if "note" in name}
    return pa.table({**dict(zip(rows.column_names, rows.columns, strict=True)), **added})


@dataclass(frozen=True)
class Aged:
    """A load of `blocks` blocks of 8,000 orders, and then `COMMITS` small commits, with no upkeep.

    Of ten commits, seven are merges, one deletes by key, and one appends. The tenth is a merge after a change of the
    schema. In format v2 it removes its old rows by equality deletes, as Flink does.
    """

    blocks: int
    version: int = 2

    def __call__(self, folder: Path, location: str) -> str:
        with self.loaded(folder, location, pa.concat_tables(map(orders, range(self.blocks)))) as writer:
            for number in range(1, COMMITS + 1):
                self.commit(writer, number)
            return writer.table.metadata_location

    @contextmanager
    def loaded(self, folder: Path, location: str, rows: pa.Table) -> Iterator[TableWriter]:
        """Give a new table with the rows. It is behind a REST server in format v3, which needs one."""
        catalog = sqlite_catalog(folder, warehouse=location)
        table = TableWriter.create(
            catalog, rows.schema, partition_by=["region"], version=self.version, properties=_PROPERTIES, name="table"
        ).table
        with RestServer(catalog, planning=None) as server:
            table = server.client().load_table(table.name()) if self.version == 3 else table
            append_once(table, SourceBatch("orders", 0), rows)
            yield TableWriter(table)

    def commit(self, writer: TableWriter, number: int) -> None:
        table, batch = writer.table, SourceBatch("orders", number)
        turn = number % 10 if number <= COMMITS - LAST_MERGES else 0
        if turn == 9:
            _change_schema(table, number // 10)
        blocks = np.random.default_rng(number).choice(self.blocks, 3, replace=False).tolist()
        rows = some_orders(table, number, [self.blocks + number // 10] if turn == 3 else blocks)
        if turn == 3:
            append_once(table, batch, rows)
        elif turn == 6:
            rows = rows.append_column("_change_type", pa.repeat("DELETE", len(rows)))
            merge_once(table, batch, rows.append_column("_change_ordinal", pa.repeat(0, len(rows))), "id")
        elif turn == 9 and self.version == 2:
            files = {writer.data_file(part): part for part in writer.partitioned(rows)}
            keys = [writer.equality_deletes(part.select(["id"]), like=file) for file, part in files.items()]
            writer.commit("overwrite", [*keys, *files])
        else:
            merge_once(table, batch, rows, "id")


def _change_schema(table: Table, step: int) -> None:
    """In turn add a column, rename it, and drop the one before it. The first step also promotes a type."""
    newest = step // 3
    with table.update_schema() as update:
        if step == 0:
            update.update_column("products.element", LongType())
        if step % 3 == 0:
            update.add_column(f"new_note_{newest}", StringType())
        elif step % 3 == 1:
            update.rename_column(f"new_note_{newest}", f"note_{newest}")
        elif newest:
            update.delete_column(f"note_{newest - 1}")


@dataclass(frozen=True)
class Fresh:
    """The rows of an aged table, in a file for each partition. Its history has only the last merges."""

    base: str
    aged: Aged

    def __call__(self, folder: Path, location: str) -> str:
        old = StaticTable.from_metadata(tables.location(self.base))
        rows = plan_scan(old.scan(snapshot_id=old.history()[-1 - LAST_MERGES].snapshot_id)).to_arrow()
        with self.aged.loaded(folder, location, rows.sort_by("id")) as writer:
            for number in range(COMMITS - LAST_MERGES + 1, COMMITS + 1):
                self.aged.commit(writer, number)
            plan_compaction(writer.table, rewrite_all=True).run()
            return writer.table.refresh().metadata_location
