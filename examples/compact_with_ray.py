"""Compact a table on Ray. The driver plans and commits; workers rewrite the groups, and need no catalog."""

from shop import ORDERS, shop

from pyiceberg_planutil import plan_scan
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.ray import RayExecutor

with shop() as catalog, RayExecutor() as executor:
    orders = catalog.load_table("shop.orders")
    orders.append(ORDERS)

    plan = plan_compaction(orders, min_input_files=2)
    summary = plan.run(executor).summary

    files = f"{summary['deleted-data-files']} files became {summary['added-data-files']}"
    print(f"{len(plan.groups)} groups: {files}, with {plan_scan(orders.scan()).count()} rows")
