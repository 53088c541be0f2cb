"""Keep each customer's total in step with the orders, by reading only their changes."""

import polars as pl
import pyarrow as pa
from pyiceberg.table import Table
from shop import shop

from pyiceberg_planutil import MicroBatchPlanner, SourceBatch, TableCheckpoint, merge_once, plan_scan


def catch_up(orders: Table, totals: Table) -> None:
    # A carry-over is subtracted and added again, so there is no need to look for them.
    with MicroBatchPlanner(orders, changes=True, carry_overs=True, selected_fields=["customer", "amount"]) as planner:
        for batch in planner.batches(checkpoint=TableCheckpoint(totals, "totals")):
            sign = pl.when(pl.col("_change_type") == "INSERT").then(1).otherwise(-1)
            gains = batch.plan.to_polars().select("customer", total=sign * pl.col("amount"))
            before = plan_scan(totals.scan()).to_polars().join(gains, on="customer", how="semi")
            rows = pl.concat([before, gains]).group_by("customer").sum()
            rows = rows.with_columns(_change_type=pl.lit("UPDATE_AFTER"), _change_ordinal=0)
            merge_once(totals, batch, rows, key="customer")


with shop() as catalog:
    orders = catalog.load_table("shop.orders")
    totals = catalog.create_table("shop.totals", pa.schema({"customer": pa.int64(), "total": pa.int64()}))
    for change in (
        lambda: orders.append(pa.table({"order": [10_000], "customer": [100], "amount": [40]})),
        lambda: orders.delete("amount = 30"),
        lambda: merge_once(orders, SourceBatch("refunds", 0), pa.table({"order": [1], "amount": [0]}), key="order"),
    ):
        change()
        catch_up(orders, totals)
        wanted = plan_scan(orders.scan()).to_polars().group_by("customer").agg(total=pl.sum("amount"))
        print("equal:", plan_scan(totals.scan()).to_polars().sort("customer").equals(wanted.sort("customer")))
