"""Keep a filtered Iceberg copy, with a derived column, in step with its source."""

from datetime import datetime, timezone

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table import Table
from pyiceberg.types import StringType
from shop import shop

from pyiceberg_planutil import MicroBatchPlanner, TableCheckpoint, merge_once, plan_scan
from pyiceberg_planutil.compaction import plan_compaction


def catch_up(orders: Table, copy: Table) -> None:
    """Apply what has changed since the last call. It is safe to stop this at any point."""
    with MicroBatchPlanner(orders, changes=True, row_filter="amount >= 30", follow_schema=True) as planner:
        for batch in planner.batches(checkpoint=TableCheckpoint(copy, "orders")):
            rows = batch.plan.to_arrow()
            rows = rows.append_column("cents", pc.multiply(rows["amount"], 100))
            merge_once(copy, batch, rows, key="order", follow_schema=True)
            batch.commit()


def append_with_a_new_column(table: Table) -> None:
    table.update_schema().add_column("note", StringType()).commit()
    table.append(pa.table({"order": [10_001], "customer": [1], "amount": [50], "note": ["gift"]}))


def expire(table: Table) -> None:
    table.refresh().maintenance.expire_snapshots().older_than(datetime.now(timezone.utc)).commit()


with shop() as catalog:
    orders = catalog.load_table("shop.orders")
    copy = catalog.create_table("shop.large_orders", orders.schema())
    for change in (
        lambda: orders.append(pa.table({"order": [10_000], "customer": [1], "amount": [40]})),
        lambda: orders.delete("amount = 40"),
        lambda: append_with_a_new_column(orders),
        lambda: [plan_compaction(table, rewrite_all=True).run() for table in (orders, copy)],
        lambda: [expire(table) for table in (orders, copy)],
        lambda: orders.overwrite(pa.table({"order": [3, 7], "customer": [3, 7], "amount": [0, 99]}), "order IN (3, 7)"),
    ):
        change()
        catch_up(orders, copy)
        wanted = plan_scan(orders.scan("amount >= 30")).to_arrow().sort_by("order").to_pylist()
        found = plan_scan(copy.scan()).to_arrow().sort_by("order").to_pylist()
        is_equal = found == [row | {"cents": row["amount"] * 100} for row in wanted]
        print(len(found), "rows, equal:", is_equal)
